//! A ring of cache lines with one producer and one consumer: who may touch which line, and when.
//!
//! A frame is a run of lines that never wraps. Its first line starts with a stamp, stored last,
//! that names the lap, so the consumer learns of a frame and gets its first bytes in one cache
//! miss, and never writes to the ring. Two invariants make that sound:
//!
//! - The line after the last published frame never holds a valid stamp. The producer remembers
//!   which lines began a frame on the previous lap, and clears any other before it publishes.
//! - A line is rewritten only after the consumer has published a position beyond it.
//!
//! A pair may move from one ring to another. Positions count on across such a jump.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use crate::Lane;

#[cfg(test)]
mod loom;

/// Lines that only control frames may take.
const CONTROL_LINES: u32 = 4;
/// Lines that no frame may take, so that a jump always fits.
const JUMP_LINES: u32 = 1;

const LAP_SHIFT: u32 = 30;
const FIRST_LAP: u32 = 1 << LAP_SHIFT;
/// Laps alternate between 1 and 2; a cleared stamp has lap 0.
const LAP_MASK: u32 = 3 << LAP_SHIFT;
/// The stamp that sends the consumer back to the first line.
const SKIP: u32 = !LAP_MASK;

/// The shared words of a ring. A trait, so that loom can stand in for the memory.
pub(super) trait Words {
    fn lines(&self) -> u32;
    fn load_stamp(&self, line: u32, order: Ordering) -> u32;
    fn store_stamp(&self, line: u32, stamp: u32, order: Ordering);
    fn load_position(&self, order: Ordering) -> u64;
    fn store_position(&self, position: u64, order: Ordering);
}

/// Lines and frames since the pair began. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    lines: u32,
    frames: u32,
}

impl Position {
    fn pack(self) -> u64 {
        u64::from(self.frames) << 32 | u64::from(self.lines)
    }

    fn unpack(packed: u64) -> Self {
        Self { lines: packed as u32, frames: (packed >> 32) as u32 }
    }

    #[inline(always)]
    fn advance(&mut self, lines: u32) {
        self.lines = self.lines.wrapping_add(lines);
        self.frames = self.frames.wrapping_add(1);
    }
}

/// The writing end.
pub(super) struct Producer<W> {
    words: W,
    at: u32,
    lap: u32,
    sent: Position,
    /// A data frame that ends at or before this line needs no look at the consumer.
    clear_until: u32,
    /// The value of `sent.frames` at which the known credit ends.
    credit_until: u32,
    credits: u32,
    /// Where the pair stood on entering this ring, until the consumer is seen to have entered too.
    entered: Option<u32>,
    /// Per line: it began a frame on the previous lap, so its stamp cannot pass for this lap's.
    began_frame: Box<[bool]>,
}

impl<W: Words> Producer<W> {
    /// Starts a pair that may have `credits` data frames in flight. The ring may hold anything.
    pub fn new(words: W, credits: u32) -> Self {
        words.store_position(0, Relaxed);
        words.store_stamp(0, 0, Relaxed);
        Self {
            at: 0,
            lap: FIRST_LAP,
            sent: Position::default(),
            clear_until: 0,
            credit_until: 0,
            credits,
            entered: None,
            began_frame: vec![false; words.lines() as usize].into(),
            words,
        }
    }

    #[inline(always)]
    pub fn words(&self) -> &W {
        &self.words
    }

    /// The longest frame, in lines. A drained ring has room for it wherever the ends stand.
    pub fn max_lines(&self) -> u32 {
        self.words.lines() / 4
    }

    /// How many frames were published, wrapping.
    pub fn frames(&self) -> u32 {
        self.sent.frames
    }

    /// The first line of room for a data frame, if that is known without touching shared memory.
    #[inline(always)]
    pub fn reserve_known(&self, lines: u32) -> Option<u32> {
        let credit = self.credit_until.wrapping_sub(self.sent.frames) as i32;
        (self.at + lines <= self.clear_until && credit > 0).then_some(self.at)
    }

    /// The first line of room for a frame of at most `max_lines`. Pairs with `publish`.
    pub fn reserve(&mut self, lines: u32, lane: Lane) -> Option<u32> {
        let mut free = self.look();
        let has_credit = self.credit_until.wrapping_sub(self.sent.frames) as i32 > 0;
        let spare = match lane {
            Lane::Data if !has_credit => return None,
            Lane::Data => JUMP_LINES + CONTROL_LINES,
            Lane::Control => JUMP_LINES,
        };
        let to_end = self.words.lines() - self.at;
        let skipped = if lines > to_end { to_end } else { 0 };
        if skipped + lines + spare > free {
            return None;
        }
        if skipped > 0 {
            self.commit(skipped, SKIP);
            self.sent.lines = self.sent.lines.wrapping_add(skipped);
            free -= skipped;
        }
        let data = free.saturating_sub(JUMP_LINES + CONTROL_LINES);
        self.clear_until = (self.at + data).min(self.words.lines());
        Some(self.at)
    }

