//! How an endpoint closes, and leaves its peers on a network that loses packets: UD or UDP.
//!
//! No acknowledgement is awaited for ever. Once a peer has all our frames it is told that we are
//! leaving, and from then on takes a short silence for our close. So it ends cleanly even if our
//! last acknowledgement and every copy of our goodbye are lost.

use std::collections::VecDeque;

use super::peers::Slot;
use super::{NEVER, Nanos};

/// How long a peer that is leaving may be silent.
pub const LEAVING_PATIENCE: Nanos = 2_000_000_000;
/// How long we wait for peers to acknowledge that we are leaving. They may not be polling.
pub const LINGER: Nanos = 20_000_000;
/// How often the goodbye is sent, which nothing acknowledges.
pub const GOODBYE_COPIES: usize = 3;
/// The most peers of each kind that one step looks at, and the longest sleep between such steps.
const BATCH: usize = 16;
const STEP_INTERVAL: Nanos = 1_000_000;

/// How far a close has come with one peer.
pub enum Standing {
    /// It may lack frames.
    Undelivered,
    /// It has them all, and has just been told that we are leaving.
    Told,
    Unacknowledged,
    /// It has acknowledged that, or is lost.
    Done,
}

/// The peers that a close waits for.
#[derive(Default)]
pub struct Departure {
    linger_until: Nanos,
    stepped_at: Nanos,
    undelivered: VecDeque<Slot>,
    unacknowledged: VecDeque<Slot>,
}

impl Departure {
    /// Looks at a few of them.
    pub fn step(&mut self, now: Nanos, mut look: impl FnMut(Slot) -> Standing) {
        self.stepped_at = now;
        for _ in 0..BATCH {
            let next = [self.undelivered.pop_front(), self.unacknowledged.pop_front()];
            next.into_iter().flatten().for_each(|slot| self.note(slot, look(slot)));
        }
    }

    /// Looks at every peer. It follows a step after which all `is_over`: the first, and any other if
    /// something was sent meanwhile.
    pub fn review(&mut self, peers: u32, mut look: impl FnMut(Slot) -> Standing) {
        self.unacknowledged.clear();
        (0..peers).map(Slot).for_each(|slot| self.note(slot, look(slot)));
    }

    fn note(&mut self, slot: Slot, standing: Standing) {
        match standing {
            Standing::Undelivered => self.undelivered.push_back(slot),
            Standing::Told => {
                self.linger_until = self.stepped_at + LINGER;
                self.unacknowledged.push_back(slot);
            }
            Standing::Unacknowledged => self.unacknowledged.push_back(slot),
            Standing::Done => {}
        }
    }

    /// As of the last step.
    pub fn is_over(&self) -> bool {
        self.undelivered.is_empty()
            && (self.unacknowledged.is_empty() || self.stepped_at >= self.linger_until)
    }

    /// When the next step is worth taking, if no packet comes.
    pub fn deadline(&self) -> Nanos {
        if self.undelivered.len().max(self.unacknowledged.len()) > BATCH {
            self.stepped_at + STEP_INTERVAL
        } else if self.linger_until > self.stepped_at {
            self.linger_until
        } else {
            NEVER
        }
    }
}
