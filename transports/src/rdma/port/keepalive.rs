//! Probes the peers that have been quiet for a [round](crate::reliable::keepalive).

use super::hub::Hub;
use super::peer::{Change, Route};
use super::silence;
use crate::reliable::Nanos;
use crate::reliable::keepalive::Rounds;

/// A peer is probed after two quiet rounds at most, so a silence is known within a minute.
const LONGEST_ROUND: Nanos = 15_000_000_000;

#[derive(Default)]
pub struct Keepalive {
    rounds: Rounds,
}

impl Keepalive {
    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.rounds.due
    }

    pub fn advance(&mut self, hub: &mut Hub) {
        if self.rounds.due > hub.now {
            return;
        }
        for slot in self.rounds.advance(hub.peers.count(), hub.now, hub.patience(), LONGEST_ROUND) {
            if !hub.peers[slot].is_live() {
                continue;
            }
            if std::mem::take(&mut hub.peers[slot].heard) {
                silence::look_up(hub, slot);
                // Its UD channel may have been silent for hours when it falls back to that.
                hub.ud.reliable.vouch(slot.channel(), self.rounds.began[1]);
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
