/* The life of a request, and progress: see request.h. */
#include "request.h"

#include <sched.h>

/* A free request is as a non-persistent one starts, so taking one costs few stores. That includes
 * its MPI_ERROR: after an error, Open MPI frees every request that has one, pending or not. */
tw_request *tw_free_requests;
bool tw_free_requests_locked;

static inline void lock_free_requests(void) {
    while (opal_using_threads() && __atomic_test_and_set(&tw_free_requests_locked, __ATOMIC_ACQUIRE))
        sched_yield();
}

static inline void unlock_free_requests(void) {
    __atomic_clear(&tw_free_requests_locked, __ATOMIC_RELEASE);
}

void tw_request_free_chain(tw_request *first, tw_request *last, int32_t count) {
    ompi_communicator_t *comm = first->super.req_mpi_object.comm;
    lock_free_requests();
    last->next_free = tw_free_requests;
    tw_free_requests = first;
    unlock_free_requests();
    if (count > 1) opal_obj_update((opal_object_t *)comm, 1 - count);
    OBJ_RELEASE(comm);
}

void tw_request_release(tw_request *request) {
    if (OPAL_THREAD_ADD_FETCH32(&request->references, -1) != 0) return;
    if (OPAL_UNLIKELY(request->super.req_persistent)) {
        OMPI_DATATYPE_RELEASE(request->call.buffer.type);
        request->super.req_persistent = false;
    }
    request->super.req_status.MPI_ERROR = MPI_SUCCESS;
    OBJ_RELEASE(request->super.req_mpi_object.comm);
    lock_free_requests();
    tw_request_recycle(request);
    unlock_free_requests();
}

int tw_request_free(ompi_request_t **handle) {
    tw_request *request = (tw_request *)*handle;
    *handle = MPI_REQUEST_NULL;
    if (OPAL_LIKELY(!opal_using_threads() && tw_request_free_plain(request))) {
        request->super.req_status.MPI_ERROR = MPI_SUCCESS;
        return OMPI_SUCCESS;
    }
    OMPI_REQUEST_FINI(&request->super);
    if (!tw_has_ended(&request->super)) tw_give_up(request);
    tw_request_release(request);
    return OMPI_SUCCESS;
}

/* A receive has ended when this returns, if it had not matched. A send may have to ask its receiver. */
static int cancel_request(ompi_request_t *handle, int unused) {
    (void)unused;
    tw_request *request = (tw_request *)handle;
    if (tw_has_ended(handle)) return OMPI_SUCCESS;
    tw_operation *operation = &request->operation;
    int kind = __atomic_load_n(&operation->kind, __ATOMIC_RELAXED);
    /* Open MPI's waits cancel a revoked request again at every turn. */
    if (kind & TW_GIVEN_UP) return OMPI_SUCCESS;
    if (kind & TW_SEND) {
        tagwire_cancel_send(tw_endpoint, operation->peer, (uintptr_t)operation);
        tw_give_up(request);
    } else if (tagwire_withdraw(tw_endpoint, request->ticket)) {
        operation->kind |= TW_GIVEN_UP;
        tw_end_cancelled(operation);
    } else {
        tw_give_up(request);
    }
    return OMPI_SUCCESS;
}

static tw_request *make_request(void) {
    tw_request *request = calloc(1, tw_tolerates_faults() ? TW_TOLERANT_REQUEST_BYTES : sizeof *request);
    if (!request) return NULL;
    OBJ_CONSTRUCT(&request->super, ompi_request_t);
    OMPI_REQUEST_INIT(&request->super, false);
    request->super.req_type = OMPI_REQUEST_PML;
    request->super.req_start = tw_start_all;
    request->super.req_free = tw_request_free;
    request->super.req_cancel = cancel_request;
    return request;
}

