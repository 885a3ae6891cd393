/* Short cuts into the library, from capi/src/shortcuts.rs. They check no argument, and libtagwire
 * does not export them. */
#ifndef PML_TAGWIRE_SHORTCUTS_H
#define PML_TAGWIRE_SHORTCUTS_H

#include "tagwire.h"

#include <stdbool.h>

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

#endif
