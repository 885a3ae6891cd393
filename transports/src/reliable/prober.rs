//! Asks a peer for an answer, ever more seldom, and says when it has been silent for too long.

use std::time::Duration;

use super::silence::{OVERDUE, SLOW_PROBE_INTERVAL};
use super::{Delay, NEVER, Nanos};

const MAX_PROBE_INTERVAL: Nanos = 1_000_000_000;

pub(crate) struct Prober {
    /// When the next probe is due.
    pub due: Nanos,
    /// Probes since the peer was last heard.
    unanswered: u16,
    /// Whether the peer has ever answered. Until then it may have no channel to answer from.
    pub acquainted: bool,
    /// Whether the latest probe found the peer overdue, until that is reported.
    is_overdue: bool,
    /// The time that those probes were given. Our own pauses between polls are not in it.
    pub waited: Nanos,
    pub last_heard: Nanos,
    pub patience: Nanos,
}

impl Prober {
    pub fn new(patience: Nanos, last_heard: Nanos, acquainted: bool) -> Self {
        let (due, unanswered, is_overdue, waited) = (NEVER, 0, false, 0);
        Self { due, unanswered, acquainted, is_overdue, waited, last_heard, patience }
    }

    #[inline(always)]
    pub fn heard(&mut self, now: Nanos) {
        (self.acquainted, self.unanswered, self.waited, self.last_heard) = (true, 0, 0, now);
    }

    /// Whether the peer has been heard since the latest probe.
    #[inline(always)]
    pub fn is_answered(&self) -> bool {
        self.acquainted && self.unanswered == 0
    }

    pub fn limit_patience(&mut self, patience: Nanos) {
        self.patience = self.patience.min(patience);
    }

    /// Starts probing, if nothing in flight does so already, until the peer is heard.
    pub fn ping(&mut self, now: Nanos) {
        if self.due == NEVER {
            self.due = now;
        }
    }

    /// Has a probe follow unless the peer answers in time. Only `progress` puts off one that is due
    /// sooner.
    #[inline(always)]
    pub fn expect_answer(&mut self, delay: &Delay, now: Nanos, progress: bool) {
        let timeout = now + self.interval(delay);
        self.due = if progress { timeout } else { self.due.min(timeout) };
    }

    #[inline(always)]
    fn interval(&self, delay: &Delay) -> Nanos {
        // The first few come quickly, because on a lossy path a probe or its answer is often lost.
        let backed_off = delay.timeout() << self.unanswered.saturating_sub(2).min(20);
        backed_off.min(MAX_PROBE_INTERVAL).min(self.patience / 16).max(1)
    }

    /// True, once per spell of waiting, when the peer has used up its patience.
    pub fn gives_up(&mut self, now: Nanos) -> bool {
        let silent = self.due <= now
            && self.waited >= self.patience / 2
            && now.saturating_sub(self.last_heard) >= self.patience - self.patience / 16;
        if silent {
            self.waited = 0;
        }
        silent
    }

    /// The whole seconds of a silence that the user should know of, once after each probe.
    pub fn take_overdue(&mut self, now: Nanos) -> Option<Duration> {
        let waited = || Duration::from_nanos(now.saturating_sub(self.last_heard));
        std::mem::take(&mut self.is_overdue).then(|| Duration::from_secs(waited().as_secs()))
    }

    /// The probe that was due has been sent.
    pub fn probed(&mut self, delay: &Delay, now: Nanos) {
        let overdue = OVERDUE[usize::from(self.acquainted)];
        self.is_overdue =
            self.waited >= overdue / 2 && now.saturating_sub(self.last_heard) >= overdue;
        let slow = SLOW_PROBE_INTERVAL.min(self.patience / 16);
        let interval = |it: &Self| if it.waited < OVERDUE[1] { it.interval(delay) } else { slow };
        self.waited += interval(self);
        self.unanswered = self.unanswered.saturating_add(1);
        self.due = now + interval(self);
    }
}
