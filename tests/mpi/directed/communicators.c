/* Communicators of every kind, and the collectives that share them with point-to-point traffic. */
#include "check.h"

/* Half of the receives name no source, so the status must supply the rank. */
void exchange_with_all(MPI_Comm on, int bytes) {
    int me, peers, inter;
    MPI_Comm_rank(on, &me);
    MPI_Comm_test_inter(on, &inter);
    (inter ? MPI_Comm_remote_size : MPI_Comm_size)(on, &peers);
    MPI_Request *requests = blank(peers * sizeof *requests);
    for (int peer = 0; peer < peers; peer++)
        MPI_Isend(pattern(bytes, me * 100 + peer), bytes, MPI_BYTE, peer, me, on, &requests[peer]);
    for (int peer = 0; peer < peers; peer++) {
        char *data = blank(bytes);
        MPI_Status status;
        MPI_Recv(data, bytes, MPI_BYTE, peer % 2 ? peer : MPI_ANY_SOURCE, peer, on, &status);
        CHECK(status_is(&status, peer, peer, bytes) && holds(data, bytes, peer * 100 + me));
    }
    MPI_Waitall(peers, requests, MPI_STATUSES_IGNORE);
}

static void split_communicators_use_their_own_ranks(int bytes) {
    MPI_Comm half;
    MPI_Comm_split(comm, rank % 2, -rank, &half);
    exchange_with_all(half, bytes);
    exchange_with_all(MPI_COMM_SELF, bytes);
    MPI_Comm_free(&half);
}

static void intercommunicators_address_the_remote_group(int bytes) {
    MPI_Comm side, inter, copy, merged;
    /* The sides differ in size, so that mixing up the two groups shows. */
    MPI_Comm_split(comm, rank == 0, -rank, &side);
    MPI_Intercomm_create(side, 0, comm, rank == 0 ? ranks - 1 : 0, 77, &inter);
    MPI_Comm_dup(inter, &copy);
    MPI_Intercomm_merge(inter, rank == 0, &merged);
    MPI_Comm made[] = {side, inter, copy, merged};
    for (int i = 0; i < LENGTH(made); i++) exchange_with_all(made[i], bytes);
    int one = 1, remote;
    MPI_Allreduce(&one, &remote, 1, MPI_INT, MPI_SUM, inter);
    CHECK(remote == (rank == 0 ? ranks - 1 : 1));
    for (int i = 0; i < LENGTH(made); i++) MPI_Comm_free(&made[i]);
}

static void duplicates_keep_their_messages_apart(void) {
    /* More than fit in eight bits of context. */
    enum { COPIES = 260 };
    MPI_Comm copies[COPIES];
    MPI_Request requests[COPIES];
    int numbers[COPIES];
    for (int i = 0; i < COPIES; i++) MPI_Comm_dup(comm, &copies[i]);
    for (int i = 0; i < COPIES; i++) {
        numbers[i] = i;
        MPI_Isend(&numbers[i], 1, MPI_INT, (rank + 1) % ranks, 0, copies[i], &requests[i]);
    }
    for (int i = COPIES - 1, got; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copies[i], MPI_STATUS_IGNORE);
        CHECK(got == i);
    }
    MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COPIES; i++) MPI_Comm_free(&copies[i]);
}

/* Each rank sends the moment it has the communicator, while the last is still making it. The same
 * context comes back in every turn. */
static void messages_wait_for_a_communicator_in_the_making(int bytes) {
    for (int turn = 0; turn < 4; turn++) {
        MPI_Comm fresh;
        MPI_Request making;
        MPI_Comm_idup(comm, &fresh, &making);
        for (int done = 0; !done;) {
            if (rank == ranks - 1) dawdle();
            MPI_Test(&making, &done, MPI_STATUS_IGNORE);
        }
        exchange_with_all(fresh, bytes);
        MPI_Comm_free(&fresh);
    }
}

static void wildcards_ignore_collective_traffic(int bytes) {
    MPI_Request wildcard, barrier;
    MPI_Status status;
    char *data = blank(bytes), *shared = rank == 0 ? pattern(bytes, 1) : blank(bytes);
    int done, sum;
    /* The others' barrier messages are unexpected while rank 0 probes. */
    if (rank != 0) MPI_Ibarrier(comm, &barrier);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &done, &status);
    CHECK(!done);
    MPI_Irecv(data, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &wildcard);
    if (rank == 0) MPI_Ibarrier(comm, &barrier);
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);

    MPI_Bcast(shared, bytes, MPI_BYTE, 0, comm);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(holds(shared, bytes, 1) && sum == ranks * (ranks - 1) / 2);
    MPI_Test(&wildcard, &done, &status);
    CHECK(!done);
    MPI_Barrier(comm);
    send_pattern(bytes, (rank + 1) % ranks, 2, comm);
    MPI_Wait(&wildcard, &status);
    CHECK(status_is(&status, (rank + ranks - 1) % ranks, 2, bytes) && holds(data, bytes, 2));
}

