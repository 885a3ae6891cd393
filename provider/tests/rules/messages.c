/* Sends and receives, from side a to side b. */
#include "rules.h"

static const size_t sizes[] = {0, 8, 48, 49, 3000, 40000, LARGE};
#define EACH_SIZE for (size_t nth = 0, len; nth < LENGTH(sizes) && (len = sizes[nth], true); nth++)

/* Checks and clears what has been received. */
static void has_come(size_t len) {
    CHECK(!memcmp(in, out, len) && (len == LARGE || in[len] == 0));
    memset(in, 0, len);
}

static struct fi_cq_tagged_entry peek(uint64_t tag, void *context, uint64_t flags) {
    for (struct fi_cq_tagged_entry entry;; turn()) {
        OK(trecv(&b, 0, tag, context, FI_PEEK | FI_COMPLETION | flags));
        if (fi_cq_read(b.cq, &entry, 1) == 1) return entry;
        CHECK(next_failure(&b).err == FI_ENOMSG);
    }
}

static void completions_describe_their_messages(void) {
    open_both();
    EACH_SIZE for (int late = 0; late < 2; late++) {
        if (!late) OK(fi_trecv(b.ep, in, LARGE, NULL, OTHER, 5, 0, CONTEXT(2)));
        OK(fi_tsenddata(a.ep, out, len, NULL, UINT32_MAX, OTHER, 5, CONTEXT(1)));
        if (late) peek(5, NULL, 0), OK(fi_trecv(b.ep, in, LARGE, NULL, OTHER, 5, 0, CONTEXT(2)));
        struct fi_cq_tagged_entry got = next(&b), sent = next(&a);
        CHECK(sent.op_context == CONTEXT(1) && sent.flags == (FI_SEND | FI_TAGGED));
        CHECK(got.op_context == CONTEXT(2) && got.flags == (FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA));
        CHECK(got.len == len && got.tag == 5 && got.data == UINT32_MAX);
        has_come(len);

        OK(fi_send(a.ep, out, len, NULL, OTHER, NULL) || fi_recv(b.ep, in, len, NULL, OTHER, NULL));
        got = next(&b);
        CHECK(got.flags == (FI_RECV | FI_MSG) && got.len == len && next(&a).flags == (FI_SEND | FI_MSG));
        has_come(len);
    }
}

static void masks_sources_and_kinds_decide_matches(void) {
    open_both();
    uint64_t highest = 1ull << (63 - __builtin_clzll(a.info->ep_attr->mem_tag_format));
    OK(fi_trecv(b.ep, in, 1, NULL, SELF, 0, ~0ull, CONTEXT(1)));
    OK(fi_trecv(b.ep, in, 1, NULL, OTHER, 0x1f0, 0xf0, CONTEXT(2)));
    OK(fi_trecv(b.ep, in, 1, NULL, FI_ADDR_UNSPEC, 0, ~0ull, CONTEXT(3)));
    RETRY(fi_injectdata(a.ep, out, 1, 0, OTHER));
    RETRY(fi_tinject(a.ep, out, 1, OTHER, highest | 0x120));
    RETRY(fi_tinject(a.ep, out, 1, OTHER, 0x120));
    struct fi_cq_tagged_entry first = next(&b), second = next(&b);
    CHECK(first.op_context == CONTEXT(3) && first.tag == (highest | 0x120));
    CHECK(second.op_context == CONTEXT(2) && second.tag == 0x120 && second.flags == (FI_RECV | FI_TAGGED));
    OK(fi_recv(b.ep, in, 1, NULL, FI_ADDR_UNSPEC, NULL));
    CHECK(next(&b).flags == (FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA));
    is_quiet(&a), is_quiet(&b);
}

static void sources_count_only_if_asked_for_and_inserted(void) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    hints->caps &= ~FI_DIRECTED_RECV;
    create(&a), create(&b), enable(&a), enable(&b), meet(&a, b.name);
    for (int is_known = 0; is_known < 2; is_known++) {
        OK(fi_recv(b.ep, in, 1, NULL, 1234, NULL));
        RETRY(fi_inject(a.ep, out, 1, OTHER));
        while (fi_cq_readfrom(b.cq, &entry, 1, &source) != 1) turn();
        CHECK(source == (is_known ? OTHER : FI_ADDR_NOTAVAIL));
        meet(&b, a.name);
    }
}

static void iovecs_are_gathered_and_scattered(void) {
    open_both();
    EACH_SIZE {
        size_t cut = len / 3;
        struct iovec from[] = {{out, cut}, {NULL, 0}, {out + cut, len - cut}};
        struct iovec into[] = {{in, len - cut}, {in + len - cut, cut}};
        struct fi_msg_tagged msg = {from, NULL, 3, OTHER, 1, 0, NULL, 0};
        OK(fi_trecvv(b.ep, into, NULL, 2, OTHER, 1, 0, NULL));
        RETRY(fi_tsendmsg(a.ep, &msg, len <= 3000 ? FI_INJECT : 0));
        memset(from, 0, sizeof from), memset(into, 0, sizeof into);
        CHECK(next(&b).len == len && next(&a).flags == (FI_SEND | FI_TAGGED));
        has_come(len);
    }
}

