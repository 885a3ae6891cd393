//! Whether long frames are read by vectors or by the string instruction. On lines that another core
//! has written, each is the slower by a quarter or more on some processor.
//!
//! One in a few long frames is timed, and one in a few of those is read the other way.

use std::time::Instant;

use super::cost::Cost;
use crate::bytes;

const TIMED_FROM: usize = 4096;
/// Odd, so that each piece of a message has its turn.
const TIMED_EVERY: u8 = 13;
const TRIED_EVERY: u8 = 5 * TIMED_EVERY;

#[derive(Default)]
pub(super) struct LoadChoice {
    frames: u8,
    /// Of vectors, and of the string instruction.
    costs: [Cost; 2],
}

/// A frame that is being timed.
pub(super) struct Timing {
    start: Instant,
    by_string: bool,
    is_trial: bool,
}

impl LoadChoice {
    /// Comes before a frame is read. What it gives goes to `end` afterwards.
    #[inline(always)]
    pub fn begin(&mut self, len: usize) -> Option<Timing> {
        if len < TIMED_FROM {
            return None;
        }
        self.frames = (self.frames + 1) % TRIED_EVERY;
        self.frames.is_multiple_of(TIMED_EVERY).then(|| {
            let is_trial = self.frames == 0;
            let by_string = self.string_wins() != is_trial;
            bytes::copy_by_string(by_string);
            Timing { start: Instant::now(), by_string, is_trial }
        })
    }

    /// Also tells the sender what reads cost, through `told`.
    pub fn end(&mut self, timing: Timing, len: usize, told: &Cost) {
        let took = timing.start.elapsed();
        self.costs[usize::from(timing.by_string)].sample(len, took);
        if !timing.is_trial {
            told.sample(len, took);
        }
        bytes::copy_by_string(self.string_wins());
    }

    /// It wins a close call: its time includes all its stores, and that of vectors does not.
    fn string_wins(&self) -> bool {
        self.costs[1].get() / 9 < self.costs[0].get() / 8
    }
}
