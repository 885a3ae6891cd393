//! The table of the peers that an endpoint has dealt with, on UD or UDP.

use std::ops::{Index, IndexMut};

use hashbrown::HashTable;

use super::ChannelId;

/// A peer's index in the table. Its link and its reliable channel have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(pub u32);

impl Slot {
    pub fn channel(self) -> ChannelId {
        ChannelId(self.0)
    }
}

/// A peer, with the random identity that its datagrams carry.
pub trait Identified {
    fn id(&self) -> u64;
}

/// Spreads a word's bits over all of the result, as SplitMix64 does.
#[inline]
pub fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Grows a table that has an entry for each peer. Doubling would double what a peer costs.
pub fn push_sparingly<T>(table: &mut Vec<T>, entry: T) {
    if table.len() == table.capacity() {
        table.reserve_exact(table.len() / 16 + 1);
    }
    table.push(entry);
}

pub struct Table<P> {
    entries: Vec<P>,
    by_id: HashTable<Slot>,
}

impl<P> Default for Table<P> {
    fn default() -> Self {
        Self { entries: Vec::new(), by_id: HashTable::new() }
    }
}

impl<P: Identified> Table<P> {
    pub fn push(&mut self, peer: P) -> Slot {
        push_sparingly(&mut self.entries, peer);
        Slot(self.count() - 1)
    }

    /// Lets a peer's datagrams find it.
    pub fn index_by_id(&mut self, slot: Slot) {
        let hash = |slot: &Slot| mix(self.entries[slot.0 as usize].id());
        self.by_id.insert_unique(hash(&slot), slot, hash);
    }

    #[inline]
    pub fn find(&self, id: u64) -> Option<Slot> {
        self.by_id.find(mix(id), |&slot| self[slot].id() == id).copied()
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&P> {
        self.entries.get(slot.0 as usize)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut P> {
        self.entries.get_mut(slot.0 as usize)
    }

    pub fn count(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<P> {
        (0..self.count()).map(Slot)
    }
}

impl<P> Index<Slot> for Table<P> {
    type Output = P;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &P {
        &self.entries[slot.0 as usize]
    }
}

impl<P> IndexMut<Slot> for Table<P> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut P {
        &mut self.entries[slot.0 as usize]
    }
}
