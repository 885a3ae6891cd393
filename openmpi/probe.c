/* Probes, plain and matched. */
#include "request.h"

/* Looks once. With `message`, a message that is found is taken out of matching. A source that has
 * finalized has nothing to find, which is an error only for a probe that `blocks`. */
static int look(int rank, int tag, ompi_communicator_t *comm, bool blocks, int *found,
                ompi_message_t **message, ompi_status_public_t *status) {
    tw_pattern pattern;
    tagwire_found seen;
    uint64_t claim;
    *found = false;
    if (message) *message = MPI_MESSAGE_NULL;
    int error = tw_make_pattern(comm, rank, tag, &pattern);
    if (error != MPI_SUCCESS) return error;
    tagwire_status result = tagwire_iprobe(tw_endpoint, pattern.source, pattern.bits, pattern.ignore,
                                           &seen, message ? &claim : NULL);
    if (result == TAGWIRE_ERR_PEER_LOST)
        return blocks || !tagwire_has_left(tw_endpoint, pattern.source) ? tw_report_loss(pattern.source, pattern.bits)
                                                                        : MPI_SUCCESS;
    if (result < 0) return tw_report_failure();
    if (result == TAGWIRE_PENDING) return MPI_SUCCESS;

    *found = true;
    if (status != MPI_STATUS_IGNORE) {
        ompi_status_public_t whole = tw_status(seen.word, seen.bits, seen.len);
        OMPI_COPY_STATUS(status, whole, false);
    }
    if (!message) return MPI_SUCCESS;
    if (!(*message = ompi_message_alloc())) return MPI_ERR_NO_MEM;
    OBJ_RETAIN(comm);
    (*message)->comm = comm;
    (*message)->req_ptr = (void *)claim;
    (*message)->peer = (int)seen.word;
    (*message)->count = seen.len;
    return MPI_SUCCESS;
}

int tw_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found,
              ompi_status_public_t *status) {
    return tw_improbe(rank, tag, comm, found, NULL, status);
}

int tw_improbe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
               ompi_status_public_t *status) {
    OBJ_RETAIN(comm);
    int error = look(rank, tag, comm, false, found, message, status);
    OBJ_RELEASE(comm);
    /* The message may come only once something else of this process has moved. */
    if (*found) tw_serve_others();
    else opal_progress();
    return error;
}

int tw_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
              ompi_status_public_t *status) {
    /* Another thread may free it meanwhile. */
    OBJ_RETAIN(comm);
    int found, error;
    tw_waiter waiter = {0};
    while ((error = look(rank, tag, comm, true, &found, message, status)) == MPI_SUCCESS && !found) {
        tw_pattern it;
        if (tw_is_to_declare(&waiter) && tw_make_pattern(comm, rank, tag, &it) == MPI_SUCCESS)
            tagwire_declare_probe(tw_endpoint, it.source, it.bits, it.ignore);
        tw_turn(&waiter);
    }
    OBJ_RELEASE(comm);
    tw_serve_others();
    return error;
}

int tw_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return tw_mprobe(rank, tag, comm, NULL, status);
}