static void truncation_fails_the_receive_in_its_place(void) {
    bind_flags = FI_SELECTIVE_COMPLETION;
    open_both();
    EACH_SIZE {
        if (len == 0) continue;
        OK(trecv(&b, len / 2, 9, CONTEXT(1), 0));
        OK(tsend(&a, len, 9, NULL, FI_COMPLETION | FI_REMOTE_CQ_DATA));
        struct fi_cq_err_entry failure = next_failure(&b);
        CHECK(failure.err == FI_ETRUNC && failure.op_context == CONTEXT(1) && failure.tag == 9);
        CHECK(failure.len == len / 2 && failure.olen == len - len / 2 && failure.data == 77);
        CHECK(fi_cq_readerr(b.cq, &failure, 0) == -FI_EAGAIN);
        next(&a), has_come(len / 2);
    }
}

static void selective_completion_follows_the_flags(void) {
    uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
    bind_flags = FI_SELECTIVE_COMPLETION;
    open_both();
    OK(trecv(&b, 8, 1, CONTEXT(1), 0) || trecv(&b, 8, 2, CONTEXT(2), FI_COMPLETION));
    OK(fi_tsend(a.ep, out, 8, NULL, OTHER, 1, CONTEXT(1)));
    OK(fi_control(&a.ep->fid, FI_SETOPSFLAG, &flags));
    OK(fi_tsend(a.ep, out, 8, NULL, OTHER, 2, CONTEXT(2)) || tsend(&a, 8, 3, CONTEXT(3), 0));
    RETRY(fi_tinject(a.ep, out, 8, OTHER, 4));
    CHECK(next(&a).op_context == CONTEXT(2) && next(&b).op_context == CONTEXT(2));
    is_quiet(&a), is_quiet(&b);
}

static void peeks_find_claim_and_discard(void) {
    struct fi_context claims[2];
    open_both();
    EACH_SIZE {
        OK(trecv(&b, 0, 1, CONTEXT(1), FI_PEEK));
        struct fi_cq_err_entry none = next_failure(&b);
        CHECK(none.err == FI_ENOMSG && none.op_context == CONTEXT(1));
        for (int i = 0; i < 3; i++) OK(tsend(&a, len, 1, NULL, FI_REMOTE_CQ_DATA));
        struct fi_cq_tagged_entry found = peek(1, CONTEXT(1), 0);
        CHECK(found.op_context == CONTEXT(1) && found.len == len && found.tag == 1 && found.data == 77);
        CHECK(peek(1, &claims[0], FI_CLAIM).len == len && peek(1, &claims[1], FI_CLAIM).len == len);
        OK(trecv(&b, 0, 1, &claims[1], FI_CLAIM | FI_DISCARD));
        CHECK(next(&b).op_context == &claims[1] && in[0] == 0);
        OK(trecv(&b, LARGE, 1, &claims[0], FI_CLAIM));
        CHECK(next(&b).len == len);
        has_come(len);
        OK(tsend(&a, 0, 2, NULL, 0));
        peek(2, NULL, 0);
        for (int tag = 1; tag <= 2; tag++) OK(trecv(&b, 0, tag, NULL, FI_PEEK | FI_DISCARD)), next(&b);
        for (int i = 0; i < 4; i++) next(&a);
    }
}

static void cancel_ends_what_has_not_matched(void) {
    open_both();
    OK(trecv(&b, 8, 1, CONTEXT(1), 0) || trecv(&b, 8, 1, CONTEXT(2), 0));
    OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
    struct fi_cq_err_entry failure = next_failure(&b);
    CHECK(failure.err == FI_ECANCELED && failure.op_context == CONTEXT(1));
    OK(tsend(&a, 8, 1, NULL, 0));
    CHECK(next(&b).op_context == CONTEXT(2));
    OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
    next(&a), is_quiet(&b);

    OK(tsend(&a, LARGE, 2, CONTEXT(3), 0));
    peek(2, NULL, 0);
    OK(fi_cancel(&a.ep->fid, CONTEXT(3)));
    CHECK(next_failure(&a).err == FI_ECANCELED);
    OK(trecv(&b, 0, 2, NULL, FI_PEEK));
    CHECK(next_failure(&b).err == FI_ENOMSG);
}

static void only_match_complete_waits_for_a_receive(void) {
    open_both();
    OK(tsend(&a, 8, 1, CONTEXT(1), FI_MATCH_COMPLETE));
    OK(tsend(&a, 8, 2, CONTEXT(2), FI_DELIVERY_COMPLETE));
    CHECK(next(&a).op_context == CONTEXT(2));
    RETRY(tsend(&a, 8, 3, CONTEXT(3), FI_TRANSMIT_COMPLETE | FI_INJECT));
    CHECK(next(&a).op_context == CONTEXT(3));
    is_quiet(&a);
    OK(trecv(&b, 8, 1, NULL, 0));
    CHECK(next(&a).op_context == CONTEXT(1));
}

