//! Who runs an engine, and when: the lock, waiting, and the background thread.
//!
//! Both front ends go through a [`Driver`], so threads behave alike on every transport. A program
//! with one thread takes no lock, except in its first call after the helper thread has worked.

mod background;
mod caller;
mod catching_up;
mod core_sharing;
mod handover;
mod helper;
mod inject;
mod listener;
mod lock;
mod polling;
mod questions;
mod shortcuts;
mod sleepers;
mod threads;
mod waiter;

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tagwire_transports::shm::HeapError;

use self::background::Background;
use self::catching_up::CatchingUp;
use self::helper::{Helper, Loan};
use self::lock::Lock;
pub use self::polling::Poller;
use self::questions::Questions;
use self::sleepers::{Sleepers, WaitSet};
pub use self::waiter::Waiter;
use self::waiter::{Pause, WaitPolicy};
use crate::activity::Activity;
use crate::engine::Engine;
use crate::settings::Progress;
use crate::{Error, Memory, Result, Settings};

/// After so long a wait with no news, the engine notes since when no message has moved.
const AT_REST: Duration = Duration::from_millis(4);

/// An engine, and whatever a front end keeps under the same lock.
pub trait Core: Send + 'static {
    /// The engine.
    fn engine(&mut self) -> &mut Engine;
}

impl Core for Engine {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        self
    }
}

/// How long a waiter may sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Sleep {
    /// Not at all: the caller has work of its own that cannot wait.
    Never,
    /// For an eighth of the time waited so far, and at most 10 ms: the caller has other things to
    /// look at now and then.
    Briefly,
    /// Until the engine has something to do.
    Soundly,
}

struct Inner<C> {
    core: C,
    sleepers: Sleepers,
    /// Counts the application's calls, if there is a lock.
    calls: u32,
    /// From the helper thread's first turn until the program's next call.
    loan: Option<Loan>,
}

struct Shared<C> {
    lock: Lock,
    inner: UnsafeCell<Inner<C>>,
    questions: Questions,
}

// SAFETY: `inner` is reached only under the lock, or by the only thread that uses the driver.
unsafe impl<C: Send> Sync for Shared<C> {}

/// Shuts the engine down unless it is forgotten. After a panic its state cannot be trusted, and
/// unwinding may free a buffer that it has.
struct ShutDownOnUnwind<'a, C: Core>(&'a mut Inner<C>);

impl<C: Core> Drop for ShutDownOnUnwind<'_, C> {
    fn drop(&mut self) {
        self.0.core.engine().shut_down();
        self.0.sleepers.wake_all();
    }
}

impl<C: Core> Shared<C> {
    /// # Safety
    /// The lock is held.
    #[inline(always)]
    unsafe fn run<R>(&self, action: impl FnOnce(&mut Inner<C>) -> R) -> R {
        // SAFETY: the lock makes this the only reference.
        let guard = ShutDownOnUnwind(unsafe { &mut *self.inner.get() });
        let result = action(guard.0);
        std::mem::forget(guard);
        result
    }

    /// The tuple is a copy made for this call alone, so that a caller's path without the lock keeps
    /// its values in registers.
    #[inline(never)]
    fn locked<R>(&self, (action,): (impl FnOnce(&mut Inner<C>) -> R,)) -> R {
        let _held = self.lock.acquire();
        let action = |inner: &mut Inner<C>| {
            let result = action(inner);
            inner.sleepers.notice(inner.core.engine());
            result
        };
        // SAFETY: the lock is held.
        unsafe { self.run(action) }
    }

    /// Says whether an asker has connected.
    fn sleep_on(&self, wait_set: WaitSet, longest: Duration) -> bool {
        let (listener, due) = self.questions.alarms();
        // SAFETY: `self` owns the engine and the listener.
        let is_asked = unsafe { wait_set.sleep(listener, longest.min(due)) };
        self.locked((|inner: &mut Inner<C>| inner.sleepers.end_sleep(wait_set),));
        is_asked
    }
}

