//! Which unmatched offers the receiver takes into [buffers of its own](crate::prefetch), and when.
//!
//! One that lacked credit is taken as soon as there is room. One that was offered because that is
//! faster waits for its receive, to be copied only once, until the receiver is told to take it.

use tagwire_transports::PeerId;

use super::Receiver;
use crate::Message;
use crate::channel::{Channels, Status};
use crate::credit::Cost;
use crate::message::{Body, MessageInfo};
use crate::reception::Stream;
use crate::wire::{Control, Offer};

/// The unmatched offers whose senders expect them to be buffered, and the budget for that.
#[derive(Clone, Copy, Debug)]
pub struct Unbuffered {
    /// How many there are.
    pub offers: usize,
    /// Changes whenever there have been none.
    pub spell: u32,
    /// Whether one has found no room.
    pub is_full: bool,
    /// The bytes that unmatched messages hold.
    pub held: u64,
    /// By how much the budget exceeds its limit.
    pub grown: u64,
}

impl Receiver {
    fn is_to_be_buffered(&self, peer: PeerId, offer: &Offer, channels: &mut Channels) -> bool {
        (offer.lacked_credit || !offer.synchronous && offer.len < self.buffers_below)
            && self.budget.could_hold(offer.len)
            && channels.of(peer).status == Status::Open
    }

    /// Takes note of a message that has just found no receive.
    pub(super) fn note_unmatched(
        &mut self,
        peer: PeerId,
        bits: u64,
        message: &mut Message,
        channels: &mut Channels,
    ) {
        if let Body::Offered { offer, is_counted, .. } = &mut message.0
            && self.is_to_be_buffered(peer, offer, channels)
        {
            *is_counted = true;
            self.spells = self.spells.wrapping_add((self.unbuffered == 0).into());
            self.unbuffered += 1;
            channels.ask_for_flush();
            self.prefetch(peer, bits, message, channels);
        }
    }

    pub(super) fn uncount(&mut self, is_counted: bool) {
        self.unbuffered -= usize::from(is_counted);
    }

    /// Asks for the data of an unmatched message that was offered for lack of credit. False if
    /// that has to wait until `take_room_for_offers`.
    pub fn prefetch(
        &mut self,
        peer: PeerId,
        bits: u64,
        message: &mut Message,
        channels: &mut Channels,
    ) -> bool {
        let Body::Offered { word, offer, is_counted: true } = message.0 else { return true };
        let (Offer { len, id, .. }, channel) = (offer, channels.of(peer));
        if !offer.lacked_credit || channel.status != Status::Open {
            return true;
        }
        if !self.budget.hold_offer(&mut channel.share, Cost::of(len)) {
            return false;
        }
        self.uncount(true);
        let key = self.prefetches.begin(MessageInfo { peer, word, bits, len });
        message.0 = Body::Prefetched { word, len, key };
        channels.receive(peer, |it| it.accept(id, Stream::Prefetch { key, left: len }));
        channels.tell(peer, Control::Accept(id, len));
        true
    }

    #[inline(always)]
    pub fn take_room_for_offers(&mut self) -> bool {
        self.budget.take_room_for_offers()
    }

    /// Takes all the unmatched messages, and treats each small offer as one that lacked credit.
    /// Those of lost peers count no longer.
    pub fn buffer_offers<'a>(
        &mut self,
        unmatched: impl Iterator<Item = (PeerId, u64, &'a mut Message)>,
        channels: &mut Channels,
    ) -> bool {
        let (held, mut has_room) = (self.budget.held(), true);
        self.unbuffered = 0;
        self.budget.forget_offers();
        for (peer, bits, message) in unmatched {
            let Body::Offered { offer, is_counted, .. } = &mut message.0 else { continue };
            *is_counted = self.is_to_be_buffered(peer, offer, channels);
            if *is_counted {
                offer.lacked_credit = true;
                self.unbuffered += 1;
                has_room = has_room && self.prefetch(peer, bits, message, channels);
            }
        }
        self.budget.held() > held
    }

    #[inline(always)]
    pub fn wants_watching(&self) -> bool {
        self.unbuffered > 0 || self.has_shrunk
    }

    pub fn unbuffered(&self) -> Option<Unbuffered> {
        (self.unbuffered > 0).then(|| Unbuffered {
            offers: self.unbuffered,
            spell: self.spells,
            is_full: self.budget.is_full(),
            held: self.budget.held(),
            grown: self.budget.grown(),
        })
    }

    pub fn grow(&mut self, step: u64, channels: &mut Channels) {
        self.budget.grow(step);
        self.announce(channels);
    }

    /// Follows a release from a budget that is awaited.
    #[inline(never)]
    pub(super) fn after_release(&mut self, channels: &mut Channels) {
        if self.budget.shrink() {
            self.has_shrunk = true;
            channels.ask_for_flush();
        }
        self.announce(channels);
    }

    pub fn take_shrunk(&mut self) -> bool {
        std::mem::take(&mut self.has_shrunk)
    }
}
