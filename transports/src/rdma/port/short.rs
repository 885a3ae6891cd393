//! The short form of a frame on RC. Its head has 16 bytes, so a payload of up to 16 makes a message
//! that an adapter delivers inside the completion.
//!
//! ```text
//! kind u8 | check u16 | step of seq u8 | word u24 | step of drained u8 | bits u64 | payload
//! ```
//!
//! The queue pair names the sender, and the check is that of a [`Prefix`](super::wire::Prefix). The
//! two counts are steps from those of the queue pair's previous short frame, which RC has delivered
//! just once and just before. A step that does not fit is sent ahead, in a leap.

use super::peer::Slot;
use super::wire::{FrameHead, Prefix};
use crate::Header;
use crate::bytes::{SHORT, copy_short};
use crate::rdma::device::QpNum;
use crate::reliable::Seq;

pub const HEAD: usize = 16;
/// The longest message in this form.
pub const LONGEST: usize = HEAD + SHORT;

/// A bit of the kind's byte.
const WANTS_CREDIT: u8 = 0x80;
/// In the place of a kind: there is no frame, and the bits are two whole steps.
const LEAP: u8 = Prefix::FORM - 1;

/// A frame's place in its sender's sequence, and the next frame that the sender expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub seq: Seq,
    pub drained: Seq,
}

impl Position {
    pub const FIRST: Self = Self { seq: Seq::FIRST, drained: Seq::FIRST };

    #[inline(always)]
    pub fn steps_from(self, earlier: Self) -> [u32; 2] {
        [self.seq.since(earlier.seq) as u32, self.drained.since(earlier.drained) as u32]
    }

    #[inline(always)]
    pub fn moved(self, [seq, drained]: [u32; 2]) -> Self {
        let (seq, drained) = (self.seq.0.wrapping_add(seq), self.drained.0.wrapping_add(drained));
        Self { seq: Seq(seq), drained: Seq(drained) }
    }
}

/// Whether a frame can take this form.
#[inline(always)]
pub fn fits(header: Header, len: usize) -> bool {
    len <= SHORT && header.word >> 24 | u32::from(header.kind) >> 6 == 0
}

/// Whether steps need no leap.
#[inline(always)]
pub fn are_small([seq, drained]: [u32; 2]) -> bool {
    seq | drained <= u8::MAX.into()
}

/// A check, at its place in a head.
#[derive(Clone, Copy, Default)]
pub struct Check(u32);

impl Check {
    pub fn new(check: u16) -> Self {
        Self(u32::from(check) << 8)
    }
}

#[derive(Clone, Copy)]
pub struct Head {
    first: u64,
    bits: u64,
}

impl Head {
    /// The frame `fits`, and the steps `are_small`.
    #[inline(always)]
    pub fn frame(check: Check, header: Header, steps: [u32; 2], wants_credit: bool) -> Self {
        let kind = header.kind | if wants_credit { WANTS_CREDIT } else { 0 };
        let low = u32::from(kind) | check.0 | steps[0] << 24;
        let high = header.word | steps[1] << 24;
        Self { first: u64::from(low) | u64::from(high) << 32, bits: header.bits }
    }

    pub fn leap(check: Check, [seq, drained]: [u32; 2]) -> Self {
        let bits = u64::from(seq) | u64::from(drained) << 32;
        Self { first: (u32::from(LEAP) | check.0).into(), bits }
    }

    /// Writes the message into room of just its length.
    #[inline(always)]
    pub fn write(self, payload: &[u8], room: &mut [u8]) {
        room[..8].copy_from_slice(&self.first.to_le_bytes());
        room[8..HEAD].copy_from_slice(&self.bits.to_le_bytes());
        copy_short(&mut room[HEAD..], payload);
    }

