//! When the helper thread wakes.
//!
//! While the program keeps calling, it looks twice in a period, a moment apart: no call between the
//! two means that the program is away. The period is short after help that was of use, and doubles.
//! Peers may wake it too, until that has been of no use several times over.

use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_millis(32);
/// How long peers cannot wake it once its patience is used up.
const REST: Duration = Duration::from_millis(64);
const PATIENCE: u8 = 8;
/// After an absence this long it has no timer, and the program's next call wakes it.
const DEEP_AFTER: Duration = Duration::from_millis(250);
/// Help is of use if the program stays away for this long after it begins.
pub(super) const USEFUL_ABSENCE: Duration = Duration::from_micros(500);

pub(super) struct Timing {
    period: Duration,
    is_second_look: bool,
    patience: u8,
}

impl Timing {
    pub fn new() -> Self {
        Self { period: LONGEST_PERIOD, is_second_look: false, patience: PATIENCE }
    }

    /// Takes the verdict on a wake-up.
    pub fn judge(&mut self, was_useful: bool) {
        match was_useful {
            true => (self.period, self.patience) = (MOMENT, PATIENCE),
            false => self.patience = self.patience.saturating_sub(1),
        }
    }

    /// Whether peers may wake it.
    pub fn is_patient(&self) -> bool {
        self.patience > 0
    }

    /// How long to sleep after finding that the program calls, and whether peers may end that.
    pub fn after_calls(&mut self) -> (Duration, bool) {
        if !self.is_patient() {
            (self.patience, self.period, self.is_second_look) = (1, LONGEST_PERIOD, false);
            return (REST, false);
        }
        self.is_second_look = !self.is_second_look;
        if !self.is_second_look {
            self.period = (self.period * 2).min(LONGEST_PERIOD);
        }
        (if self.is_second_look { MOMENT } else { self.period }, true)
    }

    /// How long to sleep at most, when the program has been away for so long.
    pub fn after_absence(&mut self, absence: Duration) -> Option<Duration> {
        self.is_second_look = false;
        (absence < DEEP_AFTER).then(|| self.period.max(absence / 2).min(LONGEST_PERIOD))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In ten seconds of calls, after help that was of use.
    fn wake_ups(peers_wake_it: bool) -> u32 {
        let (mut timing, mut time, mut count) = (Timing::new(), Duration::ZERO, 0);
        timing.judge(true);
        while time < Duration::from_secs(10) {
            match timing.after_calls() {
                // One begins a needless visit, and the next finds that out.
                (_, true) if peers_wake_it => {
                    timing.judge(false);
                    count += 1;
                }
                (sleep, _) => time += sleep,
            }
            count += 1;
        }
        count
    }

    #[test]
    fn program_that_keeps_calling_costs_under_a_hundred_wake_ups_a_second() {
        assert!((300..1000).contains(&wake_ups(false)), "{}", wake_ups(false));
        assert!((300..1000).contains(&wake_ups(true)), "{}", wake_ups(true));
    }

    #[test]
    fn long_absence_needs_no_timer() {
        assert!(Timing::new().after_absence(DEEP_AFTER / 2).is_some());
        assert!(Timing::new().after_absence(DEEP_AFTER).is_none());
    }
}
