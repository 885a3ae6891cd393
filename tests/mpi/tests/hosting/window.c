/* Two ranks read each other's memory: through a window, which Open MPI does by itself with
 * process_vm_readv, and as a large message. */
#include <mpi.h>
#include <string.h>

#include "require.h"

enum { LEN = 1 << 20 };

static char data[2][LEN], got[LEN], received[LEN];

int main(void) {
    int rank;
    MPI_Win window;
    MPI_Request send;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    memset(data[0], 1, LEN), memset(data[1], 2, LEN);
    MPI_Win_create(data[rank], LEN, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Get(got, LEN, MPI_CHAR, !rank, 0, LEN, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    MPI_Isend(data[rank], LEN, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, &send);
    MPI_Recv(received, LEN, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    REQUIRE(memcmp(got, data[!rank], LEN) == 0 && memcmp(received, data[!rank], LEN) == 0);
    return MPI_Finalize();
}