/* Rank 1 answers only after a collective that needs rank 0 to take several turns. */
static void collectives_progress_inside_blocking_calls(int bytes) {
    enum { RECV, SSEND, SEND, PROBE, MPROBE, CALLS };
    for (int call = 0; call < CALLS; call++) {
        MPI_Request collective;
        MPI_Message message;
        int count = bytes / sizeof(int), *values = blank(bytes);
        for (int i = 0; i < count; i++) values[i] = i;
        if (rank != 0) dawdle();
        MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm, &collective);
        if (rank == 0) {
            if (call == SSEND) MPI_Ssend(pattern(SMALL, 1), SMALL, MPI_BYTE, 1, 1, comm);
            if (call == SEND) send_pattern(LARGE, 1, 1, comm);
            if (call == PROBE) MPI_Probe(1, 1, comm, MPI_STATUS_IGNORE);
            if (call == RECV || call == PROBE) receive_pattern(SMALL, 1, 1, comm);
            if (call == MPROBE) {
                MPI_Mprobe(1, 1, comm, &message, MPI_STATUS_IGNORE);
                MPI_Mrecv(blank(SMALL), SMALL, MPI_BYTE, &message, MPI_STATUS_IGNORE);
            }
        }
        MPI_Wait(&collective, MPI_STATUS_IGNORE);
        if (rank == 1) {
            bool sent = call == SEND || call == SSEND;
            (sent ? receive_pattern : send_pattern)(call == SEND ? LARGE : SMALL, 0, 1, comm);
        }
        for (int i = 0; i < count; i++) CHECK(values[i] == i * ranks);
    }
}

enum { TEST, TESTANY, TESTSOME, TESTALL, TESTS };

static bool tests_as_ended(int call, MPI_Request *request) {
    int ended = -1, index = -1;
    if (call == TEST) MPI_Test(request, &ended, MPI_STATUS_IGNORE);
    if (call == TESTANY) MPI_Testany(1, request, &index, &ended, MPI_STATUS_IGNORE);
    if (call == TESTSOME) MPI_Testsome(1, request, &ended, &index, MPI_STATUSES_IGNORE);
    if (call == TESTALL) MPI_Testall(1, request, &ended, MPI_STATUSES_IGNORE);
    CHECK(ended == (*request == MPI_REQUEST_NULL));
    CHECK(call != TESTANY || index == (ended ? 0 : MPI_UNDEFINED));
    return ended;
}

/* As above, but rank 0 only tests for the answer. */
static void collectives_progress_inside_tests(int bytes) {
    for (int call = 0; call < TESTS; call++) {
        MPI_Request collective, answer;
        int count = bytes / sizeof(int), *values = blank(bytes);
        for (int i = 0; i < count; i++) values[i] = i;
        if (rank != 0) dawdle();
        MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm, &collective);
        if (rank == 0) {
            char *data = blank(SMALL);
            MPI_Irecv(data, SMALL, MPI_BYTE, 1, 1, comm, &answer);
            while (!tests_as_ended(call, &answer)) continue;
            CHECK(holds(data, SMALL, 1));
        }
        MPI_Wait(&collective, MPI_STATUS_IGNORE);
        if (rank == 1) send_pattern(SMALL, 0, 1, comm);
        for (int i = 0; i < count; i++) CHECK(values[i] == i * ranks);
    }
}

static void all_to_all_delivers_every_block(int bytes) {
    /* Large blocks go fewer times, which keeps an emulated machine quick. */
    for (int turn = 0; turn < (bytes < 4096 ? 12 : 1); turn++) {
        char *out = blank((size_t)ranks * bytes), *in = blank((size_t)ranks * bytes);
        for (int to = 0; to < ranks; to++) fill(out + to * bytes, bytes, turn + rank * ranks + to);
        MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, comm);
        for (int from = 0; from < ranks; from++)
            CHECK(holds(in + from * bytes, bytes, turn + from * ranks + rank));
    }
}

const struct test_case communicator_cases[] = {
    SIZED(all_to_all_delivers_every_block),
    SIZED(split_communicators_use_their_own_ranks),
    SIZED(intercommunicators_address_the_remote_group),
    ONCE(duplicates_keep_their_messages_apart),
    SIZED(messages_wait_for_a_communicator_in_the_making),
    SIZED(wildcards_ignore_collective_traffic),
    SIZED(collectives_progress_inside_blocking_calls),
    SIZED(collectives_progress_inside_tests),
    END,
};
