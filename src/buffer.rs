//! What can be sent from and received into.
//!
//! A request owns its buffer, so the memory of each kind here must stay where it is when the
//! buffer itself is moved or forgotten. That is why the traits are sealed.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;

use tagwire_rendezvous::{Source, Target};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) mod sealed {
    use super::{Source, Target};

    pub trait AsSource {
        /// # Safety
        /// `self` is neither used nor dropped while the result is in use. It may be moved.
        unsafe fn source(&mut self) -> Source;
    }

    pub trait AsTarget {
        /// # Safety
        /// `self` is neither used nor dropped while the result is in use. It may be moved.
        unsafe fn target(&mut self) -> Target;
    }
}

use sealed::{AsSource, AsTarget};

/// Data to send: `&[T]`, `&[T; N]`, `&Vec<T>`, `Vec<T>`, `Box<[T]>` or `Arc<[T]>` of a plain `T`
/// (one that is [`IntoBytes`]), a [`Memory`](crate::Memory) or a reference to one, a [`Packed`], or
/// a [`RawBuffer`].
pub trait SendBuffer: AsSource + Send {}
impl<B: AsSource + Send> SendBuffer for B {}

/// Room to receive into: `&mut [T]`, `&mut [T; N]`, `&mut Vec<T>`, `Vec<T>` or `Box<[T]>` of a
/// plain `T` (one that is [`FromBytes`]), a [`Memory`](crate::Memory) or a `&mut` to one, a
/// [`Packed`], or a [`RawBuffer`]. A vector's length is its room, and does not change.
pub trait RecvBuffer: AsTarget + Send {}
impl<B: AsTarget + Send> RecvBuffer for B {}

macro_rules! contiguous {
    (send: $($send:ty $(where $s:ident)?),*; recv: $($recv:ty $(where $r:ident)?),*) => {
        $(impl<T: IntoBytes + Immutable $(, const $s: usize)?> AsSource for $send {
            #[inline]
            unsafe fn source(&mut self) -> Source {
                let bytes = self[..].as_bytes();
                // SAFETY: the bytes are behind a pointer that `self` holds, and the caller keeps it.
                unsafe { Source::new(bytes.as_ptr(), bytes.len(), None) }
            }
        })*
        $(impl<T: FromBytes + IntoBytes $(, const $r: usize)?> AsTarget for $recv {
            #[inline]
            unsafe fn target(&mut self) -> Target {
                let bytes = self[..].as_mut_bytes();
                // SAFETY: as for sending; and any bytes are a valid `T`.
                unsafe { Target::new(bytes.as_mut_ptr(), bytes.len(), None) }
            }
        })*
    };
}

contiguous! {
    send: &[T], &[T; N] where N, &Vec<T>, Vec<T>, Box<[T]>, Arc<[T]>;
    recv: &mut [T], &mut [T; N] where N, &mut Vec<T>, Vec<T>, Box<[T]>
}

/// Memory that the caller answers for, as a runtime does for its user's buffers.
#[derive(Clone, Copy, Debug)]
pub struct RawBuffer {
    data: *mut u8,
    len: usize,
}

// SAFETY: `new` requires that any thread may use the memory.
unsafe impl Send for RawBuffer {}

impl RawBuffer {
    /// The `len` bytes at `data`.
    ///
    /// # Safety
    /// While any request that was given this buffer is unfinished, even one that was dropped, any
    /// thread may use the bytes: for a send they are readable and do not change, and for a receive
    /// they are writable and not otherwise used. Receives that share bytes leave them undefined.
    pub unsafe fn new(data: *mut u8, len: usize) -> Self {
        Self { data, len }
    }
}

impl AsSource for RawBuffer {
    #[inline]
    unsafe fn source(&mut self) -> Source {
        // SAFETY: as promised to `new`.
        unsafe { Source::new(self.data, self.len, None) }
    }
}

impl AsTarget for RawBuffer {
    #[inline]
    unsafe fn target(&mut self) -> Target {
        // SAFETY: as promised to `new`.
        unsafe { Target::new(self.data, self.len, None) }
    }
}

/// Data that is not contiguous, and is written piece by piece straight into the transport.
pub trait Pack {
    /// The length of the message in bytes.
    fn size(&self) -> usize;

    /// Fills `out` with the bytes from `offset` on. Calls come in order, with no gap, and may split
    /// the data anywhere. A panic fails this message alone, with [`Error::Callback`](crate::Error).
    fn pack(&mut self, offset: usize, out: &mut [u8]);
}

