/* Sends, in all four modes. A ready send is a standard one. */
#include "request.h"

/* Up to this size ob1 too gives a send that ends at once the shared, empty request and its status. */
enum { MOST_WITHOUT_REQUEST = 256 };
/* How long a buffered send waits for word that earlier ones have been received. */
static const double ROOM_SECONDS = 0.25;

typedef bool sender(tagwire_endpoint *, uint32_t, uint64_t, uint32_t, const void *, size_t);

/* Sends a small message at once by `send`, if that needs no operation. */
static inline __attribute__((always_inline)) bool send_by(sender *send, const tw_call *call) {
    uint32_t known = tw_peer_table(call->comm)[call->rank];
    return known && call->mode != MCA_PML_BASE_SEND_SYNCHRONOUS && tw_is_contiguous(call->buffer) &&
           send(tw_endpoint, known - 1, tw_bits(call->comm, call->tag),
                (uint32_t)call->comm->c_my_rank, tw_start(call->buffer), tw_size(call->buffer));
}

/* The status of a send, which other parts of Open MPI read. */
static inline ompi_status_public_t sent(const tw_call *call) {
    return tw_status(call->comm->c_my_rank, call->tag, tw_size(call->buffer));
}

static int start_unbuffered(tw_operation *operation, const tw_call *call) {
    bool synchronous = call->mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    operation->kind |= TW_SEND | (synchronous ? TW_SYNCHRONOUS : 0);
    tagwire_send_args args = {
        .size = sizeof args,
        .data = tw_start(call->buffer),
        .len = tw_size(call->buffer),
        .token = (uintptr_t)operation,
        .bits = tw_bits(call->comm, call->tag),
        .word = (uint32_t)call->comm->c_my_rank,
        .flags = (synchronous ? TAGWIRE_SYNCHRONOUS : 0) | (operation->waiter ? TAGWIRE_AWAITED : 0),
    };
    int error = tw_peer(call->comm, call->rank, &args.peer);
    if (error != MPI_SUCCESS) return error;
    operation->peer = args.peer;
    if (!tw_is_contiguous(call->buffer)) {
        if (!(operation->packer = tw_packer_new(call->buffer))) return MPI_ERR_NO_MEM;
        args.data = operation->packer;
        args.pack = tw_pack_of(operation->packer);
    }
    tagwire_completion completion;
    tagwire_status status = tagwire_start_send(tw_endpoint, &args, &completion);
    if (status == TAGWIRE_OK) tw_complete(&completion);
    if (status < 0) tw_end(operation, tw_report_failure());
    return MPI_SUCCESS;
}

static __attribute__((cold)) void *await_room(size_t size) {
    tw_waiter waiter = {0};
    double start = PMPI_Wtime();
    for (;;) {
        bool is_last = PMPI_Wtime() - start > ROOM_SECONDS;
        tw_turn(&waiter);
        void *room = mca_pml_base_bsend_request_alloc_buf(size);
        if (room || is_last) return room;
    }
}

/* Finds room for a buffered send's copy. ob1 needs none of the attached buffer for a small message,
 * so programs that attach too little for those still run. */
static int find_room(tw_request *request, size_t size) {
    request->copy = mca_pml_base_bsend_request_alloc_buf(size);
    /* A refusal makes progress, which may have freed the room. */
    if (!request->copy) request->copy = mca_pml_base_bsend_request_alloc_buf(size);
    /* The program may have heard of a message's arrival by a quicker way than its receiver's answer. */
    if (!request->copy && size > TW_BUFFERED_BY_OB1) request->copy = await_room(size);
    request->copy_is_attached = request->copy != NULL;
    if (!request->copy && size <= TW_BUFFERED_BY_OB1) request->copy = malloc(size);
    return request->copy ? MPI_SUCCESS : MPI_ERR_BUFFER;
}

static int pack_whole(tw_buffer buffer, void *into) {
    tw_packer *packer = tw_packer_new(buffer);
    if (!packer) return MPI_ERR_NO_MEM;
    bool has_failed = tw_pack_of(packer)(packer, 0, into, tw_size(buffer));
    tw_packer_free(packer);
    return has_failed ? MPI_ERR_OTHER : MPI_SUCCESS;
}

