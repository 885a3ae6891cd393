//! When it is time to look for new peers and to check on the others, at almost no cost to a poll.
//!
//! A loop that spins reads the clock once in many polls. A program that polls now and then sees
//! the clock move between reads, and so reads it every time.

use std::time::Duration;

/// Milliseconds between checks.
const PERIOD: u64 = 200;
const MOST_POLLS_PER_READ: u8 = 32;

pub(super) struct LivenessTimer {
    polls_left: u8,
    polls_per_read: u8,
    /// Whether a look is due even if the clock has not moved.
    is_hurried: bool,
    last_read: u64,
    next: u64,
}

impl LivenessTimer {
    pub fn new() -> Self {
        let now = coarse_now();
        Self {
            polls_left: 1,
            polls_per_read: 1,
            is_hurried: false,
            last_read: now,
            next: now + PERIOD,
        }
    }

    /// Counts a poll, and says whether a look is due.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        self.polls_left -= 1;
        self.polls_left == 0 && self.is_due_now()
    }

    /// Whether the clock had moved between the last two polls that read it.
    #[inline(always)]
    pub fn is_slow(&self) -> bool {
        self.polls_per_read == 1
    }

    /// How long it is to the next check, which the first poll after that will notice.
    pub fn before_sleep(&mut self) -> Duration {
        (self.polls_left, self.polls_per_read) = (1, 1);
        // The coarse clock may lag by a tick of up to 10 ms.
        Duration::from_millis(self.next.saturating_sub(coarse_now()) + 10)
    }

    /// Says whether a look is due, reading the clock in any case.
    #[inline(never)]
    pub fn is_due_now(&mut self) -> bool {
        let now = coarse_now();
        if std::mem::replace(&mut self.last_read, now) != now {
            (self.polls_left, self.polls_per_read) = (1, 1);
            return true;
        }
        self.polls_per_read = (self.polls_per_read * 2).min(MOST_POLLS_PER_READ);
        self.polls_left = self.polls_per_read;
        self.is_hurried
    }

    /// Says whether a look has to include a check of the peers.
    pub fn take_check(&mut self) -> bool {
        let is_due = self.last_read >= self.next;
        if is_due {
            self.next = self.last_read + PERIOD;
        }
        is_due
    }

    pub fn is_hurried(&self) -> bool {
        self.is_hurried
    }

    pub fn hurry(&mut self, is_hurried: bool) {
        self.is_hurried = is_hurried;
    }
}

/// Milliseconds on a clock that costs no system call.
pub(super) fn coarse_now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local of the right type.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}
