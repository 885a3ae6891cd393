//! The protocol's state, and the way in: frames and receives go in, and completions come out.
//!
//! Events that come from a transport's poll only change state. What they have to send is written
//! by the next [`Protocol::flush`], which the caller runs before it returns to its user.

mod buffering;
mod flushing;
mod helping;
mod lending;
mod notes;
mod peers;
mod pieces;
mod sending;
mod state;

use std::collections::BTreeSet;
use std::mem::MaybeUninit;

use tagwire_transports::{Burst, Header, PeerId};

pub use self::sending::Refusal;
use crate::callbacks::Deferred;
use crate::channel::{Channel, Channels, Status};
use crate::completion::Completions;
use crate::message::MessageInfo;
use crate::receiver::{Effects, Receiver};
use crate::removals::Removals;
use crate::wire::{self, Control, Record, Violation};
use crate::{Completion, Matcher, Message, Outcome, Receive, Target, Unwanted, batch};

/// What the user may choose.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The most bytes that unmatched messages may hold.
    pub unexpected_limit: usize,
    /// A standard send below this length can end without its receive, even if it is offered.
    pub buffers_below: usize,
    /// Whether records that have had to wait share frames.
    pub coalesce: bool,
}

/// One endpoint's side of the protocol with all its peers.
pub struct Protocol {
    channels: Channels,
    done: Completions,
    receiver: Receiver,
    /// Peers that the transport has yet to be told to drop.
    condemned: Vec<(PeerId, Violation)>,
    removals: Removals,
    coalesce: bool,
    deferred: Deferred,
    /// The ends of the sends whose buffers the transport has.
    lent: slab::Slab<Completion>,
    /// The peers that have been told to pause until that is unpacked.
    paused: BTreeSet<PeerId>,
    notes: Box<notes::Notes>,
}

impl Protocol {
    /// A protocol with no peer.
    pub fn new(config: Config) -> Self {
        Self {
            channels: Channels::default(),
            done: Completions::new(),
            receiver: Receiver::new(config.unexpected_limit, config.buffers_below),
            condemned: Vec::new(),
            removals: Removals::default(),
            coalesce: config.coalesce,
            deferred: Deferred::default(),
            lent: slab::Slab::new(),
            paused: BTreeSet::new(),
            notes: Box::default(),
        }
    }

    #[inline(always)]
    fn split(&mut self) -> (&mut Receiver, Effects<'_>) {
        (&mut self.receiver, Effects { channels: &mut self.channels, done: &mut self.done })
    }

    /// Gives a message that was kept to the receive that matches it.
    #[inline]
    pub fn deliver(&mut self, from: PeerId, bits: u64, message: Message, receive: Receive) {
        let (receiver, mut fx) = self.split();
        receiver.deliver(from, bits, message, receive, &mut fx);
    }

    /// The same with no completion, if the message is tiny and all is plain; it gives the length
    /// and the word, and the message is spent. Otherwise it does nothing.
    #[inline(always)]
    pub fn deliver_tiny(
        &mut self,
        from: PeerId,
        message: &Message,
        target: &mut Target,
    ) -> Option<(usize, u32)> {
        self.receiver.deliver_tiny(self.channels.get_mut(from)?, message, target)
    }

    /// Drops a message that will never be received. A sender that waits for that learns of it.
    pub fn decline(&mut self, from: PeerId, message: Message, why: Unwanted) {
        let (receiver, mut fx) = self.split();
        receiver.decline(from, message, why, &mut fx);
    }

    /// Takes a frame from a transport. A peer that breaks the protocol is disconnected.
    #[inline(always)]
    pub fn on_frame(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: &[u8],
        matcher: &mut impl Matcher,
    ) {
        let Header { kind, word, bits } = header;
        let info = MessageInfo { peer, word, bits, len: payload.len() };
        let (receiver, mut fx) = self.split();
        if kind != wire::WHOLE || !receiver.on_awaited(info, payload, matcher, &mut fx) {
            self.on_any_frame(peer, Header { kind, word, bits }, payload, matcher);
        }
    }

    /// If nothing is under way, a way to take a peer's next frame past the queues. That says
    /// whether the frame is a whole message, which then counts as received.
    #[inline(always)]
    pub fn bypass(&mut self, peer: PeerId) -> Option<impl FnOnce(Header, usize) -> bool> {
        if !self.channels.hold_nothing() || self.wants_flush() || self.has_completions() {
            return None;
        }
        let pass = self.receiver.pass(self.channels.get_mut(peer)?)?;
        Some(
            #[inline(always)]
            move |header: Header, len| header.kind == wire::WHOLE && pass(len),
        )
    }

