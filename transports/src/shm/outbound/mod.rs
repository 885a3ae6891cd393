//! The sending side of a pair: a slot in the peer's segment, and the ring that goes with it.

mod long;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

pub(super) use self::long::{Data, Relayed};
use crate::shm::address::Name;
use crate::shm::copy_choice::CopyChoice;
use crate::shm::frame::{self, JUMP, Tag};
use crate::shm::layout::{LINE, LONG_RING_BYTES, SENDER_SLOTS, SegmentHeader, hung_up};
use crate::shm::passing::Failure;
use crate::shm::reply::ReplyLine;
use crate::shm::ring::Producer;
use crate::shm::segment::{Ring, Segment};
use crate::shm::slots::{self, State};
use crate::shm::spares::Spares;
use crate::shm::store_choice::{CHOSEN_FROM, StoreChoice};
use crate::shm::wake_socket::{Probe, WakeSocket};
use crate::{Fault, Header, Lane, bytes};

/// How many short frames ahead the producer asks for ownership. A burst of frames would
/// otherwise take its cache misses one after another; much further, and the consumer's own
/// prefetching takes the line back before it is written.
const AHEAD: usize = 4;
const MOST_LINES_AHEAD: usize = 16;
/// Longer messages go in pieces, so that the two sides copy at the same time.
const MAX_PAYLOAD: usize = 20 << 10;
/// Moving to a large ring takes as long as hundreds of messages. A sender that never finds its
/// small one half full does so after this many lines.
const LINES_BEFORE_GROWTH: u32 = 4096;

/// More lines or frames than a pair's rings hold together: two large ones, and its own between.
const MOST_LAG: u32 = (3 * LONG_RING_BYTES / LINE) as u32;

pub(super) struct Outbound {
    producer: Producer<Ring>,
    slot: usize,
    in_large_ring: bool,
    /// A large ring could not be mapped since `tidy` last ran.
    lacks_room: bool,
    /// The count of lines when `tidy` last ran.
    lines_seen: u32,
    /// The count of frames when one was last refused.
    refused_at: Option<u32>,
    /// How many senders connected to this peer before.
    pub arrival: u32,
    pub copy_choice: CopyChoice,
    /// By [`Data`].
    store_choices: Box<[StoreChoice; 2]>,
    /// Whether the ring is the faster way for a message that is about to be offered, if known.
    offer_by_ring: Option<bool>,
    /// Whether the last long message found room, in a ring that is long enough for any.
    keeps_up: bool,
    /// For the message that is being sent.
    least_piece: usize,
    /// Where a frame is packed before it is stored in some other way than by vectors.
    stage: Vec<u8>,
}

impl Outbound {
    /// Takes a slot in a peer's segment. The peer need not be polling.
    pub fn open(
        file: &File,
        name: Name,
        spares: &Spares,
        introduction: &[u8],
        credits: u32,
    ) -> Result<Self, Fault> {
        let failed = |error| Fault::from(Failure::Here(error));
        let segment =
            Segment::attach(file, name, spares).map_err(failed)?.ok_or_else(
                || match Probe::new(spares).is_ok_and(|probe| probe.is_closed(name)) {
                    true => Fault::Gone,
                    false => Fault::Corrupt("a damaged segment header"),
                },
            )?;
        let segment_header = segment.header();
        if let Some(fault) = closure(segment_header) {
            return Err(fault);
        }
        let index = slots::claim(&segment).ok_or_else(|| {
            let limit = segment.slots();
            let cause = if limit < SENDER_SLOTS { "; raise `ulimit -f` there" } else { "" };
            Fault::Other(format!("it already has the limit of {limit} senders on its host{cause}"))
        })?;
        segment.map_slot(file, index).map_err(|error| {
            slots::free(segment_header, index);
            failed(error)
        })?;

        let producer = Producer::new(segment.ring(index, None), credits);
        let head = producer.words().slot();
        head.parked.store(0, Relaxed);
        head.blocked.clear();
        head.direct_cost.forget();
        head.ring_cost.forget();
        head.hung_up.store(0, Relaxed);
        head.credits.store(credits, Relaxed);
        head.address_len.store(introduction.len() as u32, Relaxed);
        head.address.iter().zip(introduction).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        segment_header.slots[index].set(State::Open);
        segment_header.slots_used.fetch_max(index as u32 + 1, AcqRel);
        let arrival = segment_header.arrivals.fetch_add(1, Relaxed);
        let link = Self {
            producer,
            slot: index,
            in_large_ring: false,
            lacks_room: false,
            lines_seen: 0,
            refused_at: None,
            arrival,
            copy_choice: CopyChoice::default(),
            store_choices: Box::new([StoreChoice::default(), StoreChoice::for_packed()]),
            offer_by_ring: None,
            keeps_up: false,
            least_piece: 0,
            stage: Vec::new(),
        };
        link.ring_doorbell();
        Ok(link)
    }

