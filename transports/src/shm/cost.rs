//! What a kind of copy has lately cost.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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