static void reads_get_only_what_is_registered_for_them(void) {
    for (int mode = 0; mode <= FI_MR_BASIC; mode++) {
        struct fid_mr *readable, *local, *twice;
        hints->domain_attr->mr_mode = mode;
        open_both();
        OK(fi_mr_reg(a.domain, out, LARGE, FI_REMOTE_READ, 0, 7, 0, &readable, NULL));
        OK(fi_mr_reg(a.domain, out, LARGE, FI_SEND, 0, 8, 0, &local, NULL));
        if (!mode) CHECK(fi_mr_reg(a.domain, out, 1, FI_REMOTE_READ, 0, 7, 0, &twice, NULL) == -FI_ENOKEY);
        uint64_t start = mode ? (uintptr_t)out : 0, key = fi_mr_key(readable);
        EACH_SIZE {
            size_t cut = len / 2;
            RETRY(fi_read(b.ep, in, cut, NULL, OTHER, start, key, NULL));
            RETRY(fi_read(b.ep, in + cut, len - cut, NULL, OTHER, start + cut, key, NULL));
            CHECK(next(&b).flags == (FI_RMA | FI_READ) && next(&b).flags == (FI_RMA | FI_READ));
            has_come(len);
        }
        RETRY(fi_read(b.ep, in, 2, NULL, OTHER, start + LARGE - 1, key, NULL));
        RETRY(fi_read(b.ep, in, 2, NULL, OTHER, start - 1, key, NULL));
        RETRY(fi_read(b.ep, in, 2, NULL, OTHER, start, fi_mr_key(local), NULL));
        for (int i = 0; i < 3; i++) CHECK(next_failure(&b).err == FI_EACCES);
        OK(fi_close(&readable->fid) || fi_close(&local->fid));
        RETRY(fi_read(b.ep, in, 2, NULL, OTHER, start, key, NULL));
        CHECK(next_failure(&b).err == FI_EACCES && in[0] == 0);
        is_quiet(&a), close_side(&a), close_side(&b);
    }
}

/* MPICH loses the message unless its next read has that entry. */
static void receive_that_is_cancelled_too_late_ends_first(void) {
    enum { LAST = 20 };
    struct fi_cq_tagged_entry entry;
    open_both();
    for (int tag = 0; tag < LAST; tag++) RETRY(fi_tinject(a.ep, out, 8, OTHER, tag));
    OK(tsend(&a, 8, LAST, NULL, FI_DELIVERY_COMPLETE));
    next(&a);
    /* The first two are truncated. */
    for (int tag = 0; tag <= LAST; tag++) OK(trecv(&b, tag < 2 ? tag : 8, tag, CONTEXT(1 + tag), 0));
    OK(fi_cancel(&b.ep->fid, CONTEXT(1 + LAST)));
    CHECK(fi_cq_read(b.cq, &entry, 1) == 1 && entry.tag == LAST);
    OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
    CHECK(next_failure(&b).olen == 7 && next_failure(&b).olen == 8);
    for (uint64_t tag = 2; tag < LAST; tag++) CHECK(next(&b).tag == tag);
}

/* As one of libfabric's own tests does. */
static void failed_peek_writes_through_no_pointer_of_an_unset_entry(void) {
    struct fi_cq_err_entry failure;
    memset(&failure, 0x55, sizeof failure);
    open_both();
    OK(trecv(&a, 0, 1, NULL, FI_PEEK));
    CHECK(fi_cq_readerr(a.cq, &failure, 0) == 1 && failure.err == FI_ENOMSG && !failure.err_data_size);
}

static void many_receives_are_cancelled_in_any_order(void) {
    enum { COUNT = 50000, STEP = 7919 };
    open_both();
    for (int i = 1; i <= COUNT; i++) OK(trecv(&a, 1, 1, CONTEXT(i), 0));
    for (long i = 0; i < COUNT; i++) {
        void *context = CONTEXT(1 + i * STEP % COUNT);
        OK(fi_cancel(&a.ep->fid, context));
        struct fi_cq_err_entry failure = next_failure(&a);
        CHECK(failure.err == FI_ECANCELED && failure.op_context == context);
    }
    is_quiet(&a);
}

const struct test_case message_cases[] = {
    CASE(receive_that_is_cancelled_too_late_ends_first),
    CASE(failed_peek_writes_through_no_pointer_of_an_unset_entry),
    CASE(many_receives_are_cancelled_in_any_order),
    CASE(completions_describe_their_messages),
    CASE(masks_sources_and_kinds_decide_matches),
    CASE(sources_count_only_if_asked_for_and_inserted),
    CASE(iovecs_are_gathered_and_scattered),
    CASE(truncation_fails_the_receive_in_its_place),
    CASE(selective_completion_follows_the_flags),
    CASE(peeks_find_claim_and_discard),
    CASE(cancel_ends_what_has_not_matched),
    CASE(only_match_complete_waits_for_a_receive),
    CASE(reads_get_only_what_is_registered_for_them),
    {0},
};
