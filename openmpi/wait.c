/* Waiting: in blocking calls, and in MPI_Wait and MPI_Waitall.
 *
 * Open MPI's own waits turn its whole progress engine, and visit each request three times. These
 * poll the library directly, and leave to Open MPI's whatever is not the plainest case. */
#include "request.h"

#include "opal/runtime/opal_progress.h"

enum { SPINS_PER_TURN_OF_OTHERS = 256, PATIENCE = 4096 };

static ompi_request_wait_fn_t default_wait;
static ompi_request_wait_all_fn_t default_wait_all;

/* One turn of a waiting loop. The rest of Open MPI moves now and then, even under steady traffic:
 * what is awaited may hang on a collective or a window. */
static inline void spin(unsigned *spins) {
    if (OPAL_UNLIKELY(++*spins % SPINS_PER_TURN_OF_OTHERS == 0 || opal_progress_yield_when_idle))
        opal_progress();
    else
        tw_progress();
}

void tw_wait(tw_operation *operation) {
    unsigned spins = 0;
    while (__atomic_load_n(&operation->waiter, __ATOMIC_ACQUIRE)) spin(&spins);
}

/* True if a request is this component's and completes with no error, as that of a send that went
 * at once has. One that takes long is left to Open MPI, whose wait ends at any request's failure. */
static inline bool await_success(ompi_request_t *request) {
    if (request->req_free != tw_request_free) return request == &ompi_request_empty;
    for (unsigned spins = 0; OPAL_UNLIKELY(!REQUEST_COMPLETE(request)); spin(&spins))
        if (spins == PATIENCE) return false;
    return request->req_status.MPI_ERROR == MPI_SUCCESS;
}

/* Frees a request for which `await_success` held, unless there is more to that. */
static inline bool retire(ompi_request_t **handle) {
    if (*handle != &ompi_request_empty && !tw_request_free_plain((tw_request *)*handle)) return false;
    *handle = MPI_REQUEST_NULL;
    return true;
}

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status) {
    ompi_request_t *request = *handle;
    if (!await_success(request) || !retire(handle)) return default_wait(handle, status);
    /* A request keeps its status until it is used again. */
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, request->req_status, false);
    return OMPI_SUCCESS;
}

static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    for (size_t i = 0; i < count; i++)
        if (!await_success(handles[i])) return default_wait_all(count, handles, statuses);
    for (size_t i = 0; i < count; i++) {
        ompi_request_t *request = handles[i];
        if (OPAL_UNLIKELY(!retire(&handles[i])))
            return default_wait_all(count - i, handles + i, statuses ? statuses + i : statuses);
        if (statuses != MPI_STATUSES_IGNORE) statuses[i] = request->req_status;
    }
    return OMPI_SUCCESS;
}

void tw_take_over_waits(bool on) {
    /* With threads, Open MPI's waits elect one to poll and let the others sleep. */
    if (on && !default_wait && !opal_using_threads()) {
        default_wait = ompi_request_functions.req_wait;
        default_wait_all = ompi_request_functions.req_wait_all;
        ompi_request_functions.req_wait = wait_one;
        ompi_request_functions.req_wait_all = wait_all;
    } else if (!on && default_wait) {
        ompi_request_functions.req_wait = default_wait;
        ompi_request_functions.req_wait_all = default_wait_all;
        default_wait = NULL;
    }
}
