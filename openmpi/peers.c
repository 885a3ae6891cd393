/* From Open MPI's processes and ranks to the library's peers. Addresses travel by the modex. */
#include "pml.h"

bool tw_has_peers;

/* A job's ranks start MPI equally often. PMIx may still have a peer's address from an earlier time, so
 * from the second time on they use a key that has the count. */
static unsigned starts;
static char later_key[32];

int tw_publish_address(void) {
    const uint8_t *address;
    size_t len;
    int result;
    if (tagwire_address(tw_endpoint, &address, &len) != TAGWIRE_OK) return tw_report_failure();
    OPAL_MODEX_SEND(result, TW_MODEX_SCOPE, tw_component_version, address, len);
    if (++starts > 1 && result == OPAL_SUCCESS) {
        snprintf(later_key, sizeof later_key, "pml.tagwire.start.%u", starts);
        OPAL_MODEX_SEND_STRING(result, TW_MODEX_SCOPE, later_key, address, len);
    }
    return result;
}

uint8_t *tw_published_address(const opal_process_name_t *name, size_t *len) {
    uint8_t *address = NULL;
    int result;
    if (starts > 1 && name->jobid == OMPI_PROC_MY_NAME->jobid) {
        OPAL_MODEX_RECV_STRING(result, later_key, name, (void **)&address, len);
    } else {
        OPAL_MODEX_RECV(result, tw_component_version, name, (void **)&address, len);
    }
    return result == OPAL_SUCCESS ? address : NULL;
}

/* A process's peer number plus one, or zero after saying why it has none. */
static uint32_t peer_of(ompi_proc_t *proc) {
    if (tw_known_peer(proc)) return tw_known_peer(proc);

    const opal_process_name_t *name = &proc->super.proc_name;
    bool is_in_job = name->jobid == OMPI_PROC_MY_NAME->jobid;
    size_t len = 0;
    uint8_t *address = tw_published_address(name, &len);
    uint32_t peer;
    const char *problem = NULL;
    if (!address)
        problem = "it published no address; every process must run with --mca pml tagwire";
    else if (tagwire_add_peer(tw_endpoint, address, len, &peer) != TAGWIRE_OK)
        problem = tagwire_last_error();
    else
        proc->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML] = (void *)(uintptr_t)(peer + 1);
    if (!problem) tagwire_name_peer(tw_endpoint, peer, is_in_job ? (int64_t)name->vpid : -1);
    char *line;
    const char *whose = is_in_job ? "" : " of another job";
    if (problem && asprintf(&line, "cannot reach rank %u%s: %s", name->vpid, whose, problem) > 0) {
        tw_say(line);
        free(line);
    }
    free(address);
    return tw_known_peer(proc);
}

int tw_resolve_peer(ompi_communicator_t *comm, int rank) {
    tw_peer_table(comm)[rank] = peer_of(ompi_comm_peer_lookup(comm, rank));
    return tw_peer_table(comm)[rank] ? MPI_SUCCESS : MPI_ERR_OTHER;
}

/* Open MPI 5 leaves these out of tw_add_procs, and its launcher never answers for a job that has ended. */
void tw_meet_other_jobs(ompi_communicator_t *comm) {
    ompi_group_t *groups[] = {comm->c_remote_group, comm->c_local_group};
    for (int side = 0; side < (OMPI_COMM_IS_INTER(comm) ? 2 : 1); side++)
        for (int rank = 0; rank < groups[side]->grp_proc_count; rank++)
            if (ompi_group_get_proc_name(groups[side], rank).jobid != OMPI_PROC_MY_NAME->jobid)
                peer_of(ompi_group_peer_lookup(groups[side], rank));
}

int tw_add_procs(ompi_proc_t **procs, size_t count) {
    int result = mca_pml_base_pml_check_selected("tagwire", procs, count);
    for (size_t i = 0; i < count && result == OMPI_SUCCESS; i++) {
        tw_has_peers |= ompi_process_info.num_procs > 1 || procs[i] != ompi_proc_local();
        if (!peer_of(procs[i])) result = OMPI_ERR_UNREACH;
    }
    return result;
}

int tw_del_procs(ompi_proc_t **procs, size_t count) {
    for (size_t i = 0; i < count; i++) procs[i]->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML] = NULL;
    tw_btls_forget(procs, count);
    return OMPI_SUCCESS;
}
