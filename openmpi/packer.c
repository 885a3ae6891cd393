/* Streams a derived datatype through Open MPI's convertor, a piece at a time. */
#include "pml.h"

struct tw_packer {
    opal_convertor_t convertor;
    ompi_datatype_t *type;
    /* The convertor packs only whole basic elements, and a piece may end within one. What it
     * packed beyond the piece waits here. */
    uint8_t spill[64];
    size_t spill_at, spill_end;
};

tw_packer *tw_packer_new(tw_buffer buffer, bool sending) {
    tw_packer *packer = malloc(sizeof *packer);
    if (!packer) return NULL;
    OBJ_CONSTRUCT(&packer->convertor, opal_convertor_t);
    OMPI_DATATYPE_RETAIN(buffer.type);
    packer->type = buffer.type;
    packer->spill_at = packer->spill_end = 0;
    (sending ? opal_convertor_copy_and_prepare_for_send : opal_convertor_copy_and_prepare_for_recv)(
        ompi_mpi_local_convertor, &buffer.type->super, buffer.count, buffer.base, 0,
        &packer->convertor);
    return packer;
}

void tw_packer_free(tw_packer *packer) {
    OBJ_DESTRUCT(&packer->convertor);
    OMPI_DATATYPE_RELEASE(packer->type);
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
    (void)offset;
    tw_packer *packer = context;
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
    (void)offset;
    return convert(opal_convertor_unpack, context, data, len) == len ? 0 : -1;
}
