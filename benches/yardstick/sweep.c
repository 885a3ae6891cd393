/* Time per message for every size from 0 to 16 MiB that is a power of two or next to one.
 * Usage: sweep pingpong|exchange|stream|fresh_pingpong|fresh_exchange, on two ranks.
 * An exchange goes both ways at once. "fresh" rewrites the buffer before each send and reads it
 * after each receive, as an application does. The lines are those of p2p.c. */
#define _GNU_SOURCE
#include "distance.h"
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { LARGEST = 16 << 20, LINE = 64, WINDOW = 16 };

static int rank, peer, fresh;
static unsigned char *out, *in, stamp;

static void write_out(int len) {
    if (fresh) memset(out, ++stamp, len);
}

/* Both ranks have written as many messages, but for the one that a ping-pong's second rank owes. */
static void read_in(int len, int ahead) {
    unsigned char wrong = 0, wanted = stamp + ahead;
    for (int at = 0; fresh && at < len; at += LINE) wrong |= in[at] ^ wanted;
    if (wrong) MPI_Abort(WORLD, 1);
}

/* Each of these moves some messages, and says how many of them went one after another. */
static int pingpong(int len) {
    for (int leg = 0; leg < 2; leg++) {
        if (leg == rank) {
            write_out(len);
            MPI_Send(out, len, MPI_BYTE, peer, 1, WORLD);
        } else {
            MPI_Recv(in, len, MPI_BYTE, peer, 1, WORLD, MPI_STATUS_IGNORE);
            read_in(len, rank);
        }
    }
    return 2;
}

static int exchange(int len) {
    write_out(len);
    MPI_Sendrecv(out, len, MPI_BYTE, peer, 1, in, len, MPI_BYTE, peer, 1, WORLD, MPI_STATUS_IGNORE);
    read_in(len, 0);
    return 1;
}

static int stream(int len) {
    MPI_Request requests[WINDOW];
    int window = len < LARGEST / WINDOW ? WINDOW : 2;
    for (int i = 0; i < window; i++) {
        if (rank == 0) MPI_Isend(out, len, MPI_BYTE, peer, 1, WORLD, &requests[i]);
        else MPI_Irecv(in, len, MPI_BYTE, peer, 1, WORLD, &requests[i]);
    }
    MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) MPI_Recv(0, 0, MPI_BYTE, peer, 2, WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(0, 0, MPI_BYTE, peer, 2, WORLD);
    return window;
}

/* Seconds per message in the best of a few short runs, since the host's noise only ever adds. */
static double measure(int (*move)(int), int len) {
    int messages = 2 + (int)(1000 / (0.4 + len / 6000.0));
    double best = 1e9;
    for (int run = 0; run < 4; run++) {
        MPI_Barrier(WORLD);
        int moved = 0;
        double start = MPI_Wtime();
        while (moved < messages) moved += move(len);
        double each = (MPI_Wtime() - start) / moved;
        if (run > 0 && each < best) best = each;
    }
    return best;
}

static Probe *share_probe(void) {
    char name[32];
    snprintf(name, sizeof name, "/sweep-probe-%d", getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, WORLD);
    int fd = shm_open(name, O_RDWR | O_CREAT, 0600);
    if (fd < 0 || ftruncate(fd, sizeof(Probe)) != 0) MPI_Abort(WORLD, 1);
    MPI_Barrier(WORLD);
    if (rank == 0) shm_unlink(name);
    return mmap(0, sizeof(Probe), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

int main(int argc, char **argv) {
    const char *name = argc == 2 ? argv[1] : "";
    fresh = strncmp(name, "fresh_", 6) == 0;
    int (*move)(int) = !strcmp(name + 6 * fresh, "pingpong")   ? pingpong
                       : !strcmp(name + 6 * fresh, "exchange") ? exchange
                       : !strcmp(name, "stream")               ? stream
                                                               : NULL;
    if (!move) return fprintf(stderr, "usage: sweep [fresh_]pingpong|[fresh_]exchange|stream\n"), 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    peer = !rank;
    out = memset(aligned_alloc(4096, LARGEST), 1, LARGEST);
    in = memset(aligned_alloc(4096, LARGEST), 1, LARGEST);
    Probe *probe = share_probe();
    double after = distance_ns(probe, rank);
    for (int power = 1, last = -1; power <= LARGEST; power *= 2) {
        double before = after, times[3];
        int first = last + 1 > power - 1 ? last + 1 : power - 1;
        last = power < LARGEST ? power + 1 : power;
        for (int len = first; len <= last; len++) times[len - first] = measure(move, len);
        after = distance_ns(probe, rank);
        for (int len = first; rank == 0 && len <= last; len++)
            printf("%s_%d %.4f us %.0f %.0f\n", name, len, times[len - first] * 1e6, before, after);
    }
    MPI_Finalize();
}
