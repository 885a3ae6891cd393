//! One sequence of frames for each peer, whatever carries them, and the credits that pace it.
//!
//! The size classes of a connection are separate queues, a connection overtakes UD at a switch,
//! and what a failed queue pair held is sent again. So a frame can be early or repeated on any
//! QP type; it is put right here.

use hashbrown::HashMap;
use zerocopy::IntoBytes;

use super::Config;
use super::peer::Slot;
use super::short::Position;
use super::wire::{CLASS_BYTES, FrameHead, LARGE};
use crate::reliable::Seq;
use crate::{Header, Lane};

/// Frames beyond the credits that only the control lane may send.
const CONTROL_RESERVE: u32 = 4;

/// Where a frame stands in its sender's sequence.
#[derive(PartialEq, Eq)]
pub enum SeqOrder {
    Now,
    Early,
    Past,
    /// No sender has that many credits.
    Impossible,
}

pub struct Order {
    pub next_sent: Seq,
    /// The peer has drained all frames before this.
    pub credited: Seq,
    pub expected: Seq,
}

impl Default for Order {
    fn default() -> Self {
        Self { next_sent: Seq::FIRST, credited: Seq::FIRST, expected: Seq::FIRST }
    }
}

impl Order {
    #[inline]
    fn in_flight(&self) -> u32 {
        self.next_sent.since(self.credited) as u32
    }

    #[inline]
    pub fn has_credit(&self, credits: u32, lane: Lane) -> bool {
        self.in_flight() < credits + if lane == Lane::Control { CONTROL_RESERVE } else { 0 }
    }

    #[inline]
    pub fn has_credit_for(&self, credits: u32, frames: usize) -> bool {
        self.in_flight() as usize + frames <= credits as usize
    }

    /// Whether the next frame asks for credit. The one that takes the last always does, so the
    /// receiver need not know how many the sender has; asking at half keeps a stream from stalling.
    #[inline(always)]
    pub fn wants_credit(&self, credits: u32) -> bool {
        let (in_flight, half) = (self.in_flight(), credits / 2);
        in_flight >= half && (in_flight == half || in_flight + 1 >= credits)
    }

    /// Spends a credit.
    #[inline(always)]
    pub fn stamp(&mut self, header: Header, credits: u32) -> FrameHead {
        let wants_credit = self.wants_credit(credits);
        FrameHead::new(header, self.next_sent.advance(), wants_credit)
    }

    /// That of the next frame to send.
    #[inline(always)]
    pub fn position(&self) -> Position {
        Position { seq: self.next_sent, drained: self.expected }
    }

    /// Takes the peer's count of drained frames, unless a newer one came first.
    #[inline]
    pub fn credit(&mut self, drained: Seq) {
        if drained.since(self.credited) as u32 <= self.in_flight() {
            self.credited = drained;
        }
    }

    #[inline]
    pub fn check_seq(&self, seq: Seq) -> SeqOrder {
        match seq.since(self.expected) {
            0 => SeqOrder::Now,
            ..0 => SeqOrder::Past,
            ahead if ahead as u32 <= Config::MAX_CREDITS + CONTROL_RESERVE => SeqOrder::Early,
            _ => SeqOrder::Impossible,
        }
    }
}

/// Copies of the frames that came out of order. Credits bound them, and buffers are reused.
#[derive(Default)]
pub struct EarlyFrames {
    frames: HashMap<(Slot, u32), Vec<u8>>,
    spare: Vec<Vec<u8>>,
    /// The parts so far of each peer's salvaged frame.
    partial: HashMap<Slot, Vec<u8>>,
}

impl EarlyFrames {
    #[inline(never)]
    pub fn hold(&mut self, peer: Slot, head: &FrameHead, payload: &[u8]) {
        let mut copy = self.spare.pop().unwrap_or_default();
        copy.clear();
        copy.extend_from_slice(head.as_bytes());
        copy.extend_from_slice(payload);
        self.spare.extend(self.frames.insert((peer, head.seq.get()), copy));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Pairs with `recycle`.
    pub fn take(&mut self, peer: Slot, seq: Seq) -> Option<Vec<u8>> {
        self.frames.remove(&(peer, seq.0))
    }

    pub fn recycle(&mut self, frame: Vec<u8>) {
        self.spare.push(frame);
    }

    /// Adds a part to a salvaged frame, and gives the frame once it is whole or longer than any.
    pub fn assemble(&mut self, peer: Slot, part: &[u8], is_last: bool) -> Option<Vec<u8>> {
        let frame = self.partial.entry(peer).or_default();
        frame.extend_from_slice(part);
        (is_last || frame.len() > CLASS_BYTES[LARGE]).then(|| self.partial.remove(&peer))?
    }

    pub fn forget(&mut self, peer: Slot) {
        self.partial.remove(&peer);
        self.frames.retain(|key, _| key.0 != peer);
    }
}
