/* Open MPI 5's fault tolerance (`--with-ft ulfm`): jobs that outlive a process.
 *
 * Open MPI itself spreads the news of failures and revocations, over its BTLs, and its own waits and
 * tests end the requests that those concern. So in such a job they stay in place, every blocking
 * call is a request and a wait, and each request bears the peer and the tag for them to read. */
#include "request.h"

#if TW_HAS_TOLERANCE

enum {
    /* A run of sends that end at once still hears of a revocation. */
    SENDS_PER_OPAL_PROGRESS = 64,
    /* The value of coll_ftagree_agreement that sends messages on revoked communicators. */
    AGREEMENT_BY_MESSAGES = 2,
};

static ompi_comm_rank_failure_callback_t *next_to_hear;

static void label(ompi_request_t *request, int rank, int tag) {
    if (request->req_type != OMPI_REQUEST_PML) return;
    ((mca_pml_base_request_t *)request)->req_peer = rank;
    ((mca_pml_base_request_t *)request)->req_tag = tag;
}

/* The error that Open MPI would give a blocking probe. Any failure sets the flag of collectives. */
static int obstacle(ompi_communicator_t *comm, int rank, int tag) {
    if (OPAL_LIKELY(!ompi_comm_coll_revoked(comm))) return MPI_SUCCESS;
    mca_pml_base_request_t probe = {
        .req_ompi = {.req_type = OMPI_REQUEST_PML, .req_complete = REQUEST_PENDING, .req_mpi_object.comm = comm},
        .req_type = MCA_PML_REQUEST_PROBE,
        .req_peer = rank,
        .req_tag = tag,
    };
    ompi_request_is_failed_fn(&probe.req_ompi);
    return probe.req_ompi.req_status.MPI_ERROR;
}

/* What a failed process has sent may still be received. */
static int receive_obstacle(ompi_communicator_t *comm, int tag) { return obstacle(comm, MPI_PROC_NULL, tag); }

static int send_obstacle(ompi_communicator_t *comm, int rank) {
    if (OPAL_LIKELY(!ompi_comm_coll_revoked(comm)) || ompi_comm_is_proc_active(comm, rank, OMPI_COMM_IS_INTER(comm)))
        return MPI_SUCCESS;
    return ompi_comm_is_revoked(comm) ? MPI_ERR_REVOKED : MPI_ERR_PROC_FAILED;
}

/* A nonblocking call leaves its error to the wait. */
static int failed_request(ompi_communicator_t *comm, int error, ompi_request_t **out) {
    tw_request *request = tw_request_new(comm, 2);
    if (!request) return MPI_ERR_NO_MEM;
    tw_end(&request->operation, error);
    *out = &request->super;
    return MPI_SUCCESS;
}

static int isend(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
                 ompi_communicator_t *comm, ompi_request_t **out) {
    int error = send_obstacle(comm, rank);
    if (error != MPI_SUCCESS) return failed_request(comm, error, out);
    if ((error = tw_isend(base, count, type, rank, tag, mode, comm, out)) == MPI_SUCCESS) label(*out, rank, tag);
    return error;
}

static int irecv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm,
                 ompi_request_t **out) {
    int error = receive_obstacle(comm, tag);
    if (error != MPI_SUCCESS) return failed_request(comm, error, out);
    if ((error = tw_irecv(base, count, type, rank, tag, comm, out)) == MPI_SUCCESS) label(*out, rank, tag);
    return error;
}

static int imrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message, ompi_request_t **out) {
    int rank = (*message)->peer, error = tw_imrecv(base, count, type, message, out);
    if (error == MPI_SUCCESS) label(*out, rank, 0);
    return error;
}

/* Ends a blocking call. A receive from any source cannot stay pending there, unless it has matched. */
static int await(ompi_request_t *request, ompi_status_public_t *status) {
    ompi_request_wait_completion(request);
    bool is_given_up = !tw_has_ended(request);
    if (is_given_up) ompi_request_cancel(request);
    while (!tw_has_ended(request)) opal_progress();
    ompi_status_public_t result = request->req_status;
    ompi_request_free(&request);
    if (is_given_up && result._cancelled) result.MPI_ERROR = MPI_ERR_PROC_FAILED, result._cancelled = false;
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, result, false);
    return result.MPI_ERROR;
}

