/* Settings, jobs, the allocator, statistics, event loops and groups. */
#include "check.h"

#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define WITH(name, value) \
    TAGWIRE_ARGS(tagwire_options, .settings = &(tagwire_setting){name, value}, .setting_count = 1)

static void library_and_header_are_of_one_release(void) {
    char text[32];
    sprintf(text, "%d.%d.%d", TAGWIRE_VERSION_MAJOR, TAGWIRE_VERSION_MINOR, TAGWIRE_VERSION_PATCH);
    CHECK(strcmp(text, tagwire_version()) == 0);
}

static void show_credits(void *credits, const char *name, const char *value,
                         const char *default_value, const char *help) {
    if (strcmp(name, "TAGWIRE_CREDITS") != 0) return;
    CHECK(strcmp(default_value, "auto") == 0 && strstr(help, "frames"));
    *(int *)credits = atoi(value);
}

static int credits_with(const tagwire_options *options) {
    int credits = -1;
    OK(tagwire_describe_settings(options, show_credits, &credits));
    return credits;
}

static void settings_follow_the_environment_unless_it_is_ignored(void) {
    /* Its thread might read the environment. */
    OK(tagwire_close(b));
    CHECK(setenv("TAGWIRE_CREDITS", "12", 1) == 0);
    CHECK(credits_with(NULL) == 12 && credits_with(WITH(" Credits", "34")) == 34);
    CHECK(credits_with(TAGWIRE_ARGS(tagwire_options, .flags = TAGWIRE_IGNORE_ENVIRONMENT)) == 0);
    CHECK(unsetenv("TAGWIRE_CREDITS") == 0);
    FAILS(tagwire_open(WITH("credit", "1"), &b), SETTING, "TAGWIRE_CREDITS");
    FAILS(tagwire_open(WITH("credits", "plenty"), &b), SETTING, "plenty");
    FAILS(tagwire_open(WITH("credits", "\xff"), &b), SETTING, "UTF-8");
}

static void peer_with_no_common_transport_is_unreachable(void) {
    tagwire_setting settings[] = {{"transports", "udp"}, {"devices", "lo"}};
    tagwire_endpoint *far;
    const uint8_t *address;
    size_t len;
    uint32_t peer;
    OK(tagwire_open(TAGWIRE_ARGS(tagwire_options, .settings = settings, .setting_count = 2), &far));
    OK(tagwire_address(far, &address, &len));
    FAILS(tagwire_add_peer(a, address, len, &peer), UNREACHABLE, "no transport");
    uint8_t name[TAGWIRE_NAME_LEN];
    OK(tagwire_name(far, name));
    OK(tagwire_add_peer(far, name, sizeof name, &peer));
    CHECK(peer == meet(far, far));
    CHECK(meet(a, b) == b_at_a);
    OK(tagwire_close(far));
}

static void process_with_no_launcher_is_a_job_of_one(void) {
    tagwire_endpoint *job;
    uint32_t rank = 9, size = 9;
    OK(tagwire_join(NULL, &job, &rank, &size));
    CHECK(rank == 0 && size == 1 && meet(job, job) == 0 && meet(job, a) >= size);
    OK(tagwire_close(job));
}

static void allocated_buffers_carry_messages_and_outlive_their_endpoint(void) {
    void *data, *room;
    tagwire_request receive;
    OK(tagwire_alloc(a, LARGE, &data));
    OK(tagwire_alloc(b, LARGE, &room));
    CHECK((uintptr_t)data % 4096 == 0 && memcmp(data, in, LARGE) == 0);
    OK(tagwire_irecv(b, FROM_A(.data = room, .capacity = LARGE), &receive));
    OK(tagwire_send(a, TO_B(.data = memcpy(data, out, LARGE), .len = LARGE)));
    OK(tagwire_wait(b, &receive, NULL));
    OK(tagwire_close(b));
    b = NULL;
    CHECK(memcmp(room, out, LARGE) == 0);
    FAILS(tagwire_free((char *)data + 1), ARGUMENT, "not the start");
    OK(tagwire_free(data));
    OK(tagwire_free(room));
    FAILS(tagwire_free(room), ARGUMENT, "has been freed");
    FAILS(tagwire_alloc(a, SIZE_MAX, &data), ALLOC, "cannot allocate");
    CHECK(data == NULL);
}

