//! Which channels have something due, found without a look at the others.
//!
//! Each channel keeps a `wake_at`: zero while it is in the line of those that are due, or else the
//! time of its live entry in the heap. That is never later than what the channel waits for.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::{ChannelId, NEVER, Nanos};

#[derive(Default)]
pub(crate) struct Timers {
    due: VecDeque<ChannelId>,
    heap: BinaryHeap<Reverse<(Nanos, ChannelId)>>,
}

impl Timers {
    /// A deadline that moves later leaves its timer alone, so steady traffic rarely touches the heap.
    #[inline(always)]
    pub fn set(&mut self, id: ChannelId, wake_at: &mut Nanos, at: Nanos) {
        if at < *wake_at {
            *wake_at = at;
            if at == 0 { self.due.push_back(id) } else { self.heap.push(Reverse((at, id))) }
        }
    }

    /// Nothing is due before this.
    #[inline]
    pub fn deadline(&self) -> Nanos {
        if self.due.is_empty() { self.heap.peek().map_or(NEVER, |top| top.0.0) } else { 0 }
    }

    /// Takes an entry whose time has come. If that is its channel's `wake_at`, set it to zero.
    #[inline]
    pub fn pop_expired(&mut self, now: Nanos) -> Option<(Nanos, ChannelId)> {
        self.heap.peek().filter(|top| top.0.0 <= now)?;
        self.heap.pop().map(|top| top.0)
    }

    /// The channel that has been due the longest. It stays so until `finish_first`.
    #[inline]
    pub fn first_due(&self) -> Option<ChannelId> {
        self.due.front().copied()
    }

    #[inline]
    pub fn finish_first(&mut self, wake_at: &mut Nanos) {
        *wake_at = NEVER;
        self.due.pop_front();
    }

    /// Frees all but `kept` entries' memory. No channel may be waiting.
    pub fn clear(&mut self, kept: usize) {
        self.heap.clear();
        self.heap.shrink_to(kept);
        self.due.shrink_to(kept);
    }
}
