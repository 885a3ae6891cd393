/* Open MPI 5's fault tolerance, for four ranks under `--with-ft ulfm`. */
#include "check.h"

#if OPEN_MPI_5

#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>

enum { VICTIM = 3, NEVER = 7, LAST_WORDS = 8, GO = 9 };

#define FAILS(call, class) CHECK(class_of(call) == (class))
/* ob1 lets some sends succeed that nobody has received. */
#define SEND_FAILS(call, class) CHECK(class_of(call) == (class) || on_ob1())

static void shrink_and_carry_on(MPI_Comm broken, int survivors) {
    MPI_Comm fresh;
    int size, flags = ~(1 << rank), sum;
    CHECK(MPIX_Comm_shrink(broken, &fresh) == MPI_SUCCESS);
    MPI_Comm_size(fresh, &size);
    CHECK(size == survivors);
    CHECK(MPIX_Comm_agree(fresh, &flags) == MPI_SUCCESS && flags == ~((1 << survivors) - 1));
    CHECK(MPI_Allreduce(&size, &sum, 1, MPI_INT, MPI_SUM, fresh) == MPI_SUCCESS && sum == size * size);
    exchange_with_all(fresh, LARGE);
    MPI_Comm_free(&fresh);
}

/* Each rank but the first waits in its own way, and has requests of every kind under way. */
static void revocation_ends_every_wait(void) {
    MPI_Comm doomed;
    MPI_Comm_dup(comm, &doomed);
    MPI_Comm_set_errhandler(doomed, MPI_ERRORS_RETURN);
    char *data = blank(LARGE);
    int next = (rank + 1) % ranks, size, found;
    MPI_Request requests[5];
    MPI_Buffer_attach(blank(2 * LARGE), 2 * LARGE);
    MPI_Bsend(data, LARGE, MPI_BYTE, next, 1, doomed);
    MPI_Irecv(blank(SMALL), SMALL, MPI_BYTE, MPI_ANY_SOURCE, NEVER, doomed, &requests[0]);
    MPI_Isend(data, LARGE, MPI_BYTE, next, 1, doomed, &requests[1]);
    MPI_Issend(data, SMALL, MPI_BYTE, next, 1, doomed, &requests[2]);
    MPI_Recv_init(blank(SMALL), SMALL, MPI_BYTE, next, NEVER, doomed, &requests[3]);
    MPI_Start(&requests[3]);
    requests[4] = MPI_REQUEST_NULL;
    MPI_Barrier(comm);
    if (rank == 0) dawdle(), MPIX_Comm_revoke(doomed);
    if (rank == 1) FAILS(MPI_Recv(blank(SMALL), SMALL, MPI_BYTE, 0, NEVER, doomed, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    if (rank == 2) FAILS(MPI_Probe(0, NEVER, doomed, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    if (rank == 3) FAILS(MPI_Barrier(doomed), MPIX_ERR_REVOKED);
    for (int i = 0; i < 4; i++) {
        MPI_Status status;
        int class = class_of(MPI_Wait(&requests[i], &status));
        /* A standard send succeeds if its receiver has dropped it. On ob1 so does a synchronous one. */
        CHECK(class == MPIX_ERR_REVOKED || (class == MPI_SUCCESS && (i == 1 || (i == 2 && on_ob1()))));
        CHECK(!was_cancelled(&status));
    }
    if (requests[3] != MPI_REQUEST_NULL) MPI_Request_free(&requests[3]);
    FAILS(MPI_Send(data, SMALL, MPI_BYTE, next, 1, doomed), MPIX_ERR_REVOKED);
    FAILS(MPI_Iprobe(MPI_ANY_SOURCE, 1, doomed, &found, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    CHECK(MPI_Irecv(data, LARGE, MPI_BYTE, MPI_ANY_SOURCE, 1, doomed, &requests[4]) == MPI_SUCCESS);
    FAILS(MPI_Wait(&requests[4], MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    shrink_and_carry_on(doomed, ranks);
    MPI_Buffer_detach(&data, &size);
    MPI_Comm_free(&doomed);
}

static void receive_from_anyone_outlasts_the_death(MPI_Request *request, char *room) {
    MPI_Status status;
    int acknowledged, ended;
    FAILS(MPI_Wait(request, &status), MPIX_ERR_PROC_FAILED_PENDING);
    FAILS(MPI_Recv(room, SMALL, MPI_BYTE, MPI_ANY_SOURCE, NEVER, comm, &status), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Probe(MPI_ANY_SOURCE, NEVER, comm, &status), MPIX_ERR_PROC_FAILED);
    MPIX_Comm_ack_failed(comm, ranks, &acknowledged);
    CHECK(acknowledged == 1 && MPI_Test(request, &ended, &status) == MPI_SUCCESS && !ended);
    /* Nobody sends before all have seen their receives pending. */
    CHECK(MPIX_Comm_agree(comm, &acknowledged) == MPI_SUCCESS);
    send_pattern(SMALL, (rank + 1) % VICTIM, GO, comm);
    CHECK(MPI_Wait(request, &status) == MPI_SUCCESS);
    CHECK(status_is(&status, (rank + VICTIM - 1) % VICTIM, GO, SMALL) && holds(room, SMALL, GO));
}

/* It ends the job, whose world has lost a process. */
static void survivors_shrink_and_carry_on(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    char *data = blank(LARGE), *room = blank(SMALL);
    MPI_Request from_anyone, requests[3];
    MPI_Status status;
    if (rank == VICTIM) {
        for (int other = 0; other < VICTIM; other++) receive_pattern(SMALL, other, LAST_WORDS, comm);
        dawdle();
        raise(SIGKILL);
    }
    MPI_Irecv(room, SMALL, MPI_BYTE, MPI_ANY_SOURCE, GO, comm, &from_anyone);
    MPI_Irecv(blank(SMALL), SMALL, MPI_BYTE, VICTIM, NEVER, comm, &requests[0]);
    MPI_Isend(data, LARGE, MPI_BYTE, VICTIM, NEVER, comm, &requests[1]);
    send_pattern(SMALL, VICTIM, LAST_WORDS, comm);
    if (rank == 0) FAILS(MPI_Recv(blank(SMALL), SMALL, MPI_BYTE, VICTIM, NEVER, comm, &status), MPIX_ERR_PROC_FAILED);
    if (rank == 1) FAILS(MPI_Ssend(data, SMALL, MPI_BYTE, VICTIM, NEVER, comm), MPIX_ERR_PROC_FAILED);
    if (rank == 2) FAILS(MPI_Probe(VICTIM, NEVER, comm, &status), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Wait(&requests[0], &status), MPIX_ERR_PROC_FAILED);
    CHECK(status.MPI_SOURCE == VICTIM && !was_cancelled(&status));
    SEND_FAILS(MPI_Wait(&requests[1], &status), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Send(data, SMALL, MPI_BYTE, VICTIM, NEVER, comm), MPIX_ERR_PROC_FAILED);
    CHECK(MPI_Isend(data, SMALL, MPI_BYTE, VICTIM, NEVER, comm, &requests[2]) == MPI_SUCCESS);
    SEND_FAILS(MPI_Wait(&requests[2], &status), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Barrier(comm), MPIX_ERR_PROC_FAILED);

    int flag = 1;
    FAILS(MPIX_Comm_agree(comm, &flag), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Test(&from_anyone, &flag, &status), MPIX_ERR_PROC_FAILED_PENDING);
    receive_from_anyone_outlasts_the_death(&from_anyone, room);
    CHECK(MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS);
    MPIX_Comm_revoke(comm);
    shrink_and_carry_on(comm, VICTIM);
    if (rank == 0) fprintf(stderr, "passed %s\n", __func__);
    exit(MPI_Finalize());
}

/* So does this. */
static void death_ends_a_run_of_collectives(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    char *data = blank(LARGE);
    int error = MPI_SUCCESS;
    for (int turn = 0; error == MPI_SUCCESS; turn++) {
        if (rank == VICTIM && turn == 5) raise(SIGKILL);
        error = MPI_Allreduce(MPI_IN_PLACE, data, turn % 2 ? LARGE : SMALL, MPI_BYTE, MPI_BOR, comm);
    }
    CHECK(class_of(error) == MPIX_ERR_PROC_FAILED || class_of(error) == MPIX_ERR_REVOKED);
    MPIX_Comm_revoke(comm);
    shrink_and_carry_on(comm, VICTIM);
    if (rank == 0) fprintf(stderr, "passed %s\n", __func__);
    exit(MPI_Finalize());
}

const struct test_case tolerance_cases[] = {
    ONCE(revocation_ends_every_wait),
    ONCE(survivors_shrink_and_carry_on),
    ONCE(death_ends_a_run_of_collectives),
    END,
};

#else

const struct test_case tolerance_cases[] = {END};

#endif
