//! One peer's frames as a single stream that can move from path to path.
//!
//! The stream uses one path at a time, and each frame is kept until that path's credits show that
//! it was drained. On a new path it starts again from the oldest frame kept, and says so. A path
//! keeps order, so frames carry no number: the receiver counts, drops what it has had, and never
//! sees a gap.

use std::collections::VecDeque;

use super::record::Record;
use super::run::Run;
use crate::rdma::port::Port;
use crate::reliable::Seq;
use crate::{Header, Lane, LinkId, Transport, bytes};

/// More than any port takes in one frame.
const MAX_FRAME: usize = 16 << 10;
const MAX_POOLED: usize = 256;
const MAX_POOLED_RUNS: usize = 8;
/// So many short frames in a row open a run.
const SHORT_STREAK: u8 = 8;

/// Buffers that no stream uses, so that steady traffic allocates nothing.
#[derive(Default)]
pub struct BufferPool {
    payloads: Vec<Vec<u8>>,
    runs: Vec<Run>,
}

enum Frames {
    One(Header, Vec<u8>),
    /// Only what the present path has taken is kept so.
    Run(Run),
}

struct Unacked {
    frames: Frames,
    /// Once it is sent: the path's frame number just past it.
    end: Seq,
}

#[derive(Default)]
pub struct Outgoing {
    kept: VecDeque<Unacked>,
    /// The open run, which follows all that is in `kept`.
    pub run: Option<Run>,
    streak: u8,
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
        self.kept.is_empty() && self.run.is_none()
    }

    /// Whether anything is unconfirmed or held up.
    pub fn waits(&self) -> bool {
        !self.is_empty() || self.is_refused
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
        self.close_run();
        let mut copy = buffer_pool.payloads.pop().unwrap_or_default();
        copy.extend_from_slice(payload);
        self.kept.push_back(Unacked { frames: Frames::One(header, copy), end: Seq(0) });
        self.streak = if payload.len() <= bytes::SHORT { self.streak.saturating_add(1) } else { 0 };
    }

    /// Notes that the path has just taken the last of so many unsent frames.
    #[inline]
    pub fn note_sent(&mut self, frames: usize, port: &Port, link: LinkId) {
        for frame in self.kept.range_mut(self.sent..self.sent + frames) {
            frame.end = port.next_sent(link);
        }
        (self.sent, self.offset, self.is_refused) = (self.sent + frames, 0, false);
    }

    /// Opens a run on the `nth` port, if short frames are likely. The stream has to be clear.
    #[inline]
    pub fn open_run(&mut self, pool: &mut BufferPool, nth: usize, port: &Port, link: LinkId) {
        if self.streak >= SHORT_STREAK {
            let run = self.run.insert(pool.runs.pop().unwrap_or_else(Run::new));
            run.begin(link.with_port(nth), port.next_sent(link));
        }
    }

    #[inline]
    pub fn close_run(&mut self) {
        if let Some(run) = self.run.take() {
            self.kept.push_back(Unacked { end: run.end(), frames: Frames::Run(run) });
            self.sent += 1;
        }
    }

    /// Lets go of the frames that the peer has had.
    #[inline]
    pub fn trim(&mut self, pool: &mut BufferPool, port: &Port, link: LinkId) {
        self.close_run();
        let drained = port.drained(link);
        while self.sent > 0
            && let Some(old) = self.kept.pop_front_if(|it| drained.since(it.end) >= 0)
        {
            let count = if let Frames::Run(run) = &old.frames { run.len() as u32 } else { 1 };
            (self.sent, self.first) = (self.sent - 1, self.first.wrapping_add(count));
            match old.frames {
                Frames::One(_, mut payload) if pool.payloads.len() < MAX_POOLED => {
                    payload.clear();
                    pool.payloads.push(payload);
                }
                Frames::Run(run) if pool.runs.len() < MAX_POOLED_RUNS => pool.runs.push(run),
                _ => {}
            }
        }
    }

    /// Has everything that is kept sent again, on another path.
    pub fn restart(&mut self) {
        self.close_run();
        for old in std::mem::take(&mut self.kept) {
            let Frames::Run(run) = &old.frames else {
                self.kept.push_back(old);
                continue;
            };
            let one = |(header, payload): (_, &[u8])| Frames::One(header, payload.into());
            self.kept.extend(run.frames().map(|it| Unacked { frames: one(it), end: old.end }));
        }
        (self.sent, self.offset, self.owes_resume, self.mark) = (0, 0, true, None);
    }

    /// Sends what the path takes, in pieces if its frames are smaller; true if it took any.
    pub fn pump(&mut self, port: &mut Port, link: LinkId) -> bool {
        let before = port.next_sent(link);
        let resume = |_: &mut [u8]| (Record::Resume(self.first).header(), 0);
        self.owes_resume = self.owes_resume && !port.send_with(link, Lane::Control, 0, resume);
        while let Some(next) = self.kept.get(self.sent).filter(|_| !self.owes_resume)
            && let Frames::One(header, payload) = &next.frames
        {
            let (rest, mut taken) = (&payload[self.offset..], 0);
            let accepted = port.send_with(link, Lane::Data, rest.len(), |room| {
                taken = room.len();
                room.copy_from_slice(&rest[..taken]);
                (if taken == rest.len() { *header } else { Record::Piece.header() }, taken)
            });
            match accepted {
                false => break,
                true if taken == rest.len() => self.note_sent(1, port, link),
                true => self.offset += taken,
            }
        }
        port.next_sent(link) != before
    }

    /// Says whether it has waited since the last tick, with no frame confirmed.
    pub fn tick(&mut self) -> bool {
        let mark = self.waits().then_some(self.first);
        self.close_run();
        (self.is_refused, self.streak) = (false, 0);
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

    /// Whether its next frame is the one `expected`, and comes whole.
    pub fn is_in_step(&self, expected: u32) -> bool {
        self.next == expected && self.pieces.is_empty()
    }

    /// Takes note of frames that were counted elsewhere while it was in step.
    pub fn catch_up(&mut self, expected: u32) {
        self.next = expected;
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
