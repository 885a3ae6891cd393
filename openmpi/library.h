/* Calls into the library that only this component makes, from capi/src/component.rs. They check no
 * argument, and libtagwire does not export them. */
#ifndef PML_TAGWIRE_LIBRARY_H
#define PML_TAGWIRE_LIBRARY_H

#include "tagwire.h"

#include <stdbool.h>

/* Takes back a receive, which then gets no completion; false if it has matched or failed. */
bool tagwire_withdraw(tagwire_endpoint *endpoint, uint64_t ticket);

/* Whether a peer is lost but not known to have failed: it closed, or was gone before any contact. */
bool tagwire_has_left(tagwire_endpoint *endpoint, uint32_t peer);

/* Whether a peer is reached over shared memory. */
bool tagwire_shares_host(tagwire_endpoint *endpoint, uint32_t peer);

/* Says whether messages with this context, the upper half of the match bits, may still be received.
 * If not, those that wait are dropped, and so are those that come later. */
void tagwire_use_context(tagwire_endpoint *endpoint, uint32_t context, bool used);

#endif
