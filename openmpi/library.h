/* Calls into the library that only this component makes, from capi/src/shortcuts.rs, runtime.rs and
 * component.rs. They check no argument, and libtagwire does not export them. */
#ifndef PML_TAGWIRE_LIBRARY_H
#define PML_TAGWIRE_LIBRARY_H

#include "tagwire.h"

#include <stdbool.h>

/* Open MPI's own symbols are found at run time, so the linker would let one of these be missing too. */
#pragma GCC visibility push(hidden)

/* The short cuts. src/driver/shortcuts.rs says when each applies. */

/* The commonest cases of tagwire_send_now and tagwire_start_recv, in half the instructions. In any
 * other they do nothing, and return false or 0. tagwire_post returns the ticket. */
bool tagwire_send_short(tagwire_endpoint *endpoint, uint32_t peer, uint64_t bits, uint32_t word,
                        const void *data, size_t len);
uint64_t tagwire_post(tagwire_endpoint *endpoint, uint32_t source, uint64_t bits, void *data,
                      size_t capacity, uint64_t token);

/* Receives a small message that comes within microseconds, or does nothing and returns false. */
bool tagwire_recv_now(tagwire_endpoint *endpoint, uint32_t source, uint64_t bits, void *data,
                      size_t capacity, tagwire_found *found);

/* The same for a tiny message that has come already. */
bool tagwire_recv_waiting(tagwire_endpoint *endpoint, uint32_t source, uint64_t bits, void *data,
                          size_t capacity, tagwire_found *found);

/* Sends a small message at once, with no completion, or does nothing and returns false. */
bool tagwire_send_now(tagwire_endpoint *endpoint, uint32_t peer, uint64_t bits, uint32_t word,
                      const void *data, size_t len);
/* The same, but it leaves to tagwire_start_send a message that can go without a copy. */
bool tagwire_isend_now(tagwire_endpoint *endpoint, uint32_t peer, uint64_t bits, uint32_t word,
                       const void *data, size_t len);

/* For `tagwire why`, and for messages. */

typedef struct {
    char name[256];
    uint32_t rank, size;
    bool has_outsiders;
} tagwire_description;

/* The job that an endpoint is in. Any thread may call these, at any time. */
typedef struct {
    uint64_t job;
    uint32_t rank, size;
    /* A rank's address, from malloc, or null. */
    uint8_t *(*address_of)(uint32_t rank, size_t *len);
    /* Takes what tagwire_use_context was given. */
    void (*describe)(void *handle, tagwire_description *into);
    /* The collective whose messages have this tag, or null. */
    const char *(*collective)(int tag);
    /* Whether a thread never runs the program's code. */
    bool (*has_thread)(uint32_t thread);
    /* Whether the program sends no more, and waits for the other ranks. */
    bool (*is_finalizing)(void);
} tagwire_runtime;

/* Gives a peer's rank in that job, or -1. */
void tagwire_name_peer(tagwire_endpoint *endpoint, uint32_t peer, int64_t rank);

/* Each replaces an empty string: by "rank 3 (process 812 on node7)", and by " in MPI_Barrier on
 * MPI_COMM_WORLD" for an operation with these bits. */
void tagwire_peer_name(tagwire_endpoint *endpoint, uint32_t peer, char *into, size_t room);
void tagwire_occasion(tagwire_endpoint *endpoint, uint64_t bits, char *into, size_t room);

/* While this is so, a thread says after each pause what keeps it from sending: operations, of which
 * it names at most TAGWIRE_MOST_AWAITED, or a probe. Or else it says that it polls. */
enum { TAGWIRE_MOST_AWAITED = 65 };
bool tagwire_is_asked(tagwire_endpoint *endpoint);
void tagwire_declare_wait(tagwire_endpoint *endpoint, const uint64_t *tokens, size_t count, bool is_for_any);
void tagwire_declare_probe(tagwire_endpoint *endpoint, uint32_t source, uint64_t bits, uint64_t ignore);
void tagwire_declare_polling(tagwire_endpoint *endpoint);

/* The rest. */

/* A tagwire_open that follows btl_tcp_if_include, btl_tcp_if_exclude and a range of ports, unless
 * tagwire's own settings say otherwise. Each may be null. */
tagwire_status tagwire_open_at_site(const tagwire_options *options, const tagwire_runtime *runtime,
                                    const char *include, const char *exclude, const char *ports,
                                    tagwire_endpoint **endpoint);

/* A tagwire_progress that polls only once, for a wait. */
int tagwire_poll(tagwire_endpoint *endpoint, tagwire_completion *completions, int capacity);

/* Takes back a receive, which then gets no completion; false if it has matched or failed. */
bool tagwire_withdraw(tagwire_endpoint *endpoint, uint64_t ticket);

/* Cancels a send if it has not matched, which its completion then says. */
void tagwire_cancel_send(tagwire_endpoint *endpoint, uint32_t peer, uint64_t token);

/* Whether a peer is lost but not known to have failed: it closed, or was gone before any contact. */
bool tagwire_has_left(tagwire_endpoint *endpoint, uint32_t peer);

/* Whether a peer is reached over shared memory. */
bool tagwire_shares_host(tagwire_endpoint *endpoint, uint32_t peer);

/* Says whether messages with this context, the upper half of the match bits, may still be received,
 * by a handle for its communicator. With null, those that wait are dropped, and so are later ones. */
void tagwire_use_context(tagwire_endpoint *endpoint, uint32_t context, void *handle);

/* The address of ordinary memory that peers on this host can map, or 0; and its end. After
 * tagwire_abandon_mem, what has not been freed stays valid for ever. */
uintptr_t tagwire_alloc_mem(tagwire_endpoint *endpoint, size_t len, size_t align);
void tagwire_free_mem(uintptr_t address);
void tagwire_abandon_mem(void);

/* tagwire_use_context with null, and its receives that have not matched end as TAGWIRE_CANCELLED. */
void tagwire_revoke_context(tagwire_endpoint *endpoint, uint32_t context);

/* Takes a peer for dead, as if a transport had found it so. */
void tagwire_declare_dead(tagwire_endpoint *endpoint, uint32_t peer);

/* Gives the endpoint TAGWIRE_THREADS, while no thread is in a call on it. */
void tagwire_share(tagwire_endpoint *endpoint);

/* Lets the helper thread run these two, which touch nothing but their packer and its buffer. */
void tagwire_trust_callbacks(tagwire_pack_fn pack, tagwire_unpack_fn unpack);

#pragma GCC visibility pop

#endif