    pub fn segment(&self) -> &Arc<Segment> {
        self.producer.words().segment()
    }

    pub fn header(&self) -> &SegmentHeader {
        self.segment().header()
    }

    /// How many frames it has sent, which wraps.
    pub fn frames(&self) -> u32 {
        self.producer.frames()
    }

    /// The most payload that the present ring takes in a frame.
    fn capacity(&self) -> usize {
        Tag::capacity(self.producer.max_lines())
    }

    /// Sends a payload in one frame, if it is short enough and there is room.
    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: &[u8]) -> bool {
        self.send_any(header.kind, header.word, header.bits, payload)
    }

    /// A quicker way for the common case of `send`. In any other, it returns false having done nothing.
    #[inline(always)]
    pub fn send_short(&mut self, header: Header, payload: &[u8], next: &mut ReplyLine) -> bool {
        match payload.len() {
            ..=frame::ONE_LINE => self.send_lines::<1>(header, payload, next),
            len => len <= frame::TWO_LINES && self.send_lines::<2>(header, payload, next),
        }
    }

    #[inline(always)]
    fn send_lines<const LINES: usize>(
        &mut self,
        header: Header,
        payload: &[u8],
        next: &mut ReplyLine,
    ) -> bool {
        let Some((line, lap)) = self.producer.take_lines(LINES == 2) else { return false };
        let start = self.producer.words().line(line);
        // SAFETY: the lines are taken, and start with their stamp.
        unsafe {
            let tag = frame::write_short(start, header, payload);
            AtomicU32::from_ptr(start.cast()).store(lap | tag.0, Release);
        }
        if LINES == 1 {
            next.set(start.wrapping_add(LINE));
        }
        prepare_to_write(start, AHEAD * LINES..(AHEAD + 1) * LINES);
        self.announce();
        true
    }

    #[inline(never)]
    fn send_any(&mut self, kind: u8, word: u32, bits: u64, payload: &[u8]) -> bool {
        let len = payload.len();
        if len > self.capacity().min(MAX_PAYLOAD) {
            return false;
        }
        let Some(line) = self.room_for(len, Lane::Data) else { return false };
        self.write_copy(line, Header { kind, word, bits }, payload);
        true
    }

    /// The first line of room for a payload of this length.
    #[inline(always)]
    fn room_for(&mut self, len: usize, lane: Lane) -> Option<u32> {
        let lines = Tag::new(0, len, len).lines();
        self.producer.reserve_known(lines).or_else(|| self.reserve(lines, lane))
    }

    /// Publishes a copy of a payload in the lines just reserved.
    #[inline(always)]
    fn write_copy(&mut self, line: u32, header: Header, payload: &[u8]) {
        let len = payload.len();
        if len >= CHOSEN_FROM {
            return self.write_long(line, len, Data::Contiguous, |room, store, _| {
                store.copy(room, payload);
                (header, len)
            });
        }
        self.write(
            line,
            len,
            #[inline(always)]
            |room| {
                bytes::copy(room, payload);
                (header, len)
            },
        );
    }

    /// Publishes a frame in the lines just reserved for `room` bytes.
    #[inline(always)]
    fn write(&mut self, line: u32, room: usize, fill: impl FnOnce(&mut [u8]) -> (Header, usize)) {
        let (ring, lines) = (self.producer.words(), Tag::new(0, room, room).lines() as usize);
        let start = ring.line(line);
        prepare_to_write(start, 1..lines);
        // SAFETY: every caller has reserved those lines.
        let tag = unsafe { frame::write(ring, line, room, fill) };
        self.producer.publish(tag.lines(), lines as u32, tag.0);
        self.announce();
        // The next frames are likely to be as long. The first line after this one is being polled.
        let ahead = (AHEAD * lines).min(MOST_LINES_AHEAD).max(lines + 1);
        prepare_to_write(start, ahead..ahead + lines);
    }

    #[inline(always)]
    fn announce(&self) {
        // Without a fence this can miss a consumer that is just parking; a later poll finds it.
        if self.producer.words().slot().parked.load(Relaxed) != 0 {
            self.ring_doorbell();
        }
    }

    #[inline(never)]
    fn reserve(&mut self, lines: u32, lane: Lane) -> Option<u32> {
        let mut line = self.producer.reserve(lines, lane);
        let is_busy = self.producer.lines().wrapping_sub(self.lines_seen) > LINES_BEFORE_GROWTH;
        if !self.in_large_ring && lane == Lane::Data && (is_busy || self.producer.is_half_full()) {
            self.grow();
            line = self.producer.reserve(lines, lane);
        }
        self.refused_at = line.is_none().then(|| self.producer.frames());
        line
    }

    /// If the latest frame was refused, asks to be woken when there is room; true if that is new.
    pub fn arm(&self, wake_socket: &WakeSocket) -> bool {
        self.refused_at == Some(self.producer.frames())
            && wake_socket.set(&self.producer.words().slot().blocked)
    }

    #[cold]
    fn ring_doorbell(&self) {
        self.header().doorbells[self.slot].store(1, Release);
        self.header().doorbell.0.store(1, SeqCst);
        self.segment().wake(&self.header().asleep);
    }

    /// Moves to a large ring if one is free.
    fn grow(&mut self) {
        if self.in_large_ring || self.lacks_room {
            return;
        }
        let (segment_header, mine) = (self.header(), self.slot as u32 + 1);
        let ring = segment_header.large_rings.iter().position(|owner| {
            owner.load(Relaxed) == 0 && owner.compare_exchange(0, mine, Acquire, Relaxed).is_ok()
        });
        // Every sender reads this line, so it is written only when it changes.
        if segment_header.large_ring_wanted.load(Relaxed) != u32::from(ring.is_none()) {
            segment_header.large_ring_wanted.store(ring.is_none().into(), Relaxed);
        }
        let Some(ring) = ring else { return };
        if self.segment().map_large_ring(ring).is_ok() {
            return self.jump(Some(ring));
        }
        segment_header.large_rings[ring].store(0, Release);
        self.lacks_room = true;
    }

    fn jump(&mut self, large: Option<usize>) {
        let to = self.producer.words().segment().ring(self.slot, large);
        large.inspect(|_| to.populate());
        self.producer.jump(Tag::new(JUMP, 0, large.map_or(0, |ring| ring + 1)).0, to);
        self.in_large_ring = large.is_some();
        self.ring_doorbell();
    }

    /// Gives up a large ring that was idle since the last call, if another sender wants one.
    pub fn tidy(&mut self) {
        if self.in_large_ring
            && self.producer.lines() == self.lines_seen
            && self.header().large_ring_wanted.load(Relaxed) != 0
            && self.producer.consumer_has_entered()
        {
            self.jump(None);
        }
        (self.lines_seen, self.lacks_room) = (self.producer.lines(), false);
    }

    /// What the peer's segment says against going on.
    pub fn refusal(&self) -> Option<Fault> {
        closure(self.header()).or_else(|| match self.header().slots[self.slot].get().0 {
            State::Open if self.producer.lag() <= MOST_LAG => None,
            State::Refused => Some(crate::shm::given_up()),
            _ => Some(Fault::Corrupt("a damaged slot or ring position")),
        })
    }

    /// Tells the peer that nothing more comes, and that exposed buffers may be gone.
    pub fn hang_up(&self, fault: &Fault) {
        let is_orderly = matches!(fault, Fault::Closed | Fault::Removed);
        let why = if is_orderly { hung_up::CLOSED } else { hung_up::GAVE_UP };
        self.producer.words().slot().hung_up.store(why, SeqCst);
    }
}

/// Asks for some of the lines that follow `start`, which need not all lie in the ring.
#[inline(always)]
fn prepare_to_write(start: *const u8, lines: Range<usize>) {
    lines.for_each(|line| bytes::prepare_to_write(start.wrapping_add(line * LINE)));
}

fn closure(segment_header: &SegmentHeader) -> Option<Fault> {
    match segment_header.closed.load(Acquire) {
        0 => None,
        hung_up::CLOSED => Some(Fault::Closed),
        _ => Some(Fault::Corrupt("a damaged segment header")),
    }
}
