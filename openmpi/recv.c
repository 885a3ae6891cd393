/* Receives: of a pattern, and of a message that a matched probe took. */
#include "request.h"

static inline int prepare(tw_operation *operation, tw_buffer buffer, tagwire_recv_args *args) {
    *args = (tagwire_recv_args){.size = sizeof *args,
                                .data = tw_start(buffer),
                                .capacity = tw_size(buffer),
                                .token = (uintptr_t)operation};
    if (OPAL_LIKELY(tw_is_contiguous(buffer))) return MPI_SUCCESS;
    if (!(args->data = operation->packer = tw_packer_new(buffer))) return MPI_ERR_NO_MEM;
    args->unpack = tw_unpack_of(operation->packer);
    return MPI_SUCCESS;
}

/* Ends a receive that the library has not taken. A source that is lost counts as if that came later. */
static __attribute__((cold)) void refused(tagwire_status status, const tagwire_recv_args *args) {
    tw_operation *operation = (tw_operation *)(uintptr_t)args->token;
    tagwire_completion lost = {.bits = args->bits, .peer = args->source, .outcome = TAGWIRE_PEER_LOST};
    if (status == TAGWIRE_ERR_PEER_LOST) tw_complete_failed(operation, &lost);
    else tw_end(operation, tw_report_failure());
}

static inline void launch(const tagwire_recv_args *args, uint64_t *ticket) {
    tagwire_status status = tagwire_start_recv(tw_endpoint, args, ticket);
    if (OPAL_UNLIKELY(status != TAGWIRE_OK)) refused(status, args);
}

static inline __attribute__((always_inline)) int start(tw_operation *operation, const tw_call *call,
                                                       uint64_t *ticket) {
    tw_pattern pattern;
    tagwire_recv_args args;
    int error = tw_make_pattern(call->comm, call->rank, call->tag, &pattern);
    if (OPAL_LIKELY(error == MPI_SUCCESS)) error = prepare(operation, call->buffer, &args);
    if (OPAL_UNLIKELY(error != MPI_SUCCESS)) return error;
    if (!pattern.ignore && !args.unpack &&
        (*ticket = tagwire_post(tw_endpoint, pattern.source, pattern.bits, args.data, args.capacity,
                                args.token)))
        return MPI_SUCCESS;
    args.source = pattern.source, args.bits = pattern.bits, args.ignore = pattern.ignore;
    launch(&args, ticket);
    return MPI_SUCCESS;
}

int tw_start_recv(tw_operation *operation, const tw_call *call, uint64_t *ticket) {
    return start(operation, call, ticket);
}

/* Unless it fails, the message's reference to its communicator is now the caller's. */
static int start_claimed(tw_operation *operation, tw_buffer buffer, ompi_message_t **message) {
    tagwire_recv_args args;
    int error = prepare(operation, buffer, &args);
    if (error != MPI_SUCCESS) return error;
    args.claim = (uintptr_t)(*message)->req_ptr;
    launch(&args, NULL);
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    return MPI_SUCCESS;
}

/* Ends a blocking receive whose start gave `error`, and whose waiter is `result`. */
static inline int await(tw_operation *operation, int error, const ompi_status_public_t *result,
                        ompi_status_public_t *status) {
    if (OPAL_UNLIKELY(error != MPI_SUCCESS)) return error;
    tw_wait(operation);
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, *result, false);
    return result->MPI_ERROR;
}

static __attribute__((noinline)) int recv_any(const tw_call *call, ompi_status_public_t *status) {
    ompi_status_public_t result;
    tw_operation operation = {.waiter = &result};
    uint64_t ticket;
    return await(&operation, start(&operation, call, &ticket), &result, status);
}

int tw_recv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
            ompi_communicator_t *comm, ompi_status_public_t *status) {
    tw_call call = {{base, count, type}, comm, rank, tag, 0};
    tagwire_found found;
    uint32_t known = rank == MPI_ANY_SOURCE ? 0 : tw_peer_table(comm)[rank];
    if (!known || tag == MPI_ANY_TAG || !tw_is_contiguous(call.buffer) ||
        !tagwire_recv_now(tw_endpoint, known - 1, tw_bits(comm, tag), tw_start(call.buffer),
                          tw_size(call.buffer), &found))
        return recv_any(&call, status);
    tw_return_status(status, found.word, found.bits, found.len);
    return MPI_SUCCESS;
}

