//! An endpoint's life: opening, binding, enabling, options and closing.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::calls::{MESSAGES, RMA, TAGGED};
use super::cancel::cancel;
use super::ledger::Direction;
use super::{Endpoint, Handle, INJECT_SIZE, MAX_MESSAGE, RECV_DEFAULTS, SEND_DEFAULTS};
use crate::abi::*;
use crate::domain::{Domain, Member, State};
use crate::handle::*;
use crate::{counter, info, queue, table};

static FID: Functions = functions![close, bind, control, unsupported];
static OPS: Functions =
    functions![cancel, get_option, set_option, unsupported, unsupported, unsupported, unsupported];
static NAMING: Functions = functions![
    unsupported,
    get_name,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
    unsupported,
];

pub unsafe extern "C" fn open(
    domain: *mut Fid,
    info: *mut Info,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(info, out, |info| {
            let domain = Domain::of(domain).clone();
            let endpoint = Endpoint::open(&domain, &info::accept(info)?).map_err(|error| {
                complain(&error);
                if matches!(error, tagwire::Error::Settings(_)) { libc::EINVAL } else { libc::EIO }
            })?;
            let key = domain.enter(|state| state.endpoints.insert(endpoint));
            let words = [OPS, NAMING, MESSAGES, RMA, TAGGED, &NOTHING, &NOTHING].map(word);
            Ok(Handle::create((FI_CLASS_EP, context, FID), words, Member { domain, key }))
        })
    }
}

unsafe extern "C" fn close(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        let endpoint = Handle::free(fid).enter(|state, key| {
            let endpoint = state.endpoints.remove(key);
            state.queues.iter_mut().for_each(|(_, queue)| queue.endpoints.retain(|&it| it != key));
            for (_, counter) in &mut state.counters {
                for (_, direction) in counter.sources.extract_if(.., |it| it.0 == key) {
                    let counts = counter.base.iter_mut().zip(endpoint.counts(direction));
                    counts.for_each(|(base, count)| *base = base.wrapping_add(count));
                }
            }
            endpoint
        });
        endpoint.close();
        Ok(())
    })
}

/// # Safety
/// It is an open endpoint, and the program keeps to the threading model.
unsafe fn with(fid: *mut Fid, action: impl FnOnce(&mut Endpoint) -> Result) -> c_int {
    // SAFETY: as promised.
    guarded(|| unsafe { Handle::of(fid).enter(|state, key| action(&mut state.endpoints[key])) })
}

unsafe extern "C" fn bind(fid: *mut Fid, other: *mut Fid, flags: u64) -> c_int {
    // SAFETY: libfabric's contract, by which an object's class says what it is.
    guarded(|| unsafe {
        let own = Handle::of(fid);
        let is_near = |domain| require(Arc::ptr_eq(domain, &own.domain), FI_EDOMAIN);
        own.enter(|state, key| {
            let endpoint = &mut state.endpoints[key];
            require(!endpoint.send.is_enabled && !endpoint.recv.is_enabled, FI_EOPBADSTATE)?;
            match other.as_ref().ok_or(libc::EINVAL)?.class {
                FI_CLASS_AV => {
                    let (table, domain) = table::Handle::of(other);
                    is_near(domain)?;
                    require(!std::mem::replace(&mut endpoint.has_table, true), libc::EINVAL)?;
                    endpoint.ledger.peers.table = table.clone();
                    Ok(())
                }
                FI_CLASS_CQ => {
                    let queue = queue::Handle::of(other);
                    is_near(&queue.domain).and_then(|()| bind_queue(state, key, queue.key, flags))
                }
                FI_CLASS_CNTR => {
                    let it = counter::Handle::of(other);
                    is_near(&it.domain).and_then(|()| bind_counter(state, key, it.key, flags))
                }
                FI_CLASS_EQ => Ok(()),
                _ => Err(libc::EINVAL),
            }
        })
    })
}

fn bind_queue(state: &mut State, key: usize, queue: usize, flags: u64) -> Result {
    let sides = flags & !FI_SELECTIVE_COMPLETION;
    require(sides != 0 && sides & !(FI_SEND | FI_RECV) == 0, FI_EBADFLAGS)?;
    let Endpoint { ledger, send, recv, .. } = &mut state.endpoints[key];
    let [for_sends, for_receives, for_reads] = &mut ledger.queues;
    let mut halves = vec![(FI_SEND, send, &mut *for_sends), (FI_RECV, recv, for_receives)];
    halves.retain(|it| flags & it.0 != 0);
    require(halves.iter().all(|it| it.2.is_none()), libc::EINVAL)?;
    for (_, half, bound) in halves {
        half.always = if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
        *bound = Some(queue);
    }
    *for_reads = *for_sends;
    let endpoints = &mut state.queues[queue].endpoints;
    endpoints.extend((!endpoints.contains(&key)).then_some(key));
    Ok(())
}

