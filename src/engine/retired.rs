//! The contexts that will never be received in again, such as those of freed communicators.
//!
//! A context is the upper half of the match bits. Messages may still be on their way to one that is
//! retired, and would hold the unexpected budget for ever; so they are dropped as they arrive.

use std::collections::VecDeque;

use hashbrown::HashSet;

/// A message that is later than so many retirements is kept like any other.
const REMEMBERED: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Retired {
    contexts: HashSet<u32>,
    oldest_first: VecDeque<u32>,
    /// The last context that was found not to be retired. It may be no context at all.
    in_use: u64,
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
        if !retired {
            self.in_use = context;
        }
        retired
    }
}
