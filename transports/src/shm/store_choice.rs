//! By which kind of [`Store`] long frames are written.
//!
//! Between cores that share no cache, a line costs two slow trips: to take it from the reader, and
//! to hand it back. A store that skips one is then up to three times as fast, and otherwise may be
//! half as fast. Both ends time their copies, and the sender now and then tries the other kinds for
//! a lap of the ring.

use std::time::Duration;

use super::cost::Cost;
use crate::bytes::Store;

/// Shorter frames are always stored plainly.
pub(super) const CHOSEN_FROM: usize = 3072;
const KINDS: [Store; 3] = [Store::Prefetched, Store::String, Store::Streamed];
/// In sixteenths, how much a kind's cost counts. A timed copy cannot overlap its start with the last
/// one's end, which wrongs the string instruction most. Memory is shared by every core.
const COPY_WEIGHTS: [u64; 3] = [20, 16, 22];
/// Packed data reaches the ring in the first way alone without a further copy.
const PACKED_WEIGHTS: [u64; 3] = [16, 19, 22];
/// Bytes from one timed frame to the next: on trial, and afterwards.
const SAMPLED_EVERY: [usize; 2] = [100_000, 400_000];
const SAMPLES_PER_TRIAL: u8 = 4;
/// Bytes between rounds of trials, which then cost about a hundredth. It starts at a part of that,
/// in case the choice came from a moment's noise.
const FIRST_PERIOD: usize = 32 << 20;
const PERIOD: usize = 256 << 20;

#[derive(Default)]
pub(super) struct StoreChoice {
    is_for_packed: bool,
    kind: usize,
    /// By kind: what writes cost, and the reads that followed them.
    writes: [Cost; 3],
    reads: [u32; 3],
    /// The kind that was in use at the start of the last round, and of how many before it in a row.
    streak: (usize, u8),
    /// The bytes sent in any way since then.
    age: usize,
    /// Since the kind last changed.
    written: usize,
    next_sample: usize,
    /// How many the present kind has had since its cost was forgotten.
    samples: u8,
}

impl StoreChoice {
    /// The default is for copies of contiguous data.
    pub fn for_packed() -> Self {
        Self { is_for_packed: true, ..Self::default() }
    }

    #[inline(always)]
    pub fn store(&self) -> Store {
        KINDS[self.kind]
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

    /// What a write has lately cost.
    pub fn cost(&self) -> u32 {
        self.writes[self.kind].get()
    }

    /// Counts a long frame, and says whether to time it. The first lap after a change only shows
    /// where another kind has left the lines.
    #[inline(always)]
    pub fn wants_timed(&mut self, len: usize, lap: usize) -> bool {
        self.grow_older(len);
        self.written += len;
        self.written > lap.max(self.next_sample)
    }

    /// Takes the time of a write, and the reader's present cost.
    pub fn sample(&mut self, len: usize, took: Duration, read: u32) {
        self.writes[self.kind].sample(len, took);
        self.reads[self.kind] = read;
        self.samples = self.samples.saturating_add(1);
        self.next_sample = self.written + SAMPLED_EVERY[usize::from(!self.is_on_trial())];
        if self.is_on_trial() {
            return;
        }
        if self.age > (FIRST_PERIOD << self.streak.1).min(PERIOD) {
            let (last, wins) = self.streak;
            self.streak = (self.kind, if last == self.kind { (wins + 1).min(8) } else { 0 });
            self.age = 0;
            (0..KINDS.len()).filter(|&it| it != self.kind).for_each(|it| self.writes[it].forget());
        }
        let best = (0..KINDS.len()).min_by_key(|&kind| self.score(kind)).unwrap_or(0);
        if best != self.kind {
            (self.kind, self.written, self.next_sample) = (best, 0, 0);
            self.samples = if self.cost() == 0 { 0 } else { SAMPLES_PER_TRIAL };
        }
    }

    /// Zero for a kind that is due a trial. The present one wins a close call.
    fn score(&self, kind: usize) -> u64 {
        let weights = if self.is_for_packed { PACKED_WEIGHTS } else { COPY_WEIGHTS };
        let weight = weights[kind] - u64::from(kind == self.kind);
        match self.writes[kind].get() {
            0 => 0,
            write => (u64::from(write) + u64::from(self.reads[kind])) * weight,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of two periods' frames that one kind has, at these nanoseconds for each KiB.
    fn share(choice: &mut StoreChoice, of: Store, writes: [u64; 3], reads: [u32; 3]) -> f64 {
        let (len, lap) = (8 << 10, 512 << 10);
        let write = |_: &usize| {
            let kind = choice.kind;
            if choice.wants_timed(len, lap) {
                choice.sample(len, Duration::from_nanos(8 * writes[kind]), reads[kind] << 10);
            }
            KINDS[kind] == of
        };
        let frames = 2 * PERIOD / len;
        (0..frames).filter(write).count() as f64 / frames as f64
    }

    #[test]
    fn the_fastest_kind_is_found_again_when_the_costs_change() {
        let mut choice = StoreChoice::default();
        for (writes, reads, best) in [
            ([55, 110, 110], [40; 3], Store::Prefetched),
            ([220, 220, 100], [40; 3], Store::Streamed),
            ([150, 45, 45], [40; 3], Store::String),
            ([55, 45, 110], [30, 90, 90], Store::Prefetched),
        ] {
            share(&mut choice, best, writes, reads);
            let share = share(&mut choice, best, writes, reads);
            assert!(share > 0.97, "{writes:?}: {share}");
        }
    }
}
