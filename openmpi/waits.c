/* Waiting and testing: in blocking calls, and in the MPI_Wait and MPI_Test families, whose table of
 * functions in Open MPI this file replaces.
 *
 * Open MPI's own waits never sleep, turn its whole progress engine, and visit each request three
 * times. These wait in the library's way. A test that finds nothing polls the library alone. Both
 * leave to Open MPI's functions all but the plainest ending. */
#include "request.h"

enum { POLLS_PER_OPAL_PROGRESS = 256, TESTS_PER_OPAL_PROGRESS = 16, QUICK_PAUSES = 32 };

static ompi_request_fns_t defaults;
static unsigned all_turns, all_tests;

static inline bool is_active(const ompi_request_t *request) {
    return request->req_state != OMPI_REQUEST_INACTIVE;
}

/* Any other request moves only when Open MPI's progress engine turns, as its own wait does. */
static inline bool is_ours(const ompi_request_t *request) {
    return request->req_free == tw_request_free;
}

/* Whether some of the requests are active, and all of those are this component's and still running. */
static inline __attribute__((always_inline)) bool all_pending(size_t count, ompi_request_t **requests) {
    size_t inactive = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        ompi_request_t *request = requests[i];
        /* One that is inactive counts as ended. */
        if (OPAL_LIKELY(!tw_has_ended(request) && is_ours(request))) continue;
        if (is_active(request)) return false;
        inactive++;
    }
    return inactive < count;
}

/* Comes before a poll, and says whether the rest of Open MPI is due if that finds nothing. It is
 * put off through the first few pauses, which on a crowded core are all that a wait takes. */
static inline bool begin_turn(tw_waiter *waiter) {
    if (!waiter->polled) {
        waiter->polled = true;
        return false;
    }
    /* Another process's access to a window may need this one's progress, through a layer that
     * cannot wake it. */
    tagwire_sleep sleep = tw_has_windows() ? TAGWIRE_SLEEP_NEVER : TAGWIRE_SLEEP_BRIEFLY;
    bool paused = tagwire_idle(tw_endpoint, &waiter->library, sleep) > 0;
    waiter->pauses += paused;
    return paused && (waiter->pauses > QUICK_PAUSES || waiter->pauses % 8 == 0);
}

/* The rest of Open MPI moves now and then, even under steady traffic: what is awaited may hang on a
 * collective or a window. */
static inline void end_turn(bool others_are_due) {
    /* Counted across waits, or a run of short ones would starve the rest. Threads may lose counts. */
    unsigned turns = __atomic_load_n(&all_turns, __ATOMIC_RELAXED) + 1;
    __atomic_store_n(&all_turns, turns, __ATOMIC_RELAXED);
    if (others_are_due || turns % POLLS_PER_OPAL_PROGRESS == 0) tw_turn_others();
}

static inline __attribute__((always_inline)) int poll_and_complete(tw_poller *poller) {
    tagwire_completion completions[TW_BATCH];
    int count = tw_poll(poller, completions);
    if (count) tw_complete_all(completions, count);
    return count;
}

static inline void turn(tw_waiter *waiter) {
    bool others_are_due = begin_turn(waiter);
    int count = poll_and_complete(tagwire_poll);
    end_turn(others_are_due && !count);
}

void tw_turn(tw_waiter *waiter) { turn(waiter); }

static inline bool finds_trouble(tw_waiter *waiter, size_t count, ompi_request_t **requests);

/* For a wait for all these requests, or with none for a blocking call's operation. */
static inline void declare(tw_waiter *waiter, const tw_operation *operation, size_t count, ompi_request_t **requests) {
    if (!tw_is_to_declare(waiter)) return;
    if (count) tw_declare_requests(count, requests, false);
    else tw_declare_operation(operation);
}

/* Whether such a wait has lasted long enough to leave the polling to another thread. */
static inline bool may_share(tw_waiter *waiter, const tw_operation *operation, size_t count,
                             ompi_request_t **requests) {
    if (OPAL_LIKELY(!waiter->pauses)) return false;
    declare(waiter, operation, count, requests);
    return opal_using_threads();
}

/* For a caller whose own caller has a whole batch on the stack, which may be as small as 16 KiB. */
static __attribute__((noinline)) int poll_for_a_few(void) {
    tagwire_completion completions[TW_BATCH / 4];
    int count = tw_poll_some(tagwire_poll, completions, TW_BATCH / 4);
    if (count) tw_complete_all(completions, count);
    return count;
}

