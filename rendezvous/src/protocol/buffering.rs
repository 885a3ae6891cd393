//! The buffering of small offers. The caller has the unmatched messages and the time, so it says when.

use tagwire_transports::{PeerId, Transport};

use super::Protocol;
use crate::{Message, Unbuffered};

impl Protocol {
    /// Whether `prefetch` is due, which is asked before each flush.
    #[inline(always)]
    pub fn wants_prefetch(&mut self) -> bool {
        self.receiver.take_room_for_offers()
    }

    /// Goes through the unmatched messages, oldest first, and asks for the data of those that were
    /// offered for lack of credit, as far as there is room for it now.
    #[cold]
    pub fn prefetch<'a>(
        &mut self,
        unmatched: impl Iterator<Item = (PeerId, u64, &'a mut Message)>,
    ) {
        for (peer, bits, message) in unmatched {
            if !self.receiver.prefetch(peer, bits, message, &mut self.channels) {
                break;
            }
        }
    }

    /// The same for every offer that is small enough, whatever it was offered for. True if it asked
    /// for any.
    pub fn buffer_offers<'a>(
        &mut self,
        unmatched: impl Iterator<Item = (PeerId, u64, &'a mut Message)>,
    ) -> bool {
        self.receiver.buffer_offers(unmatched, &mut self.channels)
    }

    /// Whether `start_prefetches`, `unbuffered`, `take_shrunk` or `has_notes` is due after a flush.
    #[inline(always)]
    pub fn wants_watching(&self) -> bool {
        self.receiver.wants_watching()
    }

    /// Has the transport move the data that was asked for, where it can. True if there was any.
    pub fn start_prefetches(&mut self, via: &mut impl Transport) -> bool {
        let (receiver, mut fx) = self.split();
        receiver.start_prefetches(via, &mut fx)
    }

    /// The small offers that wait, if any do. A flush is then wanted, so that the caller asks again.
    pub fn unbuffered(&mut self) -> Option<Unbuffered> {
        self.receiver.unbuffered().inspect(|_| self.channels.ask_for_flush())
    }

    /// Lets unmatched messages hold so much more, until they are received.
    pub fn grow_budget(&mut self, step: u64) {
        self.receiver.grow(step, &mut self.channels);
    }

    /// Whether much of a grown budget has been received since the last call.
    pub fn take_shrunk(&mut self) -> bool {
        self.receiver.take_shrunk()
    }
}
