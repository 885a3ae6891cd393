//! The buffers that peers may fetch from.
//!
//! Numbers are not reused, so a request that outlives its buffer finds nothing.

use hashbrown::HashMap;

use super::peer::Slot;

struct Exposure {
    to: Slot,
    data: *const [u8],
}

// SAFETY: the buffer is lent for reading, to whichever thread has the transport.
unsafe impl Send for Exposure {}

impl Exposure {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the promise of `add` holds for as long as this is in the table.
        unsafe { &*self.data }
    }
}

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

    /// Ends an exposure, after a last look at it.
    pub fn remove(&mut self, exposure: u64, look: impl FnOnce(Slot, &[u8])) {
        if let Some(it) = self.table.get(&exposure) {
            look(it.to, it.bytes());
            self.table.remove(&exposure);
        }
    }

    pub fn forget(&mut self, slot: Slot) {
        self.table.retain(|_, it| it.to != slot);
    }

    /// A buffer, if it is exposed to this peer.
    pub fn get(&self, slot: Slot, exposure: u64) -> Option<&[u8]> {
        self.table.get(&exposure).filter(|it| it.to == slot).map(Exposure::bytes)
    }

    /// The buffer that a chunk refers to. No chunk does so once its exposure has ended.
    pub fn lent(&self, exposure: u64) -> &[u8] {
        self.table[&exposure].bytes()
    }
}
