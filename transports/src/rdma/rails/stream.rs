//! One peer's frames as a single stream that can move from path to path.
//!
//! The stream uses one path at a time, and each frame is kept until that path's credits show that
//! it was drained. On a new path it starts again from the oldest frame kept, and says so. A path
//! keeps order, so frames carry no number: the receiver counts, drops what it has had, and never
//! sees a gap.

use std::collections::VecDeque;

use super::record::Record;
use crate::rdma::port::Port;
use crate::reliable::Seq;
use crate::{Header, Lane, LinkId, Transport};

/// More than any port takes in one frame.
const MAX_FRAME: usize = 16 << 10;
const MAX_POOLED: usize = 256;

/// Buffers that no stream uses, so that steady traffic allocates nothing.
#[derive(Default)]
pub struct BufferPool(Vec<Vec<u8>>);

struct UnackedFrame {
    header: Header,
    payload: Vec<u8>,
    /// Once it is sent: the path's frame number just past it.
    end: Seq,
}

#[derive(Default)]
pub struct Outgoing {
    kept: VecDeque<UnackedFrame>,
    /// The number of the oldest frame kept.
    first: u32,
    /// How many of them the present path has taken, and how many bytes of the next.
    sent: usize,
    offset: usize,
    owes_resume: bool,
    /// `first` at the last tick, if it waited then.
    mark: Option<u32>,
    /// Whether the path has refused a frame since the last tick, and taken none after it.
    is_refused: bool,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Whether anything is unconfirmed or held up.
    pub fn waits(&self) -> bool {
        !self.kept.is_empty() || self.is_refused
    }

    /// A path that takes nothing, as when it cannot connect, is stuck with nothing kept.
    pub fn note_refused(&mut self) {
        self.is_refused = true;
    }

    /// Whether the path has taken everything, so that a new frame may go straight to it.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.sent == self.kept.len() && !self.owes_resume
    }

    /// Adds a frame for `pump` to send.
    #[inline]
    pub fn push(&mut self, buffer_pool: &mut BufferPool, header: Header, payload: &[u8]) {
        let mut copy = buffer_pool.0.pop().unwrap_or_default();
        copy.extend_from_slice(payload);
        self.kept.push_back(UnackedFrame { header, payload: copy, end: Seq(0) });
    }

    /// Notes that the path has just taken the last of the first unsent frame.
    #[inline]
    pub fn note_sent(&mut self, port: &Port, link: LinkId) {
        self.kept[self.sent].end = port.next_sent(link);
        (self.sent, self.offset, self.is_refused) = (self.sent + 1, 0, false);
    }

    /// Lets go of the frames that the peer has had.
    #[inline]
    pub fn trim(&mut self, buffer_pool: &mut BufferPool, port: &Port, link: LinkId) {
        let drained = port.drained(link);
        while self.sent > 0
            && let Some(mut old) = self.kept.pop_front_if(|it| drained.since(it.end) >= 0)
        {
            (self.sent, self.first) = (self.sent - 1, self.first.wrapping_add(1));
            if buffer_pool.0.len() < MAX_POOLED {
                old.payload.clear();
                buffer_pool.0.push(old.payload);
            }
        }
    }

    /// Has everything that is kept sent again, on another path.
    pub fn restart(&mut self) {
        (self.sent, self.offset, self.owes_resume, self.mark) = (0, 0, true, None);
    }

    /// Sends what the path takes, in pieces if its frames are smaller; true if it took any.
    pub fn pump(&mut self, port: &mut Port, link: LinkId) -> bool {
        let before = port.next_sent(link);
        let resume = |_: &mut [u8]| (Record::Resume(self.first).header(), 0);
        self.owes_resume = self.owes_resume && !port.send_with(link, Lane::Control, 0, resume);
        while let Some(next) = self.kept.get(self.sent).filter(|_| !self.owes_resume) {
            let (rest, mut taken) = (&next.payload[self.offset..], 0);
            let accepted = port.send_with(link, Lane::Data, rest.len(), |room| {
                taken = room.len();
                room.copy_from_slice(&rest[..taken]);
                (if taken == rest.len() { next.header } else { Record::Piece.header() }, taken)
            });
            match accepted {
                false => break,
                true if taken == rest.len() => self.note_sent(port, link),
                true => self.offset += taken,
            }
        }
        port.next_sent(link) != before
    }

    /// Says whether it has waited since the last tick, with no frame confirmed.
    pub fn tick(&mut self) -> bool {
        let mark = self.waits().then_some(self.first);
        self.is_refused = false;
        if self.kept.is_empty() {
            self.kept = VecDeque::new();
        }
        std::mem::replace(&mut self.mark, mark) == mark && mark.is_some()
    }
}

/// The stream as it comes in on one path.
#[derive(Default)]
pub struct Incoming {
    next: u32,
    pieces: Vec<u8>,
}

impl Incoming {
    /// `expected` is the number of the first frame that no path has brought.
    pub fn resume(&mut self, number: u32, expected: u32) -> Result<(), &'static str> {
        *self = Self { next: number, pieces: Vec::new() };
        (Seq(number).since(Seq(expected)) <= 0).then_some(()).ok_or("a stream that skips frames")
    }

    pub fn piece(&mut self, bytes: &[u8]) -> Result<(), &'static str> {
        self.pieces.extend_from_slice(bytes);
        (self.pieces.len() <= MAX_FRAME).then_some(()).ok_or("a frame that is too long")
    }

    /// Counts a frame. Unless it has come before, gives the pieces that precede its payload.
    #[inline]
    pub fn take(&mut self, expected: &mut u32) -> Option<Vec<u8>> {
        let (is_new, pieces) = (self.next == *expected, std::mem::take(&mut self.pieces));
        self.next = self.next.wrapping_add(1);
        *expected = expected.wrapping_add(is_new.into());
        is_new.then_some(pieces)
    }
}
