//! Keeps a run of a stream's short frames at the cost of little more than their copy.
//!
//! While a run is open, its frames go straight to its link and nothing else does. All other work on
//! the stream closes it first.

use crate::bytes::{SHORT, copy_short};
use crate::reliable::Seq;
use crate::{Header, LinkId};

const FRAMES: usize = 256;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct ShortFrame {
    bits: u64,
    /// The payload's length is in the top byte.
    label: u64,
    payload: [u8; SHORT],
}

impl ShortFrame {
    fn parts(&self) -> (Header, &[u8]) {
        let (kind, word, len) = ((self.label >> 32) as u8, self.label as u32, self.label >> 56);
        (Header { kind, word, bits: self.bits }, &self.payload[..len as usize])
    }
}

pub struct Run {
    /// Its path, with the number of its port.
    pub link: LinkId,
    /// The path's number for its first frame.
    start: Seq,
    len: usize,
    frames: Box<[ShortFrame; FRAMES]>,
}

impl Run {
    pub fn new() -> Self {
        // Made on the heap, since the caller's stack may be no larger.
        let frames = vec![ShortFrame { bits: 0, label: 0, payload: [0; SHORT] }; FRAMES];
        let frames = frames.try_into().unwrap_or_else(|_| unreachable!("it has that length"));
        Self { link: LinkId::NONE, start: Seq::FIRST, len: 0, frames }
    }

    pub fn begin(&mut self, link: LinkId, start: Seq) {
        (self.link, self.start, self.len) = (link, start, 0);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The path's number just past its last frame.
    pub fn end(&self) -> Seq {
        Seq(self.start.0.wrapping_add(self.len as u32))
    }

    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        len <= SHORT && self.len != FRAMES
    }

    /// Adds a frame that its link has taken, and for which it `has_room`.
    #[inline(always)]
    pub fn push(&mut self, header: Header, payload: &[u8]) {
        let frame = &mut self.frames[self.len % FRAMES];
        frame.bits = header.bits;
        frame.label =
            (payload.len() as u64) << 56 | u64::from(header.kind) << 32 | u64::from(header.word);
        self.len += 1;
        copy_short(&mut frame.payload, payload);
    }

    pub fn frames(&self) -> impl Iterator<Item = (Header, &[u8])> {
        self.frames[..self.len].iter().map(ShortFrame::parts)
    }
}
