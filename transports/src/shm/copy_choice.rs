//! Whether a message above the eager limit goes through the ring or by a direct copy.
//!
//! The ring wins where the two cores share a cache, or the buffers have just been used; otherwise a
//! direct copy can be twice as fast. Neither can be asked of the system, and both change. So the
//! sender times its writes to the ring, and the receiver its reads of both kinds. The sender takes
//! the faster way, and now and then tries the other.

use std::time::{Duration, Instant};

use crate::LARGE;

/// Of so many messages, the first few go the way that seems slower. The first of those only warms
/// the caches.
const PERIOD: u16 = 256;
/// The same while that way seems over twice as slow.
const LONG_PERIOD: u16 = 2048;
const TRIAL: std::ops::Range<u16> = 4..7;
/// Nanoseconds that a direct copy takes besides the copying: an offer, a request and an answer.
const HANDSHAKE: u64 = 2000;
/// A receiver that leaves the ring full for this long is computing, or has no core. So many large
/// messages then go directly, which either side can do alone.
const ABSENCE: Duration = Duration::from_micros(200);
const DIRECT_AFTER_ABSENCE: u8 = 64;

#[derive(Default)]
pub(super) struct CopyChoice {
    messages: u16,
    stalled_since: Option<Instant>,
    direct_ones_due: u8,
}

impl CopyChoice {
    /// Notes whether the ring had room for a piece.
    #[inline]
    pub fn note_room(&mut self, found: bool, now: impl FnOnce() -> Instant) {
        match self.stalled_since {
            None if !found => self.stalled_since = Some(now()),
            Some(since) if found => {
                self.stalled_since = None;
                if now() - since >= ABSENCE {
                    self.note_absence();
                }
            }
            _ => {}
        }
    }

    /// One side was away while the ring needed it.
    pub fn note_absence(&mut self) {
        self.direct_ones_due = DIRECT_AFTER_ABSENCE;
    }

    /// Direct copies may have become faster.
    pub fn try_direct(&mut self) {
        self.direct_ones_due = self.direct_ones_due.max(TRIAL.len() as u8);
    }

    /// Whether the next message goes directly, whatever that costs.
    pub fn avoids_ring(&mut self, len: usize) -> bool {
        let avoids = len >= LARGE && self.direct_ones_due > 0;
        self.direct_ones_due -= u8::from(avoids);
        avoids
    }

    /// Chooses for the next message, by the [costs](super::cost::Cost) of the ring's slower side
    /// and of a direct copy.
    pub fn is_by_ring(&mut self, len: usize, ring: u32, direct: u32) -> bool {
        let handshake = (HANDSHAKE << 20) / len.max(1) as u64;
        let (is_known, direct, ring) =
            (direct != 0, u64::from(direct) + handshake, u64::from(ring));
        let is_clear = is_known && direct.max(ring) > 2 * direct.min(ring);
        self.messages += 1;
        if self.messages >= if is_clear { LONG_PERIOD } else { PERIOD } {
            self.messages = 0;
        }
        (is_known && direct < ring) == TRIAL.contains(&self.messages)
    }
}

#[cfg(test)]
mod tests {
    use super::super::cost::Cost;
    use super::*;

    /// How many of a long period's messages go by ring, at these nanoseconds for each KiB.
    fn by_ring(
        (copy_choice, writes, reads): &mut (CopyChoice, Cost, Cost),
        ring: u64,
        direct: u64,
    ) -> u16 {
        let send = |_: &u16| {
            let by_ring = copy_choice.is_by_ring(64 << 10, writes.get(), reads.get());
            match by_ring {
                true => writes.sample(1024, Duration::from_nanos(ring)),
                false => reads.sample(1024, Duration::from_nanos(direct)),
            }
            by_ring
        };
        (0..LONG_PERIOD).filter(send).count() as u16
    }

    #[test]
    fn large_messages_go_directly_for_a_while_once_the_receiver_has_been_away() {
        let (mut copy_choice, start) = (CopyChoice::default(), Instant::now());
        for (away, avoided) in [(ABSENCE / 2, 0), (ABSENCE, DIRECT_AFTER_ABSENCE.into())] {
            copy_choice.note_room(false, || start);
            copy_choice.note_room(false, || start + away);
            copy_choice.note_room(true, || start + away);
            assert!(!copy_choice.avoids_ring(LARGE - 1));
            assert_eq!((0..200).filter(|_| copy_choice.avoids_ring(LARGE)).count(), avoided);
        }
    }

    #[test]
    fn the_faster_way_is_found_again_when_the_costs_change() {
        let mut copy_choice = Default::default();
        let (seldom, often) = (TRIAL.len() as u16, TRIAL.len() as u16 * (LONG_PERIOD / PERIOD));
        for (ring, direct, wanted) in [
            (80, 100, LONG_PERIOD - often),
            (340, 115, seldom),
            (340, 320, LONG_PERIOD - often),
            (200, 115, often),
            (40, 115, LONG_PERIOD - seldom),
        ] {
            (0..2).for_each(|_| _ = by_ring(&mut copy_choice, ring, direct));
            assert_eq!(by_ring(&mut copy_choice, ring, direct), wanted, "{ring} and {direct}");
        }
    }
}
