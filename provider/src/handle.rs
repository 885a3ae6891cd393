//! The edge between C and the provider: objects as C holds them, and the wall that stops panics.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::abi::*;

/// A failure is one of libfabric's error numbers, which are positive.
pub type Result<T = ()> = std::result::Result<T, c_int>;

/// Runs a whole call that returns a count, and turns its failure or its panic into a number.
#[inline(always)]
pub fn counted(call: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(FI_EOTHER)) {
        Ok(count) => count as isize,
        Err(error) => -error as isize,
    }
}

/// The same for one that returns zero.
#[inline(always)]
pub fn guarded(call: impl FnOnce() -> Result) -> c_int {
    counted(
        #[inline(always)]
        move || call().map(|()| 0),
    ) as c_int
}

/// Fails with this error unless a condition holds.
#[inline(always)]
pub fn require(holds: bool, error: c_int) -> Result {
    if holds { Ok(()) } else { Err(error) }
}

/// Prints a cause that an error number cannot convey, and that an MPI would not ask for.
#[cold]
pub fn complain(cause: impl Display) {
    // One write keeps the lines of different ranks apart.
    let _ = std::io::stderr()
        .write_all(format!("tagwire: {}: {cause}\n", tagwire::raw::why::own_name()).as_bytes());
}

/// # Safety
/// Unless it is null, it points to so many items.
#[inline(always)]
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(libc::EINVAL),
        // SAFETY: as promised.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

/// Copies as much of a text as fits, with its final zero.
///
/// # Safety
/// Unless `room` is zero, `into` has so many bytes.
pub unsafe fn copy_text(text: &[u8], into: *mut libc::c_char, room: usize) -> usize {
    let Some(most) = room.checked_sub(1).filter(|_| !into.is_null()) else { return 0 };
    let len = text.len().min(most);
    // SAFETY: as promised. The program may have passed the text as the buffer too.
    unsafe {
        ptr::copy(text.as_ptr(), into.cast(), len);
        into.add(len).write(0);
    }
    len + 1
}

/// One word of a table of functions.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Slot(pub *const c_void);

// SAFETY: it is a size, or the address of a function.
unsafe impl Sync for Slot {}

/// Stands for any function: C's callers remove their own arguments.
pub extern "C" fn unsupported() -> isize {
    -libc::ENOSYS as isize
}

/// One of libfabric's `fi_ops` structures: its size, and then these functions, in its order.
macro_rules! functions {
    ($($function:expr),* $(,)?) => {{
        use $crate::handle::Slot;
        const SIZE: usize = size_of::<Slot>() * (1 + [$(stringify!($function)),*].len());
        &[Slot(std::ptr::without_provenance(SIZE)), $(Slot($function as *const std::ffi::c_void)),*]
    }};
}
pub(crate) use functions;

/// A table of functions.
pub type Functions = &'static [Slot];

/// For an interface of which nothing is offered. It is longer than any.
pub static NOTHING: [Slot; 24] = {
    let mut all = [Slot(unsupported as *const c_void); 24];
    all[0] = Slot(ptr::without_provenance(size_of::<Slot>()));
    all
};

/// An object: a `fid`, the `N` words that libfabric puts after it, and then the provider's own.
#[repr(C)]
pub struct Object<T, const N: usize> {
    pub fid: Fid,
    pub words: [usize; N],
    pub own: T,
}

/// The word for a table.
pub fn word(functions: Functions) -> usize {
    functions.as_ptr().expose_provenance()
}

impl<T, const N: usize> Object<T, N> {
    /// Gives C a new object. Pairs with `free`.
    pub fn create(
        (class, context, ops): (usize, Context, Functions),
        words: [usize; N],
        own: T,
    ) -> *mut Fid {
        let fid = Fid { class, context, ops: ops.as_ptr().cast() };
        Box::into_raw(Box::new(Self { fid, words, own })).cast()
    }

    /// # Safety
    /// `create` gave it, and it is not freed while the result is in use.
    #[inline(always)]
    pub unsafe fn of<'a>(fid: *const Fid) -> &'a T {
        // SAFETY: as promised.
        unsafe { &(*fid.cast::<Self>()).own }
    }

    /// # Safety
    /// `create` gave it, and it is not used again.
    pub unsafe fn free(fid: *mut Fid) -> T {
        // SAFETY: as promised.
        unsafe { Box::from_raw(fid.cast::<Self>()).own }
    }
}

/// Runs a call that makes an object from its attributes, and stores that for C.
///
/// # Safety
/// Each pointer is null or valid.
pub unsafe fn opening<A>(
    attributes: *mut A,
    out: *mut *mut Fid,
    open: impl FnOnce(&mut A) -> Result<*mut Fid>,
) -> c_int {
    // SAFETY: as promised.
    guarded(|| unsafe {
        let (attributes, out) = attributes.as_mut().zip(out.as_mut()).ok_or(libc::EINVAL)?;
        open(attributes).map(|fid| *out = fid)
    })
}
