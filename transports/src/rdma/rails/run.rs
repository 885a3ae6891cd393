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
pub struct ShortFrame {
    bits: u64,
    word: u32,
    kind: u8,
    len: u8,
    payload: [u8; SHORT],
}

impl ShortFrame {
    pub fn parts(&self) -> (Header, &[u8]) {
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

    /// Adds a short frame if there is room, and gives the link that has to take it.
    #[inline(always)]
    pub fn push(&mut self, header: Header, payload: &[u8]) -> Option<LinkId> {
        let frame = self.frames.get_mut(self.len).filter(|_| payload.len() <= SHORT)?;
        (frame.bits, frame.word) = (header.bits, header.word);
        (frame.kind, frame.len) = (header.kind, payload.len() as u8);
        self.len += 1;
        copy_short(&mut frame.payload, payload);
        Some(self.link)
    }

    /// Undoes a `push` whose frame the link has refused.
    pub fn pop(&mut self) -> ShortFrame {
        self.len -= 1;
        self.frames[self.len]
    }

    pub fn frames(&self) -> impl Iterator<Item = (Header, &[u8])> {
        self.frames[..self.len].iter().map(ShortFrame::parts)
    }
}
