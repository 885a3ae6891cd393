/* Small MPI programs that hang, and some that are only slow: `scenes NAME`, with four ranks.
 * Each rank first writes its process's number to the file `pid.RANK`. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

enum { LAST = 3, LARGE = 8 << 20 };

static int rank, number;
static char large[LARGE], **arguments;

static void send_to(int to, int tag, MPI_Comm comm) { MPI_Send(&number, 1, MPI_INT, to, tag, comm); }

static int receive(int from, int tag, MPI_Comm comm) {
    int got;
    MPI_Recv(&got, 1, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE);
    return got;
}

static void sum(MPI_Comm comm) { MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, MPI_SUM, comm); }

/* Until there is a file `go`. */
static void compute(void) {
    while (access("go", F_OK)) usleep(10000);
}

static MPI_Comm reversed(const char *name) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, 0, -rank, &comm);
    MPI_Comm_set_name(comm, name);
    return comm;
}

static void wrong_tag(void) {
    if (rank == 1) MPI_Recv(large, LARGE, MPI_CHAR, LAST, 11, WORLD, MPI_STATUS_IGNORE);
    if (rank == LAST) MPI_Send(large, LARGE, MPI_CHAR, 1, 12, WORLD);
    MPI_Barrier(WORLD);
}

static void wrong_communicator(void) {
    MPI_Comm solver = reversed("solver");
    if (rank == LAST) send_to(0, 7, WORLD);
    if (rank == 0) receive(0, 7, solver);
    sum(solver);
}

static void hostile_name(void) { receive(MPI_ANY_SOURCE, MPI_ANY_TAG, reversed("\"\n\033[2J</text>&%s\xff")); }

static void head_to_head(void) {
    MPI_Send(large, LARGE, MPI_CHAR, rank ^ 2, 1, WORLD);
    MPI_Recv(large, LARGE, MPI_CHAR, rank ^ 2, 1, WORLD, MPI_STATUS_IGNORE);
}

static void synchronous_ring(void) {
    MPI_Ssend(&number, 1, MPI_INT, (rank + 1) & LAST, 1, WORLD);
    receive((rank - 1) & LAST, 1, WORLD);
}

static void sendrecv_ring(void) {
    int next = (rank + 1) & LAST;
    MPI_Sendrecv(&number, 1, MPI_INT, next, 1, large, 1, MPI_INT, next, 1, WORLD, MPI_STATUS_IGNORE);
}

static void skipped_collective(void) {
    if (rank != 2) sum(WORLD);
}

static void other_collective(void) {
    if (rank == 2) MPI_Barrier(WORLD);
    else sum(WORLD);
}

static void skipped_nonblocking(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank != 2) MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void skipped_dup(void) {
    MPI_Comm comm;
    if (rank != 2) MPI_Comm_dup(WORLD, &comm);
}

static void between_groups(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank / 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, (rank & 2) ^ 2, 9, &both);
    if (rank % 2) receive(1, 5, both);
    MPI_Barrier(half);
}

static void probe(void) {
    if (rank == LAST) send_to(0, 8, WORLD);
    if (rank == 0) MPI_Probe(LAST, 7, WORLD, MPI_STATUS_IGNORE);
}

static void test_loop(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == LAST) send_to(0, 8, WORLD);
    if (rank == 0) MPI_Irecv(&number, 1, MPI_INT, LAST, 7, WORLD, &request);
    for (int ended = 0; !ended;) MPI_Test(&request, &ended, MPI_STATUS_IGNORE);
}

/* Ranks 0 and 1 wait for each other and for the last, which is late. One message is enough to go on. */
static void wait_for_two(int needs_both) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int got[2], index;
    if (rank < 2) {
        MPI_Irecv(got, 1, MPI_INT, rank ^ 1, 1, WORLD, requests);
        MPI_Irecv(got + 1, 1, MPI_INT, LAST, 1, WORLD, requests + 1);
        if (needs_both) MPI_Waitall(2, requests, statuses);
        else MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        send_to(rank ^ 1, 1, WORLD);
        MPI_Waitall(2, requests, statuses);
    } else if (rank == LAST) {
        compute();
        send_to(0, 1, WORLD), send_to(1, 1, WORLD);
    }
}

