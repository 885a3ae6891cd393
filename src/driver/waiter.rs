//! What a waiting thread does between polls: it spins, then yields, then sleeps.
//!
//! Spinning is skipped while others wait on the same core, and yielding while they compute there.

use std::time::Duration;

use super::core_sharing::CoreSharing;
use crate::activity::Activity;
use crate::settings::Preference;

/// How long a wait spins before it yields, which covers most round trips.
pub(super) const SPIN: Duration = Duration::from_micros(30);
/// Polls before a spin first reads the clock. Each further stretch is twice as long, so that cheap
/// polls seldom pay for the clock, and system calls do not overshoot by much.
const FIRST_STRETCH: u16 = 32;
const LONGEST_STRETCH: u16 = 1024;
/// Looks at one ring, or polls of an adapter, that take a few microseconds.
const LOOKS: u16 = 1024;
/// Polls between yields.
const BETWEEN_YIELDS: u16 = 32;
/// The same on a crowded core.
const CROWDED_SPINS: u16 = 1;
/// Most waits on a crowded core end within so many pauses, and never pay for the clock.
const UNTIMED_PAUSES: u32 = 16;
/// On a crowded core, a wait on sockets sleeps after so many yields, as if it had been quiet for so
/// long. Each yield would cost a system call to poll, and a turn of the rank that is waited for.
const YIELDS_ON_SOCKETS: u32 = 2;
const QUIET_ON_SOCKETS: Duration = Duration::from_millis(16);
/// How long a thread waits on a busy engine before it leaves the polling to other threads.
const NAP_AFTER: Duration = Duration::from_millis(5);
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// A run of pauses.
#[derive(Default)]
#[repr(C)]
struct PauseRun {
    pauses: u32,
    /// When those reached `UNTIMED_PAUSES`, in microseconds that wrap.
    since: u32,
}

impl PauseRun {
    /// Counts a pause, and says about how long they have lasted.
    fn extend(&mut self, clock: &CoreSharing) -> Duration {
        self.pauses = self.pauses.saturating_add(1);
        if self.pauses < UNTIMED_PAUSES {
            return Duration::ZERO;
        }
        let now = clock.micros() as u32;
        if self.pauses == UNTIMED_PAUSES {
            self.since = now;
        }
        Duration::from_micros(now.wrapping_sub(self.since).into())
    }
}

/// One wait's state. All zeros is a new one.
#[derive(Default)]
#[repr(C)]
pub struct Waiter {
    polls: u16,
    /// Polls until the next pause or look at the clock, or zero before the first.
    until: u16,
    /// Whether its spin is over.
    pub(super) has_paused: bool,
    /// Whether it has napped. What happens to the engine is then no sign that its own end is near.
    pub(super) has_napped: bool,
    /// When its spin first read the clock, in microseconds that wrap.
    spinning_since: u32,
    seen: Activity,
    /// The pauses since the engine was last seen to change, and those at which it had changed.
    quiet: PauseRun,
    busy: PauseRun,
}

/// What to do after a run of polls.
pub(super) enum Pause {
    None,
    Yield,
    /// For this long, if another thread is seen to use the engine; or else a yield.
    Nap(Duration),
    /// Unless the engine has changed from this state, which it has been in for so long.
    Sleep(Activity, Duration),
}

/// How one endpoint's threads wait.
pub(super) struct WaitPolicy {
    pub core_sharing: CoreSharing,
    spin: Duration,
    looks: u16,
    /// How long an engine is quiet before its waiters sleep.
    sleep_after: Duration,
}

impl WaitPolicy {
    pub fn new(preference: Preference) -> Self {
        let (spin, looks, sleep_after) = match preference {
            // A wake-up takes about a hundredth of this.
            Preference::Latency => (SPIN, LOOKS, Duration::from_millis(5)),
            Preference::Cpu => (Duration::ZERO, 2 * FIRST_STRETCH, Duration::from_micros(20)),
        };
        Self { core_sharing: CoreSharing::new(), spin, looks, sleep_after }
    }

    #[inline(always)]
    fn unless_crowded(&self, polls: u16) -> u16 {
        if self.core_sharing.is_oversubscribed() { CROWDED_SPINS } else { polls }
    }

    /// How often to look at one ring alone: for a few microseconds, unless the core is wanted.
    #[inline(always)]
    pub fn looks(&self) -> u16 {
        self.unless_crowded(self.looks)
    }

    /// Whether the user would rather have waiters sleep, even on a core that nobody wants.
    pub fn spares_cpu(&self) -> bool {
        self.spin.is_zero()
    }

    /// Counts a poll, and says whether `pause` is due.
    #[inline(always)]
    pub fn is_due(&self, waiter: &mut Waiter) -> bool {
        waiter.polls += 1;
        waiter.polls
            >= self.unless_crowded(if waiter.until == 0 { FIRST_STRETCH } else { waiter.until })
    }

    /// Whether a wait whose pause is due is to spin for another stretch instead. It does not where
    /// others want the core, or where threads have `met` at the lock and so poll for each other.
    pub fn spins_on(&self, waiter: &mut Waiter, met: bool) -> bool {
        if waiter.has_paused || met || self.core_sharing.is_oversubscribed() {
            return false;
        }
        let now = self.core_sharing.micros() as u32;
        if waiter.until == 0 {
            waiter.spinning_since = now;
        }
        let stretch = (2 * waiter.until).clamp(FIRST_STRETCH, LONGEST_STRETCH);
        (waiter.polls, waiter.until) = (0, stretch);
        Duration::from_micros(now.wrapping_sub(waiter.spinning_since).into()) < self.spin
    }

    /// Decides on a pause. With `others`, a change may be another thread's, and no reason to spin.
    pub fn pause(
        &self,
        waiter: &mut Waiter,
        activity: Activity,
        others: bool,
        on_sockets: bool,
    ) -> Pause {
        let first = !std::mem::replace(&mut waiter.has_paused, true);
        let is_busy = self.core_sharing.has_busy_thread();
        (waiter.polls, waiter.until) = (0, BETWEEN_YIELDS);
        if first || activity != waiter.seen {
            (waiter.seen, waiter.quiet) = (activity, PauseRun::default());
            if !first && !others {
                return Pause::None;
            }
            let waited =
                if first { Duration::ZERO } else { waiter.busy.extend(&self.core_sharing) };
            if waited >= NAP_AFTER {
                return Pause::Nap((waited / 32).min(LONGEST_NAP));
            }
            return if is_busy { Pause::None } else { Pause::Yield };
        }
        let mut quiet = waiter.quiet.extend(&self.core_sharing);
        if on_sockets
            && waiter.quiet.pauses >= YIELDS_ON_SOCKETS
            && self.core_sharing.is_oversubscribed()
        {
            quiet = quiet.max(QUIET_ON_SOCKETS);
        }
        if quiet < self.sleep_after && !is_busy && !waiter.has_napped {
            return Pause::Yield;
        }
        waiter.until = CROWDED_SPINS;
        Pause::Sleep(activity, quiet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_polls_end_a_spin_after_few() {
        let (policy, mut waiter) = (WaitPolicy::new(Preference::Latency), Waiter::default());
        let pauses = |_: &u16| {
            std::thread::sleep(SPIN / 8);
            policy.is_due(&mut waiter) && !policy.spins_on(&mut waiter, false)
        };
        assert_eq!((1..).find(pauses), Some(2 * FIRST_STRETCH));
    }
}
