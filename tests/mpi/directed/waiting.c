/* Long waits leave the core to others. Open MPI's own layer never sleeps, so it is not asked to. */
#define _GNU_SOURCE
#include "check.h"

#include <dlfcn.h>
#include <sys/syscall.h>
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

static bool counting;
static int yields, yields_by_open_mpi;

/* Stands in for the C library's, to see who calls. */
int sched_yield(void) {
    Dl_info caller;
    if (counting && dladdr(__builtin_return_address(0), &caller)) {
        yields++;
        yields_by_open_mpi += !strstr(caller.dli_fname, "tagwire");
    }
    return (int)syscall(SYS_sched_yield);
}

/* The library learns from its own yields that the core is crowded, and only then stops spinning. */
static void only_the_library_yields_in_a_wait(void) {
    MPI_Barrier(comm);
    if (rank == 0) {
        /* Long enough for a rank that has been sleeping beside a busy thread to try a yield. */
        sleep(1);
        for (int to = 1; to < ranks; to++) send_pattern(SMALL, to, 1, comm);
    } else {
        counting = true;
        MPI_Recv(blank(SMALL), SMALL, MPI_BYTE, 0, 1, comm, MPI_STATUS_IGNORE);
        counting = false;
    }
    CHECK(yields_by_open_mpi == 0);
    MPI_Allreduce(MPI_IN_PLACE, &yields, 1, MPI_INT, MPI_SUM, comm);
    CHECK(yields > 0);
}

const struct test_case waiting_cases[] = {
    ONCE(blocked_ranks_use_under_a_twentieth_of_a_core),
    ONCE(only_the_library_yields_in_a_wait),
    END,
};
