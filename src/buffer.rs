//! What can be sent from and received into.
//!
//! A request owns its buffer, so the memory of each kind here must stay where it is when the
//! buffer itself is moved or forgotten. That is why the traits are sealed.

use std::sync::Arc;

use tagwire_rendezvous::{Source, Target};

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

/// A type that is sent and received as the bytes that it lies in, with no conversion: the integers,
/// the floats, and arrays of them.
///
/// ```
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     id: u64,
/// }
///
/// // SAFETY: its fields are plain, and leave no padding.
/// unsafe impl tagwire::Plain for Particle {}
/// ```
///
/// # Safety
/// It has no padding or other uninitialised byte, and any bytes of its size are a valid value.
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($number:ty)*) => {
        // SAFETY: a number fills its bytes, and any bits are one.
        $(unsafe impl Plain for $number {})*
    };
}

plain!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

// SAFETY: an array has nothing between its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Data to send: `&[T]`, `&[T; N]`, `&Vec<T>`, `Vec<T>`, `Box<[T]>` or `Arc<[T]>` of a [`Plain`]
/// `T`, a [`Memory`](crate::Memory) or a reference to one, a [`Packed`](crate::Packed), or a
/// [`RawBuffer`]. It cannot be implemented for other types; [`Pack`](crate::Pack) serves those.
pub trait SendBuffer: AsSource + Send {}
impl<B: AsSource + Send> SendBuffer for B {}

/// Room to receive into: `&mut [T]`, `&mut [T; N]`, `&mut Vec<T>`, `Vec<T>` or `Box<[T]>` of a
/// [`Plain`] `T`, a [`Memory`](crate::Memory) or a `&mut` to one, a [`Packed`](crate::Packed), or a
/// [`RawBuffer`]. A vector's length is its room, and does not change. It cannot be implemented for
/// other types; [`Unpack`](crate::Unpack) serves those.
pub trait RecvBuffer: AsTarget + Send {}
impl<B: AsTarget + Send> RecvBuffer for B {}

macro_rules! contiguous {
    (send: $($send:ty $(where $s:ident)?),*; recv: $($recv:ty $(where $r:ident)?),*) => {
        $(impl<T: Plain $(, const $s: usize)?> AsSource for $send {
            #[inline]
            unsafe fn source(&mut self) -> Source {
                let data = &self[..];
                // SAFETY: the bytes are behind a pointer that `self` holds, and the caller keeps it.
                unsafe { Source::new(data.as_ptr().cast(), size_of_val(data), None) }
            }
        })*
        $(impl<T: Plain $(, const $r: usize)?> AsTarget for $recv {
            #[inline]
            unsafe fn target(&mut self) -> Target {
                let room = &mut self[..];
                let len = size_of_val(room);
                // SAFETY: as for sending; and any bytes are a valid `T`.
                unsafe { Target::new(room.as_mut_ptr().cast(), len, None) }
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
