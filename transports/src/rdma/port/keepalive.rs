//! Probes quiet peers, so that one that dies is found even when nothing is being sent to it.
//!
//! A round goes through the table a few peers at a time, so it keeps nothing for any of them.

use super::hub::Hub;
use super::peer::{Change, Route, Slot};
use super::silence;
use crate::reliable::Nanos;

/// The most peers looked at in one poll.
const BATCH: usize = 16;
/// A peer is probed after two quiet rounds at most, so a silence is known within a minute.
const LONGEST_ROUND: Nanos = 15_000_000_000;

#[derive(Default)]
pub struct Keepalive {
    next: u32,
    /// When the latest round began, and the one before it.
    began: [Nanos; 2],
    due: Nanos,
}

impl Keepalive {
    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.due
    }

    pub fn advance(&mut self, hub: &mut Hub) {
        if self.due > hub.now {
            return;
        }
        if self.next == 0 {
            self.began = [hub.now, self.began[0]];
        }
        for _ in 0..BATCH {
            let slot = Slot(self.next);
            let Some(peer) = hub.peers.get(slot) else {
                (self.next, self.due) =
                    (0, self.began[0] + (hub.patience() / 8).min(LONGEST_ROUND));
                return;
            };
            self.next += 1;
            if !peer.is_live() {
                continue;
            }
            if std::mem::take(&mut hub.peers[slot].heard) {
                silence::look_up(hub, slot);
                // Its UD channel may have been silent for hours when it falls back to that.
                hub.ud.reliable.vouch(slot.channel(), self.began[1]);
                continue;
            }
            // The connection shows whether its adapter answers, and UD whether its process does.
            match hub.peers.route(slot) {
                Route::Connected(route) => hub.sender(slot, route).probe(0),
                _ => hub.peers.changes.push_back((slot, Change::Quiet)),
            }
            hub.ud.reliable.ping(slot.channel(), hub.now);
        }
    }
}
