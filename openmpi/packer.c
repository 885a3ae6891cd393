/* Streams a derived datatype a piece at a time: evenly spaced blocks by plain copies, and anything
 * else through Open MPI's convertor. */
#include "pml.h"

/* The processor does not foresee the jumps between blocks, so lines are asked for early. */
enum { LINE = 64, BYTES_AHEAD = 2048, MOST_ASKED_FOR = 512 };

struct tw_packer {
    /* Evenly spaced blocks. With a length of zero, the convertor is used instead. */
    uintptr_t first;
    size_t length;
    ptrdiff_t stride;
    opal_convertor_t convertor;
    ompi_datatype_t *type;
    /* The convertor packs only whole basic elements, and a piece may end within one. What it
     * packed beyond the piece waits here. */
    uint8_t spill[64];
    size_t spill_at, spill_end;
};

/* The convertor has its own loops for blocks of less than a line. */
static bool find_blocks(tw_packer *packer, tw_buffer buffer) {
    const opal_datatype_t *type = &buffer.type->super;
    const ddt_elem_desc_t *row = tw_only_row(type);
    ptrdiff_t extent = type->ub - type->lb;
    if (!row || type->size / row->count < LINE) return false;
    if (buffer.count > 1 && row->count > 1 && extent != row->extent * (ptrdiff_t)row->count) return false;
    packer->first = (uintptr_t)buffer.base + (uintptr_t)row->disp;
    packer->length = type->size / row->count;
    packer->stride = row->count > 1 ? row->extent : extent;
    return true;
}

static inline void copy_blocks(const tw_packer *packer, size_t offset, uint8_t *bytes, size_t len,
                               bool packing) {
    size_t length = packer->length, skip = offset % length;
    size_t asked = length < MOST_ASKED_FOR ? length : MOST_ASKED_FOR;
    uintptr_t stride = (uintptr_t)packer->stride, ahead = (BYTES_AHEAD / length + 1) * stride;
    for (uintptr_t block = packer->first + offset / length * stride; len > 0; block += stride) {
        size_t part = length - skip < len ? length - skip : len;
        for (size_t at = 0; at < asked; at += LINE) {
            const uint8_t *in_block = (uint8_t *)(block + ahead + at);
            __builtin_prefetch(packing ? bytes + BYTES_AHEAD + at : in_block, 1);
            /* What follows a piece that is being read may not have been written yet. */
            if (packing || len > BYTES_AHEAD + at)
                __builtin_prefetch(packing ? in_block : bytes + BYTES_AHEAD + at, 0);
        }
        if (packing) memcpy(bytes, (void *)(block + skip), part);
        else memcpy((void *)(block + skip), bytes, part);
        bytes += part, len -= part, skip = 0;
    }
}

tw_packer *tw_packer_new(tw_buffer buffer, bool sending) {
    tw_packer *packer = malloc(sizeof *packer);
    if (!packer || find_blocks(packer, buffer)) return packer;
    OBJ_CONSTRUCT(&packer->convertor, opal_convertor_t);
    OMPI_DATATYPE_RETAIN(buffer.type);
    packer->type = buffer.type;
    packer->length = packer->spill_at = packer->spill_end = 0;
    (sending ? opal_convertor_copy_and_prepare_for_send : opal_convertor_copy_and_prepare_for_recv)(
        ompi_mpi_local_convertor, &buffer.type->super, buffer.count, buffer.base, 0,
        &packer->convertor);
    return packer;
}

void tw_packer_free(tw_packer *packer) {
    if (!packer->length) {
        OBJ_DESTRUCT(&packer->convertor);
        OMPI_DATATYPE_RELEASE(packer->type);
    }
    free(packer);
}

typedef int32_t convert_fn(opal_convertor_t *, struct iovec *, uint32_t *, size_t *);

/* How many of the `len` bytes were converted. */
static size_t convert(convert_fn *step, tw_packer *packer, const uint8_t *bytes, size_t len) {
    struct iovec piece = {(void *)bytes, len};
    uint32_t pieces = 1;
    return step(&packer->convertor, &piece, &pieces, &len) < 0 ? 0 : len;
}

static size_t take_spill(tw_packer *packer, uint8_t *out, size_t len) {
    if (len > packer->spill_end - packer->spill_at) len = packer->spill_end - packer->spill_at;
    memcpy(out, packer->spill + packer->spill_at, len);
    packer->spill_at += len;
    return len;
}

int tw_pack(void *context, size_t offset, uint8_t *out, size_t len) {
    tw_packer *packer = context;
    if (packer->length) return copy_blocks(packer, offset, out, len, true), 0;
    size_t done = take_spill(packer, out, len);
    if (done < len) done += convert(opal_convertor_pack, packer, out + done, len - done);
    while (done < len) {
        packer->spill_at = 0;
        packer->spill_end = convert(opal_convertor_pack, packer, packer->spill, sizeof packer->spill);
        if (packer->spill_end == 0) return -1;
        done += take_spill(packer, out + done, len - done);
    }
    return 0;
}

int tw_unpack(void *context, size_t offset, const uint8_t *data, size_t len) {
    tw_packer *packer = context;
    if (packer->length) return copy_blocks(packer, offset, (uint8_t *)data, len, false), 0;
    return convert(opal_convertor_unpack, packer, data, len) == len ? 0 : -1;
}