static void statistics_count_messages_and_bytes(void) {
    tagwire_request send;
    tagwire_stats ours = {.size = sizeof ours}, theirs = ours;
    OK(tagwire_send(b, TO_A(.data = out, .len = SMALL)));
    OK(tagwire_isend(b, TO_A(.data = out, .len = LARGE, .bits = 1), &send));
    OK(tagwire_recv(a, FROM_B(.data = in, .capacity = LARGE, .bits = 1), NULL));
    OK(tagwire_wait(b, &send, NULL));
    OK(tagwire_get_stats(a, &ours));
    OK(tagwire_get_stats(b, &theirs));
    CHECK(theirs.sent == 2 && theirs.sent_bytes == SMALL + LARGE && theirs.received == 0);
    CHECK(ours.received == 2 && ours.received_bytes == SMALL + LARGE && ours.sent == 0);
    CHECK(ours.received_by_rendezvous == 1 && ours.unexpected_peak > 0 && ours.connections == 0);
}

static void armed_descriptor_wakes_an_event_loop(void) {
    struct pollfd traffic = {.events = POLLIN};
    tagwire_completion got;
    tagwire_status status;
    OK(tagwire_descriptor(a, &traffic.fd));
    OK(tagwire_start_recv(a, FROM_B(.token = 3), NULL));
    while ((status = tagwire_arm(a)) == TAGWIRE_PENDING) CHECK(tagwire_progress(a, &got, 1) == 0);
    OK(status);
    OK(tagwire_send(b, TO_A(.len = 0)));
    CHECK(poll(&traffic, 1, -1) == 1);
    /* It is never safe to sleep on a completion that has not been taken. */
    CHECK(tagwire_progress(a, NULL, 0) == 0);
    for (int i = 0; i < 3; i++) CHECK(tagwire_arm(a) == TAGWIRE_PENDING);
    CHECK(tagwire_progress(a, &got, 1) == 1 && got.token == 3);
}

static void long_wait_gives_up_the_core(void) {
    for (tagwire_sleep sleep = TAGWIRE_SLEEP_NEVER; sleep <= TAGWIRE_SLEEP_BRIEFLY; sleep++) {
        tagwire_waiter waiter = {{0}};
        int paused;
        while ((paused = tagwire_idle(a, &waiter, sleep)) == 0) {}
        CHECK(paused == 1);
    }
}

/* With one waiter throughout. A sleep for each would take hours. */
static void idle_does_not_sleep_on_completions_that_wait(void) {
    enum { BACKLOG = 20000 };
    tagwire_waiter waiter = {{0}};
    tagwire_completion got;
    for (uint64_t ticket, token = 1; token <= BACKLOG; token++) {
        OK(tagwire_start_recv(a, FROM_B(.token = token), &ticket));
        OK(tagwire_cancel(a, ticket));
    }
    for (uint64_t token = 1; token <= BACKLOG; token++) {
        CHECK(tagwire_progress(a, &got, 1) == 1 && got.token == token);
        if (token < BACKLOG) CHECK(tagwire_idle(a, &waiter, TAGWIRE_SLEEP_SOUNDLY) >= 0);
    }
}

static void send_with_no_token_is_not_given_anothers_completion(void) {
    uint64_t ticket;
    tagwire_completion got;
    OK(tagwire_start_recv(a, FROM_B(.bits = 0), &ticket));
    OK(tagwire_cancel(a, ticket));
    CHECK(tagwire_start_send(a, TO_B(.flags = TAGWIRE_SYNCHRONOUS), &got) == TAGWIRE_PENDING);
    OK(tagwire_recv(b, FROM_A(.bits = 0), NULL));
    CHECK(next_completion(a).outcome == TAGWIRE_CANCELLED);
    got = next_completion(a);
    CHECK(got.outcome == TAGWIRE_DONE && got.token == 0);
}

