//! Watches this process's memory through `userfaultfd`.
//!
//! One thread per process reads the kernel's events into a [`Log`], and each cache's [`Monitor`]
//! follows that log at its own pace. A thread that unmaps watched memory sleeps until its event is
//! read, perhaps holding the allocator's lock or a cache's. So the reading thread takes no lock and
//! never allocates, frees or deregisters. It never ends either: a forked child keeps the descriptor
//! open, and an unmap would then sleep for ever.

mod log;
mod maps;
mod process;
mod refusals;
mod uffd;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use tagwire_transports::shortage;

use self::log::{Cursor, Log};
use self::maps::Maps;
use self::process::{Instance, PerProcess};
use self::refusals::Refusals;
use self::uffd::Userfaultfd;
use super::{Change, Watcher};

/// How often a hit yields to another thread's unmap before it registers afresh instead.
const SETTLE_TRIES: usize = 16;

static SHARED: PerProcess<Result<Arc<Shared>, MonitorError>> = PerProcess::new();

/// Why this process's memory cannot be watched.
#[derive(Debug, thiserror::Error)]
#[error("buffers are registered anew for each transfer, because {what} ({cause}); {remedy}")]
pub struct MonitorError {
    what: &'static str,
    cause: io::Error,
    remedy: &'static str,
}

impl MonitorError {
    fn of(what: &'static str, remedy: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { what, remedy: shortage(&cause).unwrap_or(remedy), cause }
    }
}

#[derive(Debug)]
struct Shared {
    uffd: Userfaultfd,
    maps: Maps,
    log: Log,
    reading: AtomicBool,
}

impl Shared {
    fn start() -> Result<Arc<Self>, MonitorError> {
        let uffd = Userfaultfd::open().map_err(MonitorError::of(
            "userfaultfd is unavailable",
            "it takes Linux 5.15 or later, and a seccomp profile that allows the call",
        ))?;
        let maps = Maps::open()
            .map_err(MonitorError::of("/proc/self/maps is unreadable", "mount /proc"))?;
        let shared = Arc::new(Self { uffd, maps, log: Log::new(), reading: false.into() });

        let reader = Arc::clone(&shared);
        process::spawn_for_good("tagwire-unmaps", move || reader.read_events()).map_err(
            MonitorError::of("no thread could be started", "check `ulimit -u` and `ulimit -v`"),
        )?;
        // A thread allocates as it starts, so nothing may be watched until it is past that.
        while !shared.reading.load(SeqCst) {
            thread::yield_now();
        }
        Ok(shared)
    }

    fn watch(&self, pages: Range<usize>) -> bool {
        let Ok(Some(mappings)) = self.maps.anonymous_around(&pages) else { return false };
        // Watching a part of a mapping splits it, and the application's `mremap` of the whole would
        // then fail. The part is for when another thread has just replaced some of the rest.
        self.uffd.watch(mappings).or_else(|_| self.uffd.watch(pages)).is_ok()
    }

    fn read_events(&self) {
        self.reading.store(true, SeqCst);
        // Only a descriptor closed behind our back ends this. `settle` then fails, so nothing hits.
        while self.uffd.wait().is_ok() && self.log.record(|| self.uffd.read()).is_ok() {}
        self.reading.store(false, SeqCst);
    }
}

/// The [`Watcher`] of a real process. All of them share one thread and two descriptors, which are
/// set up when the first is asked to watch.
#[derive(Debug, Default)]
pub struct Monitor {
    subscription: Option<Subscription>,
    refusals: Refusals,
}

#[derive(Debug)]
struct Subscription {
    instance: Instance<Result<Arc<Shared>, MonitorError>>,
    cursor: Cursor,
}

impl Monitor {
    /// Sets up now what the first watch would, to learn whether this host allows it.
    pub fn start() -> Result<(), &'static MonitorError> {
        static NO_PAGE: OnceLock<MonitorError> = OnceLock::new();
        match SHARED.get_or_init(Shared::start) {
            Ok(instance) => instance.value().as_ref().map(|_| ()),
            Err(cause) => Err(NO_PAGE.get_or_init(|| {
                MonitorError::of("forks cannot be noticed", "allow MADV_WIPEONFORK")(cause)
            })),
        }
    }

    /// The process's shared state, if it is ours and not a parent's.
    fn shared(&self) -> Option<&'static Shared> {
        let instance = &self.subscription.as_ref()?.instance;
        instance.value().as_deref().ok().filter(|_| !instance.is_inherited())
    }

    fn subscribe(&mut self) -> Option<&'static Shared> {
        if self.subscription.is_none() {
            self.subscription = SHARED.get_or_init(Shared::start).ok().map(|instance| {
                let cursor = instance.value().as_ref().map(|shared| shared.log.end());
                Subscription { cursor: cursor.unwrap_or_default(), instance }
            });
        }
        self.shared()
    }
}

impl Watcher for Monitor {
    fn watch(&mut self, pages: Range<usize>) -> bool {
        let is_watched = self.subscribe().is_some_and(|shared| shared.watch(pages.clone()));
        if !is_watched {
            self.refusals.add(pages);
        }
        is_watched
    }

    fn may_watch(&mut self, pages: &Range<usize>) -> bool {
        self.subscribe().is_some() && !self.refusals.predict(pages)
    }

    fn next_change(&mut self) -> Option<Change> {
        let Subscription { instance, cursor } = self.subscription.as_mut()?;
        if instance.is_inherited() {
            self.subscription = None;
            return Some(Change::Forked);
        }
        instance.value().as_ref().ok()?.log.next(cursor)
    }

    /// The kernel frees an address before it reports the unmap, so another thread could map it and
    /// send from it first. Each hit therefore asks whether a change is under way.
    fn settle(&mut self) -> bool {
        let Some(shared) = self.shared() else { return false };
        for _ in 0..SETTLE_TRIES {
            match shared.uffd.change_under_way() {
                Ok(false) => return shared.reading.load(SeqCst),
                Ok(true) => thread::yield_now(),
                Err(_) => break,
            }
        }
        false
    }
}
