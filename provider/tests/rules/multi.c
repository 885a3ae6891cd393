/* Multi-receive buffers, on side b. */
#include "rules.h"

static void post(size_t at, size_t len, fi_addr_t source, void *context) {
    struct iovec room = {in + at, len};
    struct fi_msg msg = {&room, NULL, 1, source, context, 0};
    OK(fi_recvmsg(b.ep, &msg, FI_MULTI_RECV));
}

static void start(size_t least) {
    size_t set = 0, len = sizeof set;
    open_both();
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    CHECK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &set, &len) == 0 && set == least);
}

static void send_bytes(size_t len) { OK(fi_send(a.ep, out, len, NULL, OTHER, NULL)); }

static void expect(int context, size_t at, size_t len, uint64_t flags) {
    struct fi_cq_tagged_entry got = next(&b);
    CHECK(got.op_context == CONTEXT(context) && got.flags == (FI_RECV | FI_MSG | flags));
    CHECK(got.buf == in + at && got.len == len && !memcmp(in + at, out, len));
}

static void messages_are_packed_in_order_until_too_little_is_left(void) {
    start(100);
    send_bytes(300000), send_bytes(7);
    is_quiet(&b);
    post(0, 300200, FI_ADDR_UNSPEC, CONTEXT(1));
    OK(fi_recv(b.ep, in + 400000, 50, NULL, OTHER, CONTEXT(2)));
    post(500000, 1000, FI_ADDR_UNSPEC, CONTEXT(3));
    send_bytes(93), send_bytes(1), send_bytes(20), send_bytes(30);
    expect(1, 0, 300000, 0), expect(1, 300000, 7, 0), expect(1, 300007, 93, 0);
    expect(1, 300100, 1, FI_MULTI_RECV);
    struct fi_cq_tagged_entry single = next(&b);
    CHECK(single.op_context == CONTEXT(2) && single.len == 20 && !memcmp(in + 400000, out, 20));
    expect(3, 500000, 30, 0);
}

static void message_that_does_not_fit_takes_the_next_buffer_or_is_cut(void) {
    start(1);
    post(0, 100, FI_ADDR_UNSPEC, CONTEXT(1)), post(100, 100, FI_ADDR_UNSPEC, CONTEXT(2));
    post(200, 100, FI_ADDR_UNSPEC, CONTEXT(3));
    send_bytes(60), send_bytes(100), send_bytes(101);
    expect(1, 0, 60, 0);
    struct fi_cq_tagged_entry release = next(&b);
    CHECK(release.op_context == CONTEXT(1) && release.flags == FI_MULTI_RECV);
    expect(2, 100, 100, FI_MULTI_RECV);
    struct fi_cq_err_entry cut = next_failure(&b);
    CHECK(cut.err == FI_ETRUNC && cut.olen == 1 && cut.flags & FI_MULTI_RECV && in[300] == 0);
}

static void release_is_told_even_if_completions_are_not(void) {
    bind_flags = FI_SELECTIVE_COMPLETION;
    start(10);
    post(0, 25, FI_ADDR_UNSPEC, CONTEXT(1));
    send_bytes(10), send_bytes(10);
    expect(1, 10, 10, FI_MULTI_RECV);
}

static void buffers_keep_to_their_source_and_can_be_cancelled(void) {
    start(1);
    post(0, 100, SELF, CONTEXT(1)), post(100, 100, OTHER, CONTEXT(2));
    OK(fi_recv(b.ep, in, 1, NULL, SELF, CONTEXT(3)));
    RETRY(fi_tinject(a.ep, out, 5, OTHER, 0));
    send_bytes(10);
    expect(2, 100, 10, 0);
    for (int context = 3; context > 0; context--) {
        OK(fi_cancel(&b.ep->fid, CONTEXT(context)));
        struct fi_cq_err_entry failure = next_failure(&b);
        CHECK(failure.err == FI_ECANCELED && failure.op_context == CONTEXT(context));
    }
    send_bytes(10);
    is_quiet(&b);
}

const struct test_case multi_cases[] = {
    CASE(messages_are_packed_in_order_until_too_little_is_left),
    CASE(message_that_does_not_fit_takes_the_next_buffer_or_is_cut),
    CASE(release_is_told_even_if_completions_are_not),
    CASE(buffers_keep_to_their_source_and_can_be_cancelled),
    {0},
};
