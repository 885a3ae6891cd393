//! When small offers have waited long enough. It takes the time, and does no I/O.
//!
//! A program that is blocked can do nothing else, so it is helped at once. One that only looks may
//! be about to receive, and may as well look for ever, so it is helped slowly at first.

use std::time::Duration;

use tagwire_rendezvous::Unbuffered;

use crate::activity::Activity;

/// How long nothing moves before offers are buffered within the budget.
const BUFFER_AFTER: Duration = Duration::from_millis(1);
/// The same before a step, if the program sleeps in a wait or spins on a request.
const BLOCKED: Duration = Duration::from_millis(5);
/// The most that a poll takes on average when it spins.
const SPIN: Duration = Duration::from_micros(20);
/// The time and the polls before a step, if it probes or tests now and then.
const LOOKING: (Duration, u32) = (Duration::from_millis(500), 8);
/// The same if other messages move, while the unmatched ones get no fewer.
const BUSY: (Duration, u32) = (Duration::from_secs(2), 64);
/// How soon a step that found no memory is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// One poll while offers wait.
#[derive(Clone, Copy)]
pub(super) struct Look {
    pub now: Duration,
    pub activity: Activity,
    pub unbuffered: Unbuffered,
    pub by_program: bool,
}

pub(super) enum Due {
    Buffering,
    SmallStep,
    LargeStep,
}

/// A stretch of time, and the program's polls in it.
#[derive(Clone, Copy, Default)]
struct Stretch {
    since: Duration,
    polls: u32,
}

impl Stretch {
    fn has_lasted(self, now: Duration, (time, polls): (Duration, u32)) -> bool {
        now - self.since >= time && self.polls >= polls
    }
}

/// Since anything last happened.
#[derive(Default)]
struct Quiet {
    stretch: Stretch,
    activity: Activity,
    has_buffered: bool,
    has_slept: bool,
    /// No step is due before this time, since the last could not be taken.
    put_off: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Timer {
    quiet: Quiet,
    /// Since the unmatched messages were last fewer than before, and how they were then.
    stuck: Stretch,
    fewest: Option<Unbuffered>,
}

impl Timer {
    pub fn look(&mut self, look: Look, has_requests: impl FnOnce() -> bool) -> Option<Due> {
        let Look { now, activity, unbuffered, by_program } = look;
        let (fresh, Self { quiet, stuck, fewest }) = (Stretch { since: now, polls: 0 }, self);
        if activity != quiet.activity || fewest.is_none() {
            *quiet = Quiet { stretch: fresh, activity, ..Quiet::default() };
        }
        match fewest.as_mut().filter(|it| it.spell == unbuffered.spell) {
            Some(it) if it.held <= unbuffered.held && it.offers <= unbuffered.offers => {}
            Some(it) => {
                (it.held, it.offers) =
                    (it.held.min(unbuffered.held), it.offers.min(unbuffered.offers));
                *stuck = fresh;
            }
            None => (*fewest, *stuck) = (Some(unbuffered), fresh),
        }
        for stretch in [&mut quiet.stretch, stuck] {
            stretch.polls = stretch.polls.saturating_add(by_program.into());
        }
        let still = now - quiet.stretch.since;
        if still >= BUFFER_AFTER
            && !std::mem::replace(&mut quiet.has_buffered, true)
            && !unbuffered.is_full
        {
            return Some(Due::Buffering);
        }
        if !by_program || quiet.put_off.is_some_and(|until| now < until) {
            return None;
        }
        let spins = || still <= SPIN * quiet.stretch.polls && has_requests();
        if still >= BLOCKED && (quiet.has_slept || spins()) {
            return Some(Due::LargeStep);
        }
        let is_due = quiet.stretch.has_lasted(now, LOOKING) || stuck.has_lasted(now, BUSY);
        is_due.then_some(Due::SmallStep)
    }

    /// Follows a `look`, and says how soon the next is due.
    pub fn sleep(&mut self, now: Duration, by_program: bool) -> Duration {
        let quiet = &mut self.quiet;
        quiet.has_slept |= by_program;
        let next = match quiet.put_off {
            Some(Duration::MAX) => return Duration::MAX,
            _ if !quiet.has_buffered => quiet.stretch.since + BUFFER_AFTER,
            _ if !by_program => return Duration::MAX,
            until => until.unwrap_or(quiet.stretch.since + BLOCKED),
        };
        next.saturating_sub(now)
    }

    /// Follows a step that was taken.
    pub fn restart(&mut self) {
        self.fewest = None;
    }

    /// Follows a step that is never allowed. None is due until something happens.
    pub fn stop(&mut self, now: Duration) {
        self.stuck = Stretch { since: now, polls: 0 };
        self.quiet.put_off = Some(Duration::MAX);
    }

    /// Follows a step that found no memory. True if nothing has happened since the last such.
    pub fn put_off(&mut self, now: Duration) -> bool {
        self.stuck = Stretch { since: now, polls: 0 };
        self.quiet.put_off.replace(now + RETRY).is_some()
    }
}