    /// Splits a message that does not start with [`Prefix::FORM`].
    #[inline(always)]
    pub fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (head, payload) = bytes.split_first_chunk::<HEAD>()?;
        let word = |nth: usize| u64::from_le_bytes(head.as_chunks().0[nth]);
        Some((Self { first: word(0), bits: word(1) }, payload))
    }

    /// Whether it has this check, and is of a frame that asks for no credit. No other form's is.
    #[inline(always)]
    pub fn is_plain_with(self, check: Check) -> bool {
        self.first as u32 & 0xff_ffc0 == check.0
    }

    #[inline(always)]
    pub fn has(self, check: Check) -> bool {
        self.first as u32 & 0xff_ff00 == check.0
    }

    #[inline(always)]
    fn is_leap(self) -> bool {
        self.first as u8 == LEAP
    }

    #[inline(always)]
    pub fn steps(self) -> [u32; 2] {
        match self.is_leap() {
            true => [self.bits as u32, (self.bits >> 32) as u32],
            false => self.plain_steps(),
        }
    }

    /// Its steps, if it is no leap.
    #[inline(always)]
    pub fn plain_steps(self) -> [u32; 2] {
        [self.first as u32 >> 24, (self.first >> 56) as u32]
    }

    #[inline(always)]
    pub fn header(self) -> Header {
        let word = (self.first >> 32) as u32 & 0xff_ffff;
        Header { kind: self.first as u8 & !WANTS_CREDIT, word, bits: self.bits }
    }

    /// The same in the long form, unless it is a leap.
    pub fn expand(self, seq: Seq) -> Option<FrameHead> {
        let wants_credit = self.first as u8 & WANTS_CREDIT != 0;
        (!self.is_leap()).then(|| FrameHead::new(self.header(), seq, wants_credit))
    }
}

/// A queue pair on which short frames may come.
#[derive(Clone, Copy)]
pub struct Source {
    qp: QpNum,
    pub slot: Slot,
    pub check: Check,
    /// That of the latest frame.
    pub position: Position,
}

impl Source {
    /// No queue pair has this number, which is over 24 bits long.
    const NONE: Self =
        Self { qp: QpNum(u32::MAX), slot: Slot(0), check: Check(0), position: Position::FIRST };
}

/// The sources by their numbers: a hash table with linear probing, at most half full.
#[derive(Default)]
pub struct Sources {
    table: Vec<Source>,
    /// The places at which a probe may start. It does not wrap, so the table may have more.
    homes: u64,
}

impl Sources {
    #[inline(always)]
    fn home(&self, qp: QpNum) -> usize {
        ((u64::from(qp.0.wrapping_mul(0x9e37_79b9)) * self.homes) >> 32) as usize
    }

    #[inline(always)]
    pub fn find(&mut self, qp: QpNum) -> Option<&mut Source> {
        let mut at = self.home(qp);
        loop {
            match self.table.get(at)?.qp {
                found if found == qp => return self.table.get_mut(at),
                found if found == Source::NONE.qp => return None,
                _ => at += 1,
            }
        }
    }

    /// Pairs with `remove`.
    pub fn add(&mut self, qp: QpNum, slot: Slot, check: Check) {
        self.rebuild(qp, Some(Source { qp, slot, check, position: Position::FIRST }));
    }

    pub fn remove(&mut self, qp: QpNum) {
        if self.find(qp).is_some() {
            self.rebuild(qp, None);
        }
    }

    fn rebuild(&mut self, without: QpNum, with: Option<Source>) {
        let stays = |source: &Source| source.qp != without && source.qp != Source::NONE.qp;
        let all: Vec<_> = self.table.iter().copied().filter(stays).chain(with).collect();
        self.homes = 2 * all.len() as u64;
        self.table = vec![Source::NONE; 2 * all.len()];
        for source in all {
            let home = self.home(source.qp);
            match self.table[home..].iter_mut().find(|it| it.qp == Source::NONE.qp) {
                Some(free) => *free = source,
                None => self.table.push(source),
            }
        }
    }
}
