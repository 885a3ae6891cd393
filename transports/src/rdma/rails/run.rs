//! Keeps a run of a stream's short frames at the cost of little more than their copy.
//!
//! While a run is open, its frames go straight to its link and nothing else does. All other work on
//! the stream closes it first.

use crate::bytes::{SHORT, copy_short};
use crate::reliable::Seq;
use crate::{Header, LinkId};

const FRAMES: usize = 128;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct ShortFrame {
    bits: u64,
    word: u32,
    kind: u8,
    len: u8,
    payload: [u8; SHORT],
}

impl ShortFrame {
    fn parts(&self) -> (Header, &[u8]) {
        let Self { bits, word, kind, len, ref payload } = *self;
        (Header { kind, word, bits }, &payload[..len.into()])
    }
}

pub struct Run {
    /// Its path, with the number of its port.
    pub link: LinkId,
    /// The path's number for its first frame.
    start: Seq,
    len: usize,
    frames: [ShortFrame; FRAMES],
}

impl Run {
    pub fn new() -> Box<Self> {
        let frames =
            [ShortFrame { bits: 0, word: 0, kind: 0, len: 0, payload: [0; SHORT] }; FRAMES];
        Box::new(Self { link: LinkId::NONE, start: Seq::FIRST, len: 0, frames })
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
        self.len < FRAMES && len <= SHORT
    }

    /// Adds a frame that its link has taken, and for which it `has_room`.
    #[inline(always)]
    pub fn push(&mut self, header: Header, payload: &[u8]) {
        let frame = &mut self.frames[self.len % FRAMES];
        (frame.bits, frame.word) = (header.bits, header.word);
        (frame.kind, frame.len) = (header.kind, payload.len() as u8);
        self.len += 1;
        copy_short(&mut frame.payload, payload);
    }

    pub fn frames(&self) -> impl Iterator<Item = (Header, &[u8])> {
        self.frames[..self.len].iter().map(ShortFrame::parts)
    }
}
