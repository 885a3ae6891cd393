//! Peers that the user has removed, until their transports have been told.
//!
//! A send that has completed must still arrive, so a link stays until its frames are delivered, or
//! for [`PATIENCE`]. The transport then reports the peer lost, and only that ends the transfers
//! under way: until then the peer may still be using their buffers.

use std::collections::HashMap;
use std::time::Duration;

use tagwire_transports::{Fault, LinkId, PeerId, Transport};

use crate::outbox::{Next, SendParams};

/// How long a removed peer is given to acknowledge its frames.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Removals {
    /// Each with the time at which its link was first found to hold frames.
    waiting: HashMap<PeerId, Option<Duration>>,
    /// The credit of those whose queues are still being written.
    pub writing: HashMap<PeerId, SendParams>,
}

impl Removals {
    pub fn add(&mut self, peer: PeerId) {
        self.writing.remove(&peer);
        self.waiting.insert(peer, None);
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.writing.remove(&peer);
        self.waiting.remove(&peer);
    }

    pub fn any(&self) -> bool {
        !(self.waiting.is_empty() && self.writing.is_empty())
    }

    /// Disconnects a removed peer if it is time to.
    #[cold]
    pub fn advance(&mut self, peer: PeerId, link: LinkId, via: &mut impl Transport) -> Next {
        let Some(since) = self.waiting.get_mut(&peer) else { return Next::News };
        if via.undelivered_at(link).is_some_and(|now| now < *since.get_or_insert(now) + PATIENCE) {
            return Next::Room;
        }
        self.forget(peer);
        via.disconnect(link, Fault::Removed);
        Next::News
    }
}
