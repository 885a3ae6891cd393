//! When to look for quiet peers and probe them, so that one that dies is found even when nothing is
//! being sent to it.
//!
//! A round goes through the table a few peers at a time, so it keeps nothing for any of them.

use super::Nanos;
use super::peers::Slot;

/// The most peers looked at in one poll.
const BATCH: u32 = 16;

#[derive(Default)]
pub struct Rounds {
    next: u32,
    /// When the latest round began, and the one before it.
    pub began: [Nanos; 2],
    /// When `advance` should next be called.
    pub due: Nanos,
}

impl Rounds {
    /// The next few of `count` peers. Rounds are an eighth of the patience apart, or `longest`.
    pub fn advance(
        &mut self,
        count: u32,
        now: Nanos,
        patience: Nanos,
        longest: Nanos,
    ) -> impl Iterator<Item = Slot> + use<> {
        if self.next == 0 {
            self.began = [now, self.began[0]];
        }
        let batch = self.next..count.min(self.next + BATCH);
        self.next = batch.end;
        if self.next == count {
            (self.next, self.due) = (0, self.began[0] + (patience / 8).min(longest));
        }
        batch.map(Slot)
    }

    /// Whether no round is under way.
    pub fn is_between(&self) -> bool {
        self.next == 0
    }
}
