//! The few words that say whether a poll would find a frame.
//!
//! A thread that has just got its core back has cold caches, and a whole poll touches some twenty
//! pages. These words are on a few.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::segment::Segment;

/// What to look at until the next poll.
pub struct Watch {
    /// Each word's address, and the bits of it that matter with their value when there is news.
    words: SmallVec<[(usize, u32, u32); 20]>,
    _segment: Arc<Segment>,
}

impl Watch {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        Self { words: SmallVec::new(), _segment: segment }
    }

    /// # Safety
    /// The word lies in the segment that `new` was given.
    pub(super) unsafe fn add(&mut self, word: *const AtomicU32, mask: u32, news: u32) {
        self.words.push((word.expose_provenance(), mask, news));
    }

    /// Whether a poll is worth while.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.words.iter().any(|&(word, mask, news)| {
            // SAFETY: the word lies in the segment, which is still mapped.
            let word = unsafe { &*std::ptr::with_exposed_provenance::<AtomicU32>(word) };
            word.load(Relaxed) & mask == news
        })
    }
}
