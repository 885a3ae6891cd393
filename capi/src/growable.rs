//! Structs that start with their own size, and so can gain fields without breaking the ABI.
//!
//! A caller's struct may be shorter than the library's, and what it lacks is then zero. It may be
//! longer, if what the library lacks is zero.

use std::mem::MaybeUninit;
use std::slice;

use crate::status::*;

/// Far more than any will have, and far less than most garbage.
const LARGEST: usize = 4096;

/// # Safety
/// The type is `repr(C)`, starts with a `usize`, has no padding, and all zeros is a valid value.
pub(crate) unsafe trait Growable: Copy {
    /// Its name in C.
    const NAME: &str;
    /// The size of the fields that a caller cannot leave out.
    const LEAST: usize;
}

/// Reads a field that the caller has just stored. Merged with its neighbour, the load could not be
/// forwarded, and would wait for every earlier store, a ring's cache miss among them.
#[inline(always)]
pub(crate) fn field<T: Copy>(field: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { std::ptr::read_volatile(field) }
}

/// The caller's struct, if it has the size of the library's.
///
/// # Safety
/// `from` is null, or has as many bytes as it says for as long as `'a`.
#[inline(always)]
pub(crate) unsafe fn exact<'a, T: Growable>(from: *const T) -> Option<&'a T> {
    // SAFETY: as promised.
    unsafe { (!from.is_null() && from.cast::<usize>().read() == size_of::<T>()).then(|| &*from) }
}

/// # Safety
/// `at` is null, or has as many bytes as it says.
pub(crate) unsafe fn size<T: Growable>(at: *const T, name: &'static str) -> Result<usize> {
    // SAFETY: as promised.
    let size = unsafe { required(at, name)?.cast::<usize>().read() };
    if (T::LEAST..=LARGEST).contains(&size) && size.is_multiple_of(align_of::<T>()) {
        return Ok(size);
    }
    let why = format_args!("`{name}` has a `size` of {size}; set it to sizeof({})", T::NAME);
    Err(fail(TAGWIRE_ERR_ARGUMENT, why))
}

/// # Safety
/// As for `size`.
pub(crate) unsafe fn read<T: Growable>(from: *const T, name: &'static str) -> Result<T> {
    // SAFETY: the caller's promise is passed on.
    if let Some(&whole) = unsafe { exact(from) } {
        return Ok(whole);
    }
    // SAFETY: as promised.
    let bytes = unsafe { slice::from_raw_parts(from.cast::<u8>(), size(from, name)?) };
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        let (kind, release) = (T::NAME, env!("CARGO_PKG_VERSION"));
        let why = format_args!("`{name}` sets a field of {kind} that release {release} lacks");
        return Err(fail(TAGWIRE_ERR_UNSUPPORTED, why));
    }
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the bytes fit, and each field is then the caller's or zero.
    unsafe {
        value.as_mut_ptr().cast::<u8>().copy_from(known.as_ptr(), known.len());
        Ok(value.assume_init())
    }
}

/// Fills the caller's struct, and leaves as its size that of the fields which both sides have.
///
/// # Safety
/// As for `size`, and the bytes are writable.
pub(crate) unsafe fn write<T: Growable>(to: *mut T, name: &'static str, value: T) -> Result<()> {
    // SAFETY: as promised, and no write goes past the size.
    unsafe {
        let room = size(to, name)?;
        let known = room.min(size_of::<T>());
        to.cast::<u8>().write_bytes(0, room);
        to.cast::<u8>().copy_from((&raw const value).cast(), known);
        to.cast::<usize>().write(known);
    }
    Ok(())
}
