//! The edge between C and the engine: the lock, the last error, and the wall that stops panics.

use std::cell::{RefCell, UnsafeCell};
use std::ffi::{CString, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tagwire::Result;
use tagwire::raw::Engine;

pub const FAILED: c_int = -1;
pub const OK: c_int = 0;
pub const PENDING: c_int = 1;

thread_local! {
    pub static LAST_ERROR: RefCell<CString> = RefCell::default();
}

#[cold]
#[inline(never)]
pub fn fail(error: impl Display) -> c_int {
    let text = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    // It is gone only while the thread exits.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    FAILED
}

/// Runs `call`, and turns its error or its panic into a status.
#[inline(always)]
pub fn status_of(call: impl FnOnce() -> Result<c_int>) -> c_int {
    catch_unwind(AssertUnwindSafe(|| call().unwrap_or_else(fail)))
        .unwrap_or_else(|_| fail("an internal error, whose cause is on stderr"))
}

/// An engine, and a lock if calls may overlap.
pub struct Endpoint {
    engine: UnsafeCell<Engine>,
    lock: Option<Mutex<()>>,
}

/// Shuts the engine down unless it is forgotten: after a panic, its state cannot be trusted.
struct ShutDownOnUnwind<'a>(&'a mut Engine);

impl Drop for ShutDownOnUnwind<'_> {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

impl Endpoint {
    pub fn new(engine: Engine, threads: bool) -> Self {
        Self { engine: UnsafeCell::new(engine), lock: threads.then(Mutex::default) }
    }

    /// Uses the engine.
    ///
    /// # Safety
    /// Unless it was opened for threads, no other call on this endpoint is under way.
    #[inline(always)]
    pub unsafe fn with(&self, call: impl FnOnce(&mut Engine) -> Result<c_int>) -> c_int {
        status_of(|| {
            let _lock = self.lock.as_ref().map(acquire);
            // SAFETY: the lock or the caller's promise makes this the only reference.
            let guard = ShutDownOnUnwind(unsafe { &mut *self.engine.get() });
            let result = guard.0.check_open().and_then(|()| call(guard.0));
            std::mem::forget(guard);
            result
        })
    }
}

#[inline(never)]
fn acquire(lock: &Mutex<()>) -> MutexGuard<'_, ()> {
    // An engine that has seen a panic is shut down, and says so itself.
    lock.lock().unwrap_or_else(PoisonError::into_inner)
}
