//! Shared mappings that a forked child gets a copy of, as it does of ordinary memory.
//!
//! A private mapping of the same file would still show the parent's later writes. So the parent
//! copies the pages that have been used before it forks, and the child puts those in their place.

use std::ffi::c_void;
use std::os::fd::RawFd;
use std::ptr;

use libc::{MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE};

use super::{install_handlers, unshared};

/// While this lives, a child has its own copy of a mapping.
pub(crate) struct CopyOnFork {
    start: usize,
}

impl CopyOnFork {
    /// # Safety
    /// The `len` bytes at `start` are a whole mapping of `file` from offset `at`. The mapping and
    /// the descriptor outlive the result.
    pub unsafe fn new(start: *mut u8, len: usize, file: RawFd, at: u64) -> Self {
        install_handlers();
        let start = start.expose_provenance();
        unshared().regions.push(Region { start, len, file, at: at as i64, copy: None });
        Self { start }
    }
}

impl Drop for CopyOnFork {
    fn drop(&mut self) {
        unshared().regions.retain(|region| region.start != self.start);
    }
}

pub(super) struct Region {
    start: usize,
    len: usize,
    file: RawFd,
    at: i64,
    /// During a fork, unless there was no room for it.
    copy: Option<usize>,
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

impl Region {
    pub fn make_copy(&mut self) {
        let flags = MAP_PRIVATE | MAP_NORESERVE | libc::MAP_ANONYMOUS;
        let (mut next, end) = (self.at, self.at + self.len as i64);
        // SAFETY: a new mapping as long as the region. Each piece lies within both, and the kernel
        // does the reading, so other threads may be writing.
        unsafe {
            let copy = libc::mmap(ptr::null_mut(), self.len, PROT_READ | PROT_WRITE, flags, -1, 0);
            if copy == MAP_FAILED {
                return;
            }
            self.copy = Some(copy.expose_provenance());
            while let data = libc::lseek(self.file, next, libc::SEEK_DATA)
                && (next..end).contains(&data)
            {
                let len = libc::lseek(self.file, data, libc::SEEK_HOLE).clamp(data, end) - data;
                let into = copy.byte_add((data - self.at) as usize);
                match libc::pread(self.file, into, len as usize, data) {
                    read @ 1.. => next = data + read as i64,
                    _ => return self.drop_copy(),
                }
            }
        }
    }

    pub fn drop_copy(&mut self) {
        // SAFETY: nothing else knows of that mapping.
        self.copy.take().map(|copy| unsafe { libc::munmap(pointer(copy), self.len) });
    }

    /// Without a copy, the child's writes are its own at least.
    pub fn use_copy(self) {
        let (start, len) = (pointer(self.start), self.len);
        let (moves, private) =
            (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, MAP_PRIVATE | MAP_NORESERVE);
        // SAFETY: either call leaves the same bytes at the same addresses.
        unsafe {
            if self
                .copy
                .is_none_or(|it| libc::mremap(pointer(it), len, len, moves, start) == MAP_FAILED)
            {
                libc::mmap(
                    start,
                    len,
                    PROT_READ | PROT_WRITE,
                    private | libc::MAP_FIXED,
                    self.file,
                    self.at,
                );
            }
        }
    }
}
