//! How often a network is polled: seldom until a peer uses it, so that a job within one host does
//! not pay for it.

/// How many of the engine's polls go to one of the device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    /// A peer uses it, or there is nothing else to poll.
    Used = 1,
    /// A known peer would, so its first message may come at any time.
    Expected = 8,
    /// Only a stranger could.
    Unused = 256,
}

/// Counts the engine's polls, and says which of them are a network's turn.
pub(super) struct Turns {
    pace: Pace,
    /// Polls left until the next turn; at least one.
    countdown: u32,
}

impl Turns {
    pub fn new(pace: Pace) -> Self {
        Self { pace, countdown: 1 }
    }

    #[inline(always)]
    pub fn pace(&self) -> Pace {
        self.pace
    }

    #[inline(always)]
    pub fn is_used(&self) -> bool {
        self.pace == Pace::Used
    }

    /// A pace never slows down again.
    pub fn quicken(&mut self, pace: Pace) {
        self.pace = self.pace.min(pace);
        self.countdown = self.countdown.min(pace as u32);
    }

    /// Makes the next poll a turn, whatever the pace.
    #[inline(always)]
    pub fn poll_next(&mut self) {
        self.countdown = 1;
    }

    /// Counts a poll. If this is true, `take` or `give_up` has to follow.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// Starts the count towards the next turn.
    #[inline(always)]
    pub fn take(&mut self) {
        self.countdown = self.pace as u32;
    }

    /// Puts the next turn as far off as can be.
    pub fn give_up(&mut self) {
        self.countdown = u32::MAX;
    }
}
