//! What becomes of incoming messages: they fill a receive, or wait within the budget for one.

use slab::Slab;
use tagwire_transports::credit::{Budget, Cost, Notice, Request};
use tagwire_transports::{Burst, Handle, PeerId, Transport};

use crate::channel::{Channel, Channels, Status};
use crate::completion::Completions;
use crate::message::{Body, Label, Pool};
use crate::reception::{Assembly, Destination, Filling, Reception};
use crate::wire::{Control, Offer, SendId, Violation};
use crate::{Message, Outcome, Receive, Target, burst};

/// The queues of receives and of unexpected messages, as the protocol needs them.
pub trait Matcher {
    /// Takes the receive that a message with this envelope matches.
    fn take(&mut self, from: PeerId, bits: u64) -> Option<Receive>;
    /// The same, or `None` if finding that receive takes a search.
    fn take_oldest(&mut self, from: PeerId, bits: u64) -> Option<Receive>;
    /// Some of the oldest receives, in order, each with its test of an envelope.
    fn oldest(&mut self) -> impl Iterator<Item = (impl Fn(PeerId, u64) -> bool, &mut Receive)>;
    /// Removes the first so many of those.
    fn remove_oldest(&mut self, count: usize);
    /// Whether any receive waits.
    fn is_awaiting(&self) -> bool;
    /// Keeps a message that matched none, and lets `fill` finish it where it lies.
    fn keep(
        &mut self,
        from: PeerId,
        bits: u64,
        make: impl FnOnce() -> Message,
        fill: impl FnOnce(&mut Message),
    );
}

/// What one event may change besides the receiver itself.
pub(crate) struct Effects<'a> {
    pub channels: &'a mut Channels,
    pub done: &'a mut Completions,
}

/// A matched offer whose data the transport is to move.
struct Fetch {
    receive: Receive,
    label: Label,
    id: SendId,
}

impl Fetch {
    fn len(&self) -> usize {
        self.label.len.min(self.receive.target.capacity())
    }

    /// Asks for the data in frames instead.
    fn stream(self, fx: &mut Effects) {
        let (peer, len) = (self.label.peer, self.len());
        let filling = Filling::new(self.receive, self.label, len);
        if fx.channels.of(peer).status == Status::Lost {
            return fx.done.push(filling.fail(Outcome::PeerLost));
        }
        fx.channels.receive(peer, |it| it.accept(self.id, filling));
        fx.channels.tell(peer, Control::Accept(self.id, len));
    }

    fn finish(self, fx: &mut Effects) {
        fx.channels.tell(self.label.peer, Control::Done(self.id));
        fx.done.push(self.receive.finish(self.label, true));
    }
}

/// What an unmatched datagram is charged besides its payload, for its place in the queue.
const DATAGRAM_ENVELOPE: usize = 256;

pub(crate) struct Receiver {
    budget: Budget,
    /// What unmatched datagrams may still hold. No sender can be held back, so the rest are dropped.
    datagram_room: usize,
    pool: Pool,
    fetches: Slab<Fetch>,
    /// Entries of `fetches` that the transport has not been given yet.
    unstarted: Vec<(usize, Handle, *mut u8)>,
}

// SAFETY: the pointers in `unstarted` are those of targets in `fetches`, which are `Send`.
unsafe impl Send for Receiver {}

impl Receiver {
    pub fn new(limit: usize) -> Self {
        let (budget, pool) = (Budget::new(limit as u64), Pool::new((limit / 16).min(1 << 20)));
        Self { budget, datagram_room: limit / 4, pool, fetches: Slab::new(), unstarted: Vec::new() }
    }

    pub fn peak(&self) -> u64 {
        self.budget.peak()
    }

