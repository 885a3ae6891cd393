// tagwire: the point-to-point messaging core of an MPI runtime.
// SPDX-License-Identifier: MIT OR Apache-2.0
// Made by cbindgen from capi/src. Change that, and run `make header`.
//
// Calls
//   A call returns a tagwire_status. If that is negative, tagwire_last_error says why. A pointer may
//   be null only where that is said; a null one elsewhere is refused. One thread uses an endpoint at
//   a time, unless it was opened with TAGWIRE_THREADS.
//
// Operations
//   A send or receive that is accepted ends in exactly one completion, and until then its buffer
//   belongs to the library. How it is started decides who gets that:
//     tagwire_send, tagwire_recv               the call itself, which waits
//     tagwire_isend, tagwire_irecv             a wait or a test of its request
//     tagwire_start_send, tagwire_start_recv   its callback, or without one tagwire_progress
//   The three mix freely. A message goes to the oldest receive that matches it, and two from one
//   peer never overtake each other in matching.
//
// Callbacks
//   A callback returns: it neither throws nor jumps out.
//   A completion callback runs in a call that makes progress (tagwire_progress, a test, a probe, or
//   one that waits), on that call's thread, with no lock held. It may make any call that does not
//   wait. Those that do fail with TAGWIRE_ERR_IN_CALLBACK: tagwire_send, tagwire_recv, tagwire_probe,
//   the waits, tagwire_join, tagwire_group_join, tagwire_group_send, tagwire_close, and a tagwire_idle
//   that has spun its share. Callbacks never nest, but with TAGWIRE_THREADS two may run at once.
//   A pack or unpack callback runs inside the endpoint's lock, on any thread that makes progress,
//   the library's own among them. It calls no endpoint; its own refuses it with that same status.
//
// Structs that grow
//   A struct whose first field is `size` may gain fields at its end. Zero it, set `size` to its
//   sizeof, and then set what you need. Fields that an older caller lacks count as zero. Those that
//   an older library lacks have to be zero, or the call fails with TAGWIRE_ERR_UNSUPPORTED. Where the
//   library fills the struct, it zeroes the fields that it lacks, and lowers `size` to leave them out.

#ifndef TAGWIRE_H
#define TAGWIRE_H

#include <stddef.h>
#include <stdint.h>

// In C, a pointer to such a struct with these fields set and the rest zero:
//   tagwire_send(endpoint, TAGWIRE_ARGS(tagwire_send_args, .peer = 1, .data = "hi", .len = 2))
#ifndef __cplusplus
#define TAGWIRE_ARGS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#endif

// The first number of this header's release.
#define TAGWIRE_VERSION_MAJOR 0

// Its second number.
#define TAGWIRE_VERSION_MINOR 1

// Its third number.
#define TAGWIRE_VERSION_PATCH 0

// The length of every endpoint's name.
#define TAGWIRE_NAME_LEN 64

// Flag of tagwire_options: any number of threads may call at once, at the cost of a lock.
#define TAGWIRE_THREADS 256

// Flag of tagwire_options: the `TAGWIRE_*` environment variables are not read.
#define TAGWIRE_IGNORE_ENVIRONMENT 512

// Flag of tagwire_options: a launcher watches the ranks, so the peer timeout defaults to off.
#define TAGWIRE_WATCHED 1024

// Flag of a send: it ends only once a receive has matched it.
#define TAGWIRE_SYNCHRONOUS 2

// Flag of a send, and only a hint: the caller makes progress until it ends.
#define TAGWIRE_AWAITED 4

// Flag of a send or a receive: `data` is an array of `struct iovec`, and `len` or `capacity` says
// how many there are. The array itself is free when the call returns. A receive's do not overlap.
#define TAGWIRE_IOVEC 1

// In place of a peer: a message from anyone matches.
#define TAGWIRE_ANY_SOURCE 4294967295

