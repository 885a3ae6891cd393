//! A mapped segment, and the checked views into it.
//!
//! Segments are unnamed and sealed against resizing, and each part is allocated before it is
//! touched: a kill leaves no file, and neither a peer nor a full `/dev/shm` can cause a SIGBUS.

use std::ffi::CStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::PermissionsExt;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::layout::*;
use super::ring::Words;

const SEALS: i32 = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes a file that has no path, and that only this user may open.
pub(super) fn unnamed_file(name: &CStr, len: usize, seals: i32) -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let file = unsafe { File::from_raw_fd(checked(libc::memfd_create(name.as_ptr(), flags))?) };
    file.set_permissions(Permissions::from_mode(0o600))?;
    file.set_len(len as u64)?;
    // SAFETY: a system call on an open descriptor, with no pointer.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
    Ok(file)
}

pub(super) fn allocate(file: &File, at: usize, len: usize) -> io::Result<()> {
    loop {
        // SAFETY: a system call on an open descriptor, with no pointer.
        match checked(unsafe { libc::fallocate(file.as_raw_fd(), 0, at as _, len as _) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

pub(super) struct Segment(NonNull<u8>);

// SAFETY: a segment gives out only atomics, and lines whose use the ring protocol orders.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// Makes an endpoint's own segment. Peers can reach it for as long as the file is open.
    pub fn create() -> io::Result<(File, Arc<Self>)> {
        let file = unnamed_file(c"tagwire", SEGMENT_BYTES, SEALS)?;
        let segment = Self::map(&file)?;
        segment.prefer_this_node();
        allocate(&file, 0, SLOTS_AT)?;
        segment.header().magic.store(MAGIC, Relaxed);
        Ok((file, segment))
    }

    /// Maps a peer's segment, having checked that it is one.
    pub fn attach(file: &File) -> io::Result<Arc<Self>> {
        let foreign = || io::Error::other("it is not a segment of this version of tagwire");
        // SAFETY: a system call on an open descriptor, with no pointer.
        let seals = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
        if seals < 0 || seals & SEALS != SEALS || file.metadata()?.len() != SEGMENT_BYTES as u64 {
            return Err(foreign());
        }
        let segment = Self::map(file)?;
        if segment.header().magic.load(Relaxed) == MAGIC { Ok(segment) } else { Err(foreign()) }
    }

    fn map(file: &File) -> io::Result<Arc<Self>> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice. `drop` unmaps it.
        let base = unsafe {
            libc::mmap(
                ptr::null_mut(),
                SEGMENT_BYTES,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        match NonNull::new(base.cast()) {
            Some(start) if base != libc::MAP_FAILED => {
                // A core dump would otherwise allocate, and write out, every unused slot.
                // SAFETY: advice on the mapping just made, which changes none of its contents.
                unsafe { libc::madvise(base, SEGMENT_BYTES, libc::MADV_DONTDUMP) };
                Ok(Arc::new(Self(start)))
            }
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Has every page come from the caller's NUMA node if it can. The policy stays with the file,
    /// so it holds for the slots that senders allocate too. A kernel that refuses costs only speed.
    fn prefer_this_node(&self) {
        const BITS: usize = libc::c_ulong::BITS as usize;
        let (mut node, mut nodes) = (0u32, [0 as libc::c_ulong; 1024 / BITS]);
        // SAFETY: the one pointer that is not null is to a local of the right type.
        unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) };
        let Some(word) = nodes.get_mut(node as usize / BITS) else { return };
        *word = 1 << (node as usize % BITS);
        // The kernel reads one bit fewer than it is told.
        let (mode, bits) = (libc::MPOL_PREFERRED as usize, nodes.len() * BITS + 1);
        // SAFETY: the range is this mapping, whose contents stay, and the mask has that many bits.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.0.as_ptr(),
                SEGMENT_BYTES,
                mode,
                nodes.as_ptr(),
                bits,
                0usize,
            )
        };
    }

    /// Allocates the memory of a slot, before its first use.
    pub fn allocate_slot(file: &File, slot: usize) -> io::Result<()> {
        allocate(file, SLOTS_AT + slot * SLOT_BYTES, SLOT_BYTES)
    }

    #[inline(always)]
    pub fn header(&self) -> &SegmentHeader {
        // SAFETY: the mapping starts with a segment header, is page-aligned, and any bits are a
        // valid one.
        unsafe { self.0.cast().as_ref() }
    }

    /// The aligned word that holds the byte at an offset, if that is in the segment.
    #[inline(always)]
    pub fn word(&self, offset: u32) -> Option<&AtomicU32> {
        let offset = offset as usize & !3;
        // SAFETY: it lies in the mapping, aligned, and any bits are a valid one.
        (offset < SEGMENT_BYTES).then(|| unsafe { self.0.add(offset).cast().as_ref() })
    }

    /// Where something of this segment lies in it.
    pub fn offset_of<T>(&self, part: *const T) -> u32 {
        part.addr().wrapping_sub(self.0.addr().get()) as u32
    }

    /// The lines that a slot's sender writes: those of a large ring, or else the slot's own.
    pub fn ring(self: &Arc<Self>, slot: usize, large: Option<usize>) -> Ring {
        assert!(slot < SENDER_SLOTS && large.is_none_or(|ring| ring < LARGE_RINGS));
        let slot_at = SLOTS_AT + slot * SLOT_BYTES;
        let (at, len) = match large {
            Some(ring) => (large_ring_at(ring), large_ring_at(ring + 1) - large_ring_at(ring)),
            None => (slot_at + size_of::<SlotHeader>(), SLOT_BYTES - size_of::<SlotHeader>()),
        };
        // SAFETY: the assertion keeps both offsets, and what follows them, within the mapping.
        let (slot, start) = unsafe { (self.0.add(slot_at).cast(), self.0.add(at)) };
        Ring { start, lines: (len / LINE) as u32, slot, segment: self.clone() }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every view holds the segment, so none is left.
        unsafe { libc::munmap(self.0.as_ptr().cast(), SEGMENT_BYTES) };
    }
}

/// One pair's current lines, and its slot.
pub(super) struct Ring {
    start: NonNull<u8>,
    lines: u32,
    slot: NonNull<SlotHeader>,
    segment: Arc<Segment>,
}

// SAFETY: the pointers lead into `segment`, which any thread may use.
unsafe impl Send for Ring {}

impl Ring {
    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    #[inline(always)]
    pub fn slot(&self) -> &SlotHeader {
        // SAFETY: it lies in the mapping, aligned, and any bits are a valid slot.
        unsafe { self.slot.as_ref() }
    }

    /// Where a line starts. The ring protocol says who may use it.
    #[inline(always)]
    pub fn line(&self, line: u32) -> *mut u8 {
        debug_assert!(line < self.lines);
        self.start.as_ptr().wrapping_add(line as usize * LINE)
    }

    /// Maps all its pages at once, which spares the first lap a fault for each. A kernel that
    /// refuses costs only speed.
    pub fn populate(&self) {
        // SAFETY: advice on a part of the mapping, which changes none of its contents.
        unsafe {
            libc::madvise(
                self.start.as_ptr().cast(),
                self.lines as usize * LINE,
                libc::MADV_POPULATE_WRITE,
            )
        };
    }

    /// Hints that a line is about to be read.
    #[inline(always)]
    pub fn prepare_to_read(&self, line: u32) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes no memory, and every x86-64 has this one.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(self.line(line).cast());
        }
        let _ = line;
    }

    #[inline(always)]
    fn stamp(&self, line: u32) -> &AtomicU32 {
        // SAFETY: both ends of a ring keep their place below `lines`, and lines are aligned.
        unsafe { AtomicU32::from_ptr(self.line(line).cast()) }
    }

    #[inline(always)]
    fn position(&self) -> &AtomicU64 {
        &self.slot().position.0
    }
}

impl Words for Ring {
    #[inline(always)]
    fn lines(&self) -> u32 {
        self.lines
    }
    #[inline(always)]
    fn load_stamp(&self, line: u32, order: Ordering) -> u32 {
        self.stamp(line).load(order)
    }
    #[inline(always)]
    fn store_stamp(&self, line: u32, stamp: u32, order: Ordering) {
        self.stamp(line).store(stamp, order);
    }
    #[inline(always)]
    fn load_position(&self, order: Ordering) -> u64 {
        self.position().load(order)
    }
    #[inline(always)]
    fn store_position(&self, position: u64, order: Ordering) {
        self.position().store(position, order);
        self.slot().blocked.wake();
    }
}
