//! Probes, plain and matched.

use std::mem::offset_of;

use tagwire::raw::{self, Pattern};

use crate::guard::Endpoint;
use crate::progress;
use crate::recv::pattern;
use crate::state::State;
use crate::status::*;

/// A message that a probe has found. Its layout never changes.
#[repr(C)]
pub struct Found {
    /// Its match bits.
    pub bits: u64,
    /// Its length in bytes.
    pub len: usize,
    /// Its sender.
    pub peer: u32,
    /// The word that its sender gave.
    pub word: u32,
}

// The short cuts store the engine's in its place.
const _: () = {
    assert!(size_of::<Found>() == size_of::<raw::Found>());
    assert!(offset_of!(Found, bits) == offset_of!(raw::Found, bits));
    assert!(offset_of!(Found, len) == offset_of!(raw::Found, len));
    assert!(offset_of!(Found, peer) == offset_of!(raw::Found, peer));
    assert!(offset_of!(Found, word) == offset_of!(raw::Found, word));
};

/// # Safety
/// `found` and `claim` are null or writable.
#[inline]
unsafe fn look(
    state: &mut State,
    pattern: Pattern,
    found: *mut Found,
    claim: *mut u64,
) -> Result<Option<Status>> {
    pattern.source.map(|source| state.check_met(source)).transpose()?;
    let message = if claim.is_null() {
        state.probe(pattern)?
    } else {
        state.claim(pattern)?.map(|(message, claimed)| {
            // SAFETY: as promised.
            unsafe { claim.write(state.claims.insert(claimed)) };
            message
        })
    };
    let Some(raw::Found { bits, len, peer, word }) = message else { return Ok(None) };
    // SAFETY: as promised.
    unsafe { store(found, Found { bits, len, peer, word }) };
    Ok(Some(TAGWIRE_OK))
}

/// Waits for a message that a receive with this source, bits and ignore would get. `found` may be
/// null. If `claim` is, the message is left where it is. Otherwise it is taken out of matching, and
/// only a receive with that claim gets it; one with no room discards it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_probe(
    endpoint: *mut Endpoint,
    source: u32,
    bits: u64,
    ignore: u64,
    found: *mut Found,
    claim: *mut u64,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            let wanted = pattern(source, bits, ignore);
            progress::until(
                call,
                || raw::Awaited::message(wanted),
                |state| look(state, wanted, found, claim),
            )
            .or_else(|failure| {
                crate::ranks::meet(call, source, failure)?;
                Ok(tagwire_probe(endpoint, source, bits, ignore, found, claim))
            })
        })
    }
}

/// A tagwire_probe that makes progress once, and returns TAGWIRE_PENDING if it finds nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_iprobe(
    endpoint: *mut Endpoint,
    source: u32,
    bits: u64,
    ignore: u64,
    found: *mut Found,
    claim: *mut u64,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let seen = progress::probe(call, |state| {
                look(state, pattern(source, bits, ignore), found, claim)
            });
            seen.map(|seen| seen.unwrap_or(TAGWIRE_PENDING)).or_else(|failure| {
                crate::ranks::meet(call, source, failure)?;
                Ok(tagwire_iprobe(endpoint, source, bits, ignore, found, claim))
            })
        })
    }
}
