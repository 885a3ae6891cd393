/* Runs every case, with and without a lock on `a`; or, by its arguments, one that needs more. */
#include "check.h"

#include <stdio.h>

tagwire_endpoint *a, *b;
uint32_t b_at_a, a_at_b;
uint8_t out[LARGE], in[LARGE];

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, condition,
            tagwire_last_error());
    exit(1);
}

uint32_t meet(tagwire_endpoint *here, tagwire_endpoint *there) {
    const uint8_t *address;
    size_t len;
    uint32_t peer;
    OK(tagwire_address(there, &address, &len));
    CHECK(len > 0 && len <= 240);
    OK(tagwire_add_peer(here, address, len, &peer));
    return peer;
}

tagwire_completion next_completion(tagwire_endpoint *endpoint) {
    tagwire_completion completion;
    tagwire_waiter waiter = {{0}};
    int count;
    while ((count = tagwire_progress(endpoint, &completion, 1)) == 0)
        CHECK(tagwire_idle(endpoint, &waiter, TAGWIRE_SLEEP_SOUNDLY) >= 0);
    CHECK(count == 1);
    return completion;
}

bool arrived(size_t len) {
    static const uint8_t zeros[LARGE];
    bool exact = memcmp(in, out, len) == 0 && memcmp(in + len, zeros, LARGE - len) == 0;
    memset(in, 0, LARGE);
    return exact;
}

static void run(const struct test_case *it, uint64_t flags) {
    tagwire_setting thread = {"progress", "thread"};
    fprintf(stderr, "%s%s\n", it->name, flags ? ", with a lock" : "");
    OK(tagwire_open(TAGWIRE_ARGS(tagwire_options, .flags = flags), &a));
    OK(tagwire_open(TAGWIRE_ARGS(tagwire_options, .settings = &thread, .setting_count = 1), &b));
    /* So that the two numbers differ. */
    CHECK(meet(a, a) == 0);
    b_at_a = meet(a, b), a_at_b = meet(b, a);
    memset(in, 0, LARGE);
    it->run();
    if (a) OK(tagwire_close(a));
    if (b) OK(tagwire_close(b));
}

int main(int count, char **arguments) {
    const struct test_case *groups[] = {message_cases, callback_cases, argument_cases, endpoint_cases,
                                        loss_cases};
    for (size_t at = 0; at < LARGE; at++) out[at] = 1 + (at + at / 251) % 255;
    if (count == 2 && strcmp(arguments[1], "rank") == 0) {
        be_a_rank();
    } else if (count == 2 && strcmp(arguments[1], "slow-launcher") == 0) {
        be_a_rank_of_a_slow_launcher();
    } else if (count == 4 && strcmp(arguments[1], "members") == 0) {
        be_members(arguments[2], arguments[3]);
    } else {
        CHECK(count == 1);
        for (size_t group = 0; group < LENGTH(groups); group++)
            for (const struct test_case *it = groups[group]; it->name; it++)
                run(it, 0), run(it, TAGWIRE_THREADS);
    }
    puts("passed");
    return 0;
}
