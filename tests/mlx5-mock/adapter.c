/* The adapter: in each process, a thread that looks at the doorbell records and at the mailbox. */
#include "mock.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { IDLE_US = 200, HELD_US = 20000 };

struct counts counts;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void adapter_lock(void) { pthread_mutex_lock(&lock); }
void adapter_unlock(void) { pthread_mutex_unlock(&lock); }

bool adapter_run(void) {
    bool busy = mailbox_run();
    for (struct qp *qp = all_qps; qp; qp = qp->next) {
        busy |= send_queue_run(qp);
        busy |= receive_queue_flush(qp);
    }
    for (struct cq *cq = all_cqs; cq; cq = cq->next) cq_notify(cq);
    return busy;
}

static bool run_locked(void) {
    adapter_lock();
    bool busy = adapter_run();
    adapter_unlock();
    return busy;
}

static void *adapter_thread(void *unused) {
    for (;;) {
        if (fabric->held) usleep(HELD_US);
        else if (!run_locked()) usleep(IDLE_US);
    }
    return unused;
}

void adapter_start(void) {
    if (fabric) return;
    fabric_join();
    /* The program's signals must go to its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, adapter_thread, NULL) != 0) die("cannot start the adapter's thread");
    pthread_setname_np(thread, "mlx5-mock");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Stops or resumes the threads of all processes, for a program that wants each run to be the same. */
EXPORT void mlx5_mock_hold(bool held) {
    if (fabric) fabric->held = held;
}

/* Does on the caller's thread all that this process's adapter can do now. */
EXPORT void mlx5_mock_run(void) {
    while (fabric && run_locked()) {}
}

/* This process's counts so far. The text lasts until the thread's next call. */
EXPORT const char *mlx5_mock_counts(void) {
    static _Thread_local char text[400];
    adapter_lock();
    snprintf(text, sizeof text,
             "wqes=%lu rc=%lu xrc=%lu ud=%lu sends=%lu writes=%lu reads=%lu inline=%lu dropped=%lu "
             "qps=%lu live_qps=%lu peak_qps=%lu abandoned_qps=%lu",
             counts.rc + counts.xrc + counts.ud, counts.rc, counts.xrc, counts.ud, counts.sends,
             counts.writes, counts.reads, counts.inlined, counts.dropped, counts.qps, counts.live_qps,
             counts.peak_qps, counts.abandoned_qps);
    adapter_unlock();
    return text;
}

__attribute__((destructor)) static void adapter_leave(void) {
    /* A forked child has the parent's state, but is not on the fabric. */
    if (!fabric || fabric->processes[this_process].pid != getpid()) return;
    /* Hardware would have sent the last requests at their doorbell. */
    run_locked();
    adapter_lock();
    fabric_leave();
    adapter_unlock();
    if (knobs.count) say(LOG_ALWAYS, "%s", mlx5_mock_counts());
}