fn bind_counter(state: &mut State, key: usize, counter: usize, flags: u64) -> Result {
    // There are no writes to count.
    let known = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_WRITE;
    require(flags & !known == 0, FI_EBADFLAGS)?;
    let all = [(FI_SEND, Direction::Send), (FI_RECV, Direction::Recv), (FI_READ, Direction::Read)];
    let sources: Vec<_> = all.iter().filter(|it| flags & it.0 != 0).map(|it| (key, it.1)).collect();
    let mut bound = state.counters.iter().flat_map(|(_, it)| &it.sources);
    require(!bound.any(|it| sources.contains(it)), libc::EINVAL)?;
    state.counters[counter].sources.extend(sources);
    Ok(())
}

impl Endpoint {
    fn enable(&mut self) -> Result {
        require(self.has_table, FI_ENOAV)?;
        let [for_sends, for_receives, _] = self.ledger.queues.map(|it| it.is_some());
        require(
            (for_sends || !self.send.is_wanted) && (for_receives || !self.recv.is_wanted),
            FI_ENOCQ,
        )?;
        (self.send.is_enabled, self.recv.is_enabled) = (self.send.is_wanted, self.recv.is_wanted);
        Ok(())
    }

    /// The default flags of the half that these flags name, and which ones it may have.
    fn defaults(&mut self, flags: u64) -> Result<(&mut u64, u64)> {
        match flags & (FI_SEND | FI_RECV) {
            FI_SEND => Ok((&mut self.send.defaults, SEND_DEFAULTS)),
            FI_RECV => Ok((&mut self.recv.defaults, RECV_DEFAULTS)),
            _ => Err(libc::EINVAL),
        }
    }
}

unsafe extern "C" fn control(fid: *mut Fid, command: c_int, argument: *mut u64) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        with(fid, |endpoint| match command {
            FI_ENABLE => endpoint.enable(),
            FI_GETOPSFLAG => {
                let flags = argument.as_mut().ok_or(libc::EINVAL)?;
                endpoint.defaults(*flags).map(|it| *flags = *it.0)
            }
            FI_SETOPSFLAG => {
                let flags = *argument.as_ref().ok_or(libc::EINVAL)?;
                let (defaults, known) = endpoint.defaults(flags)?;
                require(flags & !(known | FI_SEND | FI_RECV) == 0, FI_EBADFLAGS)?;
                *defaults = flags & known;
                Ok(())
            }
            _ => Err(libc::ENOSYS),
        })
    }
}

unsafe extern "C" fn get_name(fid: *mut Fid, into: *mut u8, len: *mut usize) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { with(fid, |it| require(table::copy_name(&it.name, into, len)?, FI_ETOOSMALL)) }
}

unsafe extern "C" fn get_option(
    fid: *mut Fid,
    level: c_int,
    option: c_int,
    into: *mut usize,
    len: *mut usize,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        with(fid, |endpoint| {
            let value = match (level, option) {
                (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV) => endpoint.ledger.plain.least_room,
                (FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE | FI_OPT_MAX_TAGGED_SIZE) => MAX_MESSAGE,
                (FI_OPT_ENDPOINT, FI_OPT_INJECT_MSG_SIZE | FI_OPT_INJECT_TAGGED_SIZE) => {
                    INJECT_SIZE
                }
                _ => return Err(libc::ENOPROTOOPT),
            };
            let room = std::mem::replace(len.as_mut().ok_or(libc::EINVAL)?, size_of::<usize>());
            require(room >= size_of::<usize>() && !into.is_null(), FI_ETOOSMALL)?;
            into.write_unaligned(value);
            Ok(())
        })
    }
}

unsafe extern "C" fn set_option(
    fid: *mut Fid,
    level: c_int,
    option: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        with(fid, |endpoint| match (level, option) {
            (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV) => {
                require(len == size_of::<usize>() && !value.is_null(), libc::EINVAL)?;
                endpoint.ledger.plain.least_room = value.cast::<usize>().read_unaligned();
                Ok(())
            }
            // It calls none either way.
            (FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED) => Ok(()),
            _ => Err(libc::ENOPROTOOPT),
        })
    }
}
