//! What becomes of incoming messages: they fill a receive, or wait within the budget for one.

mod buffering;

use crate::credit::{Budget, Cost, Notice, Request};
use tagwire_transports::{Burst, Handle, PeerId};

pub use self::buffering::Unbuffered;
use crate::channel::{Channel, Channels};
use crate::completion::Completions;
use crate::eager::EagerAccount;
use crate::fetches::Fetches;
use crate::message::{Body, MessageInfo, Pool};
use crate::prefetch::{Finished, Prefetches};
use crate::reception::{Assembly, Destination, Filling, Reception, Stream};
use crate::wire::{Control, Offer, SendId, Violation};
use crate::{Matcher, Message, Outcome, Receive, Target, Unwanted, burst};

/// What one event may change besides the receiver itself.
pub(crate) struct Effects<'a> {
    pub channels: &'a mut Channels,
    pub done: &'a mut Completions,
}

/// What an unmatched datagram is charged besides its payload, for its place in the queue.
const DATAGRAM_ENVELOPE: usize = 256;

pub(crate) struct Receiver {
    budget: Budget,
    /// What unmatched datagrams may still hold. No sender can be held back, so the rest are
    /// dropped.
    datagram_room: usize,
    pool: Pool,
    pub fetches: Fetches,
    prefetches: Prefetches,
    /// An offer below this length is buffered even if it did not lack credit.
    buffers_below: usize,
    /// How many unmatched offers are to be buffered, and how often there have begun to be some.
    unbuffered: usize,
    spells: u32,
    /// Whether such offers are buffered as they arrive, as they are from a standstill until the
    /// program receives one.
    buffers_at_once: bool,
    /// Prefetches that the transport is to move, and how many it has been given.
    unstarted: Vec<(u32, Handle)>,
    started: usize,
    /// Rare work that follows the next flush, in one byte for each flush to read.
    reminders: u8,
}

impl Receiver {
    pub fn new(limit: usize, buffers_below: usize) -> Self {
        let (budget, pool) = (Budget::new(limit as u64), Pool::new((limit / 16).min(1 << 20)));
        let (fetches, prefetches) = Default::default();
        Self {
            budget,
            datagram_room: limit / 4,
            pool,
            fetches,
            prefetches,
            buffers_below,
            unbuffered: 0,
            spells: 0,
            buffers_at_once: false,
            unstarted: Vec::new(),
            started: 0,
            reminders: 0,
        }
    }

    /// Whether the transport is fetching, or a matched receive waits for a prefetch.
    pub fn is_fetching(&self) -> bool {
        self.fetches.any() || self.prefetches.any_matched() || self.started > 0
    }

    pub fn peak(&self) -> u64 {
        self.budget.peak()
    }