/* Goes on with such a wait, for an operation: a blocking call's, or that of the first of the
 * requests. False if there is trouble with any of those. */
static __attribute__((noinline)) bool share_wait(tw_waiter *waiter, const tw_operation *operation, size_t count,
                                                 ompi_request_t **requests) {
    ompi_request_t *request = count ? *requests : NULL;
    bool polls = false, is_over;
    while (!(is_over = tw_is_over(operation, request)) && !finds_trouble(waiter, count, requests)) {
        declare(waiter, operation, count, requests);
        if (polls || (polls = tw_poll_or_sleep(operation, request))) {
            bool others_are_due = begin_turn(waiter);
            end_turn(!poll_for_a_few() && others_are_due);
        } else if (!tw_is_over(operation, request)) {
            waiter->pauses += QUICK_PAUSES;
            poll_for_a_few();
        }
    }
    if (polls) tw_stop_polling();
    return is_over;
}

static inline bool share_wait_for_first(tw_waiter *waiter, size_t count, ompi_request_t **requests) {
    return share_wait(waiter, &((tw_request *)*requests)->operation, count, requests);
}

void tw_wait(tw_operation *operation) {
    tw_waiter waiter = {0};
    while (!tw_is_over(operation, NULL)) {
        if (may_share(&waiter, operation, 0, NULL)) share_wait(&waiter, operation, 0, NULL);
        else turn(&waiter);
    }
}

void tw_wait_alone(tw_operation *operation) {
    for (tw_waiter waiter = {0}; __atomic_load_n(&operation->waiter, __ATOMIC_ACQUIRE); tw_progress())
        begin_turn(&waiter);
}

/* For a request that has ended. */
static inline bool has_gone_well(const ompi_request_t *request) {
    return is_ours(request) && request->req_status.MPI_ERROR == MPI_SUCCESS;
}

/* On the only thread, frees a request that has ended, if it went well and there is no more to that.
 * Its status stays readable until the next is started. */
static inline bool retire(ompi_request_t **handle) {
    ompi_request_t *request = *handle;
    if (request != &ompi_request_empty && !(has_gone_well(request) && tw_request_free_plain((tw_request *)request)))
        return false;
    *handle = MPI_REQUEST_NULL;
    return true;
}

/* Whether a completion is all that a request needs, and its waiter the only one who has to know. */
static inline bool ends_quietly(const tw_request *request, const tagwire_completion *completion) {
    return completion->token == (uintptr_t)request + offsetof(tw_request, operation) &&
           completion->outcome == TAGWIRE_DONE && !request->operation.packer && !request->super.req_complete_cb;
}

/* Makes a persistent request inactive, after such a completion or if it has ended well. */
static inline bool rest(tw_request *request) {
    if (!request->super.req_persistent || !is_active(&request->super) || opal_using_threads()) return false;
    request->super.req_complete = REQUEST_COMPLETED;
    request->super.req_state = OMPI_REQUEST_INACTIVE;
    request->references = 1;
    return true;
}

/* On the only thread, a request's completion frees or rests it, with no step between. */
static inline bool end_by(ompi_request_t **handle, const tagwire_completion *completion) {
    tw_request *request = (tw_request *)*handle;
    if (!ends_quietly(request, completion)) return false;
    if (OPAL_UNLIKELY(!tw_request_is_plain(request))) return rest(request);
    if (opal_using_threads() || !tw_request_free_unless_last(request)) return false;
    *handle = MPI_REQUEST_NULL;
    return true;
}

/* Polls once, and says whether that has ended and freed the request. */
static inline __attribute__((always_inline)) bool poll_for(ompi_request_t **handle, ompi_status_public_t *status,
                                                           bool others_are_due) {
    tagwire_completion completions[TW_BATCH];
    int count = tw_poll(tagwire_poll, completions);
    bool is_freed = count == 1 && OPAL_LIKELY(end_by(handle, completions));
    if (is_freed) tw_return_status(status, completions->word, completions->bits, completions->len);
    else if (count) tw_complete_all(completions, count);
    end_turn(others_are_due && !count);
    return is_freed;
}