/// Room that is not contiguous, and is filled piece by piece straight from the transport.
pub trait Unpack {
    /// How many bytes it takes.
    fn capacity(&self) -> usize;

    /// Stores the bytes from `offset` on, on the same terms as [`Pack::pack`].
    fn unpack(&mut self, offset: usize, data: &[u8]);
}

/// Makes a buffer of a [`Pack`] or an [`Unpack`].
#[derive(Debug)]
pub struct Packed<P>(Box<P>);

impl<P> Packed<P> {
    /// Wraps the callbacks' state.
    pub fn new(packer: P) -> Self {
        Self(Box::new(packer))
    }

    /// Gives the state back.
    pub fn into_inner(self) -> P {
        *self.0
    }
}

fn status_of(callback: impl FnOnce()) -> c_int {
    catch_unwind(AssertUnwindSafe(callback)).is_err().into()
}

impl<P: Pack> AsSource for Packed<P> {
    unsafe fn source(&mut self) -> Source {
        unsafe extern "C" fn pack<P: Pack>(
            this: *mut c_void,
            at: usize,
            out: *mut u8,
            len: usize,
        ) -> c_int {
            // SAFETY: `this` is the box below, and the engine passes a slice's parts.
            status_of(|| unsafe {
                (*this.cast::<P>()).pack(at, slice::from_raw_parts_mut(out, len))
            })
        }
        let len = self.0.size();
        // SAFETY: the box stays where it is, and the caller leaves it alone.
        unsafe { Source::new((&raw mut *self.0).cast(), len, Some(pack::<P>)) }
    }
}

impl<U: Unpack> AsTarget for Packed<U> {
    unsafe fn target(&mut self) -> Target {
        unsafe extern "C" fn unpack<U: Unpack>(
            this: *mut c_void,
            at: usize,
            data: *const u8,
            len: usize,
        ) -> c_int {
            // SAFETY: `this` is the box below, and the engine passes a slice's parts.
            status_of(|| unsafe {
                (*this.cast::<U>()).unpack(at, slice::from_raw_parts(data, len))
            })
        }
        let capacity = self.0.capacity();
        // SAFETY: the box stays where it is, and the caller leaves it alone.
        unsafe { Target::new((&raw mut *self.0).cast(), capacity, Some(unpack::<U>)) }
    }
}

/// A row of slices, and the place in it that the last call reached.
struct Parts<S> {
    slices: Vec<S>,
    index: usize,
    /// The message's offset at which slice `index` starts.
    start: usize,
}

impl<S: AsRef<[u8]>> Parts<S> {
    fn packed(slices: impl IntoIterator<Item = S>) -> Packed<Self> {
        Packed::new(Self { slices: slices.into_iter().collect(), index: 0, start: 0 })
    }

    fn len(&self) -> usize {
        self.slices.iter().map(|slice| slice.as_ref().len()).sum()
    }

    /// Gives `copy` each slice that holds some of `len` bytes from `offset`, with the range of
    /// them in the slice and the range among those bytes.
    fn walk(&mut self, offset: usize, len: usize, mut copy: impl FnMut(&mut S, Range, Range)) {
        if offset < self.start {
            (self.index, self.start) = (0, 0);
        }
        let mut done = 0;
        while done < len {
            let slice = &mut self.slices[self.index];
            let (at, size) = (offset + done - self.start, slice.as_ref().len());
            if at >= size {
                (self.index, self.start) = (self.index + 1, self.start + size);
                continue;
            }
            let count = (size - at).min(len - done);
            copy(slice, at..at + count, done..done + count);
            done += count;
        }
    }
}

type Range = std::ops::Range<usize>;

impl Pack for Parts<&[u8]> {
    fn size(&self) -> usize {
        self.len()
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) {
        self.walk(offset, out.len(), |slice, from, to| out[to].copy_from_slice(&slice[from]));
    }
}

impl Unpack for Parts<&mut [u8]> {
    fn capacity(&self) -> usize {
        self.len()
    }

    fn unpack(&mut self, offset: usize, data: &[u8]) {
        self.walk(offset, data.len(), |slice, to, from| slice[to].copy_from_slice(&data[from]));
    }
}

/// Sends these slices, one after another, as one message.
pub fn gather<'a>(slices: impl IntoIterator<Item = &'a [u8]>) -> Packed<impl Pack + Send + 'a> {
    Parts::packed(slices)
}

/// Receives one message into these slices, one after another.
pub fn scatter<'a>(
    slices: impl IntoIterator<Item = &'a mut [u8]>,
) -> Packed<impl Unpack + Send + 'a> {
    Parts::packed(slices)
}
