//! The edge between C and the engine: the wall that stops panics, and the way to an endpoint's state.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tagwire::Error;
use tagwire::raw::Driver;

use crate::state::State;
use crate::status::*;

pub(crate) const OK: Status = TAGWIRE_OK;
pub(crate) const PENDING: Status = TAGWIRE_PENDING;

/// Runs a whole call, and turns its failure or its panic into a status.
#[inline(always)]
pub(crate) fn guarded<R: From<Status>>(call: impl FnOnce() -> Result<R>) -> R {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| {
            Err(fail(TAGWIRE_ERR_INTERNAL, "an internal error, whose cause is on stderr"))
        })
        .unwrap_or_else(|Failed(status)| status.into())
}

/// One participant's end of all its conversations.
pub struct Endpoint(pub(crate) Driver<State>);

/// An endpoint for the length of one call.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a>(&'a Endpoint);

impl Endpoint {
    /// Runs a whole call on the endpoint that C has named.
    ///
    /// # Safety
    /// `this` is null or has not been closed. Unless it was opened for threads, no other thread is
    /// in a call on it.
    #[inline(always)]
    pub(crate) unsafe fn call<R: From<Status>>(
        this: *mut Self,
        body: impl FnOnce(Call) -> Result<R>,
    ) -> R {
        guarded(
            #[inline(always)]
            move || {
                // SAFETY: as promised.
                let endpoint = unsafe { required(this, "endpoint")?.as_ref() };
                if endpoint.0.is_entered() {
                    let why = "a pack or unpack callback cannot call its endpoint";
                    return Err(fail(TAGWIRE_ERR_IN_CALLBACK, why));
                }
                body(Call(endpoint))
            },
        )
    }

    /// A whole call that checks nothing, and is one use of the state.
    ///
    /// # Safety
    /// As for `call`.
    #[inline(always)]
    pub(crate) unsafe fn with(&self, action: impl FnOnce(&mut State) -> Result<Status>) -> Status {
        guarded(
            #[inline(always)]
            move || Call(self).with(action),
        )
    }
}

impl<'a> Call<'a> {
    /// Uses the state, unless the engine is shut down.
    #[inline(always)]
    pub fn with<R>(self, action: impl FnOnce(&mut State) -> Result<R>) -> Result<R> {
        self.with_even_if_closed(
            #[inline(always)]
            move |state| match state.is_open() {
                true => action(state),
                false => Err(closed()),
            },
        )
    }

    #[inline(always)]
    pub fn with_even_if_closed<R>(self, action: impl FnOnce(&mut State) -> R) -> R {
        // SAFETY: whoever made the `Call` has promised what the driver requires.
        unsafe { self.0.0.with(action) }
    }

    /// The driver, whose requirement is met while the call lasts.
    #[inline(always)]
    pub fn driver(self) -> &'a Driver<State> {
        &self.0.0
    }

    /// The endpoint as C names it.
    pub fn endpoint(self) -> *mut Endpoint {
        std::ptr::from_ref(self.0).cast_mut()
    }
}

#[cold]
#[inline(never)]
fn closed() -> Failed {
    Error::Closed.into()
}
