//! Long messages: which way they go, the pieces that they are cut into, and how those are stored.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use super::Outbound;
use crate::bytes::{self, Store};
use crate::shm::frame::{self, Tag};
use crate::shm::layout::{LINE, LONG_RING_BYTES, SegmentHeader};
use crate::shm::ring::Words;
use crate::shm::store_choice::CHOSEN_FROM;
use crate::{Header, LARGE, Lane};

const PIECE: usize = 16 << 10;
/// With stores that have to end before the next piece can begin.
const LONG_PIECE: usize = 2 * PIECE;
/// While the receiver is behind.
const LONGEST_PIECE: usize = 4 * PIECE;

/// A longer message is claimed in units of more than a piece.
const LONGEST_RELAY: usize = u16::MAX as usize * PIECE;

/// A receiver that is reading makes room for any message in this time.
const ROOM_PATIENCE: Duration = Duration::from_micros(20);

/// What a frame is filled from.
#[derive(Clone, Copy)]
pub enum Data {
    Contiguous,
    Packed,
}

/// The outcome of [`Outbound::relay`].
pub enum Relayed {
    Piece,
    RingIsFull,
    NoMore,
}

impl Outbound {
    fn is_ring_faster(&mut self, len: usize) -> bool {
        self.grow();
        let slot = self.producer.words().slot();
        let store_choice = &self.store_choices[Data::Contiguous as usize];
        let (ring, direct) =
            (store_choice.cost().max(slot.ring_cost.get()), slot.direct_cost.get());
        let by_ring = self.in_large_ring
            && !(len >= LARGE && self.header().presence.is_helped())
            && !self.copy_choice.avoids_ring(len)
            && (self.copy_choice.is_by_ring(len, ring, direct) || store_choice.is_on_trial());
        if !by_ring {
            self.store_choices[Data::Contiguous as usize].grow_older(len);
        }
        by_ring
    }

    /// Whether a message above the eager limit goes at once even so. One that is not `awaited` has
    /// to fit, or its receiver would depend on the sender's next call.
    pub fn prefers_frames(&mut self, len: usize, awaited: bool) -> bool {
        let by_ring = self.is_ring_faster(len);
        // Short pieces only help a receiver that waits for this very message.
        self.least_piece = if awaited { 0 } else { LONG_PIECE };
        let at_once = by_ring && (awaited || self.finds_room(len));
        self.offer_by_ring = (!at_once).then_some(by_ring);
        at_once
    }

    /// Whether a message that is offered is best [relayed](Self::relay).
    pub fn prefers_relay(&mut self, len: usize) -> bool {
        self.least_piece = 0;
        self.offer_by_ring.take().unwrap_or_else(|| self.is_ring_faster(len))
            && len <= LONGEST_RELAY
    }

    /// The length of the next piece, when so much is left.
    fn piece_of(&mut self, left: usize, data: Data) -> usize {
        let whole = if self.store_choices[data as usize].store() == Store::Prefetched {
            PIECE
        } else {
            LONG_PIECE
        };
        // The receiver copies the last piece alone, so those of the last stretch are half as long.
        let piece = if left > 2 * whole { whole } else { whole / 2 }.max(self.least_piece);
        // A small rest is not worth a frame of its own.
        let piece = if left > piece + piece / 4 { piece } else { left };
        if left > self.capacity().min(piece) {
            self.grow();
        }
        piece.min(self.capacity())
    }

    fn room_for_piece(&mut self, len: usize, lane: Lane) -> Option<u32> {
        let line = self.room_for(len, lane);
        if len >= PIECE {
            self.copy_choice.note_room(line.is_some(), Instant::now);
        }
        line
    }

    /// See [`Transport::send_with`](crate::Transport::send_with).
    pub fn send_with(
        &mut self,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        self.send_piece(lane, want, Data::Packed, |room, store, stage| {
            if matches!(store, Store::Plain | Store::Prefetched) {
                return fill(room);
            }
            stage.resize(stage.len().max(room.len()), 0);
            let (header, len) = fill(&mut stage[..room.len()]);
            store.copy(room, &stage[..len.min(room.len())]);
            (header, len)
        })
    }