    /// The common case of `on_whole`: all is in order, no credit is due, and the oldest receive
    /// wants the message. In any other, it returns false having done nothing.
    #[inline(always)]
    pub fn on_awaited(
        &mut self,
        info: MessageInfo,
        data: &[u8],
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> bool {
        if let Some(channel) = fx.channels.get_mut(info.peer).filter(|it| it.expects_message())
            && let mut account = (EagerAccount { channel, budget: &mut self.budget })
            && account.is_ample(info.len)
            && let Some(receive) = matcher.take_oldest(info.peer, info.bits)
        {
            account.fill(receive, info, data, fx.done);
            return true;
        }
        false
    }

    /// A way to count one eager message of a peer as received, if all is in order with the peer.
    /// It refuses a message that makes credit due.
    #[inline(always)]
    pub fn pass<'a>(&'a mut self, channel: &'a mut Channel) -> Option<impl FnOnce(usize) -> bool> {
        let is_in_order = channel.expects_message();
        let mut account = EagerAccount { channel, budget: &mut self.budget };
        is_in_order.then_some(
            #[inline(always)]
            move |len| account.is_ample(len).then(|| account.consume(1, len as u64)).is_some(),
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
        match burst::take_in_order(
            peer,
            EagerAccount { channel, budget },
            &frames,
            matcher,
            fx.done,
        ) {
            0 => {
                let account = EagerAccount { channel, budget };
                burst::take_in_any_order(peer, account, frames, matcher, pool, fx.done)
            }
            taken => taken,
        }
    }

    /// An eager message in one piece.
    #[inline]
    pub fn on_whole(
        &mut self,
        info: MessageInfo,
        data: &[u8],
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let mut account =
            EagerAccount { channel: fx.channels.of(info.peer), budget: &mut self.budget };
        account.check(info.len)?;
        account.deliver(info, data, matcher, &mut self.pool, fx.done);
        if account.channel.share.is_low() {
            self.top_up(info.peer, fx.channels);
        }
        Ok(())
    }

    /// A message to a group; false if it has neither a receive nor room to wait.
    pub fn on_datagram(
        &mut self,
        info: MessageInfo,
        data: &[u8],
        matcher: &mut impl Matcher,
        done: &mut Completions,
    ) -> bool {
        if let Some(receive) = matcher.take(info.peer, info.bits) {
            done.push(receive.fill(info, data));
            return true;
        }
        let Some(room) = self.datagram_room.checked_sub(DATAGRAM_ENVELOPE + data.len()) else {
            return false;
        };
        self.datagram_room = room;
        matcher.keep(
            info.peer,
            info.bits,
            || Message(Body::Datagram { word: info.word, data: data.into() }),
            |_| (),
        );
        true
    }

    /// The start of an eager message, whose other pieces follow by `on_more`.
    #[inline(always)]
    pub fn on_begin(
        &mut self,
        info: MessageInfo,
        confirm: Option<SendId>,
        data: &[u8],
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let mut account =
            EagerAccount { channel: fx.channels.of(info.peer), budget: &mut self.budget };
        account.check(info.len)?;
        let mut into = match matcher.take(info.peer, info.bits) {
            Some(receive) => {
                account.consume(1, info.len as u64);
                Destination::Receive(Filling::new(receive, info, info.len))
            }
            None => {
                account.hold(info.len);
                Destination::Buffer(info, self.pool.take(info.len))
            }
        };
        let is_low = account.channel.share.is_low();
        if into.add(data)? {
            self.end_assembly(info.peer, Assembly { into, confirm }, matcher, fx);
        } else {
            fx.channels.receive(
                info.peer,
                #[inline(always)]
                |it| it.begin(Assembly { into, confirm }),
            );
        }
        if is_low {
            self.top_up(info.peer, fx.channels);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn on_more(
        &mut self,
        peer: PeerId,
        data: &[u8],
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        if let Some(whole) = fx.channels.receive(
            peer,
            #[inline(always)]
            |it| it.more(data),
        )? {
            self.end_assembly(peer, whole, matcher, fx);
        }
        Ok(())
    }

    #[inline(always)]
    fn end_assembly(
        &mut self,
        peer: PeerId,
        Assembly { into, confirm }: Assembly,
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) {
        match into {
            Destination::Receive(filling) => {
                confirm.into_iter().for_each(|id| fx.channels.tell(peer, Control::Done(id)));
                fx.done.push(filling.finish());
            }
            Destination::Buffer(info, data) => {
                let message = Message(Body::Buffered { word: info.word, data, confirm });
                self.arrive(peer, info.bits, message, matcher, fx);
            }
        }
    }

    /// Ends the eager message that is in pieces, if there is one.
    pub fn abandon(&mut self, peer: PeerId, outcome: Outcome, fx: &mut Effects) {
        match fx.channels.receive(peer, Reception::abandon).map(|assembly| assembly.into) {
            Some(Destination::Receive(filling)) => fx.done.push(filling.fail(outcome)),
            Some(Destination::Buffer(info, _)) => self.release(peer, info.len, fx.channels),
            None => {}
        }
    }

    pub fn on_offer(
        &mut self,
        info: MessageInfo,
        offer: Offer,
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let channel = fx.channels.of(info.peer);
        channel.check_order()?;
        channel.count_received(1, offer.len as u64);
        channel.counts.offered += 1;
        let message = Message(Body::Offered { word: info.word, offer, is_counted: false });
        self.arrive(info.peer, info.bits, message, matcher, fx);
        Ok(())
    }

    fn arrive(
        &mut self,
        peer: PeerId,
        bits: u64,
        mut message: Message,
        matcher: &mut impl Matcher,
        fx: &mut Effects,
    ) {
        match matcher.take(peer, bits) {
            Some(receive) => self.deliver(peer, bits, message, receive, fx),
            None if matcher.is_retired(bits) => self.decline(peer, message, Unwanted::Retired, fx),
            None => {
                self.note_unmatched(peer, bits, &mut message, fx.channels);
                matcher.keep(peer, bits, || message, |_| ());
            }
        }
    }

    /// A piece of an accepted offer; `None` if its sender could not pack it.
    pub fn on_data(
        &mut self,
        peer: PeerId,
        id: SendId,
        data: Option<&[u8]>,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        if let Some(stream) =
            fx.channels.receive(peer, |it| it.data(id, data, &mut self.prefetches))?
        {
            self.end_stream(stream, data.map_or(Outcome::SenderFailed, |_| Outcome::Done), fx);
        }
        Ok(())
    }

    fn end_stream(&mut self, stream: Stream, outcome: Outcome, fx: &mut Effects) {
        match stream {
            Stream::Receive(filling) if outcome == Outcome::Done => fx.done.push(filling.finish()),
            Stream::Receive(filling) => fx.done.push(filling.fail(outcome)),
            Stream::Prefetch { key, .. } => {
                let finished = self.prefetches.end(key, outcome);
                self.finish_prefetch(finished, fx);
            }
        }
    }

    #[inline(never)]
    fn take_prefetch(&mut self, key: u32, receive: Option<Receive>, fx: &mut Effects) {
        self.buffers_at_once = false;
        let finished = self.prefetches.take(key, receive);
        self.finish_prefetch(finished, fx);
    }

    fn finish_prefetch(&mut self, finished: Option<Finished>, fx: &mut Effects) {
        if let Some(Finished { peer, len, completion }) = finished {
            fx.done.extend(completion);
            self.release(peer, len, fx.channels);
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
        let info = MessageInfo { peer, word: message.word(), bits, len: message.size() };
        match message.0 {
            Body::Inline { bytes, .. } => fx.done.push(receive.fill(info, &bytes[..info.len])),
            Body::Buffered { data, confirm, .. } => {
                fx.done.push(receive.fill(info, &data));
                confirm.into_iter().for_each(|id| fx.channels.tell(peer, Control::Done(id)));
                self.pool.give(data);
            }
            Body::Offered { offer, is_counted, .. } => {
                self.uncount(is_counted);
                return self.fetches.add(receive, info, offer, fx);
            }
            Body::Prefetched { key, .. } => return self.take_prefetch(key, Some(receive), fx),
            Body::Datagram { data, .. } => {
                self.datagram_room += DATAGRAM_ENVELOPE + data.len();
                return fx.done.push(receive.fill(info, &data));
            }
        }
        self.release(peer, info.len, fx.channels);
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
        let data = bytes.get(..usize::from(len)).filter(|_| !self.budget.is_awaited())?;
        target.write_short(data).then(|| {
            self.budget.release(&mut channel.share, Cost::of(data.len()));
            (data.len(), word)
        })
    }

    /// Drops a message that will never be received, and tells a sender that waits.
    pub fn decline(&mut self, peer: PeerId, message: Message, why: Unwanted, fx: &mut Effects) {
        let (len, mut tell) =
            (message.size(), |id| fx.channels.tell(peer, Control::Decline(id, why)));
        match message.0 {
            Body::Offered { offer, is_counted, .. } => {
                self.uncount(is_counted);
                return tell(offer.id);
            }
            Body::Buffered { confirm: Some(id), .. } => tell(id),
            Body::Prefetched { key, .. } => return self.take_prefetch(key, None, fx),
            Body::Datagram { .. } => return self.datagram_room += DATAGRAM_ENVELOPE + len,
            _ => {}
        }
        self.release(peer, len, fx.channels);
    }

    /// Takes a sender's record about credit.
    pub fn on_credit(
        &mut self,
        peer: PeerId,
        request: Request,
        channels: &mut Channels,
    ) -> Result<(), Violation> {
        let channel = channels.of(peer);
        let is_first = matches!(request, Request::Ask(_)) && channel.counts.received == 0;
        let sound = self.budget.on_request(peer, &mut channel.share, request);
        // A first message often gets a reply, which then need not wait for a round trip of its own.
        if is_first && channel.counts.sent == 0 {
            channels.tell(peer, Control::Request(Request::Wish(Cost::of(0))));
        }
        self.announce(channels);
        sound.then_some(()).ok_or("a claim to credit that it does not have")
    }

    /// Fails every receive that is being filled from a lost peer, and takes back its credit.
    pub fn on_lost(&mut self, peer: PeerId, fx: &mut Effects) {
        self.abandon(peer, Outcome::PeerLost, fx);
        while let Some(stream) = fx.channels.receive(peer, Reception::take_stream) {
            self.end_stream(stream, Outcome::PeerLost, fx);
        }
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
        if self.budget.is_awaited() {
            self.after_release(channels);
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
        if self.budget.has_room_for_offers() {
            channels.ask_for_flush();
        }
    }
}