/// An engine, and the means to use it from one thread or many.
///
/// Its unsafe methods have one requirement: until [`share`](Self::share), no two are under way on
/// different threads.
pub struct Driver<C: Core> {
    shared: ManuallyDrop<Arc<Shared<C>>>,
    locking: bool,
    policy: WaitPolicy,
    catching_up: CatchingUp,
    background: Option<Background>,
    helper: Option<Helper>,
    is_asked: Arc<AtomicBool>,
    /// Whether questions are left to the thread of the driver that this is a handle to.
    leaves_questions: bool,
    /// In a forked child the lock may be held by a thread that is not there.
    process: u32,
}

impl<C: Core> Driver<C> {
    /// Takes charge of an engine, and starts the threads that the settings ask for.
    pub fn new(mut core: C, settings: &Settings) -> Result<Self> {
        let bell = (settings.progress == Progress::Auto).then(|| core.engine().bell());
        let (questions, is_asked) = (Questions::open(core.engine()), core.engine().is_asked());
        let sleepers = Sleepers::new(settings.progress != Progress::Calls);
        let inner = UnsafeCell::new(Inner { core, sleepers, calls: 0, loan: None });
        let shared = Arc::new(Shared { lock: Lock::default(), inner, questions });
        let background = Background::start(&shared, settings)?;
        let mut driver = Self {
            shared: ManuallyDrop::new(shared),
            locking: background.is_some() || (bell.is_some() && !handover::has_fence()),
            policy: WaitPolicy::new(settings.prefer),
            catching_up: CatchingUp::default(),
            background,
            helper: None,
            is_asked,
            leaves_questions: false,
            process: std::process::id(),
        };
        if let Some(bell) = bell {
            let (needs_fence, cpu) = (!driver.locking, settings.progress_cpu);
            driver.helper = Helper::start(&driver.shared, bell, needs_fence, cpu)?;
        }
        let is_pushed = driver.helper.is_some() || settings.progress == Progress::Thread;
        if is_pushed && settings.credits.is_none() {
            // SAFETY: no other thread has the driver yet.
            unsafe { driver.with(|core| core.engine().allow_copies(true)) };
        }
        Ok(driver)
    }

    /// Lets calls overlap from here on.
    pub fn share(&mut self) {
        self.locking = true;
        self.shared.lock.share();
        self.with_lock(|inner| inner.core.engine().share());
    }

    #[inline(always)]
    fn with_lock<R>(&self, action: impl FnOnce(&mut Inner<C>) -> R) -> R {
        let handover = &self.shared.lock.handover;
        if handover.is_inside() {
            lock::reentered();
        }
        self.shared.locked((
            #[inline(always)]
            move |inner: &mut Inner<C>| {
                inner.calls = inner.calls.wrapping_add(1);
                handover.note_call();
                if !self.locking || inner.loan.is_some() {
                    return Self::after_loan(handover, inner, (action,));
                }
                action(inner)
            },
        ))
    }

    /// Takes the engine back from the helper thread. It looks borrowed until the end, so that a
    /// call from a callback also goes by the lock, which refuses it.
    #[cold]
    #[inline(never)]
    fn after_loan<R>(
        handover: &handover::Handover,
        inner: &mut Inner<C>,
        (action,): (impl FnOnce(&mut Inner<C>) -> R,),
    ) -> R {
        handover.close_short_way();
        inner.loan.take().into_iter().for_each(Loan::end);
        inner.core.engine().resume();
        let result = action(inner);
        handover.take_back();
        result
    }

    #[inline(always)]
    unsafe fn with_inner<R>(&self, action: impl FnOnce(&mut Inner<C>) -> R) -> R {
        if !self.locking
            && let Some(_held) = self.shared.lock.try_enter()
        {
            // SAFETY: no other thread is in a call, so entering is as good as locking.
            return unsafe { self.shared.run(action) };
        }
        self.with_lock(action)
    }

