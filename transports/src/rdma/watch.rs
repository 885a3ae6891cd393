//! Looks in on quiet peers, so that one that dies is found even when nothing is being sent to it.
//!
//! Every peer is due after the same interval, so a plain queue is in order of time.

use std::collections::VecDeque;

use super::hub::Hub;
use super::peer::{Route, Slot};
use crate::reliable::{NEVER, Nanos};

/// The most peers looked at in one poll.
const BATCH: usize = 16;

#[derive(Default)]
pub struct Watch {
    due: VecDeque<(Nanos, Slot)>,
}

impl Watch {
    pub fn add(&mut self, hub: &Hub, slot: Slot) {
        self.due.push_back((hub.now + hub.patience() / 8, slot));
    }

    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.due.front().map_or(NEVER, |&(at, _)| at)
    }

    pub fn advance(&mut self, hub: &mut Hub) {
        for _ in 0..BATCH {
            if self.deadline() > hub.now {
                return;
            }
            let Some((_, slot)) = self.due.pop_front() else { return };
            let peer = &mut hub.peers[slot];
            if !peer.is_live() {
                continue;
            }
            match (std::mem::take(&mut peer.heard), peer.route) {
                (true, _) => {}
                (false, Route::Connected(route)) => hub.sender(slot, route).probe(0),
                (false, _) => hub.ud.reliable.ping(slot.channel(), hub.now),
            }
            self.add(hub, slot);
        }
    }
}
