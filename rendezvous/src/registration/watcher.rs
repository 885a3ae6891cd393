//! How a cache learns that memory has lost its pages.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};

/// Something that happened to watched memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// These addresses were unmapped, moved or emptied.
    Gone(Range<usize>),
    /// Changes were missed, so no registration can be trusted.
    Unknown,
    /// This is a forked child. Every registration is the parent's, and not ours to use or to end.
    Forked,
}

/// A source of [`Change`]s for one cache.
pub trait Watcher: Send {
    /// Reports changes to these whole pages from now on, or returns false if it cannot.
    fn watch(&mut self, pages: Range<usize>) -> bool;

    /// False if `watch` is likely to fail. It takes no system call, except to set up.
    fn may_watch(&mut self, _pages: &Range<usize>) -> bool {
        true
    }

    /// The next change. It covers at least every call that changed memory and has returned.
    fn next_change(&mut self) -> Option<Change>;

    /// True if `next_change` now also covers the calls that other threads are still in.
    fn settle(&mut self) -> bool;
}

/// A watcher that knows only what its [`Notifier`] is told. It takes no thread or descriptor, and
/// a cache over it is deterministic.
#[derive(Debug)]
pub struct ManualWatcher(Receiver<Change>);

/// Tells a [`ManualWatcher`] of changes.
#[derive(Clone, Debug)]
pub struct Notifier(Sender<Change>);

impl ManualWatcher {
    /// A watcher and its notifier, which may be dropped if memory never changes.
    pub fn new() -> (Self, Notifier) {
        let (sender, receiver) = mpsc::channel();
        (Self(receiver), Notifier(sender))
    }
}

impl Notifier {
    /// Queues a change for the cache's next call.
    pub fn notify(&self, change: Change) {
        // A cache that is gone has nothing to invalidate.
        let _ = self.0.send(change);
    }
}

impl Watcher for ManualWatcher {
    fn watch(&mut self, _pages: Range<usize>) -> bool {
        true
    }

    fn next_change(&mut self) -> Option<Change> {
        self.0.try_recv().ok()
    }

    fn settle(&mut self) -> bool {
        true
    }
}