    /// The common case of `on_whole`: all is in order, no credit is due, and the oldest receive
    /// wants the message. In any other, it returns false having done nothing.
    #[inline(always)]
    pub fn on_awaited(
        &mut self,
        label: Label,
        data: &[u8],
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> bool {
        let cost = Cost::of(label.len);
        if let Some(channel) = fx.channels.get_mut(label.peer)
            && channel.expects_message()
            && cost.0 <= channel.share.ample()
            && let Some(receive) = matcher.take_oldest(label.peer, label.bits)
        {
            self.budget.pass(&mut channel.share, cost);
            channel.count_received(1, label.len as u64);
            fx.done.push(receive.fill(label, data));
            return true;
        }
        false
    }

    /// A way to count one eager message of a peer as received, if all is in order with the peer.
    /// It refuses a message that makes credit due.
    #[inline(always)]
    pub fn pass(&mut self, channel: &mut Channel) -> Option<impl FnOnce(usize) -> bool> {
        let ample = channel.share.ample();
        channel.expects_message().then_some(
            #[inline(always)]
            move |len| {
                let passes = Cost::of(len).0 <= ample;
                if passes {
                    self.budget.pass(&mut channel.share, Cost::of(len));
                    channel.count_received(1, len as u64);
                }
                passes
            },
        )
    }

    /// Takes short messages for as long as all is in order with their sender.
    #[inline(always)]
    pub fn on_burst<'a>(
        &mut self,
        peer: PeerId,
        frames: impl Burst<'a>,
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> usize {
        let Some(channel) = fx.channels.get_mut(peer).filter(|it| it.expects_message()) else {
            return 0;
        };
        let Self { budget, pool, .. } = self;
        match burst::take_in_order((peer, channel), frames.clone(), matcher, budget, fx.done) {
            0 => {
                burst::take_in_any_order((peer, channel), frames, matcher, (budget, pool), fx.done)
            }
            taken => taken,
        }
    }

    /// An eager message in one piece.
    #[inline]
    pub fn on_whole(
        &mut self,
        label: Label,
        data: &[u8],
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let (channel, cost) = (fx.channels.of(label.peer), Cost::of(label.len));
        channel.admit(label.len, Some(cost))?;
        match matcher.take(label.peer, label.bits) {
            Some(receive) => {
                self.budget.consume(cost);
                fx.done.push(receive.fill(label, data));
            }
            None => {
                self.budget.hold(&mut channel.share, cost);
                Message::keep(label, data, &mut self.pool, matcher);
            }
        }
        if channel.share.is_low() {
            self.top_up(label.peer, fx.channels);
        }
        Ok(())
    }

    /// A message to a group; false if it has neither a receive nor room to wait.
    pub fn on_datagram(
        &mut self,
        label: Label,
        data: &[u8],
        matcher: &mut impl Matcher,
        done: &mut Completions,
    ) -> bool {
        if let Some(receive) = matcher.take(label.peer, label.bits) {
            done.push(receive.fill(label, data));
            return true;
        }
        let Some(room) = self.datagram_room.checked_sub(DATAGRAM_ENVELOPE + data.len()) else {
            return false;
        };
        self.datagram_room = room;
        matcher.keep(
            label.peer,
            label.bits,
            || Message(Body::Datagram { word: label.word, data: data.into() }),
            |_| (),
        );
        true
    }

    /// The start of an eager message whose data follows by `on_more`.
    pub fn on_begin(
        &mut self,
        label: Label,
        confirm: Option<SendId>,
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let (channel, cost) = (fx.channels.of(label.peer), Cost::of(label.len));
        channel.admit(label.len, Some(cost))?;
        let into = match matcher.take(label.peer, label.bits) {
            Some(receive) => {
                self.budget.consume(cost);
                Destination::Receive(Filling::new(receive, label, label.len))
            }
            None => {
                self.budget.hold(&mut channel.share, cost);
                Destination::Buffer(label, self.pool.take(label.len))
            }
        };
        let is_low = channel.share.is_low();
        fx.channels.receive(label.peer, |it| it.begin(Assembly { into, confirm }));
        if is_low {
            self.top_up(label.peer, fx.channels);
        }
        Ok(())
    }

    pub fn on_more(
        &mut self,
        peer: PeerId,
        data: &[u8],
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let Some(Assembly { into, confirm }) = fx.channels.receive(peer, |it| it.more(data))?
        else {
            return Ok(());
        };
        match into {
            Destination::Receive(filling) => {
                confirm.into_iter().for_each(|id| fx.channels.tell(peer, Control::Done(id)));
                fx.done.push(filling.finish());
            }
            Destination::Buffer(label, data) => {
                let message = Message(Body::Buffered { word: label.word, data, confirm });
                self.arrive(peer, label.bits, message, matcher, fx);
            }
        }
        Ok(())
    }

    /// Ends the eager message that is in pieces, if there is one.
    pub fn abandon(&mut self, peer: PeerId, outcome: Outcome, fx: &mut Effects) {
        match fx.channels.receive(peer, Reception::abandon).map(|assembly| assembly.into) {
            Some(Destination::Receive(filling)) => fx.done.push(filling.fail(outcome)),
            Some(Destination::Buffer(label, _)) => self.release(peer, label.len, fx.channels),
            None => {}
        }
    }

    pub fn on_offer(
        &mut self,
        label: Label,
        offer: Offer,
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        fx.channels.of(label.peer).admit(offer.len, None)?;
        let message = Message(Body::Offered { word: label.word, offer });
        self.arrive(label.peer, label.bits, message, matcher, fx);
        Ok(())
    }

    fn arrive(
        &mut self,
        peer: PeerId,
        bits: u64,
        message: Message,
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) {
        match matcher.take(peer, bits) {
            Some(receive) => self.deliver(peer, bits, message, receive, fx),
            None => matcher.keep(peer, bits, || message, |_| ()),
        }
    }

    /// Gives a message that has waited to its receive.
    #[inline]
    pub fn deliver(
        &mut self,
        peer: PeerId,
        bits: u64,
        message: Message,
        receive: Receive,
        fx: &mut Effects,
    ) {
        let label = Label { peer, word: message.word(), bits, len: message.size() };
        match message.0 {
            Body::Inline { bytes, .. } => fx.done.push(receive.fill(label, &bytes[..label.len])),
            Body::Buffered { data, confirm, .. } => {
                fx.done.push(receive.fill(label, &data));
                confirm.into_iter().for_each(|id| fx.channels.tell(peer, Control::Done(id)));
                self.pool.give(data);
            }
            Body::Offered { offer, .. } => {
                return self.take_offer(Fetch { receive, label, id: offer.id }, offer.handle, fx);
            }
            Body::Datagram { data, .. } => {
                self.datagram_room += DATAGRAM_ENVELOPE + data.len();
                return fx.done.push(receive.fill(label, &data));
            }
        }
        self.release(peer, label.len, fx.channels);
    }

    /// The common case of `deliver`, after which the message is dropped: it is tiny and fits, and
    /// nobody has to be told. It gives the length and the word, or in any other case does nothing.
    #[inline(always)]
    pub fn deliver_tiny(
        &mut self,
        channel: &mut Channel,
        message: &Message,
        target: &mut Target,
    ) -> Option<(usize, u32)> {
        let &Body::Inline { len, ref bytes, word } = &message.0 else { return None };
        let data = bytes.get(..usize::from(len)).filter(|_| !self.budget.has_refused())?;
        target.write_short(data).then(|| {
            self.budget.release(&mut channel.share, Cost::of(data.len()));
            (data.len(), word)
        })
    }

    fn take_offer(&mut self, fetch: Fetch, handle: Option<Handle>, fx: &mut Effects) {
        match (handle, fetch.receive.target.start()) {
            _ if fetch.len() == 0 => fetch.finish(fx),
            (Some(handle), Some(into)) => {
                self.unstarted.push((self.fetches.insert(fetch), handle, into));
            }
            _ => fetch.stream(fx),
        }
    }

    /// Drops a message that will never be received, and tells a sender that waits.
    pub fn decline(&mut self, peer: PeerId, message: Message, channels: &mut Channels) {
        let len = message.size();
        match message.0 {
            Body::Offered { offer, .. } => return channels.tell(peer, Control::Decline(offer.id)),
            Body::Buffered { confirm: Some(id), .. } => channels.tell(peer, Control::Decline(id)),
            Body::Datagram { .. } => return self.datagram_room += DATAGRAM_ENVELOPE + len,
            _ => {}
        }
        self.release(peer, len, channels);
    }

    #[inline(always)]
    pub fn has_unstarted(&self) -> bool {
        !self.unstarted.is_empty()
    }

    /// Hands matched offers to the transport. Their channels are linked.
    pub fn start_fetches(&mut self, via: &mut impl Transport, fx: &mut Effects) {
        for (key, handle, into) in self.unstarted.drain(..) {
            let fetch = &self.fetches[key];
            let channel = fx.channels.of(fetch.label.peer);
            let link = channel.outbox.link().filter(|_| channel.status == Status::Open);
            // SAFETY: the target is the receive's, which completes only after `on_fetched`.
            if !link.is_some_and(|link| unsafe {
                via.fetch(link, handle, into, fetch.len(), key as u32)
            }) {
                self.fetches.remove(key).stream(fx);
            }
        }
    }

    pub fn on_fetched(&mut self, token: u32, complete: bool, fx: &mut Effects) {
        match self.fetches.try_remove(token as usize) {
            Some(fetch) if complete => {
                fx.channels.of(fetch.label.peer).counts.fetched += 1;
                fetch.finish(fx);
            }
            Some(fetch) => fetch.stream(fx),
            None => {}
        }
    }

    pub fn is_fetching(&self) -> bool {
        !self.fetches.is_empty()
    }

    /// Takes a sender's record about credit.
    pub fn on_credit(
        &mut self,
        peer: PeerId,
        request: Request,
        channels: &mut Channels,
    ) -> Result<(), Violation> {
        let sound = self.budget.on_request(peer, &mut channels.of(peer).share, request);
        self.announce(channels);
        sound.then_some(()).ok_or("a claim to credit that it does not have")
    }

    /// Fails every receive that is being filled from a lost peer, and takes back its credit.
    pub fn on_lost(&mut self, peer: PeerId, fx: &mut Effects) {
        self.abandon(peer, Outcome::PeerLost, fx);
        let lost = |filling: Filling| filling.fail(Outcome::PeerLost);
        fx.channels.receive(peer, |it| fx.done.extend(it.drain_streams().map(lost)));
        self.budget.write_off(&mut fx.channels.of(peer).share);
        self.announce(fx.channels);
    }

    #[inline(never)]
    fn top_up(&mut self, peer: PeerId, channels: &mut Channels) {
        self.budget.top_up(peer, &mut channels.of(peer).share);
        self.announce(channels);
    }

    #[inline]
    fn release(&mut self, peer: PeerId, len: usize, channels: &mut Channels) {
        self.budget.release(&mut channels.of(peer).share, Cost::of(len));
        if self.budget.has_refused() {
            self.announce(channels);
        }
    }

    /// Passes on what the budget has to say to senders.
    fn announce(&mut self, channels: &mut Channels) {
        while let Some(peer) = self.budget.next_refused() {
            self.budget.forgive(peer, &mut channels.of(peer).share);
        }
        while let Some((peer, notice)) = self.budget.poll_notice() {
            if notice == Notice::Recall {
                self.budget.recalled(&mut channels.of(peer).share);
            }
            channels.tell(peer, Control::Credit(notice));
        }
    }
}
