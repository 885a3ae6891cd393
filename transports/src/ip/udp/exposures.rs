//! The buffers that peers may fetch from.
//!
//! The reliability layer keeps a chunk as a reference to one of these, and never as a copy. Numbers
//! are not reused, so a reference that outlives its buffer finds nothing.

use hashbrown::HashMap;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::peer::Slot;
use super::wire::BodyHeader;

/// What follows a chunk's body header while it is kept for resending.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Reference {
    pub exposure: U64,
    pub len: U32,
}

struct Exposure {
    to: Slot,
    data: *const [u8],
}

// SAFETY: the buffer is lent for reading, to whichever thread has the transport.
unsafe impl Send for Exposure {}

#[derive(Default)]
pub struct Exposures {
    table: HashMap<u64, Exposure>,
    next: u64,
}

impl Exposures {
    /// # Safety
    /// The buffer stays readable and unchanged until `remove`, or until its peer is lost.
    pub unsafe fn add(&mut self, to: Slot, data: *const u8, len: usize) -> u64 {
        self.next += 1;
        self.table
            .insert(self.next, Exposure { to, data: std::ptr::slice_from_raw_parts(data, len) });
        self.next
    }

    pub fn remove(&mut self, exposure: u64) {
        self.table.remove(&exposure);
    }

    pub fn forget(&mut self, slot: Slot) {
        self.table.retain(|_, it| it.to != slot);
    }

    /// A buffer, if it is exposed to this peer.
    pub fn get(&self, slot: Slot, exposure: u64) -> Option<&[u8]> {
        // SAFETY: the promise of `add` holds for as long as the entry is here.
        self.table.get(&exposure).filter(|it| it.to == slot).map(|it| unsafe { &*it.data })
    }

    /// A body as it goes on the wire, given the one that is kept.
    #[inline]
    pub fn expand<'a>(&'a self, slot: Slot, kept: &'a [u8]) -> [&'a [u8]; 2] {
        let Some((body_header, reference)) =
            BodyHeader::split(kept).filter(|it| it.0.kind == BodyHeader::CHUNK)
        else {
            return [kept, &[]];
        };
        let data =
            Reference::read_from_bytes(reference).ok().and_then(|Reference { exposure, len }| {
                self.get(slot, exposure.get())?
                    .get(body_header.bits as usize..)?
                    .get(..len.get() as usize)
            });
        [&kept[..BodyHeader::LEN], data.unwrap_or_default()]
    }
}
