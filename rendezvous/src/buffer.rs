//! The user's memory: where a message comes from, and where it goes.
//!
//! Making a buffer is the unsafe step. It promises that the memory is valid until the operation
//! that it is given to completes, so using it is safe; and no access goes past its length.

use std::ffi::{c_int, c_void};
use std::slice;

use tagwire_transports::bytes;

use crate::Completion;
use crate::callbacks::{self, Piece};

/// Writes the `len` bytes of a message that start at `offset` to `out`. Returns 0, or else fails
/// the message. Calls come in order of offset, with no gap, and may split the data anywhere.
pub type PackFn =
    unsafe extern "C" fn(context: *mut c_void, offset: usize, out: *mut u8, len: usize) -> c_int;

/// Takes the `len` bytes of a message that start at `offset`, on the same terms as [`PackFn`].
pub type UnpackFn =
    unsafe extern "C" fn(context: *mut c_void, offset: usize, data: *const u8, len: usize) -> c_int;

/// The data of a send.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    data: *mut u8,
    len: usize,
    pack: Option<PackFn>,
}

// SAFETY: `new` requires that any thread may use the buffer.
unsafe impl Send for Source {}

impl Source {
    /// The `len` bytes at `data`; or, with `pack`, those that it gives for the context `data`.
    ///
    /// # Safety
    /// Until the send completes, any thread may read those bytes, which do not change, or may call
    /// `pack`. Without `pack`, `data` may be null if `len` is zero.
    #[inline(always)]
    pub unsafe fn new(data: *const u8, len: usize, pack: Option<PackFn>) -> Self {
        Self { data: data.cast_mut(), len, pack }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The data, if it is contiguous.
    #[inline(always)]
    pub fn bytes(&self) -> Option<&[u8]> {
        self.pack.is_none().then(|| match self.len {
            0 => &[][..],
            // SAFETY: as promised to `new`.
            len => unsafe { slice::from_raw_parts(self.data, len) },
        })
    }

    /// Whether it has a callback that this thread may not run.
    #[inline(always)]
    pub(crate) fn must_wait(&self) -> bool {
        self.pack.is_some_and(|pack| callbacks::must_wait(pack as usize))
    }

    /// Fills `out` from `offset` on; false if the callback fails.
    #[inline]
    pub fn read(&self, offset: usize, out: &mut [u8]) -> bool {
        self.read_by(bytes::Store::Plain, offset, out)
    }

    /// The same, with contiguous data stored in this way.
    #[inline]
    pub(crate) fn read_by(&self, store: bytes::Store, offset: usize, out: &mut [u8]) -> bool {
        assert!(offset + out.len() <= self.len);
        match (self.bytes(), self.pack) {
            (Some(data), _) => store.copy(out, &data[offset..][..out.len()]),
            (_, Some(pack)) if !out.is_empty() => {
                // SAFETY: as promised to `new`.
                return unsafe { pack(self.data.cast(), offset, out.as_mut_ptr(), out.len()) } == 0;
            }
            _ => {}
        }
        true
    }
}

/// The room of a receive.
#[derive(Debug)]
pub struct Target {
    data: *mut u8,
    capacity: usize,
    unpack: Option<UnpackFn>,
}

// SAFETY: `new` requires that any thread may use the buffer.
unsafe impl Send for Target {}

impl Target {
    /// The `capacity` bytes at `data`; or, with `unpack`, as many for it and the context `data`.
    ///
    /// # Safety
    /// Until the receive completes, any thread may write those bytes, which nothing else uses, or
    /// may call `unpack`. Without `unpack`, `data` may be null if `capacity` is zero.
    #[inline(always)]
    pub unsafe fn new(data: *mut u8, capacity: usize, unpack: Option<UnpackFn>) -> Self {
        Self { data, capacity, unpack }
    }

    /// Room for nothing.
    pub fn empty() -> Self {
        Self { data: std::ptr::null_mut(), capacity: 0, unpack: None }
    }

    /// How many bytes it takes.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The start of the room, if it is contiguous.
    pub(crate) fn start(&self) -> Option<*mut u8> {
        self.unpack.is_none().then_some(self.data)
    }

    /// The room, if it is contiguous.
    #[inline(always)]
    pub fn room(&mut self) -> Option<&mut [u8]> {
        self.unpack.is_none().then(|| match self.capacity {
            0 => &mut [][..],
            // SAFETY: as promised to `new`.
            capacity => unsafe { slice::from_raw_parts_mut(self.data, capacity) },
        })
    }

    /// Stores a short message, or returns false if it would not fit or has to be unpacked.
    #[inline(always)]
    pub(crate) fn write_short(&mut self, data: &[u8]) -> bool {
        let plain = data.len() <= self.capacity && self.unpack.is_none();
        if plain && !data.is_empty() {
            // SAFETY: as promised to `new`, and the length is within the capacity.
            bytes::copy_short(unsafe { slice::from_raw_parts_mut(self.data, data.len()) }, data);
        }
        plain
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.data == other.data
    }

    /// Stores as much of `data` at `offset` as fits; false if the callback fails. `of` names the
    /// receive, in case that is deferred.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        offset: usize,
        data: &[u8],
        of: impl FnOnce() -> Completion,
    ) -> bool {
        let len = data.len().min(self.capacity.saturating_sub(offset));
        match self.unpack {
            _ if len == 0 => true,
            None => {
                // SAFETY: as promised to `new`, and `len` keeps within the capacity.
                let room = unsafe { slice::from_raw_parts_mut(self.data.add(offset), len) };
                bytes::copy(room, &data[..len]);
                true
            }
            Some(unpack) => Self::unpack((self.data, unpack), offset, &data[..len], of()),
        }
    }

    #[cold]
    #[inline(never)]
    fn unpack(
        (context, unpack): (*mut u8, UnpackFn),
        offset: usize,
        data: &[u8],
        of: Completion,
    ) -> bool {
        if callbacks::must_wait(unpack as usize) {
            let target =
                Self { data: context, capacity: offset + data.len(), unpack: Some(unpack) };
            callbacks::defer(Piece { target, of, offset, data: data.to_vec() });
            return true;
        }
        // SAFETY: as promised to `new`.
        unsafe { unpack(context.cast(), offset, data.as_ptr(), data.len()) == 0 }
    }
}
