//! An endpoint's life, and its peers.

use std::sync::Arc;

use tagwire::Settings;
use tagwire::raw::{Driver, Engine, Launcher, Pmi};

use crate::guard::{Call, Endpoint, guarded};
use crate::options::{self, Options};
use crate::state::State;
use crate::status::*;
use crate::{completion, progress, ranks};

pub(crate) fn drive(engine: Engine, settings: &Settings) -> tagwire::Result<Driver<State>> {
    Driver::new(State::new(engine), settings)
}

/// Has `open` make an endpoint, and gives that to C.
///
/// # Safety
/// The header's contract for both pointers.
pub(crate) unsafe fn create(
    options: *const Options,
    endpoint: *mut *mut Endpoint,
    open: impl FnOnce(&Settings) -> Result<Driver<State>>,
) -> Status {
    // SAFETY: as promised.
    guarded(|| unsafe {
        required(endpoint, "endpoint")?.write(std::ptr::null_mut());
        let (settings, threads) = options::read(options)?;
        let mut driver = open(&settings)?;
        if threads {
            driver.share();
        }
        endpoint.write(Box::into_raw(Box::new(Endpoint(driver))));
        Ok(TAGWIRE_OK)
    })
}

/// Opens an endpoint with no peer, for a runtime that exchanges addresses by its own means.
/// `options` may be null. A failure sets `*endpoint` to null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_open(
    options: *const Options,
    endpoint: *mut *mut Endpoint,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { create(options, endpoint, |settings| Ok(drive(Engine::open(settings)?, settings)?)) }
}

/// Opens an endpoint in the job that `tagwire run` or another launcher has started, through PMI-1
/// or PMIx. It returns once every rank has called it, and a process joins once. With no launcher,
/// the job has one rank. `options`, `rank` and `size` may be null.
///
/// Each rank is the peer with its number. The first call that names a rank which has sent nothing
/// here asks the launcher for its address, and waits for the answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_join(
    options: *const Options,
    endpoint: *mut *mut Endpoint,
    rank: *mut u32,
    size: *mut u32,
) -> Status {
    let join = |settings: &Settings| {
        progress::may_wait()?;
        let pmi = Pmi::from_env().map_err(tagwire::Error::from)?;
        let (launcher, driver) = Launcher::join(pmi, settings, |engine| drive(engine, settings))?;
        // SAFETY: the header's contract, and nobody else has the driver yet.
        unsafe {
            store(rank, launcher.rank() as u32);
            store(size, launcher.size() as u32);
            driver.with(|state| state.launcher = Some(Arc::new(launcher)));
        }
        Ok(driver)
    };
    // SAFETY: the header's contract.
    unsafe { create(options, endpoint, join) }
}

/// Waits until every send has left or failed, leaves the job if there is one, and frees the
/// endpoint. No other thread is in a call on it. Receives that have not matched are cancelled, and
/// the senders of messages that were not received are told so. Callbacks that are still to run do
/// so, with an endpoint that takes only tagwire_explain and tagwire_get_stats; completions that
/// tagwire_progress has not given are dropped. In a forked child it touches nothing of the parent's.
///
/// It returns the failure of a request that nobody has waited for, if a message was lost by that.
/// The endpoint is gone all the same, unless the status is TAGWIRE_ERR_IN_CALLBACK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_close(endpoint: *mut Endpoint) -> Status {
    // SAFETY: the header's contract. Outside a callback, this call is the only user.
    guarded(|| unsafe {
        let inherited = required(endpoint, "endpoint")?.as_ref().0.is_inherited();
        let status = if inherited { TAGWIRE_OK } else { guarded(|| Ok(flush(endpoint))) };
        if status != TAGWIRE_ERR_IN_CALLBACK {
            drop(Box::from_raw(endpoint));
        }
        Ok(status)
    })
}

