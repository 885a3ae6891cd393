//! An endpoint's mappings of its peers' heaps, each made when a copy first needs it.
//!
//! A window is mapped only if the file reaches to its end and cannot shrink, and every copy is cut
//! at the windows' ends. So no offset leads outside a peer's heap.
//!
//! If `/proc` does not give the heap, that copy fails, and the window is asked for.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use hashbrown::HashMap;
use nix::sys::resource::Resource;

use super::{HEAP_NAME, SEALS, WINDOW};
use crate::shm::links::{Links, Remote};
use crate::shm::mapping::Mapping;
use crate::shm::memfd;
use crate::shm::spares::{Opened, Spares};
use crate::{Fault, LinkId, host};

/// With all peers together. Beyond it, the one that was unused for longest goes.
const MOST_WINDOWS: u64 = 1024;
/// They also keep to one part in so many of a limit on the address space.
const PARTS: u64 = 8;

#[derive(Clone, Copy)]
pub enum Direction {
    FromPeer,
    ToPeer,
}

struct Window {
    mapping: Mapping,
    last_use: u64,
}

pub struct Windows {
    /// By link, and by offset in the peer's heap.
    open: HashMap<(LinkId, u64), Window>,
    /// Those that only their peers can give.
    wanted: Vec<(LinkId, u64)>,
    uses: u64,
    spares: Spares,
}

impl Windows {
    pub(in crate::shm) fn new(spares: Spares) -> Self {
        Self { open: HashMap::new(), wanted: Vec::new(), uses: 0, spares }
    }

    /// Copies between `local` addresses and a peer's heap from offset `at` on, and says whether it
    /// could. An offset beyond the heap fails the link.
    ///
    /// # Safety
    /// `local` is valid for the access that `direction` makes.
    pub unsafe fn copy(
        &mut self,
        (links, link): (&mut Links, LinkId),
        direction: Direction,
        mut local: Range<usize>,
        mut at: u64,
    ) -> bool {
        while !local.is_empty() {
            let skip = (at % WINDOW as u64) as usize;
            let len = local.len().min(WINDOW - skip);
            let Some(start) = self.window((links, link), at - skip as u64) else { return false };
            let theirs = start.wrapping_add(skip);
            let ours = std::ptr::with_exposed_provenance_mut::<u8>(local.start);
            // SAFETY: the piece lies in the window, and in the range that the caller guarantees.
            unsafe {
                match direction {
                    Direction::FromPeer => ours.copy_from_nonoverlapping(theirs, len),
                    Direction::ToPeer => theirs.copy_from_nonoverlapping(ours, len),
                }
            }
            (local.start, at) = (local.start + len, at + len as u64);
        }
        // A reader goes on to ask whether the peer had hung up, and so may have reused the bytes.
        fence(SeqCst);
        true
    }

    fn window(&mut self, (links, link): (&mut Links, LinkId), at: u64) -> Option<*mut u8> {
        self.uses += 1;
        if !self.open.contains_key(&(link, at)) {
            match open_heap(&links[link], &self.spares) {
                Some(file) => self.add((links, link), at, &file),
                None => self.wanted.push((link, at)),
            }
        }
        let window = self.open.get_mut(&(link, at))?;
        window.last_use = self.uses;
        Some(window.mapping.start())
    }

    /// Maps a window of a peer's heap, if it can. One beyond the heap fails the link.
    #[cold]
    pub fn add(&mut self, (links, link): (&mut Links, LinkId), at: u64, heap: &File) {
        let most =
            (host::limit(Resource::RLIMIT_AS) / PARTS / WINDOW as u64).clamp(1, MOST_WINDOWS);
        if self.open.len() as u64 >= most
            && let Some((&oldest, _)) = self.open.iter().min_by_key(|(_, it)| it.last_use)
        {
            self.open.remove(&oldest);
        }
        match map(heap, at) {
            Ok(Some(mapping)) => {
                _ = self.open.insert((link, at), Window { mapping, last_use: self.uses })
            }
            Ok(None) => {
                links.fail(link, Fault::Corrupt("a place that is not in its shared buffers"))
            }
            Err(error) => {
                log::debug!("process {}'s buffers are not mapped: {error}", links[link].pid())
            }
        }
    }

    pub fn any_wanted(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn take_wanted(&mut self) -> Vec<(LinkId, u64)> {
        std::mem::take(&mut self.wanted)
    }

    /// Unmaps a lost peer's heap, whose memory would otherwise outlive its process.
    pub fn forget(&mut self, link: LinkId) {
        self.open.retain(|key, _| key.0 != link);
    }
}

#[cold]
fn open_heap(remote: &Remote, spares: &Spares) -> Option<Opened<File>> {
    let identity = remote.outbound()?.header().heap.load(Acquire);
    let open = || remote.address().part.open((identity >> 32) as u32, HEAP_NAME.to_bytes());
    let is_it =
        |file: &Opened<File>| file.metadata().is_ok_and(|it| it.ino() as u32 == identity as u32);
    spares.open(open).ok().filter(is_it)
}

/// `None` if the heap has no such place.
fn map(heap: &File, at: u64) -> io::Result<Option<Mapping>> {
    // The kernel may add a seal against execution. A segment has one against growing.
    let is_heap = memfd::seals(heap) & (SEALS | libc::F_SEAL_GROW) == SEALS;
    let has_it = is_heap && heap.metadata()?.len().saturating_sub(at) >= WINDOW as u64;
    has_it.then(|| Mapping::sparse(heap, at as usize, WINDOW)).transpose()
}
