/* Operations that do not go well, and what is said about them.
 *
 * A process that has finalized, or has freed a communicator, has not failed. As on ob1, a small
 * standard send to it succeeds, and any other request that needs it is *stranded*: it stays pending,
 * and can be tested, cancelled or freed. It fails only when the program would wait for it for ever. */
#include "request.h"

#include <time.h>
#include <unistd.h>

enum {
    /* With threads, after so long a wait for a stranded receive is explained. */
    EXPLAIN_SECONDS = 10,
    /* mpirun ends a job's processes within moments on one host, but its own host's two seconds
     * before the others'. */
    KILL_MILLISECONDS_ON_HOST = 300,
    KILL_MILLISECONDS = 4000,
};

/* What has been said. One lost peer can fail any number of operations. */
static opal_hash_table_t said;
static opal_mutex_t said_lock = OPAL_MUTEX_STATIC_INIT;

enum { WORDS_ROOM = 1024 };

static void say(const char *occasion, const char *text) {
    void *unused;
    opal_mutex_lock(&said_lock);
    if (opal_hash_table_get_value_ptr(&said, text, strlen(text), &unused) != OPAL_SUCCESS) {
        opal_hash_table_set_value_ptr(&said, text, strlen(text), NULL);
        opal_output(0, "tagwire: rank %u on %s%s: %s", OMPI_PROC_MY_NAME->vpid, ompi_process_info.nodename, occasion, text);
    }
    opal_mutex_unlock(&said_lock);
}

void tw_say(const char *text) { say("", text); }

/* The same, with the call and the communicator of the operation that has these bits. */
static int report_in(uint64_t bits, const char *text) {
    char occasion[WORDS_ROOM] = ",";
    tagwire_occasion(tw_endpoint, bits, occasion + 1, sizeof occasion - 1);
    say(occasion[1] ? occasion : "", text);
    return MPI_ERR_OTHER;
}

int tw_report_failure(void) {
    tw_say(tagwire_last_error());
    return MPI_ERR_OTHER;
}

int tw_report_loss(uint32_t peer, uint64_t bits) {
    if (tw_tolerates_faults() && !tagwire_has_left(tw_endpoint, peer)) return tw_announce_loss(peer);
    /* If the launcher is ending the whole job, this process has nothing to add. */
    static bool has_waited;
    if (!tagwire_has_left(tw_endpoint, peer) && !__atomic_test_and_set(&has_waited, __ATOMIC_RELAXED))
        usleep(1000 * (tagwire_shares_host(tw_endpoint, peer) ? KILL_MILLISECONDS_ON_HOST : KILL_MILLISECONDS));
    tagwire_explain(tw_endpoint, &(tagwire_completion){.peer = peer, .outcome = TAGWIRE_PEER_LOST});
    return report_in(bits, tagwire_last_error());
}

static int report(const tw_operation *operation, const tagwire_completion *completion) {
    if (completion->outcome == TAGWIRE_PEER_LOST) return tw_report_loss(completion->peer, completion->bits);
    if (completion->outcome == TAGWIRE_DECLINED && (operation->kind & TW_SYNCHRONOUS)) {
        char text[WORDS_ROOM] = "a synchronous send cannot end: ";
        tagwire_peer_name(tw_endpoint, completion->peer, text + strlen(text), sizeof text / 2);
        return report_in(completion->bits,
                         strcat(text, " has freed the communicator, or has finalized, without receiving it"));
    }
    tagwire_explain(tw_endpoint, completion);
    return report_in(completion->bits, tagwire_last_error());
}

static void end_stranded(tw_request *request) {
    if (request->super.req_state == OMPI_REQUEST_INVALID && (request->operation.kind & TW_SEND) &&
        !tw_is_revoked(request->super.req_mpi_object.comm))
        report(&request->operation, &request->stranded);
    tw_end_cancelled(&request->operation);
}

/* Sets TW_STRANDED or TW_GIVEN_UP, and says whether that makes both. Its caller then ends it. */
static bool completes_pair(tw_request *request, int flag) {
    int old = __atomic_fetch_or(&request->operation.kind, flag, __ATOMIC_ACQ_REL);
    return (old & (TW_STRANDED | TW_GIVEN_UP)) == ((TW_STRANDED | TW_GIVEN_UP) & ~flag);
}

void tw_give_up(tw_request *request) {
    if (completes_pair(request, TW_GIVEN_UP)) end_stranded(request);
}

