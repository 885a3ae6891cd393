//! A ceiling that keeps a flow from taking more than half of a link by filling its queue.
//!
//! Flows get a link's rate in the proportion in which they fill its queue. Many TCP flows keep little
//! there (BBR anywhere, and any in their own host's queue), so one that answers only loss would starve
//! them; others fill it, and would starve one that answers delay. So this measures its share. The
//! round trip is proportional to all flows' bytes in flight, so if ours change by some percentage, it
//! changes by that times our share. While a queue stands, every other round runs with a smaller
//! window to find that out. A flow that is alone has all of it, and so keeps the queue short.

use super::{Delivery, SEGMENT};
use crate::reliable::Nanos;

/// A queue of this long is anyone's right, and covers a host's short pauses.
const ALLOWED_QUEUE: Nanos = 300_000;
const LEAST_CEILING: f32 = 3.0 * SEGMENT;
/// What is left of the window in a low round.
const DIP: f32 = 0.75;
/// The weight of one measurement in the share.
const WEIGHT: f32 = 0.25;
const LEAST_SAMPLES: f32 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// No queue stands.
    Free,
    High,
    Low,
}

/// The deliveries of a window's worth of bytes, all sent under one ceiling.
#[derive(Default)]
struct Round {
    began: Nanos,
    bytes: f32,
    samples: f32,
    /// Sums over the samples.
    flight: f32,
    round_trip: f32,
    /// Of the samples' round trips, the inverse of the least.
    quickest: f32,
}

pub struct Share {
    ceiling: f32,
    share: f32,
    phase: Phase,
    round: Round,
    /// The mean flight and round trip of the round before, unless that was free.
    previous: (f32, f32),
}

impl Share {
    pub fn new(ceiling: f32) -> Self {
        let (round, previous) = Default::default();
        Self { ceiling, share: 0.5, phase: Phase::Free, round, previous }
    }

    #[inline]
    pub fn cap(&self, window: f32) -> f32 {
        window.min(self.ceiling)
    }

    /// What may be used of a window in this round.
    #[inline]
    pub fn limit(&self, window: f32) -> f32 {
        self.cap(window) * if self.phase == Phase::Low { DIP } else { 1.0 }
    }

    /// How many times TCP's pace the window may grow at. Below half of a link, it makes up for the
    /// dips.
    pub fn eagerness(&self) -> f32 {
        if self.phase == Phase::Free { 1.0 } else { (0.75 / self.share.max(0.1)).clamp(1.0, 2.0) }
    }

    /// Takes a delivery of a flow that had more to send, and says whether its window may grow.
    pub fn delivered(&mut self, it: &Delivery, window: f32, least: Nanos, now: Nanos) -> bool {
        let allowed = (least + ALLOWED_QUEUE.max(least / 2)) as f32;
        let (limit, round_trip) = (self.limit(window), it.round_trip.max(1) as f32);
        let round = &mut self.round;
        if it.sent_at >= round.began {
            round.bytes += it.load.on_wire() as f32;
            round.samples += 1.0;
            round.flight += it.flight as f32;
            round.round_trip += round_trip;
            round.quickest = round.quickest.max(round_trip.recip());
        }
        if round.bytes >= limit && round.samples >= LEAST_SAMPLES {
            let round = std::mem::replace(round, Round { began: now, ..Round::default() });
            self.end_round(&round, window, allowed);
        }
        window <= self.ceiling && (round_trip <= allowed || self.phase != Phase::Free)
    }

    fn end_round(&mut self, round: &Round, window: f32, allowed: f32) {
        let headroom = allowed * round.quickest;
        if headroom >= 1.0 {
            self.ceiling = (self.limit(window) * headroom.min(4.0)).max(LEAST_CEILING);
            self.phase = Phase::Free;
            return;
        }
        let means = (round.flight / round.samples, round.round_trip / round.samples);
        let before = std::mem::replace(&mut self.previous, means);
        let change = (means.0 / before.0).ln();
        if self.phase != Phase::Free && change.abs() > 0.1 {
            // The bounds lie evenly about a half, so that noise favours neither side.
            let measured = ((means.1 / before.1).ln() / change).clamp(-0.5, 1.5);
            self.share += (measured - self.share) * WEIGHT;
        }
        // Half of the way to a window that equals the others'. Each step goes with the dip's own.
        let step = (self.share.clamp(0.1, 0.9).recip() - 1.0).sqrt();
        let (window, was_low) = (self.cap(window), self.phase == Phase::Low);
        if was_low && step > 1.0 {
            self.ceiling = (window * step.min(1.5)).max(LEAST_CEILING);
        } else if !was_low && step < 1.0 {
            self.ceiling = (window * step.max(0.7).max(allowed / means.1)).max(LEAST_CEILING);
        }
        self.phase = if was_low { Phase::High } else { Phase::Low };
    }
}
