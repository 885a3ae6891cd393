/* Streams a derived datatype a piece at a time, by walking the description that Open MPI has compiled
 * at its commit.
 *
 * A description is a list of rows, each some evenly spaced blocks, within nested loops. A piece may
 * end at any byte. Open MPI's convertor is not used: in 4.1 it overflows a buffer of its own when a
 * piece ends within an element of over 16 bytes, and in 5.0 it misplaces short blocks whose stride is
 * no multiple of their element's size. */
#include "blocks.h"
#include "pml.h"

/* A loop of rows alone is copied in batches of rounds. In a batch, a row of few blocks goes a block at
 * a time through all the rounds, so an array of structures costs one tight loop for each field. */
enum { FEWEST_ROUNDS = 4, MOST_ROUNDS = 64, FEW_BLOCKS = 8 };

typedef struct {
    const tw_entry *first;
    size_t rounds_left;
    /* What the displacements of its rows are from, in this round. */
    uintptr_t origin;
    ptrdiff_t extent;
    /* The bytes of a round if it may be copied in batches, or else zero. */
    size_t round_size;
} loop;

struct tw_packer {
    ompi_datatype_t *type;
    /* As tw_device_address gives it. */
    const void *on_device;
    /* What is left of the current row, whose first block has `skip` bytes done. */
    tw_row row;
    size_t skip;
    const tw_entry *next;
    loop *inner;
    /* The outermost is over the buffer's count. */
    loop loops[];
};

static loop new_loop(const tw_entry *first, size_t rounds, uintptr_t origin, ptrdiff_t extent) {
    loop it = {first, rounds, origin, extent, 0};
    if (rounds <= FEWEST_ROUNDS) return it;
    size_t size = 0;
    for (tw_row row; tw_read_row(first, &row); first++) size += row.blocks * row.length;
    if (!tw_read_loop(first, &rounds, &extent)) it.round_size = size;
    return it;
}

INLINE void copy_batch(uint8_t *bytes, const loop *it, size_t rounds, bool packing) {
    tw_row row;
    for (const tw_entry *entry = it->first; tw_read_row(entry, &row); entry++) {
        row.start += it->origin;
        bool is_across = row.blocks <= FEW_BLOCKS && row.length <= LINE;
        tw_row line = is_across ? (tw_row){row.start, rounds, row.length, it->extent} : row;
        size_t step = is_across ? it->round_size : row.length, lines = is_across ? row.blocks : rounds;
        for (uint8_t *at = bytes; lines; lines--) {
            copy_blocks(at, step, line, packing);
            at += is_across ? row.length : it->round_size, line.start += is_across ? row.stride : it->extent;
        }
        bytes += row.blocks * row.length;
    }
}

/* At a round's start, copies as many rounds as fit, but not the last, and returns their bytes. */
static __attribute__((noinline)) size_t copy_rounds(loop *it, uint8_t *bytes, size_t len, bool packing) {
    size_t all = len / it->round_size < it->rounds_left ? len / it->round_size : it->rounds_left - 1;
    for (size_t left = all, rounds; left; left -= rounds, bytes += rounds * it->round_size) {
        rounds = left < MOST_ROUNDS ? left : MOST_ROUNDS;
        if (packing) copy_batch(bytes, it, rounds, true);
        else copy_batch(bytes, it, rounds, false);
        it->origin += rounds * it->extent;
    }
    it->rounds_left -= all;
    return all * it->round_size;
}

/* Takes one entry, after which the packer may have a row. */
INLINE void take_entry(tw_packer *packer) {
    const tw_entry *entry = packer->next++;
    loop *inner = packer->inner;
    size_t rounds;
    ptrdiff_t extent;
    if (OPAL_LIKELY(tw_read_row(entry, &packer->row))) {
        packer->row.start += inner->origin;
        if (OPAL_UNLIKELY(!packer->row.length)) packer->row.blocks = 0;
    } else if (tw_read_loop(entry, &rounds, &extent)) {
        *++packer->inner = new_loop(packer->next, rounds, inner->origin, extent);
    } else if (--inner->rounds_left) {
        inner->origin += inner->extent;
        packer->next = inner->first;
    } else {
        packer->inner--;
    }
}

