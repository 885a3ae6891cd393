//! Buffers that are not contiguous: callbacks, and the rows of slices that are built on them.
//!
//! A callback's panic stops here, and fails only its own message.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use tagwire_rendezvous::{PackFn, Source, Target, UnpackFn, callbacks};

use self::own::Own;
use crate::buffer::sealed::{AsSource, AsTarget};

mod own {
    /// Marks callbacks as this module's, which the helper thread may run. Nobody else can name it.
    pub struct Own;
}

/// Data that is not contiguous, and is written piece by piece straight into the transport.
pub trait Pack {
    /// The length of the message in bytes.
    fn size(&self) -> usize;

    /// Fills `out` with the bytes from `offset` on. Calls come in order, with no gap, and may split
    /// the data anywhere. A panic fails this message alone, with [`Error::Callback`](crate::Error).
    fn pack(&mut self, offset: usize, out: &mut [u8]);

    #[doc(hidden)]
    fn own(&self) -> Option<Own> {
        None
    }
}

/// Room that is not contiguous, and is filled piece by piece straight from the transport.
pub trait Unpack {
    /// How many bytes it takes.
    fn capacity(&self) -> usize;

    /// Stores the bytes from `offset` on, on the same terms as [`Pack::pack`].
    fn unpack(&mut self, offset: usize, data: &[u8]);

    #[doc(hidden)]
    fn own(&self) -> Option<Own> {
        None
    }
}

/// Makes a buffer of a [`Pack`] or an [`Unpack`].
///
/// ```
/// struct EveryOther<'a>(&'a [u8]);
///
/// impl tagwire::Pack for EveryOther<'_> {
///     fn size(&self) -> usize {
///         self.0.len().div_ceil(2)
///     }
///
///     fn pack(&mut self, offset: usize, out: &mut [u8]) {
///         for (to, from) in out.iter_mut().zip(self.0.iter().step_by(2).skip(offset)) {
///             *to = *from;
///         }
///     }
/// }
///
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let (world, peer) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
/// world.send(peer, 1, tagwire::Packed::new(EveryOther(b"a-b-c")))?;
/// # let mut got = [0u8; 3];
/// # world.recv(peer, 1, &mut got)?;
/// # assert_eq!(&got, b"abc");
/// # Ok::<(), tagwire::Error>(())
/// ```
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
        let (len, pack): (_, PackFn) = (self.0.size(), pack::<P>);
        self.0.own().inspect(|_| callbacks::trust(pack as usize));
        // SAFETY: the box stays where it is, and the caller leaves it alone.
        unsafe { Source::new((&raw mut *self.0).cast(), len, Some(pack)) }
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
        let (capacity, unpack): (_, UnpackFn) = (self.0.capacity(), unpack::<U>);
        self.0.own().inspect(|_| callbacks::trust(unpack as usize));
        // SAFETY: the box stays where it is, and the caller leaves it alone.
        unsafe { Target::new((&raw mut *self.0).cast(), capacity, Some(unpack)) }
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

    fn own(&self) -> Option<Own> {
        Some(Own)
    }
}

impl Unpack for Parts<&mut [u8]> {
    fn capacity(&self) -> usize {
        self.len()
    }

    fn unpack(&mut self, offset: usize, data: &[u8]) {
        self.walk(offset, data.len(), |slice, to, from| slice[to].copy_from_slice(&data[from]));
    }

    fn own(&self) -> Option<Own> {
        Some(Own)
    }
}

/// Sends these slices, one after another, as one message.
///
/// ```
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let (world, peer) = (endpoint.context(0), endpoint.add_peer(endpoint.address())?);
/// world.send(peer, 1, tagwire::gather([&b"head"[..], b"and body"]))?;
/// let (mut head, mut body) = ([0u8; 4], [0u8; 8]);
/// world.recv(peer, 1, tagwire::scatter([&mut head[..], &mut body]))?;
/// assert_eq!((&head, &body), (b"head", b"and body"));
/// # Ok::<(), tagwire::Error>(())
/// ```
pub fn gather<'a>(slices: impl IntoIterator<Item = &'a [u8]>) -> Packed<impl Pack + Send + 'a> {
    Parts::packed(slices)
}

/// Receives one message into these slices, one after another.
pub fn scatter<'a>(
    slices: impl IntoIterator<Item = &'a mut [u8]>,
) -> Packed<impl Unpack + Send + 'a> {
    Parts::packed(slices)
}