// What a call returns. Every failure is negative, and later releases may add some.
enum tagwire_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // It is done.
    TAGWIRE_OK = 0,
    // Not yet: an operation goes on, or a probe has found nothing.
    TAGWIRE_PENDING = 1,
    // A pointer is null, or a value makes no sense.
    TAGWIRE_ERR_ARGUMENT = -1,
    // A flag or a field is set that this release does not have.
    TAGWIRE_ERR_UNSUPPORTED = -2,
    // A request, ticket or claim is used up, or was never given.
    TAGWIRE_ERR_STALE = -3,
    // The call is not allowed in the callback that made it.
    TAGWIRE_ERR_IN_CALLBACK = -4,
    // A setting has an unknown name or a bad value.
    TAGWIRE_ERR_SETTING = -5,
    // The launcher could not be used.
    TAGWIRE_ERR_LAUNCHER = -6,
    // The host lacks something that the endpoint needs.
    TAGWIRE_ERR_OPEN = -7,
    // The bytes are not an address that this release can use.
    TAGWIRE_ERR_ADDRESS = -8,
    // No transport that both sides allow reaches the peer.
    TAGWIRE_ERR_UNREACHABLE = -9,
    // No peer has this number.
    TAGWIRE_ERR_NO_SUCH_PEER = -10,
    // The peer has closed, died or broken the protocol. Other peers are not affected.
    TAGWIRE_ERR_PEER_LOST = -11,
    // The message was longer than the receive's room, which holds its start.
    TAGWIRE_ERR_TRUNCATED = -12,
    // The send or receive was cancelled before it matched.
    TAGWIRE_ERR_CANCELLED = -13,
    // The operation's own pack or unpack callback failed.
    TAGWIRE_ERR_CALLBACK_FAILED = -14,
    // The message is incomplete, because its sender's pack callback failed.
    TAGWIRE_ERR_SENDER_FAILED = -15,
    // A group could not be joined, left or sent to.
    TAGWIRE_ERR_MULTICAST = -16,
    // The allocator gave no buffer.
    TAGWIRE_ERR_ALLOC = -17,
    // The endpoint is being closed, or an internal error has shut it down.
    TAGWIRE_ERR_CLOSED = -18,
    // A bug in tagwire, whose cause is on stderr. The endpoint may be shut down, and then uses no
    // buffer and gives no more completions.
    TAGWIRE_ERR_INTERNAL = -19,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_status tagwire_status;
#else
typedef int32_t tagwire_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Whether an operation did what was asked. Take one that a later release adds for a failure.
enum tagwire_outcome
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // The message was sent, or received whole.
    TAGWIRE_DONE = 0,
    // The message was longer than the receive's room, which holds its start.
    TAGWIRE_TRUNCATED = 1,
    // The send or receive was cancelled before it matched.
    TAGWIRE_CANCELLED = 2,
    // The peer can no longer be reached.
    TAGWIRE_PEER_LOST = 3,
    // The peer closed its endpoint without receiving the message.
    TAGWIRE_DECLINED = 4,
    // The operation's own pack or unpack callback failed.
    TAGWIRE_CALLBACK_FAILED = 5,
    // The sender's pack callback failed.
    TAGWIRE_SENDER_FAILED = 6,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_outcome tagwire_outcome;
#else
typedef uint32_t tagwire_outcome;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How long tagwire_idle may sleep.
enum tagwire_sleep
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Not at all: the caller has work of its own that cannot wait.
    TAGWIRE_SLEEP_NEVER = 0,
    // For an eighth of the time waited so far, and at most 10 ms. This suits a caller that also
    // looks at other things, or whose completion another thread may take.
    TAGWIRE_SLEEP_BRIEFLY = 1,
    // Until something happens to the endpoint.
    TAGWIRE_SLEEP_SOUNDLY = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_sleep tagwire_sleep;
#else
typedef uint32_t tagwire_sleep;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// One participant's end of all its conversations.
typedef struct tagwire_endpoint tagwire_endpoint;

// One of the settings that `tagwire info` lists. Its layout never changes.
typedef struct {
    // Such as "TAGWIRE_EAGER_LIMIT" or "eager-limit".
    const char *name;
    // Such as "64 KiB". Empty means the default.
    const char *value;
} tagwire_setting;

// How to open an endpoint. Null in its place is the same as all zeros.
typedef struct {
    // sizeof(tagwire_options)
    size_t size;
    // TAGWIRE_THREADS, TAGWIRE_IGNORE_ENVIRONMENT, TAGWIRE_WATCHED
    uint64_t flags;
    // Applied in order, after the environment's.
    const tagwire_setting *settings;
    // How many those are.
    size_t setting_count;
} tagwire_options;