static int blocking_send(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
                         ompi_communicator_t *comm) {
    static __thread unsigned sends;
    ompi_request_t *request;
    int error = isend(base, count, type, rank, tag, mode, comm, &request);
    if (++sends % SENDS_PER_OPAL_PROGRESS == 0) opal_progress();
    return error == MPI_SUCCESS && request != &ompi_request_empty ? await(request, MPI_STATUS_IGNORE) : error;
}

static int blocking_recv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
                         ompi_communicator_t *comm, ompi_status_public_t *status) {
    ompi_request_t *request;
    int error = irecv(base, count, type, rank, tag, comm, &request);
    return error == MPI_SUCCESS ? await(request, status) : error;
}

static int mrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                 ompi_status_public_t *status) {
    ompi_request_t *request;
    int error = imrecv(base, count, type, message, &request);
    return error == MPI_SUCCESS ? await(request, status) : error;
}

static int start_all(size_t count, ompi_request_t **requests) {
    for (size_t i = 0; i < count; i++) {
        tw_request *request = (tw_request *)requests[i];
        if (!request || request->super.req_type != OMPI_REQUEST_PML) continue;
        if (!request->super.req_persistent) return MPI_ERR_REQUEST;
        const tw_call *call = &request->call;
        int error = request->sending ? send_obstacle(call->comm, call->rank) : receive_obstacle(call->comm, call->tag);
        if (error != MPI_SUCCESS) {
            tw_request_restart(request);
            tw_end(&request->operation, error);
        } else if ((error = tw_start_all(1, &requests[i])) != MPI_SUCCESS) {
            return error;
        }
    }
    return MPI_SUCCESS;
}

static int keep(int error, ompi_request_t **out, int rank, int tag) {
    if (error != MPI_SUCCESS) return error;
    label(*out, rank, tag);
    (*out)->req_start = start_all;
    return MPI_SUCCESS;
}

static int isend_init(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag, tw_mode mode,
                      ompi_communicator_t *comm, ompi_request_t **out) {
    return keep(tw_isend_init(base, count, type, rank, tag, mode, comm, out), out, rank, tag);
}

static int irecv_init(void *base, size_t count, ompi_datatype_t *type, int rank, int tag, ompi_communicator_t *comm,
                      ompi_request_t **out) {
    return keep(tw_irecv_init(base, count, type, rank, tag, comm, out), out, rank, tag);
}

static int improbe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                   ompi_status_public_t *status) {
    int error = receive_obstacle(comm, tag);
    if (error == MPI_SUCCESS) error = tw_improbe(rank, tag, comm, found, message, status);
    else *found = false;
    /* As on ob1, only a probe that blocks fails for its source's sake. */
    return error == MPI_ERR_PROC_FAILED && tag >= MPI_ANY_TAG ? MPI_SUCCESS : error;
}

static int iprobe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_status_public_t *status) {
    return improbe(rank, tag, comm, found, NULL, status);
}

static int mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                  ompi_status_public_t *status) {
    /* Another thread may free it meanwhile. */
    OBJ_RETAIN(comm);
    int found, error;
    while ((error = improbe(rank, tag, comm, &found, message, status)) == MPI_SUCCESS && !found &&
           (error = obstacle(comm, rank, tag)) == MPI_SUCCESS) {}
    OBJ_RELEASE(comm);
    return error;
}

static int probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return mprobe(rank, tag, comm, NULL, status);
}

/* Without `collectives_only`, nothing is received on the communicator again. */
static int revoke_comm(ompi_communicator_t *comm, bool collectives_only) {
    if (OMPI_COMM_IS_INTER(comm)) revoke_comm(comm->c_local_comm, collectives_only);
    comm->coll_revoked = true;
    if (collectives_only) return OMPI_SUCCESS;
    comm->comm_revoked = true;
    const int *agreement = tw_setting("coll_ftagree_agreement");
    if (tw_comm_of(comm) && !(agreement && *agreement == AGREEMENT_BY_MESSAGES))
        tagwire_revoke_context(tw_endpoint, tw_comm_of(comm)->context);
    return OMPI_SUCCESS;
}

