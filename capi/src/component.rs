//! What the Open MPI component needs besides the public API and the [short cuts](crate::shortcuts).
//! `openmpi/library.h` declares these calls, which check no argument.

use std::ffi::c_int;

use tagwire::raw::{PackFn, PeerId, Ticket, UnpackFn, callbacks};

use crate::completion::Completion;
use crate::guard::{Endpoint, OK, PENDING};
use crate::state::State;

/// What `question` says, or false if the endpoint is shut down.
///
/// # Safety
/// As for any call on the endpoint.
unsafe fn ask(endpoint: &Endpoint, question: impl FnOnce(&mut State) -> bool) -> bool {
    // SAFETY: as promised.
    OK == unsafe { endpoint.with(|state| Ok(if question(state) { OK } else { PENDING })) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_poll(
    endpoint: *mut Endpoint,
    completions: *mut Completion,
    capacity: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { crate::progress::progress::<false>(endpoint, completions, capacity) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_withdraw(endpoint: &Endpoint, ticket: u64) -> bool {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.withdraw(Ticket::from_bits(ticket)).is_some()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_cancel_send(endpoint: &Endpoint, peer: u32, token: u64) {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.cancel_send(PeerId(peer), token)) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_has_left(endpoint: &Endpoint, peer: u32) -> bool {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.has_left(PeerId(peer))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_shares_host(endpoint: &Endpoint, peer: u32) -> bool {
    // SAFETY: the header's contract.
    unsafe { ask(endpoint, |state| state.shares_host(PeerId(peer))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tagwire_use_context(endpoint: &Endpoint, context: u32, used: bool) {
    let set = |state: &mut State| {
        if used {
            state.use_context(context)
        } else {
            state.retire_context(context)
        }
        Ok(OK)
    };
    // SAFETY: the header's contract.
    unsafe { endpoint.with(set) };
}

#[unsafe(no_mangle)]
extern "C" fn tagwire_trust_callbacks(pack: PackFn, unpack: UnpackFn) {
    callbacks::trust(pack as usize);
    callbacks::trust(unpack as usize);
}
