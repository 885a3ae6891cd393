/* Packs and unpacks by a plain loop over how a datatype was made, with no help from MPI's own engine. */
#include "check.h"

typedef struct {
    char *packed;
    size_t left;
    bool packing;
} stream;

static void move(stream *it, char *place, size_t len) {
    if (len > it->left) len = it->left;
    memcpy(it->packing ? it->packed : place, it->packing ? place : it->packed, len);
    it->packed += len, it->left -= len;
}

/* A datatype as its constructor's arguments give it: blocks of items of other types. */
typedef struct shape {
    MPI_Aint extent;
    int size, blocks, inner_count;
    bool is_short_int;
    struct block { MPI_Aint at; int items; struct shape *of; } *list;
    struct shape **inner;
} shape;

static bool is_predefined(MPI_Datatype type) {
    int ints, addresses, types, combiner;
    MPI_Type_get_envelope(type, &ints, &addresses, &types, &combiner);
    return combiner == MPI_COMBINER_NAMED;
}

static struct block block_of(int combiner, int nth, const int *ints, const MPI_Aint *addresses, shape **inner) {
    switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED: return (struct block){0, 1, *inner};
    case MPI_COMBINER_CONTIGUOUS: return (struct block){0, ints[0], *inner};
    case MPI_COMBINER_VECTOR: return (struct block){inner[0]->extent * nth * ints[2], ints[1], *inner};
    case MPI_COMBINER_HVECTOR: return (struct block){nth * addresses[0], ints[1], *inner};
    case MPI_COMBINER_INDEXED: return (struct block){inner[0]->extent * ints[1 + ints[0] + nth], ints[1 + nth], *inner};
    case MPI_COMBINER_STRUCT: return (struct block){addresses[nth], ints[1 + nth], inner[nth]};
    }
    /* In C's order, with a block for each item. */
    CHECK(combiner == MPI_COMBINER_SUBARRAY);
    const int *sizes = ints + 1, *subsizes = sizes + ints[0], *starts = subsizes + ints[0];
    MPI_Aint at = 0, stride = inner[0]->extent;
    for (int axis = ints[0] - 1; axis >= 0; nth /= subsizes[axis], stride *= sizes[axis--])
        at += (starts[axis] + nth % subsizes[axis]) * stride;
    return (struct block){at, 1, *inner};
}

static shape *shape_of(MPI_Datatype type) {
    shape *it = calloc(1, sizeof *it);
    MPI_Aint lower;
    int int_count, address_count, combiner;
    MPI_Type_get_extent(type, &lower, &it->extent);
    MPI_Type_size(type, &it->size);
    it->is_short_int = type == MPI_SHORT_INT;
    if (is_predefined(type)) return it;
    MPI_Type_get_envelope(type, &int_count, &address_count, &it->inner_count, &combiner);
    int ints[int_count + 1];
    MPI_Aint addresses[address_count + 1];
    MPI_Datatype types[it->inner_count];
    MPI_Type_get_contents(type, int_count, address_count, it->inner_count, ints, addresses, types);
    it->inner = calloc(it->inner_count, sizeof *it->inner);
    for (int i = 0; i < it->inner_count; i++) {
        it->inner[i] = shape_of(types[i]);
        if (!is_predefined(types[i])) MPI_Type_free(&types[i]);
    }
    it->blocks = int_count == 0 || combiner == MPI_COMBINER_CONTIGUOUS ? 1 : ints[0];
    if (combiner == MPI_COMBINER_SUBARRAY) it->blocks = it->size / it->inner[0]->size;
    it->list = calloc(it->blocks + 1, sizeof *it->list);
    for (int i = 0; i < it->blocks; i++) it->list[i] = block_of(combiner, i, ints, addresses, it->inner);
    return it;
}

static void free_shape(shape *it) {
    for (int i = 0; i < it->inner_count; i++) free_shape(it->inner[i]);
    free(it->inner), free(it->list), free(it);
}

static void walk(stream *to, char *place, int items, const shape *it) {
    if (!it->list && it->size == it->extent) return move(to, place, (size_t)items * it->size);
    for (; items-- && to->left; place += it->extent) {
        if (it->is_short_int) move(to, place, sizeof(short)), move(to, place + sizeof(int), sizeof(int));
        else if (!it->list) move(to, place, it->size);
        for (int i = 0; i < it->blocks; i++) walk(to, place + it->list[i].at, it->list[i].items, it->list[i].of);
    }
}

void copy_by_type_map(char *origin, int count, MPI_Datatype type, char *packed, size_t len, bool packing) {
    shape *it = shape_of(type);
    stream to = {packed, len, packing};
    walk(&to, origin, count, it);
    CHECK(to.left == 0);
    free_shape(it);
}
