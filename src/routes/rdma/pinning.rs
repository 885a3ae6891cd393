//! How much memory may be pinned, and the cache that keeps it so.

use std::ops::Range;
use std::sync::OnceLock;

use tagwire_rendezvous::registration::{Cache, Change, Monitor, MonitorError, Watcher};
use tagwire_transports::rdma::device::verbs;
use tagwire_transports::rdma::pins::{COPIED_IF_UNCACHED, PinCache};

use crate::Settings;
use crate::report::warning::Warning;

/// The automatic pin budget where the memlock limit allows it.
const LARGEST_BUDGET: u64 = 4 << 30;

static REFUSAL: OnceLock<&MonitorError> = OnceLock::new();

pub(super) fn memlock_limit() -> u64 {
    verbs::memlock_limit().unwrap_or(u64::MAX)
}

/// The most bytes of user buffers to keep pinned. A quarter of the memlock limit leaves room for
/// the fixed buffers, and for a second rank where the limit is the user's.
pub(super) fn budget(settings: &Settings) -> usize {
    settings.pin_budget.unwrap_or_else(|| (memlock_limit() / 4).min(LARGEST_BUDGET) as usize)
}

pub(super) fn cache(budget: usize) -> Box<dyn PinCache> {
    Box::new(Cache::with_watcher(budget, Reporting::default()))
}

/// Why nothing can be cached, once a transfer has found that out.
pub(super) fn refusal() -> Option<&'static MonitorError> {
    REFUSAL.get().copied()
}

/// The monitor, with a warning the first time that it is missed.
#[derive(Default)]
struct Reporting(Monitor);

/// Passes on whether the monitor has agreed.
fn report(agreed: bool) -> bool {
    static UNCACHED: Warning = Warning::new();
    if !agreed && let Err(why) = Monitor::start() {
        REFUSAL.get_or_init(|| why);
        let mebibytes = COPIED_IF_UNCACHED >> 20;
        UNCACHED.give(format_args!("RDMA copies messages up to {mebibytes} MiB, and larger {why}"));
    }
    agreed
}

impl Watcher for Reporting {
    fn watch(&mut self, pages: Range<usize>) -> bool {
        report(self.0.watch(pages))
    }

    fn may_watch(&mut self, pages: &Range<usize>) -> bool {
        report(self.0.may_watch(pages))
    }

    fn next_change(&mut self) -> Option<Change> {
        self.0.next_change()
    }

    fn settle(&mut self) -> bool {
        self.0.settle()
    }
}
