/* Sends, receives, probes and waits. */
#include "check.h"

#include <sys/uio.h>

static const size_t SIZES[] = {0, SMALL, 5000, LARGE};

static void blocking_calls_carry_every_size(void) {
    for (size_t i = 0; i < LENGTH(SIZES); i++) {
        size_t len = SIZES[i];
        tagwire_request other;
        tagwire_completion got;
        OK(tagwire_irecv(b, FROM_A(.data = in, .capacity = LARGE), &other));
        OK(tagwire_send(a, TO_B(.data = len ? out : NULL, .len = len)));
        OK(tagwire_wait(b, &other, &got));
        CHECK(other == 0 && got.len == len && got.peer == a_at_b && arrived(len));

        OK(tagwire_isend(b, TO_A(.data = out, .len = len, .bits = 0xab05, .word = 9), &other));
        OK(tagwire_recv(a, FROM_B(.data = in, .capacity = LARGE, .bits = 0xab00, .ignore = 0xff,
                                  .token = 77), &got));
        CHECK(got.token == 77 && got.bits == 0xab05 && got.len == len && got.peer == b_at_a);
        CHECK(got.word == 9 && got.outcome == TAGWIRE_DONE && arrived(len));
        OK(tagwire_wait(b, &other, NULL));
    }
}

static void synchronous_send_ends_only_once_matched(void) {
    tagwire_request send;
    OK(tagwire_isend(a, TO_B(.data = out, .len = SMALL, .flags = TAGWIRE_SYNCHRONOUS), &send));
    OK(tagwire_probe(b, a_at_b, 0, 0, NULL, NULL));
    for (int i = 0; i < 100; i++) CHECK(tagwire_test(a, &send, NULL) == TAGWIRE_PENDING);
    OK(tagwire_recv(b, FROM_A(.data = in, .capacity = SMALL), NULL));
    tagwire_status status;
    while ((status = tagwire_test(a, &send, NULL)) == TAGWIRE_PENDING) {}
    CHECK(status == TAGWIRE_OK && send == 0 && arrived(SMALL));
}

static void any_token_comes_back_from_progress(void) {
    const uint64_t tokens[] = {0, 5, UINT64_C(1) << 63, UINT64_MAX};
    /* Its handle is the third token. */
    tagwire_request bystander;
    OK(tagwire_irecv(a, FROM_B(.bits = 1), &bystander));
    for (size_t i = 0; i < LENGTH(tokens); i++) {
        tagwire_send_args *send = TO_A(.data = out, .len = SIZES[i], .token = tokens[i]);
        OK(tagwire_start_recv(a, FROM_B(.data = in, .capacity = LARGE, .token = tokens[i]), NULL));
        CHECK(tagwire_start_send(b, send, NULL) == TAGWIRE_PENDING);
        tagwire_completion got = next_completion(a);
        OK(tagwire_explain(a, &got));
        CHECK(got.token == tokens[i] && arrived(SIZES[i]));
        CHECK(next_completion(b).token == tokens[i]);
    }
    CHECK(tagwire_test(a, &bystander, NULL) == TAGWIRE_PENDING);
}

static void send_that_ends_at_once_is_reported_only_there(void) {
    tagwire_completion done;
    OK(tagwire_start_send(a, TO_B(.data = out, .len = SMALL, .token = 1), &done));
    CHECK(done.token == 1 && done.len == SMALL && done.outcome == TAGWIRE_DONE);
    OK(tagwire_start_send(a, TO_B(.token = UINT64_MAX), &done));
    CHECK(done.token == UINT64_MAX && tagwire_progress(a, &done, 1) == 0);
    tagwire_send_args *large = TO_B(.data = out, .len = LARGE, .bits = 1, .token = 2);
    CHECK(tagwire_start_send(a, large, &done) == TAGWIRE_PENDING);
    OK(tagwire_start_recv(b, FROM_A(.data = in, .capacity = LARGE, .bits = 1), NULL));
    CHECK(next_completion(a).token == 2 && next_completion(b).len == LARGE && arrived(LARGE));
}

static void wait_keeps_other_completions_for_progress(void) {
    for (uint64_t token = 0; token < 3; token++) OK(tagwire_start_recv(a, FROM_B(.token = token), NULL));
    for (int i = 0; i < 4; i++) OK(tagwire_send(b, TO_A(.len = 0)));
    OK(tagwire_recv(a, FROM_B(.token = 3), NULL));
    tagwire_completion got[2];
    CHECK(tagwire_progress(a, NULL, 0) == 0);
    CHECK(tagwire_progress(a, got, 2) == 2 && got[0].token == 0 && got[1].token == 1);
    CHECK(tagwire_progress(a, got, 2) == 1 && got[0].token == 2);
    CHECK(tagwire_progress(a, got, 2) == 0);
}

