//! The helper thread, which moves messages while the program is away.
//!
//! It borrows the engine ([`handover`]) when its timer finds no calls ([`timing`]), or when a peer on
//! this host has waited and rings its bell. It keeps the loan until the program's next call, but
//! holds the lock for one poll at a time. It runs no callback and takes no completion.

mod timing;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tagwire_transports::shm::Bell;

use self::timing::{Timing, USEFUL_ABSENCE};
use super::{Core, Inner, Shared, handover, threads};
use crate::Result;
use crate::engine::Engine;
use crate::report::warning::Warning;

/// Polls that find nothing before it sleeps. It may be on the program's core.
const IDLE_POLLS: u32 = 8;
/// The longest sleep, which keeps every timeout within the kernel's types.
const LONGEST: Duration = Duration::from_secs(3600);

/// How long a question waits for the program to leave a call.
const LONGEST_CALL: Duration = Duration::from_millis(100);

/// How often the helpers of this process have woken.
pub(super) static WAKE_UPS: AtomicI64 = AtomicI64::new(0);

/// One loan of the engine, which is kept under the lock.
pub(super) struct Loan {
    began: Instant,
    has_worked: bool,
    /// A peer asked for it.
    was_rung: bool,
    /// The helper sleeps with no timer.
    is_deep: bool,
    signals: Arc<Signals>,
}

impl Loan {
    pub fn end(self) {
        let was_useful = self.has_worked && self.began.elapsed() >= USEFUL_ABSENCE;
        self.signals.was_useful.store(was_useful, Relaxed);
        self.signals.was_useless.store(self.was_rung && !was_useful, Relaxed);
        if self.is_deep {
            self.signals.wake();
        }
    }
}

/// What the program tells the helper.
struct Signals {
    event: EventFd,
    stop: AtomicBool,
    /// The verdict on the last loan, until the helper has read it.
    was_useful: AtomicBool,
    was_useless: AtomicBool,
}

impl Signals {
    fn wake(&self) {
        // It cannot overflow.
        let _ = self.event.write(1);
    }
}

pub(super) struct Helper {
    thread: JoinHandle<()>,
    signals: Arc<Signals>,
}

fn do_without(why: &io::Error) {
    static WARNING: Warning = Warning::new();
    WARNING.give(format_args!(
        "the helper thread cannot start, so messages move only during calls: {}",
        threads::explain_failure(why)
    ));
}

impl Helper {
    /// Starts it, or says why not. Without `needs_fence`, the program always takes the lock.
    pub fn start<C: Core>(
        shared: &Arc<Shared<C>>,
        bell: io::Result<Option<Bell>>,
        needs_fence: bool,
        cpu: Option<u32>,
    ) -> Result<Option<Self>> {
        let prepared = bell.and_then(|bell| {
            let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
            let (stop, was_useful, was_useless) = Default::default();
            Ok((bell, Arc::new(Signals { event, stop, was_useful, was_useless })))
        });
        let started = match prepared {
            Ok((bell, signals)) => {
                let (shared, timing) = (shared.clone(), Timing::new());
                let worker = Worker { shared, signals: signals.clone(), bell, timing, needs_fence };
                threads::spawn(cpu, move || worker.run())?.map(|thread| Self { thread, signals })
            }
            Err(error) => Err(error),
        };
        Ok(started.inspect_err(do_without).ok())
    }

    /// Whether it has given up, for lack of its fence.
    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn stop(self) {
        self.signals.stop.store(true, Relaxed);
        self.signals.wake();
        // A panic there has shut the engine down, which later calls report.
        let _ = self.thread.join();
    }
}

/// What ends a sleep, besides the program.
struct Alarms {
    timeout: Duration,
    by_bell: bool,
    /// The engine's, which are watched only during a loan.
    descriptors: Vec<RawFd>,
}

enum Turn {
    /// The program is there.
    Refused,
    Again,
    Sleep(Alarms),
}

struct Worker<C> {
    shared: Arc<Shared<C>>,
    signals: Arc<Signals>,
    bell: Option<Bell>,
    timing: Timing,
    needs_fence: bool,
}

impl<C: Core> Worker<C> {
    fn run(mut self) {
        if self.needs_fence
            && let Err(error) = handover::register_fence()
        {
            return do_without(&error);
        }
        threads::ask_for_short_slices();
        self.shared.lock.be_background();
        crate::engine::never_waits();
        let mut alarms = self.after_calls();
        while !self.signals.stop.load(Relaxed) {
            let (was_rung, is_asked) = self.sleep(&alarms);
            self.shared.questions.serve(is_asked, &mut |action| self.visit(action));
            WAKE_UPS.fetch_add(1, Relaxed);
            if self.signals.was_useful.swap(false, Relaxed) {
                self.judge(true);
            }
            if self.signals.was_useless.swap(false, Relaxed) {
                self.judge(false);
            }
            let is_wanted = was_rung && self.timing.is_patient();
            let helped = (self.shared.lock.handover.was_quiet() || is_wanted)
                .then(|| self.help(was_rung))
                .flatten();
            if is_wanted && helped.is_none() {
                self.judge(false);
            }
            alarms = helped.unwrap_or_else(|| self.after_calls());
        }
    }