/* Copies the message, and sends the copy by a request that nobody else has. */
static int send_copy(const tw_call *call) {
    size_t size = tw_size(call->buffer);
    tw_request *request = tw_request_new(call->comm, 1);
    if (!request) return MPI_ERR_NO_MEM;
    request->super.req_state = OMPI_REQUEST_INVALID;
    request->operation.kind = TW_GIVEN_UP;

    int error = size > 0 ? find_room(request, size) : MPI_SUCCESS;
    if (size > 0 && error == MPI_SUCCESS) error = pack_whole(call->buffer, request->copy);
    tw_call copy = *call;
    copy.buffer = (tw_buffer){request->copy, size, MPI_BYTE};
    if (error == MPI_SUCCESS) error = start_unbuffered(&request->operation, &copy);
    if (error != MPI_SUCCESS) tw_end(&request->operation, error);
    return error;
}

static int start(tw_operation *operation, const tw_call *call) {
    if (call->mode != MCA_PML_BASE_SEND_BUFFERED) return start_unbuffered(operation, call);
    int error = send_copy(call);
    if (error == MPI_SUCCESS) tw_end_with(operation, sent(call));
    return error;
}

int tw_start_send(tw_operation *operation, const tw_call *call) {
    if (!send_by(tagwire_send_short, call) && !send_by(tagwire_isend_now, call)) return start(operation, call);
    tw_end_with(operation, sent(call));
    return MPI_SUCCESS;
}

static __attribute__((noinline)) int send_any(const tw_call *call) {
    if (send_by(tagwire_send_now, call)) return MPI_SUCCESS;

    ompi_status_public_t status;
    tw_operation operation = {.waiter = &status};
    /* Another thread may free it meanwhile. */
    ompi_communicator_t *comm = call->comm;
    OBJ_RETAIN(comm);
    int error = start(&operation, call);
    /* osc/pt2pt answers MPI_Compare_and_swap from within Open MPI's progress engine, holding a lock
     * that another turn would spin on for ever. The answer's receive is posted already. A
     * collective's tags are negative. */
    bool is_answer = tw_comm_of(comm)->has_callbacks && call->tag >= 0;
    if (error == MPI_SUCCESS) (is_answer ? tw_wait_alone : tw_wait)(&operation);
    OBJ_RELEASE(comm);
    return error == MPI_SUCCESS ? status.MPI_ERROR : error;
}

int tw_send(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
            ompi_communicator_t *comm) {
    tw_call call = {{(void *)base, count, type}, comm, rank, tag, mode};
    return OPAL_LIKELY(send_by(tagwire_send_short, &call)) ? MPI_SUCCESS : send_any(&call);
}

static __attribute__((noinline)) int isend_any(const tw_call *call, ompi_request_t **out) {
    if (tw_is_nonblocking_tag(call->tag)) tw_watch_others();
    bool is_tiny = tw_size(call->buffer) <= MOST_WITHOUT_REQUEST;
    if (is_tiny && send_by(tagwire_send_now, call)) return MPI_SUCCESS;
    tw_request *request = tw_request_new(call->comm, 2);
    *out = request ? &request->super : MPI_REQUEST_NULL;
    if (!request) return MPI_ERR_NO_MEM;
    if (is_tiny || !send_by(tagwire_isend_now, call))
        return tw_request_keep_if(start(&request->operation, call), out);
    tw_request_end_unseen(request, call->comm->c_my_rank, call->tag, tw_size(call->buffer));
    return MPI_SUCCESS;
}

int tw_isend(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
             ompi_communicator_t *comm, ompi_request_t **out) {
    tw_call call = {{(void *)base, count, type}, comm, rank, tag, mode};
    *out = &ompi_request_empty;
    return OPAL_LIKELY(!tw_is_nonblocking_tag(tag) && send_by(tagwire_send_short, &call)) ? MPI_SUCCESS
                                                                                          : isend_any(&call, out);
}
