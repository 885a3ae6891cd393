//! What a helper thread needs of the protocol: who is waited for, and [deferred](crate::callbacks)
//! callbacks.

use tagwire_transports::PeerId;

use super::Protocol;
use crate::callbacks::Deferred;
use crate::wire::Control;

/// How much data may wait for callbacks before its senders are told to pause.
const MOST_DEFERRED: usize = 16 << 20;

impl Protocol {
    /// Whether no send is unfinished, and nothing is arriving in pieces.
    #[inline(always)]
    pub fn holds_nothing(&self) -> bool {
        self.channels.hold_nothing()
    }

    /// Whether a send to this peer is unfinished, or something is arriving from it in pieces.
    pub fn waits_on(&self, peer: PeerId) -> bool {
        self.channels.get(peer).is_some_and(|it| !it.outbox.is_quiet() || it.is_in_pieces())
    }

    /// Whether anything waits to be written, or is arriving in pieces or by a fetch.
    pub fn has_data_under_way(&self) -> bool {
        let mut channels = self.channels.iter();
        self.receiver.is_fetching()
            || self.notes.any_leaving()
            || (!self.holds_nothing()
                && channels.any(|(_, it)| it.outbox.has_work() || it.is_in_pieces()))
    }

    /// Pairs with `run_deferred`, which has to come before any use that is not deferring.
    pub fn keep_deferred(&mut self, deferred: Deferred) {
        if self.deferred.bytes() + deferred.bytes() >= MOST_DEFERRED {
            for peer in deferred.senders().filter(|&peer| self.paused.insert(peer)) {
                self.channels.tell(peer, Control::Pause(true));
            }
        }
        self.deferred.append(deferred);
    }

    /// Unpacks what was deferred. A receive whose callback fails ends as it would have at the time.
    pub fn run_deferred(&mut self) {
        for receive in std::mem::take(&mut self.deferred).run() {
            if !self.done.spoil(&receive) {
                self.channels.receive(PeerId(receive.peer), |it| it.spoil(&receive));
            }
        }
        for peer in std::mem::take(&mut self.paused) {
            self.channels.tell(peer, Control::Pause(false));
        }
    }
}