/* The library may never learn of it alone, as when a host loses power. */
static void hear_of_failure(ompi_communicator_t *comm, int rank, bool is_remote) {
    ompi_proc_t *proc = ompi_group_peer_lookup(is_remote ? comm->c_remote_group : comm->c_local_group, rank);
    uint32_t known = tw_known_peer(proc);
    if (known && proc != ompi_proc_local()) tagwire_declare_dead(tw_endpoint, known - 1);
    /* The launcher's barrier in MPI_Finalize now and then waits for the dead process for ever. The
     * survivors agree on the failures and have a barrier of their own just before it. */
    if (comm == MPI_COMM_WORLD) ompi_async_mpi_finalize = true;
    if (next_to_hear) next_to_hear(comm, rank, is_remote);
}

int tw_announce_loss(uint32_t peer) {
    size_t count = 0;
    ompi_proc_t **procs = ompi_proc_get_allocated(&count);
    for (size_t i = 0; procs && i < count; i++)
        if (tw_known_peer(procs[i]) == peer + 1) ompi_errhandler_proc_failed(procs[i]);
    free(procs);
    return MPI_ERR_PROC_FAILED;
}

void tw_end_interrupted(tw_request *request) {
    int error = request->super.req_status.MPI_ERROR;
    bool is_users = __atomic_load_n(&request->operation.kind, __ATOMIC_RELAXED) & TW_GIVEN_UP;
    ompi_status_public_t status = ompi_status_empty;
    if (error == MPI_ERR_PROC_FAILED) status.MPI_SOURCE = ((mca_pml_base_request_t *)request)->req_peer;
    if (error == MPI_ERR_PROC_FAILED || error == MPI_ERR_REVOKED) status.MPI_ERROR = error;
    else if (!is_users && tw_is_revoked(request->super.req_mpi_object.comm)) status.MPI_ERROR = MPI_ERR_REVOKED;
    else status._cancelled = true;
    tw_end_with(&request->operation, status);
}

static void hear_from_btl(mca_btl_base_module_t *btl, int32_t flags, opal_proc_t *proc, char *what) {
    (void)btl;
    if (flags & MCA_BTL_ERROR_FLAGS_ADD_ACCELERATOR_IPC) return;
    if (ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT) return;
    if (proc) ompi_errhandler_proc_failed((ompi_proc_t *)proc);
    else ompi_mpi_errors_are_fatal_comm_handler(NULL, NULL, what);
}

/* A BTL is polled only once it has been given processes. */
static int add_procs(ompi_proc_t **procs, size_t count) {
    int result = tw_add_procs(procs, count);
    if (result != OMPI_SUCCESS || count == 0) return result;
    opal_bitmap_t reachable;
    OBJ_CONSTRUCT(&reachable, opal_bitmap_t);
    result = opal_bitmap_init(&reachable, (int)count);
    if (result == OMPI_SUCCESS) result = mca_bml.bml_add_procs(count, procs, &reachable);
    OBJ_DESTRUCT(&reachable);
    return result == OMPI_SUCCESS ? mca_bml.bml_register_error(hear_from_btl) : result;
}

void tw_open_tolerance(mca_pml_base_module_t *module) {
    if (!tw_tolerates_faults()) return;
    next_to_hear = ompi_rank_failure_cbfunc;
    ompi_rank_failure_cbfunc = hear_of_failure;
    module->pml_add_procs = add_procs;
    module->pml_revoke_comm = revoke_comm;
    module->pml_send = blocking_send;
    module->pml_isend = isend;
    module->pml_isend_init = isend_init;
    module->pml_recv = blocking_recv;
    module->pml_irecv = irecv;
    module->pml_irecv_init = irecv_init;
    module->pml_mrecv = mrecv;
    module->pml_imrecv = imrecv;
    module->pml_start = start_all;
    module->pml_probe = probe;
    module->pml_iprobe = iprobe;
    module->pml_mprobe = mprobe;
    module->pml_improbe = improbe;
}

void tw_close_tolerance(void) {
    if (ompi_rank_failure_cbfunc == hear_of_failure) ompi_rank_failure_cbfunc = next_to_hear;
}

#else

void tw_open_tolerance(mca_pml_base_module_t *module) { (void)module; }
void tw_close_tolerance(void) {}
int tw_announce_loss(uint32_t peer) { return (void)peer, MPI_ERR_OTHER; }
void tw_end_interrupted(tw_request *request) { (void)request; }

#endif
