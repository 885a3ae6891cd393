/* A rank whose calls all end at once still moves its windows and nonblocking collectives. */
#include "check.h"

#include <unistd.h>

/* Open MPI's own layer does not progress in such calls, so there rank 0 probes as well. Steps that
 * pass before the other rank has had its turn on a busy host count too, so there are many. */
enum { MOST_STEPS = 120, STEP_US = 50 * 1000 };

typedef void step(void);

static void wait_for_nothing(void) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void receive_what_has_come(void) { MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, comm, MPI_STATUS_IGNORE); }

/* Rank 1 says by a file that it is done, since a message would need rank 0 to make progress. */
static void prepare(char path[static 64]) {
    if (rank == 0) close(mkstemp(strcpy(path, "/tmp/directed-XXXXXX")));
    MPI_Bcast(path, 64, MPI_CHAR, 0, comm);
    for (int i = 0; rank == 1 && i < MOST_STEPS; i++) MPI_Send(NULL, 0, MPI_BYTE, 0, 1, comm);
    MPI_Barrier(comm);
}

static void step_until_gone(const char *path, step *take_step) {
    int steps = 0, found;
    for (; !access(path, F_OK); steps++) {
        if (steps == MOST_STEPS) unlink(path);
        CHECK(steps < MOST_STEPS);
        usleep(STEP_US);
        take_step();
        for (int i = 0; on_ob1() && i < 8; i++) MPI_Iprobe(1, 2, comm, &found, MPI_STATUS_IGNORE);
    }
    for (int i = take_step == receive_what_has_come ? steps : 0; i < MOST_STEPS; i++) receive_what_has_come();
}

/* Rank 0's part of a large reduction takes several rounds. */
static void reduce_beside(step *take_step) {
    char path[64] = "";
    prepare(path);
    MPI_Request request;
    MPI_Iallreduce(pattern(LARGE, rank), blank(LARGE), LARGE, MPI_BYTE, MPI_BXOR, comm, &request);
    if (rank == 0) step_until_gone(path, take_step);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1) CHECK(!unlink(path));
}

static void lock_beside(step *take_step) {
    char path[64] = "";
    int cell = 7, one = 1, old = 0;
    MPI_Win window;
    MPI_Win_create(&cell, sizeof cell, sizeof cell, MPI_INFO_NULL, comm, &window);
    prepare(path);
    if (rank == 0) {
        step_until_gone(path, take_step);
    } else {
        dawdle();
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Fetch_and_op(&one, &old, MPI_INT, 0, 0, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        CHECK(old == 7 && !unlink(path));
    }
    MPI_Win_free(&window);
}

static void collective_moves_in_calls_that_end_at_once(void) {
    reduce_beside(wait_for_nothing);
    reduce_beside(receive_what_has_come);
}

static void window_moves_in_calls_that_end_at_once(void) {
    lock_beside(wait_for_nothing);
    lock_beside(receive_what_has_come);
}

const struct test_case other_work_cases[] = {
    ONCE(collective_moves_in_calls_that_end_at_once),
    ONCE(window_moves_in_calls_that_end_at_once),
    END,
};
