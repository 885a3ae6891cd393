//! The time of each iteration, as a histogram: its memory is fixed, and those of ranks add up.

use std::time::{Duration, Instant};

/// Each doubling has two to this power of buckets, so a time is known to 0.4%.
const PRECISION: u32 = 7;
/// In nanoseconds, over an hour. Anything longer counts as this.
const LONGEST: u64 = (1 << 42) - 1;

#[derive(Clone)]
pub struct Histogram {
    pub counts: Vec<u64>,
}

fn bucket(nanoseconds: u64) -> usize {
    let shift = (nanoseconds | 1).ilog2().saturating_sub(PRECISION);
    ((u64::from(shift) << PRECISION) + (nanoseconds >> shift)) as usize
}

/// The middle of a bucket, in seconds.
fn seconds(bucket: usize) -> f64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let least = ((bucket - (shift << PRECISION)) as u64) << shift;
    (least + (1 << shift) / 2) as f64 * 1e-9
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0; bucket(LONGEST) + 1] }
    }
}

impl Histogram {
    pub fn add(&mut self, time: Duration) {
        self.counts[bucket(time.as_nanos().clamp(1, LONGEST.into()) as u64)] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, more)| *count += more);
    }

    /// The least seconds within which this percentage of the times lie; 0 if there is none.
    pub fn percentile(&self, percent: u64) -> f64 {
        let (wanted, mut seen) = ((self.counts.iter().sum::<u64>() * percent).div_ceil(100), 0);
        let reaches = |count: &u64| {
            seen += count;
            seen >= wanted
        };
        self.counts.iter().position(reaches).map_or(0.0, seconds)
    }

    /// With this mean, the median and the 99th percentile.
    pub fn beside(&self, mean: f64) -> Times {
        Times([mean, self.percentile(50), self.percentile(99)])
    }
}

/// The mean, the median and the 99th percentile of an iteration's seconds.
#[derive(Clone, Copy)]
pub struct Times(pub [f64; 3]);

impl Times {
    /// Those of one of so many equal parts.
    pub fn divided_by(self, parts: f64) -> Self {
        Self(self.0.map(|time| time / parts))
    }

    /// As rates, for an iteration of so many messages.
    pub fn rates(self, messages: f64) -> [f64; 3] {
        self.0.map(|time| messages / time)
    }
}

/// Times a loop with one look at the clock in each iteration. That may be anywhere in it, and is
/// best where the loop has to wait anyway.
pub struct Laps {
    histogram: Histogram,
    start: Instant,
    /// The first look and the latest.
    looks: Option<(Instant, Instant)>,
}

impl Laps {
    pub fn start() -> Self {
        Self { histogram: Histogram::default(), looks: None, start: Instant::now() }
    }

    /// Moves the start to now, so that making it is not timed.
    pub fn restart(&mut self) {
        self.start = Instant::now();
    }

    pub fn lap(&mut self) {
        let now = Instant::now();
        match &mut self.looks {
            Some((_, latest)) => self.histogram.add(now - std::mem::replace(latest, now)),
            None => self.looks = Some((now, now)),
        }
    }

    /// The loop's start and end, and its iterations. What came before the first look and after the
    /// last makes up one.
    pub fn finish(mut self) -> (Instant, Instant, Histogram) {
        let end = Instant::now();
        if let Some((first, latest)) = self.looks {
            self.histogram.add((first - self.start) + (end - latest));
        }
        (self.start, end, self.histogram)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_the_sorted_times() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, 2, 3, 100, 101, 5000] {
            let draw = |_| 1 + (random.u64(..LONGEST) >> random.u32(..42));
            let (mut times, mut halves) =
                (Vec::from_iter((0..count).map(draw)), [0, 1].map(|_| Histogram::default()));
            (0..count).for_each(|at| halves[at % 2].add(Duration::from_nanos(times[at])));
            let [mut all, other] = halves;
            all.merge(&other);
            times.sort_unstable();
            for percent in [50, 99] {
                let exact = times[(count * percent).div_ceil(100) - 1] as f64 * 1e-9;
                assert!((all.percentile(percent as u64) / exact - 1.0).abs() < 0.004, "{count}");
            }
        }
    }

    #[test]
    fn laps_count_every_iteration_once() {
        let mut laps = Laps::start();
        (0..7).for_each(|_| laps.lap());
        assert_eq!(laps.finish().2.counts.iter().sum::<u64>(), 7);
    }
}
