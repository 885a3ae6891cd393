//! Which unmatched offers the receiver takes into [buffers of its own](crate::prefetch), and when.
//!
//! One that lacked credit is taken as soon as there is room. One that was offered because that is
//! faster waits for its receive, to be copied only once, until the receiver is told to take it.

use tagwire_transports::{PeerId, Transport};

use super::{Effects, Receiver};
use crate::channel::{Channels, Status};
use crate::credit::Cost;
use crate::message::{Body, MessageInfo};
use crate::reception::Stream;
use crate::wire::{Control, Offer};
use crate::{Message, Outcome};

/// Above this length the transport moves the data if it can, which needs no call by the sender.
const FETCHED_ABOVE: usize = 16 << 10;
/// Tells a prefetch's token from a receive's. The highest bit is the transports' own.
const PREFETCH: u32 = 1 << 30;
/// The reminders: the budget has shrunk so far that memory is to be given back, and notes wait.
const SHRUNK: u8 = 1;
const NOTES: u8 = 2;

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
            offer.lacked_credit |= self.buffers_at_once;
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
        let (Offer { len, id, handle, .. }, channel) = (offer, channels.of(peer));
        if !offer.lacked_credit || channel.status != Status::Open {
            return true;
        }
        if !self.budget.hold_offer(&mut channel.share, Cost::of(len)) {
            return false;
        }
        self.uncount(true);
        let key = self.prefetches.begin(MessageInfo { peer, word, bits, len }, id);
        message.0 = Body::Prefetched { word, len, key };
        match handle.filter(|_| len > FETCHED_ABOVE) {
            Some(handle) => {
                self.unstarted.push((key, handle));
                channels.ask_for_flush();
            }
            None => self.accept_prefetch(key, channels),
        }
        true
    }

    fn accept_prefetch(&mut self, key: u32, channels: &mut Channels) {
        let (MessageInfo { peer, len, .. }, id) = self.prefetches.origin(key);
        channels.receive(peer, |it| it.accept(id, Stream::Prefetch { key, left: len }));
        channels.tell(peer, Control::Accept(id, len));
    }

    /// Hands prefetches to the transport, and says whether there were any. It follows a flush.
    pub fn start_prefetches(&mut self, via: &mut impl Transport, fx: &mut Effects) -> bool {
        let unstarted = std::mem::take(&mut self.unstarted);
        for &(key, handle) in &unstarted {
            let (info, _) = self.prefetches.origin(key);
            let (channel, into) = (fx.channels.of(info.peer), self.prefetches.room(key));
            let link = channel.outbox.link().filter(|_| channel.status == Status::Open);
            self.started += 1;
            let token = key | PREFETCH;
            // SAFETY: a prefetch keeps its buffer until it ends, which is not before `on_fetched`.
            let start = |link| unsafe { via.fetch(link, handle, into, info.len, token) };
            if !link.is_some_and(start) {
                self.on_fetched(token, false, fx);
            }
        }
        !unstarted.is_empty()
    }

    /// Takes the end of a transport's fetch, for a receive or a prefetch.
    pub fn on_fetched(&mut self, token: u32, complete: bool, fx: &mut Effects) {
        if token & PREFETCH == 0 {
            return self.fetches.on_fetched(token, complete, fx);
        }
        let key = token & !PREFETCH;
        let (MessageInfo { peer, .. }, id) = self.prefetches.origin(key);
        self.started -= 1;
        let outcome = match fx.channels.of(peer).status {
            _ if complete => {
                // SAFETY: the transport has written it all.
                unsafe { self.prefetches.filled(key) };
                fx.channels.of(peer).counts.fetched += 1;
                fx.channels.tell(peer, Control::Done(id));
                Outcome::Done
            }
            Status::Open => return self.accept_prefetch(key, fx.channels),
            _ => Outcome::PeerLost,
        };
        let finished = self.prefetches.end(key, outcome);
        self.finish_prefetch(finished, fx);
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
        let any = self.budget.held() > held;
        self.buffers_at_once |= any;
        any
    }

    #[inline(always)]
    pub fn wants_watching(&self) -> bool {
        self.unbuffered > 0 || self.reminders != 0 || !self.unstarted.is_empty()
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
        for peer in self.budget.grow(step) {
            self.budget.forgive(peer, &mut channels.of(peer).share);
        }
        self.announce(channels);
    }

    /// Follows a release from a budget that is awaited.
    #[inline(never)]
    pub(super) fn after_release(&mut self, channels: &mut Channels) {
        if self.budget.shrink() {
            self.reminders |= SHRUNK;
            channels.ask_for_flush();
        }
        self.announce(channels);
    }

    pub fn take_shrunk(&mut self) -> bool {
        self.take_reminder(SHRUNK)
    }

    pub fn remind_of_notes(&mut self) {
        self.reminders |= NOTES;
    }

    pub fn take_reminder_of_notes(&mut self) -> bool {
        self.take_reminder(NOTES)
    }

    fn take_reminder(&mut self, which: u8) -> bool {
        let all = self.reminders;
        self.reminders &= !which;
        all & which != 0
    }
}
