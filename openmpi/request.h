/* Operations, and the MPI requests that hold them.
 *
 * An operation is what the library's token points to. A blocking call has one on its stack. A
 * request has one reference for its user and one while its operation runs, so it may be freed
 * before it completes, or by its own completion callback, or by another thread meanwhile. */
#ifndef PML_TAGWIRE_REQUEST_H
#define PML_TAGWIRE_REQUEST_H

#include "pml.h"

#pragma GCC visibility push(hidden)

/* An operation's kind. The last two are added to a request's while it runs: see failures.c. */
enum { TW_RECEIVE = 0, TW_SEND = 1, TW_SYNCHRONOUS = 2, TW_STRANDED = 4, TW_GIVEN_UP = 8 };

typedef struct {
    tw_packer *packer; /* null for contiguous data */
    int kind;
    uint32_t peer; /* of a send that the library has */
    /* A blocking call's result goes here, and this becomes null. Null in a request. */
    ompi_status_public_t *waiter;
} tw_operation;

/* The most that ob1 sends with no answer from the receiver, which is over TCP. */
enum { TW_BUFFERED_BY_OB1 = 64 << 10 };

/* What a send or receive call was given. */
typedef struct {
    tw_buffer buffer;
    ompi_communicator_t *comm;
    int rank, tag;
    tw_mode mode;
} tw_call;

/* A receive of one tag into contiguous room. */
typedef struct {
    void *data;
    size_t capacity;
    uint64_t bits;
    uint32_t source;
} tw_plain;

typedef struct tw_request {
    ompi_request_t super;
    char reserved[TW_RESERVED_BYTES];
    tw_operation operation;
    uint64_t ticket; /* of its latest receive; one that has ended cancels nothing */
    int32_t references;
    bool sending;
    bool copy_is_attached; /* `copy` is in the buffer that the user attached, and not from malloc */
    void *copy;            /* of a buffered send's message */
    struct tw_request *next_free;
    union {
        tw_call call;   /* in a persistent one, which holds the datatype */
        tw_plain plain; /* while MPI_Irecv starts it */
    };
    /* Why it is stranded, and since when. */
    tagwire_completion stranded;
    time_t stranded_at;
} tw_request;

_Static_assert(sizeof(tw_request) <= TW_MOST_REQUEST_BYTES, "a request overlaps what Open MPI reads");

static inline tw_request *tw_request_of(tw_operation *operation) {
    return (tw_request *)((char *)operation - offsetof(tw_request, operation));
}

extern tw_request *tw_free_requests;
/* With threads. It is held for a few instructions, and a mutex would take a second atomic operation
 * to let go. */
extern bool tw_free_requests_locked;

tw_request *tw_request_take_slowly(ompi_communicator_t *comm);
void tw_request_release(tw_request *request);
int tw_request_free(ompi_request_t **handle);
void tw_free_all_requests(void);

static inline void tw_request_recycle(tw_request *request) {
    request->super.req_complete_cb = NULL;
    request->next_free = tw_free_requests;
    tw_free_requests = request;
}

/* Whether there is no more to freeing a request than its memory and its communicator. */
static inline bool tw_request_is_plain(const tw_request *request) {
    return !request->super.req_persistent && request->super.req_f_to_c_index == MPI_UNDEFINED;
}

/* Frees a plain request on the only thread, unless its communicator would end with it. */
static inline bool tw_request_free_unless_last(tw_request *request) {
    int32_t *count = tw_reference_count(request->super.req_mpi_object.comm);
    if (OPAL_UNLIKELY(*count == 1)) return false;
    --*count;
    request->super.req_state = OMPI_REQUEST_INVALID;
    tw_request_recycle(request);
    return true;
}

/* The same for any request, if it has completed and nothing else ends with it. */
static inline bool tw_request_free_plain(tw_request *request) {
    return OPAL_LIKELY(request->references == 1 && tw_request_is_plain(request)) && tw_request_free_unless_last(request);
}

/* Frees a chain of `count` plain requests of one communicator that nobody else refers to. */
void tw_request_free_chain(tw_request *first, tw_request *last, int32_t count);

/* A free request and a reference to `comm`, or null if that would take a call or a wait. */
static inline tw_request *tw_request_at_hand(ompi_communicator_t *comm) {
    tw_request *request;
    if (OPAL_LIKELY(!opal_using_threads())) {
        if (!(request = tw_free_requests)) return NULL;
        tw_free_requests = request->next_free;
        ++*tw_reference_count(comm);
        return request;
    }
    if (__atomic_test_and_set(&tw_free_requests_locked, __ATOMIC_ACQUIRE)) return NULL;
    if ((request = tw_free_requests)) tw_free_requests = request->next_free;
    __atomic_clear(&tw_free_requests_locked, __ATOMIC_RELEASE);
    if (request) __atomic_add_fetch(tw_reference_count(comm), 1, __ATOMIC_RELAXED);
    return request;
}

/* Makes a free request active, with `references`. It takes over a reference to `comm`. */
static inline void tw_request_begin(tw_request *request, ompi_communicator_t *comm,
                                    int32_t references) {
    request->super.req_mpi_object.comm = comm;
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
    request->operation.kind = TW_RECEIVE;
    request->references = references;
}

/* An active request with `references`, or null if there is no memory. */
static inline tw_request *tw_request_new(ompi_communicator_t *comm, int32_t references) {
    tw_request *request = tw_request_at_hand(comm);
    if (!request && !(request = tw_request_take_slowly(comm))) return NULL;
    tw_request_begin(request, comm, references);
    return request;
}

