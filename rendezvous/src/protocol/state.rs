//! What is under way, and what has been counted.

use tagwire_transports::PeerId;

use super::Protocol;
use crate::{Counts, Waiting};

impl Protocol {
    /// Whether every send has completed, and no matched receive is still being filled.
    pub fn is_quiet(&self) -> bool {
        !self.receiver.is_fetching() && self.lent.is_empty() && self.channels.are_quiet()
    }

    /// Whether no send waits, and no message is arriving. It takes no search.
    #[inline(always)]
    pub fn is_at_rest(&self) -> bool {
        self.channels.hold_nothing() && !self.receiver.is_fetching()
    }

    /// Whether a message has begun to arrive, or frames wait for room. It takes no search.
    pub fn is_mid_transfer(&self) -> bool {
        self.receiver.is_fetching() || self.channels.any_receiving() || self.channels.any_to_write()
    }

    /// Whether any matched receive is still being filled.
    pub fn is_receiving(&self) -> bool {
        self.receiver.is_fetching() || self.channels.iter().any(|(_, it)| it.is_receiving())
    }

    /// Whether one is, by this peer.
    pub fn is_receiving_from(&self, peer: PeerId) -> bool {
        self.receiver.fetches.involve(peer)
            || self.channels.iter().any(|(from, it)| from == peer && it.is_receiving())
    }

    /// Every send that has not ended.
    pub fn waiting_sends(&self) -> impl Iterator<Item = Waiting> {
        self.channels.iter().flat_map(|(_, channel)| channel.outbox.waiting())
    }

    /// The traffic with each peer that was ever used.
    pub fn counts(&self) -> impl Iterator<Item = (PeerId, Counts)> {
        self.channels.iter().map(|(peer, channel)| (peer, channel.counts))
    }

    /// Whether no message has been sent to a peer, and none has come from it.
    pub fn has_had_no_message(&self, peer: PeerId) -> bool {
        self.channels.get(peer).is_none_or(|it| it.counts.sent + it.counts.received == 0)
    }

    /// The most bytes that unmatched messages have held at once, envelopes included.
    pub fn unexpected_peak(&self) -> u64 {
        self.receiver.peak()
    }
}
