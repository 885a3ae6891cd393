//! A mapped segment, and the checked views into it.
//!
//! Segments are unnamed and sealed against resizing, and each part is allocated before it is
//! touched: a kill leaves no file, and neither a peer nor a full `/dev/shm` can cause a SIGBUS.
//!
//! The owner maps all of it. A sender maps the header and its own slot, and more when it needs
//! that. It keeps no descriptor, and unmaps nothing until it lets go of the segment.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::address::Name;
use super::layout::*;
use super::mapping::{Anchor, Mapping};
use super::memfd;
use super::ring::Words;
use super::spares::Spares;
use super::wake_socket::WakeFlag;

const SEALS: i32 = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
/// An overview also covers the slots of so many senders that have yet to come.
const LATER_SLOTS: usize = 16;

pub(super) struct Segment {
    /// From the header on.
    front: Mapping,
    /// Every ring that was in use when it was mapped.
    overview: OnceLock<Mapping>,
    /// `None` for the owner.
    pieces: Option<Box<Pieces>>,
    slots: usize,
    spares: Spares,
}

/// What a sender has mapped besides the header.
struct Pieces {
    anchor: Mutex<Anchor>,
    slot: OnceLock<Mapping>,
    large_rings: [OnceLock<Mapping>; LARGE_RINGS],
}

fn slot_range(slot: usize) -> Range<usize> {
    slot_at(slot)..slot_at(slot + 1)
}

fn large_ring_range(ring: usize) -> Range<usize> {
    large_ring_at(ring)..large_ring_at(ring + 1)
}

impl Segment {
    /// Makes an endpoint's own segment. Peers can reach it for as long as the file is open.
    pub fn create(name: Name, spares: &Spares) -> io::Result<(File, Arc<Self>)> {
        let slots = (memfd::longest().saturating_sub(SLOTS_AT) / SLOT_BYTES).min(SENDER_SLOTS);
        if slots < FEWEST_SLOTS {
            return Err(io::Error::other(format!(
                "it takes a file of {} bytes, and the limit is {}; raise `ulimit -f`",
                slot_at(FEWEST_SLOTS),
                memfd::longest()
            )));
        }
        let file = memfd::create(&CString::new(name.to_string())?).map_err(|error| match error
            .raw_os_error()
        {
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => io::Error::other(format!(
                "memfd_create is refused: {error}; allow it in the sandbox"
            )),
            _ => error,
        })?;
        file.set_len(slot_at(slots) as u64)?;
        memfd::seal(&file, SEALS)?;
        let segment = Self::new(Mapping::sparse(&file, 0, slot_at(slots))?, None, slots, spares);
        segment.prefer_this_node();
        memfd::allocate(&file, 0, SLOTS_AT)?;
        // The kernel clears a page at its first use, which would hold up a pair's first messages.
        let long_rings = segment.front.start().wrapping_add(LARGE_RINGS_AT);
        populate(long_rings, LONG_RINGS * LONG_RING_BYTES);
        segment.header().magic.store(MAGIC, Relaxed);
        segment.header().name.store(name.0, Relaxed);
        Ok((file, segment))
    }

    /// Maps the header of a peer's segment. `None` if the file is not the one with this name.
    pub fn attach(file: &File, name: Name, spares: &Spares) -> io::Result<Option<Arc<Self>>> {
        let slots = (file.metadata()?.len() as usize).saturating_sub(SLOTS_AT) / SLOT_BYTES;
        if memfd::seals(file) & SEALS != SEALS || !(1..=SENDER_SLOTS).contains(&slots) {
            return Ok(None);
        }
        let (anchor, (slot, large_rings)) = (Anchor::new(file)?.into(), Default::default());
        let pieces = Some(Box::new(Pieces { anchor, slot, large_rings }));
        let front = Mapping::sparse(file, 0, size_of::<SegmentHeader>())?;
        let segment = Self::new(front, pieces, slots, spares);
        let SegmentHeader { magic, name: found, .. } = segment.header();
        Ok(((magic.load(Relaxed), found.load(Relaxed)) == (MAGIC, name.0)).then_some(segment))
    }

    fn new(
        front: Mapping,
        pieces: Option<Box<Pieces>>,
        slots: usize,
        spares: &Spares,
    ) -> Arc<Self> {
        Arc::new(Self { front, overview: OnceLock::new(), pieces, slots, spares: spares.clone() })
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
        let (start, len) = (self.front.start(), slot_at(self.slots));
        // SAFETY: the range is this mapping, whose contents stay, and the mask has that many bits.
        unsafe { libc::syscall(libc::SYS_mbind, start, len, mode, nodes.as_ptr(), bits, 0usize) };
    }

