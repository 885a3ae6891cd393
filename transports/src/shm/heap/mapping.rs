//! A shared mapping of a part of a file, which ends when it is dropped.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;

pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and gives out only its address.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps pages that are all allocated, so that no access to them takes a fault.
    pub fn populated(file: &File, at: u64, len: usize) -> io::Result<Self> {
        Self::new(file, at, len, libc::MAP_POPULATE)
    }

    /// Maps a range with holes, which a core dump must not fill.
    pub fn sparse(file: &File, at: u64, len: usize) -> io::Result<Self> {
        let mapping = Self::new(file, at, len, 0)?;
        // SAFETY: advice on the mapping just made, which changes none of its contents.
        unsafe { libc::madvise(mapping.start.cast(), len, libc::MADV_DONTDUMP) };
        Ok(mapping)
    }

    fn new(file: &File, at: u64, len: usize, flags: i32) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | flags);
        // SAFETY: a new mapping at an address of the kernel's choice. `drop` unmaps it.
        match unsafe { libc::mmap(ptr::null_mut(), len, access, flags, file.as_raw_fd(), at as _) }
        {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start: start.cast(), len }),
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever uses the address holds the mapping.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
