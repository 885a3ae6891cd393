//! Which ranks to poll next, and the passing of simulated time.
//!
//! A rank is polled only if the fabric has given it something or one of its timers is due, so a
//! tick costs what happens in it, whatever the size of the job.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use tagwire::raw::rdma::device::sim::Fabric;

/// Simulated time in which nothing completes, after which a job counts as stalled.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The least time between two visits to a rank. In a large job each visit finds the processor's
/// caches cold, so it had better find a few packets too.
const TICK: Duration = Duration::from_micros(4);

pub struct Schedule {
    fabric: Fabric,
    timers: BinaryHeap<Reverse<(Duration, u32)>>,
    /// By rank: its one entry in `timers` that counts.
    armed: Vec<Duration>,
    /// The ranks for the next tick.
    ready: Vec<u32>,
    last_progress: Duration,
}

impl Schedule {
    /// Every rank is ready at first.
    pub fn new(fabric: &Fabric, ranks: u32) -> Self {
        Self {
            fabric: fabric.clone(),
            timers: BinaryHeap::new(),
            armed: vec![Duration::MAX; ranks as usize],
            ready: (0..ranks).collect(),
            last_progress: fabric.now(),
        }
    }

    pub fn note_progress(&mut self) {
        self.last_progress = self.fabric.now();
    }

    /// Has a rank polled at this time at the latest; with zero, in the next tick.
    pub fn wake(&mut self, rank: u32, at: Duration) {
        if at.is_zero() {
            self.ready.push(rank);
        } else if at < self.armed[rank as usize] {
            self.armed[rank as usize] = at;
            self.timers.push(Reverse((at, rank)));
        }
    }

    /// Lets time pass, and gives the ranks to poll; `None` if the job has stalled.
    pub fn tick(&mut self) -> Option<Vec<u32>> {
        let now = self.fabric.now();
        let waited = now - self.last_progress;
        if waited >= PATIENCE {
            return None;
        }
        self.ready.extend(self.fabric.take_woken().iter().map(|rank| rank.0));
        let timer = self.timers.peek().map(|Reverse((at, _))| *at);
        let next = [(!self.ready.is_empty()).then_some(now), timer, self.fabric.next_event()];
        let next = next.into_iter().flatten().min().unwrap_or(Duration::MAX).saturating_sub(now);
        // Ticks lengthen while nothing completes, so that ranks which spin soon run out of time.
        self.fabric.advance(next.clamp(TICK.max(waited / 1024), PATIENCE));

        let now = self.fabric.now();
        while let Some(&Reverse((at, rank))) = self.timers.peek().filter(|it| it.0.0 <= now) {
            self.timers.pop();
            if self.armed[rank as usize] == at {
                self.armed[rank as usize] = Duration::MAX;
                self.ready.push(rank);
            }
        }
        self.ready.extend(self.fabric.take_woken().iter().map(|rank| rank.0));
        self.ready.sort_unstable();
        self.ready.dedup();
        Some(std::mem::take(&mut self.ready))
    }
}
