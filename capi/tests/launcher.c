/* A job under `tagwire run` in which the launcher is slow to give an address. */
#include "check.h"

#include <linux/sockios.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Rank 0 first names each other rank by the call with its number. */
enum { ADD_RANK = 1, SEND, START_SEND, RECV, START_RECV, PROBE, IPROBE, RANKS };
enum { ASK = 1, ANSWER, OTHER };

static void *name_the_rank(void *unused) {
    tagwire_completion sent;
    switch (b_at_a) {
    case ADD_RANK: OK(tagwire_add_rank(a, b_at_a)); break;
    case SEND: OK(tagwire_send(a, TO_B(.bits = OTHER))); break;
    case START_SEND: CHECK(tagwire_start_send(a, TO_B(.bits = OTHER, .token = 1), &sent) >= 0); break;
    case RECV: OK(tagwire_recv(a, FROM_B(.bits = ANSWER), NULL)); break;
    case START_RECV: OK(tagwire_start_recv(a, FROM_B(.bits = OTHER, .token = 2), NULL)); break;
    case PROBE: OK(tagwire_probe(a, b_at_a, ANSWER, 0, NULL, NULL)); break;
    case IPROBE: CHECK(tagwire_iprobe(a, b_at_a, OTHER, 0, NULL, NULL) == TAGWIRE_PENDING); break;
    }
    return unused;
}

static bool launcher_is_stopped(void) {
    char path[32], state;
    snprintf(path, sizeof path, "/proc/%d/stat", (int)getppid());
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

static bool request_is_unread(void) {
    int bytes;
    CHECK(ioctl(atoi(getenv("PMI_FD")), SIOCOUTQ, &bytes) == 0);
    return bytes > 0;
}

static void use_the_endpoint_while_another_thread_waits(void) {
    pthread_t thread;
    CHECK(kill(getppid(), SIGSTOP) == 0);
    while (!launcher_is_stopped()) sched_yield();
    CHECK(pthread_create(&thread, NULL, name_the_rank, NULL) == 0);
    while (!request_is_unread()) sched_yield();
    CHECK(tagwire_progress(a, NULL, 0) >= 0);
    CHECK(kill(getppid(), SIGCONT) == 0);
    OK(tagwire_send(a, TO_B(.bits = ASK)));
    CHECK(pthread_join(thread, NULL) == 0);
}

static void give_up(int signal) {
    kill(getppid(), SIGCONT);
    _exit(128 + signal);
}

void be_a_rank_of_a_slow_launcher(void) {
    uint32_t rank, size;
    signal(SIGALRM, give_up);
    alarm(120);
    OK(tagwire_join(TAGWIRE_ARGS(tagwire_options, .flags = TAGWIRE_THREADS), &a, &rank, &size));
    CHECK(size == RANKS);
    if (rank == 0) {
        for (b_at_a = 1; b_at_a < RANKS; b_at_a++) use_the_endpoint_while_another_thread_waits();
        for (b_at_a = 1; b_at_a < RANKS; b_at_a++) {
            if (b_at_a != RECV) OK(tagwire_recv(a, FROM_B(.bits = ANSWER), NULL));
            OK(tagwire_send(a, TO_B(.bits = ASK)));
        }
    } else {
        /* To name rank 0 would introduce this rank there. */
        OK(tagwire_recv(a, TAGWIRE_ARGS(tagwire_recv_args, .source = TAGWIRE_ANY_SOURCE, .bits = ASK), NULL));
        OK(tagwire_send(a, TO_B(.bits = ANSWER)));
        OK(tagwire_recv(a, FROM_B(.bits = ASK), NULL));
    }
    OK(tagwire_close(a));
}
