//! A peer's life: its first use, and its loss or removal.

use tagwire_transports::{LinkId, PeerId};

use super::Protocol;
use crate::channel::Status;

impl Protocol {
    /// Whether a peer is in use, and not lost.
    #[inline(always)]
    pub fn is_open(&self, peer: PeerId) -> bool {
        self.channels.get(peer).is_some_and(|channel| !channel.status.has_ended())
    }

    /// The link to a peer that is in use, once it has one.
    pub fn link_to(&self, peer: PeerId) -> Option<LinkId> {
        self.channels.get(peer).filter(|it| it.status == Status::Open)?.outbox.link()
    }

    /// Starts using a peer: the next flush connects to it, so that its loss will be noticed.
    pub fn open(&mut self, peer: PeerId) {
        self.channels.of(peer);
    }

    /// Has the next flush ask for a link again, if the peer is in use and there was none to give.
    pub fn connect_again(&mut self, peer: PeerId) {
        if self.channels.get(peer).is_some_and(|channel| channel.outbox.link().is_none()) {
            self.channels.wake(peer);
        }
    }

    /// Fails all that is under way with a peer. What it sent eagerly can still be received.
    pub fn on_lost(&mut self, peer: PeerId) {
        self.channels.wake(peer).status = Status::Lost;
        self.removals.forget(peer);
        let (receiver, mut fx) = self.split();
        receiver.on_lost(peer, &mut fx);
    }

    /// Takes no more messages from a peer that has been connected, but goes on writing what is
    /// queued for it. No send may be added, and `remove` has to follow.
    pub fn begin_removal(&mut self, peer: PeerId) {
        let channel = self.channels.wake(peer);
        if channel.status == Status::Open {
            channel.status = Status::Removing;
            self.removals.writing.insert(peer, channel.outbox.take_params());
        }
    }

    /// Stops all traffic with a peer that has been connected. A later flush disconnects it.
    pub fn remove(&mut self, peer: PeerId) {
        let channel = self.channels.wake(peer);
        if !matches!(channel.status, Status::Removed | Status::Lost) {
            channel.status = Status::Removed;
            channel.outbox.stop();
            if channel.outbox.link().is_some() {
                self.removals.add(peer);
            }
        }
    }

    /// Whether a flush may have a removed peer to disconnect, for no other reason than the time.
    pub fn is_removing(&self) -> bool {
        self.removals.any()
    }
}