static void waits_for_any_and_for_all_skip_ended_requests(void) {
    tagwire_request requests[4];
    tagwire_completion got[4];
    size_t index;
    for (uint64_t i = 0; i < 4; i++) OK(tagwire_irecv(a, FROM_B(.bits = i, .token = 10 + i), &requests[i]));
    OK(tagwire_send(b, TO_A(.bits = 2)));
    OK(tagwire_wait_any(a, requests, 4, &index, got));
    CHECK(index == 2 && requests[2] == 0 && got[0].token == 12);

    OK(tagwire_cancel(a, requests[3]));
    OK(tagwire_send(b, TO_A(.bits = 1, .data = out, .len = 5)));
    OK(tagwire_send(b, TO_A(.bits = 0)));
    FAILS(tagwire_wait_all(a, requests, 4, got), TRUNCATED, "5 bytes");
    CHECK(got[0].token == 10 && got[0].outcome == TAGWIRE_DONE);
    CHECK(got[1].outcome == TAGWIRE_TRUNCATED && got[3].outcome == TAGWIRE_CANCELLED);
    OK(tagwire_wait_any(a, requests, 4, &index, NULL));
    CHECK(index == 4);
    OK(tagwire_wait_all(a, requests, 4, NULL));
    OK(tagwire_wait_all(a, NULL, 0, NULL));
}

static void truncated_receive_holds_the_start(void) {
    tagwire_completion got;
    OK(tagwire_send(b, TO_A(.data = out, .len = 100)));
    FAILS(tagwire_recv(a, FROM_B(.data = in, .capacity = 10), &got), TRUNCATED, "100 bytes from peer 1");
    CHECK(got.len == 100 && got.outcome == TAGWIRE_TRUNCATED && arrived(10));
}

static void cancel_ends_only_what_has_not_matched(void) {
    uint64_t first, second;
    OK(tagwire_start_recv(a, FROM_B(.token = 1), &first));
    OK(tagwire_start_recv(a, FROM_B(.token = 2), &second));
    OK(tagwire_cancel(a, first));
    FAILS(tagwire_cancel(a, first), STALE, "no receive");
    tagwire_completion got = next_completion(a);
    CHECK(got.token == 1 && got.outcome == TAGWIRE_CANCELLED);
    FAILS(tagwire_explain(a, &got), CANCELLED, "cancelled");
    OK(tagwire_send(b, TO_A(.len = 0)));
    CHECK(next_completion(a).token == 2);
    FAILS(tagwire_cancel(a, second), STALE, "no receive");

    tagwire_request send;
    OK(tagwire_isend(a, TO_B(.flags = TAGWIRE_SYNCHRONOUS), &send));
    OK(tagwire_recv(b, FROM_A(.bits = 0), NULL));
    tagwire_cancel(a, send);
    OK(tagwire_wait(a, &send, NULL));
}

static void cancel_ends_a_send_that_has_not_matched(void) {
    tagwire_request send;
    uint64_t ticket;
    OK(tagwire_isend(a, TO_B(.flags = TAGWIRE_SYNCHRONOUS), &send));
    CHECK(tagwire_start_send_with_ticket(a, TO_B(.data = out, .len = LARGE, .token = 7), &ticket) ==
          TAGWIRE_PENDING);
    OK(tagwire_cancel(a, send));
    FAILS(tagwire_wait(a, &send, NULL), CANCELLED, "cancelled");
    OK(tagwire_cancel(a, ticket));
    tagwire_completion got = next_completion(a);
    CHECK(got.token == 7 && got.outcome == TAGWIRE_CANCELLED);
    FAILS(tagwire_cancel(a, ticket), STALE, "no receive or send");

    OK(tagwire_send(a, TO_B(.data = out, .len = SMALL)));
    OK(tagwire_recv(b, FROM_A(.data = in, .capacity = LARGE), NULL));
    CHECK(arrived(SMALL));
}

