/* Buffers in a GPU's memory, which only Open MPI 5's accelerator component can copy.
 *
 * Where there is one, every call that has a buffer passes through here first. A buffer on a device
 * goes on with a copy of its datatype that does not claim to be contiguous. So no short cut takes
 * it, and it reaches the packer, which copies by tw_copy_with_device. */
#include "pml.h"

#if TW_SERIES_5

static bool has_accelerator;
static mca_pml_base_module_t inner;

/* CUDA also binds the calling thread to the memory's context in this call. */
static bool is_device_address(const void *address) {
    int device;
    uint64_t flags = 0;
    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

/* A datatype may join objects that are apart, so both its ends are asked about. */
const void *tw_device_address(tw_buffer buffer) {
    if (OPAL_LIKELY(!has_accelerator) || tw_size(buffer) == 0) return NULL;
    const opal_datatype_t *type = &buffer.type->super;
    const char *first = tw_start(buffer), *last = first + (type->true_ub - type->true_lb - 1);
    if (is_device_address(first)) return first;
    return !(type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) && is_device_address(last) ? last : NULL;
}

void tw_bind_to_device(const void *address) { is_device_address(address); }

bool tw_copy_with_device(void *to, const void *from, size_t len) {
    return opal_accelerator.mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID, MCA_ACCELERATOR_NO_DEVICE_ID, to, from, len,
                                     MCA_ACCELERATOR_TRANSFER_UNSPEC) == OPAL_SUCCESS;
}

#define LIST(...) __VA_ARGS__

/* Whatever outlives the call holds its own reference to the copy. */
#define GUARDED(entry, pointer, parameters, arguments)                                                   \
    static int entry(pointer base, size_t count, ompi_datatype_t *type, LIST parameters) {              \
        if (!tw_device_address((tw_buffer){(void *)base, count, type}))                                  \
            return inner.entry(base, count, type, LIST arguments);                                       \
        ompi_datatype_t *copy;                                                                           \
        if (ompi_datatype_duplicate(type, &copy) != OMPI_SUCCESS) return MPI_ERR_NO_MEM;                 \
        copy->super.flags &= ~(OPAL_DATATYPE_FLAG_CONTIGUOUS | OPAL_DATATYPE_FLAG_NO_GAPS);              \
        int error = inner.entry(base, count, copy, LIST arguments);                                      \
        OBJ_RELEASE(copy);                                                                               \
        return error;                                                                                    \
    }

typedef ompi_communicator_t *communicator;
typedef ompi_request_t **handle;
typedef ompi_status_public_t *status;

GUARDED(pml_send, const void *, (int to, int tag, tw_mode mode, communicator on), (to, tag, mode, on))
GUARDED(pml_isend, const void *, (int to, int tag, tw_mode mode, communicator on, handle out), (to, tag, mode, on, out))
GUARDED(pml_isend_init, const void *, (int to, int tag, tw_mode mode, communicator on, handle out), (to, tag, mode, on, out))
GUARDED(pml_recv, void *, (int from, int tag, communicator on, status out), (from, tag, on, out))
GUARDED(pml_irecv, void *, (int from, int tag, communicator on, handle out), (from, tag, on, out))
GUARDED(pml_irecv_init, void *, (int from, int tag, communicator on, handle out), (from, tag, on, out))
GUARDED(pml_mrecv, void *, (ompi_message_t **message, status out), (message, out))
GUARDED(pml_imrecv, void *, (ompi_message_t **message, handle out), (message, out))

void tw_open_accelerator(mca_pml_base_module_t *module) {
    has_accelerator = strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name, "null");
    if (!has_accelerator) return;
    inner = *module;
    module->pml_send = pml_send;
    module->pml_isend = pml_isend;
    module->pml_isend_init = pml_isend_init;
    module->pml_recv = pml_recv;
    module->pml_irecv = pml_irecv;
    module->pml_irecv_init = pml_irecv_init;
    module->pml_mrecv = pml_mrecv;
    module->pml_imrecv = pml_imrecv;
}

#else

void tw_open_accelerator(mca_pml_base_module_t *module) { (void)module; }
const void *tw_device_address(tw_buffer buffer) { return (void)buffer, NULL; }
void tw_bind_to_device(const void *address) { (void)address; }
bool tw_copy_with_device(void *to, const void *from, size_t len) { return (void)to, (void)from, (void)len, false; }

#endif
