/* Operations, and the MPI requests that hold them.
 *
 * An operation is what the library's token points to. A blocking call has one on its stack. A
 * request has one reference for its user and one while its operation runs, so it may be freed
 * before it completes, or by its own completion callback, or by another thread meanwhile. */
#ifndef PML_TAGWIRE_REQUEST_H
#define PML_TAGWIRE_REQUEST_H

#include "pml.h"

#pragma GCC visibility push(hidden)

typedef struct {
    tw_packer *packer; /* null for contiguous data */
    size_t capacity;   /* of a receive */
    /* A blocking call's result goes here, and this becomes null. Null in a request. */
    ompi_status_public_t *waiter;
} tw_operation;

/* What a send or receive call was given. */
typedef struct {
    tw_buffer buffer;
    ompi_communicator_t *comm;
    int rank, tag;
    tw_mode mode;
} tw_call;

typedef struct tw_request {
    ompi_request_t super;
    tw_operation operation;
    uint64_t ticket; /* of its latest receive; one that has ended cancels nothing */
    int32_t references;
    bool sending;
    void *attached; /* a buffered send's copy, in the buffer that the user attached */
    struct tw_request *next_free;
    tw_call call; /* only in a persistent one, which holds the datatype */
} tw_request;

extern tw_request *tw_free_requests;

tw_request *tw_request_take_slowly(void);
void tw_request_release(tw_request *request);
void tw_free_all_requests(void);

/* An active request with `references`, or null if there is no memory. */
static inline tw_request *tw_request_new(ompi_communicator_t *comm, int32_t references) {
    tw_request *request = tw_free_requests;
    if (OPAL_LIKELY(!opal_using_threads() && request)) tw_free_requests = request->next_free;
    else if (!(request = tw_request_take_slowly())) return NULL;
    OBJ_RETAIN(comm);
    request->super.req_mpi_object.comm = comm;
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->references = references;
    return request;
}

/* Passes on the result of a new request's start, and frees the request if that is an error. */
static inline int tw_request_keep_if(int error, ompi_request_t **handle) {
    if (OPAL_UNLIKELY(error != MPI_SUCCESS)) {
        ((tw_request *)*handle)->references = 1;
        ompi_request_free(handle);
    }
    return error;
}

/* Ends the operation that a completion's token names. */
void tw_complete(const tagwire_completion *completion);
/* Ends an operation that never reached the library. */
void tw_end(tw_operation *operation, int error);

int tw_progress(void);
/* Lets the rest of Open MPI move now and then; `spins` counts the turns of a blocking loop. */
void tw_relax(unsigned spins);
/* Waits for a blocking call's operation. */
void tw_wait(tw_operation *operation);

/* Each starts an operation, which ends in tw_complete or tw_end unless an error is returned. */
int tw_start_send(tw_operation *operation, const tw_call *call);
int tw_start_recv(tw_operation *operation, const tw_call *call, uint64_t *ticket);

#pragma GCC visibility pop

#endif