    /// Takes those of a peer's next frames that are plain messages, and says how many.
    #[inline(always)]
    pub fn on_burst<'a>(
        &mut self,
        peer: PeerId,
        frames: impl Burst<'a>,
        matcher: &mut impl Matcher,
    ) -> usize {
        let (receiver, mut fx) = self.split();
        receiver.on_burst(peer, frames, matcher, &mut fx)
    }

    #[inline(never)]
    fn on_any_frame(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: &[u8],
        matcher: &mut impl Matcher,
    ) {
        if let Err(violation) = self.on_record(peer, header, payload, matcher) {
            self.condemn(peer, violation);
        }
    }

    #[inline(always)]
    fn on_record(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: &[u8],
        matcher: &mut impl Matcher,
    ) -> Result<(), Violation> {
        let (receiver, ref mut fx) = self.split();
        if fx.channels.of(peer).status != Status::Open {
            self.on_record_of_removed(peer, header, payload);
            return Ok(());
        }
        let info = |len| MessageInfo { peer, word: header.word, bits: header.bits, len };
        match Record::parse(header, payload)? {
            Record::Whole(data) => receiver.on_whole(info(data.len()), data, matcher, fx)?,
            Record::Begin { data, len, confirm } => {
                receiver.on_begin(info(len), confirm, data, matcher, fx)?;
            }
            Record::More(Some(data)) => receiver.on_more(peer, data, matcher, fx)?,
            Record::More(None) => receiver.abandon(peer, Outcome::SenderFailed, fx),
            Record::Offer(offer) => receiver.on_offer(info(offer.len), offer, matcher, fx)?,
            Record::Data(id, data) => receiver.on_data(peer, id, data, fx)?,
            Record::Control(Control::Cancel(id)) => {
                if let Some(message) = matcher.take_back(peer, id.0) {
                    receiver.decline(peer, message, Unwanted::Cancelled, fx);
                }
            }
            Record::Control(control) => self.on_control(peer, control)?,
            Record::Note(piece) => self.on_note(peer, header.word, header.bits, piece),
            Record::Batch(mut records) => {
                while !records.is_empty() {
                    let record = batch::pop(&mut records).filter(|it| it.0.kind != wire::BATCH);
                    let (header, payload) = record.ok_or("a damaged batch")?;
                    self.on_any_frame(peer, header, payload, matcher);
                }
            }
        }
        Ok(())
    }

    /// Takes what answers the last sends to a peer that is being removed, and drops all else.
    #[cold]
    fn on_record_of_removed(&mut self, peer: PeerId, header: Header, payload: &[u8]) {
        let Some(params) = self.removals.writing.get_mut(&peer) else { return };
        match Record::parse(header, payload) {
            Ok(Record::Control(Control::Credit(notice))) => {
                self.channels.wake(peer).outbox.with(params, |outbox| outbox.on_credit(notice));
            }
            Ok(Record::Control(Control::Request(_))) => {}
            Ok(Record::Control(control)) => _ = self.on_control(peer, control),
            Ok(Record::Batch(mut records)) => {
                while let Some(it) = batch::pop(&mut records).filter(|it| it.0.kind != wire::BATCH)
                {
                    self.on_record_of_removed(peer, it.0, it.1);
                }
            }
            _ => {}
        }
    }

    fn on_control(&mut self, peer: PeerId, control: Control) -> Result<(), Violation> {
        if let Control::Request(request) = control {
            return self.receiver.on_credit(peer, request, &mut self.channels);
        }
        let Channel { outbox, is_paused, .. } = self.channels.wake(peer);
        match control {
            Control::Accept(id, len) => outbox.on_accept(id, len)?,
            Control::Done(id) => outbox.on_done(id, None, &mut self.done)?,
            Control::Decline(id, why) => outbox.on_done(id, Some(why), &mut self.done)?,
            Control::Credit(notice) => outbox.on_credit(notice),
            Control::Pause(wanted) => *is_paused = wanted,
            Control::Request(_) | Control::Cancel(_) => {}
        }
        Ok(())
    }

    #[cold]
    fn condemn(&mut self, peer: PeerId, violation: Violation) {
        let channel = self.channels.wake(peer);
        if channel.status == Status::Open {
            channel.status = Status::Condemned;
            self.condemned.push((peer, violation));
        }
    }

    /// Takes a message that a peer sent to a group. Unmatched ones may hold a quarter as much as
    /// the limit on unexpected payload, besides that; past it this returns false.
    pub fn on_datagram(
        &mut self,
        peer: PeerId,
        header: Header,
        payload: &[u8],
        matcher: &mut impl Matcher,
    ) -> bool {
        let info = MessageInfo { peer, word: header.word, bits: header.bits, len: payload.len() };
        self.receiver.on_datagram(info, payload, matcher, &mut self.done)
    }

    /// Takes the end of a transport's fetch.
    pub fn on_fetched(&mut self, token: u32, complete: bool) {
        let (receiver, mut fx) = self.split();
        receiver.on_fetched(token, complete, &mut fx);
    }

    /// Removes the completions that have not been taken and that `unwanted` picks.
    pub fn remove_completions(&mut self, unwanted: impl FnMut(&Completion) -> bool) {
        self.done.remove(unwanted);
    }

    /// Records the end of an operation that never reached the protocol.
    pub fn complete(&mut self, completion: Completion) {
        self.done.push(completion);
    }

    /// The oldest completion that has not been taken.
    #[inline(always)]
    pub fn pop_completion(&mut self) -> Option<Completion> {
        self.done.pop()
    }

    /// Takes the oldest completions, as many as fit, and says how many.
    #[inline(always)]
    pub fn take_completions(&mut self, into: &mut [MaybeUninit<Completion>]) -> usize {
        self.done.take(into)
    }

    /// The newest completion, if it is of this token: for an operation that may just have ended.
    #[inline(always)]
    pub fn pop_completion_of(&mut self, token: u64) -> Option<Completion> {
        self.done.pop_newest_of(token)
    }

    /// Whether any completion waits to be taken.
    #[inline(always)]
    pub fn has_completions(&self) -> bool {
        !self.done.is_empty()
    }
}
