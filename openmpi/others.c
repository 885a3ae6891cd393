/* Gives the rest of Open MPI its turn while it has work: a window, or a nonblocking collective.
 *
 * Those move only when Open MPI's progress engine turns, which a call that ends at once does not
 * make it do. So a program's first window or nonblocking collective puts a look for such work in
 * front of its blocking calls, waits and tests. A program that has neither never pays for that. */
#define _GNU_SOURCE
#include "request.h"

#include <dlfcn.h>

/* A collective's end may set off the next step of something else, such as MPI_Comm_idup. */
enum { TURNS_AFTER_WORK = 8 };

static bool is_watching, in_turn;
static int turns_owed;
static opal_list_t *collectives;
static mca_pml_base_module_t plain;
static ompi_request_fns_t plain_requests;
static ompi_osc_base_component_t *window_component;
static ompi_osc_base_component_query_fn_t plain_query;

/* A turn polls only once, since the call that gives it may be about to end. */
int tw_progress_for_others(void) {
    if (!__atomic_load_n(&in_turn, __ATOMIC_RELAXED)) {
        if (OPAL_UNLIKELY(tagwire_is_asked(tw_endpoint))) tagwire_declare_polling(tw_endpoint);
        return tw_progress();
    }
    tagwire_completion completions[TW_BATCH];
    int count = tw_poll(tagwire_poll, completions);
    tw_complete_all(completions, count);
    return count + 1;
}

/* On a crowded node Open MPI yields when nothing has happened. Those yields would hide the crowd
 * from the library, which would go on spinning; so this turn always reports an event. */
void tw_turn_others(void) {
    __atomic_store_n(&in_turn, true, __ATOMIC_RELAXED);
    opal_progress();
    __atomic_store_n(&in_turn, false, __ATOMIC_RELAXED);
}

/* Threads may lose counts. */
void tw_serve_others(void) {
    bool has_work = tw_has_windows() || (collectives && opal_list_get_size(collectives));
    int owed = has_work ? TURNS_AFTER_WORK : __atomic_load_n(&turns_owed, __ATOMIC_RELAXED);
    if (!owed || __atomic_load_n(&in_turn, __ATOMIC_RELAXED)) return;
    __atomic_store_n(&turns_owed, owed - 1, __ATOMIC_RELAXED);
    tw_turn_others();
}

/* The turn comes last, so that it holds up no message. osc/pt2pt sends from within the progress
 * engine, where another turn would deadlock: see send.c. */
static int send_served(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
                       ompi_communicator_t *comm) {
    bool may_turn = !tw_comm_of(comm)->has_callbacks;
    int error = plain.pml_send(base, count, type, rank, tag, mode, comm);
    if (may_turn) tw_serve_others();
    return error;
}

static int recv_served(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                       ompi_communicator_t *comm, ompi_status_public_t *status) {
    int error = plain.pml_recv(base, count, type, rank, tag, comm, status);
    tw_serve_others();
    return error;
}

#define SERVED(name, parameters, arguments)   \
    static int name parameters {              \
        tw_serve_others();                    \
        return plain_requests.name arguments; \
    }

typedef ompi_request_t **handles;
typedef ompi_status_public_t *statuses;

SERVED(req_test, (handles it, int *ended, statuses to), (it, ended, to))
SERVED(req_test_any, (size_t count, handles all, int *index, int *ended, statuses to), (count, all, index, ended, to))
SERVED(req_test_all, (size_t count, handles all, int *ended, statuses to), (count, all, ended, to))
SERVED(req_test_some, (size_t count, handles all, int *ended, int *which, statuses to), (count, all, ended, which, to))
SERVED(req_wait, (handles it, statuses to), (it, to))
SERVED(req_wait_any, (size_t count, handles all, int *index, statuses to), (count, all, index, to))
SERVED(req_wait_all, (size_t count, handles all, statuses to), (count, all, to))
SERVED(req_wait_some, (size_t count, handles all, int *ended, int *which, statuses to), (count, all, ended, which, to))

/* Other threads may be calling through the entry. */
#define REPLACE(entry, function) __atomic_store_n(&(entry), function, __ATOMIC_RELEASE)

void tw_watch_others(void) {
    if (__atomic_load_n(&is_watching, __ATOMIC_RELAXED) || __atomic_test_and_set(&is_watching, __ATOMIC_RELAXED))
        return;
    plain = mca_pml;
    plain_requests = ompi_request_functions;
    REPLACE(mca_pml.pml_send, send_served);
    REPLACE(mca_pml.pml_recv, recv_served);
    REPLACE(ompi_request_functions.req_test, req_test);
    REPLACE(ompi_request_functions.req_test_any, req_test_any);
    REPLACE(ompi_request_functions.req_test_all, req_test_all);
    REPLACE(ompi_request_functions.req_test_some, req_test_some);
    REPLACE(ompi_request_functions.req_wait, req_wait);
    REPLACE(ompi_request_functions.req_wait_any, req_wait_any);
    REPLACE(ompi_request_functions.req_wait_all, req_wait_all);
    REPLACE(ompi_request_functions.req_wait_some, req_wait_some);
}

static int query(ompi_win_t *window, void **base, size_t size, int unit, ompi_communicator_t *comm,
                 opal_info_t *info, int flavor) {
    tw_watch_others();
    return plain_query(window, base, size, unit, comm, info, flavor);
}

/* Open MPI asks each of its one-sided components about each new window, so one of them will do. */
void tw_open_others(void) {
    collectives = tw_running_collectives();
    if (window_component || !(window_component = tw_first_window_component())) return;
    plain_query = window_component->osc_query;
    window_component->osc_query = query;
}

/* Another session may follow, with this component loaded anew. The one-sided one may be unloaded. */
void tw_close_others(void) {
    Dl_info unused;
    if (window_component && dladdr(window_component, &unused) && window_component->osc_query == query)
        window_component->osc_query = plain_query;
    if (is_watching) ompi_request_functions = plain_requests;
    window_component = NULL, collectives = NULL, turns_owed = 0, is_watching = false;
}
