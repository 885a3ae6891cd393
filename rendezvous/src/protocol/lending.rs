//! Sends an eager message without a copy, if the transport can. Its send then ends a little later,
//! though still with no help from the receiver.

use tagwire_transports::{Framing, Header, LEAST_LENT, PeerId, Transport};
use zerocopy::IntoBytes;

use super::Protocol;
use crate::wire::{self, Trailer};
use crate::{Outcome, Send};

impl Protocol {
    /// Whether `lend` is likely to take a message.
    #[inline(always)]
    pub fn may_lend(&self, via: &impl Transport, peer: PeerId, data: &[u8]) -> bool {
        data.len() >= LEAST_LENT
            && (self.channels.get(peer).and_then(|it| it.outbox.link()))
                .is_some_and(|link| via.may_lend(link, data))
    }

    /// Starts a standard send, or returns false having done nothing.
    #[inline(never)]
    pub fn lend(&mut self, via: &mut impl Transport, send: &Send) -> bool {
        let (Some(channel), Some(data)) = (self.channels.get_mut(send.peer), send.source.bytes())
        else {
            return false;
        };
        let Some(link) = channel.outbox.link_for_now(data.len()) else { return false };
        let header = |kind| Header { kind, word: send.word, bits: send.bits };
        let trailer = Trailer::new(data.len(), None);
        let framing = Framing {
            whole: header(wire::WHOLE),
            opening: (header(wire::BEGIN), trailer.as_bytes()),
            piece: header(wire::MORE),
        };
        // SAFETY: the data is the send's, which completes only in `on_returned`.
        let frames = unsafe { via.lend(link, framing, data, self.lent.vacant_key() as u32) };
        let Some(frames) = frames else { return false };
        self.lent.insert(send.completion(Outcome::Done));
        channel.outbox.pay(data.len());
        channel.count_sent(data.len());
        channel.counts.frames += frames as u64;
        true
    }

    /// Takes the end of a transport's loan. Like a copied message, it counts as sent even if its
    /// receiver is lost.
    pub fn on_returned(&mut self, token: u32) {
        self.done.extend(self.lent.try_remove(token as usize));
    }
}
