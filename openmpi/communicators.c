/* What the component keeps for a communicator, and the context that its messages carry.
 *
 * Open MPI gives a freed communicator's id to the next one, while messages of the old one may still
 * be on their way. So a context is the id and a generation. Every member works that out alone, from
 * who the members are and how often they have had this id before.
 *
 * A communicator that a session makes from a group has no common id. Its context is its serial. */
#include "pml.h"

/* A context is, from the lowest bit: the id's width, the id without its top bit, the generation.
 * So the small ids that most programs have leave over twenty bits to the generation. */
enum { WIDTH_BITS = 5, NO_ID = (1 << WIDTH_BITS) - 1 };

/* By the hash of an id and a set of processes: how many such communicators there have been. */
static opal_hash_table_t uses;
/* The contexts that are in use and have the width NO_ID. */
static opal_hash_table_t serials;
static opal_mutex_t uses_lock = OPAL_MUTEX_STATIC_INIT;

int tw_open_communicators(void) {
    OBJ_CONSTRUCT(&uses, opal_hash_table_t);
    OBJ_CONSTRUCT(&serials, opal_hash_table_t);
    int result = opal_hash_table_init(&uses, 64);
    return result == OPAL_SUCCESS ? opal_hash_table_init(&serials, 16) : result;
}

void tw_close_communicators(void) {
    OBJ_DESTRUCT(&uses);
    OBJ_DESTRUCT(&serials);
}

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
    /* A revocation may stop a communicator's making on some members only, whose counts then differ. */
    if (tw_tolerates_faults()) return *generation = key + tw_comm_epoch(comm), OMPI_SUCCESS;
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

/* The launcher counts its serials, so the same low bits come again only after 2^27 of them. */
static int claim_serial(uint32_t context) {
    void *unused;
    OPAL_THREAD_LOCK(&uses_lock);
    bool is_taken = opal_hash_table_get_value_uint32(&serials, context, &unused) == OPAL_SUCCESS;
    int result = is_taken ? OMPI_ERR_OUT_OF_RESOURCE : opal_hash_table_set_value_uint32(&serials, context, NULL);
    OPAL_THREAD_UNLOCK(&uses_lock);
    if (is_taken) tw_say("a communicator from a group would share its context with an older one; free that first");
    return result;
}

static int choose_context(ompi_communicator_t *comm, uint32_t *context) {
    uint64_t serial, below, generation = 0;
    if (tw_comm_serial(comm, &serial, &below))
        return claim_serial(*context = (serial + (below ? scramble(below) : 0)) << WIDTH_BITS | NO_ID);
    int result = OMPI_COMM_IS_INTRINSIC(comm) ? OMPI_SUCCESS : next_generation(comm, &generation);
    *context = make_context(tw_comm_id(comm), generation);
    return result;
}

static bool has_outsiders(ompi_group_t *group) {
    for (int rank = 0; rank < group->grp_proc_count; rank++)
        if (ompi_group_get_proc_name(group, rank).jobid != OMPI_PROC_MY_NAME->jobid) return true;
    return false;
}

int tw_add_comm(ompi_communicator_t *comm) {
    tw_follow_thread_level();
    if (TW_SERIES_5) tw_meet_other_jobs(comm);
    uint32_t context;
    int result = choose_context(comm, &context);
    if (result != OMPI_SUCCESS) return result;
    size_t ranks = comm->c_remote_group->grp_proc_count;
    tw_comm *ours = calloc(1, sizeof *ours + ranks * sizeof *ours->peers);
    if (!ours) return OMPI_ERR_OUT_OF_RESOURCE;
    ours->context = context;
    ours->rank = comm->c_my_rank;
    ours->processes = ranks + (OMPI_COMM_IS_INTER(comm) ? comm->c_local_group->grp_proc_count : 0);
    ours->has_outsiders = comm != MPI_COMM_WORLD && (has_outsiders(comm->c_local_group) || has_outsiders(comm->c_remote_group));
    comm->c_pml_comm = (void *)ours;
    tagwire_use_context(tw_endpoint, ours->context, comm);
    return OMPI_SUCCESS;
}

/* Every receive holds its communicator, so none is left that a message could match. */
int tw_del_comm(ompi_communicator_t *comm) {
    uint32_t context = tw_comm_of(comm)->context;
    tagwire_use_context(tw_endpoint, context, NULL);
    if ((context & NO_ID) == NO_ID) OPAL_THREAD_SCOPED_LOCK(&uses_lock, opal_hash_table_remove_value_uint32(&serials, context));
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}
