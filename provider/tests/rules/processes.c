/* What takes two processes, each with its own side a: injects, absences, deaths and shared cores. */
#include "rules.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

static int line;
static pid_t child;

static void tell(void) { CHECK(write(line, "", 1) == 1); }

/* Waits for the other's `tell`, with no call to the provider. */
static void hear(void) { CHECK(read(line, &(char){0}, 1) == 1); }

static bool has_told(void) { return poll(&(struct pollfd){line, POLLIN, 0}, 1, 0) == 1; }

/* Returns in both processes, and true in the child. */
static bool split(void) {
    int ends[2];
    char name[NAME];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    CHECK((child = fork()) >= 0);
    if (!child) prctl(PR_SET_PDEATHSIG, SIGKILL);
    line = ends[!child], close(ends[!!child]);
    create(&a), enable(&a);
    CHECK(write(line, a.name, NAME) == NAME && read(line, name, NAME) == NAME);
    meet(&a, name);
    return !child;
}

static void join(void) {
    int status;
    close_side(&a);
    if (!child) _Exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    close(line);
}

static void inject_number(int number, size_t len, uint64_t tag) {
    memcpy(out, &number, sizeof number);
    RETRY(fi_tinject(a.ep, out, len, OTHER, tag));
    memset(out, 0xff, sizeof number);
}

static void expect_number(int number, size_t len, uint64_t tag) {
    OK(trecv(&a, LARGE, tag, NULL, 0));
    CHECK(next(&a).len == len && !memcmp(in, &number, sizeof number));
    CHECK(!memcmp(in + sizeof number, out + sizeof number, len - sizeof number));
}

static size_t size_of(int number) { return number % 7 ? 8 : 8000; }

/* The receiver is slow to start, so the first contact is late and every ring fills. */
static void injects_arrive_with_no_later_call(void) {
    enum { COUNT = 5000 };
    if (split()) {
        for (int i = 0; i < COUNT; i++) inject_number(i, size_of(i), 1);
        hear();
    } else {
        for (int i = 0; i < COUNT; i++) {
            if (i % 2400 == 0) usleep(20000);
            expect_number(i, size_of(i), 1);
        }
        tell();
    }
    join();
}

/* More than the receiver's budget and the sender's copies together. */
static void last_inject_can_be_received_first(void) {
    enum { COUNT = 3500, LEN = 8000 };
    if (split()) {
        for (int i = 0; i < COUNT; i++) inject_number(i, LEN, 1);
        inject_number(COUNT, 8, 2);
    } else {
        expect_number(COUNT, 8, 2);
        for (int i = 0; i < COUNT; i++) expect_number(i, LEN, 1);
    }
    join();
}

static void injects_to_a_stopped_peer_are_refused_in_the_end(void) {
    int taken = 0;
    if (split()) {
        expect_number(0, 8, 2), tell(), raise(SIGSTOP);
        CHECK(read(line, &taken, sizeof taken) == sizeof taken);
        for (int i = 0; i < taken; i++) expect_number(i, 4000, 1);
    } else {
        inject_number(0, 8, 2);
        while (!has_told()) turn();
        CHECK(waitpid(child, NULL, WUNTRACED) == child);
        for (int refused = 0; refused < 10; turn()) {
            memcpy(out, &taken, sizeof taken);
            ssize_t result = fi_tinject(a.ep, out, 4000, OTHER, 1);
            CHECK((result == 0 || result == -FI_EAGAIN) && taken < 10000);
            result ? refused++ : taken++;
        }
        CHECK(write(line, &taken, sizeof taken) == sizeof taken && kill(child, SIGCONT) == 0);
        hear();
    }
    join();
}

static void delivery_complete_waits_for_the_peer(void) {
    if (split()) {
        expect_number(0, 8, 2), tell(), raise(SIGSTOP);
        while (!has_told()) turn();
    } else {
        inject_number(0, 8, 2);
        while (!has_told()) turn();
        CHECK(waitpid(child, NULL, WUNTRACED) == child);
        OK(tsend(&a, 8, 1, CONTEXT(1), FI_DELIVERY_COMPLETE));
        is_quiet(&a);
        OK(kill(child, SIGCONT));
        CHECK(next(&a).op_context == CONTEXT(1));
        hear(), tell();
    }
    join();
}

static void large_message_reaches_a_receiver_that_makes_no_call(void) {
    if (split()) {
        OK(trecv(&a, LARGE, 1, NULL, 0));
        tell(), hear();
        CHECK(next(&a).len == LARGE && !memcmp(in, out, LARGE));
    } else {
        hear();
        OK(tsend(&a, LARGE, 1, NULL, 0));
        next(&a), tell();
    }
    join();
}

static void death_fails_operations_and_says_who(void) {
    char text[256];
    if (split()) expect_number(0, 8, 1), tell(), pause();
    inject_number(0, 8, 1);
    while (!has_told()) turn();
    OK(trecv(&a, 8, 1, CONTEXT(1), 0) || tsend(&a, LARGE, 2, CONTEXT(1), 0));
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    for (int i = 0; i < 2; i++) {
        struct fi_cq_err_entry failure = next_failure(&a);
        CHECK(failure.err == FI_ECONNRESET && failure.op_context == CONTEXT(1));
        CHECK(strstr(fi_cq_strerror(a.cq, failure.prov_errno, failure.err_data, text, sizeof text), "is lost"));
    }
    CHECK(fi_inject(a.ep, out, 8, OTHER) == -FI_ECONNRESET);
    close(line);
}

static void close_discards_sends_that_have_no_receive(void) {
    if (split()) {
        expect_number(0, 8, 2), tell();
        while (!has_told()) turn();
    } else {
        OK(tsend(&a, LARGE, 1, NULL, 0));
        inject_number(0, 8, 2);
        while (!has_told()) turn();
        hear(), close_side(&a), tell();
    }
    join();
}

static atomic_bool has_computed;

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *compute(void *unused) {
    while (cpu_seconds() < 0.3) continue;
    has_computed = true;
    return unused;
}

/* Polls that never gave way would get as much of the core as the thread that computes. */
static void waits_leave_the_core_to_a_thread_that_computes(void) {
    cpu_set_t all, one = {0};
    pthread_t thread;
    create(&a), enable(&a);
    OK(sched_getaffinity(0, sizeof all, &all));
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof one, &one));
    /* Other load on the host can spoil a try. */
    for (int probes = 0, tries = 1; probes < 2; tries++) {
        double before = cpu_seconds();
        has_computed = false;
        pthread_create(&thread, NULL, compute, NULL);
        while (!has_computed) {
            struct fi_msg_tagged any = {.addr = SELF};
            if (probes) OK(fi_trecvmsg(a.ep, &any, FI_PEEK)), next_failure(&a);
            else turn();
        }
        pthread_join(thread, NULL);
        if (cpu_seconds() - before < 0.15) probes++, tries = 0;
        CHECK(tries < 5);
    }
    OK(sched_setaffinity(0, sizeof all, &all));
}

const struct test_case process_cases[] = {
    CASE(injects_arrive_with_no_later_call),
    CASE(last_inject_can_be_received_first),
    CASE(injects_to_a_stopped_peer_are_refused_in_the_end),
    CASE(delivery_complete_waits_for_the_peer),
    CASE(large_message_reaches_a_receiver_that_makes_no_call),
    CASE(death_fails_operations_and_says_who),
    CASE(close_discards_sends_that_have_no_receive),
    CASE(waits_leave_the_core_to_a_thread_that_computes),
    {0},
};