// The end of a send or a receive. Its layout never changes.
typedef struct {
    // What the operation was started with.
    uint64_t token;
    // The message's match bits.
    uint64_t bits;
    // Its length as it was sent, even if it was truncated.
    size_t len;
    // The other side.
    uint32_t peer;
    // The word that the sender gave.
    uint32_t word;
    // How it ended.
    tagwire_outcome outcome;
} tagwire_completion;

// Is shown one setting. The texts are valid until it returns.
typedef void (*tagwire_setting_fn)(void *context,
                                   const char *name,
                                   const char *value,
                                   const char *default_value,
                                   const char *help);

// Writes the `len` bytes of a message that start at `offset` to `out`. Returns 0, or else fails
// the message. Calls come in order, with no gap, and may split the data anywhere.
typedef int (*tagwire_pack_fn)(void *context, size_t offset, uint8_t *out, size_t len);

// Gets an operation's completion, which is valid until it returns.
typedef void (*tagwire_completion_fn)(tagwire_endpoint *endpoint,
                                      const tagwire_completion *completion);

// A message to send. The struct itself is free when the call returns.
typedef struct {
    // sizeof(tagwire_send_args)
    size_t size;
    // The bytes, the iovecs, or the context of `pack`. It may be null for an empty message.
    const void *data;
    // How many bytes or iovecs.
    size_t len;
    // What receives match it by.
    uint64_t bits;
    // Where it goes.
    uint32_t peer;
    // Travels with it, and takes no part in matching.
    uint32_t word;
    // Any value, which comes back in the completion.
    uint64_t token;
    // TAGWIRE_SYNCHRONOUS, TAGWIRE_AWAITED, TAGWIRE_IOVEC
    uint64_t flags;
    // Unless null, it gives the bytes.
    tagwire_pack_fn pack;
    // Unless null, it gets the completion. Only for tagwire_start_send.
    tagwire_completion_fn callback;
} tagwire_send_args;

// Names an operation of one endpoint until a wait or a test has given its result, and is then set
// to 0, which names none.
typedef uint64_t tagwire_request;

// Takes the `len` bytes of a message that start at `offset`, on the terms of tagwire_pack_fn.
typedef int (*tagwire_unpack_fn)(void *context, size_t offset, const uint8_t *data, size_t len);

// Which message to receive, and where to. The struct itself is free when the call returns.
typedef struct {
    // sizeof(tagwire_recv_args)
    size_t size;
    // The room, the iovecs, or the context of `unpack`. It may be null if there is no room.
    void *data;
    // How many bytes or iovecs.
    size_t capacity;
    // A message matches if its bits equal these wherever `ignore` has a 0.
    uint64_t bits;
    // The bits that are not compared.
    uint64_t ignore;
    // A peer, or TAGWIRE_ANY_SOURCE.
    uint32_t source;
    // TAGWIRE_IOVEC
    uint32_t flags;
    // Any value, which comes back in the completion.
    uint64_t token;
    // Unless null, it takes the bytes.
    tagwire_unpack_fn unpack;
    // Unless null, it gets the completion. Only for tagwire_start_recv.
    tagwire_completion_fn callback;
    // Unless 0, the message that a probe has claimed. `source`, `bits` and `ignore` are not read.
    uint64_t claim;
} tagwire_recv_args;

// A message that a probe has found. Its layout never changes.
typedef struct {
    // Its match bits.
    uint64_t bits;
    // Its length in bytes.
    size_t len;
    // Its sender.
    uint32_t peer;
    // The word that its sender gave.
    uint32_t word;
} tagwire_found;

// One wait's state, which starts as zeros. Its size never changes.
typedef struct {
    // For the library alone.
    uint64_t opaque[6];
} tagwire_waiter;

// An endpoint's figures. Counts run from its opening, over all peers, itself included.
typedef struct {
    // The caller sets it to sizeof(tagwire_stats).
    size_t size;
    // Messages sent.
    uint64_t sent;
    // Their bytes.
    uint64_t sent_bytes;
    // Messages that have arrived, whether or not a receive has matched them yet.
    uint64_t received;
    // Their bytes.
    uint64_t received_bytes;
    // Those of the received whose data stayed with the sender until a receive matched.
    uint64_t received_by_rendezvous;
    // The most bytes that unmatched messages have held at once, envelopes included.
    uint64_t unexpected_peak;
    // Packets that were sent again over UD or UDP. For RC and XRC, see `adapter_retries`.
    uint64_t resends;
    // The RC and XRC connections that it holds now.
    uint64_t connections;
    // The bytes that it keeps registered with RDMA adapters now.
    uint64_t pinned_bytes;
    // How often the ports on which it has used RC or XRC have sent packets again after a loss, for
    // any of their users. UINT64_MAX if an adapter does not tell.
    uint64_t adapter_retries;
} tagwire_stats;

