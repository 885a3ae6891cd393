//! A cache and a device together, and memory to try them on.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tagwire_rendezvous::registration::{Cache, ManualWatcher, page_size};
use tagwire_transports::rdma::pins::{Access, Keys, PinCache, Registrar, Span};

/// A registrar whose registrations can be read as the device sees them.
pub trait Device: Registrar + Send + Sized {
    fn open() -> io::Result<Self>;
    fn read(&mut self, keys: Keys, span: Span) -> Vec<u8>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Invalidation {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub enum Bytes {
    Fresh,
    Stale,
}

pub struct Rig<D: Device> {
    pub cache: Box<dyn PinCache>,
    pub device: D,
}

impl<D: Device> Rig<D> {
    pub fn new(invalidation: Invalidation) -> Self {
        // Small, since an ordinary user's memlock limit is shared by all the tests that run.
        let budget = 3 * size();
        let cache: Box<dyn PinCache> = match invalidation {
            Invalidation::On => Box::new(Cache::new(budget)),
            Invalidation::Off => Box::new(Cache::with_watcher(budget, ManualWatcher::new().0)),
        };
        Self { cache, device: D::open().unwrap() }
    }

    /// Writes new bytes to `span` and says whether the device sees them.
    pub fn send(&mut self, span: Span) -> Bytes {
        let written = fill(span);
        let pin = self.cache.acquire(&mut self.device, span, Access::LocalRead).unwrap();
        let seen = self.device.read(pin.keys, span);
        self.cache.release(&mut self.device, pin);
        if seen == written { Bytes::Fresh } else { Bytes::Stale }
    }

    /// Maps a buffer and sends it once.
    pub fn sent_buffer(&mut self) -> Span {
        let span = map_new(size());
        assert_eq!(self.send(span), Bytes::Fresh);
        span
    }

    pub fn hits(&mut self, span: Span) -> bool {
        let before = self.cache.stats().hits;
        assert_eq!(self.send(span), Bytes::Fresh);
        self.cache.stats().hits > before
    }
}

impl<D: Device> Drop for Rig<D> {
    fn drop(&mut self) {
        self.cache.clear(&mut self.device);
    }
}

/// The size of a test buffer.
pub fn size() -> usize {
    4 * page_size()
}

/// Fills memory that the caller owns with bytes that no other call writes, and returns them.
pub fn fill(span: Span) -> Vec<u8> {
    static STAMP: AtomicUsize = AtomicUsize::new(1);
    let bytes = STAMP.fetch_add(1, Relaxed).to_le_bytes().repeat(span.len / size_of::<usize>());
    // SAFETY: tests pass only writable memory of their own, to which they hold no reference.
    unsafe { (span.start as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
    bytes
}

/// Addresses far from those the kernel hands out, so that no other thread takes them when free.
pub fn unused(len: usize) -> Span {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 36);
    Span { start: NEXT.fetch_add(len + page_size(), Relaxed), len }
}

pub fn try_map(span: Span, flags: i32, fd: i32) -> bool {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: tests pass only addresses of their own.
    unsafe { libc::mmap(span.start as _, span.len, protection, flags, fd, 0).addr() == span.start }
}

pub const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

pub fn map(span: Span) {
    assert!(try_map(span, PRIVATE | libc::MAP_FIXED_NOREPLACE, -1));
}

pub fn map_new(len: usize) -> Span {
    let span = unused(len);
    map(span);
    span
}

pub fn unmap(span: Span) {
    // SAFETY: tests pass only addresses of their own.
    assert_eq!(unsafe { libc::munmap(span.start as _, span.len) }, 0);
}

pub fn advise(span: Span, advice: i32) {
    // SAFETY: tests pass only addresses of their own.
    assert_eq!(unsafe { libc::madvise(span.start as _, span.len, advice) }, 0);
}

pub fn page_of(span: Span, page: usize) -> Span {
    Span { start: span.start + page * page_size(), len: page_size() }
}