/* Another thread may free the communicator or the datatype meanwhile. */
int tw_recv_with_threads(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                         ompi_communicator_t *comm, ompi_status_public_t *status) {
    if (OMPI_COMM_IS_INTRINSIC(comm) && ompi_datatype_is_predefined(type))
        return tw_recv(base, count, type, rank, tag, comm, status);
    OBJ_RETAIN(comm);
    OMPI_DATATYPE_RETAIN(type);
    int error = tw_recv(base, count, type, rank, tag, comm, status);
    OMPI_DATATYPE_RELEASE(type);
    OBJ_RELEASE(comm);
    return error;
}

static __attribute__((noinline)) int irecv_any(void *base, size_t count, ompi_datatype_t *type,
                                               int rank, int tag, ompi_communicator_t *comm,
                                               ompi_request_t **out) {
    if (tw_is_nonblocking_tag(tag)) tw_watch_others();
    tw_call call = {{base, count, type}, comm, rank, tag, 0};
    tw_request *request = tw_request_new(comm, 2);
    if (!request) return MPI_ERR_NO_MEM;
    *out = &request->super;
    return tw_request_keep_if(start(&request->operation, &call, &request->ticket), out);
}

/* Starts a receive that `tagwire_post` has refused. */
static __attribute__((noinline)) int start_plain(tw_request *request) {
    const tw_plain *it = &request->plain;
    tagwire_found found;
    if (tagwire_recv_waiting(tw_endpoint, it->source, it->bits, it->data, it->capacity, &found)) {
        tw_request_end_unseen(request, found.word, found.bits, found.len);
        return MPI_SUCCESS;
    }
    tagwire_recv_args args = {.size = sizeof args,
                              .data = it->data,
                              .capacity = it->capacity,
                              .bits = it->bits,
                              .source = it->source,
                              .token = (uintptr_t)&request->operation};
    launch(&args, &request->ticket);
    return MPI_SUCCESS;
}

static inline bool is_special(int tag) { return tag == MPI_ANY_TAG || tw_is_nonblocking_tag(tag); }

int tw_irecv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
             ompi_communicator_t *comm, ompi_request_t **out) {
    /* The common case, written out so that it needs few registers: a contiguous buffer, a source
     * that is known, and a request at hand. Less one, a peer table's zero is "any source". */
    uint32_t known = 0;
    tw_request *request;
    if (OPAL_UNLIKELY((OPAL_UNLIKELY(tag < 0) && is_special(tag)) ||
                      !(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
                      (rank != MPI_ANY_SOURCE && !(known = tw_peer_table(comm)[rank])) ||
                      !(request = tw_request_at_hand(comm))))
        return irecv_any(base, count, type, rank, tag, comm, out);
    tw_buffer buffer = {base, count, type};
    tw_plain it = {tw_start(buffer), tw_size(buffer), tw_bits(comm, tag), known - 1};
    tw_request_begin(request, comm, 2);
    request->plain = it;
    *out = &request->super;
    request->ticket = tagwire_post(tw_endpoint, it.source, it.bits, it.data, it.capacity,
                                   (uintptr_t)&request->operation);
    return OPAL_LIKELY(request->ticket) ? MPI_SUCCESS : start_plain(request);
}

int tw_mrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
             ompi_status_public_t *status) {
    ompi_communicator_t *comm = (*message)->comm;
    ompi_status_public_t result;
    tw_operation operation = {.waiter = &result};
    int error = start_claimed(&operation, (tw_buffer){base, count, type}, message);
    if (error != MPI_SUCCESS) return error;
    error = await(&operation, error, &result, status);
    OBJ_RELEASE(comm);
    return error;
}

int tw_imrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_request_t **out) {
    ompi_communicator_t *comm = (*message)->comm;
    tw_request *request = tw_request_new(comm, 2);
    if (!request) return MPI_ERR_NO_MEM;
    *out = &request->super;
    int error = start_claimed(&request->operation, (tw_buffer){base, count, type}, message);
    if (error == MPI_SUCCESS) OBJ_RELEASE(comm);
    return tw_request_keep_if(error, out);
}
