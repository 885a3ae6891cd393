/* What `tagwire why` learns from Open MPI: the job, its communicators and collectives, and what each
 * wait is for. The library's helper thread runs most of it, while the program goes on. */
#define _GNU_SOURCE
#include "request.h"

#include <unistd.h>

static uint8_t *address_of(uint32_t rank, size_t *len) {
    /* Before that, or with sessions alone, the launcher would keep the caller until the rank has started. */
    if (ompi_mpi_state < OMPI_MPI_STATE_INIT_COMPLETED) return NULL;
    return tw_published_address(&(opal_process_name_t){OMPI_PROC_MY_NAME->jobid, rank}, len);
}

/* Until Open MPI has made a communicator ready, and after it has begun to free one, it lacks parts.
 * So all but the name is from the component's own record. */
static void describe(void *handle, tagwire_description *into) {
    ompi_communicator_t *comm = handle;
    into->rank = tw_comm_of(comm)->rank, into->size = tw_comm_of(comm)->processes;
    into->has_outsiders = tw_comm_of(comm)->has_outsiders;
    const char *name = comm->c_name;
    if (name && (comm->c_flags & OMPI_COMM_NAMEISSET)) memcpy(into->name, name, strnlen(name, MPI_MAX_OBJECT_NAME));
}
_Static_assert(MPI_MAX_OBJECT_NAME <= sizeof((tagwire_description){0}.name), "a name fits");

/* For when the stack does not show the call. */
static const char *collective(int tag) {
#define NAME(tag, name) case MCA_COLL_BASE_TAG_##tag: return "MPI_" #name;
    switch (tag) {
        NAME(ALLGATHER, Allgather) NAME(ALLGATHERV, Allgatherv) NAME(ALLREDUCE, Allreduce)
        NAME(ALLTOALL, Alltoall) NAME(ALLTOALLV, Alltoallv) NAME(ALLTOALLW, Alltoallw)
        NAME(BARRIER, Barrier) NAME(BCAST, Bcast) NAME(EXSCAN, Exscan) NAME(GATHER, Gather)
        NAME(GATHERV, Gatherv) NAME(REDUCE, Reduce) NAME(REDUCE_SCATTER, Reduce_scatter)
        NAME(REDUCE_SCATTER_BLOCK, Reduce_scatter_block) NAME(SCAN, Scan) NAME(SCATTER, Scatter)
        NAME(SCATTERV, Scatterv)
    }
    if (tag >= 0) return NULL;
    bool is_nonblocking = tw_is_nonblocking_tag(tag) && tag >= MCA_COLL_BASE_TAG_NONBLOCKING_END;
    return is_nonblocking ? "a nonblocking collective" : "a collective";
}

/* Those that serve the launcher: PMIx's, and before series 5 Open MPI's own. They have the program's
 * name, so each is given something to run. */
static pid_t own_threads[2], first_thread;

static void note_thread(pid_t *slot) {
    if (gettid() != first_thread) __atomic_store_n(slot, gettid(), __ATOMIC_RELAXED);
}

#if TW_SERIES_5

static void on_value(pmix_status_t status, pmix_value_t *value, void *slot) {
    (void)status, (void)value;
    note_thread(slot);
}

void tw_find_own_threads(void) {
    first_thread = gettid();
    PMIx_Get_nb(&opal_process_info.myprocid, PMIX_HOSTNAME, NULL, 0, on_value, own_threads);
}

#else

static void on_value(int status, opal_value_t *value, void *slot) {
    (void)status, (void)value;
    note_thread(slot);
}

static void on_event(evutil_socket_t descriptor, short what, void *slot) {
    (void)descriptor, (void)what;
    note_thread(slot);
}

void tw_find_own_threads(void) {
    first_thread = gettid();
    if (opal_pmix.get_nb) opal_pmix.get_nb(OMPI_PROC_MY_NAME, OPAL_PMIX_HOSTNAME, NULL, on_value, own_threads);
    if (orte_event_base != opal_sync_event_base)
        event_base_once(orte_event_base, -1, EV_TIMEOUT, on_event, own_threads + 1, NULL);
}

#endif

static bool has_thread(uint32_t thread) {
    return (pid_t)thread == __atomic_load_n(own_threads, __ATOMIC_RELAXED) ||
           (pid_t)thread == __atomic_load_n(own_threads + 1, __ATOMIC_RELAXED);
}

/* With other jobs, it has yet to exchange messages to disconnect. */
static bool is_finalizing(void) {
    return ompi_mpi_state == OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT && !ompi_comm_num_dyncomm;
}

const tagwire_runtime *tw_runtime(void) {
    static tagwire_runtime runtime = {
        .address_of = address_of,
        .describe = describe,
        .collective = collective,
        .has_thread = has_thread,
        .is_finalizing = is_finalizing,
    };
    /* Two launchers may give their jobs one number, but not one random key. */
    const char *key = getenv("OMPI_MCA_orte_precondition_transports");
    runtime.job = OMPI_PROC_MY_NAME->jobid;
    for (; key && *key; key++) runtime.job = runtime.job * 257 + *key;
    runtime.rank = OMPI_PROC_MY_NAME->vpid, runtime.size = ompi_process_info.num_procs;
    return &runtime;
}

void tw_declare_operation(const tw_operation *operation) {
    tagwire_declare_wait(tw_endpoint, &(uint64_t){(uintptr_t)operation}, 1, false);
}

void tw_declare_requests(size_t count, ompi_request_t **requests, bool is_for_any) {
    uint64_t tokens[TAGWIRE_MOST_AWAITED];
    size_t named = 0;
    for (size_t i = 0; i < count && named < TAGWIRE_MOST_AWAITED; i++) {
        ompi_request_t *request = requests[i];
        /* One that another thread has just ended must still count for a wait that it ends. */
        bool counts = is_for_any ? request->req_state != OMPI_REQUEST_INACTIVE : !tw_has_ended(request);
        if (counts && request->req_free == tw_request_free) tokens[named++] = (uintptr_t)&((tw_request *)request)->operation;
    }
    tagwire_declare_wait(tw_endpoint, tokens, named, is_for_any);
}
