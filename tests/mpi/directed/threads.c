/* MPI_THREAD_MULTIPLE: threads that block in the layer at the same time. */
#define _GNU_SOURCE
#include "check.h"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { THREADS = 3, TURNS = 20 };

struct worker {
    pthread_t thread;
    int number, bytes;
    char *out, *in;
};

static void run_workers(void *(*work)(void *), int bytes) {
    struct worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] =
            (struct worker){.number = i, .bytes = bytes, .out = blank(bytes), .in = blank(bytes)};
        CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(workers[i].thread, NULL));
}

static void *pass_around(void *argument) {
    struct worker *self = argument;
    int left = (rank + ranks - 1) % ranks, tag = self->number;
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Status status;
        fill(self->out, self->bytes, turn * THREADS + tag);
        MPI_Sendrecv(self->out, self->bytes, MPI_BYTE, (rank + 1) % ranks, tag, self->in,
                     self->bytes, MPI_BYTE, left, tag, comm, &status);
        CHECK(status_is(&status, left, tag, self->bytes));
        CHECK(holds(self->in, self->bytes, turn * THREADS + tag));
    }
    return NULL;
}

static void each_thread_keeps_its_own_order(int bytes) { run_workers(pass_around, bytes); }

static void *talk_to_thread_zero(void *argument) {
    struct worker *self = argument;
    for (int turn = 0; turn < TURNS; turn++) {
        if (self->number != 0) {
            fill(self->out, self->bytes, turn);
            MPI_Ssend(self->out, self->bytes, MPI_BYTE, rank, self->number, comm);
            continue;
        }
        for (int sender = 1; sender < THREADS; sender++) {
            MPI_Recv(self->in, self->bytes, MPI_BYTE, rank, sender, comm, MPI_STATUS_IGNORE);
            CHECK(holds(self->in, self->bytes, turn));
        }
    }
    return NULL;
}

static void blocked_thread_lets_the_others_in(int bytes) {
    run_workers(talk_to_thread_zero, bytes);
}

static atomic_int times_received[THREADS * TURNS];

static void *take_whatever_comes(void *argument) {
    struct worker *self = argument;
    for (int turn = 0; turn < TURNS; turn++) {
        int tag = turn * THREADS + self->number;
        MPI_Request request;
        MPI_Message message;
        MPI_Status status;
        fill(self->out, self->bytes, tag);
        MPI_Isend(self->out, self->bytes, MPI_BYTE, (rank + 1) % ranks, tag, comm, &request);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &message, &status);
        MPI_Mrecv(self->in, self->bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        CHECK(status.MPI_TAG < THREADS * TURNS && holds(self->in, self->bytes, status.MPI_TAG));
        times_received[status.MPI_TAG]++;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void matched_probes_give_each_message_to_one_thread(int bytes) {
    run_workers(take_whatever_comes, bytes);
    for (int tag = 0; tag < THREADS * TURNS; tag++)
        CHECK(atomic_exchange(&times_received[tag], 0) == 1);
}

enum { BY_RECV, BY_PROBE, BY_MPROBE, WAYS };
static MPI_Comm doomed;
static atomic_bool is_about_to_block;

static void *block_on_doomed(void *way) {
    MPI_Comm mine = doomed;
    MPI_Message message;
    MPI_Status status;
    char data[SMALL];
    is_about_to_block = true;
    if (*(int *)way == BY_RECV) MPI_Recv(data, SMALL, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, mine, &status);
    if (*(int *)way == BY_PROBE) MPI_Probe(0, MPI_ANY_TAG, mine, &status);
    if (*(int *)way == BY_MPROBE) {
        MPI_Mprobe(0, MPI_ANY_TAG, mine, &message, &status);
        MPI_Mrecv(data, SMALL, MPI_BYTE, &message, &status);
    }
    CHECK(status_is(&status, 0, 1, SMALL));
    return NULL;
}

static void blocked_call_outlives_its_communicator(void) {
    for (int way = 0; way < WAYS; way++) {
        pthread_t thread;
        MPI_Comm next;
        MPI_Comm_dup(comm, &doomed);
        if (rank == 0) {
            receive_pattern(SMALL, 1, 0, comm);
            send_pattern(SMALL, 1, 1, doomed);
        }
        if (rank == 1) {
            is_about_to_block = false;
            CHECK(!pthread_create(&thread, NULL, block_on_doomed, &way));
            /* Nothing tells that a call has begun, so the thread gets ample time for that. */
            for (int i = 0; i < 50; i += is_about_to_block) dawdle();
        }
        MPI_Comm_free(&doomed);
        if (rank != 1) continue;
        MPI_Comm_dup(MPI_COMM_SELF, &next);
        send_pattern(SMALL, 0, 2, next);
        send_pattern(SMALL, 0, 0, comm);
        CHECK(!pthread_join(thread, NULL));
        receive_pattern(SMALL, 0, 2, next);
        MPI_Comm_free(&next);
    }
}

static _Thread_local bool is_counted;
static atomic_int watchers;

/* Stands in for the C library's, in which a thread sleeps that watches the transports. */
int ppoll(struct pollfd *descriptors, nfds_t count, const struct timespec *timeout, const sigset_t *mask) {
    __typeof__(ppoll) *real = (__typeof__(ppoll) *)dlsym(RTLD_NEXT, "ppoll");
    watchers += is_counted;
    int result = real(descriptors, count, timeout, mask);
    watchers -= is_counted;
    return result;
}

static void *wait_to_be_released(void *argument) {
    int tag = (int)(size_t)argument;
    MPI_Request request;
    is_counted = true;
    if (tag % 3 == 0) MPI_Recv(NULL, 0, MPI_BYTE, rank, tag, comm, MPI_STATUS_IGNORE);
    else MPI_Irecv(NULL, 0, MPI_BYTE, rank, tag, comm, &request);
    if (tag % 3 == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (tag % 3 == 2) MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    return NULL;
}

static void one_of_many_waiting_threads_polls(void) {
    enum { WAITERS = 9, SAMPLES = 60 };
    pthread_t threads[WAITERS];
    for (size_t i = 0; i < WAITERS; i++) CHECK(!pthread_create(&threads[i], NULL, wait_to_be_released, (void *)i));
    int crowded = 0;
    for (int i = 0; i < SAMPLES; i++) usleep(5000), crowded += watchers > 2;
    CHECK(crowded < SAMPLES / 2);
    for (int i = 0; i < WAITERS; i++) {
        MPI_Send(NULL, 0, MPI_BYTE, rank, i, comm);
        CHECK(!pthread_join(threads[i], NULL));
    }
}

const struct test_case thread_cases[] = {
    SIZED(each_thread_keeps_its_own_order),
    SIZED(blocked_thread_lets_the_others_in),
    SIZED(matched_probes_give_each_message_to_one_thread),
    ONCE(blocked_call_outlives_its_communicator),
    ONCE(one_of_many_waiting_threads_polls),
    END,
};
