//! Chooses how a large buffer moves: by RDMA read, by zero-copy receive on UD, or else in frames.
//!
//! A transfer counts as the traffic that its frames would have been, so it too counts towards a
//! connection.

use super::connections::frames_in;
use super::hub::Hub;
use super::peer::{Route, Slot};
use super::slow_path::SlowPath;
use super::wire::Ticket;
use crate::Handle;
use crate::rdma::pins::{COPIED_IF_UNCACHED, Span};

/// A buffer up to this size is better sent in frames.
const NOT_WORTH_FETCHING: usize = 8 << 10;

/// Whether copying a buffer beats registering it again for each transfer.
fn is_better_copied(hub: &mut Hub, buffer: Span) -> bool {
    buffer.len <= COPIED_IF_UNCACHED && !hub.nic.pins.may_keep(buffer)
}

/// See [`Transport::expose`](crate::Transport::expose).
///
/// # Safety
/// As there.
pub unsafe fn expose(
    hub: &mut Hub,
    slow_path: &mut SlowPath,
    slot: Slot,
    data: Span,
) -> Option<Handle> {
    if !hub.config.single_copy || data.len <= NOT_WORTH_FETCHING || !hub.peers[slot].is_live() {
        return None;
    }
    if is_better_copied(hub, data) {
        return None;
    }
    slow_path.connections.count_sent(hub, slot, frames_in(data.len));
    let read = slow_path.connections.may_be_read(hub, slot);
    Some(Handle(zerocopy::transmute!(slow_path.exposures.expose(&mut hub.nic, slot, data, read))))
}

pub fn retract(hub: &mut Hub, slow_path: &mut SlowPath, slot: Slot, handle: Handle) {
    let ticket: Ticket = zerocopy::transmute!(handle.0);
    slow_path.exposures.retract(hub, slot, ticket.exposure.get());
}

/// See [`Transport::fetch`](crate::Transport::fetch).
///
/// # Safety
/// As there.
pub unsafe fn fetch(
    hub: &mut Hub,
    slow_path: &mut SlowPath,
    (slot, from): (Slot, Handle),
    into: Span,
    token: u32,
) -> bool {
    if !hub.config.single_copy || into.len == 0 || !hub.peers[slot].is_live() {
        return false;
    }
    if is_better_copied(hub, into) {
        return false;
    }
    let ticket: Ticket = zerocopy::transmute!(from.0);
    let SlowPath { connections, zero_copy_receiver, reads, .. } = slow_path;
    connections.count_sent(hub, slot, frames_in(into.len));
    let may_read = match hub.peers.route(slot) {
        Route::Connected(route) => connections.cache.may_pin(route.conn),
        _ => false,
    };
    // SAFETY: the caller lends the buffer until `fetched` or `shut_down`, and `SlowPath` calls
    // `fetched` only for tokens that these two have finished with.
    let started = unsafe {
        if !may_read && hub.peers[slot].may_use_ud() {
            zero_copy_receiver.start(hub, (slot, ticket.exposure.get()), into, token)
        } else {
            reads.start(hub, &mut connections.cache, (slot, ticket), into, token);
            true
        }
    };
    hub.flush_now();
    started
}
