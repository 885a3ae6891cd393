//! The edge between C and the engine: the lock, the last error, and the wall that stops panics.

use std::cell::{RefCell, UnsafeCell};
use std::ffi::{CString, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use tagwire::raw::Engine;
use tagwire::{Error, Result};

pub const FAILED: c_int = -1;
pub const OK: c_int = 0;
pub const PENDING: c_int = 1;

const PANICKED: &str = "an internal error, whose cause is on stderr";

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
        .unwrap_or_else(|_| fail(PANICKED))
}

/// An engine, and a lock if calls may overlap.
pub struct Endpoint {
    engine: UnsafeCell<Engine>,
    lock: Option<Mutex<()>>,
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
        match &self.lock {
            // SAFETY: the caller's promise.
            None => unsafe { self.run::<false>(call) },
            // The tuple is a copy made in this arm alone, so the other keeps its values in registers.
            Some(lock) => self.with_lock(lock, (call,)),
        }
    }

    #[inline(never)]
    fn with_lock(
        &self,
        lock: &Mutex<()>,
        call: (impl FnOnce(&mut Engine) -> Result<c_int>,),
    ) -> c_int {
        let _held = lock.lock();
        // SAFETY: the lock is held. No panic gets past `run`, so it is never poisoned.
        unsafe { self.run::<true>(call.0) }
    }

    /// `LOCKED` gives each caller a `catch_unwind` of its own, which is what gets that inlined.
    ///
    /// # Safety
    /// No other call uses the engine.
    #[inline(always)]
    unsafe fn run<const LOCKED: bool>(
        &self,
        call: impl FnOnce(&mut Engine) -> Result<c_int>,
    ) -> c_int {
        // SAFETY: the caller's promise.
        let engine = unsafe { &mut *self.engine.get() };
        if engine.check_open().is_err() {
            return fail(&Error::Closed);
        }
        match catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || call(engine).unwrap_or_else(fail),
        )) {
            Ok(status) => status,
            Err(_) => {
                // Its state cannot be trusted any more.
                let _ = catch_unwind(AssertUnwindSafe(|| engine.shut_down()));
                fail(PANICKED)
            }
        }
    }
}
