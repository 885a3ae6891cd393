//! Learning that peers are lost, and removing peers.

use tagwire::raw::{self, Engine, Outcome, PeerId};

use crate::completion::Completion;
use crate::guard::{Call, Endpoint};
use crate::ranks;
use crate::status::*;

/// Acts on a peer, which in a job may be a rank whose address has yet to be fetched.
fn with_peer(
    call: Call,
    peer: u32,
    act: fn(&mut Engine, PeerId) -> tagwire::Result<()>,
) -> Result<Status> {
    call.with(|state| state.check_met(peer)).or_else(|failure| ranks::meet(call, peer, failure))?;
    call.with(|state| Ok(act(state, PeerId(peer))?))?;
    Ok(TAGWIRE_OK)
}

/// Connects to a peer now, so that its loss will be noticed. Any send, receive or probe that names
/// the peer does so too, and so does its first message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_watch_peer(endpoint: *mut Endpoint, peer: u32) -> Status {
    // SAFETY: the header's contract.
    unsafe { Endpoint::call(endpoint, |call| with_peer(call, peer, Engine::watch_peer)) }
}

/// Takes the oldest loss, or returns TAGWIRE_PENDING if there is none. `loss` gets the `peer` and
/// the outcome TAGWIRE_PEER_LOST, and tagwire_explain says why. Each peer that closes, dies or fails
/// is given once. The call makes no progress; a loss makes the descriptor readable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_take_lost_peer(
    endpoint: *mut Endpoint,
    loss: *mut Completion,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let loss = required(loss, "loss")?;
            let Some((peer, _)) = call.with(|state| Ok(state.take_lost_peer()))? else {
                return Ok(TAGWIRE_PENDING);
            };
            loss.write(raw::Completion::unmatched(0, peer.0, Outcome::PeerLost).into());
            Ok(TAGWIRE_OK)
        })
    }
}

/// Unless `on` is 0, as it is at first, a receive or probe from any source does not wait while
/// tagwire_take_lost_peer has a loss to give. It fails as if it had named that peer. One that finds a
/// message still gets it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_fail_any_source_on_loss(
    endpoint: *mut Endpoint,
    on: u32,
) -> Status {
    let set = |call: Call| {
        call.with(|state| {
            state.fail_any_source_on_loss(on != 0);
            Ok(TAGWIRE_OK)
        })
    };
    // SAFETY: the header's contract.
    unsafe { Endpoint::call(endpoint, set) }
}

/// Ends all dealings with a peer, lost or not. Operations that name it end
/// as TAGWIRE_PEER_LOST, its unmatched messages are dropped, and its connection and credit are
/// freed. It sees this endpoint as closed. A removal is no loss to take.
///
/// The call does not wait, but the peer gets a second to take the sends that have completed.
/// The removal is final: adding the address again gives the same, removed peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_remove_peer(endpoint: *mut Endpoint, peer: u32) -> Status {
    // SAFETY: the header's contract.
    unsafe { Endpoint::call(endpoint, |call| with_peer(call, peer, Engine::remove_peer)) }
}
