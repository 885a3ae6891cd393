//! Who answers `tagwire why`, and how waits tell it what they are for.
//!
//! The helper or the progress thread serves the [listener](super::listener). With neither, a thread
//! that sleeps in a wait does.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use nix::unistd::gettid;

use super::listener::{Listener, Visit};
use super::{Core, Driver, Inner, Sleep, Waiter};
use crate::engine::{Awaited, Engine, mpi_call};

/// The listener, if it could be opened. Of several threads that want it, one gets it.
pub(super) struct Questions(Option<Mutex<Listener>>);

impl Questions {
    pub fn open(engine: &Engine) -> Self {
        let opened = Listener::open(&engine.identity());
        let opened = opened.inspect_err(|error| log::info!("`tagwire why` cannot ask: {error}"));
        Self(opened.ok().map(Mutex::new))
    }

    fn listener(&self) -> Option<MutexGuard<'_, Listener>> {
        self.0.as_ref()?.try_lock().ok()
    }

    /// What a sleeper is to wait for too. The descriptor is open for as long as `self` exists.
    pub fn alarms(&self) -> (Option<RawFd>, Duration) {
        self.listener().map_or((None, Duration::MAX), |listener| listener.alarms())
    }

    /// Follows a sleep, in which that descriptor `was_readable` or not.
    pub fn serve(&self, was_readable: bool, visit: Visit) {
        if let Some(mut listener) = self.listener().filter(|it| was_readable || it.is_active()) {
            listener.serve(visit);
        }
    }
}

impl<C: Core> Inner<C> {
    /// Asks the engine, and then has every wait take a turn.
    pub(super) fn visit(&mut self, action: impl FnOnce(&mut Engine)) {
        if self.core.engine().is_open() {
            action(self.core.engine());
            self.sleepers.wake_all();
        }
    }
}

impl<C: Core> Driver<C> {
    /// Whether a wait that has given up the core is to [say what it is for](Self::declare).
    #[inline(always)]
    pub fn is_asked(&self) -> bool {
        self.is_asked.load(Relaxed)
    }

    /// Says that the calling thread can do nothing until this has happened.
    ///
    /// # Safety
    /// See [`Driver`].
    #[cold]
    #[inline(never)]
    pub unsafe fn declare(&self, awaited: impl FnOnce(&mut C) -> Awaited) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let thread = self.declare_call();
            self.with(|core| {
                let awaited = awaited(core);
                core.engine().declare_wait(thread, awaited);
            });
        }
    }

    /// Says that the calling thread polls, and times its `pause`. The time since its last one counts
    /// as waiting too, if it is no more than `back_to_back`.
    ///
    /// # Safety
    /// See [`Driver`].
    #[cold]
    #[inline(never)]
    pub unsafe fn declare_polling(&self, back_to_back: Duration, pause: impl FnOnce()) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let thread = self.declare_call();
            self.with(|core| core.engine().begin_pause_in_polling(thread, back_to_back));
            pause();
            self.with(|core| core.engine().end_pause());
        }
    }

    /// Says which MPI call the calling thread is in, and gives that thread.
    ///
    /// # Safety
    /// See [`Driver`].
    unsafe fn declare_call(&self) -> u32 {
        let thread = gettid().as_raw() as u32;
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if self.with(|core| core.engine().wants_call(thread)) {
                // It takes the dynamic linker's lock, so the engine is not held.
                let call = mpi_call();
                self.with(|core| core.engine().declare_call(thread, call));
            }
        }
        thread
    }

    /// # Safety
    /// See [`Driver`].
    #[cold]
    pub(super) unsafe fn timed_pause(&self, waiter: &mut Waiter, sleep: Sleep) -> bool {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            self.with(|core| core.engine().begin_pause(waiter.has_paused));
            let has_paused = self.pause_now(waiter, sleep);
            self.with(|core| core.engine().end_pause());
            has_paused
        }
    }
}