/* Copies of a type that is one row often continue that row, or even its block. */
static void join_rows(tw_packer *packer) {
    tw_row *row = &packer->row;
    loop *copies = packer->loops;
    if (row->blocks == 1) row->stride = copies->extent;
    else if (row->stride * (ptrdiff_t)row->blocks != copies->extent) return;
    row->blocks *= copies->rounds_left;
    copies->rounds_left = 1;
    if (row->stride == (ptrdiff_t)row->length) row->length *= row->blocks, row->blocks = 1;
}

tw_packer *tw_packer_new(tw_buffer buffer) {
    const opal_datatype_t *type = &buffer.type->super;
    tw_packer *packer = malloc(sizeof *packer + (tw_loop_depth(type) + 1) * sizeof(loop));
    if (!packer) return NULL;
    OMPI_DATATYPE_RETAIN(buffer.type);
    *packer = (tw_packer){
        .type = buffer.type, .on_device = tw_device_address(buffer), .next = tw_entries(type), .inner = packer->loops};
    *packer->inner = new_loop(packer->next, buffer.count, (uintptr_t)buffer.base, type->ub - type->lb);
    if (tw_entry_count(type) == 1) take_entry(packer), join_rows(packer);
    return packer;
}

void tw_packer_free(tw_packer *packer) {
    OMPI_DATATYPE_RELEASE(packer->type);
    free(packer);
}

/* Passes as much of the current block as `len` allows, and says how much that is, and where. */
INLINE size_t take_part(tw_packer *packer, size_t len, uintptr_t *start) {
    tw_row *row = &packer->row;
    size_t part = row->length - packer->skip < len ? row->length - packer->skip : len;
    *start = row->start + packer->skip;
    if ((packer->skip += part) == row->length) packer->skip = 0, row->blocks--, row->start += row->stride;
    return part;
}

/* Pieces come in order, and none goes past the buffer's size. */
INLINE void stream(tw_packer *packer, uint8_t *bytes, size_t len, bool packing) {
    for (size_t done; len > 0; bytes += done, len -= done) {
        tw_row *row = &packer->row;
        done = 0;
        if (!row->blocks) {
            loop *inner = packer->inner;
            if (inner->round_size && packer->next == inner->first && len >= inner->round_size)
                done = copy_rounds(inner, bytes, len, packing);
            take_entry(packer);
            if (done || !row->blocks) continue;
        }
        if (OPAL_UNLIKELY(packer->skip || len < row->length)) {
            uintptr_t start;
            done = take_part(packer, len, &start);
            copy(bytes, start, done, packing);
            continue;
        }
        tw_row whole = *row;
        if (whole.blocks * whole.length > len) whole.blocks = len / whole.length;
        copy_blocks(bytes, whole.length, whole, packing);
        done = whole.blocks * whole.length;
        row->blocks -= whole.blocks, row->start += whole.blocks * row->stride;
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

static int stream_with_device(tw_packer *packer, uint8_t *bytes, size_t len, bool packing) {
    tw_bind_to_device(packer->on_device);
    for (size_t done; len > 0; bytes += done, len -= done) {
        while (!packer->row.blocks) take_entry(packer);
        uintptr_t start;
        done = take_part(packer, len, &start);
        if (tw_copy_with_device(packing ? bytes : (void *)start, packing ? (void *)start : bytes, done)) continue;
        tw_say("Open MPI's accelerator component has failed to copy a message's data");
        return 1;
    }
    return 0;
}

static int pack_from_device(void *packer, size_t offset, uint8_t *out, size_t len) {
    (void)offset;
    return stream_with_device(packer, out, len, true);
}

static int unpack_to_device(void *packer, size_t offset, const uint8_t *data, size_t len) {
    (void)offset;
    return stream_with_device(packer, (uint8_t *)data, len, false);
}

tagwire_pack_fn tw_pack_of(const tw_packer *packer) { return packer->on_device ? pack_from_device : tw_pack; }
tagwire_unpack_fn tw_unpack_of(const tw_packer *packer) { return packer->on_device ? unpack_to_device : tw_unpack; }
