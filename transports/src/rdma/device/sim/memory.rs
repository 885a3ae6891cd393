//! One rank's registrations, and the only code of the fabric that touches its memory.
//!
//! Every access checks key, bounds and rights when it happens, and skips remapped pages.

use std::ops::Range;
use std::ptr;

use super::table::Table;
use super::{Gauge, Registration};
use crate::rdma::device::{Access, Error, LocalKey, Mr, Region, Remote, RemoteKey, Result, Sge};

const PAGE: u64 = 4096;
/// Turns a local key into a remote one and back, so that one never passes for the other.
const REMOTE: u32 = 0x800;
/// What stale pages read as.
const JUNK: u8 = 0xdb;

struct Pinned {
    range: Range<u64>,
    access: Access,
    remapped: Vec<Range<u64>>,
}

/// An access had a bad key, range or right.
pub(super) struct Denied;

/// Which pages an access reached.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pages {
    Current,
    Stale,
}

pub(super) struct Memory {
    regions: Table<Pinned>,
    pub pinned: Gauge,
}

impl Memory {
    pub fn new(salt: u32) -> Self {
        Self { regions: Table::new(salt), pinned: Gauge::default() }
    }

    /// # Safety
    /// The range is valid for every access that its keys are used for, as `Device` demands.
    pub unsafe fn register(
        &mut self,
        data: *const u8,
        len: usize,
        access: Access,
        limit: u64,
    ) -> Result<Region> {
        let start = data.expose_provenance() as u64;
        let end = start.checked_add(len as u64).filter(|&end| end > start && end < 1 << 63);
        let range = start..end.ok_or(Error::Invalid("registered an empty or impossible range"))?;
        let (need, pinned) = (page_bytes(&range), self.pinned.live);
        if need > limit.saturating_sub(pinned) {
            return Err(Error::Memlock { limit, pinned, need });
        }
        let key = self.regions.insert(Pinned { range, access, remapped: Vec::new() })?;
        self.pinned.set(pinned + need);
        Ok(Region { mr: Mr(key), lkey: LocalKey(key), rkey: RemoteKey(key ^ REMOTE) })
    }

    pub fn deregister(&mut self, mr: Mr) -> Result<()> {
        let region = self.regions.remove(mr.0).ok_or(Error::Invalid("no such registration"))?;
        self.pinned.set(self.pinned.live - page_bytes(&region.range));
        Ok(())
    }

    pub fn clear(&mut self) {
        self.regions.clear();
        self.pinned.set(0);
    }

    pub fn remapped(&mut self, addr: u64, len: u64) {
        let gone = pages(&(addr..addr + len));
        for region in self.regions.values_mut() {
            if len > 0 && overlap(&region.range, &gone) && !region.remapped.contains(&gone) {
                region.remapped.push(gone.clone());
            }
        }
    }

    pub fn count(&self) -> Gauge {
        self.regions.gauge()
    }

    pub fn registrations(&self) -> Vec<Registration> {
        let describe = |(_, Pinned { range, access, .. }): (u32, &Pinned)| Registration {
            addr: range.start,
            len: range.end - range.start,
            access: *access,
        };
        self.regions.iter().map(describe).collect()
    }

    pub fn check(&self, sge: &Sge, need: Access) -> Result<Pages, Denied> {
        let region = self.regions.get(sge.lkey.0).ok_or(Denied)?;
        let range = sge.addr..sge.addr.checked_add(sge.len.into()).ok_or(Denied)?;
        let inside = region.range.start <= range.start && range.end <= region.range.end;
        if !inside || !region.access.contains(need) {
            return Err(Denied);
        }
        let stale = region.remapped.iter().any(|gone| overlap(gone, &range));
        Ok(if stale { Pages::Stale } else { Pages::Current })
    }

    /// Appends the pieces' bytes to `into`.
    pub fn gather(&self, sges: &[Sge], need: Access, into: &mut Vec<u8>) -> Result<Pages, Denied> {
        sges.iter().try_fold(Pages::Current, |worst, sge| {
            let pages = self.check(sge, need)?;
            match pages {
                // SAFETY: the piece is in a live registration, which `register`'s caller vouched
                // for.
                Pages::Current => unsafe { append(sge, into) },
                Pages::Stale => into.resize(into.len() + sge.len as usize, JUNK),
            }
            Ok(worst.max(pages))
        })
    }

    /// Spreads `data` over as many of the pieces as it needs.
    pub fn scatter(&self, sges: &[Sge], need: Access, mut data: &[u8]) -> Result<Pages, Denied> {
        let mut worst = Pages::Current;
        for sge in sges {
            if data.is_empty() {
                break;
            }
            let (part, rest) = data.split_at(data.len().min(sge.len as usize));
            let pages = self.check(sge, need)?;
            if pages == Pages::Current {
                let to = ptr::with_exposed_provenance_mut(sge.addr as usize);
                // SAFETY: the piece is in a live, writable registration, which `register`'s caller
                // vouched for; `part` is no longer, and lies in the fabric's own memory.
                unsafe { ptr::copy_nonoverlapping(part.as_ptr(), to, part.len()) };
            }
            (worst, data) = (worst.max(pages), rest);
        }
        Ok(worst)
    }
}

/// The target of an RDMA request as its owner would name it. An empty one needs no key.
pub(super) fn remote_piece(remote: Remote, len: u32) -> Option<Sge> {
    (len > 0).then_some(Sge { addr: remote.addr, len, lkey: LocalKey(remote.rkey.0 ^ REMOTE) })
}

pub(super) fn total_len(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.len)).sum()
}

/// # Safety
/// The piece is readable.
pub(super) unsafe fn append(sge: &Sge, into: &mut Vec<u8>) {
    let len = sge.len as usize;
    into.reserve(len);
    // SAFETY: the caller guarantees the source, and the room was just reserved.
    unsafe {
        let from = ptr::with_exposed_provenance(sge.addr as usize);
        ptr::copy_nonoverlapping(from, into.as_mut_ptr().add(into.len()), len);
        into.set_len(into.len() + len);
    }
}

fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE)
}

fn page_bytes(range: &Range<u64>) -> u64 {
    let pages = pages(range);
    pages.end - pages.start
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}
