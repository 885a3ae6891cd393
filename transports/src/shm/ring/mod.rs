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

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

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
pub(super) const LAP_MASK: u32 = 3 << LAP_SHIFT;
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
#[derive(Clone, Copy)]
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
}

/// Where one end stands.
struct Cursor {
    at: u32,
    lap: u32,
    frames: u32,
    /// The lines that went before this lap.
    base: u32,
}

impl Cursor {
    const START: Self = Self { at: 0, lap: FIRST_LAP, frames: 0, base: 0 };

    fn position(&self) -> Position {
        Position { lines: self.base.wrapping_add(self.at), frames: self.frames }
    }

    #[inline(always)]
    fn advance(&mut self, lines: u32) {
        self.at += lines;
        self.frames = self.frames.wrapping_add(1);
    }

    /// Goes to the first line of a ring of so many, skipping any that are left.
    fn wrap(&mut self, lines: u32) {
        (self.at, self.lap, self.base) = (0, self.lap ^ LAP_MASK, self.base.wrapping_add(lines));
    }

    /// Passes a jump, to the first line of another ring.
    fn jump(&mut self) {
        self.advance(1);
        (self.base, self.at, self.lap) = (self.position().lines, 0, FIRST_LAP);
    }
}

/// The writing end.
pub(super) struct Producer<W> {
    words: W,
    cursor: Cursor,
    /// A data frame that ends at or before this line is known to have room and credit.
    clear_until: u32,
    credits: u32,
    /// The consumer's position at the last look, which is a cache miss for both ends.
    drained: Position,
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
        let began_frame = vec![false; words.lines() as usize].into();
        let (cursor, drained) = (Cursor::START, Cursor::START.position());
        Self { words, cursor, clear_until: 0, credits, drained, entered: None, began_frame }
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
        self.cursor.frames
    }

    /// How many lines were passed, wrapping.
    pub fn lines(&self) -> u32 {
        self.cursor.position().lines
    }

    pub fn is_half_full(&mut self) -> bool {
        !self.has_room(self.words.lines() / 2, 0)
    }

    /// The first line of room for a data frame, if that is known without touching shared memory.
    #[inline(always)]
    pub fn reserve_known(&self, lines: u32) -> Option<u32> {
        (self.cursor.at + lines <= self.clear_until).then_some(self.cursor.at)
    }

    /// Takes one line for a data frame, or else two, if that needs no look at shared memory and no
    /// wrap. It gives the first and its lap; the caller publishes the frame by storing its stamp,
    /// with `Release`.
    #[inline(always)]
    pub fn take_lines(&mut self, is_pair: bool) -> Option<(u32, u32)> {
        let (Cursor { at, lap, .. }, lines) = (&self.cursor, 1 + u32::from(is_pair));
        let (at, lap) = (*at, *lap);
        let began = self.began_frame.get_mut(at as usize..at as usize + lines as usize + 1)?;
        if at + lines > self.clear_until {
            return None;
        }
        began[0] = true;
        if is_pair {
            began[1] = false;
        }
        let is_stale = !began[lines as usize];
        self.cursor.advance(lines);
        if is_stale {
            self.words.store_stamp(at + lines, 0, Relaxed);
        }
        Some((at, lap))
    }

    /// The first line of room for a frame of at most `max_lines`. Pairs with `publish`.
    pub fn reserve(&mut self, lines: u32, lane: Lane) -> Option<u32> {
        self.reserve_as_seen(lines, lane).or_else(|| {
            self.look();
            self.reserve_as_seen(lines, lane)
        })
    }

    fn reserve_as_seen(&mut self, lines: u32, lane: Lane) -> Option<u32> {
        let (mut free, credit) = self.left();
        let spare = match lane {
            Lane::Data if credit == 0 => return None,
            Lane::Data => JUMP_LINES + CONTROL_LINES,
            Lane::Control => JUMP_LINES,
        };
        let to_end = self.words.lines() - self.cursor.at;
        let skipped = if lines > to_end { to_end } else { 0 };
        if skipped + lines + spare > free {
            return None;
        }
        if skipped > 0 {
            self.commit(skipped, SKIP);
            free -= skipped;
        }
        // A frame has at least one line, so a credit for each is enough.
        let clear = free.saturating_sub(JUMP_LINES + CONTROL_LINES).min(credit);
        self.clear_until = (self.cursor.at + clear).min(self.words.lines());
        Some(self.cursor.at)
    }

    /// Whether so many data frames, of so many lines in all, would be taken now.
    pub fn has_room(&mut self, lines: u32, frames: u32) -> bool {
        let fits = |(free, credit)| lines + JUMP_LINES + CONTROL_LINES <= free && frames <= credit;
        fits(self.left()) || {
            self.look();
            fits(self.left())
        }
    }

    fn look(&mut self) {
        self.drained = Position::unpack(self.words.load_position(Acquire));
        self.entered.take_if(|entered| self.drained.lines.wrapping_sub(*entered) as i32 >= 0);
    }

    /// How many lines were free and credits left at the last look, less those taken since.
    fn left(&self) -> (u32, u32) {
        let (sent, drained) = (self.cursor.position(), self.drained);
        let used = sent.lines.wrapping_sub(self.entered.unwrap_or(drained.lines));
        let in_flight = sent.frames.wrapping_sub(drained.frames);
        (self.words.lines().saturating_sub(used), self.credits.saturating_sub(in_flight))
    }

    /// Hands the first of the `reserved` lines to the consumer, with 30 bits of `tag` that are not
    /// all ones. The others may have been written to as well.
    #[inline(always)]
    pub fn publish(&mut self, lines: u32, reserved: u32, tag: u32) {
        if lines < reserved {
            let at = self.cursor.at as usize;
            self.began_frame[at + lines as usize..at + reserved as usize].fill(false);
        }
        self.cursor.frames = self.cursor.frames.wrapping_add(1);
        self.commit(lines, tag);
    }

    #[inline(always)]
    fn commit(&mut self, lines: u32, tag: u32) {
        let (first, next) = (self.cursor.at, self.cursor.at + lines);
        let stamp = self.cursor.lap | tag;
        self.cursor.at = next;
        match self.began_frame.get(next as usize) {
            Some(true) => {}
            Some(false) => self.words.store_stamp(next, 0, Relaxed),
            // The first line begins a frame on every lap.
            None => {
                self.cursor.wrap(next);
                self.clear_until = 0;
            }
        }
        self.words.store_stamp(first, stamp, Release);
        self.began_frame[first as usize] = true;
        match &mut self.began_frame[first as usize + 1..next as usize] {
            // These are common, and not worth a call.
            [] => {}
            [second] => *second = false,
            rest => rest.fill(false),
        }
    }

    /// How far the consumer says it is behind, in lines or frames, whichever is more.
    pub fn lag(&self) -> u32 {
        let (sent, drained) =
            (self.cursor.position(), Position::unpack(self.words.load_position(Acquire)));
        sent.lines.wrapping_sub(drained.lines).max(sent.frames.wrapping_sub(drained.frames))
    }

    /// Whether the consumer has left the previous ring, which may then be used again.
    pub fn consumer_has_entered(&mut self) -> bool {
        self.look();
        self.entered.is_none()
    }

    /// Moves the pair to an unused ring, telling the consumer by a one-line frame with this tag.
    pub fn jump(&mut self, tag: u32, to: W) {
        to.store_stamp(0, 0, Relaxed);
        self.words.store_stamp(self.cursor.at, self.cursor.lap | tag, Release);
        self.cursor.jump();
        self.began_frame = vec![false; to.lines() as usize].into();
        (self.words, self.clear_until, self.entered) = (to, 0, Some(self.cursor.base));
    }
}

