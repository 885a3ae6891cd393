//! The receiving side: the senders that have a slot in this endpoint's segment, and which of them
//! to poll.
//!
//! A poll costs the same however many senders there are. A few slots are polled directly; the
//! rest are parked, and their senders ring a doorbell. One parked slot is also looked at in each
//! poll, which finds a frame whose sender missed the parking.

use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use hashbrown::HashMap;

use super::frame::{self, JUMP, ShortFrames, Tag};
use super::layout::{LARGE_RINGS, SegmentHeader, hung_up};
use super::load_choice::LoadChoice;
use super::reply::ReplyLine;
use super::ring::{Consumer, Words};
use super::segment::{Ring, Segment};
use super::signs::{RingSigns, Sign};
use super::slots::{self, State};
use super::wake_socket::WakeSocket;
use crate::{Header, MAX_ADDRESS, PeerId, Sink};

/// How many idle slots are polled directly.
const POLLED: usize = 16;
/// How many frames one sender delivers before the next is polled.
const FRAMES_PER_POLL: u32 = 64;

/// Takes what the inbox finds besides frames for the [`Sink`].
pub(super) trait Events {
    /// A frame of a kind that is the transport's own.
    fn own_frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()>;
    /// The sender's ring makes no sense, and is no longer read.
    fn corrupt(&mut self, from: PeerId, what: &'static str);
}

struct Sender {
    consumer: Consumer<Ring>,
    peer: PeerId,
    slot: usize,
    large_ring: Option<usize>,
    load_choice: LoadChoice,
    broken: bool,
}

enum Drained {
    Nothing,
    Some,
    /// The sink asked for no more.
    Enough,
}

impl Drained {
    #[inline(always)]
    fn after(flow: ControlFlow<()>) -> Self {
        if flow.is_break() { Self::Enough } else { Self::Some }
    }
}

impl Sender {
    /// Delivers a first short frame by the quickest way, since it may be all that is awaited.
    #[inline(always)]
    fn poll(
        &mut self,
        reply_line: &mut ReplyLine,
        sink: &mut impl Sink,
        events: &mut impl Events,
    ) -> Drained {
        if self.consumer.peek().is_none() {
            return Drained::Nothing;
        }
        let Some((header, payload)) = ShortFrames::<1>::new(&self.consumer, 1).next() else {
            return self.drain(sink, events);
        };
        reply_line.prepare();
        let flow = sink.frame(self.peer, header, payload);
        self.consumer.release(1);
        if flow.is_break() || matches!(self.drain(sink, events), Drained::Enough) {
            return Drained::Enough;
        }
        Drained::Some
    }

    /// Delivers one batch of frames.
    #[inline(never)]
    fn drain(&mut self, sink: &mut impl Sink, events: &mut impl Events) -> Drained {
        let (mut drained, mut left) = (Drained::Nothing, FRAMES_PER_POLL);
        while left > 0
            && let Some((line, tag)) = self.consumer.peek()
        {
            let Self { consumer, peer, .. } = self;
            let (lines, (count, flow)) = match Tag(tag).len() {
                ..=frame::ONE_LINE => (1, sink.burst(*peer, ShortFrames::<1>::new(consumer, left))),
                len if len <= frame::TWO_LINES => {
                    (2, sink.burst(*peer, ShortFrames::<2>::new(consumer, left)))
                }
                _ => (1, (0, Continue(()))),
            };
            // Whatever a sink says, the cursor stays in the ring.
            let count =
                (count as u32).min(left).min((self.consumer.words().lines() - line) / lines);
            left -= count.max(1);
            let taken = if count == 0 {
                self.take_any(line, Tag(tag), sink, events)
            } else {
                self.consumer.release_short(count, lines);
                Drained::after(flow)
            };
            match taken {
                Drained::Nothing => break,
                Drained::Some => drained = Drained::Some,
                Drained::Enough => return Drained::Enough,
            }
        }
        drained
    }

    /// Takes the frame that `peek` found, of whatever kind, unless the ring is unusable.
    #[inline(never)]
    fn take_any(
        &mut self,
        line: u32,
        tag: Tag,
        sink: &mut impl Sink,
        events: &mut impl Events,
    ) -> Drained {
        let ring = self.consumer.words();
        let fault = if tag.kind() == JUMP {
            let (segment, to) = (ring.segment().clone(), tag.len().checked_sub(1));
            let owners = &segment.header().large_rings;
            let mine =
                |ring: usize| ring < LARGE_RINGS && owners[ring].load(Relaxed) == self.owner();
            if to.is_some() != self.large_ring.is_some() && to.is_none_or(mine) {
                self.consumer.jump(segment.ring(self.slot, to));
                to.inspect(|_| self.consumer.words().populate());
                if let Some(left) = std::mem::replace(&mut self.large_ring, to) {
                    owners[left].store(0, Release);
                }
                return Drained::Some;
            }
            "a jump to a ring that it does not hold"
        // SAFETY: `peek` found the frame, and the payload is last used before `release`.
        } else if let Some((header, payload)) = unsafe { frame::read(ring, line, tag) } {
            frame::prepare_to_read(ring, line, tag, frame::POLLED_LINES);
            let timing = self.load_choice.begin(payload.len());
            let flow = match header.kind {
                ..Header::RESERVED => sink.frame(self.peer, header, payload),
                _ => events.own_frame(self.peer, header, payload),
            };
            if let Some(timing) = timing {
                self.load_choice.end(timing, payload.len(), &ring.slot().ring_cost);
            }
            self.consumer.release(tag.lines());
            return Drained::after(flow);
        } else {
            "a frame that runs past the end of its ring"
        };
        if !std::mem::replace(&mut self.broken, true) {
            events.corrupt(self.peer, fault);
        }
        Drained::Nothing
    }

