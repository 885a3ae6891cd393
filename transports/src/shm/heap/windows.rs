//! An endpoint's mappings of its peers' heaps, each made when a copy first needs it.
//!
//! A window is mapped only if the file reaches to its end and cannot shrink, and every copy is cut
//! at the windows' ends. So no offset leads outside a peer's heap.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use hashbrown::HashMap;

use super::mapping::Mapping;
use super::{SEALS, WINDOW};
use crate::shm::address::Address;
use crate::shm::links::{Links, Remote};
use crate::{Fault, LinkId};

/// With all peers together. Beyond it, the one that was unused for longest goes.
const MOST_WINDOWS: usize = 1024;

#[derive(Clone, Copy)]
pub enum Direction {
    FromPeer,
    ToPeer,
}

enum Refusal {
    /// The peer's heap has no such place.
    Wild,
    System(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}

struct Window {
    mapping: Mapping,
    last_use: u64,
}

#[derive(Default)]
pub struct Windows {
    /// By link, and by offset in the peer's heap.
    open: HashMap<(LinkId, u64), Window>,
    uses: u64,
}

impl Windows {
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
            let theirs = match self.window(link, &links[link], at - skip as u64) {
                Ok(start) => start.wrapping_add(skip),
                Err(Refusal::Wild) => {
                    links.fail(link, Fault::Corrupt("a place that is not in its shared buffers"));
                    return false;
                }
                Err(Refusal::System(error)) => {
                    log::debug!("process {}'s buffers are not mapped: {error}", links[link].pid());
                    return false;
                }
            };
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

    fn window(&mut self, link: LinkId, remote: &Remote, at: u64) -> Result<*mut u8, Refusal> {
        self.uses += 1;
        if let Some(window) = self.open.get_mut(&(link, at)) {
            window.last_use = self.uses;
            return Ok(window.mapping.start());
        }
        if self.open.len() == MOST_WINDOWS
            && let Some((&oldest, _)) = self.open.iter().min_by_key(|(_, it)| it.last_use)
        {
            self.open.remove(&oldest);
        }
        let mapping = map(remote, at)?;
        let start = mapping.start();
        self.open.insert((link, at), Window { mapping, last_use: self.uses });
        Ok(start)
    }

    /// Unmaps a lost peer's heap, whose memory would otherwise outlive its process.
    pub fn forget(&mut self, link: LinkId) {
        self.open.retain(|key, _| key.0 != link);
    }
}

#[cold]
fn map(remote: &Remote, at: u64) -> Result<Mapping, Refusal> {
    let gone = || io::Error::from(io::ErrorKind::NotFound);
    let identity = remote.outbound().ok_or_else(gone)?.header().heap.load(Acquire);
    let (fd, inode) = (((identity >> 32) as u32).into(), (identity as u32).into());
    let file = Address { fd, inode, ..*remote.address() }.open()?.ok_or_else(gone)?;
    // SAFETY: a system call on an open descriptor, with no pointer.
    let seals = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
    // The kernel may add a seal against execution. A segment has one against growing.
    let is_heap = seals & (SEALS | libc::F_SEAL_GROW) == SEALS;
    if !is_heap || file.metadata()?.len().saturating_sub(at) < WINDOW as u64 {
        return Err(Refusal::Wild);
    }
    Ok(Mapping::sparse(&file, at, WINDOW)?)
}
