//! Buffers that peers on this host can map, and so copy from and to with no system call.
//!
//! An endpoint's heap is one unnamed file that never shrinks. Each [`Block`] is a range of it that
//! is allocated while the block lives, and a hole otherwise. So a new block is zeroed, and a peer's
//! mapping (`windows`) stays right through any reuse and holds no freed memory.

mod mapping;
pub(super) mod windows;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, process, slice};

use self::mapping::Mapping;
use super::segment;

/// The file's name, which shows in `/proc/self/maps`.
pub const HEAP_NAME: &CStr = c"tagwire-buffers";
/// The file's length is a multiple of this, and peers map so much at a time.
const WINDOW: usize = 16 << 20;
/// Each block is a mapping, of which Linux allows a process 65,530.
const MOST_BLOCKS: usize = 4096;
/// Pages are taken so many bytes at a time. Older kernels undo a call that any signal interrupts,
/// so under a profiler's timer a long one would never end.
const PIECE: usize = 256 << 10;
const SEALS: i32 = libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL;

/// Why a heap gave no block.
#[derive(Debug, thiserror::Error)]
pub enum HeapError {
    /// It would hold too many bytes.
    #[error(
        "an endpoint's buffers may take half of the host's memory, {limit} bytes, and they take \
         {used}; ask for less, or drop some"
    )]
    Full {
        /// What its blocks take now.
        used: usize,
        /// The most that they may.
        limit: usize,
    },
    /// It would hold too many blocks.
    #[error("the endpoint has its limit of {MOST_BLOCKS} buffers; use slices of larger ones")]
    TooMany,
    /// It is a parent process's.
    #[error("the endpoint was inherited through a fork; open one in this process")]
    Inherited,
    /// The kernel refused.
    #[error("{0}; check the free memory, and the limits that `ulimit -v -f -n` shows")]
    System(#[from] io::Error),
}

/// One endpoint's shared buffers. It lasts as long as any of them.
pub struct Heap {
    file: File,
    inode: u32,
    /// A forked child shares the file, and must leave it alone.
    owner: u32,
    allocator: Mutex<Allocator>,
}

#[derive(Default)]
struct Allocator {
    /// The length of each range of the file that is taken, by its offset.
    taken: BTreeMap<u64, usize>,
    /// Each block's offset and length, by its address.
    mapped: BTreeMap<usize, (u64, usize)>,
}

impl Allocator {
    /// The lowest offset at which so many bytes are free.
    fn gap(&self, size: usize) -> u64 {
        let mut at = 0;
        for (&start, &len) in &self.taken {
            if start - at >= size as u64 {
                break;
            }
            at = start + len as u64;
        }
        at
    }
}

impl Heap {
    /// Makes an empty one, which takes a descriptor and no memory.
    pub fn new() -> Result<Arc<Self>, HeapError> {
        let file = segment::unnamed_file(HEAP_NAME, 0, SEALS)?;
        let inode = file.metadata()?.ino() as u32;
        Ok(Arc::new(Self { file, inode, owner: process::id(), allocator: Mutex::default() }))
    }

    /// Gives `len` zeroes from a page boundary on, with all their memory in place.
    pub fn alloc(self: &Arc<Self>, len: usize) -> Result<Block, HeapError> {
        if self.owner != process::id() {
            return Err(HeapError::Inherited);
        }
        // SAFETY: calls with no pointer.
        let [page, pages] = [libc::_SC_PAGESIZE, libc::_SC_PHYS_PAGES]
            .map(|it| unsafe { libc::sysconf(it) } as usize);
        let mut allocator = self.allocator();
        let (used, limit) = (allocator.taken.values().sum(), (pages / 2).saturating_mul(page));
        if len.max(1) > limit.saturating_sub(used) {
            return Err(HeapError::Full { used, limit });
        }
        if allocator.taken.len() == MOST_BLOCKS {
            return Err(HeapError::TooMany);
        }
        let size = len.max(1).next_multiple_of(page);
        let at = allocator.gap(size);
        allocator.taken.insert(at, size);
        let grown = self.grow_to((at + size as u64).next_multiple_of(WINDOW as u64));
        drop(allocator);

        let file_range = FileRange { heap: self.clone(), at, size };
        grown?;
        for done in (0..size).step_by(PIECE) {
            segment::allocate(&self.file, at as usize + done, PIECE.min(size - done))?;
        }
        let mapping = Mapping::populated(&self.file, at, size)?;
        self.allocator().mapped.insert(mapping.start().addr(), (at, len));
        Ok(Block { mapping, file_range, len })
    }

    fn grow_to(&self, len: u64) -> io::Result<()> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only writes `limit`.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        // The kernel's own refusal comes with a signal that kills.
        if len > limit.rlim_cur {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        if len > self.file.metadata()?.len() { self.file.set_len(len) } else { Ok(()) }
    }

    /// Where in the file these bytes are, if one block holds them all.
    pub(super) fn offset_of(&self, data: *const u8, len: usize) -> Option<u64> {
        let (&start, &(at, room)) = self.allocator().mapped.range(..=data.addr()).next_back()?;
        let skip = data.addr() - start;
        (len <= room.checked_sub(skip)?).then_some(at + skip as u64)
    }

    /// The descriptor and the inode, by which peers find the file.
    pub(super) fn identity(&self) -> u64 {
        (self.file.as_raw_fd() as u64) << 32 | u64::from(self.inode)
    }

    fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A range of the file, which becomes a free hole when this is dropped.
struct FileRange {
    heap: Arc<Heap>,
    at: u64,
    size: usize,
}

impl FileRange {
    fn is_inherited(&self) -> bool {
        self.heap.owner != process::id()
    }
}

impl Drop for FileRange {
    fn drop(&mut self) {
        let (file, mode) =
            (self.heap.file.as_raw_fd(), libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE);
        // SAFETY: a system call with no pointer, on a range that no block has any more.
        let punch = || unsafe { libc::fallocate(file, mode, self.at as _, self.size as _) } == 0;
        // A range that may not be zeroes stays taken.
        if !self.is_inherited() && punch() {
            self.heap.allocator().taken.remove(&self.at);
        }
    }
}

/// One buffer of a [`Heap`].
pub struct Block {
    /// Dropped before the range: the registration cache learns of an unmap, but not of a hole.
    mapping: Mapping,
    file_range: FileRange,
    len: usize,
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped, and a peer writes them only for a receive that has them.
        unsafe { slice::from_raw_parts(self.mapping.start(), self.len) }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and no other block has this range.
        unsafe { slice::from_raw_parts_mut(self.mapping.start(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // In a child, the lock may be held by a thread that was not copied.
        if !self.file_range.is_inherited() {
            self.file_range.heap.allocator().mapped.remove(&self.mapping.start().addr());
        }
    }
}
