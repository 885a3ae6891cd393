/* MPI_Test, MPI_Testany, MPI_Testsome and MPI_Testall.
 *
 * Programs call these between small steps of work, so the call that finds nothing is the one to make
 * cheap. It polls the library alone, and leaves every other answer to Open MPI's own tests. */
#include "request.h"

#include "opal/runtime/opal_progress.h"

enum { TESTS_PER_TURN_OF_OTHERS = 16 };

static ompi_request_fns_t defaults;
static unsigned all_tests;

/* Whether the library has been polled and has ended nothing, and the rest of Open MPI is not due.
 * Threads may lose counts, which only puts that off. */
static inline bool finds_nothing(size_t count, ompi_request_t **requests) {
    if (!tw_all_pending(count, requests)) return false;
    tagwire_completion completions[TW_BATCH];
    int ended = tw_poll(completions);
    if (ended) {
        tw_complete_all(completions, ended);
        if (ended == TW_BATCH) tw_progress();
        return false;
    }
    unsigned tests = __atomic_load_n(&all_tests, __ATOMIC_RELAXED) + 1;
    __atomic_store_n(&all_tests, tests, __ATOMIC_RELAXED);
    return tests % TESTS_PER_TURN_OF_OTHERS && !opal_progress_yield_when_idle && !tw_has_windows();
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
    int error = defaults.req_test_all(count, handles, ended, statuses);
    for (i = 0; i < count && !error && *ended; i++)
        if (handles[i]->req_status.MPI_ERROR != MPI_SUCCESS) error = MPI_ERR_IN_STATUS;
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

void tw_take_over_tests(const ompi_request_fns_t *open_mpis) {
    defaults = *open_mpis;
    ompi_request_functions.req_test = test_one;
    ompi_request_functions.req_test_any = test_any;
    ompi_request_functions.req_test_some = test_some;
    ompi_request_functions.req_test_all = test_all;
}
