//! Ownership of the library's objects, and the meaning of its error numbers.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{io, process};

use slab::Slab;

use super::memlock::{memlock_limit, pinned_bytes};
use crate::rdma::device::{Error, Result};

pub(super) const RESOLVE_TRIES: u32 = 16;

pub(super) type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// An object that is destroyed on drop, but only by the process that made it: a forked child
/// shares the kernel's objects with its parent.
pub(super) struct Owned<T> {
    object: NonNull<T>,
    destroy: Destroy<T>,
    maker: u32,
    /// Whether it is a queue that takes the [`extended`](super::extended) calls.
    pub is_extended: bool,
}

// SAFETY: libibverbs ties no object to a thread. A thread domain asks only for one at a time.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of the call just made; if that is null, returns the error number.
    ///
    /// # Safety
    /// `object` is null or new, `destroy` suits it, and it is dropped before those it was made
    /// from.
    pub unsafe fn new(object: *mut T, destroy: Destroy<T>) -> Result<Self, i32> {
        let object = NonNull::new(object).ok_or_else(errno)?;
        Ok(Self { object, destroy, maker: process::id(), is_extended: false })
    }

    pub fn extended(mut self) -> Self {
        self.is_extended = true;
        self
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.maker == process::id() {
            // SAFETY: the object is live, and this is its last use. A failure leaves it to the
            // kernel, which frees it with the context.
            unsafe { (self.destroy)(self.as_ptr()) };
        }
    }
}

/// The objects of one kind, by handle.
pub(super) struct Objects<T>(Slab<Owned<T>>);

impl<T> Objects<T> {
    pub fn new() -> Self {
        Self(Slab::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn next_handle(&self) -> u32 {
        self.0.vacant_key() as u32
    }

    pub fn insert(&mut self, object: Owned<T>) -> u32 {
        self.0.insert(object) as u32
    }

    #[inline]
    pub fn find(&self, handle: u32) -> Option<&Owned<T>> {
        self.0.get(handle as usize)
    }

    #[inline]
    pub fn get(&self, handle: u32) -> Result<&Owned<T>> {
        match self.find(handle) {
            Some(object) => Ok(object),
            None => Err(Error::Invalid("the handle's object has been destroyed")),
        }
    }

    /// An object that the library refuses to destroy stays.
    pub fn destroy(&mut self, handle: u32, call: &'static str) -> Result<()> {
        let object = self.get(handle)?;
        // SAFETY: the object is live, and is forgotten if this succeeds. The library refuses to
        // destroy one that another depends on.
        match unsafe { (object.destroy)(object.as_ptr()) } {
            libc::EBUSY => return Err(Error::Invalid("the queue is still in use")),
            code => check(call, code)?,
        }
        let _ = ManuallyDrop::new(self.0.remove(handle as usize));
        Ok(())
    }
}

pub(super) fn errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)
}

/// Most calls return an error number, but some drivers return -1 and set `errno`.
pub(super) fn check(call: &'static str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(Error::Os { call, errno: code }),
        _ => Err(Error::Os { call, errno: errno() }),
    }
}

/// Repeats a call that looks up a peer's Ethernet address. The kernel gives that one second, which
/// is also how long it waits before it asks again, so one lost ARP packet would fail the call.
pub(super) fn resolving<T>(tries: u32, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..tries {
        match call() {
            Err(Error::Os { errno: libc::ETIMEDOUT, .. }) => {}
            result => return result,
        }
    }
    Err(Error::Unresolved { seconds: tries })
}

/// Explains a failure to make `what`, which would have pinned about `need` bytes. The kernel gives
/// the same number for the memlock limit as for a full adapter, so its sum is done again here.
#[cold]
pub(super) fn refusal(call: &'static str, what: &'static str, need: u64, errno: i32) -> Error {
    if matches!(errno, libc::ENOMEM | libc::EPERM)
        && let Some(limit) = memlock_limit()
    {
        let pinned = pinned_bytes().unwrap_or(0);
        if pinned.saturating_add(need) > limit {
            return Error::Memlock { limit, pinned, need };
        }
    }
    match errno {
        libc::ENOMEM | libc::ENOSPC | libc::EAGAIN => Error::Exhausted(what),
        _ => Error::Os { call, errno },
    }
}

/// The bytes in the pages that a range touches.
pub(super) fn page_bytes(start: usize, len: usize) -> u64 {
    let page = crate::page_size() as u64;
    (start as u64 % page).saturating_add(len as u64).div_ceil(page).saturating_mul(page)
}

/// What a driver may pin for a queue: a ring rounded up to a power of two, and a doorbell's page.
pub(super) fn queue_bytes(depth: u32, entry_bytes: u32) -> u64 {
    let ring = (u64::from(depth) + 1).next_power_of_two().saturating_mul(entry_bytes.into());
    page_bytes(0, ring as usize).saturating_add(page_bytes(0, 1))
}