static void probe_leaves_a_message_and_a_claim_takes_it(void) {
    tagwire_found found;
    uint64_t claim, later;
    CHECK(tagwire_iprobe(a, TAGWIRE_ANY_SOURCE, 0, UINT64_MAX, &found, &claim) == TAGWIRE_PENDING);
    OK(tagwire_send(b, TO_A(.data = out, .len = SMALL, .bits = 3, .word = 4)));
    OK(tagwire_probe(a, TAGWIRE_ANY_SOURCE, 0, UINT64_MAX, &found, NULL));
    CHECK(found.bits == 3 && found.len == SMALL && found.peer == b_at_a && found.word == 4);
    OK(tagwire_iprobe(a, b_at_a, 3, 0, NULL, &claim));
    CHECK(tagwire_iprobe(a, b_at_a, 3, 0, NULL, NULL) == TAGWIRE_PENDING);
    OK(tagwire_recv(a, FROM_B(.data = in, .capacity = LARGE, .claim = claim), NULL));
    CHECK(arrived(SMALL));

    /* The next claim has the first one's slot. */
    OK(tagwire_send(b, TO_A(.data = out, .len = 7)));
    OK(tagwire_probe(a, b_at_a, 0, 0, NULL, &later));
    FAILS(tagwire_recv(a, FROM_B(.data = in, .capacity = LARGE, .claim = claim), NULL), STALE, "claim");
    OK(tagwire_start_recv(a, FROM_B(.data = in, .capacity = LARGE, .claim = later), NULL));
    CHECK(next_completion(a).len == 7 && arrived(7));
}

static void iovecs_are_gathered_and_scattered(void) {
    for (size_t i = 1; i < LENGTH(SIZES); i++) {
        size_t len = SIZES[i];
        struct iovec from[] = {{out, 5}, {NULL, 0}, {out + 5, len - 5}};
        /* The second half of the room comes first in memory. */
        static uint8_t room[LARGE];
        struct iovec to[] = {{room + len - len / 2, len / 2}, {room, len - len / 2}};
        tagwire_request receive;
        OK(tagwire_irecv(b, FROM_A(.data = to, .capacity = 2, .flags = TAGWIRE_IOVEC), &receive));
        tagwire_send_args *send = TO_B(.data = from, .len = 3, .flags = TAGWIRE_IOVEC, .token = 8);
        CHECK(tagwire_start_send(a, send, NULL) == TAGWIRE_PENDING);
        memset(from, 0, sizeof from), memset(to, 0, sizeof to);
        tagwire_completion sent = next_completion(a);
        CHECK(sent.token == 8 && sent.len == len);
        OK(tagwire_wait(b, &receive, NULL));
        CHECK(memcmp(room + len - len / 2, out, len / 2) == 0);
        CHECK(memcmp(room, out + len / 2, len - len / 2) == 0);
    }
}

static void closed_peer_fails_what_names_it(void) {
    tagwire_request send, receive;
    tagwire_completion got;
    OK(tagwire_irecv(a, FROM_B(.bits = 0), &receive));
    OK(tagwire_isend(a, TO_B(.flags = TAGWIRE_SYNCHRONOUS), &send));
    OK(tagwire_probe(b, a_at_b, 0, 0, NULL, NULL));
    OK(tagwire_close(b));
    b = NULL;
    FAILS(tagwire_wait(a, &receive, &got), PEER_LOST, "peer 1");
    CHECK(got.outcome == TAGWIRE_PEER_LOST);
    FAILS(tagwire_explain(a, &got), PEER_LOST, "peer 1");
    FAILS(tagwire_send(a, TO_B(.len = 0)), PEER_LOST, "peer 1");
    FAILS(tagwire_probe(a, b_at_a, 0, 0, NULL, NULL), PEER_LOST, "peer 1");
    /* Nobody has waited for the send. */
    FAILS(tagwire_close(a), PEER_LOST, "without receiving the message");
    a = NULL;
}

const struct test_case message_cases[] = {
    CASE(blocking_calls_carry_every_size),
    CASE(synchronous_send_ends_only_once_matched),
    CASE(any_token_comes_back_from_progress),
    CASE(send_that_ends_at_once_is_reported_only_there),
    CASE(wait_keeps_other_completions_for_progress),
    CASE(waits_for_any_and_for_all_skip_ended_requests),
    CASE(truncated_receive_holds_the_start),
    CASE(cancel_ends_only_what_has_not_matched),
    CASE(cancel_ends_a_send_that_has_not_matched),
    CASE(probe_leaves_a_message_and_a_claim_takes_it),
    CASE(iovecs_are_gathered_and_scattered),
    CASE(closed_peer_fails_what_names_it),
    END,
};
