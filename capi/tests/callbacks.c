/* Completion, pack and unpack callbacks, and what each may call. */
#include "check.h"

#include <pthread.h>

enum { CHAIN = 200, THREADS = 3 };

static int calls;
static tagwire_completion last;

static void note(tagwire_endpoint *endpoint, const tagwire_completion *completion) {
    CHECK(endpoint == a);
    calls++, last = *completion;
}

static void run_until(int count) {
    for (tagwire_waiter waiter = {{0}};; tagwire_idle(a, &waiter, TAGWIRE_SLEEP_SOUNDLY)) {
        tagwire_completion none;
        CHECK(tagwire_progress(a, &none, 1) == 0);
        if (calls >= count) break;
    }
    CHECK(calls == count);
    calls = 0;
}

static void callback_runs_once_and_never_within_its_start(void) {
    CHECK(tagwire_start_send(a, TO_B(.token = 4, .callback = note), NULL) == TAGWIRE_PENDING);
    CHECK(calls == 0);
    run_until(1);
    CHECK(last.token == 4 && last.peer == b_at_a);

    tagwire_completion at_once;
    OK(tagwire_start_send(a, TO_B(.token = 5, .callback = note), &at_once));
    CHECK(at_once.token == 5);
    run_until(0);

    uint64_t ticket;
    OK(tagwire_start_recv(a, FROM_B(.token = 6, .callback = note), &ticket));
    FAILS(tagwire_wait(a, &ticket, NULL), STALE, "not from tagwire_isend");
    OK(tagwire_cancel(a, ticket));
    CHECK(calls == 0);
    run_until(1);
    CHECK(last.token == 6 && last.outcome == TAGWIRE_CANCELLED);
}

static void blocking_call_runs_callbacks(void) {
    tagwire_request send;
    OK(tagwire_start_recv(a, FROM_B(.data = in, .capacity = SMALL, .callback = note), NULL));
    OK(tagwire_isend(b, TO_A(.data = out, .len = SMALL), &send));
    OK(tagwire_send(b, TO_A(.bits = 1)));
    OK(tagwire_recv(a, FROM_B(.bits = 1), NULL));
    CHECK(calls == 1 && arrived(SMALL));
    calls = 0;
}

static void send_next(tagwire_endpoint *endpoint, const tagwire_completion *completion) {
    static bool inside;
    CHECK(!inside && completion->token == (uint64_t)calls);
    inside = true;
    if (++calls < CHAIN) {
        tagwire_send_args *next = TO_B(.token = calls, .callback = send_next);
        CHECK(tagwire_start_send(endpoint, next, NULL) == TAGWIRE_PENDING);
    }
    CHECK(tagwire_progress(endpoint, NULL, 0) == 0);
    inside = false;
}

static void callback_starts_the_next_and_none_nests(void) {
    CHECK(tagwire_start_send(a, TO_B(.callback = send_next), NULL) == TAGWIRE_PENDING);
    CHECK(tagwire_progress(a, NULL, 0) == 0 && calls == 1);
    run_until(CHAIN);
    for (int i = 0; i < CHAIN; i++) OK(tagwire_recv(b, FROM_A(.bits = 0), NULL));
}

static void try_to_wait(tagwire_endpoint *endpoint, const tagwire_completion *completion) {
    tagwire_request request;
    size_t index;
    OK(tagwire_irecv(endpoint, FROM_B(.bits = 9), &request));
    FAILS(tagwire_wait(endpoint, &request, NULL), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_wait_any(endpoint, &request, 1, &index, NULL), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_wait_all(endpoint, &request, 1, NULL), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_send(endpoint, TO_B(.bits = 9)), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_recv(endpoint, FROM_B(.bits = 9), NULL), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_probe(endpoint, b_at_a, 9, 0, NULL, NULL), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_group_join(endpoint, 1, NULL), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_group_send(endpoint, 1, TO_B(.bits = 9)), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_close(endpoint), IN_CALLBACK, "cannot wait");
    FAILS(tagwire_close(b), IN_CALLBACK, "cannot wait");
    tagwire_endpoint *job;
    FAILS(tagwire_join(NULL, &job, NULL, NULL), IN_CALLBACK, "cannot wait");
    int paused;
    tagwire_waiter waiter = {{0}};
    while ((paused = tagwire_idle(endpoint, &waiter, TAGWIRE_SLEEP_SOUNDLY)) == 0) {}
    FAILS(paused, IN_CALLBACK, "cannot wait");
    CHECK(tagwire_iprobe(endpoint, b_at_a, 9, 0, NULL, NULL) == TAGWIRE_PENDING);
    OK(tagwire_cancel(endpoint, request));
    FAILS(tagwire_test(endpoint, &request, NULL), CANCELLED, "cancelled");
    note(endpoint, completion);
}

static void callback_may_not_wait_or_close(void) {
    CHECK(tagwire_start_send(a, TO_B(.callback = try_to_wait), NULL) == TAGWIRE_PENDING);
    run_until(1);
}

static void see_the_close(tagwire_endpoint *endpoint, const tagwire_completion *completion) {
    FAILS(tagwire_explain(endpoint, completion), CANCELLED, "cancelled");
    FAILS(tagwire_start_recv(endpoint, FROM_B(.bits = 0), NULL), CLOSED, "closed");
    FAILS(tagwire_close(endpoint), IN_CALLBACK, "cannot wait");
    OK(tagwire_get_stats(endpoint, TAGWIRE_ARGS(tagwire_stats, .sent = 0)));
    note(endpoint, completion);
}

