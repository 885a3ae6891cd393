//! Exactly-once, in-order packets over a network that loses, repeats and reorders them.
//!
//! This is a pure state machine: it has no device and no clock. The caller puts what it returns on
//! the wire, hands it what arrives, and calls [`Reliable::poll`] with the time. Only channels with
//! something due are visited, so the cost of a poll does not depend on how many there are.

#![forbid(unsafe_code)]

mod channel;
pub(crate) mod close;
mod header;
mod path;
mod prober;
mod receiver;
mod sender;
mod serials;
pub(crate) mod silence;
mod steady;
mod store;
mod timers;

use std::time::Duration;

use channel::{Channel, Channels};
pub use header::{PacketHeader, Seq};
pub(crate) use path::Delay;
pub(crate) use prober::Prober;
use sender::Emit;
pub(crate) use serials::Serials;
use store::Store;
pub(crate) use timers::Timers;

/// Nanoseconds, as a span or since any fixed moment.
pub type Nanos = u64;
/// The time of something that is not going to happen.
pub const NEVER: Nanos = Nanos::MAX;

/// The most packets between the oldest unacknowledged one and the newest.
const MAX_WINDOW: u8 = 128;
/// A count this far from the present one is taken for damage, not for delay.
pub(crate) const HORIZON: i32 = 1 << 20;
/// How long an acknowledgement waits for a packet to ride on.
pub(crate) const ACK_DELAY: Nanos = 50_000;
/// Pools of up to this many blocks or packets are kept even when nothing uses them.
const KEPT: usize = 64;

/// Names the two streams between this side and one peer. Numbers are dense and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId(pub u32);

/// A packet to put on the wire: the header, then the body.
#[derive(Debug)]
pub struct Transmit<'a> {
    /// Whom it is for.
    pub to: ChannelId,
    /// To be given to the peer's [`Reliable::receive`].
    pub header: PacketHeader,
    /// Empty in an acknowledgement or a probe.
    pub body: &'a [u8],
}

/// What [`Reliable::poll`] found to be due.
#[derive(Debug)]
pub enum Output<'a> {
    /// Send this.
    Transmit(Transmit<'a>),
    /// The peer has answered nothing for the channel's patience. Probes go on until it is closed.
    Silent(ChannelId),
    /// The peer has answered nothing for so long that the user should know. This is repeated with
    /// each further probe.
    Overdue(ChannelId, Duration),
}

/// What a packet turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// Its body is the next of the stream. Deliver it, then whatever [`Reliable::release`] has.
    Next,
    /// It had no body, came early, or came again.
    Nothing,
    /// No correct peer sends it, and it was ignored.
    Malformed,
}

/// One channel's counts. Those of faults stop at about four billion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Packets with a body, sent for the first time.
    pub packets: u64,
    /// Packets sent again, because they were lost on the way to the peer.
    pub resends: u64,
    /// Requests for an acknowledgement, after a timeout or a ping.
    pub probes: u64,
    /// Packets of any kind that were lost on the way from the peer.
    pub drops: u64,
    /// Packets that came from the peer more than once.
    pub duplicates: u64,
    /// How many packets may now be in flight.
    pub window: u8,
}

/// Every channel of one endpoint.
#[derive(Default)]
pub struct Reliable {
    channels: Channels,
    store: Store,
    timers: Timers,
    /// Whether any channel has had work since the last `trim`.
    was_used: bool,
}

impl Reliable {
    /// Adds a channel whose peer is reported silent after at most `patience`.
    pub fn open(&mut self, patience: Nanos, now: Nanos) -> ChannelId {
        self.channels.add(patience, now)
    }

    /// Drops all that a channel holds and stops its timers. Its counts stay.
    pub fn close(&mut self, id: ChannelId) {
        let channel = self.channels.wake(id);
        channel.sender.clear(&mut self.store);
        channel.receiver.clear(&mut self.store);
        self.schedule(id);
    }

    /// Whether [`send`](Self::send) may be called. An `urgent` packet may exceed the window a
    /// little.
    #[inline(always)]
    pub fn has_room(&self, id: ChannelId, urgent: bool) -> bool {
        self.channels.working(id).is_none_or(|channel| channel.sender.has_room(&self.store, urgent))
    }

