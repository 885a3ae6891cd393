//! The optional thread that works while the application does not call: it makes progress, and it
//! reports stalls.
//!
//! While the application is calling, the thread only naps, so that no sender pays for waking it.
//! Once a nap has passed with no call, it sleeps until there is traffic.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Core, Shared, threads};
use crate::activity::Activity;
use crate::report::stall;
use crate::settings::Progress;
use crate::{Error, Result, Settings};

const NAP: Duration = Duration::from_micros(500);
/// Idle polls before it sleeps: enough to see the answer to what it has just sent.
const SPINS: u32 = 512;

pub(super) struct Background {
    thread: JoinHandle<()>,
    stop: Arc<AtomicBool>,
}

impl Background {
    /// Starts the thread, if the settings give it anything to do.
    pub fn start<C: Core>(shared: &Arc<Shared<C>>, settings: &Settings) -> Result<Option<Self>> {
        let (progress, cpu) = (settings.progress == Progress::Thread, settings.progress_cpu);
        let stall_timer = settings.stall_report.map(StallTimer::new);
        if !progress && stall_timer.is_none() {
            return Ok(None);
        }
        let stop = Arc::new(AtomicBool::new(false));
        let worker = Worker { shared: shared.clone(), stop: stop.clone(), progress, stall_timer };
        let thread = threads::spawn(cpu, move || worker.run())?.map_err(|error| {
            Error::Open(format!("no background thread: {}", threads::explain_failure(&error)))
        })?;
        Ok(Some(Self { thread, stop }))
    }

    pub fn stop<C: Core>(self, shared: &Shared<C>) {
        self.stop.store(true, Relaxed);
        shared.locked((|inner: &mut super::Inner<C>| inner.sleepers.wake_all(),));
        self.thread.thread().unpark();
        // A panic there has shut the engine down, which later calls report.
        let _ = self.thread.join();
    }
}

struct Worker<C> {
    shared: Arc<Shared<C>>,
    stop: Arc<AtomicBool>,
    progress: bool,
    stall_timer: Option<StallTimer>,
}

impl<C: Core> Worker<C> {
    fn run(mut self) {
        self.shared.lock.be_background();
        crate::engine::never_waits();
        let longest =
            self.stall_timer.as_ref().map_or(Duration::MAX, |stall_timer| stall_timer.after / 4);
        let (mut calls, mut idle, mut woken) = (0, 0, false);
        loop {
            let (mut called, mut wait_set, mut stalled, mut ended) = (false, None, None, false);
            self.shared.locked((|inner: &mut super::Inner<C>| {
                let engine = inner.core.engine();
                // Read under the lock, so that `stop` either is seen or finds this thread asleep.
                ended = self.stop.load(Relaxed) || !engine.is_open();
                if ended {
                    return;
                }
                called = std::mem::replace(&mut calls, inner.calls) != inner.calls;
                if let Some(stall_timer) = &mut self.stall_timer
                    && let Some(quiet) =
                        stall_timer.check(engine.activity(), called || inner.sleepers.any())
                {
                    stalled = stall::write(&engine.queues_snapshot(), quiet);
                }
                if self.progress {
                    let seen = engine.activity();
                    engine.progress();
                    idle = if engine.activity() == seen { idle + 1 } else { 0 };
                    // Calls from before the traffic that woke it say nothing of the present.
                    called &= !(woken && idle == 0);
                    if !called && idle >= SPINS {
                        wait_set = inner.sleepers.begin_sleep(engine, seen, true);
                    }
                }
            },));
            if ended {
                return;
            }
            if let Some(text) = stalled {
                let _ = std::io::stderr().write_all(text.as_bytes());
            }
            woken = wait_set.is_some();
            match wait_set {
                Some(wait_set) => self.shared.sleep_on(wait_set, longest),
                None if !self.progress => thread::park_timeout(longest),
                None if called => thread::park_timeout(NAP),
                None => continue,
            }
            idle = SPINS;
        }
    }
}

/// Notices that the application has been waiting for long while nothing happened.
struct StallTimer {
    after: Duration,
    activity: Activity,
    since: Instant,
    /// When the application was last seen to call, or to sleep in a call.
    waited: Instant,
    reported: bool,
}

impl StallTimer {
    fn new(after: Duration) -> Self {
        let now = Instant::now();
        Self { after, activity: Activity::default(), since: now, waited: now, reported: false }
    }

    /// How long the stall has lasted, once for each stall.
    fn check(&mut self, activity: Activity, waiting: bool) -> Option<Duration> {
        let now = Instant::now();
        if activity != self.activity {
            (self.activity, self.since, self.reported) = (activity, now, false);
        }
        // An application that computes is not stalled, whatever it has posted.
        if now - self.waited > self.after / 2 {
            self.since = now;
        }
        if waiting {
            self.waited = now;
        }
        let quiet = now - self.since;
        (quiet >= self.after && !std::mem::replace(&mut self.reported, true)).then_some(quiet)
    }
}
