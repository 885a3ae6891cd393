//! The contexts that will never be received in again, such as those of freed communicators.
//!
//! A context is the upper half of the match bits. Messages may still be on their way to one that is
//! retired, and would hold the unexpected budget for ever; so they are dropped as they arrive.

use std::collections::VecDeque;

use hashbrown::HashSet;

use super::Engine;

/// A message that is later than so many retirements is kept like any other.
const REMEMBERED: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Retired {
    contexts: HashSet<u32>,
    oldest_first: VecDeque<u32>,
    /// The last context that was found not to be retired. It may be no context at all.
    in_use: u64,
    /// A context with one of these bits never counts as `in_use`, so each of its messages is noted.
    watched: u32,
    has_noted: bool,
}

impl Retired {
    pub fn insert(&mut self, context: u32) {
        if self.oldest_first.len() == REMEMBERED {
            self.oldest_first.pop_front().map(|oldest| self.contexts.remove(&oldest));
        }
        self.oldest_first.push_back(context);
        self.contexts.insert(context);
        self.in_use = u64::MAX;
    }

    pub fn remove(&mut self, context: u32) {
        self.contexts.remove(&context);
    }

    /// Whether a message with these match bits belongs to one.
    #[inline(always)]
    pub fn covers(&mut self, bits: u64) -> bool {
        bits >> 32 != self.in_use && self.look_up(bits >> 32)
    }

    #[cold]
    #[inline(never)]
    fn look_up(&mut self, context: u64) -> bool {
        let retired = self.contexts.contains(&(context as u32));
        match retired {
            true => {}
            false if context as u32 & self.watched != 0 => self.has_noted = true,
            false => self.in_use = context,
        }
        retired
    }
}

impl Engine {
    /// Has [`take_watched`](Self::take_watched) tell of the contexts that have any of these bits.
    pub fn watch_contexts(&mut self, mask: u32) {
        let retired = &mut self.arrivals.queues.retired;
        (retired.watched, retired.in_use) = (mask, u64::MAX);
    }

    /// Whether a message of such a context has found no receive since the last call. It spares a
    /// front end a probe at each poll, or a standing receive that every message has to step over.
    #[inline(always)]
    pub fn take_watched(&mut self) -> bool {
        let has_noted = &mut self.arrivals.queues.retired.has_noted;
        *has_noted && std::mem::take(has_noted)
    }
}