    /// The same for a `fill` that stores as it is told. It is also lent the stage.
    pub fn send_piece(
        &mut self,
        lane: Lane,
        want: usize,
        data: Data,
        fill: impl FnOnce(&mut [u8], Store, &mut Vec<u8>) -> (Header, usize),
    ) -> bool {
        let len = self.piece_of(want, data);
        let Some(line) = self.room_for_piece(len, lane) else { return false };
        match len {
            ..CHOSEN_FROM => {
                self.write(line, len, |room| fill(room, Store::Plain, &mut Vec::new()))
            }
            _ => self.write_long(line, len, data, fill),
        }
        if len == want {
            self.least_piece = 0;
        }
        true
    }

    /// Whether so many bytes would go now, in whatever pieces.
    pub fn has_room(&mut self, len: usize) -> bool {
        // Headers, and the lines that are skipped at the ring's end.
        let lines = (len + len / 32 + self.capacity().min(LONGEST_PIECE * 5 / 4)) / LINE + 2;
        self.producer.has_room(lines as u32, (2 * len / PIECE + 1) as u32)
    }

    /// The same, after a short wait for a receiver that has lately kept up. An offer would cost both
    /// sides more.
    fn finds_room(&mut self, len: usize) -> bool {
        let mut found = self.has_room(len);
        if !found && self.keeps_up {
            let start = Instant::now();
            while !found && start.elapsed() < ROOM_PATIENCE {
                found = self.has_room(len);
            }
            self.least_piece = LONGEST_PIECE;
        }
        self.keeps_up = found && self.producer.words().lines() as usize * LINE == LONG_RING_BYTES;
        found
    }

    /// Sends a piece of an offered message, of which so many `units` of `unit` bytes are left, and at
    /// `most` so many are to go. Once there is room, `claim` is told for how many, and gives the frame
    /// unless none are left.
    pub fn relay<'a>(
        &mut self,
        (units, unit): (usize, usize),
        most: usize,
        claim: impl FnOnce(&SegmentHeader, usize) -> Option<(Header, &'a [u8])>,
    ) -> Relayed {
        let units = (self.piece_of(units * unit, Data::Contiguous) / unit).min(most).max(1);
        if unit > PIECE.min(self.capacity()) {
            return Relayed::NoMore;
        }
        let Some(line) = self.room_for_piece(units * unit, Lane::Data) else {
            return Relayed::RingIsFull;
        };
        let Some((header, payload)) = claim(self.header(), units) else { return Relayed::NoMore };
        assert!(payload.len() <= units * unit);
        self.write_copy(line, header, payload);
        Relayed::Piece
    }

    /// Publishes a long frame in the lines just reserved for `room` bytes.
    #[inline(never)]
    pub(super) fn write_long(
        &mut self,
        line: u32,
        room: usize,
        data: Data,
        fill: impl FnOnce(&mut [u8], Store, &mut Vec<u8>) -> (Header, usize),
    ) {
        let Self { producer, store_choices, stage, .. } = self;
        let (ring, store_choice) = (producer.words(), &mut store_choices[data as usize]);
        let timed = store_choice.wants_timed(room, ring.lines() as usize * LINE);
        let fill = |room: &mut [u8]| {
            // The next frame's first line is cleared before this one is published.
            bytes::prepare_to_write(room.as_ptr_range().end.wrapping_add(LINE - 1));
            let start = timed.then(now_that_stores_are_done);
            let filled = fill(room, store_choice.store(), stage);
            if let Some(start) = start {
                let took = now_that_stores_are_done() - start;
                store_choice.sample(room.len(), took, ring.slot().ring_cost.get());
            }
            filled
        };
        // SAFETY: every caller has reserved those lines.
        let tag = unsafe { frame::write(ring, line, room, fill) };
        producer.publish(tag.lines(), Tag::new(0, room, room).lines(), tag.0);
        self.announce();
    }
}

fn now_that_stores_are_done() -> Instant {
    fence(SeqCst);
    Instant::now()
}
