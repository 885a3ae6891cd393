/* Ranks fork children that exit, running every destructor: in mid-job, and once Open MPI has
 * unloaded the component. */
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include "require.h"

static void fork_and_reap(void) {
    int status;
    if (fork() == 0) exit(0);
    REQUIRE(wait(&status) > 0 && status == 0);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    fork_and_reap();
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    fork_and_reap();
    return 0;
}