    /// How many it has.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// Allocates and maps the one slot of a sender, before its first use.
    pub fn map_slot(&self, file: &File, slot: usize) -> io::Result<()> {
        assert!(slot < self.slots);
        memfd::allocate(file, slot_at(slot), SLOT_BYTES)?;
        if let Some(pieces) = &self.pieces {
            let _ = pieces.slot.set(Mapping::sparse(file, slot_at(slot), SLOT_BYTES)?);
        }
        Ok(())
    }

    /// Maps a large ring, if that has not been done.
    pub fn map_large_ring(&self, ring: usize) -> io::Result<()> {
        let Some(pieces) = &self.pieces else { return Ok(()) };
        pieces.map(&pieces.large_rings[ring], large_ring_range(ring))
    }

    /// Lets `peek` see the rings of a peer's other senders, which takes a few MiB.
    pub fn map_overview(&self) -> io::Result<()> {
        let Some(pieces) = &self.pieces else { return Ok(()) };
        let slots = self.header().slots_used.load(Relaxed) as usize + LATER_SLOTS;
        pieces.map(&self.overview, LARGE_RINGS_AT..slot_at(slots.min(self.slots)))
    }

    pub fn has_overview(&self) -> bool {
        self.overview.get().is_some()
    }

    #[inline(always)]
    pub fn header(&self) -> &SegmentHeader {
        // SAFETY: the mapping starts with a segment header, is page-aligned, and any bits are a
        // valid one.
        unsafe { &*self.front.start().cast() }
    }

    /// Wakes whoever has asked for that through a flag of this segment; false if nobody has.
    #[inline]
    pub fn wake(&self, flag: &WakeFlag) -> bool {
        flag.wake(&self.spares)
    }

    /// The aligned word that holds the byte at an offset of the owner's own segment.
    #[inline(always)]
    pub fn word(&self, offset: u32) -> Option<&AtomicU32> {
        word(&self.front, offset)
    }

    /// The same in a peer's segment, if there is an overview that has it.
    #[inline(always)]
    pub fn peek(&self, offset: u32) -> Option<&AtomicU32> {
        word(self.overview.get()?, offset)
    }

    /// Where something of the owner's own segment lies in it.
    pub fn offset_of<T>(&self, part: *const T) -> u32 {
        part.addr().wrapping_sub(self.front.start().addr()) as u32
    }

    /// The lines that a slot's sender writes: those of a large ring, or else the slot's own. Both
    /// have to be mapped.
    pub fn ring(self: &Arc<Self>, slot: usize, large: Option<usize>) -> Ring {
        let find = |range: Range<usize>, piece: &dyn Fn(&Pieces) -> &OnceLock<Mapping>| {
            let mapping = self.pieces.as_deref().map_or(Some(&self.front), |it| piece(it).get());
            (mapping.and_then(|it| it.find(range.clone())).expect("it is mapped"), range.len())
        };
        let small = slot_at(slot) + size_of::<SlotHeader>()..slot_at(slot + 1);
        let (start, len) = match large {
            Some(ring) => find(large_ring_range(ring), &|it| &it.large_rings[ring]),
            None => find(small, &|it| &it.slot),
        };
        let slot = find(slot_range(slot), &|it| &it.slot).0.cast();
        Ring { start, lines: (len / LINE) as u32, slot, segment: self.clone() }
    }
}

/// Maps the pages of a part of a mapping. The kernel does many at a time for a read, and those of
/// such a file may then be written too. If it refuses, that costs only speed.
fn populate(start: *mut u8, len: usize) {
    // SAFETY: this advice changes no contents, whatever the range.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_POPULATE_READ) };
}

#[inline(always)]
fn word(mapping: &Mapping, offset: u32) -> Option<&AtomicU32> {
    let offset = offset as usize & !3;
    // SAFETY: it lies in the mapping, aligned, and any bits are a valid one.
    mapping.find(offset..offset + 4).map(|word| unsafe { word.cast().as_ref() })
}

impl Pieces {
    fn map(&self, into: &OnceLock<Mapping>, range: Range<usize>) -> io::Result<()> {
        if into.get().is_none() {
            let _ =
                into.set(self.anchor.lock().unwrap_or_else(PoisonError::into_inner).map(range)?);
        }
        Ok(())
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

    /// Maps all its pages at once, which spares the first lap a fault for each.
    pub fn populate(&self) {
        populate(self.start.as_ptr(), self.lines as usize * LINE);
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
        self.segment.wake(&self.slot().blocked);
    }
}
