//! One sequence of frames for each peer, whatever carries them, and the credits that pace it.
//!
//! The size classes of a connection are separate queues, a connection overtakes UD at a switch,
//! and what a failed queue pair held is sent again. So a frame can be early or repeated on any
//! QP type; it is put right here.

use hashbrown::HashMap;

use super::Config;
use super::peer::Slot;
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

    /// Spends a credit. The frame that takes the last one always asks for more, so the receiver
    /// need not know how many the sender has; asking at half keeps a stream from stalling.
    #[inline]
    pub fn stamp(&mut self, header: Header, credits: u32) -> FrameHead {
        let seq = self.next_sent.advance();
        let in_flight = self.in_flight();
        FrameHead {
            kind: header.kind,
            wants_credit: u8::from(in_flight == credits / 2 + 1 || in_flight >= credits),
            seq: seq.0.into(),
            word: header.word.into(),
            bits: header.bits.into(),
        }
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
    pub fn hold(&mut self, peer: Slot, seq: Seq, frame: &[u8]) {
        let mut copy = self.spare.pop().unwrap_or_default();
        copy.clear();
        copy.extend_from_slice(frame);
        self.spare.extend(self.frames.insert((peer, seq.0), copy));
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
