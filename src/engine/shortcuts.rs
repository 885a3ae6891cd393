//! The commonest cases of sending and receiving, in as few instructions as they can take.
//!
//! Each does what the general call would, or else nothing. Front ends reach them through
//! `driver/shortcuts.rs`, which lists them.

use tagwire_matching::{Envelope, Pattern, Ticket};
use tagwire_rendezvous::{Receive, Target};
use tagwire_transports::{MIN_FRAME, PeerId, bytes};

use super::arrivals::Arrivals;
use super::{Engine, Found};

/// One in so many receives takes the general way, which also polls everything else.
pub(super) const RECEIVES_PER_POLL: u8 = 64;

impl Engine {
    /// Sends a short message over shared memory or RDMA. A closed engine refuses it.
    #[inline(always)]
    pub(crate) fn send_short(&mut self, peer: PeerId, bits: u64, word: u32, data: &[u8]) -> bool {
        debug_assert!(data.len() <= bytes::BRIEF);
        self.activity.advance();
        self.arrivals.protocol.send_now(
            #[inline(always)]
            |link, header, data: &[u8]| self.routes.send_short(link, header, data),
            peer,
            bits,
            word,
            data,
        )
    }

    /// Whether a send that is not awaited would rather go without a copy than by `send_now`.
    #[inline(always)]
    pub(crate) fn may_lend(&self, peer: PeerId, data: &[u8]) -> bool {
        self.arrivals.protocol.may_lend(&self.routes, peer, data)
    }

    /// Sends at once an eager message that takes several frames, or does nothing.
    #[inline(never)]
    pub(super) fn send_in_pieces(
        &mut self,
        peer: PeerId,
        bits: u64,
        word: u32,
        data: &[u8],
    ) -> bool {
        data.len() > MIN_FRAME
            && self.arrivals.protocol.send_in_pieces(&mut self.routes, peer, (bits, word), data)
    }

    /// Whether a receive from this source would only have to [wait](Self::post).
    #[inline(always)]
    pub(crate) fn may_post(&self, source: Option<u32>) -> bool {
        let Arrivals { protocol, queues, losses, .. } = &self.arrivals;
        queues.unexpected.is_empty()
            && match source {
                Some(source) => protocol.is_open(PeerId(source)),
                None => losses.allow_any_source(),
            }
            && self.is_open()
            && queues.posted.has_room()
    }

    /// Posts a receive. After a `may_post` that was true, it cannot panic.
    #[inline(always)]
    pub(crate) fn post(&mut self, pattern: Pattern, receive: Receive) -> Ticket {
        self.arrivals.queues.posted.push(pattern, receive)
    }

    /// Receives a tiny message that has been waiting.
    #[inline(always)]
    pub(crate) fn recv_waiting(&mut self, pattern: Pattern, target: &mut Target) -> Option<Found> {
        let Arrivals { protocol, queues, .. } = &mut self.arrivals;
        self.life.is_open().then(|| self.activity.advance())?;
        queues.unexpected.consume(
            &pattern,
            #[inline(always)]
            |envelope, message| {
                let Envelope { source: peer, bits } = envelope;
                let (len, word) = protocol.deliver_tiny(PeerId(peer), message, target)?;
                Some(Found { bits, len, peer, word })
            },
        )
    }

    /// Receives the source's next message past the queues, if nothing else is under way but
    /// standing receives, and it comes while `keep_looking` says to wait.
    #[inline(always)]
    pub(crate) fn recv_now(
        &mut self,
        pattern: Pattern,
        room: &mut [u8],
        keep_looking: impl FnMut() -> bool,
    ) -> Option<Found> {
        let peer = pattern.source?;
        let Some(shm) = self.routes.only_shm() else {
            // Copied by its fields, so that what the ring gives need not pass through memory too.
            let Found { bits, len, peer, word } =
                self.recv_by_polls(peer, (pattern.bits, pattern.ignore), room, keep_looking)?;
            return Some(Found { bits, len, peer, word });
        };
        self.shortcuts = self.shortcuts.wrapping_add(1);
        let Arrivals { protocol, queues, .. } = &mut self.arrivals;
        if self.shortcuts.is_multiple_of(RECEIVES_PER_POLL)
            || !(queues.posted.are_all_standing() && self.life.is_open())
            || (!queues.unexpected.is_empty() && queues.has_message_for(pattern))
        {
            return None;
        }
        let is_whole = protocol.bypass(PeerId(peer))?;
        let found = shm.await_frame(
            PeerId(peer),
            keep_looking,
            #[inline(always)]
            |header, data| {
                let (bits, len) = (header.bits, data.len());
                let envelope = Envelope { source: peer, bits };
                let wanted = pattern.matches(envelope)
                    && len <= room.len()
                    && !queues.posted.stands_for(envelope);
                (wanted && is_whole(header, len)).then(|| {
                    bytes::copy(room, data);
                    Found { bits, len, peer, word: header.word }
                })
            },
        )?;
        self.activity.advance();
        Some(found)
    }
}
