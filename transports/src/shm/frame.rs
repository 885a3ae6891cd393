//! How a frame lies in a ring.
//!
//! ```text
//! stamp u32 (lap 2, aligned 1, length 21, kind 8) | word u32 | bits u64 | payload
//! ```
//! The payload follows the header at once, or starts on the next line if the frame is `aligned`.

use std::marker::PhantomData;
use std::slice;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;

use super::layout::LINE;
use super::ring::{Consumer, Words};
use super::segment::Ring;
use crate::{Header, bytes};

const HEADER: usize = 16;
/// The most payload that shares a line with its header.
pub(super) const ONE_LINE: usize = LINE - HEADER;
pub(super) const TWO_LINES: usize = ONE_LINE + LINE;
const _: () = assert!(ONE_LINE == bytes::SHORT && TWO_LINES == bytes::BRIEF);
const ALIGNED: u32 = 1 << 29;
/// From this size up a payload is aligned: one more line costs less than a misaligned copy.
const ALIGN_FROM: usize = 1024;
/// How much of a frame is asked for at once: in a poll, and when it is all that is waited for. More
/// in a poll slows a stream of frames down.
pub(super) const POLLED_LINES: u32 = 17;
pub(super) const AWAITED_LINES: u32 = 65;

/// Moves the pair to the ring that the length field names: a large one plus one, or zero.
pub(super) const JUMP: u8 = Header::RESERVED;
/// Asks the sender of an offer to help with the copy.
pub(super) const ASSIST: u8 = Header::RESERVED + 1;
/// A piece of an offered message. The word is its transfer's generation, the bits its first unit.
pub(super) const PIECE: u8 = Header::RESERVED + 2;

/// The part of a stamp that describes the frame.
#[derive(Clone, Copy)]
pub(super) struct Tag(pub u32);

impl Tag {
    /// The tag of a frame whose payload was given `room` bytes and took `len`.
    #[inline(always)]
    pub fn new(kind: u8, room: usize, len: usize) -> Self {
        Self(if room >= ALIGN_FROM { ALIGNED } else { 0 } | (len as u32) << 8 | u32::from(kind))
    }

    /// The most payload that fits so many lines.
    pub fn capacity(lines: u32) -> usize {
        (lines as usize - 1) * LINE
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        ((self.0 & !ALIGNED) >> 8) as usize
    }

    #[inline(always)]
    fn offset(self) -> usize {
        if self.0 & ALIGNED == 0 { HEADER } else { LINE }
    }

    #[inline(always)]
    pub fn lines(self) -> u32 {
        (self.offset() + self.len()).div_ceil(LINE) as u32
    }
}

/// Lets `fill` write a frame at `line`, all but its stamp, and returns the tag for that.
///
/// # Safety
/// The caller has reserved, at `line`, the lines of a payload of `room` bytes.
#[inline(always)]
pub(super) unsafe fn write(
    ring: &Ring,
    line: u32,
    room: usize,
    fill: impl FnOnce(&mut [u8]) -> (Header, usize),
) -> Tag {
    let start = ring.line(line);
    // SAFETY: the lines are reserved, so they lie in the ring and the consumer reads at most the
    // first stamp, which is left alone.
    unsafe {
        let payload = start.add(Tag::new(0, room, 0).offset());
        let (header, len) = fill(slice::from_raw_parts_mut(payload, room));
        start.add(4).cast::<u32>().write(header.word);
        start.add(8).cast::<u64>().write(header.bits);
        Tag::new(header.kind, room, len.min(room))
    }
}

/// The same for a copy of a payload that fits two lines.
///
/// # Safety
/// The caller has reserved the lines that it takes.
#[inline(always)]
pub(super) unsafe fn write_short(start: *mut u8, header: Header, payload: &[u8]) -> Tag {
    // SAFETY: as in `write`.
    unsafe {
        start.add(4).cast::<u32>().write(header.word);
        start.add(8).cast::<u64>().write(header.bits);
        bytes::copy_short(slice::from_raw_parts_mut(start.add(HEADER), payload.len()), payload);
    }
    Tag::new(header.kind, 0, payload.len())
}

/// The frame at `line`, or `None` if its tag claims lines beyond the ring.
///
/// # Safety
/// The frame is published, and is not released while the payload is in use.
#[inline(always)]
pub(super) unsafe fn read(ring: &Ring, line: u32, tag: Tag) -> Option<(Header, &[u8])> {
    // SAFETY: the lines lie in the ring, and the caller guarantees the rest.
    (line + tag.lines() <= ring.lines())
        .then(|| unsafe { view(ring.line(line), tag, tag.offset(), tag.len()) })
}

/// Asks for the first lines of a frame that `read` has accepted. Together they arrive in little
/// more time than one, and the processor fetches the rest by itself.
#[inline(always)]
pub(super) fn prepare_to_read(ring: &Ring, line: u32, tag: Tag, most: u32) {
    (line + 1..line + tag.lines().min(most)).for_each(|line| ring.prepare_to_read(line));
}

/// The frames from some line on, up to the first that is not `LINES` long and for the sink.
#[derive(Clone)]
pub(super) struct ShortFrames<'a, const LINES: u32> {
    next: *mut u8,
    end: *mut u8,
    lap: u32,
    ring: PhantomData<&'a Ring>,
}

impl<'a, const LINES: u32> ShortFrames<'a, LINES> {
    const BYTES: usize = LINES as usize * LINE;
    const SHORTEST: usize = if LINES == 1 { 0 } else { Self::BYTES - LINE - HEADER + 1 };

    /// At most `most` of them. The borrow keeps them from being released.
    #[inline(always)]
    pub fn new(consumer: &'a Consumer<Ring>, most: u32) -> Self {
        let (ring, (line, _, lap)) = (consumer.words(), consumer.awaited());
        let (next, count) = (ring.line(line), most.min((ring.lines() - line) / LINES));
        Self { next, end: next.wrapping_add(count as usize * Self::BYTES), lap, ring: PhantomData }
    }
}

impl<'a, const LINES: u32> Iterator for ShortFrames<'a, LINES> {
    type Item = (Header, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.next == self.end {
            return None;
        }
        // SAFETY: the line lies in the ring, and is aligned.
        let tag = unsafe { AtomicU32::from_ptr(self.next.cast()) }.load(Acquire) ^ self.lap;
        // Another lap, the aligned flag or a kind of the transport's own ends up in the high bits.
        let len = (tag & !u32::from(Header::RESERVED - 1)).rotate_right(8) as usize;
        if !(Self::SHORTEST..=Self::BYTES - HEADER).contains(&len) {
            return None;
        }
        // SAFETY: the frame is published, is these lines, and is not released during `'a`.
        let frame = unsafe { view(self.next, Tag(tag), HEADER, len) };
        self.next = self.next.wrapping_add(Self::BYTES);
        Some(frame)
    }
}

/// # Safety
/// The `offset + len` bytes at `start`, which is a line's, do not change during `'a`.
#[inline(always)]
unsafe fn view<'a>(start: *const u8, tag: Tag, offset: usize, len: usize) -> (Header, &'a [u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        let (word, bits) = (start.add(4).cast::<u32>().read(), start.add(8).cast::<u64>().read());
        (Header { kind: tag.kind(), word, bits }, slice::from_raw_parts(start.add(offset), len))
    }
}
