//! How often a network is polled: seldom until a peer uses it, so that a job within one host does
//! not pay for it.

use std::time::{Duration, Instant};

/// The least time between polls by system call, by whether a peer is expected.
const EXPECTED_REST: Duration = Duration::from_micros(20);
const UNUSED_REST: Duration = Duration::from_millis(1);

/// How many of the engine's polls go to one of the network.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    /// A peer uses it, or there is nothing else to poll.
    Used = 1,
    /// A known peer would, so its first message may come at any time.
    Expected = 8,
    /// Only a peer that is not known yet could.
    Unused = 256,
}

/// Counts the engine's polls, and says at which of them a network is due.
pub(super) struct PollTimer {
    pace: Pace,
    /// Polls left until it is due.
    countdown: u32,
    rests: bool,
    /// Until when it is passed over even if it is due.
    rests_until: Option<Instant>,
}

impl PollTimer {
    /// With `rests`, the clock too limits the polls of a network that no peer uses.
    pub fn new(pace: Pace, rests: bool) -> Self {
        Self { pace, countdown: 1, rests, rests_until: None }
    }

    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.pace == Pace::Used
    }

    /// A pace never slows down again.
    pub fn quicken(&mut self, pace: Pace) {
        self.pace = self.pace.min(pace);
        self.countdown = self.countdown.min(pace as u32);
        if self.rests {
            self.wake();
        }
    }

    /// Makes it due at the next poll, whatever the pace.
    #[inline(always)]
    pub fn poll_next(&mut self) {
        self.countdown = 1;
    }

    /// The same, and ends a rest.
    pub fn wake(&mut self) {
        (self.countdown, self.rests_until) = (1, None);
    }

    /// Counts a poll, and says whether it is due. If so, `restart` or `stop` has to follow.
    #[inline(always)]
    pub fn count_poll(&mut self) -> bool {
        self.countdown -= 1;
        self.is_due()
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.countdown == 0
    }

    #[inline(always)]
    pub fn restart(&mut self) {
        self.countdown = self.pace as u32;
    }

    /// Puts the next time as far off as can be.
    pub fn stop(&mut self) {
        self.countdown = u32::MAX;
    }

    /// Whether a poll that is due is to be passed over. If not, the next rest begins.
    #[inline]
    pub fn is_resting(&mut self) -> bool {
        if self.is_used() {
            return false;
        }
        let now = Instant::now();
        let rests = self.rests_until.is_some_and(|until| now < until);
        if !rests {
            let rest = if self.pace == Pace::Expected { EXPECTED_REST } else { UNUSED_REST };
            self.rests_until = Some(now + rest);
        }
        rests
    }
}
