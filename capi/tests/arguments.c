/* Null pointers, bad values, and structs of other releases. */
#include "check.h"

#include <sys/uio.h>

#define NULL_IS_REFUSED(call, name) FAILS(call, ARGUMENT, "`" name "` is null")

static tagwire_request request;
static tagwire_completion completion;
static tagwire_waiter waiter;
static const uint8_t *address;
static size_t len;
static uint32_t peer;

static void null_endpoint_is_refused(void) {
    void *data = out;
    int descriptor;
    NULL_IS_REFUSED(tagwire_open(NULL, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_join(NULL, NULL, NULL, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_close(NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_address(NULL, &address, &len), "endpoint");
    NULL_IS_REFUSED(tagwire_add_peer(NULL, out, 1, &peer), "endpoint");
    NULL_IS_REFUSED(tagwire_add_rank(NULL, 0), "endpoint");
    NULL_IS_REFUSED(tagwire_send(NULL, TO_B(.len = 0)), "endpoint");
    NULL_IS_REFUSED(tagwire_isend(NULL, TO_B(.len = 0), &request), "endpoint");
    NULL_IS_REFUSED(tagwire_start_send(NULL, TO_B(.len = 0), &completion), "endpoint");
    NULL_IS_REFUSED(tagwire_recv(NULL, FROM_B(.bits = 0), NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_irecv(NULL, FROM_B(.bits = 0), &request), "endpoint");
    NULL_IS_REFUSED(tagwire_start_recv(NULL, FROM_B(.bits = 0), NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_cancel(NULL, 1), "endpoint");
    NULL_IS_REFUSED(tagwire_probe(NULL, 0, 0, 0, NULL, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_iprobe(NULL, 0, 0, 0, NULL, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_wait(NULL, &request, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_test(NULL, &request, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_wait_any(NULL, &request, 1, &len, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_wait_all(NULL, &request, 1, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_progress(NULL, &completion, 1), "endpoint");
    NULL_IS_REFUSED(tagwire_idle(NULL, &waiter, TAGWIRE_SLEEP_NEVER), "endpoint");
    NULL_IS_REFUSED(tagwire_descriptor(NULL, &descriptor), "endpoint");
    NULL_IS_REFUSED(tagwire_arm(NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_explain(NULL, &completion), "endpoint");
    NULL_IS_REFUSED(tagwire_alloc(NULL, 1, &data), "endpoint");
    NULL_IS_REFUSED(tagwire_get_stats(NULL, TAGWIRE_ARGS(tagwire_stats, .sent = 0)), "endpoint");
    NULL_IS_REFUSED(tagwire_group_join(NULL, 0, NULL), "endpoint");
    NULL_IS_REFUSED(tagwire_group_send(NULL, 0, TO_B(.len = 0)), "endpoint");
    NULL_IS_REFUSED(tagwire_group_leave(NULL, 0), "endpoint");
    NULL_IS_REFUSED(tagwire_get_group_stats(NULL, 0, NULL), "endpoint");
    CHECK(data == NULL);
}

static void other_null_pointers_are_refused(void) {
    tagwire_endpoint *none = a;
    tagwire_setting nameless = {NULL, "on"}, empty = {"report", NULL};
    tagwire_options options = {.size = sizeof options, .setting_count = 1};
    NULL_IS_REFUSED(tagwire_open(&options, &none), "settings");
    options.settings = &nameless;
    NULL_IS_REFUSED(tagwire_open(&options, &none), "name");
    options.settings = &empty;
    NULL_IS_REFUSED(tagwire_open(&options, &none), "value");
    CHECK(none == NULL);
    NULL_IS_REFUSED(tagwire_describe_settings(NULL, NULL, NULL), "show");
    NULL_IS_REFUSED(tagwire_address(a, NULL, &len), "address");
    NULL_IS_REFUSED(tagwire_address(a, &address, NULL), "len");
    NULL_IS_REFUSED(tagwire_add_peer(a, NULL, 1, &peer), "address");
    NULL_IS_REFUSED(tagwire_add_peer(a, out, 1, NULL), "peer");
    NULL_IS_REFUSED(tagwire_isend(a, TO_B(.len = 0), NULL), "request");
    NULL_IS_REFUSED(tagwire_irecv(a, FROM_B(.bits = 0), NULL), "request");
    NULL_IS_REFUSED(tagwire_wait(a, NULL, NULL), "request");
    NULL_IS_REFUSED(tagwire_test(a, NULL, NULL), "request");
    NULL_IS_REFUSED(tagwire_wait_any(a, NULL, 1, &len, NULL), "requests");
    NULL_IS_REFUSED(tagwire_wait_any(a, &request, 1, NULL, NULL), "index");
    NULL_IS_REFUSED(tagwire_wait_all(a, NULL, 1, NULL), "requests");
    NULL_IS_REFUSED(tagwire_progress(a, NULL, 1), "completions");
    NULL_IS_REFUSED(tagwire_idle(a, NULL, TAGWIRE_SLEEP_NEVER), "waiter");
    NULL_IS_REFUSED(tagwire_descriptor(a, NULL), "descriptor");
    NULL_IS_REFUSED(tagwire_explain(a, NULL), "completion");
    NULL_IS_REFUSED(tagwire_alloc(a, 1, NULL), "data");
    NULL_IS_REFUSED(tagwire_free(NULL), "data");
    NULL_IS_REFUSED(tagwire_get_stats(a, NULL), "stats");
    NULL_IS_REFUSED(tagwire_group_send(a, 0, NULL), "args");
    NULL_IS_REFUSED(tagwire_get_group_stats(a, 0, NULL), "stats");
}

/* Every call that takes these arguments refuses them, and starts nothing. */
#define SENDS_FAIL(args, error, text)                                 \
    do {                                                              \
        FAILS(tagwire_send(a, args), error, text);                    \
        FAILS(tagwire_isend(a, args, &request), error, text);         \
        FAILS(tagwire_start_send(a, args, NULL), error, text);        \
        FAILS(tagwire_start_send(a, args, &completion), error, text); \
        CHECK(!request && tagwire_progress(a, &completion, 1) == 0);  \
    } while (0)
#define RECEIVES_FAIL(args, error, text)                             \
    do {                                                             \
        FAILS(tagwire_recv(a, args, NULL), error, text);             \
        FAILS(tagwire_irecv(a, args, &request), error, text);        \
        FAILS(tagwire_start_recv(a, args, NULL), error, text);       \
        CHECK(!request && tagwire_progress(a, &completion, 1) == 0); \
    } while (0)

static int never_pack(void *context, size_t offset, uint8_t *to, size_t count) {
    (void)context, (void)offset, (void)to, (void)count;
    abort();
}

static void never_end(tagwire_endpoint *endpoint, const tagwire_completion *ended) {
    (void)endpoint, (void)ended;
    abort();
}

static void bad_sends_and_receives_start_nothing(void) {
    struct iovec hole = {NULL, 1}, endless[] = {{out, PTRDIFF_MAX}, {out, PTRDIFF_MAX}, {out, 9}};
    SENDS_FAIL(NULL, ARGUMENT, "`args` is null");
    SENDS_FAIL(TO_B(.len = 1), ARGUMENT, "`data` is null");
    SENDS_FAIL(TO_B(.data = out, .len = SIZE_MAX), ARGUMENT, "cannot have a length");
    SENDS_FAIL(TO_B(.flags = TAGWIRE_THREADS), UNSUPPORTED, "0x100");
    SENDS_FAIL(TO_B(.len = 1, .flags = TAGWIRE_IOVEC), ARGUMENT, "`data` is null");
    SENDS_FAIL(TO_B(.data = &hole, .len = 1, .flags = TAGWIRE_IOVEC), ARGUMENT, "`iov_base` is null");
    SENDS_FAIL(TO_B(.data = endless, .len = 3, .flags = TAGWIRE_IOVEC), ARGUMENT, "a length");
    SENDS_FAIL(TO_B(.pack = never_pack, .flags = TAGWIRE_IOVEC), ARGUMENT, "excludes");
    SENDS_FAIL(TAGWIRE_ARGS(tagwire_send_args, .peer = 2), NO_SUCH_PEER, "no peer 2");
    SENDS_FAIL(TAGWIRE_ARGS(tagwire_send_args, .peer = TAGWIRE_ANY_SOURCE), NO_SUCH_PEER, "no peer");
    RECEIVES_FAIL(NULL, ARGUMENT, "`args` is null");
    RECEIVES_FAIL(FROM_B(.capacity = 1), ARGUMENT, "`data` is null");
    RECEIVES_FAIL(FROM_B(.data = in, .capacity = SIZE_MAX), ARGUMENT, "cannot have a length");
    RECEIVES_FAIL(FROM_B(.flags = TAGWIRE_SYNCHRONOUS), UNSUPPORTED, "0x2");
    RECEIVES_FAIL(FROM_B(.data = &hole, .capacity = 1, .flags = TAGWIRE_IOVEC), ARGUMENT, "iov_base");
    RECEIVES_FAIL(FROM_B(.claim = 12345), STALE, "claim");
    RECEIVES_FAIL(TAGWIRE_ARGS(tagwire_recv_args, .source = 2), NO_SUCH_PEER, "no peer 2");
    FAILS(tagwire_send(a, TO_B(.callback = never_end)), ARGUMENT, "`callback`");
    FAILS(tagwire_isend(a, TO_B(.callback = never_end), &request), ARGUMENT, "`callback`");
    FAILS(tagwire_recv(a, FROM_B(.callback = never_end), NULL), ARGUMENT, "`callback`");
    FAILS(tagwire_irecv(a, FROM_B(.callback = never_end), &request), ARGUMENT, "`callback`");

    tagwire_stats stats = {.size = sizeof stats};
    OK(tagwire_get_stats(a, &stats));
    CHECK(stats.sent == 0);
}

static void bad_values_are_refused(void) {
    tagwire_endpoint *none;
    FAILS(tagwire_open(TAGWIRE_ARGS(tagwire_options, .flags = 1), &none), UNSUPPORTED, "0x1");
    FAILS(tagwire_add_peer(a, out, 100, &peer), ADDRESS, "not a usable tagwire address");
    FAILS(tagwire_add_peer(a, NULL, 0, &peer), ADDRESS, "not a usable tagwire address");
    FAILS(tagwire_add_rank(a, 0), ARGUMENT, "tagwire_join");
    FAILS(tagwire_probe(a, 2, 0, 0, NULL, NULL), NO_SUCH_PEER, "no peer 2");
    FAILS(tagwire_iprobe(a, 2, 0, 0, NULL, NULL), NO_SUCH_PEER, "no peer 2");
    FAILS(tagwire_progress(a, &completion, -1), ARGUMENT, "negative");
    FAILS(tagwire_idle(a, &waiter, 3), ARGUMENT, "`sleep`");
    FAILS(tagwire_group_join(a, 65536, NULL), ARGUMENT, "no group 65536");
    FAILS(tagwire_group_send(a, 0, TO_B(.flags = TAGWIRE_SYNCHRONOUS)), UNSUPPORTED, "0x2");
}

static void stale_requests_and_tickets_are_refused(void) {
    tagwire_request both[2];
    OK(tagwire_isend(a, TO_B(.len = 0), &request));
    both[1] = request;
    OK(tagwire_wait(a, &request, NULL));
    /* It has the first one's slot. */
    OK(tagwire_irecv(a, FROM_B(.bits = 0), &both[0]));
    const uint64_t stale[] = {both[1], 0, 99, UINT64_MAX};
    for (size_t i = 0; i < LENGTH(stale); i++) {
        both[1] = stale[i];
        FAILS(tagwire_wait(a, &both[1], NULL), STALE, "request");
        FAILS(tagwire_test(a, &both[1], NULL), STALE, "request");
        FAILS(tagwire_cancel(a, both[1]), STALE, "no receive");
        if (!both[1]) continue;
        FAILS(tagwire_wait_any(a, both, 2, &len, NULL), STALE, "request");
        FAILS(tagwire_wait_all(a, both, 2, NULL), STALE, "request");
    }
    CHECK(tagwire_test(a, &both[0], NULL) == TAGWIRE_PENDING);
}

static void forged_completions_are_refused(void) {
    const tagwire_completion forged[] = {
        {.outcome = TAGWIRE_SENDER_FAILED + 1},
        {.outcome = UINT32_MAX},
        {.outcome = TAGWIRE_PEER_LOST, .peer = b_at_a},
        {.outcome = TAGWIRE_PEER_LOST, .peer = 2},
        {.outcome = TAGWIRE_DECLINED, .peer = UINT32_MAX},
        {.outcome = TAGWIRE_DONE, .peer = 2},
    };
    for (size_t i = 0; i < LENGTH(forged); i++)
        FAILS(tagwire_explain(a, &forged[i]), ARGUMENT, "no such completion");
}

/* A copy that says it has `size` bytes, and has no more, so that valgrind sees any other access. */
static void *resized(const void *whole, size_t whole_size, size_t size) {
    size_t *copy = calloc(1, size);
    memcpy(copy, whole, size < whole_size ? size : whole_size);
    *copy = size;
    return copy;
}

#define RESIZED(pointer, size) resized(pointer, sizeof *(pointer), size)

static void shorter_struct_of_an_older_caller_lacks_only_its_last_fields(void) {
    tagwire_endpoint *other;
    tagwire_options *options = RESIZED(TAGWIRE_ARGS(tagwire_options, .setting_count = 1),
                                       offsetof(tagwire_options, settings));
    OK(tagwire_open(options, &other));
    OK(tagwire_close(other));

    tagwire_send_args *send = RESIZED(TO_B(.data = out, .len = SMALL, .word = 3, .token = 9),
                                      offsetof(tagwire_send_args, token));
    tagwire_recv_args *receive = RESIZED(FROM_A(.data = in, .capacity = SMALL, .token = 9, .claim = 1),
                                         offsetof(tagwire_recv_args, claim));
    OK(tagwire_start_send(a, send, &completion));
    CHECK(completion.token == 0);
    OK(tagwire_start_recv(b, receive, NULL));
    completion = next_completion(b);
    CHECK(completion.token == 9 && completion.word == 3 && arrived(SMALL));

    size_t size = offsetof(tagwire_stats, received);
    tagwire_stats *stats = memset(malloc(sizeof *stats), 0xff, sizeof *stats);
    stats->size = size;
    OK(tagwire_get_stats(a, stats));
    CHECK(stats->size == size && stats->sent_bytes == SMALL && stats->received == UINT64_MAX);
    free(options), free(send), free(receive), free(stats);
}

static void longer_struct_of_a_newer_caller_is_taken_unless_it_uses_the_rest(void) {
    tagwire_endpoint *other;
    tagwire_options *options = RESIZED(TAGWIRE_ARGS(tagwire_options, .flags = 0), sizeof *options + 16);
    tagwire_send_args *send = RESIZED(TO_B(.data = out, .len = SMALL), sizeof *send + 16);
    tagwire_recv_args *receive = RESIZED(FROM_A(.data = in, .capacity = SMALL), sizeof *receive + 16);
    OK(tagwire_open(options, &other));
    OK(tagwire_close(other));
    OK(tagwire_send(a, send));
    OK(tagwire_recv(b, receive, NULL));
    CHECK(arrived(SMALL));

    ((char *)(options + 1))[0] = ((char *)(send + 1))[15] = ((char *)(receive + 1))[8] = 1;
    FAILS(tagwire_open(options, &other), UNSUPPORTED, "a field of tagwire_options");
    SENDS_FAIL(send, UNSUPPORTED, "a field of tagwire_send_args");
    RECEIVES_FAIL(receive, UNSUPPORTED, "a field of tagwire_recv_args");
    free(options), free(send), free(receive);

    struct {
        tagwire_stats known;
        uint64_t newer;
    } stats = {{.size = sizeof stats}, 7};
    OK(tagwire_get_stats(a, &stats.known));
    CHECK(stats.known.size == sizeof stats.known && stats.known.sent == 1 && stats.newer == 0);
}

static void size_that_no_release_has_is_refused(void) {
    const size_t sizes[] = {0, sizeof(void *), 57, SIZE_MAX - 7};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        tagwire_endpoint *none;
        size_t size = sizes[i];
        FAILS(tagwire_open(&(tagwire_options){.size = size}, &none), ARGUMENT, "sizeof(tagwire_options)");
        SENDS_FAIL(&(tagwire_send_args){.size = size}, ARGUMENT, "sizeof(tagwire_send_args)");
        RECEIVES_FAIL(&(tagwire_recv_args){.size = size}, ARGUMENT, "sizeof(tagwire_recv_args)");
        FAILS(tagwire_get_stats(a, &(tagwire_stats){.size = size}), ARGUMENT, "sizeof(tagwire_stats)");
    }
}

const struct test_case argument_cases[] = {
    CASE(null_endpoint_is_refused),
    CASE(other_null_pointers_are_refused),
    CASE(bad_sends_and_receives_start_nothing),
    CASE(bad_values_are_refused),
    CASE(stale_requests_and_tickets_are_refused),
    CASE(forged_completions_are_refused),
    CASE(shorter_struct_of_an_older_caller_lacks_only_its_last_fields),
    CASE(longer_struct_of_a_newer_caller_is_taken_unless_it_uses_the_rest),
    CASE(size_that_no_release_has_is_refused),
    END,
};