/// All of a close but the freeing.
///
/// # Safety
/// As for `tagwire_close`, and the endpoint is not null.
unsafe fn flush(endpoint: *mut Endpoint) -> Status {
    // SAFETY: as promised. Outside a callback, no other call has a reference to the endpoint.
    unsafe {
        let before = Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            call.with(|_| Ok(TAGWIRE_OK))
        });
        if before != TAGWIRE_OK {
            return before;
        }
        (*endpoint).0.close();
        Endpoint::call(endpoint, settle)
    }
}

/// Follows the engine's close.
fn settle(call: Call) -> Result<Status> {
    let (due, failure, launcher) = call.with_even_if_closed(|state| {
        state.ledger.collect(&mut state.engine);
        (state.ledger.callbacks_due(), state.ledger.unseen_failure(), state.launcher.take())
    });
    progress::run_callbacks(call, due);
    let left = launcher.and_then(Arc::into_inner).map_or(Ok(()), |mut launcher| launcher.leave());
    failure.map(|it| completion::status_of(call, &it)).transpose()?;
    left?;
    Ok(TAGWIRE_OK)
}

/// Gives what a peer needs to reach this endpoint: at most 240 opaque bytes, which stay valid until
/// the endpoint is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_address(
    endpoint: *mut Endpoint,
    address: *mut *const u8,
    len: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let (address, len) = (required(address, "address")?, required(len, "len")?);
            call.with(|state| {
                address.write(state.address().as_ptr());
                len.write(state.address().len());
                Ok(TAGWIRE_OK)
            })
        })
    }
}

/// The length of every endpoint's name.
pub const TAGWIRE_NAME_LEN: u32 = 64;
const _: () = assert!(TAGWIRE_NAME_LEN as usize == tagwire::NAME_LEN);

/// Writes the endpoint's name, of TAGWIRE_NAME_LEN bytes, for a runtime that has no room for its
/// address. tagwire_add_peer takes that too, and the peer is asked for the rest on first use. It
/// fails if the endpoint has neither udp nor tcp to be asked by, and its other transports do not fit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_name(endpoint: *mut Endpoint, name: *mut u8) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let name = required(name, "name")?.cast();
            name.write(call.with(|state| Ok(state.name()?))?);
            Ok(TAGWIRE_OK)
        })
    }
}

/// Gives the number of the peer with this address, which may be the endpoint's own. Peers count
/// from 0 in the order in which the endpoint learns of them, here or by a first message; in a job,
/// one from outside has some number above every rank's. The same address always gives the same peer.
/// Nothing is connected until it is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_add_peer(
    endpoint: *mut Endpoint,
    address: *const u8,
    len: usize,
    peer: *mut u32,
) -> Status {
    // SAFETY: the header's contract. The address is copied, since it may be the engine's own.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let (address, peer) = (array(address, len, "address")?, required(peer, "peer")?);
            let address = address.as_ref().to_vec();
            peer.write(call.with(|state| Ok(state.add_peer(&address)?))?.0);
            Ok(TAGWIRE_OK)
        })
    }
}

/// Fetches the address of one of the job's ranks now, and fails if no transport reaches it. A
/// group's member needs that, since a group's messages are taken only from known peers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_add_rank(endpoint: *mut Endpoint, rank: u32) -> Status {
    let add = |state: &mut State| {
        let why = "the endpoint is not from tagwire_join, so it has no ranks; use tagwire_add_peer";
        let size = state.launcher.as_ref().ok_or_else(|| fail(TAGWIRE_ERR_ARGUMENT, why))?.size();
        if rank as usize >= size {
            let why = format_args!("there is no rank {rank}: there are {size}, numbered from 0");
            return Err(fail(TAGWIRE_ERR_NO_SUCH_PEER, why));
        }
        state.check_met(rank)
    };
    let add = |call: Call| call.with(add).or_else(|failure| ranks::meet(call, rank, failure));
    // SAFETY: the header's contract.
    unsafe { Endpoint::call(endpoint, |call| add(call).map(|()| TAGWIRE_OK)) }
}