void tw_fail_stranded(tw_request *request) {
    /* Another thread may yet cancel a receive. */
    if (opal_using_threads() && !(request->operation.kind & TW_SEND)) {
        if (time(NULL) - request->stranded_at >= EXPLAIN_SECONDS)
            tw_report_loss(request->stranded.peer, request->stranded.bits);
    } else if (completes_pair(request, TW_GIVEN_UP)) {
        tw_end(&request->operation, report(&request->operation, &request->stranded));
    }
}

static int rank_of(ompi_communicator_t *comm, uint32_t peer) {
    for (int rank = 0; rank < comm->c_remote_group->grp_proc_count; rank++)
        if (tw_peer_table(comm)[rank] == peer + 1) return rank;
    return MPI_ANY_SOURCE;
}

static void fail_request(tw_request *request, const tagwire_completion *completion, bool unwanted) {
    ompi_communicator_t *comm = request->super.req_mpi_object.comm;
    bool is_internal = (int32_t)completion->bits < 0;
    bool is_finalizing = ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
    /* Where faults are tolerated, Open MPI has yet to hear why, and then ends the request itself. */
    if (unwanted && (!is_internal || is_finalizing || tw_tolerates_faults())) {
        request->stranded = *completion;
        request->stranded_at = time(NULL);
        if (completes_pair(request, TW_STRANDED)) end_stranded(request);
        return;
    }
    int error = report(&request->operation, completion);
    /* Open MPI drops some errors of its own messages, and then tries again for ever. */
    if (is_internal && !is_finalizing && !tw_tolerates_faults() && comm->error_handler == MPI_ERRORS_ARE_FATAL)
        OMPI_ERRHANDLER_INVOKE(comm, error, "a collective operation");
    ompi_status_public_t status = ompi_status_empty;
    status.MPI_ERROR = error;
    if (tw_tolerates_faults()) status.MPI_SOURCE = rank_of(comm, completion->peer);
    tw_end_with(&request->operation, status);
}

void tw_complete_failed(tw_operation *operation, const tagwire_completion *completion) {
    int kind = operation->kind & (TW_SEND | TW_SYNCHRONOUS);
    /* A receive that has matched is not among these: its message is cut short. */
    bool unwanted = completion->outcome == TAGWIRE_DECLINED ||
                    (completion->outcome == TAGWIRE_PEER_LOST && (kind || completion->len == 0) &&
                     tagwire_has_left(tw_endpoint, completion->peer));
    ompi_status_public_t status = tw_status(completion->word, completion->bits, completion->len);
    if (completion->outcome == TAGWIRE_CANCELLED) {
        tw_end_cancelled(operation);
    } else if (completion->outcome == TAGWIRE_TRUNCATED) {
        status.MPI_ERROR = MPI_ERR_TRUNCATE;
        tw_end_with(operation, status);
    } else if (unwanted && kind == TW_SEND && completion->len <= TW_BUFFERED_BY_OB1) {
        tw_end_with(operation, status);
    } else if (operation->waiter) {
        tw_end(operation, report(operation, completion));
    } else {
        fail_request(tw_request_of(operation), completion, unwanted);
    }
}

#if TW_SERIES_5

static void take_over_abort(bool on) { (void)on; }

#else

/* How long a process that aborts the job waits for the launcher to end it. */
enum { ABORT_SECONDS = 5 };

static opal_pmix_base_module_abort_fn_t tell_launcher;

/* A process that left at once would look to its peers as if it had crashed. This may run in a signal
 * handler or on any thread, so it leaves the endpoint alone. */
static int abort_job(int code, const char *message, opal_list_t *processes) {
    int result = tell_launcher(code, message, processes);
    if (result == OPAL_SUCCESS && !processes && tw_has_peers)
        for (unsigned left = ABORT_SECONDS; left > 0;) left = sleep(left);
    return result;
}

static void take_over_abort(bool on) {
    if (on) tell_launcher = opal_pmix.abort;
    opal_pmix.abort = on ? abort_job : tell_launcher;
}

#endif

int tw_open_failures(void) {
    take_over_abort(true);
    OBJ_CONSTRUCT(&said, opal_hash_table_t);
    return opal_hash_table_init(&said, 16);
}

void tw_close_failures(void) {
    take_over_abort(false);
    OBJ_DESTRUCT(&said);
}
