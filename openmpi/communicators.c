/* What the component keeps for a communicator, and the context that its messages carry.
 *
 * Open MPI gives a freed communicator's id to the next one, while messages of the old one may still
 * be on their way. So a context is the id and a generation. Every member works that out alone, from
 * who the members are and how often they have had this id before. */
#include "pml.h"

/* A context is, from the lowest bit: the id's width, the id without its top bit, the generation.
 * So the small ids that most programs have leave over twenty bits to the generation. */
enum { WIDTH_BITS = 5 };

/* By the hash of an id and a set of processes: how many such communicators there have been. */
static opal_hash_table_t uses;
static opal_mutex_t uses_lock = OPAL_MUTEX_STATIC_INIT;

int tw_open_communicators(void) {
    OBJ_CONSTRUCT(&uses, opal_hash_table_t);
    return opal_hash_table_init(&uses, 64);
}

void tw_close_communicators(void) { OBJ_DESTRUCT(&uses); }

static uint64_t scramble(uint64_t value) {
    for (int round = 0; round < 3; round++) value = (value ^ value >> 32) * 0x9e3779b97f4a7c15 + 1;
    return value ^ value >> 32;
}

/* A sum, so that the two sides of an intercommunicator agree. */
static uint64_t hash_members(ompi_group_t *group) {
    uint64_t sum = 0;
    for (int rank = 0; rank < group->grp_proc_count; rank++) {
        opal_process_name_t name = ompi_group_get_proc_name(group, rank);
        sum += scramble((uint64_t)name.jobid << 32 | name.vpid);
    }
    return sum;
}

static int next_generation(ompi_communicator_t *comm, uint64_t *generation) {
    uint64_t members = hash_members(comm->c_local_group);
    if (OMPI_COMM_IS_INTER(comm)) members += hash_members(comm->c_remote_group);
    uint64_t key = scramble(members + tw_comm_id(comm));
    void *count = NULL;
    OPAL_THREAD_LOCK(&uses_lock);
    opal_hash_table_get_value_uint64(&uses, key, &count);
    int result = opal_hash_table_set_value_uint64(&uses, key, (void *)((uintptr_t)count + 1));
    OPAL_THREAD_UNLOCK(&uses_lock);
    *generation = key + (uintptr_t)count;
    return result;
}

static uint32_t make_context(uint32_t id, uint64_t generation) {
    if (id == 0) return 0;
    uint32_t below_top = 31 - __builtin_clz(id);
    return (generation << below_top | (id ^ 1u << below_top)) << WIDTH_BITS | (below_top + 1);
}

int tw_add_comm(ompi_communicator_t *comm) {
    uint64_t generation = 0;
    int result = OMPI_COMM_IS_INTRINSIC(comm) ? OMPI_SUCCESS : next_generation(comm, &generation);
    if (result != OMPI_SUCCESS) return result;
    size_t ranks = comm->c_remote_group->grp_proc_count;
    tw_comm *ours = calloc(1, sizeof *ours + ranks * sizeof *ours->peers);
    if (!ours) return OMPI_ERR_OUT_OF_RESOURCE;
    ours->context = make_context(tw_comm_id(comm), generation);
    ours->rank = comm->c_my_rank;
    ours->processes = ranks + (OMPI_COMM_IS_INTER(comm) ? comm->c_local_group->grp_proc_count : 0);
    comm->c_pml_comm = (void *)ours;
    tagwire_use_context(tw_endpoint, ours->context, comm);
    return OMPI_SUCCESS;
}

/* Every receive holds its communicator, so none is left that a message could match. */
int tw_del_comm(ompi_communicator_t *comm) {
    tagwire_use_context(tw_endpoint, tw_comm_of(comm)->context, NULL);
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}
