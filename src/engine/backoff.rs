//! What a waiting thread does between polls.

/// Idle polls before the first yield: some tens of microseconds, which covers a round trip.
const SPINS: u32 = 2048;
/// Idle polls between later yields.
const BETWEEN_YIELDS: u32 = 32;

/// Spins while an answer is likely, and then lets other threads have the core.
#[derive(Default)]
pub struct Backoff {
    idle: u32,
}

impl Backoff {
    /// Follows a poll that `worked`, or did not.
    #[inline]
    pub fn after(&mut self, worked: bool) {
        self.idle = if worked { 0 } else { self.idle + 1 };
        if self.idle == SPINS {
            self.idle -= BETWEEN_YIELDS;
            std::thread::yield_now();
        }
    }
}
