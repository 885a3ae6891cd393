/* The C interface of tagwire, as far as the Open MPI component needs it.
 *
 * Nothing here blocks but tagwire_idle and tagwire_close, and nothing calls back but to pack and unpack. An
 * operation is started with a token, and ends in exactly one completion with that token; until
 * then its buffer belongs to the library. Pointers are not null unless that is said. */
#ifndef TAGWIRE_H
#define TAGWIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tagwire_endpoint tagwire_endpoint;

typedef enum {
    TAGWIRE_FAILED = -1, /* tagwire_last_error says why */
    TAGWIRE_OK = 0,
    TAGWIRE_PENDING = 1, /* a send goes on, or a probe found nothing */
} tagwire_status;

typedef enum {
    TAGWIRE_DONE,
    TAGWIRE_TRUNCATED,
    TAGWIRE_CANCELLED,
    TAGWIRE_PEER_LOST,
    TAGWIRE_DECLINED,
    TAGWIRE_CALLBACK_FAILED,
    TAGWIRE_SENDER_FAILED,
} tagwire_outcome;

#define TAGWIRE_ANY_SOURCE UINT32_MAX

/* Give or take the `len` bytes of a message that start at `offset`, and return 0 unless that
 * fails. Calls come in order, with no gap, and may split the data anywhere. */
typedef int (*tagwire_pack_fn)(void *context, size_t offset, uint8_t *out, size_t len);
typedef int (*tagwire_unpack_fn)(void *context, size_t offset, const uint8_t *data, size_t len);

typedef struct {
    const void *data; /* the bytes, or the context of `pack` */
    size_t len;
    tagwire_pack_fn pack; /* null for contiguous data */
    uint64_t token;
    uint64_t bits;
    uint32_t peer;
    uint32_t word;
    bool synchronous;
    bool awaited; /* the caller makes progress until it completes */
} tagwire_send_args;

typedef struct {
    void *data; /* the room, or the context of `unpack` */
    size_t capacity;
    tagwire_unpack_fn unpack; /* null for contiguous room */
    uint64_t token;
} tagwire_recv_args;

typedef struct {
    uint64_t token;
    uint64_t bits;
    size_t len; /* as sent, even if truncated */
    uint32_t peer;
    uint32_t word;
    tagwire_outcome outcome;
} tagwire_completion;

typedef struct {
    uint64_t bits;
    size_t len;
    uint32_t peer;
    uint32_t word;
} tagwire_found;

/* One wait's state, which starts as zeros. */
typedef struct {
    uint64_t opaque[4];
} tagwire_waiter;

typedef enum {
    TAGWIRE_SLEEP_NEVER,
    TAGWIRE_SLEEP_BRIEFLY, /* for an eighth of the time waited so far, and at most 10 ms */
    TAGWIRE_SLEEP_SOUNDLY,
} tagwire_sleep;

/* Why this thread's last call failed. Valid until its next call. */
const char *tagwire_last_error(void);

/* Opens an endpoint with the environment's settings. With `threads`, calls may overlap. */
tagwire_status tagwire_open(bool threads, tagwire_endpoint **endpoint);
/* Flushes sends, and frees the endpoint. */
tagwire_status tagwire_close(tagwire_endpoint *endpoint);

tagwire_status tagwire_address(tagwire_endpoint *endpoint, const uint8_t **address, size_t *len);
tagwire_status tagwire_add_peer(tagwire_endpoint *endpoint, const uint8_t *address, size_t len,
                                uint32_t *peer);

/* TAGWIRE_OK: it has ended, and `completion` says how. TAGWIRE_PENDING: progress will. */
tagwire_status tagwire_send(tagwire_endpoint *endpoint, const tagwire_send_args *args,
                            tagwire_completion *completion);

/* A message matches if its bits equal `bits` wherever `ignore` is 0. `ticket` can cancel it. */
tagwire_status tagwire_recv(tagwire_endpoint *endpoint, uint32_t source, uint64_t bits,
                            uint64_t ignore, const tagwire_recv_args *args, uint64_t *ticket);
/* Does nothing if the receive has matched. */
tagwire_status tagwire_cancel(tagwire_endpoint *endpoint, uint64_t ticket);

/* Makes progress once and looks. Unless `claim` is null, the message is taken out of matching. */
tagwire_status tagwire_probe(tagwire_endpoint *endpoint, uint32_t source, uint64_t bits,
                             uint64_t ignore, tagwire_found *found, size_t *claim);
tagwire_status tagwire_recv_claimed(tagwire_endpoint *endpoint, size_t claim,
                                    const tagwire_recv_args *args);

/* Moves messages along. Returns how many completions it stored, or TAGWIRE_FAILED. */
int tagwire_progress(tagwire_endpoint *endpoint, tagwire_completion *completions, int capacity);
/* Follows a poll that did not end a wait: spins, yields or sleeps. True if it gave up the core. */
bool tagwire_idle(tagwire_endpoint *endpoint, tagwire_waiter *waiter, tagwire_sleep sleep);
/* TAGWIRE_OK for a completion that is TAGWIRE_DONE; for any other, fails with the reason. */
tagwire_status tagwire_explain(tagwire_endpoint *endpoint, const tagwire_completion *completion);

#endif
