/* Sends, in all four modes. A ready send is a standard one. */
#include "request.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

typedef bool sender(tagwire_endpoint *, uint32_t, uint64_t, uint32_t, const void *, size_t);

/* Sends a small message at once by `send`, if that needs no operation. */
static inline __attribute__((always_inline)) bool send_by(sender *send, const tw_call *call) {
    uint32_t known = tw_peer_table(call->comm)[call->rank];
    return known && call->mode != MCA_PML_BASE_SEND_SYNCHRONOUS && tw_is_contiguous(call->buffer) &&
           send(tw_endpoint, known - 1, tw_bits(call->comm, call->tag),
                (uint32_t)call->comm->c_my_rank, tw_start(call->buffer), tw_size(call->buffer));
}

static int start_unbuffered(tw_operation *operation, const tw_call *call) {
    tagwire_send_args args = {
        .size = sizeof args,
        .data = tw_start(call->buffer),
        .len = tw_size(call->buffer),
        .token = (uintptr_t)operation,
        .bits = tw_bits(call->comm, call->tag),
        .word = (uint32_t)call->comm->c_my_rank,
        .flags = (call->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? TAGWIRE_SYNCHRONOUS : 0) |
                 (operation->waiter ? TAGWIRE_AWAITED : 0),
    };
    int error = tw_peer(call->comm, call->rank, &args.peer);
    if (error != MPI_SUCCESS) return error;
    if (!tw_is_contiguous(call->buffer)) {
        if (!(operation->packer = tw_packer_new(call->buffer, true))) return MPI_ERR_NO_MEM;
        args.data = operation->packer;
        args.pack = tw_pack;
    }
    tagwire_completion completion;
    tagwire_status status = tagwire_start_send(tw_endpoint, &args, &completion);
    if (status == TAGWIRE_OK) tw_complete(&completion);
    if (status < 0) tw_end(operation, tw_report_failure());
    return MPI_SUCCESS;
}

/* Copies the message to the attached buffer, and sends it from there by a request of its own. */
static int send_copy(const tw_call *call) {
    size_t size = tw_size(call->buffer);
    tw_request *request = tw_request_new(call->comm, 1);
    if (!request) return MPI_ERR_NO_MEM;
    request->super.req_state = OMPI_REQUEST_INVALID;

    int error = MPI_SUCCESS;
    if (size > 0) {
        tw_packer *packer = tw_packer_new(call->buffer, true);
        request->attached = mca_pml_base_bsend_request_alloc_buf(size);
        /* A refusal makes progress, which may have freed the room. */
        if (!request->attached) request->attached = mca_pml_base_bsend_request_alloc_buf(size);
        if (!request->attached) error = MPI_ERR_BUFFER;
        else if (!packer) error = MPI_ERR_NO_MEM;
        else if (tw_pack(packer, 0, request->attached, size) != 0) error = MPI_ERR_TYPE;
        if (packer) tw_packer_free(packer);
    }
    tw_call copy = *call;
    copy.buffer = (tw_buffer){request->attached, size, MPI_BYTE};
    if (error == MPI_SUCCESS) error = start_unbuffered(&request->operation, &copy);
    if (error != MPI_SUCCESS) tw_end(&request->operation, error);
    return error;
}

static int start(tw_operation *operation, const tw_call *call) {
    if (call->mode != MCA_PML_BASE_SEND_BUFFERED) return start_unbuffered(operation, call);
    int error = send_copy(call);
    if (error == MPI_SUCCESS) tw_end(operation, MPI_SUCCESS);
    return error;
}

int tw_start_send(tw_operation *operation, const tw_call *call) {
    if (!send_by(tagwire_send_now, call)) return start(operation, call);
    tw_end(operation, MPI_SUCCESS);
    return MPI_SUCCESS;
}

static __attribute__((noinline)) int send_any(const tw_call *call) {
    if (send_by(tagwire_send_now, call)) return MPI_SUCCESS;

    ompi_status_public_t status;
    tw_operation operation = {.waiter = &status};
    int error = start(&operation, call);
    if (error != MPI_SUCCESS) return error;
    tw_wait(&operation);
    return status.MPI_ERROR;
}

int tw_send(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
            ompi_communicator_t *comm) {
    tw_call call = {{(void *)base, count, type}, comm, rank, tag, mode};
    return OPAL_LIKELY(send_by(tagwire_send_short, &call)) ? MPI_SUCCESS : send_any(&call);
}

static __attribute__((noinline)) int isend_any(const tw_call *call, ompi_request_t **out) {
    if (send_by(tagwire_send_now, call)) return MPI_SUCCESS;
    tw_request *request = tw_request_new(call->comm, 2);
    *out = request ? &request->super : MPI_REQUEST_NULL;
    return request ? tw_request_keep_if(start(&request->operation, call), out) : MPI_ERR_NO_MEM;
}

int tw_isend(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
             ompi_communicator_t *comm, ompi_request_t **out) {
    tw_call call = {{(void *)base, count, type}, comm, rank, tag, mode};
    *out = &ompi_request_empty;
    return OPAL_LIKELY(send_by(tagwire_send_short, &call)) ? MPI_SUCCESS : isend_any(&call, out);
}