    /// Reads the consumer's position, and returns how many lines are free.
    fn look(&mut self) -> u32 {
        let drained = Position::unpack(self.words.load_position(Acquire));
        self.credit_until = drained.frames.wrapping_add(self.credits);
        self.entered.take_if(|entered| drained.lines.wrapping_sub(*entered) as i32 >= 0);
        let used = self.sent.lines.wrapping_sub(self.entered.unwrap_or(drained.lines));
        self.words.lines().saturating_sub(used)
    }

    /// Hands reserved lines to the consumer, with 30 bits of `tag` that are not all ones.
    #[inline(always)]
    pub fn publish(&mut self, lines: u32, tag: u32) {
        self.commit(lines, tag);
        self.sent.advance(lines);
    }

    #[inline(always)]
    fn commit(&mut self, lines: u32, tag: u32) {
        let (first, next) = (self.at, self.at + lines);
        let stamp = self.lap | tag;
        match self.began_frame.get(next as usize) {
            Some(true) => self.at = next,
            Some(false) => {
                self.words.store_stamp(next, 0, Relaxed);
                self.at = next;
            }
            // The first line begins a frame on every lap.
            None => (self.at, self.clear_until, self.lap) = (0, 0, self.lap ^ LAP_MASK),
        }
        self.words.store_stamp(first, stamp, Release);
        self.began_frame[first as usize] = true;
        if lines > 1 {
            self.began_frame[first as usize + 1..next as usize].fill(false);
        }
    }

    /// Whether the consumer has left the previous ring, which may then be used again.
    pub fn consumer_has_entered(&mut self) -> bool {
        self.look();
        self.entered.is_none()
    }

    /// Moves the pair to an unused ring, telling the consumer by a one-line frame with this tag.
    pub fn jump(&mut self, tag: u32, to: W) {
        to.store_stamp(0, 0, Relaxed);
        self.words.store_stamp(self.at, self.lap | tag, Release);
        self.sent.advance(1);
        self.began_frame = vec![false; to.lines() as usize].into();
        self.entered = Some(self.sent.lines);
        (self.words, self.at, self.clear_until, self.lap) = (to, 0, 0, FIRST_LAP);
    }
}

/// The reading end.
pub(super) struct Consumer<W> {
    words: W,
    at: u32,
    lap: u32,
    drained: Position,
    told: Position,
    /// The producer is told of this many frames at a time: half its credits.
    batch: u32,
}

impl<W: Words> Consumer<W> {
    /// Joins a producer that was started with these `credits`.
    pub fn new(words: W, credits: u32) -> Self {
        let start = Position::default();
        Self { words, at: 0, lap: FIRST_LAP, drained: start, told: start, batch: credits / 2 }
    }

    #[inline(always)]
    pub fn words(&self) -> &W {
        &self.words
    }

    /// The first line and the tag of the next frame, if there is one. Pairs with `release`.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<(u32, u32)> {
        loop {
            let tag = self.words.load_stamp(self.at, Acquire) ^ self.lap;
            if tag < SKIP {
                return Some((self.at, tag));
            }
            if tag > SKIP {
                return None;
            }
            self.drained.lines = self.drained.lines.wrapping_add(self.words.lines() - self.at);
            (self.at, self.lap) = (0, self.lap ^ LAP_MASK);
            self.tell();
        }
    }

    /// Gives back the frame that `peek` found, whose `lines` lie within the ring.
    #[inline(always)]
    pub fn release(&mut self, lines: u32) {
        self.at += lines;
        if self.at >= self.words.lines() {
            (self.at, self.lap) = (0, self.lap ^ LAP_MASK);
        }
        self.drained.advance(lines);
        if self.drained.lines.wrapping_sub(self.told.lines) >= self.words.lines() / 8
            || self.drained.frames.wrapping_sub(self.told.frames) >= self.batch
        {
            self.tell();
        }
    }

    /// Follows the jump that `peek` found.
    pub fn jump(&mut self, to: W) {
        self.drained.advance(1);
        (self.words, self.at, self.lap) = (to, 0, FIRST_LAP);
        self.tell();
    }

    #[inline(always)]
    fn tell(&mut self) {
        self.told = self.drained;
        self.words.store_position(self.drained.pack(), Release);
    }
}
