//! Buffers from an endpoint's allocator.

use std::fmt;
use std::ops::{Deref, DerefMut};

use tagwire_rendezvous::{Source, Target};
use tagwire_transports::shm::Block;

use crate::buffer::sealed::{AsSource, AsTarget};

/// Bytes from [`Endpoint::alloc`](crate::Endpoint::alloc), which that endpoint moves faster than
/// any others, whole or in slices.
///
/// They start at a page boundary, and stay valid after the endpoint has closed. A forked child
/// shares them with its parent, and gets no copy.
pub struct Memory(pub(crate) Block);

impl Deref for Memory {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Memory {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("len", &self.len()).finish_non_exhaustive()
    }
}

macro_rules! buffers {
    (send: $($send:ty),*; recv: $($recv:ty),*) => {
        $(impl AsSource for $send {
            #[inline]
            unsafe fn source(&mut self) -> Source {
                // SAFETY: the bytes are a mapping that `self` holds, and the caller keeps it.
                unsafe { Source::new(self.as_ptr(), self.len(), None) }
            }
        })*
        $(impl AsTarget for $recv {
            #[inline]
            unsafe fn target(&mut self) -> Target {
                let len = self.len();
                // SAFETY: as for sending.
                unsafe { Target::new(self.as_mut_ptr(), len, None) }
            }
        })*
    };
}

buffers! {
    send: Memory, &Memory;
    recv: Memory, &mut Memory
}
