/* Processes that finalize or abort while others go on. */
#include "check.h"

#include <signal.h>
#include <unistd.h>

enum { RESULT = 1, NEVER_SENT = 2 };

void serve_and_finalize(MPI_Comm parent) {
    int process = getpid();
    if (rank == 0) MPI_Send(&process, 1, MPI_INT, 0, RESULT, parent);
    MPI_Comm_free(&parent);
}

static MPI_Comm spawn_worker(void) {
    MPI_Comm worker;
    MPI_Comm_spawn(program, (char *[]){"finalize", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &worker,
                   MPI_ERRCODES_IGNORE);
    return worker;
}

/* Polls until the worker's process has ended, and then for as long as it takes to notice that. */
static void outlive(MPI_Comm worker) {
    int process, found;
    MPI_Recv(&process, 1, MPI_INT, 0, RESULT, worker, MPI_STATUS_IGNORE);
    for (int polls = 0; polls < 50; polls += kill(process, 0) != 0, dawdle())
        CHECK(MPI_Iprobe(0, NEVER_SENT, worker, &found, MPI_STATUS_IGNORE) == MPI_SUCCESS && !found);
}

static void finalized_worker_is_no_failure(void) {
    if (rank != 0) return;
    MPI_Comm worker = spawn_worker();
    MPI_Request requests[4];
    MPI_Message message;
    MPI_Status status;
    int ended;
    MPI_Irecv(blank(SMALL), SMALL, MPI_BYTE, 0, NEVER_SENT, worker, &requests[0]);
    MPI_Irecv(blank(SMALL), SMALL, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_SELF, &requests[3]);
    outlive(worker);
    MPI_Improbe(0, MPI_ANY_TAG, worker, &ended, &message, &status);
    CHECK(!ended);
    MPI_Irecv(blank(SMALL), SMALL, MPI_BYTE, 0, MPI_ANY_TAG, worker, &requests[1]);
    MPI_Recv_init(blank(SMALL), SMALL, MPI_BYTE, 0, NEVER_SENT, worker, &requests[2]);
    MPI_Start(&requests[2]);
    send_pattern(SMALL, 0, 0, MPI_COMM_SELF);
    MPI_Waitany(4, requests, &ended, &status);
    CHECK(ended == 3);
    for (int i = 0; i < 3; i++) {
        MPI_Test(&requests[i], &ended, &status);
        CHECK(!ended);
        MPI_Cancel(&requests[i]);
        MPI_Wait(&requests[i], &status);
        CHECK(was_cancelled(&status));
    }
    MPI_Request_free(&requests[2]);
    /* ob1 over TCP gives up on the job when its connection is refused. */
    if (!on_ob1()) {
        send_pattern(SMALL, 0, NEVER_SENT, worker);
        MPI_Isend(blank(LARGE), LARGE, MPI_BYTE, 0, NEVER_SENT, worker, &requests[0]);
        MPI_Cancel(&requests[0]);
        MPI_Wait(&requests[0], &status);
        CHECK(was_cancelled(&status));
    }
    MPI_Comm_free(&worker);
}

/* ob1 waits for ever in each of these. */
static void waiting_for_a_finalized_worker_fails(void) {
    if (rank != 0 || on_ob1()) return;
    MPI_Comm worker = spawn_worker();
    MPI_Comm_set_errhandler(worker, MPI_ERRORS_RETURN);
    outlive(worker);
    MPI_Request request;
    MPI_Status status;
    char *data = blank(LARGE);
    int index, count;
    CHECK(class_of(MPI_Recv(data, 1, MPI_BYTE, 0, NEVER_SENT, worker, &status)) == MPI_ERR_OTHER);
    CHECK(class_of(MPI_Probe(0, NEVER_SENT, worker, &status)) == MPI_ERR_OTHER);
    CHECK(class_of(MPI_Ssend(data, 1, MPI_BYTE, 0, NEVER_SENT, worker)) == MPI_ERR_OTHER);
    CHECK(class_of(MPI_Send(data, LARGE, MPI_BYTE, 0, NEVER_SENT, worker)) == MPI_ERR_OTHER);
    for (int call = 0; call < 4; call++) {
        MPI_Irecv(data, 1, MPI_BYTE, 0, NEVER_SENT, worker, &request);
        if (call == 0) CHECK(class_of(MPI_Wait(&request, &status)) == MPI_ERR_OTHER);
        if (call == 1) CHECK(class_of(MPI_Waitany(1, &request, &index, &status)) == MPI_ERR_OTHER);
        if (call == 2) CHECK(class_of(MPI_Waitall(1, &request, &status)) == MPI_ERR_IN_STATUS);
        if (call == 3) CHECK(class_of(MPI_Waitsome(1, &request, &count, &index, &status)) == MPI_ERR_IN_STATUS);
    }
    MPI_Comm_free(&worker);
}

/* On a network, nothing says why such a worker does not answer. */
static void worker_that_never_spoke_is_no_failure(void) {
    if (rank != 0) return;
    MPI_Comm workers;
    MPI_Request request;
    MPI_Status status;
    int process, found;
    MPI_Comm_spawn(program, (char *[]){"finalize", NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF, &workers,
                   MPI_ERRCODES_IGNORE);
    MPI_Recv(&process, 1, MPI_INT, 0, RESULT, workers, &status);
    for (int polls = 0; polls < 50; polls += kill(process, 0) != 0, dawdle())
        MPI_Iprobe(0, NEVER_SENT, workers, &found, &status);
    MPI_Irecv(&process, 1, MPI_INT, 1, NEVER_SENT, workers, &request);
    for (int polls = 0; polls < 100; polls++, dawdle()) {
        MPI_Iprobe(1, NEVER_SENT, workers, &found, &status);
        MPI_Test(&request, &found, &status);
    }
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(was_cancelled(&status));
    MPI_Comm_free(&workers);
}

const struct test_case ending_cases[] = {
    ONCE(worker_that_never_spoke_is_no_failure),
    ONCE(finalized_worker_is_no_failure),
    ONCE(waiting_for_a_finalized_worker_fails),
    END,
};

static void merge_with_a_finalized_worker(void) {
    MPI_Comm merged;
    MPI_Intercomm_merge(spawn_worker(), 0, &merged);
}

static void end_in_a_barrier(bool aborts) {
    exchange_with_all(comm, SMALL);
    if (rank == 0 && aborts) MPI_Abort(comm, 3);
    if (rank == 0) raise(SIGKILL);
    MPI_Barrier(comm);
}

static void abort_while_others_wait(void) { end_in_a_barrier(true); }
static void die_while_others_wait(void) { end_in_a_barrier(false); }

const struct test_case fatal_cases[] = {
    ONCE(merge_with_a_finalized_worker),
    ONCE(abort_while_others_wait),
    ONCE(die_while_others_wait),
    END,
};
