//! Giving way for a caller that only ever polls, and does not say whether it waits or tests.
//!
//! It counts as waiting while its polls find nothing and come back to back. That may be wrong, and it
//! may poll other things too, which would not end a sleep. So it yields now and then, and sleeps only
//! beside a thread that computes on its core, to which a yield would lose a whole time slice.

use std::time::{Duration, Instant};

use super::waiter::SPIN;
use super::{Core, Driver};
use crate::activity::Activity;

/// Polls that are further apart than this, on average, have the program's work between them.
const BACK_TO_BACK: Duration = Duration::from_micros(1);
const BACK_TO_BACK_ON_SOCKETS: Duration = Duration::from_micros(4);
/// The same for the time that `tagwire why` shows as waiting, where a wrong guess costs nothing.
const NO_WORK_BETWEEN: Duration = Duration::from_micros(10);
/// Polls between looks at the clock, and so between yields or sleeps.
const STRETCH: u32 = 128;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// How many polls a caller is kept for its answer: a few microseconds' worth.
const LINGERING: u32 = 512;
/// After lingering in vain, it skips twice as many chances as last time, up to this.
const MOST_SKIPPED: u8 = 64;

/// What is known of one caller's polls.
#[derive(Default)]
pub struct Poller {
    /// The polls since the last look, and how many make the next one due.
    polls: u32,
    until: u32,
    /// The engine at that look, and when it ended.
    seen: Option<(Activity, Instant)>,
    waited: Duration,
    /// A receive has been started since the last poll that gave nothing.
    expects: bool,
    /// The chances to linger that are still to be skipped, and how many those were at first.
    skips: u8,
    skipped: u8,
}

impl Poller {
    /// Follows the start of a receive.
    #[inline(always)]
    pub fn expect(&mut self) {
        self.expects = true;
    }
}

impl<C: Core> Driver<C> {
    /// Follows a poll that gave nothing, and says whether something has happened after all. The
    /// first one after a receive's start goes on for a moment, as long as that has been paying off:
    /// an answer often comes sooner than the caller's own loop, which may yield, would come back.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn linger(&self, poller: &mut Poller) -> bool {
        // SAFETY: the caller's promise is passed on.
        std::mem::take(&mut poller.expects) && unsafe { self.keep_polling(poller) }
    }

    /// # Safety
    /// See [`Driver`].
    #[inline(never)]
    unsafe fn keep_polling(&self, poller: &mut Poller) -> bool {
        if poller.skips > 0 || self.policy.core_sharing.is_oversubscribed() {
            poller.skips = poller.skips.saturating_sub(1);
            return false;
        }
        // SAFETY: the caller's promise is passed on.
        let has_come = unsafe {
            self.with(|core| {
                let engine = core.engine();
                let is_cheap = engine.is_open() && !engine.uses_sockets();
                is_cheap && (0..LINGERING).any(|_| engine.progress_inline())
            })
        };
        poller.skipped = if has_come { 0 } else { (2 * poller.skipped).clamp(1, MOST_SKIPPED) };
        poller.skips = poller.skipped;
        has_come
    }

    /// Follows a poll that gave its caller nothing.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn polled_in_vain(&self, poller: &mut Poller) {
        poller.polls += 1;
        if poller.polls >= poller.until {
            // SAFETY: the caller's promise is passed on.
            unsafe { self.give_way(poller) };
        }
    }

    /// # Safety
    /// See [`Driver`].
    #[inline(never)]
    unsafe fn give_way(&self, poller: &mut Poller) {
        let core_sharing = &self.policy.core_sharing;
        // SAFETY: the caller's promise is passed on.
        let (activity, on_sockets) =
            unsafe { self.with(|it| (it.engine().activity(), it.engine().uses_sockets())) };
        let mut now = Instant::now();
        let longest = if on_sockets { BACK_TO_BACK_ON_SOCKETS } else { BACK_TO_BACK };
        let stretch = poller.seen.filter(|it| it.0 == activity).map(|it| now - it.1);
        let stretch = stretch.filter(|&it| it <= longest * poller.polls);
        poller.waited = stretch.map_or(Duration::ZERO, |it| poller.waited + it);
        let is_crowded = core_sharing.is_oversubscribed();
        let is_due = stretch.is_some() && (is_crowded || poller.waited >= SPIN);
        let pause = || match is_due {
            // SAFETY: the caller's promise is passed on.
            true if core_sharing.has_busy_thread() || self.policy.spares_cpu() => unsafe {
                self.sleep(activity, false, LONGEST_SLEEP, false);
            },
            true => core_sharing.yield_until(None),
            false => {}
        };
        let is_asked = self.is_asked();
        match is_asked {
            // SAFETY: the caller's promise is passed on.
            true => unsafe { self.declare_polling(NO_WORK_BETWEEN * (poller.polls + 1), pause) },
            false => pause(),
        }
        if is_due || is_asked {
            now = Instant::now();
        }
        poller.seen = Some((activity, now));
        (poller.polls, poller.until) = (0, if is_crowded { 1 } else { STRETCH });
    }
}
