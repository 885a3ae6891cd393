//! The program's memory for one operation: a buffer, or several iovecs.

use std::borrow::Cow;
use std::slice;

use tagwire::raw::{Source, Target};
use tagwire::{RecvBuffer, SendBuffer, gather, scatter};

use super::{IOV_LIMIT, MAX_MESSAGE};
use crate::handle::{Result, array, require};

/// A copy of an array of iovecs, which has to outlive its operation.
pub type Pieces = Option<Box<dyn Send>>;

/// Its maker has promised that the memory is the provider's until the operation ends.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    start: *mut u8,
    len: usize,
    /// Empty if it is contiguous.
    pieces: &'a [libc::iovec],
}

impl<'a> Buffer<'a> {
    /// # Safety
    /// The operation that it is given to may use the bytes until it ends.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Result<Self> {
        require(len <= MAX_MESSAGE, libc::EMSGSIZE)?;
        require(len == 0 || !start.is_null(), libc::EINVAL)?;
        Ok(Self { start: start.cast_mut(), len, pieces: &[] })
    }

    /// # Safety
    /// The same for each of so many iovecs, and a receive's do not overlap.
    #[inline(always)]
    pub unsafe fn vector(first: *const libc::iovec, count: usize) -> Result<Self> {
        require(count <= IOV_LIMIT, libc::EINVAL)?;
        // SAFETY: as promised.
        unsafe {
            let new = |it: &libc::iovec| Self::new(it.iov_base.cast(), it.iov_len);
            match array(first, count)? {
                [only] => new(only),
                pieces => {
                    let add = |len: usize, it| new(it).map(|it| len.saturating_add(it.len));
                    let len = pieces.iter().try_fold(0, add)?;
                    Self::new(first.cast(), len).map(|it| Self { pieces, ..it })
                }
            }
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its start, if it is contiguous.
    #[inline(always)]
    pub fn start(&self) -> Option<*mut u8> {
        self.pieces.is_empty().then_some(self.start)
    }

    fn filled_pieces(self) -> impl Iterator<Item = (*mut u8, usize)> {
        self.pieces.iter().filter(|it| it.iov_len > 0).map(|it| (it.iov_base.cast(), it.iov_len))
    }

    fn slices(self) -> impl Iterator<Item = &'static [u8]> {
        // SAFETY: as promised to `vector`.
        self.filled_pieces().map(|(start, len)| unsafe { slice::from_raw_parts(start, len) })
    }

    /// The bytes of a send, for the length of the call.
    #[inline(always)]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        match self.start() {
            // SAFETY: as promised to `new`.
            Some(start) => unsafe { array(start, self.len) }.unwrap_or_default().into(),
            None => self.slices().collect::<Vec<_>>().concat().into(),
        }
    }

    /// The source is not used after its pieces are dropped.
    #[inline(always)]
    pub fn source(self) -> (Source, Pieces) {
        #[inline(never)]
        fn keep(mut all: impl SendBuffer + 'static) -> (Source, Pieces) {
            // SAFETY: it may be moved, and the caller keeps it.
            (unsafe { all.source() }, Some(Box::new(all)))
        }
        match self.start() {
            // SAFETY: as promised to `new`.
            Some(start) => (unsafe { Source::new(start, self.len, None) }, None),
            None => keep(gather(self.slices().collect::<Vec<_>>())),
        }
    }

    /// The same for a receive.
    #[inline(always)]
    pub fn target(self) -> (Target, Pieces) {
        #[inline(never)]
        fn keep(mut all: impl RecvBuffer + 'static) -> (Target, Pieces) {
            // SAFETY: it may be moved, and the caller keeps it.
            (unsafe { all.target() }, Some(Box::new(all)))
        }
        // SAFETY: as promised to `vector`.
        let slice = |(start, len)| unsafe { slice::from_raw_parts_mut(start, len) };
        match self.start() {
            // SAFETY: as promised to `new`.
            Some(start) => (unsafe { Target::new(start, self.len, None) }, None),
            None => keep(scatter(self.filled_pieces().map(slice).collect::<Vec<_>>())),
        }
    }
}