static __attribute__((noinline)) int wait_on(ompi_request_t **handle, ompi_status_public_t *status, bool polled) {
    ompi_request_t *request = *handle;
    for (tw_waiter waiter = {.polled = polled}; !tw_has_ended(request);) {
        if (!is_ours(request)) return defaults.req_wait(handle, status);
        if (OPAL_UNLIKELY(tw_is_stranded(request))) tw_fail_stranded((tw_request *)request);
        if (may_share(&waiter, NULL, 1, handle) && share_wait_for_first(&waiter, 1, handle)) break;
        if (poll_for(handle, status, begin_turn(&waiter))) return OMPI_SUCCESS;
    }
    if (opal_using_threads() || !(retire(handle) || (has_gone_well(request) && rest((tw_request *)request))))
        return defaults.req_wait(handle, status);
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, request->req_status, false);
    return OMPI_SUCCESS;
}

/* A message that has come already needs no waiter. */
static int wait_one(ompi_request_t **handle, ompi_status_public_t *status) {
    bool polls = !tw_has_ended(*handle) && is_ours(*handle);
    return polls && poll_for(handle, status, false) ? OMPI_SUCCESS : wait_on(handle, status, polls);
}

static bool has_failed(ompi_request_t *request) {
    return tw_has_ended(request) && is_active(request) && request->req_status.MPI_ERROR != MPI_SUCCESS;
}

static bool is_stranded(ompi_request_t *request) {
    return !tw_has_ended(request) && is_ours(request) && tw_is_stranded(request);
}

static void fail_stranded(size_t count, ompi_request_t **requests) {
    for (size_t i = 0; i < count; i++)
        if (is_stranded(requests[i])) tw_fail_stranded((tw_request *)requests[i]);
}

/* Whether one of the requests has failed, or cannot be waited for here. */
static bool any_trouble(size_t count, ompi_request_t **requests) {
    fail_stranded(count, requests);
    for (size_t i = 0; i < count; i++)
        if (tw_has_ended(requests[i]) ? has_failed(requests[i]) : !is_ours(requests[i])) return true;
    return false;
}

/* A failure must end a wait for all, though others never complete. The search for one is paid for
 * by the time already spent. */
static inline bool finds_trouble(tw_waiter *waiter, size_t count, ompi_request_t **requests) {
    if (waiter->pauses - waiter->searched <= QUICK_PAUSES + count / 256) return false;
    waiter->searched = waiter->pauses;
    return any_trouble(count, requests);
}

/* Waits for the one request. False if there is trouble with any. */
static bool await(ompi_request_t *request, size_t count, ompi_request_t **requests) {
    if (!is_ours(request)) return false;
    for (tw_waiter waiter = {0}; !tw_has_ended(request); turn(&waiter)) {
        if (finds_trouble(&waiter, count, requests)) return false;
        declare(&waiter, NULL, count, requests);
    }
    return true;
}

/* Ends a wait that has met trouble. With threads, Open MPI 4.1's own never returns if a request has
 * failed before the call. A failed request is left for the caller, which reports and frees it. */
static __attribute__((cold)) int end_troubled(size_t count, ompi_request_t **handles,
                                              ompi_status_public_t *statuses) {
    bool failed = false;
    fail_stranded(count, handles);
    for (size_t i = 0; i < count; i++) failed |= has_failed(handles[i]);
    if (!failed) return defaults.req_wait_all(count, handles, statuses);
    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t status = ompi_status_empty;
        if (!tw_has_ended(handles[i])) {
            status.MPI_ERROR = MPI_ERR_PENDING;
        } else if (has_failed(handles[i])) {
            status = handles[i]->req_status;
            if (handles[i]->req_persistent) handles[i]->req_state = OMPI_REQUEST_INACTIVE;
        } else {
            status.MPI_ERROR = defaults.req_wait(&handles[i], &status);
        }
        if (statuses != MPI_STATUSES_IGNORE) statuses[i] = status;
    }
    return MPI_ERR_IN_STATUS;
}

/* Waits for every request, and leaves it to Open MPI to end them. */
static __attribute__((noinline)) int wait_all_slowly(size_t count, ompi_request_t **handles,
                                                     ompi_status_public_t *statuses) {
    for (size_t i = 0; i < count; i++)
        if ((!tw_has_ended(handles[i]) && !await(handles[i], count, handles)) ||
            handles[i]->req_status.MPI_ERROR != MPI_SUCCESS)
            return end_troubled(count, handles, statuses);
    return defaults.req_wait_all(count, handles, statuses);
}