    /// Uses the engine, which may be shut down.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn with<R>(&self, action: impl FnOnce(&mut C) -> R) -> R {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            self.with_inner(
                #[inline(always)]
                move |inner| action(&mut inner.core),
            )
        }
    }

    /// The same, or `instead` if it [is entered](Self::is_entered). That costs less than asking first.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn with_or<R>(&self, instead: R, action: impl FnOnce(&mut C) -> R) -> R {
        if !self.locking
            && let Some(_held) = self.shared.lock.try_enter()
        {
            // SAFETY: no other thread is in a call, so entering is as good as locking.
            return unsafe {
                self.shared.run(
                    #[inline(always)]
                    move |inner| action(&mut inner.core),
                )
            };
        }
        match self.is_entered() {
            true => instead,
            false => self.with_lock(
                #[inline(always)]
                move |inner| action(&mut inner.core),
            ),
        }
    }

    /// Whether the caller is within a use of the engine, so that another would panic.
    #[inline(always)]
    pub fn is_entered(&self) -> bool {
        self.shared.lock.is_mine()
    }

    /// Follows a poll that did not end a wait, and says whether it gave up the core. The caller
    /// looks again after every call, and so misses nothing that happens meanwhile.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn idle(&self, waiter: &mut Waiter, sleep: Sleep) -> bool {
        // SAFETY: the caller's promise is passed on.
        self.is_due(waiter) && unsafe { self.pause(waiter, sleep) }
    }

    /// The first half of `idle`, which leaves the engine alone.
    #[inline(always)]
    pub fn is_due(&self, waiter: &mut Waiter) -> bool {
        self.policy.is_due(waiter)
    }

    /// Its second half.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(never)]
    pub unsafe fn pause(&self, waiter: &mut Waiter, sleep: Sleep) -> bool {
        if self.policy.spins_on(waiter, self.shared.lock.is_contended()) {
            return false;
        }
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match self.is_asked() {
                true => self.timed_pause(waiter, sleep),
                false => self.pause_now(waiter, sleep),
            }
        }
    }

    /// Yields or sleeps, unless something has happened.
    ///
    /// # Safety
    /// See [`Driver`].
    unsafe fn pause_now(&self, waiter: &mut Waiter, sleep: Sleep) -> bool {
        let is_alone = self.helper.as_ref().is_some_and(Helper::has_ended);
        // SAFETY: the caller's promise is passed on.
        let (before, next_copy, activity, on_sockets) = unsafe {
            self.with(|core| {
                let engine = core.engine();
                if is_alone {
                    engine.allow_copies(false);
                }
                (engine.activity(), engine.copy_held_up(), engine.activity(), engine.uses_sockets())
            })
        };
        if activity != before {
            return false;
        }
        let (seen, quiet, longest) =
            match (self.policy.pause(waiter, activity, self.locking, on_sockets), sleep) {
                (Pause::None, _) => return false,
                (Pause::Nap(time), Sleep::Briefly | Sleep::Soundly)
                    if self.shared.lock.take_contention() =>
                {
                    waiter.has_napped = true;
                    std::thread::sleep(time);
                    return true;
                }
                (Pause::Yield | Pause::Nap(_), _) | (_, Sleep::Never) => {
                    let core_sharing = &self.policy.core_sharing;
                    let alone =
                        core_sharing.is_oversubscribed() && !self.locking && sleep != Sleep::Never;
                    // SAFETY: the caller's promise is passed on.
                    let signs =
                        alone.then(|| unsafe { self.with(|core| core.engine().ring_signs()) });
                    core_sharing.yield_until(signs.flatten());
                    return true;
                }
                (Pause::Sleep(seen, quiet), Sleep::Briefly) => (
                    seen,
                    quiet,
                    (quiet / 8).clamp(Duration::from_micros(500), Duration::from_millis(10)),
                ),
                (Pause::Sleep(seen, quiet), Sleep::Soundly) => (seen, quiet, Duration::MAX),
            };
        // SAFETY: the caller's promise is passed on.
        unsafe { self.sleep(seen, quiet >= AT_REST, longest.min(next_copy), is_alone) };
        true
    }

    /// Sleeps, unless the engine has changed since `seen`. With `has_lost_helper`, or with no thread
    /// to begin with, it answers questions too.
    ///
    /// # Safety
    /// See [`Driver`].
    unsafe fn sleep(
        &self,
        seen: Activity,
        is_at_rest: bool,
        longest: Duration,
        has_lost_helper: bool,
    ) {
        let has_helper = self.helper.is_some() && !has_lost_helper;
        let answers = !(has_helper
            || self.leaves_questions
            || self.background.as_ref().is_some_and(Background::answers));
        let begin = |it: &mut Inner<C>| {
            if is_at_rest {
                it.core.engine().note_rest();
            }
            it.sleepers.begin_sleep(it.core.engine(), seen, self.locking || has_helper)
        };
        // SAFETY: `self` owns the engine and the listener, and the caller's promise is passed on.
        unsafe {
            let Some(wait_set) = self.with_inner(begin) else { return };
            let questions = answers.then_some(&self.shared.questions);
            let (listener, due) = questions.map_or((None, Duration::MAX), Questions::alarms);
            let is_asked = wait_set.sleep(listener, longest.min(due));
            self.with_inner(|it| it.sleepers.end_sleep(wait_set));
            if let Some(questions) = questions {
                questions.serve(is_asked, &mut |action| self.with_inner(|it| it.visit(action)));
            }
        }
    }

    /// The descriptor for an event loop, open for as long as the driver exists.
    ///
    /// # Safety
    /// See [`Driver`].
    pub unsafe fn descriptor(&self) -> Result<RawFd> {
        // SAFETY: the caller's promise is passed on.
        let made = unsafe { self.with_inner(|it| it.sleepers.descriptor(it.core.engine())) };
        made.map_err(|error| {
            Error::Open(format!(
                "no descriptor for an event loop: {}",
                tagwire_transports::explain(&error)
            ))
        })
    }

    /// Arms that descriptor, unless something has happened since the last call.
    ///
    /// # Safety
    /// See [`Driver`].
    pub unsafe fn arm(&self) -> bool {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.with_inner(|it| it.sleepers.arm_descriptor(it.core.engine())) }
    }

    /// Gives a buffer from the engine's allocator.
    ///
    /// # Safety
    /// See [`Driver`].
    pub unsafe fn alloc(&self, len: usize) -> Result<Memory> {
        // A first heap would be announced in the parent's segment, in place of the parent's own.
        if self.is_inherited() {
            return Err(Error::Alloc(format!("{len} bytes: {}", HeapError::Inherited)));
        }
        // SAFETY: the caller's promise is passed on.
        unsafe {
            self.with(|core| match core.engine() {
                engine if engine.is_open() => engine.alloc(len),
                _ => Err(Error::Closed),
            })
        }
    }

    /// Whether this is a forked child, which must leave the engine alone.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Cancels waiting receives, declines waiting messages, and waits until every send has gone or
    /// failed. The completions can still be taken afterwards.
    pub fn close(&mut self) {
        if self.is_inherited() {
            return;
        }
        self.stop_background();
        let mut waiter = Waiter::default();
        // SAFETY: the borrow is exclusive.
        unsafe {
            while self.with(|core| core.engine().close_step().is_continue()) {
                self.idle(&mut waiter, Sleep::Briefly);
            }
        }
    }

    fn stop_background(&mut self) {
        self.helper.take().into_iter().for_each(Helper::stop);
        self.background.take().into_iter().for_each(|background| background.stop(&self.shared));
    }
}

impl<C: Core> Drop for Driver<C> {
    fn drop(&mut self) {
        if self.is_inherited() {
            // Its threads, registrations and queue pairs are the parent's.
            return std::mem::forget((self.background.take(), self.helper.take()));
        }
        self.stop_background();
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.shared) };
    }
}
