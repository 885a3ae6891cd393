//! Message buffers with a datatype. Bytes that the datatype skips hold a filler, and so does a
//! guard after the end, so that comparing whole buffers also finds stray writes.

use std::ffi::c_void;

use mpi::{
    Address, Count,
    datatype::{self, DatatypeRef, UncommittedUserDatatype, UserDatatype},
    traits::{AsDatatype, Collection, Equivalence, Pointer, PointerMut},
};
use tagwire_mpi_tests::plan::{Layout, Message};

const FILLER: u8 = 0xa5;
const GUARD: usize = 64;

pub fn payload(message: &Message) -> Vec<u8> {
    let mut bytes = vec![0; message.size];
    fastrand::Rng::with_seed(message.content).fill(&mut bytes);
    bytes
}

/// The memory of a buffer for `capacity` bytes, once it holds `payload`.
pub fn image(layout: Layout, capacity: usize, payload: &[u8]) -> Vec<u8> {
    let (lead, block, gap) = match layout {
        Layout::Plain => (0, capacity.max(1), 0),
        Layout::Blocks { lead, block, gap } => (lead, block, gap),
    };
    let mut memory = vec![FILLER; lead + capacity + capacity / block * gap + GUARD];
    for (place, piece) in memory[lead..].chunks_mut(block + gap).zip(payload.chunks(block)) {
        place[..piece.len()].copy_from_slice(piece);
    }
    memory
}

pub struct Buffer {
    memory: Vec<u8>,
    capacity: Count,
    derived: Option<UserDatatype>,
}

impl Buffer {
    pub fn new(layout: Layout, capacity: usize, payload: &[u8]) -> Self {
        let derived = match layout {
            Layout::Plain => None,
            Layout::Blocks { lead, block, gap } => {
                let (whole, stride) = (capacity / block, block + gap);
                let byte = u8::equivalent_datatype();
                let [count, length, step] = [whole, block, stride].map(|n| n as Count);
                let blocks = UncommittedUserDatatype::vector(count, length, step, &byte);
                let rest = UncommittedUserDatatype::contiguous((capacity % block) as Count, &byte);
                let places = [lead as Address, (lead + whole * stride) as Address];
                Some(UserDatatype::structured(&[1, 1], &places, &[blocks, rest]))
            }
        };
        Self { memory: image(layout, capacity, payload), capacity: capacity as Count, derived }
    }

    pub fn memory(&self) -> &[u8] {
        &self.memory
    }

    /// Overwrites a sent buffer, so that a send which completed too early delivers wrong data.
    pub fn spoil(mut self) {
        self.memory.fill(!FILLER);
        std::hint::black_box(&self.memory);
    }
}

// SAFETY: `image` sizes the memory for all that the datatype and the count describe.
unsafe impl AsDatatype for Buffer {
    type Out = DatatypeRef<'static>;

    fn as_datatype(&self) -> Self::Out {
        use mpi::raw::{AsRaw, FromRaw};
        self.derived.as_ref().map_or_else(u8::equivalent_datatype, |derived| {
            // SAFETY: the handle is only used during calls that borrow the buffer, its owner.
            unsafe { DatatypeRef::from_raw(derived.as_raw()) }
        })
    }
}

// SAFETY: a derived datatype covers the whole capacity; the plain one covers a byte.
unsafe impl Collection for Buffer {
    fn count(&self) -> Count {
        if self.derived.is_some() { 1 } else { self.capacity }
    }
}

// SAFETY: the memory lives as long as the buffer, and stays put when the buffer moves.
unsafe impl Pointer for Buffer {
    fn pointer(&self) -> *const c_void {
        self.memory.as_ptr().cast()
    }
}

// SAFETY: as for `Pointer`.
unsafe impl PointerMut for Buffer {
    fn pointer_mut(&mut self) -> *mut c_void {
        self.memory.as_mut_ptr().cast()
    }
}

// SAFETY: the pointer, the count and the datatype agree, as said above.
unsafe impl datatype::Buffer for Buffer {}

// SAFETY: likewise, and any bytes are valid.
unsafe impl datatype::BufferMut for Buffer {}
