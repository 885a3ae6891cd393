//! The sending side of a pair: a slot in the peer's segment, and the ring that goes with it.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Instant;

use super::address::Name;
use super::copy_choice::CopyChoice;
use super::frame::{self, JUMP, Tag};
use super::layout::{LINE, LONG_RING_BYTES, SENDER_SLOTS, SegmentHeader, hung_up};
use super::passing::Failure;
use super::ring::{Producer, Words};
use super::segment::{Ring, Segment};
use super::slots::{self, State};
use super::spares::Spares;
use super::store_choice::{STREAMED_FROM, StoreChoice};
use super::wake_socket::{Probe, WakeSocket};
use crate::{Fault, Header, LARGE, Lane, bytes};

/// How many lines ahead of a short frame the producer asks for ownership. A burst of frames would
/// otherwise take its cache misses one after another; much further, and the consumer's own
/// prefetching takes the line back before it is written.
const AHEAD: usize = 4;
/// Longer messages go in pieces, so that the two sides copy at the same time.
const MAX_PAYLOAD: usize = 20 << 10;
const PIECE: usize = 16 << 10;
/// The receiver copies the last piece alone, so the pieces of the last stretch are half as long.
const LAST_STRETCH: usize = 32 << 10;

/// More lines or frames than a pair's rings hold together: two large ones, and its own between.
const MOST_LAG: u32 = (3 * LONG_RING_BYTES / LINE) as u32;

pub(super) struct Outbound {
    producer: Producer<Ring>,
    slot: usize,
    in_large_ring: bool,
    /// A large ring could not be mapped since `tidy` last ran.
    lacks_room: bool,
    /// The count of frames when `tidy` last ran.
    frames_seen: u32,
    /// The count of frames when one was last refused.
    refused_at: Option<u32>,
    /// How many senders connected to this peer before.
    pub arrival: u32,
    copy_choice: CopyChoice,
    store_choice: StoreChoice,
    /// Where a frame is filled before it is streamed.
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
            frames_seen: 0,
            refused_at: None,
            arrival,
            copy_choice: CopyChoice::default(),
            store_choice: StoreChoice::default(),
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

    /// Chooses the way of a message above the eager limit. One that is not `awaited` has to fit at
    /// once, or its receiver would depend on the sender's next call.
    pub fn prefers_ring(&mut self, len: usize, awaited: bool) -> bool {
        self.grow();
        // Headers, and the lines that are skipped at the ring's end.
        let lines = (len + len / 32 + MAX_PAYLOAD) / LINE;
        let slot = self.producer.words().slot();
        let (ring, direct) =
            (self.store_choice.cost().max(slot.ring_cost.get()), slot.direct_cost.get());
        let by_ring = self.in_large_ring
            && !(len >= LARGE && self.header().presence.is_helped())
            && (awaited || self.producer.has_room(lines as u32, (2 * len / PIECE + 1) as u32))
            && !self.copy_choice.avoids_ring(len)
            && (self.copy_choice.is_by_ring(len, ring, direct) || self.store_choice.is_on_trial());
        if !by_ring {
            self.store_choice.grow_older(len);
        }
        by_ring
    }

    fn max_payload(&self) -> usize {
        Tag::capacity(self.producer.max_lines()).min(MAX_PAYLOAD)
    }