    fn judge(&mut self, was_useful: bool) {
        self.timing.judge(was_useful);
        self.bell.iter().for_each(|bell| bell.advertise(was_useful));
    }

    fn after_calls(&mut self) -> Alarms {
        let (timeout, by_bell) = self.timing.after_calls();
        Alarms { timeout, by_bell, descriptors: Vec::new() }
    }

    /// Says whether the bell rang, and whether an asker has connected.
    fn sleep(&self, alarms: &Alarms) -> (bool, bool) {
        let (listener, due) = self.shared.questions.alarms();
        let bell = self.bell.as_ref().filter(|bell| bell.listen(alarms.by_bell));
        let borrowed = alarms.descriptors.iter().chain(&listener);
        // SAFETY: they are open for as long as `self.shared` owns the engine and the listener.
        let borrowed = borrowed.map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let own = [self.signals.event.as_fd()].into_iter().chain(bell.map(Bell::descriptor));
        let mut all: Vec<_> =
            own.chain(borrowed).map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        let _ = ppoll(&mut all, Some(alarms.timeout.min(due).min(LONGEST).into()), None);
        let is_readable = |nth: usize| all[nth].any() == Some(true);
        if is_readable(0) {
            let _ = self.signals.event.read();
        }
        let was_rung = bell.filter(|_| is_readable(1)).map(Bell::answer).is_some();
        (was_rung, listener.is_some() && is_readable(all.len() - 1))
    }

    fn new_loan(&self, was_rung: bool) -> Loan {
        let (began, signals) = (Instant::now(), self.signals.clone());
        Loan { began, has_worked: false, was_rung, is_deep: false, signals }
    }

    /// Borrows the engine for a question, even from a program that keeps calling.
    fn visit(&self, action: &mut dyn FnMut(&mut Engine)) {
        let (_held, start) = (self.shared.lock.acquire(), Instant::now());
        let keep_waiting = || {
            std::thread::sleep(Duration::from_micros(20));
            start.elapsed() < LONGEST_CALL
        };
        if self.shared.lock.handover.insist(self.needs_fence, keep_waiting) {
            let visit = |inner: &mut Inner<C>| {
                inner.loan.get_or_insert_with(|| self.new_loan(false));
                inner.visit(|engine| engine.as_helper(action));
            };
            // SAFETY: the lock is held, and a program that takes none has lent the engine.
            unsafe { self.shared.run(visit) };
        }
    }

    /// Works until there is nothing to do, or gives `None` if the program comes first.
    fn help(&mut self, was_rung: bool) -> Option<Alarms> {
        let (shared, mut idle) = (self.shared.clone(), 0);
        loop {
            let held = shared.lock.try_acquire()?;
            if self.signals.stop.load(Relaxed) || !shared.lock.handover.borrow(self.needs_fence) {
                return None;
            }
            // SAFETY: the lock is held, and a program that takes none has lent the engine.
            let turn = unsafe { shared.run(|inner| self.turn(inner, was_rung, &mut idle)) };
            drop(held);
            match turn {
                Turn::Sleep(alarms) => return Some(alarms),
                Turn::Again if shared.lock.handover.was_quiet() => {}
                Turn::Again | Turn::Refused => return None,
            }
        }
    }

    fn turn(&mut self, inner: &mut Inner<C>, was_rung: bool, idle: &mut u32) -> Turn {
        let loan = inner.loan.get_or_insert_with(|| self.new_loan(was_rung));
        let engine = inner.core.engine();
        // A thread that sleeps in a call is woken by the traffic itself.
        let is_wanted = inner.sleepers.in_calls() == 0 && engine.is_open();
        if was_rung && inner.sleepers.in_calls() > 0 {
            return Turn::Refused;
        }
        let (seen, mut due, mut descriptors) = (engine.activity(), Duration::MAX, Vec::new());
        if is_wanted {
            match *idle < IDLE_POLLS {
                true => engine.help(),
                false => {
                    // Before the last poll, so that a peer that finds no listener has been seen.
                    self.bell.iter().for_each(|bell| _ = bell.listen(true));
                    (due, descriptors) = engine.arm_for_helper();
                }
            }
            inner.sleepers.notice(engine);
            let has_worked = engine.activity() != seen;
            loan.has_worked |= has_worked;
            *idle = if has_worked { 0 } else { *idle + 1 };
            if *idle <= IDLE_POLLS {
                return Turn::Again;
            }
        }
        let timer = self.timing.after_absence(loan.began.elapsed());
        loan.is_deep = timer.is_none();
        let timeout = timer.map_or(due, |timer| timer.min(due));
        Turn::Sleep(Alarms { timeout, by_bell: is_wanted, descriptors })
    }
}