tw_request *tw_request_take_slowly(ompi_communicator_t *comm) {
    lock_free_requests();
    tw_request *request = tw_free_requests;
    if (request) tw_free_requests = request->next_free;
    unlock_free_requests();
    if (request || (request = make_request())) OBJ_RETAIN(comm);
    return request;
}

void tw_free_all_requests(void) {
    for (tw_request *request; (request = tw_free_requests); free(request)) {
        tw_free_requests = request->next_free;
        OBJ_DESTRUCT(&request->super);
    }
}

/* Tells whoever waits that the operation's status is final. */
static void finish(tw_operation *operation) {
    if (OPAL_UNLIKELY(operation->packer != NULL)) {
        tw_packer_free(operation->packer);
        operation->packer = NULL;
    }
    if (operation->waiter) {
        __atomic_store_n(&operation->waiter, NULL, __ATOMIC_RELEASE);
        return;
    }
    tw_request *request = tw_request_of(operation);
    if (OPAL_UNLIKELY(request->copy != NULL)) {
        if (request->copy_is_attached) mca_pml_base_bsend_request_free(request->copy);
        else free(request->copy);
        request->copy = NULL;
    }
    if (OPAL_LIKELY(request->super.req_state != OMPI_REQUEST_INVALID))
        ompi_request_complete(&request->super, true);
    if (OPAL_LIKELY(!opal_using_threads() && request->references > 1)) request->references--;
    else tw_request_release(request);
}

void tw_end_with(tw_operation *operation, ompi_status_public_t status) {
    *(operation->waiter ? operation->waiter : &tw_request_of(operation)->super.req_status) = status;
    finish(operation);
    if (OPAL_UNLIKELY(__atomic_load_n(&tw_sleepers, __ATOMIC_RELAXED) != NULL)) tw_wake_sleeper(operation);
}

void tw_end(tw_operation *operation, int error) {
    ompi_status_public_t status = ompi_status_empty;
    status.MPI_ERROR = error;
    tw_end_with(operation, status);
}

void tw_end_cancelled(tw_operation *operation) {
    if (tw_tolerates_faults()) {
        tw_end_interrupted(tw_request_of(operation));
        return;
    }
    ompi_status_public_t status = ompi_status_empty;
    status._cancelled = true;
    tw_end_with(operation, status);
}

void tw_complete(const tagwire_completion *completion) {
    tw_operation *operation = (tw_operation *)(uintptr_t)completion->token;
    if (OPAL_UNLIKELY(completion->outcome != TAGWIRE_DONE)) tw_complete_failed(operation, completion);
    else tw_end_with(operation, tw_status(completion->word, completion->bits, completion->len));
}

/* The common case on the only thread: all went well, and only a flag says so. */
static inline bool complete_plain(const tagwire_completion *completion) {
    tw_operation *operation = (tw_operation *)(uintptr_t)completion->token;
    if (completion->outcome != TAGWIRE_DONE || operation->packer) return false;
    if (operation->waiter) {
        tw_set_status(operation->waiter, completion);
        operation->waiter = NULL;
        return true;
    }
    tw_request *request = tw_request_of(operation);
    if (request->references != 2 || request->super.req_complete_cb ||
        request->super.req_complete != REQUEST_PENDING)
        return false;
    tw_set_status(&request->super.req_status, completion);
    request->super.req_complete = REQUEST_COMPLETED;
    request->references = 1;
    return true;
}

void tw_complete_all(const tagwire_completion *completions, int count) {
    bool threads = opal_using_threads();
    for (int i = 0; i < count; i++)
        if (OPAL_UNLIKELY(threads || !complete_plain(&completions[i]))) tw_complete(&completions[i]);
}

int tw_progress(void) {
    tagwire_completion completions[TW_BATCH];
    int total = 0, count;
    do {
        count = tw_poll(tagwire_progress, completions);
        tw_complete_all(completions, count);
        total += count;
    } while (count == TW_BATCH && total < TW_BATCH * TW_BATCH);
    return total;
}
