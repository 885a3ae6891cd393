//! The few words that say whether a poll would find a frame, and whether one is about to come.
//!
//! A thread that has just got its core back has cold caches, and a whole poll touches some twenty
//! pages. These words are on a few.
//!
//! A waiter also publishes its CPU and the stamp that it waits for. Once that stamp is there, it
//! will run soon, and whoever waits for it in turn on another CPU does better to spin than to
//! yield. Seeing that takes an overview of its segment, which only a few peers get.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::ring::LAP_MASK;
use super::segment::Segment;

/// A word of a segment, and the bits of it that matter with their value when there is news.
#[derive(Clone, Copy)]
pub(super) struct Sign {
    pub offset: u32,
    pub mask: u32,
    pub news: u32,
}

impl Sign {
    #[inline(always)]
    fn shows_in(self, word: Option<&AtomicU32>) -> bool {
        word.map(|word| word.load(Relaxed) & self.mask) == Some(self.news)
    }

    /// A stamp's sign and a CPU, as
    /// [`SegmentHeader::awaited`](super::layout::SegmentHeader::awaited) holds them.
    fn pack(self, cpu: u32) -> u64 {
        u64::from(self.offset) << 32 | u64::from(self.news | cpu & !LAP_MASK)
    }

    fn unpack(word: u64) -> (Self, u32) {
        let (offset, low) = ((word >> 32) as u32, word as u32);
        (Self { offset, mask: LAP_MASK, news: low & LAP_MASK }, low & !LAP_MASK)
    }
}

/// What to look at until the next poll.
pub struct RingSigns {
    pub(super) segment: Arc<Segment>,
    pub(super) signs: SmallVec<[Sign; 20]>,
    /// The next stamp of the peer that is waited for, and that peer's own segment.
    pub(super) source: Option<(Sign, Arc<Segment>)>,
}

impl RingSigns {
    /// Whether a poll is worth while.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.signs.iter().any(|sign| sign.shows_in(self.segment.word(sign.offset)))
    }

    /// Tells peers that this wait is on `cpu`, and says whether the awaited peer, on another, has
    /// got what it waited for.
    pub fn is_next(&self, cpu: u32) -> bool {
        let mine = self.source.as_ref().map_or(0, |(stamp, _)| stamp.pack(cpu));
        let awaited = &self.segment.header().awaited.0;
        if awaited.load(Relaxed) != mine {
            awaited.store(mine, Relaxed);
        }
        self.source.as_ref().is_some_and(|(_, theirs)| {
            let (stamp, their_cpu) = Sign::unpack(theirs.header().awaited.0.load(Relaxed));
            stamp.news != 0 && their_cpu != cpu && stamp.shows_in(theirs.peek(stamp.offset))
        })
    }
}