/* Makes a persistent request active. */
static inline void tw_request_restart(tw_request *request) {
    OPAL_THREAD_ADD_FETCH32(&request->references, 1);
    request->super.req_status.MPI_ERROR = MPI_SUCCESS;
    request->operation.kind = TW_RECEIVE;
    request->super.req_complete = REQUEST_PENDING;
    request->super.req_state = OMPI_REQUEST_ACTIVE;
}

/* Ends a new request that neither the library nor the program has been given. */
static inline void tw_request_end_unseen(tw_request *request, uint32_t word, uint64_t bits, size_t len) {
    tw_store_status(&request->super.req_status, word, bits, len);
    request->super.req_complete = REQUEST_COMPLETED;
    request->references = 1;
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
/* Each ends an operation that the library does not have: with a status, an error or a cancellation. */
void tw_end_with(tw_operation *operation, ompi_status_public_t status);
void tw_end(tw_operation *operation, int error);
void tw_end_cancelled(tw_operation *operation);

/* tolerance.c */

/* Ends a request that was cancelled: by the program, or for the sake of a failure or a revocation. */
void tw_end_interrupted(tw_request *request) __attribute__((cold));

/* failures.c */

/* Takes a completion whose outcome is not TAGWIRE_DONE. The operation may stay pending. */
void tw_complete_failed(tw_operation *operation, const tagwire_completion *completion) __attribute__((cold));
/* The program has cancelled or freed a request, which ends if it is or becomes stranded. */
void tw_give_up(tw_request *request);
/* The program waits for a stranded request, which fails unless it may still be cancelled. */
void tw_fail_stranded(tw_request *request) __attribute__((cold));

/* For a request of this component's that has not ended. */
static inline bool tw_is_stranded(ompi_request_t *request) {
    return __atomic_load_n(&((tw_request *)request)->operation.kind, __ATOMIC_ACQUIRE) & TW_STRANDED;
}

/* Progress */

enum { TW_BATCH = 64 };

/* A wait's is tagwire_poll. Any other call's is tagwire_progress, which takes all that has arrived. */
typedef int tw_poller(tagwire_endpoint *, tagwire_completion *, int);

/* Makes progress, and says how many completions it has stored. */
static inline __attribute__((always_inline)) int tw_poll_some(tw_poller *poller, tagwire_completion *completions,
                                                              int most) {
    int count = poller(tw_endpoint, completions, most);
    /* No request could ever end after this. */
    if (OPAL_UNLIKELY(count < 0)) ompi_rte_abort(tw_report_failure(), NULL);
    return count;
}

static inline __attribute__((always_inline)) int tw_poll(tw_poller *poller, tagwire_completion *completions) {
    return tw_poll_some(poller, completions, TW_BATCH);
}

static inline void tw_set_status(ompi_status_public_t *status, const tagwire_completion *completion) {
    tw_store_status(status, completion->word, completion->bits, completion->len);
}

/* Does tw_complete for each. */
void tw_complete_all(const tagwire_completion *completions, int count);
int tw_progress(void);

static inline bool tw_has_ended(ompi_request_t *request) {
    return __atomic_load_n(&request->req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
}

/* Whether an operation has ended: that of the request, or a blocking call's if that is null. */
static inline bool tw_is_over(const tw_operation *operation, ompi_request_t *request) {
    return request ? tw_has_ended(request) : !__atomic_load_n(&operation->waiter, __ATOMIC_ACQUIRE);
}

/* others.c */

void tw_open_others(void);
void tw_close_others(void);
/* What Open MPI's progress engine calls. */
int tw_progress_for_others(void);
/* Each turns that engine: in any case, or if it has work. */
void tw_turn_others(void);
void tw_serve_others(void);
/* From here on, blocking calls, waits and tests look for such work. */
void tw_watch_others(void) __attribute__((cold));

/* poller.c */

/* Null unless a thread sleeps while another polls. */
extern struct tw_sleeper *tw_sleepers;

/* Makes the caller the thread that polls, which pairs with tw_stop_polling. If there is one, it
 * sleeps first, and returns false if there still is. Its arguments are those of tw_is_over. */
bool tw_poll_or_sleep(const tw_operation *awaited, ompi_request_t *request);
void tw_stop_polling(void);
/* The operation may be gone. */
void tw_wake_sleeper(const tw_operation *ended);

/* why.c */

/* Each says what the calling thread waits for: a blocking call's operation, or all or any requests. */
void tw_declare_operation(const tw_operation *operation) __attribute__((cold));
void tw_declare_requests(size_t count, ompi_request_t **requests, bool is_for_any) __attribute__((cold));

/* waits.c */

typedef struct {
    tagwire_waiter library;
    bool polled;
    unsigned pauses;   /* how often it has given up the core */
    unsigned searched; /* that count when it last looked for a request that has failed */
    unsigned declared; /* and when it last looked whether `tagwire why` asks */
} tw_waiter;

/* Whether a wait is to say what it is for. Until it has paused, the test is one that it has anyway. */
static inline bool tw_is_to_declare(tw_waiter *waiter) {
    if (OPAL_LIKELY(!waiter->pauses) || waiter->declared == waiter->pauses) return false;
    waiter->declared = waiter->pauses;
    return tagwire_is_asked(tw_endpoint);
}

/* One turn of a waiting loop: it may pause, and then makes progress. */
void tw_turn(tw_waiter *waiter);
/* Waits for a blocking call's operation. */
void tw_wait(tw_operation *operation);
/* The same, while the rest of Open MPI stands still. */
void tw_wait_alone(tw_operation *operation);
/* Puts this component's waits and tests in the place of Open MPI's, or puts those back. */
void tw_take_over_waits(bool on);

/* Each starts an operation, which ends by one of the calls above unless an error is returned. */
int tw_start_send(tw_operation *operation, const tw_call *call);
int tw_start_recv(tw_operation *operation, const tw_call *call, uint64_t *ticket);

#pragma GCC visibility pop

#endif