// What an endpoint has counted of one group.
typedef struct {
    // The caller sets it to sizeof(tagwire_group_stats).
    size_t size;
    // Messages sent to the group.
    uint64_t sent;
    // Messages that were given to a receive, or kept for one.
    uint64_t received;
    // Messages that peers are known to have sent, and that will never be received here.
    uint64_t missed;
    // Those of the missed that came, matched no receive, and found no room to wait.
    uint64_t overflowed;
    // Messages dropped because their sender is not a known peer.
    uint64_t strangers;
} tagwire_group_stats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's latest failed call failed, and what to change; at first it is empty. The text
// is valid until another of the thread's calls fails.
const char *tagwire_last_error(void);

// The release of the library in use, such as "0.1.0". It may be later than the header's.
const char *tagwire_version(void);

// Opens an endpoint with no peer, for a runtime that exchanges addresses by its own means.
// `options` may be null. A failure sets `*endpoint` to null.
tagwire_status tagwire_open(const tagwire_options *options, tagwire_endpoint **endpoint);

// Opens an endpoint in the job that `tagwire run` or another launcher has started, through PMI-1
// or PMIx. It returns once every rank has called it, and a process joins once. With no launcher,
// the job has one rank. `options`, `rank` and `size` may be null.
//
// Each rank is the peer with its number. The first call that names a rank which has sent nothing
// here asks the launcher for its address, and waits for the answer.
tagwire_status tagwire_join(const tagwire_options *options,
                            tagwire_endpoint **endpoint,
                            uint32_t *rank,
                            uint32_t *size);

// Waits until every send has left or failed, leaves the job if there is one, and frees the
// endpoint. No other thread is in a call on it. Receives that have not matched are cancelled, and
// the senders of messages that were not received are told so. Callbacks that are still to run do
// so, with an endpoint that takes only tagwire_explain and tagwire_get_stats; completions that
// tagwire_progress has not given are dropped. In a forked child it touches nothing of the parent's.
//
// It returns the failure of a request that nobody has waited for, if a message was lost by that.
// The endpoint is gone all the same, unless the status is TAGWIRE_ERR_IN_CALLBACK.
tagwire_status tagwire_close(tagwire_endpoint *endpoint);

// Gives what a peer needs to reach this endpoint: at most 240 opaque bytes, which stay valid until
// the endpoint is closed.
tagwire_status tagwire_address(tagwire_endpoint *endpoint, const uint8_t **address, size_t *len);

// Writes the endpoint's name, of TAGWIRE_NAME_LEN bytes, for a runtime that has no room for its
// address. tagwire_add_peer takes that too, and the peer is asked for the rest on first use. It
// fails if the endpoint has neither udp nor tcp to be asked by, and its other transports do not fit.
tagwire_status tagwire_name(tagwire_endpoint *endpoint,
                            uint8_t *name);

// Gives the number of the peer with this address, which may be the endpoint's own. Peers count
// from 0 in the order in which the endpoint learns of them, here or by a first message; in a job,
// one from outside has some number above every rank's. The same address always gives the same peer.
// Nothing is connected until it is used.
tagwire_status tagwire_add_peer(tagwire_endpoint *endpoint,
                                const uint8_t *address,
                                size_t len,
                                uint32_t *peer);

// Fetches the address of one of the job's ranks now, and fails if no transport reaches it. A
// group's member needs that, since a group's messages are taken only from known peers.
tagwire_status tagwire_add_rank(tagwire_endpoint *endpoint, uint32_t rank);

// Connects to a peer now, so that its loss will be noticed. Any send, receive or probe that names
// the peer does so too, and so does its first message.
tagwire_status tagwire_watch_peer(tagwire_endpoint *endpoint, uint32_t peer);

// Takes the oldest loss, or returns TAGWIRE_PENDING if there is none. `loss` gets the `peer` and
// the outcome TAGWIRE_PEER_LOST, and tagwire_explain says why. Each peer that closes, dies or fails
// is given once. The call makes no progress; a loss makes the descriptor readable.
tagwire_status tagwire_take_lost_peer(tagwire_endpoint *endpoint, tagwire_completion *loss);