    /// This sender's entry in [`SegmentHeader::large_rings`].
    fn owner(&self) -> u32 {
        self.slot as u32 + 1
    }

    fn set_parked(&self, parked: bool) {
        self.consumer.words().slot().parked.store(parked.into(), SeqCst);
    }
}

pub(super) struct Inbox {
    segment: Arc<Segment>,
    polled: Vec<Sender>,
    /// The entry of `polled` to poll next.
    turn: usize,
    /// By slot.
    parked: Vec<Option<Sender>>,
    /// The entry of `parked` that was last looked at.
    parked_cursor: usize,
    slots: HashMap<PeerId, usize>,
    /// Per slot: its sender is in `polled` or `parked`.
    attached: Vec<bool>,
    pub reply_line: ReplyLine,
}

impl Inbox {
    pub fn new(segment: Arc<Segment>) -> Self {
        let (polled, parked, attached) =
            (Vec::with_capacity(POLLED), Vec::new(), vec![false; segment.slots()]);
        Self {
            segment,
            polled,
            turn: 0,
            parked,
            parked_cursor: 0,
            slots: HashMap::new(),
            attached,
            reply_line: ReplyLine::default(),
        }
    }

    #[inline(always)]
    pub fn header(&self) -> &SegmentHeader {
        self.segment.header()
    }

    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    /// Delivers waiting frames, and says whether there were any, or a doorbell.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink, events: &mut impl Events) -> bool {
        self.header().presence.note_poll();
        let mut any = self.header().doorbell.0.load(Relaxed) != 0;
        if any {
            self.answer_doorbells(sink);
        }
        if self.slots.len() != self.polled.len() || self.polled.len() > POLLED {
            self.poll_one_parked();
        }
        for _ in 0..self.polled.len() {
            let turn = if self.turn < self.polled.len() { self.turn } else { 0 };
            self.turn = turn + 1;
            match self.polled[turn].poll(&mut self.reply_line, sink, events) {
                Drained::Nothing => {}
                Drained::Some => any = true,
                Drained::Enough => return true,
            }
        }
        any
    }

    /// Looks at one sender's ring for as long as `patient` says, and offers its next frame to
    /// `take`, which may leave it. Nothing else is looked at.
    #[inline(always)]
    pub fn await_frame<T>(
        &mut self,
        from: PeerId,
        mut patient: impl FnMut() -> bool,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let consumer = &mut self.polled.iter_mut().find(|sender| sender.peer == from)?.consumer;
        let (line, tag) = consumer.await_frame(&mut patient)?;
        let (ring, tag) = (consumer.words(), Tag(tag));
        if tag.len() <= frame::ONE_LINE {
            self.reply_line.prepare();
        }
        // SAFETY: the frame was just found, and the payload is last used before `release`.
        let (header, payload) = unsafe { frame::read(ring, line, tag) }?;
        frame::prepare_to_read(ring, line, tag, frame::AWAITED_LINES);
        let taken = (header.kind < Header::RESERVED).then(|| take(header, payload))??;
        consumer.release(tag.lines());
        Some(taken)
    }

    #[cold]
    fn answer_doorbells(&mut self, sink: &mut impl Sink) {
        self.header().doorbell.0.swap(0, SeqCst);
        for slot in 0..self.slots_used() {
            let doorbell = &self.header().doorbells[slot];
            if doorbell.load(Relaxed) != 0 && doorbell.swap(0, SeqCst) != 0 {
                self.welcome(slot, sink);
                self.unpark(slot);
            }
        }
    }

    fn slots_used(&self) -> usize {
        (self.header().slots_used.load(Acquire) as usize).min(self.segment.slots())
    }

    /// Starts polling a slot if a new sender has opened it.
    fn welcome(&mut self, slot: usize, sink: &mut impl Sink) {
        if self.attached[slot] || self.header().slots[slot].get().0 != State::Open {
            return;
        }
        let ring = self.segment.ring(slot, None);
        let address: [u8; MAX_ADDRESS] =
            std::array::from_fn(|at| ring.slot().address[at].load(Relaxed));
        let address = address.get(..ring.slot().address_len.load(Relaxed) as usize);
        match address.and_then(|address| sink.introduce(address)) {
            Some(peer) if !self.slots.contains_key(&peer) => {
                let credits = ring.slot().credits.load(Relaxed);
                let consumer = Consumer::new(ring, credits);
                self.polled.push(Sender {
                    consumer,
                    peer,
                    slot,
                    large_ring: None,
                    load_choice: LoadChoice::default(),
                    broken: false,
                });
                self.slots.insert(peer, slot);
                self.attached[slot] = true;
            }
            _ => self.header().slots[slot].set(State::Refused),
        }
    }

