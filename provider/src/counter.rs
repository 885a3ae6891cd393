//! Counters. Endpoints count their own operations, and a counter adds up those that it is bound to.

use std::ffi::c_int;

use crate::abi::*;
use crate::domain::{Domain, Member, State, may_wait};
use crate::endpoint::Direction;
use crate::handle::*;

/// Indices of the two counts.
pub const DONE: usize = 0;
pub const FAILED: usize = 1;

pub struct Counter {
    /// What the program has added, and what closed endpoints had counted. It wraps.
    pub base: [u64; 2],
    /// Endpoints, by their keys.
    pub sources: Vec<(usize, Direction)>,
    may_wait: bool,
}

pub type Handle = Object<Member, 1>;

static FID: Functions = functions![close, unsupported, unsupported, unsupported];
static OPS: Functions = functions![
    read::<DONE>,
    read::<FAILED>,
    add::<DONE>,
    set::<DONE>,
    wait,
    add::<FAILED>,
    set::<FAILED>,
];

impl State {
    fn count(&self, key: usize, which: usize) -> u64 {
        let Counter { base, sources, .. } = &self.counters[key];
        let counts = sources.iter().map(|&(it, side)| self.endpoints[it].counts(side)[which]);
        counts.fold(base[which], u64::wrapping_add)
    }

    fn poll_sources(&mut self, key: usize) {
        for &(endpoint, _) in &self.counters[key].sources {
            self.endpoints[endpoint].poll(&mut self.queues);
        }
    }

    fn add_to(&mut self, key: usize, which: usize, amount: u64) {
        let Counter { base, sources, .. } = &mut self.counters[key];
        base[which] = base[which].wrapping_add(amount);
        sources.iter().for_each(|&(endpoint, _)| self.endpoints[endpoint].notify());
    }
}

pub unsafe extern "C" fn open(
    domain: *mut Fid,
    attr: *mut CntrAttr,
    out: *mut *mut Fid,
    context: Context,
) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        opening(attr, out, |attr| {
            require(attr.events == 0 && attr.flags == 0, libc::ENOSYS)?;
            let (domain, may_wait) = (Domain::of(domain).clone(), may_wait(attr.wait_obj)?);
            let counter = Counter { base: [0; 2], sources: Vec::new(), may_wait };
            let key = domain.enter(|state| state.counters.insert(counter));
            Ok(Handle::create((FI_CLASS_CNTR, context, FID), [word(OPS)], Member { domain, key }))
        })
    }
}

unsafe extern "C" fn close(fid: *mut Fid) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        Handle::of(fid).enter(|state, key| {
            require(state.counters[key].sources.is_empty(), libc::EBUSY)
                .map(|()| state.counters.remove(key))
        })?;
        Handle::free(fid);
        Ok(())
    })
}

/// # Safety
/// It is an open counter, and the program keeps to the threading model.
unsafe fn with(fid: *mut Fid, action: impl FnOnce(&mut State, usize)) -> c_int {
    guarded(|| {
        // SAFETY: as promised.
        unsafe { Handle::of(fid).enter(action) };
        Ok(())
    })
}

unsafe extern "C" fn read<const WHICH: usize>(fid: *mut Fid) -> u64 {
    let mut count = 0;
    // SAFETY: libfabric's contract.
    unsafe {
        with(fid, |state, key| {
            state.poll_sources(key);
            count = state.count(key, WHICH);
        });
    }
    count
}

unsafe extern "C" fn add<const WHICH: usize>(fid: *mut Fid, amount: u64) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { with(fid, |state, key| state.add_to(key, WHICH, amount)) }
}

unsafe extern "C" fn set<const WHICH: usize>(fid: *mut Fid, value: u64) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe {
        with(fid, |state, key| {
            state.add_to(key, WHICH, value.wrapping_sub(state.count(key, WHICH)));
        })
    }
}

unsafe extern "C" fn wait(fid: *mut Fid, threshold: u64, milliseconds: c_int) -> c_int {
    // SAFETY: libfabric's contract.
    guarded(|| unsafe {
        let (&Member { ref domain, key }, mut failures) = (Handle::of(fid), None);
        let endpoints = |state: &State| state.counters[key].sources.iter().map(|it| it.0).collect();
        let waited = domain.block(milliseconds, endpoints, |state| {
            require(state.counters[key].may_wait, libc::EINVAL)?;
            let before = *failures.get_or_insert(state.count(key, FAILED));
            state.poll_sources(key);
            if state.count(key, DONE) >= threshold {
                return Ok(());
            }
            Err(if state.count(key, FAILED) == before { libc::EAGAIN } else { FI_EAVAIL })
        });
        waited.map_err(|error| if error == libc::EAGAIN { libc::ETIMEDOUT } else { error })
    })
}