// Unless `on` is 0, as it is at first, a receive or probe from any source does not wait while
// tagwire_take_lost_peer has a loss to give. It fails as if it had named that peer. One that finds a
// message still gets it.
tagwire_status tagwire_fail_any_source_on_loss(tagwire_endpoint *endpoint,
                                               uint32_t on);

// Ends all dealings with a peer, lost or not. Operations that name it end
// as TAGWIRE_PEER_LOST, its unmatched messages are dropped, and its connection and credit are
// freed. It sees this endpoint as closed. A removal is no loss to take.
//
// The call does not wait, but the peer gets a second to take the sends that have completed.
// The removal is final: adding the address again gives the same, removed peer.
tagwire_status tagwire_remove_peer(tagwire_endpoint *endpoint, uint32_t peer);

// Calls `show` for every setting, with the value that an endpoint with these options would have.
tagwire_status tagwire_describe_settings(const tagwire_options *options,
                                         tagwire_setting_fn show,
                                         void *context);

// Sends a message, and returns when its buffer is free. A large one waits for its receive.
tagwire_status tagwire_send(tagwire_endpoint *endpoint, const tagwire_send_args *args);

// Starts a send, and gives a request to wait for.
tagwire_status tagwire_isend(tagwire_endpoint *endpoint,
                             const tagwire_send_args *args,
                             tagwire_request *request);

// Starts a send whose completion goes to its callback, or else to tagwire_progress, and returns
// TAGWIRE_PENDING.
//
// Unless `completion` is null, a send that ends at once is reported there and in no other way, and
// the status is TAGWIRE_OK whatever its outcome. For that, a send with no callback needs the token
// 0, or one that no operation has whose completion is still to be taken.
tagwire_status tagwire_start_send(tagwire_endpoint *endpoint,
                                  const tagwire_send_args *args,
                                  tagwire_completion *completion);

// A tagwire_start_send with a null `completion` that can be cancelled. `ticket` gets a number for
// tagwire_cancel before any thread can see the completion.
tagwire_status tagwire_start_send_with_ticket(tagwire_endpoint *endpoint,
                                              const tagwire_send_args *args,
                                              uint64_t *ticket);

// Receives a message, and returns the receive's own status. `completion` may be null.
tagwire_status tagwire_recv(tagwire_endpoint *endpoint,
                            const tagwire_recv_args *args,
                            tagwire_completion *completion);

// Starts a receive, and gives a request to wait for.
tagwire_status tagwire_irecv(tagwire_endpoint *endpoint,
                             const tagwire_recv_args *args,
                             tagwire_request *request);

// Starts a receive whose completion goes to its callback, or else to tagwire_progress, even if its
// message is there already. Unless `ticket` is null, it gets a number for tagwire_cancel before any
// thread can see the completion.
tagwire_status tagwire_start_recv(tagwire_endpoint *endpoint,
                                  const tagwire_recv_args *args,
                                  uint64_t *ticket);

// Cancels the send or receive with this ticket or request, and does not wait. If it is too late,
// the status is TAGWIRE_ERR_STALE and the operation goes on.
//
// After TAGWIRE_OK, a receive ends as TAGWIRE_CANCELLED. A send may have to ask its receiver, so
// its completion tells: either that outcome, and the message is never received, or the usual one.
tagwire_status tagwire_cancel(tagwire_endpoint *endpoint, uint64_t ticket);

// Waits for a request, and returns its operation's own status. `completion` may be null.
tagwire_status tagwire_wait(tagwire_endpoint *endpoint,
                            tagwire_request *request,
                            tagwire_completion *completion);

// A tagwire_wait that makes progress once, and returns TAGWIRE_PENDING if the operation goes on.
tagwire_status tagwire_test(tagwire_endpoint *endpoint,
                            tagwire_request *request,
                            tagwire_completion *completion);

// Waits for one of the requests that are not 0, as tagwire_wait does, and gives its `index`. If
// there is none, that is `count` and the status is TAGWIRE_OK.
tagwire_status tagwire_wait_any(tagwire_endpoint *endpoint,
                                tagwire_request *requests,
                                size_t count,
                                size_t *index,
                                tagwire_completion *completion);

