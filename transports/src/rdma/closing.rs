//! This endpoint's own close.
//!
//! No acknowledgement is awaited for ever. Once a peer has all our frames it is told that we are
//! leaving, and from then on takes a short silence for our close. So it ends cleanly even if our
//! last acknowledgement and every copy of our goodbye are lost.

use super::hub::Hub;
use super::nic::Request;
use super::outbox::BATCH;
use super::peer::{Route, Slot};
use super::wire::{Envelope, Record};
use crate::device::Completion;
use crate::reliable::Nanos;

/// How long a peer that is leaving may be silent.
pub const LEAVING_PATIENCE: Nanos = 2_000_000_000;
/// How long we wait for peers to acknowledge that we are leaving. They may not be polling.
const LINGER: Nanos = 20_000_000;
const GOODBYE_COPIES: usize = 3;
/// How long the adapter is given to send them.
const GOODBYE_WAIT: Nanos = 2_000_000_000;
/// This many polls at one instant mean a simulated clock that nobody moves.
const STANDSTILL: u32 = 256;

pub struct Closing {
    process: u32,
    linger_until: Nanos,
    /// Lets the adapter work during a call that waits for it.
    pub pause: Box<dyn FnMut() + Send>,
}

impl Default for Closing {
    fn default() -> Self {
        Self {
            process: std::process::id(),
            linger_until: 0,
            pause: Box::new(std::thread::yield_now),
        }
    }
}

impl Closing {
    /// False in a forked child, which must leave its parent's queues alone.
    pub fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    /// One step of an orderly close. `resent` says that no frame for a peer waits to be repeated.
    pub fn finish(&mut self, hub: &mut Hub, resent: impl Fn(Slot) -> bool) -> bool {
        let now = hub.nic.now();
        let (mut delivered, mut acknowledged) = (true, true);
        for slot in hub.peers.slots() {
            let peer = &hub.peers[slot];
            if !peer.is_live() {
                continue;
            }
            let drained = peer.order.credited == peer.order.next_sent;
            let has_all = match peer.route {
                _ if drained => true,
                Route::Connected(route) => hub.sender(slot, route).flush(),
                Route::Datagram => false,
                Route::Unasked | Route::Blocked => resent(slot),
            };
            delivered &= has_all;
            if has_all && !std::mem::replace(&mut hub.peers[slot].knows_we_leave, true) {
                hub.tell(slot, Record::Leaving {});
                self.linger_until = now + LINGER;
            }
            acknowledged &= hub.ud.reliable.is_flushed(slot.channel());
        }
        hub.flush_now();
        delivered && (acknowledged || now >= self.linger_until)
    }

    /// Says goodbye to every live peer, and waits a bounded time for the adapter to send that.
    /// Whatever else the completion queue holds is dropped.
    pub fn say_goodbye(mut self, hub: &mut Hub) {
        let (queue, start) = (hub.ud.queue(), hub.nic.now());
        let live: Vec<_> = hub.peers.slots().filter(|&slot| hub.peers[slot].is_live()).collect();
        let mut unsent = live.repeat(GOODBYE_COPIES);
        let mut batch = [Completion::default(); BATCH];
        // Any of them may be the last, and only a completion shows that it has left.
        hub.outbox.signal_all(queue);
        let mut standstill = 0;
        loop {
            while let Some(&slot) = unsent.last() {
                let to = (slot, &hub.peers[slot]);
                if !hub.ud.goodbye(&mut hub.nic, &mut hub.outbox, to, Envelope::CLOSED) {
                    break;
                }
                unsent.pop();
            }
            if !hub.outbox.awaits_completion(queue) || hub.outbox.has_failed(queue) {
                return;
            }
            let Ok(count) = hub.nic.poll(&mut batch) else { return };
            for done in &batch[..count] {
                if let Request::Send { queue, number } = Request::of(done.id()) {
                    hub.outbox.complete(queue, number, done.status());
                }
            }
            if count == 0 {
                (self.pause)();
            }
            let before = std::mem::replace(&mut hub.now, hub.nic.now());
            standstill = if count == 0 && hub.now == before { standstill + 1 } else { 0 };
            if standstill == STANDSTILL || hub.now - start >= GOODBYE_WAIT {
                return;
            }
        }
    }
}