/* A wait for all, from the first request that has not been freed. */
typedef struct {
    ompi_request_t **next, **end;
    ompi_status_public_t *status;
    /* Those that are to be freed together. */
    tw_request *first, *last;
    ompi_communicator_t *comm;
    int32_t count;
} all_state;

static inline void free_retired(all_state *all) {
    if (all->count) tw_request_free_chain(all->first, all->last, all->count);
    all->count = 0;
}

static inline void retire_next(all_state *all, tw_request *request) {
    if (OPAL_UNLIKELY(request->super.req_mpi_object.comm != all->comm)) {
        free_retired(all);
        all->comm = request->super.req_mpi_object.comm;
        all->last = request;
    }
    request->super.req_state = OMPI_REQUEST_INVALID;
    request->next_free = all->first;
    all->first = request;
    all->count++;
}

/* Frees or rests the next request, if that is all there is to do. */
static inline bool pass(all_state *all, tw_request *request) {
    if (OPAL_LIKELY(tw_request_is_plain(request))) {
        retire_next(all, request);
        *all->next = MPI_REQUEST_NULL;
    } else if (!rest(request)) {
        return false;
    }
    all->next++;
    return true;
}

/* Passes the next request, which has ended, if it went well and there is no more to that. */
static inline bool pass_ended(all_state *all, ompi_request_t *request) {
    tw_request *ours = (tw_request *)request;
    if (request == &ompi_request_empty) *all->next++ = MPI_REQUEST_NULL;
    else if (!has_gone_well(request) || __atomic_load_n(&ours->references, __ATOMIC_ACQUIRE) != 1 ||
             request->req_complete_cb || !pass(all, ours))
        return false;
    if (all->status != MPI_STATUSES_IGNORE) *all->status++ = request->req_status;
    return true;
}

/* The same for a completion of the next request, which nobody else then needs to be told of. */
static inline bool pass_completion(all_state *all, const tagwire_completion *completion) {
    if (all->next == all->end) return false;
    tw_request *request = (tw_request *)*all->next;
    if (!ends_quietly(request, completion) || !pass(all, request)) return false;
    if (all->status != MPI_STATUSES_IGNORE) tw_set_status(all->status++, completion);
    return true;
}

/* Each request is done with as it ends, while later ones are still on their way. */
static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    all_state all = {.next = handles, .end = handles + count, .status = statuses};
    tw_waiter waiter = {0};
    /* Most sends have ended at their start. */
    if (statuses == MPI_STATUSES_IGNORE)
        for (ompi_request_t *null = MPI_REQUEST_NULL; all.next < all.end && *all.next == &ompi_request_empty;)
            *all.next++ = null;
    while (all.next < all.end) {
        if (tw_has_ended(*all.next)) {
            if (!pass_ended(&all, *all.next)) break;
            continue;
        }
        if (handles != all.next) waiter = (tw_waiter){0};
        handles = all.next;
        if (!is_ours(*handles) || finds_trouble(&waiter, all.end - handles, handles)) break;
        if (may_share(&waiter, NULL, all.end - handles, handles)) {
            if (!share_wait_for_first(&waiter, all.end - handles, handles)) break;
            continue;
        }

        tagwire_completion completions[TW_BATCH], *completion = completions;
        bool others_are_due = begin_turn(&waiter);
        tagwire_completion *end = completions + tw_poll(tagwire_poll, completions);
        while (completion < end && OPAL_LIKELY(pass_completion(&all, completion))) completion++;
        if (completion < end) tw_complete_all(completion, end - completion);
        end_turn(others_are_due && end == completions);
    }
    free_retired(&all);
    return all.next == all.end ? OMPI_SUCCESS : wait_all_slowly(all.end - all.next, all.next, all.status);
}

/* Returns when Open MPI's wait for any of the requests would return at once, or is the one to use. */
static void await_any(size_t count, ompi_request_t **requests) {
    for (tw_waiter waiter = {0}; all_pending(count, requests); turn(&waiter)) {
        if (OPAL_LIKELY(!waiter.pauses)) continue;
        if (tw_is_to_declare(&waiter)) tw_declare_requests(count, requests, true);
        size_t i = 0;
        while (i < count && (!is_active(requests[i]) || is_stranded(requests[i]))) i++;
        if (i == count) fail_stranded(count, requests);
    }
}

