//! A caller's data or room, in its three forms: bytes, callbacks and iovecs.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use tagwire::raw::{Source, Target};
use tagwire::{RecvBuffer, SendBuffer, gather, scatter};

use crate::status::*;

/// Flag of a send or a receive: `data` is an array of `struct iovec`, and `len` or `capacity` says
/// how many there are. The array itself is free when the call returns. A receive's do not overlap.
pub const TAGWIRE_IOVEC: u32 = 0x1;

/// Writes the `len` bytes of a message that start at `offset` to `out`. Returns 0, or else fails
/// the message. Calls come in order, with no gap, and may split the data anywhere.
pub type PackFn = Option<
    unsafe extern "C" fn(context: *mut c_void, offset: usize, out: *mut u8, len: usize) -> c_int,
>;

/// Takes the `len` bytes of a message that start at `offset`, on the terms of tagwire_pack_fn.
pub type UnpackFn = Option<
    unsafe extern "C" fn(context: *mut c_void, offset: usize, data: *const u8, len: usize) -> c_int,
>;

/// A copy of an iovec array, which has to outlive its operation.
pub(crate) type Pieces = Box<dyn Send>;

/// Refuses what can be neither bytes nor, with `callback`, a context and a length.
#[inline(always)]
pub(crate) fn check(data: *const c_void, len: usize, callback: bool) -> Result<()> {
    if len > isize::MAX as usize {
        return Err(too_long("data", len));
    }
    if data.is_null() && len != 0 && !callback {
        required(data, "data")?;
    }
    Ok(())
}

/// # Safety
/// Unless it is null, `data` has `count` iovecs.
unsafe fn iovecs(data: *const c_void, count: usize, callback: bool) -> Result<Vec<NonNull<[u8]>>> {
    if callback {
        return Err(fail(TAGWIRE_ERR_ARGUMENT, "TAGWIRE_IOVEC excludes `pack` and `unpack`"));
    }
    // SAFETY: as promised.
    let iovecs = unsafe { array(data.cast::<libc::iovec>(), count, "data")?.as_ref() };
    let total = iovecs.iter().fold(0usize, |total, it| total.saturating_add(it.iov_len));
    check(data, total, false)?;
    iovecs.iter().map(|it| array(it.iov_base.cast::<u8>(), it.iov_len, "iov_base")).collect()
}

/// # Safety
/// As for `Source::new`, or for each iovec. The source is not used after its pieces are dropped.
#[inline]
pub(crate) unsafe fn source(
    (data, len, pack): (*const c_void, usize, PackFn),
    flags: u64,
) -> Result<(Source, Option<Pieces>)> {
    unsafe fn keep(mut buffer: impl SendBuffer + 'static) -> (Source, Option<Pieces>) {
        // SAFETY: the buffer may be moved, and the caller keeps it.
        (unsafe { buffer.source() }, Some(Box::new(buffer)))
    }
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if flags & u64::from(TAGWIRE_IOVEC) != 0 {
            let pieces = iovecs(data, len, pack.is_some())?;
            return Ok(keep(gather(pieces.into_iter().map(|it| it.as_ref()))));
        }
        check(data, len, pack.is_some())?;
        Ok((Source::new(data.cast(), len, pack), None))
    }
}

/// # Safety
/// As for `Target::new`, or for each iovec. The target is not used after its pieces are dropped.
#[inline]
pub(crate) unsafe fn target(
    (data, capacity, unpack): (*mut c_void, usize, UnpackFn),
    flags: u64,
) -> Result<(Target, Option<Pieces>)> {
    unsafe fn keep(mut buffer: impl RecvBuffer + 'static) -> (Target, Option<Pieces>) {
        // SAFETY: the buffer may be moved, and the caller keeps it.
        (unsafe { buffer.target() }, Some(Box::new(buffer)))
    }
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if flags & u64::from(TAGWIRE_IOVEC) != 0 {
            let pieces = iovecs(data, capacity, unpack.is_some())?;
            return Ok(keep(scatter(pieces.into_iter().map(|mut it| it.as_mut()))));
        }
        check(data, capacity, unpack.is_some())?;
        Ok((Target::new(data.cast(), capacity, unpack), None))
    }
}