static void wait_all(void) { wait_for_two(1); }
static void wait_any(void) { wait_for_two(0); }

static void late(void) {
    if (rank == LAST) compute();
    sum(WORLD);
}

/* No rank has talked to another. */
static void late_for_any_source(void) {
    if (rank == LAST) compute();
    else receive(MPI_ANY_SOURCE, 1, WORLD);
    if (rank > 0) send_to(rank - 1, 1, WORLD);
}

/* Rank 0 has a child, which is late, and which no rank has talked to. */
static void late_child(void) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        compute();
        send_to(0, 1, other);
        MPI_Comm_disconnect(&other);
    } else if (rank == 0) {
        MPI_Comm_spawn(arguments[0], arguments + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
        receive(MPI_ANY_SOURCE, 1, other);
        MPI_Comm_disconnect(&other);
    }
    MPI_Barrier(WORLD);
}

static void *receive_on_thread(void *tag) {
    receive(rank ^ 1, *(int *)tag, WORLD);
    return NULL;
}

static void *send_late(void *unused) {
    compute();
    send_to(rank ^ 1, 1, WORLD);
    return unused;
}

static void with_threads(void *(*second)(void *)) {
    pthread_t threads[2];
    pthread_create(threads, NULL, receive_on_thread, &(int){1});
    pthread_create(threads + 1, NULL, second, &(int){2});
    pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
}

static void threads_wait(void) { with_threads(receive_on_thread); }
static void threads_late(void) { with_threads(send_late); }

/* Checked traffic until there is a file `go`. The last rank takes its time. */
static void slow(void) {
    static int in[1 << 17], out[1 << 17];
    for (int round = 0, stops = 0; !stops; round++) {
        int count = 1 << round % 18, before = (rank - 1) & LAST;
        if (rank == LAST) usleep(20000);
        for (int i = 0; i < count; i++) out[i] = round + i + rank;
        MPI_Sendrecv(out, count, MPI_INT, (rank + 1) & LAST, 1, in, count, MPI_INT, before, 1, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            if (in[i] != round + i + before) abort();
        stops = rank == LAST && !access("go", F_OK);
        MPI_Bcast(&stops, 1, MPI_INT, LAST, WORLD);
    }
}

/* The last rank is rank 0 of the communicator, and ends with no word to its launcher's wrapper. */
static void dies(void) {
    MPI_Comm solver = reversed("solver");
    if (rank == LAST) compute(), _exit(0);
    sum(solver);
}

#define SCENES(X)                                                                                     \
    X(wrong_tag) X(wrong_communicator) X(hostile_name) X(head_to_head) X(synchronous_ring)            \
    X(sendrecv_ring) X(skipped_collective) X(other_collective) X(skipped_nonblocking) X(skipped_dup)  \
    X(between_groups) X(probe) X(test_loop) X(wait_all) X(wait_any) X(late) X(late_for_any_source)    \
    X(threads_wait) X(threads_late) X(slow) X(dies) X(late_child)

int main(int argc, char **argv) {
    void (*scene)(void) = NULL;
#define CHOOSE(name) if (argc == 2 && !strcmp(argv[1], #name)) scene = name;
    SCENES(CHOOSE)
    if (!scene) return 2;
    int level = strncmp(argv[1], "threads", 7) ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    arguments = argv;
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    char name[32];
    snprintf(name, sizeof name, "%s.%d", parent == MPI_COMM_NULL ? "pid" : "child", rank);
    FILE *file = fopen(name, "w");
    if (!file || fprintf(file, "%d\n", getpid()) < 0 || fclose(file)) return 2;
    scene();
    return MPI_Finalize();
}