static int wait_any(size_t count, ompi_request_t **handles, int *index, ompi_status_public_t *status) {
    await_any(count, handles);
    return defaults.req_wait_any(count, handles, index, status);
}

static int wait_some(size_t count, ompi_request_t **handles, int *ended, int *indices,
                     ompi_status_public_t *statuses) {
    await_any(count, handles);
    return defaults.req_wait_some(count, handles, ended, indices, statuses);
}

static __attribute__((noinline)) bool all_pending_after_progress(size_t count, ompi_request_t **requests) {
    opal_progress();
    return all_pending(count, requests);
}

/* Whether all the requests are still pending after a poll, which is mostly of the library alone.
 * Threads may lose counts, which only puts off the rest of Open MPI. */
static inline __attribute__((always_inline)) bool finds_nothing(size_t count, ompi_request_t **requests) {
    if (!all_pending(count, requests)) return false;
    unsigned tests = __atomic_load_n(&all_tests, __ATOMIC_RELAXED) + 1;
    __atomic_store_n(&all_tests, tests, __ATOMIC_RELAXED);
    if (tests % TESTS_PER_OPAL_PROGRESS == 0 || tw_yields_when_idle())
        return all_pending_after_progress(count, requests);
    int ended = poll_and_complete(tagwire_progress);
    if (ended == TW_BATCH) tw_progress();
    return !ended;
}

static int test_one(ompi_request_t **handle, int *ended, ompi_status_public_t *status) {
    if (!finds_nothing(1, handle)) return defaults.req_test(handle, ended, status);
    *ended = false;
    return OMPI_SUCCESS;
}

/* Open MPI's MPI_Testany and MPI_Testall leave out the error of a persistent request. */
static __attribute__((noinline)) int end_any(size_t count, ompi_request_t **handles, int *index, int *ended,
                                             ompi_status_public_t *status) {
    int error = defaults.req_test_any(count, handles, index, ended, status);
    return error || *index == MPI_UNDEFINED ? error : handles[*index]->req_status.MPI_ERROR;
}

static __attribute__((noinline)) int end_all(size_t count, ompi_request_t **handles, int *ended,
                                             ompi_status_public_t *statuses) {
    /* A receive whose message had come before its start has ended on ob1, and must be seen to here. */
    size_t i = 0;
    while (i < count && tw_has_ended(handles[i])) i++;
    if (i < count) tw_progress();
    /* Open MPI 5 keeps a persistent request that has failed, whose error has been reported. */
    for (i = 0; i < count; i++)
        if (is_ours(handles[i]) && !is_active(handles[i])) handles[i]->req_status.MPI_ERROR = MPI_SUCCESS;
    int error = defaults.req_test_all(count, handles, ended, statuses);
    for (i = 0; i < count && !error && *ended; i++)
        if (is_ours(handles[i]) && handles[i]->req_status.MPI_ERROR != MPI_SUCCESS) error = MPI_ERR_IN_STATUS;
    return error;
}

static int test_any(size_t count, ompi_request_t **handles, int *index, int *ended,
                    ompi_status_public_t *status) {
    if (!finds_nothing(count, handles)) return end_any(count, handles, index, ended, status);
    *index = MPI_UNDEFINED;
    *ended = false;
    return OMPI_SUCCESS;
}

static int test_some(size_t count, ompi_request_t **handles, int *ended, int *indices,
                     ompi_status_public_t *statuses) {
    if (!finds_nothing(count, handles))
        return defaults.req_test_some(count, handles, ended, indices, statuses);
    *ended = 0;
    return OMPI_SUCCESS;
}

static int test_all(size_t count, ompi_request_t **handles, int *ended, ompi_status_public_t *statuses) {
    if (!finds_nothing(count, handles)) return end_all(count, handles, ended, statuses);
    *ended = false;
    return OMPI_SUCCESS;
}

void tw_take_over_waits(bool on) {
    if (on && !defaults.req_wait) {
        defaults = ompi_request_functions;
        ompi_request_functions = (ompi_request_fns_t){
            .req_test = test_one,
            .req_test_any = test_any,
            .req_test_all = test_all,
            .req_test_some = test_some,
            .req_wait = wait_one,
            .req_wait_any = wait_any,
            .req_wait_all = wait_all,
            .req_wait_some = wait_some,
        };
    } else if (!on && defaults.req_wait) {
        ompi_request_functions = defaults;
        defaults.req_wait = NULL;
    }
}
