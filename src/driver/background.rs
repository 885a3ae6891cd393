//! The optional thread that works while the application does not call: it makes progress and
//! answers questions, or it reports stalls, or both.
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
use crate::report::stall::Stalls;
use crate::settings::Progress;
use crate::{Error, Result, Settings};

const NAP: Duration = Duration::from_micros(500);
/// Idle polls before it sleeps: enough to see the answer to what it has just sent.
const SPINS: u32 = 512;
/// How often it looks for an asker while it does not sleep on the listener.
const LISTEN_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Background {
    thread: JoinHandle<()>,
    stop: Arc<AtomicBool>,
    answers: bool,
}

impl Background {
    /// Starts the thread, if the settings give it anything to do.
    pub fn start<C: Core>(shared: &Arc<Shared<C>>, settings: &Settings) -> Result<Option<Self>> {
        let (progress, cpu) = (settings.progress == Progress::Thread, settings.progress_cpu);
        let stalls = settings.stall_report.map(Stalls::new);
        if !progress && stalls.is_none() {
            return Ok(None);
        }
        let stop = Arc::new(AtomicBool::new(false));
        let worker = Worker { shared: shared.clone(), stop: stop.clone(), progress, stalls };
        let thread = threads::spawn(cpu, move || worker.run())?.map_err(|error| {
            Error::Open(format!("no background thread: {}", threads::explain_failure(&error)))
        })?;
        Ok(Some(Self { thread, stop, answers: progress }))
    }

    pub fn answers(&self) -> bool {
        self.answers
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
    stalls: Option<Stalls>,
}

impl<C: Core> Worker<C> {
    fn run(mut self) {
        self.shared.lock.be_background();
        crate::engine::never_waits();
        let longest = self.stalls.as_ref().map_or(Duration::MAX, Stalls::interval);
        let (mut listened, mut is_asked) = (Instant::now(), false);
        let (mut calls, mut idle, mut woken) = (0, 0, false);
        loop {
            if self.progress && (is_asked || woken || listened.elapsed() >= LISTEN_INTERVAL) {
                let may_be_asked =
                    std::mem::take(&mut is_asked) || listened.elapsed() >= LISTEN_INTERVAL;
                listened = if may_be_asked { Instant::now() } else { listened };
                self.shared.questions.serve(may_be_asked, &mut |action| {
                    self.shared.locked((|inner: &mut super::Inner<C>| inner.visit(action),));
                });
            }
            let (mut called, mut wait_set, mut stalled, mut ended) = (false, None, None, false);
            self.shared.locked((|inner: &mut super::Inner<C>| {
                let engine = inner.core.engine();
                // Read under the lock, so that `stop` either is seen or finds this thread asleep.
                ended = self.stop.load(Relaxed) || !engine.is_open();
                if ended {
                    return;
                }
                called = std::mem::replace(&mut calls, inner.calls) != inner.calls;
                if called {
                    engine.note_call();
                }
                if let Some(stalls) = &mut self.stalls
                    && stalls.is_due(Instant::now(), || engine.moves())
                {
                    stalled = stalls.take(engine.answer(&[]));
                    inner.sleepers.wake_all();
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
                Some(wait_set) => is_asked = self.shared.sleep_on(wait_set, longest),
                None if !self.progress => thread::park_timeout(longest),
                None if called => thread::park_timeout(NAP),
                None => continue,
            }
            idle = SPINS;
        }
    }
}
