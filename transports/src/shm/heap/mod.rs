//! Buffers that peers on this host can map, and so copy from and to with no system call.
//!
//! An endpoint's heap is one unnamed file that never shrinks. Each [`Block`] is a range of it that
//! is allocated while the block lives, and a hole otherwise. So a new block is zeroed, and a peer's
//! mapping (`windows`) stays right through any reuse and holds no freed memory.
//!
//! Where there can be no such file, or it may grow no more, a block is memory that no peer can map.

pub(super) mod windows;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, process, slice};

use super::mapping::Mapping;
use super::memfd;
use crate::fork::CopyOnFork;
use crate::host;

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
    #[error("{}", host::explain(.0))]
    System(#[from] io::Error),
}

/// One endpoint's shared buffers. It lasts as long as any of them.
pub struct Heap {
    /// With its inode.
    file: Option<(File, u32)>,
    /// A forked child shares the file, and must leave it alone.
    owner: u32,
    allocator: Mutex<Allocator>,
}

#[derive(Default)]
struct Allocator {
    /// The length of each block's range, by its offset. The file need not reach that far.
    taken: BTreeMap<u64, usize>,
    /// The offset and length of each block that is in the file, by its address.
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
    pub fn new() -> Arc<Self> {
        let file = memfd::create(HEAP_NAME).and_then(|file| {
            memfd::seal(&file, SEALS)?;
            let inode = file.metadata()?.ino() as u32;
            Ok((file, inode))
        });
        let file = file.inspect_err(|error| log::debug!("peers cannot map buffers: {error}")).ok();
        Arc::new(Self { file, owner: process::id(), allocator: Mutex::default() })
    }

    /// Gives `len` zeroes from a page boundary on, with all their memory in place.
    pub fn alloc(self: &Arc<Self>, len: usize) -> Result<Block, HeapError> {
        let (file_range, file) = self.reserve(len)?;
        let (at, size) = (file_range.at as usize, file_range.size);
        let Some(file) = file else {
            return Ok(Block { _own: None, mapping: Mapping::anonymous(size)?, file_range, len });
        };
        for done in (0..size).step_by(PIECE) {
            memfd::allocate(file, at + done, PIECE.min(size - done))?;
        }
        Ok(self.enter(Block {
            _own: None,
            mapping: Mapping::populated(file, at, size)?,
            file_range,
            len,
        }))
    }

    /// The same, but as ordinary memory: a page takes room once it is used, and a forked child has
    /// its own copy. It fails where peers could not map it.
    pub fn alloc_ordinary(self: &Arc<Self>, len: usize) -> Result<Block, HeapError> {
        let (file_range, file) = self.reserve(len)?;
        let (at, size) = (file_range.at, file_range.size);
        let file = file.ok_or(io::Error::from(io::ErrorKind::Unsupported))?;
        let mapping = Mapping::lazy(file, at as usize, size)?;
        // SAFETY: the block drops this before its mapping, and its range keeps the file.
        let own = unsafe { CopyOnFork::new(mapping.start(), size, file.as_raw_fd(), at) };
        Ok(self.enter(Block { _own: Some(own), mapping, file_range, len }))
    }

    fn enter(&self, block: Block) -> Block {
        self.allocator().mapped.insert(block.as_ptr().addr(), (block.file_range.at, block.len));
        block
    }

    /// Takes a range for `len` bytes, and gives the file if the range is in it.
    fn reserve(self: &Arc<Self>, len: usize) -> Result<(FileRange, Option<&File>), HeapError> {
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
        Ok((file_range, grown?))
    }

    /// The file, if there is one and it may be that long.
    fn grow_to(&self, len: u64) -> io::Result<Option<&File>> {
        let Some((file, _)) = &self.file else { return Ok(None) };
        if len > file.metadata()?.len() {
            if len > memfd::longest() as u64 {
                return Ok(None);
            }
            file.set_len(len)?;
        }
        Ok(Some(file))
    }

    /// Where in the file these bytes are, if one block holds them all.
    pub(super) fn offset_of(&self, data: *const u8, len: usize) -> Option<u64> {
        let (&start, &(at, room)) = self.allocator().mapped.range(..=data.addr()).next_back()?;
        let skip = data.addr() - start;
        (len <= room.checked_sub(skip)?).then_some(at + skip as u64)
    }

    /// The descriptor and the inode, by which peers find the file.
    pub(super) fn identity(&self) -> u64 {
        self.file
            .as_ref()
            .map_or(0, |(file, inode)| (file.as_raw_fd() as u64) << 32 | *inode as u64)
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(|(file, _)| file.as_fd())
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
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: a system call with no pointer, on a range that no block has any more.
        let punch = |file: BorrowedFd| unsafe {
            libc::fallocate(file.as_raw_fd(), mode, self.at as _, self.size as _) == 0
        };
        // A range that may not be zeroes stays taken.
        if !self.is_inherited() && self.heap.descriptor().is_none_or(punch) {
            self.heap.allocator().taken.remove(&self.at);
        }
    }
}

/// One buffer of a [`Heap`].
pub struct Block {
    _own: Option<CopyOnFork>,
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
