/* The life of a request, and progress: see request.h. */
#include "request.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "opal/runtime/opal_progress.h"

enum { BATCH = 64, SPINS_PER_RELAX = 256 };

/* A free request is as a non-persistent one starts, so taking one costs few stores. */
tw_request *tw_free_requests;
static opal_mutex_t free_requests_lock = OPAL_MUTEX_STATIC_INIT;

static inline void recycle(tw_request *request) {
    request->super.req_complete_cb = NULL;
    request->next_free = tw_free_requests;
    tw_free_requests = request;
}

void tw_request_release(tw_request *request) {
    if (OPAL_THREAD_ADD_FETCH32(&request->references, -1) != 0) return;
    if (OPAL_UNLIKELY(request->super.req_persistent)) {
        OMPI_DATATYPE_RELEASE(request->call.buffer.type);
        request->super.req_persistent = false;
    }
    OBJ_RELEASE(request->super.req_mpi_object.comm);
    OPAL_THREAD_LOCK(&free_requests_lock);
    recycle(request);
    OPAL_THREAD_UNLOCK(&free_requests_lock);
}

static __attribute__((noinline)) int free_any_request(tw_request *request) {
    OMPI_REQUEST_FINI(&request->super);
    tw_request_release(request);
    return OMPI_SUCCESS;
}

static int free_request(ompi_request_t **handle) {
    tw_request *request = (tw_request *)*handle;
    opal_object_t *comm = (opal_object_t *)request->super.req_mpi_object.comm;
    *handle = MPI_REQUEST_NULL;
    /* The common case: it has completed, on the only thread, and nothing else ends with it. */
    int32_t holders = comm->obj_reference_count;
    if (OPAL_UNLIKELY(opal_using_threads() || request->references != 1 || holders == 1 ||
                      request->super.req_persistent ||
                      request->super.req_f_to_c_index != MPI_UNDEFINED))
        return free_any_request(request);
    comm->obj_reference_count = holders - 1;
    request->super.req_state = OMPI_REQUEST_INVALID;
    recycle(request);
    return OMPI_SUCCESS;
}

/* A send is never cancelled, which MPI allows. */
static int cancel_request(ompi_request_t *request, int unused) {
    (void)unused;
    if (tagwire_cancel(tw_endpoint, ((tw_request *)request)->ticket) != TAGWIRE_OK)
        return tw_report_failure();
    return OMPI_SUCCESS;
}

tw_request *tw_request_take_slowly(void) {
    OPAL_THREAD_LOCK(&free_requests_lock);
    tw_request *request = tw_free_requests;
    if (request) tw_free_requests = request->next_free;
    OPAL_THREAD_UNLOCK(&free_requests_lock);
    if (request || !(request = calloc(1, sizeof *request))) return request;

    OBJ_CONSTRUCT(&request->super, ompi_request_t);
    OMPI_REQUEST_INIT(&request->super, false);
    request->super.req_type = OMPI_REQUEST_PML;
    request->super.req_start = tw_start_all;
    request->super.req_free = free_request;
    request->super.req_cancel = cancel_request;
    return request;
}

void tw_free_all_requests(void) {
    for (tw_request *request; (request = tw_free_requests); free(request)) {
        tw_free_requests = request->next_free;
        OBJ_DESTRUCT(&request->super);
    }
}

static inline tw_request *request_of(tw_operation *operation) {
    return (tw_request *)((char *)operation - offsetof(tw_request, operation));
}

static inline ompi_status_public_t *status_of(tw_operation *operation) {
    return operation->waiter ? operation->waiter : &request_of(operation)->super.req_status;
}

/* Tells whoever waits that the operation's status is final. */
static inline __attribute__((always_inline)) void finish(tw_operation *operation) {
    if (OPAL_UNLIKELY(operation->packer != NULL)) {
        tw_packer_free(operation->packer);
        operation->packer = NULL;
    }
    if (operation->waiter) {
        __atomic_store_n(&operation->waiter, NULL, __ATOMIC_RELEASE);
        return;
    }
    tw_request *request = request_of(operation);
    if (OPAL_UNLIKELY(request->attached != NULL)) {
        mca_pml_base_bsend_request_free(request->attached);
        request->attached = NULL;
    }
    if (OPAL_LIKELY(request->super.req_state != OMPI_REQUEST_INVALID))
        ompi_request_complete(&request->super, true);
    if (OPAL_LIKELY(!opal_using_threads() && request->references > 1)) request->references--;
    else tw_request_release(request);
}

void tw_end(tw_operation *operation, int error) {
    *status_of(operation) = ompi_status_empty;
    status_of(operation)->MPI_ERROR = error;
    finish(operation);
}

static __attribute__((cold)) void set_failure(ompi_status_public_t *status, size_t capacity,
                                              const tagwire_completion *completion) {
    if (completion->outcome == TAGWIRE_TRUNCATED) {
        status->MPI_ERROR = MPI_ERR_TRUNCATE;
        status->_ucount = capacity;
    } else if (completion->outcome == TAGWIRE_CANCELLED) {
        *status = ompi_status_empty;
        status->_cancelled = true;
    } else {
        tagwire_explain(tw_endpoint, completion);
        *status = ompi_status_empty;
        status->MPI_ERROR = tw_report_failure();
    }
}

static inline __attribute__((always_inline)) void complete(const tagwire_completion *completion) {
    tw_operation *operation = (tw_operation *)(uintptr_t)completion->token;
    ompi_status_public_t *status = status_of(operation);
    *status = (ompi_status_public_t){.MPI_SOURCE = (int)completion->word,
                                     .MPI_TAG = (int)completion->bits,
                                     ._ucount = completion->len};
    if (OPAL_UNLIKELY(completion->outcome != TAGWIRE_DONE))
        set_failure(status, operation->capacity, completion);
    finish(operation);
}

void tw_complete(const tagwire_completion *completion) { complete(completion); }

int tw_progress(void) {
    tagwire_completion completions[BATCH];
    int total = 0, count;
    do {
        count = tagwire_progress(tw_endpoint, completions, BATCH);
        /* No request could ever end after this. */
        if (OPAL_UNLIKELY(count < 0)) ompi_rte_abort(tw_report_failure(), NULL);
        for (int i = 0; i < count; i++) complete(&completions[i]);
        total += count;
    } while (count == BATCH && total < BATCH * BATCH);
    return total;
}

void tw_relax(unsigned spins) {
    if (spins % SPINS_PER_RELAX == 0 || opal_progress_yield_when_idle) opal_progress();
}

void tw_wait(tw_operation *operation) {
    for (unsigned spins = 1; __atomic_load_n(&operation->waiter, __ATOMIC_ACQUIRE); spins++)
        if (tw_progress() == 0) tw_relax(spins);
}