    /// How many packets that are not urgent could be sent in a row.
    #[inline]
    pub fn room(&self, id: ChannelId) -> usize {
        self.channels.inspect(id, |channel| channel.sender.room_for_new(&self.store))
    }

    /// Sends the body, of at least one byte, that `fill` writes into `room` bytes and measures.
    /// `now` is called about once per round trip.
    #[inline(always)]
    pub fn send(
        &mut self,
        id: ChannelId,
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> usize,
        now: impl FnOnce() -> Nanos,
    ) -> Transmit<'_> {
        debug_assert!(self.has_room(id, true));
        let packet = self.store.make(room, fill);
        let channel = self.channels.wake(id);
        let emit = channel.sender.launch(&mut self.store, packet, now);
        set_timer(id, channel, &self.store, &mut self.timers);
        transmit(id, channel, &self.store, emit)
    }

    /// Adds a body, given in parts, to the stream whatever the window. A later poll sends it.
    pub fn enqueue(&mut self, id: ChannelId, parts: &[&[u8]]) {
        let len = parts.iter().map(|part| part.len()).sum();
        let packet = self.store.make(len, |room| {
            parts.iter().fold(0, |at, part| {
                room[at..at + part.len()].copy_from_slice(part);
                at + part.len()
            })
        });
        self.channels.wake(id).sender.enqueue(&mut self.store, packet);
        self.schedule(id);
    }

    /// Takes a packet from the wire.
    #[inline(always)]
    pub fn receive(
        &mut self,
        id: ChannelId,
        header: &PacketHeader,
        body: &[u8],
        now: Nanos,
    ) -> Arrival {
        let channel = self.channels.wake(id);
        let Channel { sender, receiver, .. } = channel;
        if !sender.admits(header) || !receiver.admits(header, body) {
            self.schedule(id);
            return Arrival::Malformed;
        }
        sender.acknowledge(&mut self.store, header, now);
        let arrival = receiver.receive(&mut self.store, header, body, now);
        if !set_timer(id, channel, &self.store, &mut self.timers) {
            self.channels.rest(id);
        }
        arrival
    }

    /// Moves the next body of the stream to `into`, if it came early and is now next.
    #[inline(always)]
    pub fn release(&mut self, id: ChannelId, into: &mut Vec<u8>) -> bool {
        if self.channels.working(id).is_none() {
            return false;
        }
        let packet = self.channels.wake(id).receiver.release(&mut self.store);
        packet.map(|packet| self.store.take(packet, into)).is_some()
    }

    /// Has the next poll acknowledge what has arrived.
    pub fn hasten_ack(&mut self, id: ChannelId) {
        self.channels.wake(id).receiver.ack_at = 0;
        self.schedule(id);
    }

    /// Probes the peer until it is heard or found silent.
    pub fn ping(&mut self, id: ChannelId, now: Nanos) {
        self.channels.wake(id).sender.prober.ping(now);
        self.schedule(id);
    }

    /// Lowers the time for which the peer may be silent.
    pub fn limit_patience(&mut self, id: ChannelId, patience: Nanos) {
        self.channels.wake(id).sender.prober.limit_patience(patience);
        self.schedule(id);
    }

    /// Counts the peer as heard at this time, by some other way than its channel.
    pub fn vouch(&mut self, id: ChannelId, at: Nanos) {
        let prober = &mut self.channels.wake(id).sender.prober;
        prober.last_heard = prober.last_heard.max(at);
        self.schedule(id);
    }

    /// Frees what a burst has left in the pools, if nothing has happened since the last call.
    pub fn trim(&mut self) {
        if !std::mem::take(&mut self.was_used) && self.channels.all_rest() {
            self.channels.trim(KEPT);
            self.store.trim(KEPT);
            self.timers.clear(KEPT);
        }
    }

    /// The next thing that is due. Call it when there is room on the wire, until it gives `None`.
    #[inline]
    pub fn poll(&mut self, now: Nanos) -> Option<Output<'_>> {
        if self.deadline() > now { None } else { self.work(now) }
    }

    fn work(&mut self, now: Nanos) -> Option<Output<'_>> {
        self.was_used = true;
        while let Some((at, id)) = self.timers.pop_expired(now) {
            if self.channels.working(id).is_some_and(|channel| channel.wake_at == at) {
                self.timers.set(id, &mut self.channels.wake(id).wake_at, 0);
            }
        }
        while let Some(id) = self.timers.first_due() {
            let channel = self.channels.wake(id);
            channel.stamp(now);
            // The visit may be cut short, and it ends with a new verdict.
            channel.is_steady = false;
            let Channel { sender, receiver, wake_at, .. } = channel;
            if sender.prober.gives_up(now) {
                return Some(Output::Silent(id));
            }
            if let Some(waited) = sender.prober.take_overdue(now) {
                return Some(Output::Overdue(id, waited));
            }
            let emit = sender.due(&mut self.store, now);
            if let Some(emit) = emit.or_else(|| (receiver.ack_at <= now).then(|| sender.empty(0))) {
                return Some(Output::Transmit(transmit(
                    id,
                    self.channels.wake(id),
                    &self.store,
                    emit,
                )));
            }
            self.timers.finish_first(wake_at);
            self.schedule(id);
        }
        None
    }

    /// No poll before this time has anything to do, unless another call comes first.
    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.timers.deadline()
    }

    /// How many packets have been sent and not acknowledged.
    #[inline]
    pub fn in_flight(&self, id: ChannelId) -> u32 {
        self.channels.working(id).map_or(0, |channel| channel.sender.in_flight.into())
    }

    /// Whether the body of this packet is the next of the stream, so that `receive` will not keep
    /// it.
    pub fn is_next(&self, id: ChannelId, header: &PacketHeader) -> bool {
        self.channels.inspect(id, |channel| channel.receiver.expected == header.seq())
    }

    /// Whether the peer has acknowledged everything.
    pub fn is_flushed(&self, id: ChannelId) -> bool {
        self.channels.working(id).is_none_or(|channel| channel.sender.is_flushed())
    }

    /// Whether the peer has ever answered.
    pub fn is_acquainted(&self, id: ChannelId) -> bool {
        self.channels.inspect(id, |channel| channel.sender.prober.acquainted)
    }

    /// When the peer was last heard, as of the latest poll.
    pub fn last_heard(&self, id: ChannelId) -> Nanos {
        self.channels.inspect(id, |channel| channel.sender.prober.last_heard)
    }

    /// Whether probes have gone unanswered for seconds.
    pub fn is_unanswered(&self, id: ChannelId) -> bool {
        self.channels
            .working(id)
            .is_some_and(|it| it.sender.prober.waited >= silence::OVERDUE[0] / 2)
    }

    /// How many packets all channels hold, to resend them or to put them in order.
    pub fn packets_held(&self) -> usize {
        self.store.in_use()
    }

    /// A channel's counts so far.
    pub fn counts(&self, id: ChannelId) -> Counts {
        self.channels.inspect(id, |Channel { sender, receiver, .. }| Counts {
            packets: sender.packets,
            resends: sender.resends,
            probes: sender.probes,
            drops: receiver.drops,
            duplicates: receiver.duplicates,
            window: sender.window(),
        })
    }

    fn schedule(&mut self, id: ChannelId) {
        if !set_timer(id, self.channels.wake(id), &self.store, &mut self.timers) {
            self.channels.rest(id);
        }
    }
}

#[inline(always)]
fn transmit<'a>(
    to: ChannelId,
    channel: &mut Channel,
    store: &'a Store,
    emit: Emit,
) -> Transmit<'a> {
    let packet = emit.packet.map(|id| &store[id]);
    let (seq, body) = packet.map_or((Seq(0), &[][..]), |packet| (packet.seq, packet.body()));
    Transmit { to, header: channel.receiver.header(emit.flags, emit.serial, seq), body }
}

/// Says whether the channel waits for any time.
#[inline(always)]
fn set_timer(id: ChannelId, channel: &mut Channel, store: &Store, timers: &mut Timers) -> bool {
    channel.judge_steadiness(store);
    let at = channel.sender.deadline(store).min(channel.receiver.ack_at);
    timers.set(id, &mut channel.wake_at, at);
    channel.wake_at != NEVER
}