// Waits for all of the requests that are not 0, and returns the status of the first that failed.
// Unless `completions` is null, each one's is stored at its own index there.
tagwire_status tagwire_wait_all(tagwire_endpoint *endpoint,
                                tagwire_request *requests,
                                size_t count,
                                tagwire_completion *completions);

// Waits for a message that a receive with this source, bits and ignore would get. `found` may be
// null. If `claim` is, the message is left where it is. Otherwise it is taken out of matching, and
// only a receive with that claim gets it; one with no room discards it.
tagwire_status tagwire_probe(tagwire_endpoint *endpoint,
                             uint32_t source,
                             uint64_t bits,
                             uint64_t ignore,
                             tagwire_found *found,
                             uint64_t *claim);

// A tagwire_probe that makes progress once, and returns TAGWIRE_PENDING if it finds nothing.
tagwire_status tagwire_iprobe(tagwire_endpoint *endpoint,
                              uint32_t source,
                              uint64_t bits,
                              uint64_t ignore,
                              tagwire_found *found,
                              uint64_t *claim);

// Moves messages along, and runs the callbacks that are due. After a pause in the program's calls
// it goes on for as long as data keeps coming, up to 20 ms. It stores up to
// `capacity` completions of operations that have neither a request nor a callback, and returns how
// many, or a failure's status. With a `capacity` of 0, `completions` may be null.
int tagwire_progress(tagwire_endpoint *endpoint, tagwire_completion *completions, int capacity);

// Follows a tagwire_progress that did not end the caller's wait: it spins at first, then yields,
// then sleeps, unless there are completions to take. Call tagwire_progress again after each.
// Returns 1 if it gave up the core, 0 if not, or a failure's status.
int tagwire_idle(tagwire_endpoint *endpoint, tagwire_waiter *waiter, tagwire_sleep sleep);

// Gives a file descriptor for an event loop to wait on, each time after tagwire_arm. It is the
// endpoint's: do not read or close it.
tagwire_status tagwire_descriptor(tagwire_endpoint *endpoint, int *descriptor);

// Returns TAGWIRE_OK if it is safe to wait until that descriptor is readable. TAGWIRE_PENDING says
// that something has happened: make progress, test the requests, and call it again.
tagwire_status tagwire_arm(tagwire_endpoint *endpoint);

// Turns a completion's outcome into a status, and a failure into the text of tagwire_last_error.
tagwire_status tagwire_explain(tagwire_endpoint *endpoint, const tagwire_completion *completion);

// Gives `len` zeroed bytes from a page boundary, which this endpoint moves faster than any others,
// whole or in parts. Making them is slow, so keep them. They stay valid after the endpoint has
// closed, and a forked child shares them. The limits are 4096 buffers of an endpoint at a time, and
// half of the host's memory. A failure sets `*data` to null.
tagwire_status tagwire_alloc(tagwire_endpoint *endpoint, size_t len, void **data);

// Frees what tagwire_alloc gave, once no operation uses it.
tagwire_status tagwire_free(void *data);

// Gives the endpoint's figures, in a time that grows with the peers in use.
tagwire_status tagwire_get_stats(tagwire_endpoint *endpoint, tagwire_stats *stats);

// Joins the multicast group with this number, from 0 to 65535, and waits for the network to agree.
// It needs an RDMA port. Unless `max_len` is null, it gets the length of the longest message.
//
// A group's messages come by ordinary receives and probes, and only from known peers. One may be
// lost; none comes twice, or after a later one of its sender to that group.
tagwire_status tagwire_group_join(tagwire_endpoint *endpoint, uint32_t group, size_t *max_len);

// Sends a message to every other member, and returns when its buffer is free. It waits for no
// member. `peer` and `token` are not read, and the only flag is TAGWIRE_IOVEC.
tagwire_status tagwire_group_send(tagwire_endpoint *endpoint,
                                  uint32_t group,
                                  const tagwire_send_args *args);

// Leaves a group. Messages that have arrived can still be received, and those sent still go.
tagwire_status tagwire_group_leave(tagwire_endpoint *endpoint, uint32_t group);

// Gives a group's counts so far.
tagwire_status tagwire_get_group_stats(tagwire_endpoint *endpoint,
                                       uint32_t group,
                                       tagwire_group_stats *stats);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAGWIRE_H */
