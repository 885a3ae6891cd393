/* Of the threads that have waited for a while, one polls. Each of the others sleeps until its own
 * operation ends, or until the poller leaves and it is next. */
#define _GNU_SOURCE
#include "request.h"

/* A sleeper then looks for itself: the poller may be held up, and a wake-up that crosses its going
 * to sleep is missed, so that ending an operation needs no fence. */
enum { LONGEST_SLEEP_NS = 10 * 1000 * 1000, NS_PER_SECOND = 1000 * 1000 * 1000 };

typedef struct tw_sleeper {
    const tw_operation *awaited;
    pthread_cond_t woken;
    struct tw_sleeper *next;
} tw_sleeper;

tw_sleeper *tw_sleepers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_poller;
/* How many of this thread's waits poll. A callback may wait within a wait. */
static __thread int polling;

static void set_link(tw_sleeper **link, tw_sleeper *to) { __atomic_store_n(link, to, __ATOMIC_SEQ_CST); }

static void sleep_for(const tw_operation *awaited, ompi_request_t *request) {
    tw_sleeper me = {awaited, PTHREAD_COND_INITIALIZER, tw_sleepers}, **link = &tw_sleepers;
    set_link(link, &me);
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += LONGEST_SLEEP_NS;
    until.tv_sec += until.tv_nsec / NS_PER_SECOND;
    until.tv_nsec %= NS_PER_SECOND;
    if (!tw_is_over(awaited, request)) pthread_cond_clockwait(&me.woken, &lock, CLOCK_MONOTONIC, &until);
    while (*link != &me) link = &(*link)->next;
    set_link(link, me.next);
    pthread_cond_destroy(&me.woken);
}

bool tw_poll_or_sleep(const tw_operation *awaited, ompi_request_t *request) {
    pthread_mutex_lock(&lock);
    if (has_poller && !polling) sleep_for(awaited, request);
    bool polls = !has_poller || polling;
    has_poller = true;
    polling += polls;
    pthread_mutex_unlock(&lock);
    return polls;
}

void tw_stop_polling(void) {
    if (--polling) return;
    pthread_mutex_lock(&lock);
    has_poller = false;
    /* The latest to fall asleep is likely to stay longest. */
    if (tw_sleepers) pthread_cond_signal(&tw_sleepers->woken);
    pthread_mutex_unlock(&lock);
}

void tw_wake_sleeper(const tw_operation *ended) {
    pthread_mutex_lock(&lock);
    for (tw_sleeper *it = tw_sleepers; it; it = it->next)
        if (it->awaited == ended) pthread_cond_signal(&it->woken);
    pthread_mutex_unlock(&lock);
}
