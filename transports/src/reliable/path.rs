//! What a sender has learned of the way to its peer: its delay, its disorder and its capacity.

use super::{ACK_DELAY, MAX_WINDOW, Nanos, Seq};

const FIRST_TIMEOUT: Nanos = 1_000_000;
const MIN_TIMEOUT: Nanos = 2 * ACK_DELAY;
const MAX_ROUND_TRIP: Nanos = 1_000_000_000;
/// Disorder up to this is always waited for once it has been seen, however short the round trip.
const DISORDER_ALLOWED: Nanos = 1_000_000;
const FIRST_WINDOW: u8 = 32;
/// Loss on a bad cable is not congestion. This many packets keep acknowledgements flowing, so that
/// most losses are found without a timeout.
const MIN_WINDOW: u8 = 8;

/// Round-trip times, as smoothed in RFC 6298, and how late a packet may be without being lost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delay {
    /// Zero before the first sample.
    smoothed: u32,
    deviation: u32,
    disorder: u32,
}

impl Delay {
    pub fn sample(&mut self, round_trip: Nanos) {
        // A long one usually means that one side was computing, which says nothing of the path.
        let sample = round_trip.clamp(1, (2 * self.timeout()).min(MAX_ROUND_TRIP)) as u32;
        if self.smoothed == 0 {
            (self.smoothed, self.deviation) = (sample, sample / 2);
        } else {
            self.deviation += self.smoothed.abs_diff(sample) / 4;
            self.deviation -= self.deviation / 5;
            self.smoothed = self.smoothed - self.smoothed / 8 + sample / 8;
        }
    }

    /// How long to wait for an acknowledgement before asking for one.
    pub fn timeout(&self) -> Nanos {
        match Nanos::from(self.smoothed) {
            0 => FIRST_TIMEOUT,
            smoothed => (smoothed + 4 * Nanos::from(self.deviation) + ACK_DELAY).max(MIN_TIMEOUT),
        }
    }

    /// How long to wait for a packet that was overtaken.
    pub fn grace(&self) -> Nanos {
        Nanos::from(self.disorder.max(self.smoothed / 4))
    }

    /// A packet turned up this long after it was overtaken.
    #[cold]
    pub fn saw_late(&mut self, by: Nanos) {
        let most = (8 * Nanos::from(self.smoothed)).clamp(DISORDER_ALLOWED, MAX_ROUND_TRIP);
        self.disorder = self.disorder.max(by.saturating_mul(2).min(most) as u32);
    }

    /// Lets one spell of disorder be forgotten over the next few hundred losses.
    pub fn saw_loss(&mut self) {
        self.disorder -= self.disorder / 128;
    }
}

/// How many packets may be on the way: one more per window delivered, a quarter fewer per round
/// trip with loss.
pub(super) struct Window {
    size: u8,
    delivered: u8,
    /// While set, losses of transmissions before this serial have been answered already.
    recovery: Option<Seq>,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: FIRST_WINDOW, delivered: 0, recovery: None }
    }
}

impl Window {
    /// All that matters of it once nothing is in flight. Pairs with `wake`.
    pub fn rest(&self) -> [u8; 2] {
        [self.size, self.delivered]
    }

    pub fn wake([size, delivered]: [u8; 2]) -> Self {
        Self { size, delivered, recovery: None }
    }

    pub fn size(&self) -> u8 {
        self.size
    }

    #[inline(always)]
    pub fn delivered(&mut self) {
        self.delivered += 1;
        if self.delivered >= self.size {
            self.delivered = 0;
            self.size = (self.size + 1).min(MAX_WINDOW);
            // The mark must not stay until the serials wrap round to it.
            self.recovery.take_if(|_| self.size == MAX_WINDOW);
        }
    }

    /// The transmission `serial` was lost, and `next` is the first that has not been made yet.
    pub fn lost(&mut self, serial: Seq, next: Seq) {
        if self.recovery.is_none_or(|recovery| serial.since(recovery) >= 0) {
            self.size = (self.size - self.size / 4).max(MIN_WINDOW);
            (self.delivered, self.recovery) = (0, Some(next));
        }
    }
}
