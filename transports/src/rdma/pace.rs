//! Spares most polls the clock, and the search for slow work that follows it.
//!
//! While polls come in quick succession, ever more of them pass between two looks. When they are
//! far apart, or something is under way, each one looks.

use crate::reliable::Nanos;

/// The most polls between two looks.
const LONGEST_STRIDE: u8 = 63;
/// The same while a timer runs that a peer waits for.
const TIMED_STRIDE: u8 = 31;
/// The stride grows while looks are no further apart than this.
const QUICK: Nanos = 250_000;

/// Counts polls, and says which of them have to look. The first one does.
#[derive(Default)]
pub struct Pace {
    left: u8,
    stride: u8,
    looked_at: Nanos,
    /// Quick polls may be followed by very slow ones, so each has to look.
    never_rests: bool,
}

impl Pace {
    pub fn new(polls_may_be_rare: bool) -> Self {
        Self { never_rests: polls_may_be_rare, ..Self::default() }
    }

    /// Whether the next poll has to look. If not, it calls `pass`.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.left == 0
    }

    #[inline(always)]
    pub fn pass(&mut self) {
        self.left -= 1;
    }

    /// Has every poll look, until `rest`.
    #[inline(always)]
    pub fn hasten(&mut self) {
        self.left = 0;
    }

    /// Follows a look that left nothing under way.
    #[inline]
    pub fn rest(&mut self, now: Nanos, has_timer: bool) {
        let longest = if has_timer { TIMED_STRIDE } else { LONGEST_STRIDE };
        let is_quick = now - std::mem::replace(&mut self.looked_at, now) <= QUICK;
        self.stride =
            if is_quick && !self.never_rests { (2 * self.stride + 1).min(longest) } else { 0 };
        self.left = self.stride;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of so many polls look, at these intervals from `*now`.
    fn looks(pace: &mut Pace, now: &mut Nanos, polls: u32, interval: Nanos) -> usize {
        let poll = |_: &u32| {
            *now += interval;
            let looks = pace.is_due();
            if looks {
                pace.rest(*now, false)
            } else {
                pace.pass()
            }
            looks
        };
        (0..polls).filter(poll).count()
    }

    #[test]
    fn quick_polls_seldom_look_and_slow_ones_always_do() {
        let (mut pace, mut now) = (Pace::default(), 0);
        assert!((100..=110).contains(&looks(&mut pace, &mut now, 6400, 100)));
        assert!(looks(&mut pace, &mut now, 64, 1_000_000) > 0);
        assert_eq!(looks(&mut pace, &mut now, 100, 1_000_000), 100);
        assert_eq!(looks(&mut Pace::new(true), &mut now, 6400, 100), 6400);
    }
}
