//! What a waiting thread does between polls: it spins, then yields, then sleeps.
//!
//! Spinning is skipped while the core is crowded, that is, while yields really switch to another
//! thread: whoever is waited for may be that thread.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};

use crate::engine::Activity;
use crate::settings::Preference;

/// Polls before a yield: some tens of microseconds, which covers most round trips.
const SPINS: u32 = 2048;
/// Polls between later yields, and before the first one when CPU time is to be saved.
const BETWEEN_YIELDS: u32 = 32;
/// The same on a crowded core.
const CROWDED_SPINS: u32 = 1;
const UNTIMED_YIELDS: u32 = 16;
const YIELDS_PER_SAMPLE: u32 = 64;

/// One wait's state. All zeros is a new one.
#[derive(Default)]
#[repr(C)]
pub struct Waiter {
    polls: u32,
    /// Polls until the next pause, or zero before the first.
    until: u32,
    seen: Activity,
    /// Yields since the engine was last seen to change.
    yields: u32,
    /// When those reached `UNTIMED_YIELDS`, in microseconds of the driver's life.
    since: u64,
}

/// What to do after a run of polls.
pub(super) enum Pause {
    None,
    Yield,
    /// Unless the engine has changed from this state, which it has been in for so long.
    Sleep(Activity, Duration),
}

/// How one endpoint's threads wait.
pub(super) struct Policy {
    crowded: AtomicBool,
    spins: u32,
    /// How long an engine is quiet before its waiters sleep.
    patience: Duration,
    epoch: Instant,
}

impl Policy {
    pub fn new(preference: Preference) -> Self {
        let (spins, patience) = match preference {
            // A wake-up takes about a hundredth of this.
            Preference::Latency => (SPINS, Duration::from_millis(5)),
            Preference::Cpu => (BETWEEN_YIELDS, Duration::from_micros(20)),
        };
        Self { crowded: false.into(), spins, patience, epoch: Instant::now() }
    }

    #[inline(always)]
    fn unless_crowded(&self, polls: u32) -> u32 {
        if self.crowded.load(Relaxed) { CROWDED_SPINS } else { polls }
    }

    /// Counts a poll, and says whether `pause` is due.
    #[inline(always)]
    pub fn is_due(&self, waiter: &mut Waiter) -> bool {
        waiter.polls += 1;
        waiter.polls
            >= self.unless_crowded(if waiter.until == 0 { self.spins } else { waiter.until })
    }

    /// Decides on a pause. With `others`, a change may be another thread's, and no reason to spin.
    pub fn pause(&self, waiter: &mut Waiter, activity: Activity, others: bool) -> Pause {
        let first = waiter.until == 0;
        (waiter.polls, waiter.until) = (0, BETWEEN_YIELDS);
        if first || activity != waiter.seen {
            (waiter.seen, waiter.yields) = (activity, 0);
            return if first || others { Pause::Yield } else { Pause::None };
        }
        // Most waits on a crowded core end within a few yields, and never pay for the clock.
        waiter.yields = waiter.yields.saturating_add(1);
        if waiter.yields < UNTIMED_YIELDS {
            return Pause::Yield;
        }
        let now = self.epoch.elapsed().as_micros() as u64;
        if waiter.yields == UNTIMED_YIELDS {
            waiter.since = now;
        }
        let quiet = Duration::from_micros(now - waiter.since);
        if quiet < self.patience {
            return Pause::Yield;
        }
        waiter.until = CROWDED_SPINS;
        Pause::Sleep(activity, quiet)
    }

    /// Yields, and now and then asks the kernel whether yields have been switching threads. One
    /// switch is enough: a wrong guess that way lasts only to the next sample, which comes soon.
    pub fn yield_now(&self) {
        thread_local! {
            /// Yields since the last sample, and the count of switches at that.
            static SAMPLE: Cell<(u32, i64)> = const { Cell::new((0, 0)) };
        }
        std::thread::yield_now();
        let (yields, before) = SAMPLE.get();
        if yields + 1 < YIELDS_PER_SAMPLE {
            return SAMPLE.set((yields + 1, before));
        }
        let usage = getrusage(UsageWho::RUSAGE_THREAD);
        let switches = usage.map_or(before, |usage| usage.involuntary_context_switches());
        self.crowded.store(switches != before, Relaxed);
        SAMPLE.set((0, switches));
    }
}

// The C header declares as much.
const _: () = assert!(size_of::<Waiter>() == 32);