/// The reading end.
pub(super) struct Consumer<W> {
    words: W,
    cursor: Cursor,
    /// On reaching this line it publishes its position: within an eighth of the ring and half the
    /// credits, so a producer whose frames are all drained can always go on.
    tell_at: u32,
    credits: u32,
}

impl<W: Words> Consumer<W> {
    /// Joins a producer that was started with these `credits`.
    pub fn new(words: W, credits: u32) -> Self {
        Self { words, cursor: Cursor::START, tell_at: 0, credits }
    }

    #[inline(always)]
    pub fn words(&self) -> &W {
        &self.words
    }

    /// The first line and the tag of the next frame, if there is one. Pairs with `release`.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<(u32, u32)> {
        loop {
            let tag = self.words.load_stamp(self.cursor.at, Acquire) ^ self.cursor.lap;
            if tag != SKIP {
                return (tag < SKIP).then_some((self.cursor.at, tag));
            }
            self.cursor.at = self.words.lines();
            self.tell();
        }
    }

    /// Does `peek` once there is a stamp, unless `patient` says first that it is time to give up.
    ///
    /// The fence orders nothing. Without it the pipeline fills with looks while this core's last frame
    /// is still being stored, and a round trip takes up to twice as long.
    #[inline(always)]
    pub fn await_frame(&mut self, mut patient: impl FnMut() -> bool) -> Option<(u32, u32)> {
        let Cursor { at, lap, .. } = self.cursor;
        loop {
            match self.words.load_stamp(at, Acquire) ^ lap {
                tag @ ..SKIP => return Some((at, tag)),
                SKIP => return self.peek(),
                _ if patient() => fence(SeqCst),
                _ => return None,
            }
        }
    }

    /// The line of the next stamp, the bits of that which make it valid, and their value then.
    pub fn awaited(&self) -> (u32, u32, u32) {
        (self.cursor.at, LAP_MASK, self.cursor.lap)
    }

    /// Gives back the frame that `peek` found, whose `lines` lie within the ring.
    #[inline(always)]
    pub fn release(&mut self, lines: u32) {
        self.cursor.advance(lines);
        if self.cursor.at >= self.tell_at {
            self.tell();
        }
    }

    /// Gives back so many frames of so many `lines` each, which lie within the ring.
    #[inline(always)]
    pub fn release_short(&mut self, frames: u32, lines: u32) {
        self.cursor.frames = self.cursor.frames.wrapping_add(frames).wrapping_sub(1);
        self.release(frames * lines);
    }

    /// Follows the jump that `peek` found.
    pub fn jump(&mut self, to: W) {
        self.cursor.jump();
        self.words = to;
        self.tell();
    }

    #[cold]
    fn tell(&mut self) {
        let lines = self.words.lines();
        if self.cursor.at >= lines {
            self.cursor.wrap(lines);
        }
        self.tell_at = (self.cursor.at + (lines / 8).min(self.credits / 2)).min(lines);
        self.words.store_position(self.cursor.position().pack(), Release);
    }
}
