/* What the tests of the C interface share. A case exits the process on failure. */
#ifndef CHECK_H
#define CHECK_H

#define _POSIX_C_SOURCE 200809L

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <tagwire.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == TAGWIRE_OK)
/* The call gives TAGWIRE_ERR_##error, with a message that has this text. */
#define FAILS(call, error, text) \
    CHECK((call) == TAGWIRE_ERR_##error && strstr(tagwire_last_error(), text))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* From `a` to `b`, and the other way. */
#define TO_B(...) TAGWIRE_ARGS(tagwire_send_args, .peer = b_at_a, __VA_ARGS__)
#define FROM_A(...) TAGWIRE_ARGS(tagwire_recv_args, .source = a_at_b, __VA_ARGS__)
#define TO_A(...) TAGWIRE_ARGS(tagwire_send_args, .peer = a_at_b, __VA_ARGS__)
#define FROM_B(...) TAGWIRE_ARGS(tagwire_recv_args, .source = b_at_a, __VA_ARGS__)

/* LARGE is past every eager limit. */
enum { SMALL = 24, LARGE = 300001 };

struct test_case {
    const char *name;
    void (*run)(void);
};

#define CASE(function) {#function, function}
#define END {NULL, NULL}

extern const struct test_case message_cases[], callback_cases[], argument_cases[], endpoint_cases[],
    loss_cases[];

/* Opened afresh for each case, which may close one and set it to null. `b` has a progress thread,
 * so a call on `a` can wait for it. */
extern tagwire_endpoint *a, *b;
extern uint32_t b_at_a, a_at_b;
/* `out` has no zero byte, and `in` starts as zeros. */
extern uint8_t out[LARGE], in[LARGE];

void fail(const char *file, int line, const char *condition);
/* The number that `here` has for `there`. */
uint32_t meet(tagwire_endpoint *here, tagwire_endpoint *there);
/* Waits for one completion from tagwire_progress. */
tagwire_completion next_completion(tagwire_endpoint *endpoint);
/* Whether `in` holds the first `len` bytes of `out` and nothing else. It is zeroed again. */
bool arrived(size_t len);

/* These need a launcher, or two RDMA devices. */
void be_a_rank(void);
void be_a_rank_of_a_slow_launcher(void);
void be_members(const char *device, const char *other_device);

#endif