static void forked_child_leaves_the_parent_alone(void) {
    int status;
    OK(tagwire_send(a, TO_B(.len = 0)));
    pid_t child = fork();
    if (child == 0) {
        /* An exit would have valgrind count what the parent's endpoints hold as lost. */
        void *data;
        if (tagwire_alloc(a, 1, &data) == TAGWIRE_ERR_ALLOC && tagwire_close(a) == TAGWIRE_OK &&
            tagwire_close(b) == TAGWIRE_OK)
            execlp("true", "true", (char *)NULL);
        _exit(1);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(tagwire_recv(b, FROM_A(.bits = 0), NULL));
    OK(tagwire_send(b, TO_A(.len = 0)));
    OK(tagwire_recv(a, FROM_B(.bits = 0), NULL));
}

static void groups_need_an_rdma_port(void) {
    tagwire_group_stats stats = {.size = sizeof stats};
    FAILS(tagwire_group_join(a, 5, NULL), MULTICAST, "needs an RDMA port");
    FAILS(tagwire_group_send(a, 5, TO_B(.len = 0)), MULTICAST, "needs an RDMA port");
    FAILS(tagwire_get_group_stats(a, 5, &stats), MULTICAST, "needs an RDMA port");
    FAILS(tagwire_group_leave(a, 5), MULTICAST, "needs an RDMA port");
}

const struct test_case endpoint_cases[] = {
    CASE(library_and_header_are_of_one_release),
    CASE(settings_follow_the_environment_unless_it_is_ignored),
    CASE(peer_with_no_common_transport_is_unreachable),
    CASE(process_with_no_launcher_is_a_job_of_one),
    CASE(allocated_buffers_carry_messages_and_outlive_their_endpoint),
    CASE(statistics_count_messages_and_bytes),
    CASE(armed_descriptor_wakes_an_event_loop),
    CASE(long_wait_gives_up_the_core),
    CASE(idle_does_not_sleep_on_completions_that_wait),
    CASE(send_with_no_token_is_not_given_anothers_completion),
    CASE(forked_child_leaves_the_parent_alone),
    CASE(groups_need_an_rdma_port),
    END,
};

/* Each rank first names the next in its own way, and then all talk to all. */
void be_a_rank(void) {
    uint32_t rank, size;
    tagwire_completion got;
    OK(tagwire_join(NULL, &a, &rank, &size));
    FAILS(tagwire_join(NULL, &b, NULL, NULL), LAUNCHER, "already joined");
    FAILS(tagwire_add_rank(a, size), NO_SUCH_PEER, "no rank 4");
    FAILS(tagwire_send(a, TAGWIRE_ARGS(tagwire_send_args, .peer = size)), NO_SUCH_PEER,
          "no peer 4: there are 4");
    b_at_a = (rank + 1) % size;
    if (rank == 0) OK(tagwire_add_rank(a, b_at_a));
    if (rank == 1) CHECK(tagwire_iprobe(a, b_at_a, 1, 0, NULL, NULL) == TAGWIRE_PENDING);
    if (rank == 2) OK(tagwire_start_recv(a, FROM_B(.bits = 1), NULL));
    for (b_at_a = 0; b_at_a < size; b_at_a++) OK(tagwire_send(a, TO_B(.word = rank)));
    for (b_at_a = 0; b_at_a < size; b_at_a++) {
        OK(tagwire_recv(a, FROM_B(.bits = 0), &got));
        CHECK(got.peer == b_at_a && got.word == b_at_a);
    }
    OK(tagwire_close(a));
}

void be_members(const char *device, const char *other_device) {
    size_t max_len;
    tagwire_completion got;
    tagwire_group_stats ours = {.size = sizeof ours}, theirs = ours;
    OK(tagwire_open(WITH("devices", device), &a));
    OK(tagwire_open(WITH("devices", other_device), &b));
    b_at_a = meet(a, b), a_at_b = meet(b, a);
    OK(tagwire_group_join(a, 5, &max_len));
    OK(tagwire_group_join(b, 5, NULL));
    FAILS(tagwire_group_join(a, 5, NULL), MULTICAST, "a member already");
    FAILS(tagwire_group_send(a, 5, TO_B(.data = out, .len = max_len + 1)), MULTICAST, "does not fit");

    /* Any one of them may be lost. */
    uint64_t sent = 0;
    OK(tagwire_start_recv(b, FROM_A(.data = in, .capacity = LARGE, .bits = 7), NULL));
    for (; tagwire_progress(b, &got, 1) == 0; sent++, poll(NULL, 0, 20))
        OK(tagwire_group_send(a, 5, TO_B(.data = out, .len = max_len, .bits = 7, .word = 9)));
    CHECK(got.peer == a_at_b && got.word == 9 && got.len == max_len && arrived(max_len));
    OK(tagwire_get_group_stats(a, 5, &ours));
    OK(tagwire_get_group_stats(b, 5, &theirs));
    CHECK(ours.sent == sent && ours.received == 0 && theirs.received > 0 && theirs.strangers == 0);
    OK(tagwire_group_leave(a, 5));
    FAILS(tagwire_group_send(a, 5, TO_B(.len = 0)), MULTICAST, "not a member");
    FAILS(tagwire_group_leave(a, 5), MULTICAST, "not a member");
    OK(tagwire_close(a));
    OK(tagwire_close(b));
}