    fn unpark(&mut self, slot: usize) {
        if let Some(sender) = self.parked.get_mut(slot).and_then(Option::take) {
            sender.set_parked(false);
            self.polled.push(sender);
        }
    }

    /// Parks idle senders while more than `most` are polled.
    fn park_beyond(&mut self, most: usize) {
        let mut index = 0;
        while self.polled.len() > most && index < self.polled.len() {
            if self.polled[index].consumer.peek().is_some() {
                index += 1;
                continue;
            }
            // Taking from the front parks the one that has been polled for longest.
            let mut sender = self.polled.remove(index);
            sender.set_parked(true);
            let (slot, late) = (sender.slot, sender.consumer.peek().is_some());
            self.parked.resize_with(self.parked.len().max(slot + 1), || None);
            self.parked[slot] = Some(sender);
            if late {
                self.unpark(slot);
            }
        }
    }

    fn unpark_if_ready(&mut self, slot: usize) {
        let sender = self.parked.get_mut(slot).and_then(Option::as_mut);
        if sender.is_some_and(|sender| sender.consumer.peek().is_some()) {
            self.unpark(slot);
        }
    }

    /// Keeps few senders polled, and looks at one that is parked.
    #[inline(never)]
    fn poll_one_parked(&mut self) {
        self.park_beyond(POLLED);
        self.parked_cursor =
            if self.parked_cursor + 1 < self.parked.len() { self.parked_cursor + 1 } else { 0 };
        self.unpark_if_ready(self.parked_cursor);
    }

    /// `awaited` is the peer that is waited for, with its segment.
    pub fn ring_signs(&self, awaited: Option<(PeerId, &Arc<Segment>)>) -> RingSigns {
        let stamp = |Sender { consumer, .. }: &Sender| {
            let (line, mask, news) = consumer.awaited();
            Sign { offset: self.segment.offset_of(consumer.words().line(line)), mask, news }
        };
        let doorbell =
            Sign { offset: self.segment.offset_of(&self.header().doorbell), mask: 1, news: 1 };
        let source = awaited.and_then(|(peer, theirs)| {
            Some((stamp(self.polled.iter().find(|it| it.peer == peer)?), theirs.clone()))
        });
        let signs = self.polled.iter().map(stamp).chain([doorbell]).collect();
        RingSigns { segment: self.segment.clone(), signs, source }
    }

    /// Has every sender signal `wake_socket` with its next frame, and says whether any may not know
    /// that yet. Frames that wait already are left for the next poll.
    pub fn arm(&mut self, wake_socket: &WakeSocket) -> bool {
        let news = wake_socket.set(&self.header().asleep) | !self.polled.is_empty();
        (0..self.parked.len()).for_each(|slot| self.unpark_if_ready(slot));
        self.park_beyond(0);
        news
    }

    /// Frees the slots that senders have left behind.
    pub fn reclaim_slots(&self) {
        slots::reclaim(&self.segment, &self.attached);
    }

    /// Tells a peer how long a direct copy from it has taken.
    pub fn tell_direct_time(&self, peer: PeerId, bytes: usize, took: Duration) {
        if let Some(&slot) = self.slots.get(&peer) {
            self.segment.ring(slot, None).slot().direct_cost.sample(bytes, took);
        }
    }

    /// Whether a peer has a slot that is read.
    pub fn knows(&self, peer: PeerId) -> bool {
        self.slots.contains_key(&peer)
    }

    /// Whether a peer has given up on this endpoint.
    pub fn has_hung_up(&self, peer: PeerId) -> bool {
        hung_up::is_final(self.hung_up(peer))
    }

    /// Whether a peer has hung up because it closed.
    pub fn has_closed(&self, peer: PeerId) -> bool {
        self.hung_up(peer) == hung_up::CLOSED
    }

    fn hung_up(&self, peer: PeerId) -> u32 {
        let why = |&slot| self.segment.ring(slot, None).slot().hung_up.load(SeqCst);
        self.slots.get(&peer).map_or(0, why)
    }

    /// Stops reading a peer. If it has `stopped` writing, what it sent is delivered first, and its
    /// slot and ring are freed for others.
    pub fn dismiss(
        &mut self,
        peer: PeerId,
        stopped: bool,
        sink: &mut impl Sink,
        events: &mut impl Events,
    ) {
        // A peer that was killed may have opened a slot without ringing the doorbell.
        (0..self.slots_used()).for_each(|slot| self.welcome(slot, sink));
        let Some(slot) = self.slots.remove(&peer) else { return };
        self.unpark(slot);
        let Some(index) = self.polled.iter().position(|sender| sender.slot == slot) else { return };
        let mut sender = self.polled.swap_remove(index);
        self.attached[slot] = false;
        if !stopped {
            return self.header().slots[slot].set(State::Refused);
        }
        while !matches!(sender.drain(sink, events), Drained::Nothing) {}
        slots::free(self.header(), slot);
    }
}
