/* Streams a derived datatype a piece at a time, by walking Open MPI's description of it.
 *
 * A description is a list of rows, each some evenly spaced blocks, within nested loops. A piece may
 * end at any byte. Open MPI's convertor is not used, since it overflows a buffer of its own when one
 * ends within an element of over 16 bytes. */
#include "pml.h"

/* The processor does not foresee the jumps between blocks, so lines are asked for early. */
enum { LINE = 64, BYTES_AHEAD = 2048, MOST_ASKED_FOR = 512 };

typedef struct {
    const tw_entry *first;
    size_t rounds_left;
    /* What the displacements of its rows are from, in this round. */
    uintptr_t origin;
    ptrdiff_t extent;
} loop;

struct tw_packer {
    ompi_datatype_t *type;
    /* What is left of the current row, whose first block has `skip` bytes done. */
    tw_row row;
    size_t skip;
    const tw_entry *next;
    loop *inner;
    /* The outermost is over the buffer's count. */
    loop loops[];
};

static inline void next_row(tw_packer *packer) {
    for (;;) {
        const tw_entry *entry = packer->next++;
        loop *inner = packer->inner;
        size_t rounds;
        ptrdiff_t extent;
        if (OPAL_LIKELY(tw_read_row(entry, &packer->row))) {
            packer->row.start += inner->origin;
            if (OPAL_LIKELY(packer->row.blocks && packer->row.length)) return;
        } else if (tw_read_loop(entry, &rounds, &extent)) {
            *++packer->inner = (loop){packer->next, rounds, inner->origin, extent};
        } else if (--inner->rounds_left) {
            inner->origin += inner->extent;
            packer->next = inner->first;
        } else {
            packer->inner--;
        }
    }
}

/* Copies of a type that is one row often continue that row. */
static void join_rows(tw_packer *packer) {
    tw_row *row = &packer->row;
    loop *copies = packer->loops;
    if (row->blocks == 1) row->stride = copies->extent;
    else if (row->stride * (ptrdiff_t)row->blocks != copies->extent) return;
    row->blocks *= copies->rounds_left;
    copies->rounds_left = 1;
}

tw_packer *tw_packer_new(tw_buffer buffer) {
    const opal_datatype_t *type = &buffer.type->super;
    tw_packer *packer = malloc(sizeof *packer + (tw_loop_depth(type) + 1) * sizeof(loop));
    if (!packer) return NULL;
    OMPI_DATATYPE_RETAIN(buffer.type);
    *packer = (tw_packer){.type = buffer.type, .next = tw_entries(type), .inner = packer->loops};
    *packer->inner = (loop){packer->next, buffer.count, (uintptr_t)buffer.base, type->ub - type->lb};
    next_row(packer);
    if (tw_entry_count(type) == 1) join_rows(packer);
    return packer;
}

void tw_packer_free(tw_packer *packer) {
    OMPI_DATATYPE_RELEASE(packer->type);
    free(packer);
}

#define INLINE static inline __attribute__((always_inline))

INLINE void copy(uint8_t *bytes, uintptr_t block, size_t len, bool packing) {
    if (packing) memcpy(bytes, (void *)block, len);
    else memcpy((void *)block, bytes, len);
}

INLINE void copy_small(uint8_t *bytes, tw_row row, size_t length, bool packing) {
    for (; row.blocks--; bytes += length, row.start += row.stride) copy(bytes, row.start, length, packing);
}

INLINE void copy_large(uint8_t *bytes, tw_row row, bool packing) {
    size_t asked = row.length < MOST_ASKED_FOR ? row.length : MOST_ASKED_FOR;
    uintptr_t ahead = (BYTES_AHEAD / row.length + 1) * (uintptr_t)row.stride;
    for (size_t left = row.blocks * row.length; left; left -= row.length) {
        for (size_t at = 0; at < asked; at += LINE) {
            const uint8_t *in_block = (uint8_t *)(row.start + ahead + at);
            __builtin_prefetch(packing ? bytes + BYTES_AHEAD + at : in_block, 1);
            /* What follows a piece that is being read may not have been written yet. */
            if (packing || left > BYTES_AHEAD + at)
                __builtin_prefetch(packing ? in_block : bytes + BYTES_AHEAD + at, 0);
        }
        copy(bytes, row.start, row.length, packing);
        bytes += row.length, row.start += row.stride;
    }
}

/* With a constant length, a block is a load and a store. */
INLINE void copy_blocks(uint8_t *bytes, tw_row row, bool packing) {
    if (row.length == 8) copy_small(bytes, row, 8, packing);
    else if (row.length == 4) copy_small(bytes, row, 4, packing);
    else if (row.length == 16) copy_small(bytes, row, 16, packing);
    else if (row.length == 2) copy_small(bytes, row, 2, packing);
    else if (row.length == 1) copy_small(bytes, row, 1, packing);
    else if (row.length < LINE || row.blocks == 1) copy_small(bytes, row, row.length, packing);
    else copy_large(bytes, row, packing);
}

/* Pieces come in order, and none goes past the buffer's size. */
INLINE void stream(tw_packer *packer, uint8_t *bytes, size_t len, bool packing) {
    for (tw_row *row = &packer->row; len > 0;) {
        if (!row->blocks) next_row(packer);
        tw_row whole = *row;
        size_t done;
        if (OPAL_UNLIKELY(packer->skip || len < row->length)) {
            done = row->length - packer->skip < len ? row->length - packer->skip : len;
            copy(bytes, row->start + packer->skip, done, packing);
            packer->skip = (packer->skip + done) % row->length;
            whole.blocks = !packer->skip;
        } else {
            if (whole.blocks * whole.length > len) whole.blocks = len / whole.length;
            copy_blocks(bytes, whole, packing);
            done = whole.blocks * whole.length;
        }
        row->blocks -= whole.blocks, row->start += whole.blocks * row->stride;
        bytes += done, len -= done;
    }
}

int tw_pack(void *packer, size_t offset, uint8_t *out, size_t len) {
    (void)offset;
    return stream(packer, out, len, true), 0;
}

int tw_unpack(void *packer, size_t offset, const uint8_t *data, size_t len) {
    (void)offset;
    return stream(packer, (uint8_t *)data, len, false), 0;
}
