//! The protocol as a whole: operations and frames go in, frames and completions come out.
//!
//! Events that come from a transport's poll only change state. What they have to send is written
//! by the next [`Protocol::flush`], which the caller runs before it returns to its user.

mod buffering;
mod helping;
mod lending;
mod notes;
mod pieces;

use std::collections::BTreeSet;
use std::mem::{MaybeUninit, replace};

use tagwire_transports::{Burst, Fault, Header, Link, LinkId, PeerId, Transport};

use crate::callbacks::Deferred;
use crate::channel::{Channel, Channels, Retry, Status};
use crate::completion::Completions;
use crate::message::MessageInfo;
use crate::outbox::Next;
use crate::receiver::{Effects, Receiver};
use crate::removals::Removals;
use crate::wire::{self, Control, Record, Violation};
use crate::{
    Completion, Counts, Matcher, Message, Outcome, Receive, Send, Target, Unwanted, Waiting, batch,
};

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

/// Why a message cannot go at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The transport has no room for it in one frame. Room comes whenever the peer polls.
    NoRoom,
    /// Earlier records have yet to leave.
    Behind {
        /// How many data frames have gone to the peer.
        frames: u64,
    },
    /// It lacks a link or credit, or is too long. Only a send that is queued gets further.
    NotEager,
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

    /// Whether a peer is in use, and not lost.
    #[inline(always)]
    pub fn is_open(&self, peer: PeerId) -> bool {
        self.channels.get(peer).is_some_and(|channel| !channel.status.has_ended())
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

    /// Sends a small message to an open peer at once, or returns false having done nothing.
    /// `write` is a [`Transport::send`].
    #[inline(always)]
    pub fn send_now(
        &mut self,
        write: impl FnOnce(LinkId, Header, &[u8]) -> bool,
        peer: PeerId,
        bits: u64,
        word: u32,
        data: &[u8],
    ) -> bool {
        let Some(channel) = self.channels.get_mut(peer) else { return false };
        let Some(link) = channel.outbox.link_for_now(data.len()) else { return false };
        let sent = write(link, Header { kind: wire::WHOLE, word, bits }, data);
        if sent {
            channel.outbox.pay(data.len());
            channel.count_sent(data.len());
            channel.counts.frames += 1;
        }
        sent
    }

    /// Queues a message for the next flush.
    #[inline]
    pub fn send(&mut self, send: Send) {
        let channel = self.channels.wake(send.peer);
        channel.count_sent(send.source.len());
        channel.outbox.push(send);
    }

    /// Cancels the send to this peer that alone has this token, or has the next flush ask the peer
    /// to; its completion says which way it went. False if it has ended, or its data is on its way
    /// with no answer to wait for.
    pub fn cancel_send(&mut self, peer: PeerId, token: u64) -> bool {
        self.channels
            .get(peer)
            .is_some_and(|it| !matches!(it.status, Status::Removing | Status::Removed))
            && self.channels.wake(peer).outbox.cancel(token, &mut self.done)
    }

    /// Cancels the last send that is queued for a peer, if it has this token and none of it has left.
    pub fn unsend(&mut self, peer: PeerId, token: u64) -> bool {
        let last = self.channels.of(peer).outbox.queued().last().filter(|it| it.token == token);
        let Some(len) = last.map(|it| it.source.len()) else { return false };
        self.cancel_send(peer, token) && {
            let counts = &mut self.channels.of(peer).counts;
            counts.sent -= 1;
            counts.sent_bytes = counts.sent_bytes.wrapping_sub(len as u64);
            true
        }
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

    /// The link to a peer that is in use, once it has one.
    pub fn link_to(&self, peer: PeerId) -> Option<LinkId> {
        self.channels.get(peer).filter(|it| it.status == Status::Open)?.outbox.link()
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

    /// Whether `flush` has anything to do.
    #[inline(always)]
    pub fn wants_flush(&self) -> bool {
        self.channels.any_listed() || self.receiver.fetches.has_unstarted()
    }

    /// Whether anything for this peer waits for room or credit.
    #[inline]
    pub fn is_held_up(&self, peer: PeerId) -> bool {
        self.channels.get(peer).is_some_and(|channel| channel.outbox.has_work())
    }

    /// Why [`send_now`](Self::send_now) has refused a message of this length.
    pub fn refusal(&self, peer: PeerId, len: usize) -> Refusal {
        match self.channels.get(peer).map(|it| (&it.outbox, it.counts.frames)) {
            Some((outbox, _)) if outbox.link_for_now(len).is_some() => Refusal::NoRoom,
            Some((outbox, frames)) if !outbox.is_clear() => Refusal::Behind { frames },
            _ => Refusal::NotEager,
        }
    }

    /// If it is held up, and has a link, how many data frames have gone to it.
    pub fn frames_if_held_up(&self, peer: PeerId) -> Option<u64> {
        self.channels
            .get(peer)
            .filter(|it| it.outbox.has_work() && it.outbox.link().is_some())
            .map(|it| it.counts.frames)
    }

    /// Shows `replace` the first sends that are queued for a peer. It may give one another source
    /// of the same bytes and another token, and then returns the completion for the old ones.
    /// Says whether it did.
    pub fn replace_queued(
        &mut self,
        peer: PeerId,
        most: usize,
        replace: impl FnMut(&mut Send) -> Option<Completion>,
    ) -> bool {
        let (queued, mut any) = (self.channels.of(peer).outbox.queued().take(most), false);
        // What is behind a callback may not leave before the program's next call.
        let queued = queued.take_while(|send| send.source.bytes().is_some());
        self.done.extend(queued.filter_map(replace).inspect(|_| any = true));
        any
    }

    /// Removes the completions that have not been taken and that `unwanted` picks.
    pub fn remove_completions(&mut self, unwanted: impl FnMut(&Completion) -> bool) {
        self.done.remove(unwanted);
    }

    /// Writes what the transport takes. `connect` opens the link to a peer on its first use,
    /// and also gives that peer's limit on unexpected payload. If it gives [`LinkId::NONE`], the
    /// peer's sends wait for [`connect_again`](Self::connect_again).
    #[inline(never)]
    pub fn flush<T: Transport>(
        &mut self,
        via: &mut T,
        mut retry: Retry,
        mut connect: impl FnMut(&mut T, PeerId) -> (Link, u64),
    ) {
        loop {
            self.channels.visit(replace(&mut retry, Retry::Few), |peer, channel| {
                if channel.status.has_ended() {
                    if let Some(params) = self.removals.writing.get_mut(&peer) {
                        let Channel { outbox, is_paused, counts, .. } = channel;
                        outbox.with(params, |it| {
                            it.flush(via, self.coalesce, *is_paused, counts, &mut self.done)
                        });
                        return Next::Room;
                    }
                    if let (Status::Removed, Some(link)) = (channel.status, channel.outbox.link()) {
                        return self.removals.advance(peer, link, via);
                    }
                    channel.outbox.fail(via, &mut self.done);
                    return Next::News;
                }
                if channel.outbox.link().is_none() {
                    let (link, peer_limit) = connect(via, peer);
                    if link.id == LinkId::NONE {
                        return Next::News;
                    }
                    channel.outbox.set_link(link, peer_limit);
                }
                let Channel { outbox, is_paused, counts, .. } = channel;
                outbox.flush(via, self.coalesce, *is_paused, counts, &mut self.done)
            });
            if !self.receiver.fetches.has_unstarted() {
                break;
            }
            // A fetch needs its link, and one that is refused has an `ACCEPT` to send.
            let (receiver, mut fx) = self.split();
            receiver.fetches.start(via, &mut fx);
        }
        while let Some((peer, violation)) = self.condemned.pop() {
            if let Some(link) = self.channels.of(peer).outbox.link() {
                via.disconnect(link, Fault::Corrupt(violation));
            }
        }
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
