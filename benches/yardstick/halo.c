/* A halo exchange with computation: Jacobi's iteration on a cube that is cut into slabs across its
 * middle axis, so that a face is a strided type. The inner points are computed while the faces travel.
 * Prints its run time as p2p.c would; a wrong result aborts the job. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 64, THICK = 8, STEPS = 6000 };

/* With a layer of its neighbours' points on each side of the middle axis. */
typedef double Slab[SIDE][THICK + 2][SIDE];

/* Averages each point of some layers with its neighbours. The cube wraps round, which keeps its sum. */
static void relax(Slab to, Slab from, int first, int last) {
    for (int x = 0; x < SIDE; x++)
        for (int y = first; y <= last; y++) {
            const double *row = from[x][y], *left = from[(x + 1) % SIDE][y], *right = from[(x + SIDE - 1) % SIDE][y];
            for (unsigned z = 0; z < SIDE; z++)
                to[x][y][z] = 0.125 * (2 * row[z] + row[(z + 1) % SIDE] + row[(z - 1) % SIDE] + left[z] + right[z] +
                                       from[x][y - 1][z] + from[x][y + 1][z]);
        }
}

static double total(Slab slab) {
    double sum = 0;
    for (int x = 0; x < SIDE; x++)
        for (int y = 1; y <= THICK; y++)
            for (int z = 0; z < SIDE; z++) sum += slab[x][y][z];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

int main(int argc, char **argv) {
    static Slab slabs[2];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int above = (rank + 1) % ranks, below = (rank + ranks - 1) % ranks;
    MPI_Datatype face;
    MPI_Type_vector(SIDE, SIDE, (THICK + 2) * SIDE, MPI_DOUBLE, &face);
    MPI_Type_commit(&face);
    srand(rank + 1);
    for (int x = 0; x < SIDE; x++)
        for (int y = 1; y <= THICK; y++)
            for (int z = 0; z < SIDE; z++) slabs[0][x][y][z] = 1 + rank + rand() % 100;

    double before = total(slabs[0]), start = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        Slab *from = &slabs[step % 2], *to = &slabs[!(step % 2)];
        MPI_Request requests[4];
        MPI_Irecv((*from)[0][0], 1, face, below, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv((*from)[0][THICK + 1], 1, face, above, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend((*from)[0][THICK], 1, face, above, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend((*from)[0][1], 1, face, below, 1, MPI_COMM_WORLD, &requests[3]);
        relax(*to, *from, 2, THICK - 1);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        relax(*to, *from, 1, 1);
        relax(*to, *from, THICK, THICK);
    }
    double drift = total(slabs[STEPS % 2]) / before - 1;
    if (!(drift * drift < 1e-18)) {
        fprintf(stderr, "rank %d: the sum has changed by %g of itself\n", rank, drift);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0) printf("halo_run_time %.4f s 0 0\n", MPI_Wtime() - start);
    MPI_Type_free(&face);
    MPI_Finalize();
}