    /// Sends a payload in one frame, if it is short enough and there is room.
    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: &[u8]) -> bool {
        self.send_short(header, payload)
            || self.send_any(header.kind, header.word, header.bits, payload)
    }

    /// The common case of `send`. In any other, it returns false having done nothing.
    #[inline(always)]
    pub fn send_short(&mut self, header: Header, payload: &[u8]) -> bool {
        if payload.len() > frame::ONE_LINE {
            return false;
        }
        let Some((line, lap)) = self.producer.take_line() else { return false };
        let ring = self.producer.words();
        let start = ring.line(line);
        // SAFETY: the line is taken, and starts with its stamp.
        unsafe {
            let tag = frame::write_short(start, header, payload);
            AtomicU32::from_ptr(start.cast()).store(lap | tag.0, Release);
        }
        bytes::prepare_to_write(start.wrapping_add(AHEAD * LINE));
        self.announce();
        true
    }

    #[inline(never)]
    fn send_any(&mut self, kind: u8, word: u32, bits: u64, payload: &[u8]) -> bool {
        let len = payload.len();
        if len > self.max_payload() {
            return false;
        }
        let lines = Tag::new(0, len, len).lines();
        let line = self.producer.reserve_known(lines).or_else(|| self.reserve_data(lines));
        let Some(line) = line else { return false };
        let header = Header { kind, word, bits };
        if len >= STREAMED_FROM {
            self.write_long(line, len, |room, stage| {
                if stage.is_some() {
                    bytes::stream(room, payload)
                } else {
                    bytes::copy(room, payload)
                }
                (header, len)
            });
        } else {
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
        true
    }

    pub fn send_with(
        &mut self,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let piece = if want > LAST_STRETCH { PIECE } else { PIECE / 2 };
        // A small rest is not worth a frame of its own.
        let piece = if want > piece + piece / 4 { piece } else { want };
        if want > self.max_payload().min(piece) {
            self.grow();
        }
        let room = piece.min(self.max_payload());
        let lines = Tag::new(0, room, room).lines();
        let line = self.producer.reserve_known(lines).or_else(|| match lane {
            Lane::Data => self.reserve_data(lines),
            Lane::Control => self.reserve(lines, lane),
        });
        if room >= PIECE {
            self.copy_choice.note_room(line.is_some(), Instant::now);
        }
        let Some(line) = line else { return false };
        if room < STREAMED_FROM {
            self.write(line, room, fill);
            return true;
        }
        self.write_long(line, room, |room, stage| {
            let Some(stage) = stage else { return fill(room) };
            stage.resize(stage.len().max(room.len()), 0);
            let (header, len) = fill(&mut stage[..room.len()]);
            bytes::stream(room, &stage[..len.min(room.len())]);
            (header, len)
        });
        true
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
        // The next frame is likely to be as long. Its first line is being polled.
        prepare_to_write(start, lines + 1..2 * lines + 1);
    }

    /// The same for a frame that may be streamed, in which case `fill` is also given the stage.
    #[inline(never)]
    fn write_long(
        &mut self,
        line: u32,
        room: usize,
        fill: impl FnOnce(&mut [u8], Option<&mut Vec<u8>>) -> (Header, usize),
    ) {
        let Self { producer, store_choice, stage, .. } = self;
        let (ring, streams) = (producer.words(), store_choice.is_streaming());
        let timed = store_choice.wants_timed(room, ring.lines() as usize * LINE);
        let fill = |room: &mut [u8]| {
            let start = timed.then(now_that_stores_are_done);
            if !streams {
                prepare_to_write(room.as_ptr(), 0..bytes::AHEAD / LINE);
            }
            let filled = fill(room, streams.then_some(stage));
            start.inspect(|&start| {
                store_choice.sample(room.len(), now_that_stores_are_done() - start)
            });
            filled
        };
        // SAFETY: every caller has reserved those lines.
        let tag = unsafe { frame::write(ring, line, room, fill) };
        producer.publish(tag.lines(), Tag::new(0, room, room).lines(), tag.0);
        self.announce();
    }

    #[inline(always)]
    fn announce(&self) {
        // Without a fence this can miss a consumer that is just parking; a later poll finds it.
        if self.producer.words().slot().parked.load(Relaxed) != 0 {
            self.ring_doorbell();
        }
    }

    #[inline(never)]
    fn reserve_data(&mut self, lines: u32) -> Option<u32> {
        if self.producer.frames().wrapping_sub(self.frames_seen) > self.producer.max_lines() {
            self.grow();
        }
        self.reserve(lines, Lane::Data)
    }

    fn reserve(&mut self, lines: u32, lane: Lane) -> Option<u32> {
        let line = self.producer.reserve(lines, lane);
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
            && self.producer.frames() == self.frames_seen
            && self.header().large_ring_wanted.load(Relaxed) != 0
            && self.producer.consumer_has_entered()
        {
            self.jump(None);
        }
        (self.frames_seen, self.lacks_room) = (self.producer.frames(), false);
    }

    /// What the peer's segment says against going on.
    pub fn refusal(&self) -> Option<Fault> {
        closure(self.header()).or_else(|| match self.header().slots[self.slot].get().0 {
            State::Open if self.producer.lag() <= MOST_LAG => None,
            State::Refused => Some(super::given_up()),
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

fn now_that_stores_are_done() -> Instant {
    fence(SeqCst);
    Instant::now()
}

fn closure(segment_header: &SegmentHeader) -> Option<Fault> {
    match segment_header.closed.load(Acquire) {
        0 => None,
        hung_up::CLOSED => Some(Fault::Closed),
        _ => Some(Fault::Corrupt("a damaged segment header")),
    }
}
