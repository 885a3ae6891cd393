/* Learning that a peer is lost, and removing one. */
#include "check.h"

#include <poll.h>

#define FROM_ANY(...) TAGWIRE_ARGS(tagwire_recv_args, .source = TAGWIRE_ANY_SOURCE, __VA_ARGS__)

static void watch_and_close_b(void) {
    OK(tagwire_watch_peer(a, b_at_a));
    OK(tagwire_close(b));
    b = NULL;
}

static void event_loop_learns_of_a_loss(void) {
    struct pollfd traffic = {.events = POLLIN};
    tagwire_completion loss;
    tagwire_request any;
    OK(tagwire_descriptor(a, &traffic.fd));
    OK(tagwire_irecv(a, FROM_ANY(.bits = 0), &any));
    watch_and_close_b();
    while (tagwire_take_lost_peer(a, &loss) == TAGWIRE_PENDING) {
        if (tagwire_arm(a) == TAGWIRE_OK) CHECK(poll(&traffic, 1, 60000) == 1);
        CHECK(tagwire_progress(a, NULL, 0) == 0);
    }
    CHECK(loss.peer == b_at_a);
    FAILS(tagwire_explain(a, &loss), PEER_LOST, "is lost");
    CHECK(tagwire_take_lost_peer(a, &loss) == TAGWIRE_PENDING);
    CHECK(tagwire_test(a, &any, NULL) == TAGWIRE_PENDING);
}

static void loss_ends_any_source_until_it_is_taken(void) {
    tagwire_completion got;
    tagwire_request any;
    OK(tagwire_fail_any_source_on_loss(a, 1));
    OK(tagwire_irecv(a, FROM_ANY(.bits = 0), &any));
    watch_and_close_b();
    FAILS(tagwire_wait(a, &any, &got), PEER_LOST, "is lost");
    CHECK(got.peer == b_at_a);
    FAILS(tagwire_recv(a, FROM_ANY(.bits = 0), NULL), PEER_LOST, "is lost");
    FAILS(tagwire_probe(a, TAGWIRE_ANY_SOURCE, 0, 0, NULL, NULL), PEER_LOST, "is lost");
    OK(tagwire_take_lost_peer(a, &got));
    CHECK(tagwire_iprobe(a, TAGWIRE_ANY_SOURCE, 0, 0, NULL, NULL) == TAGWIRE_PENDING);
}

static void removed_peer_fails_what_names_it_and_sees_a_close(void) {
    tagwire_request send;
    OK(tagwire_send(b, TO_A(.len = 0)));
    OK(tagwire_probe(a, b_at_a, 0, 0, NULL, NULL));
    OK(tagwire_isend(a, TO_B(.data = out, .len = LARGE), &send));
    OK(tagwire_remove_peer(a, b_at_a));
    FAILS(tagwire_wait(a, &send, NULL), PEER_LOST, "was removed");
    CHECK(tagwire_iprobe(a, TAGWIRE_ANY_SOURCE, 0, 0, NULL, NULL) == TAGWIRE_PENDING);
    FAILS(tagwire_recv(b, FROM_A(.bits = 1), NULL), PEER_LOST, "has closed");
    CHECK(meet(a, b) == b_at_a);
    FAILS(tagwire_send(a, TO_B(.len = 0)), PEER_LOST, "was removed");
}

static void bad_arguments_are_refused(void) {
    FAILS(tagwire_watch_peer(a, 9), NO_SUCH_PEER, "no peer 9");
    FAILS(tagwire_remove_peer(a, 9), NO_SUCH_PEER, "no peer 9");
    FAILS(tagwire_take_lost_peer(a, NULL), ARGUMENT, "loss");
    FAILS(tagwire_fail_any_source_on_loss(NULL, 1), ARGUMENT, "endpoint");
}

const struct test_case loss_cases[] = {
    CASE(event_loop_learns_of_a_loss),
    CASE(loss_ends_any_source_until_it_is_taken),
    CASE(removed_peer_fails_what_names_it_and_sees_a_close),
    CASE(bad_arguments_are_refused),
    END,
};
