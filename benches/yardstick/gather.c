/* Usage: gather SIZE COUNT. Every other rank sends COUNT messages of SIZE bytes to rank 0, which
 * prints "start", and then "seconds S" once it has them all. Wrong data aborts the job. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int size = argc == 3 ? atoi(argv[1]) : 0, count = argc == 3 ? atoi(argv[2]) : 0, rank, ranks;
    if (size <= 0 || count <= 0) return fprintf(stderr, "usage: gather SIZE COUNT\n"), 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    size_t senders = ranks - 1, messages = rank ? (size_t)count : senders * count;
    size_t len = rank ? (size_t)size : messages * size;
    unsigned char *data = malloc(len);
    MPI_Request *requests = malloc(messages * sizeof(MPI_Request));
    if (!data || !requests) MPI_Abort(MPI_COMM_WORLD, 1);
    memset(data, rank, len);

    /* Connections are made before the clock starts. */
    if (rank) MPI_Ssend(0, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    for (int from = 1; !rank && from < ranks; from++)
        MPI_Recv(0, 0, MPI_BYTE, from, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; !rank && i < messages; i++)
        MPI_Irecv(data + i * size, size, MPI_BYTE, 1 + i % senders, 0, MPI_COMM_WORLD, &requests[i]);
    if (!rank) puts("start"), fflush(stdout);
    double start = MPI_Wtime();
    for (int to = 1; !rank && to < ranks; to++) MPI_Send(0, 0, MPI_BYTE, to, 2, MPI_COMM_WORLD);
    if (rank) MPI_Recv(0, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; rank && i < messages; i++) MPI_Isend(data, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
    if (!rank) printf("seconds %f\n", MPI_Wtime() - start), fflush(stdout);

    for (size_t i = 0; !rank && i < len; i++)
        if (data[i] != (unsigned char)(1 + i / size % senders)) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
