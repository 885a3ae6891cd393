/* Long waits leave the core to others. Open MPI's own layer never sleeps, so it is not asked to. */
#include "check.h"

#include <time.h>
#include <unistd.h>

enum { SECONDS = 2 };

static double cpu_seconds(void) {
    struct timespec time;
    CHECK(!clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time));
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Rank 1 blocks in MPI_Recv, and every later rank in MPI_Wait. */
static void blocked_ranks_use_under_a_twentieth_of_a_core(void) {
    MPI_Barrier(comm);
    if (rank == 0) {
        sleep(SECONDS);
        for (int to = 1; to < ranks; to++) send_pattern(SMALL, to, 1, comm);
        return;
    }
    char *data = blank(SMALL);
    double before = cpu_seconds();
    if (rank == 1) {
        MPI_Recv(data, SMALL, MPI_BYTE, 0, 1, comm, MPI_STATUS_IGNORE);
    } else {
        MPI_Request request;
        MPI_Irecv(data, SMALL, MPI_BYTE, 0, 1, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CHECK(cpu_seconds() - before < SECONDS / 20.0);
    CHECK(holds(data, SMALL, 1));
}

const struct test_case waiting_cases[] = {
    ONCE(blocked_ranks_use_under_a_twentieth_of_a_core),
    END,
};
