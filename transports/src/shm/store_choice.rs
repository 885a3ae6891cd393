//! Whether long frames are written through the sender's cache, or straight to memory.
//!
//! Between cores that share no cache, a line costs two slow trips: to take it from the reader, and
//! to hand it back. Going by way of memory is then twice as fast, and otherwise twice as slow. The
//! sender times its writes, and now and then tries the other kind for a lap of the ring.

use std::time::Duration;

use super::cost::Cost;

/// Shorter frames are never streamed.
pub(super) const STREAMED_FROM: usize = 3072;
/// Bytes from one timed frame to the next.
const SAMPLED_EVERY: usize = 100_000;
const SAMPLES_PER_TRIAL: u8 = 4;
/// Bytes between trials, which then cost less than a hundredth. It starts at a part of that, in
/// case the choice came from a moment's noise.
const FIRST_PERIOD: usize = 16 << 20;
const PERIOD: usize = 256 << 20;

#[derive(Default)]
pub(super) struct StoreChoice {
    streaming: bool,
    /// Of cached stores, and of streaming ones.
    costs: [Cost; 2],
    /// The kind that won the last trial, and how many before it in a row.
    streak: (bool, u8),
    /// Since the kind last changed: the bytes sent in any way, those written, and the samples.
    age: usize,
    written: usize,
    samples: u8,
    next_sample: usize,
}

impl StoreChoice {
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.streaming
    }

    /// Whether the present kind has yet to show its cost.
    pub fn is_on_trial(&self) -> bool {
        self.samples < SAMPLES_PER_TRIAL
    }

    /// Counts bytes that were sent, towards the next trial.
    #[inline(always)]
    pub fn grow_older(&mut self, len: usize) {
        self.age = self.age.saturating_add(len);
    }

    /// What a write has lately cost at best.
    pub fn cost(&self) -> u32 {
        self.costs.iter().map(Cost::get).filter(|&cost| cost != 0).min().unwrap_or(0)
    }

    /// Counts a long frame, and says whether to time it. The first lap after a change only shows
    /// where the other kind has left the lines.
    #[inline(always)]
    pub fn wants_timed(&mut self, len: usize, lap: usize) -> bool {
        self.grow_older(len);
        self.written += len;
        self.written > lap.max(self.next_sample)
    }

    pub fn sample(&mut self, len: usize, took: Duration) {
        self.costs[usize::from(self.streaming)].sample(len, took);
        (self.samples, self.next_sample) =
            (self.samples.saturating_add(1), self.written + SAMPLED_EVERY);
        let [cached, streamed] = self.costs.each_ref().map(Cost::get);
        // Memory is shared by every core, and the reader's part is slower too.
        let streaming_wins = streamed < cached / 8 * 7;
        if self.is_on_trial() {
            return;
        }
        if self.samples == SAMPLES_PER_TRIAL && streaming_wins == self.streaming {
            let (last, wins) = self.streak;
            self.streak =
                (streaming_wins, if last == streaming_wins { (wins + 1).min(8) } else { 0 });
        }
        let period = (FIRST_PERIOD << self.streak.1).min(PERIOD);
        if streaming_wins != self.streaming || self.age > period {
            self.streaming = !self.streaming;
            (self.age, self.written, self.samples, self.next_sample) = (0, 0, 0, 0);
            self.costs[usize::from(self.streaming)].forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of two periods' frames that is streamed, at these nanoseconds for each KiB.
    fn streamed(store_choice: &mut StoreChoice, costs: [u64; 2]) -> f64 {
        let (len, lap) = (8 << 10, 512 << 10);
        let write = |_: &usize| {
            let streaming = store_choice.is_streaming();
            if store_choice.wants_timed(len, lap) {
                store_choice.sample(len, Duration::from_nanos(8 * costs[usize::from(streaming)]));
            }
            streaming
        };
        let frames = 2 * PERIOD / len;
        (0..frames).filter(write).count() as f64 / frames as f64
    }

    #[test]
    fn the_faster_kind_is_found_again_when_the_costs_change() {
        let mut store_choice = StoreChoice::default();
        for (costs, wins) in
            [([55, 110], false), ([220, 100], true), ([110, 100], false), ([220, 100], true)]
        {
            streamed(&mut store_choice, costs);
            let share = streamed(&mut store_choice, costs);
            assert!(if wins { share > 0.97 } else { share < 0.03 }, "{costs:?}: {share}");
        }
    }
}
