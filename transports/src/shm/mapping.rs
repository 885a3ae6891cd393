//! A shared mapping of a part of a file, which ends when it is dropped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::{self, NonNull};

use crate::page_size;

/// The whole pages around its bytes are mapped.
pub(super) struct Mapping {
    start: NonNull<u8>,
    /// Where `start` is in the file.
    at: usize,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and gives out only its address.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

fn checked(result: *mut libc::c_void) -> io::Result<NonNull<u8>> {
    let start = NonNull::new(result.cast()).filter(|_| result != libc::MAP_FAILED);
    start.ok_or_else(io::Error::last_os_error)
}

impl Mapping {
    /// Maps pages that are all allocated, so that no access to them takes a fault.
    pub fn populated(file: &File, at: usize, len: usize) -> io::Result<Self> {
        Self::new(file.as_raw_fd(), at, len, libc::MAP_POPULATE)
    }

    /// The same for new zeroes in a file that nobody can open.
    pub fn anonymous(len: usize) -> io::Result<Self> {
        Self::new(-1, 0, len, libc::MAP_POPULATE | libc::MAP_ANONYMOUS)
    }

    /// Maps a range whose pages are allocated as they are used.
    pub fn lazy(file: &File, at: usize, len: usize) -> io::Result<Self> {
        Self::new(file.as_raw_fd(), at, len, 0)
    }

    /// Maps a range with holes, which a core dump must not fill.
    pub fn sparse(file: &File, at: usize, len: usize) -> io::Result<Self> {
        let mapping = Self::lazy(file, at, len)?;
        let (pages, len) = mapping.pages();
        // SAFETY: advice on the mapping just made, which changes none of its contents.
        unsafe { libc::madvise(pages, len, libc::MADV_DONTDUMP) };
        Ok(mapping)
    }

    fn new(file: RawFd, at: usize, len: usize, flags: i32) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | flags);
        let skip = at % page_size();
        // SAFETY: a new mapping at an address of the kernel's choice, which `drop` unmaps. It is
        // longer than `skip`.
        unsafe {
            let pages =
                libc::mmap(ptr::null_mut(), skip + len, access, flags, file, (at - skip) as _);
            Ok(Self { start: checked(pages)?.add(skip), at, len })
        }
    }

    fn pages(&self) -> (*mut libc::c_void, usize) {
        let skip = self.at % page_size();
        (self.start().wrapping_sub(skip).cast(), skip + self.len)
    }

    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Where a range of the file starts, if all of it is mapped here.
    #[inline(always)]
    pub fn find(&self, range: Range<usize>) -> Option<NonNull<u8>> {
        let skip = range.start.checked_sub(self.at)?;
        // SAFETY: the range starts within the mapping.
        (range.start < range.end && range.end - self.at <= self.len)
            .then(|| unsafe { self.start.add(skip) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (pages, len) = self.pages();
        // SAFETY: whoever uses the address holds the mapping.
        unsafe { libc::munmap(pages, len) };
    }
}

/// The first page of a file, through which more of it can be mapped without a descriptor.
pub(super) struct Anchor(Mapping);

impl Anchor {
    pub fn new(file: &File) -> io::Result<Self> {
        Mapping::sparse(file, 0, page_size()).map(Self)
    }

    /// Maps a range after the first page. For a moment that takes the room of all before it too.
    pub fn map(&mut self, range: Range<usize>) -> io::Result<Mapping> {
        let page = self.0.len;
        let gap =
            (range.start / page * page).checked_sub(page).ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the anchor's address is never given out, so it may move. It grows to hold the
        // range, and each part of that is then unmapped or has one owner.
        unsafe {
            let grown = libc::mremap(self.0.start().cast(), page, range.end, libc::MREMAP_MAYMOVE);
            self.0.start = checked(grown)?;
            libc::munmap(self.0.start().add(page).cast(), gap);
            Ok(Mapping { start: self.0.start.add(range.start), at: range.start, len: range.len() })
        }
    }
}
