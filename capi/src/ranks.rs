//! Makes a peer of a job's rank when a call first names it.
//!
//! That waits for the launcher, which must hold up neither other threads nor progress. So the call
//! backs out of the lock with [`UNMET`] before it has changed anything, and starts again afterwards.

use crate::guard::Call;
use crate::status::*;

/// No real failure has this status, and it never reaches C.
pub(crate) const UNMET: Failed = Failed(TAGWIRE_PENDING);

/// Follows a call that named `rank` and failed. It succeeds if the call is to start again.
#[cold]
#[inline(never)]
pub(crate) fn meet(call: Call, rank: u32, failure: Failed) -> Result<()> {
    let Failed(TAGWIRE_PENDING) = failure else { return Err(failure) };
    let launcher = call.with(|state| Ok(state.launcher.clone()))?.expect("only a job has ranks");
    let add = |address: &[u8]| call.with_even_if_closed(|state| state.add_peer(address));
    Ok(launcher.introduce(rank as usize, add)?)
}
