//! The edge between C and the engine: the last error, and the wall that stops panics.

use std::cell::RefCell;
use std::ffi::{CString, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tagwire::raw::{Driver, Engine};
use tagwire::{Error, Result};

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

/// Runs `call`, and turns its panic into a status.
#[inline(always)]
pub fn without_panic(call: impl FnOnce() -> c_int) -> c_int {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| fail("an internal error, whose cause is on stderr"))
}

pub struct Endpoint(pub Driver<Engine>);

impl Endpoint {
    /// Uses the engine, and turns an error or a panic into a status.
    ///
    /// # Safety
    /// Unless it was opened for threads, no other call on this endpoint is under way.
    #[inline(always)]
    pub unsafe fn with(&self, call: impl FnOnce(&mut Engine) -> Result<c_int>) -> c_int {
        without_panic(
            #[inline(always)]
            move || {
                // SAFETY: the caller's promise is passed on.
                unsafe {
                    self.0.with(
                        #[inline(always)]
                        move |engine| match engine.is_open() {
                            true => call(engine).unwrap_or_else(fail),
                            false => fail(&Error::Closed),
                        },
                    )
                }
            },
        )
    }
}