static void close_runs_the_callbacks_that_are_left(void) {
    for (int i = 0; i < 2; i++) OK(tagwire_start_recv(a, FROM_B(.callback = see_the_close), NULL));
    OK(tagwire_close(a));
    CHECK(calls == 2);
    a = NULL, calls = 0;
}

/* Each context is how far its callback has come. */
static int pack(void *done, size_t offset, uint8_t *to, size_t len) {
    CHECK(offset == *(size_t *)done);
    memcpy(to, out + offset, len);
    *(size_t *)done += len;
    return 0;
}

static int unpack(void *done, size_t offset, const uint8_t *from, size_t len) {
    CHECK(offset == *(size_t *)done);
    memcpy(in + offset, from, len);
    *(size_t *)done += len;
    return 0;
}

static void pack_and_unpack_see_every_byte_in_order(void) {
    for (size_t len = SMALL; len <= LARGE; len += LARGE - SMALL) {
        size_t packed = 0, unpacked = 0;
        tagwire_request receive;
        OK(tagwire_irecv(b, FROM_A(.data = &unpacked, .capacity = LARGE, .unpack = unpack), &receive));
        OK(tagwire_send(a, TO_B(.data = &packed, .len = len, .pack = pack)));
        OK(tagwire_wait(b, &receive, NULL));
        CHECK(packed == len && unpacked == len && arrived(len));
    }
}

static int pack_only_the_start(void *unused, size_t offset, uint8_t *to, size_t len) {
    (void)unused;
    memset(to, 1, len);
    return offset + len > LARGE / 2;
}

static int unpack_nothing(void *unused, size_t offset, const uint8_t *from, size_t len) {
    (void)unused, (void)offset, (void)from, (void)len;
    return -1;
}

static void failing_pack_or_unpack_fails_its_message(void) {
    tagwire_request receive;
    OK(tagwire_irecv(b, FROM_A(.data = in, .capacity = LARGE), &receive));
    FAILS(tagwire_send(a, TO_B(.len = LARGE, .pack = pack_only_the_start)), CALLBACK_FAILED, "pack");
    FAILS(tagwire_wait(b, &receive, NULL), SENDER_FAILED, "could not pack");
    OK(tagwire_send(b, TO_A(.data = out, .len = SMALL)));
    FAILS(tagwire_recv(a, FROM_B(.capacity = SMALL, .unpack = unpack_nothing), NULL),
          CALLBACK_FAILED, "unpack");
}

static int pack_and_call(void *done, size_t offset, uint8_t *to, size_t len) {
    tagwire_completion completion;
    FAILS(tagwire_progress(a, &completion, 1), IN_CALLBACK, "pack or unpack");
    FAILS(tagwire_start_send(a, TO_B(.bits = 9), &completion), IN_CALLBACK, "pack or unpack");
    FAILS(tagwire_close(a), IN_CALLBACK, "pack or unpack");
    return pack(done, offset, to, len);
}

static void pack_callback_is_refused_by_its_endpoint(void) {
    size_t packed = 0;
    OK(tagwire_send(a, TO_B(.data = &packed, .len = SMALL, .pack = pack_and_call)));
    OK(tagwire_recv(b, FROM_A(.data = in, .capacity = SMALL), NULL));
    CHECK(arrived(SMALL));
}

static tagwire_endpoint *shared;

static void raise_flag(tagwire_endpoint *endpoint, const tagwire_completion *completion) {
    OK(tagwire_explain(endpoint, completion));
    __atomic_store_n((bool *)(uintptr_t)completion->token, true, __ATOMIC_RELEASE);
}

/* Talks to its own endpoint, whose other threads run its callbacks as often as it does. */
static void *converse(void *bits) {
    for (uint32_t round = 0; round < CHAIN; round++) {
        bool flag = false;
        uint32_t got;
        OK(tagwire_start_recv(shared, TAGWIRE_ARGS(tagwire_recv_args, .bits = (uintptr_t)bits,
            .data = &got, .capacity = 4, .token = (uintptr_t)&flag, .callback = raise_flag), NULL));
        OK(tagwire_send(shared, TAGWIRE_ARGS(tagwire_send_args, .bits = (uintptr_t)bits,
            .data = &round, .len = 4, .flags = round % 2 ? TAGWIRE_SYNCHRONOUS : 0)));
        for (tagwire_waiter waiter = {{0}};; tagwire_idle(shared, &waiter, TAGWIRE_SLEEP_SOUNDLY)) {
            CHECK(tagwire_progress(shared, NULL, 0) == 0);
            if (__atomic_load_n(&flag, __ATOMIC_ACQUIRE)) break;
        }
        CHECK(got == round);
    }
    return NULL;
}

static void threads_run_each_others_callbacks(void) {
    pthread_t threads[THREADS];
    OK(tagwire_open(TAGWIRE_ARGS(tagwire_options, .flags = TAGWIRE_THREADS), &shared));
    CHECK(meet(shared, shared) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, converse, &out[i]));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    OK(tagwire_close(shared));
}

const struct test_case callback_cases[] = {
    CASE(callback_runs_once_and_never_within_its_start),
    CASE(blocking_call_runs_callbacks),
    CASE(callback_starts_the_next_and_none_nests),
    CASE(callback_may_not_wait_or_close),
    CASE(close_runs_the_callbacks_that_are_left),
    CASE(pack_and_unpack_see_every_byte_in_order),
    CASE(failing_pack_or_unpack_fails_its_message),
    CASE(pack_callback_is_refused_by_its_endpoint),
    CASE(threads_run_each_others_callbacks),
    END,
};
