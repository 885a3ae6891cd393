//! Copying a large message straight between two processes' buffers, on both cores.
//!
//! The receiver reads from the front (`fetch`), and asks the sender to write from the back
//! (`assist`). They claim chunks through one shared word (`claim`), so either can do all of it: a
//! side that is busy, or that the kernel refuses, just claims nothing.
//!
//! A buffer in its owner's heap is reached through a mapping, and any other by a system call.
//! Between two heaps, each side does its own half of every transfer before it takes from the
//! other's: the lines of a reused buffer then stay in one core's cache.
//!
//! Where system calls are slower than two copies, the sender *relays* its claims through the ring
//! instead. The receiver then reads only once no piece has come for a while.
//!
//! An address that has passed through a ring is used only if its checksum is right.
//!
//! Under Yama the system calls need the other process's leave. That is for its program, MPI or
//! launcher to give: a process has one `PR_SET_PTRACER`, which cannot be read, so any call here
//! would either take a right from someone or give it to everyone.

pub(super) mod assist;
mod claim;
pub(super) mod fetch;
pub(super) mod huge_pages;

use std::io;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Heap;
use crate::Handle;

/// Tells damage from chance; it is no defence against a peer that means harm.
fn checksum(words: &[u64]) -> u32 {
    let mix =
        |sum: u64, word: &u64| (sum.rotate_left(29) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (words.iter().chain(&[0]).fold(1, mix) >> 32) as u32
}

/// Where a buffer is, as its owner tells a peer.
#[derive(Clone, Copy)]
pub(super) enum BufferLocation {
    /// At this address in the owner's process.
    Private(u64),
    /// At this offset in the owner's heap.
    Heap(u64),
}

impl BufferLocation {
    /// No address of a process has this bit.
    const IN_HEAP: u64 = 1 << 63;

    pub fn of(heap: Option<&Heap>, data: *const u8, len: usize) -> Self {
        let offset = heap.and_then(|heap| heap.offset_of(data, len));
        offset.map_or(Self::Private(data.expose_provenance() as u64), Self::Heap)
    }

    pub fn offered(handle: Handle) -> Self {
        let exposure: Exposure = zerocopy::transmute!(handle.0);
        Self::unpack(exposure.location)
    }

    pub fn is_in_heap(self) -> bool {
        matches!(self, Self::Heap(_))
    }

    fn pack(self) -> u64 {
        match self {
            Self::Private(address) => address,
            Self::Heap(offset) => Self::IN_HEAP | offset,
        }
    }

    fn unpack(word: u64) -> Self {
        if word < Self::IN_HEAP { Self::Private(word) } else { Self::Heap(word - Self::IN_HEAP) }
    }
}

/// The contents of a [`Handle`].
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Exposure {
    location: u64,
    key: u32,
    checksum: u32,
}

impl Exposure {
    /// Set in the key if the sender means to relay.
    const RELAYS: u32 = 1 << 31;

    fn new(location: u64, key: u32) -> Self {
        Self { location, key, checksum: checksum(&[location, key.into()]) }
    }
}

/// Whether a handle is as its sender made it.
pub(super) fn is_sound(handle: Handle) -> bool {
    let Exposure { location, key, checksum } = zerocopy::transmute!(handle.0);
    Exposure::new(location, key).checksum == checksum
}

/// The payload of an `ASSIST` frame.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    into: u64,
    len: u64,
    key: u32,
    slot: u32,
    generation: u32,
    checksum: u32,
}

impl Request {
    fn right_checksum(&self) -> u32 {
        checksum(&[self.into, self.len, self.key.into(), self.slot.into(), self.generation.into()])
    }
}

type CrossCopy = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> libc::ssize_t;

/// Moves `len` bytes between this process and another, in the direction of `call`.
///
/// # Safety
/// `local` is valid for `len` bytes of the access that `call` makes.
unsafe fn cross_copy(
    call: CrossCopy,
    pid: u32,
    local: usize,
    remote: u64,
    len: usize,
) -> io::Result<()> {
    let range = |start: usize| libc::iovec { iov_base: start as *mut _, iov_len: len };
    // SAFETY: the caller guarantees the local range, and the kernel checks the remote one.
    match unsafe { call(pid as libc::pid_t, &range(local), 1, &range(remote as usize), 1, 0) } {
        ..0 => Err(io::Error::last_os_error()),
        moved if moved as usize == len => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}

/// Whether an error will recur with every buffer. A fault is one mapping's: the kernel cannot pin
/// device memory, for one.
fn is_lasting(error: &io::Error) -> bool {
    !matches!(error.raw_os_error(), Some(libc::EFAULT | libc::ENOMEM))
}
