//! Whether a message of middling size goes through the ring or by a direct copy.
//!
//! The ring wins where the two cores share a cache, or the buffers have just been used; otherwise a
//! direct copy can be twice as fast. Neither can be asked of the system, and both change. So the
//! sender times its writes to the ring, and the receiver its direct reads. The sender takes the
//! faster way, and now and then tries the other.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Of so many messages, the first few go the way that seems slower. The first of those only warms
/// the caches.
const PERIOD: u16 = 256;
const TRIAL: std::ops::Range<u16> = 4..7;

/// Nanoseconds for a MiB, or zero until it has been timed. Any value is safe to act on.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Cost(AtomicU32);

impl Cost {
    /// It falls at once and rises slowly, since an interruption only ever adds.
    pub fn sample(&self, bytes: usize, took: Duration) {
        let cost = (took.as_nanos() << 20) / bytes.max(1) as u128;
        let most = match self.get() {
            0 => u32::MAX,
            last => last.saturating_add(last / 4 + 1),
        };
        self.0.store(cost.clamp(1, most.into()) as u32, Relaxed);
    }

    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Way {
    messages: u16,
}

impl Way {
    /// Chooses for the next message.
    pub fn is_by_ring(&mut self, ring: u32, direct: &Cost) -> bool {
        self.messages = (self.messages + 1) % PERIOD;
        // Each side copies half of a direct one, but it also takes a handshake, and leaves half of
        // the data in the wrong cache.
        let direct_wins = direct.get() != 0 && direct.get() / 5 * 4 < ring;
        direct_wins == TRIAL.contains(&self.messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a period's messages go by ring, at these nanoseconds for each KiB.
    fn by_ring((way, writes, reads): &mut (Way, Cost, Cost), ring: u64, direct: u64) -> u16 {
        let send = |_: &u16| {
            let by_ring = way.is_by_ring(writes.get(), reads);
            match by_ring {
                true => writes.sample(1024, Duration::from_nanos(ring)),
                false => reads.sample(1024, Duration::from_nanos(direct)),
            }
            by_ring
        };
        (0..PERIOD).filter(send).count() as u16
    }

    #[test]
    fn the_faster_way_is_found_again_when_the_costs_change() {
        let mut way = Default::default();
        for (ring, direct, ring_wins) in [
            (80, 200, true),
            (340, 230, false),
            (340, 600, true),
            (340, 230, false),
            (80, 230, true),
        ] {
            by_ring(&mut way, ring, direct);
            let trial = TRIAL.len() as u16;
            assert_eq!(
                by_ring(&mut way, ring, direct),
                if ring_wins { PERIOD - trial } else { trial }
            );
        }
    }
}
