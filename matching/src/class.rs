//! The hash table of one class of pattern: an ignore mask, with or without a source.
//!
//! Entries that agree on all that the class compares form one chain, and the table holds only the
//! chain's head. Keys stay with the entries: each method reads them through `stored`.

use hashbrown::HashTable;
use hashbrown::hash_table::{Entry, OccupiedEntry};

use crate::chain::{Links, Slot};
use crate::{Envelope, Pattern, work};

/// The most classes that a queue indexes at a time. Each costs a look-up for every message.
pub(crate) const MAX_CLASSES: usize = 8;

/// The parts of an envelope that a class compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mask {
    source: u32,
    bits: u64,
}

impl Mask {
    #[inline]
    pub(crate) fn of(pattern: &Pattern) -> Self {
        Self { source: pattern.source.map_or(0, |_| u32::MAX), bits: !pattern.ignore }
    }

    #[inline]
    fn same(self, a: Envelope, b: Envelope) -> bool {
        work::step();
        (a.bits ^ b.bits) & self.bits == 0 && (a.source ^ b.source) & self.source == 0
    }

    #[inline]
    fn hash(self, envelope: Envelope) -> u64 {
        mix(mix(envelope.bits & self.bits) ^ u64::from(envelope.source & self.source))
    }
}

/// Spreads every bit of `word` over the result. It has no seed, so that cost is the same each run.
#[inline]
pub(crate) fn mix(word: u64) -> u64 {
    const GOLDEN_RATIO: u128 = 0x9e37_79b9_7f4a_7c15;
    let product = u128::from(word) * GOLDEN_RATIO;
    product as u64 ^ (product >> 64) as u64
}

#[derive(Debug)]
pub(crate) struct Class {
    mask: Mask,
    heads: HashTable<Slot>,
}

impl Class {
    pub(crate) fn new(mask: Mask) -> Self {
        Self { mask, heads: HashTable::new() }
    }

    /// Empties the table and gives its memory to the class of `mask`.
    pub(crate) fn reset(&mut self, mask: Mask) {
        self.mask = mask;
        self.heads.clear();
    }

    #[inline]
    pub(crate) fn mask(&self) -> Mask {
        self.mask
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Adds `slot` as the newest entry with `key`.
    #[inline]
    pub(crate) fn push(
        &mut self,
        links: &mut Links,
        key: Envelope,
        slot: Slot,
        stored: impl Fn(Slot) -> Envelope,
    ) {
        let mask = self.mask;
        work::step();
        let same = |&head: &Slot| mask.same(stored(head), key);
        let rehash = |&head: &Slot| {
            work::step();
            mask.hash(stored(head))
        };
        match self.heads.entry(mask.hash(key), same, rehash) {
            Entry::Occupied(head) => links.append(Some(*head.get()), slot),
            Entry::Vacant(place) => {
                place.insert(slot);
                links.append(None, slot);
            }
        }
    }

    /// The oldest entry with `key`.
    #[inline]
    pub(crate) fn oldest(&self, key: Envelope, stored: impl Fn(Slot) -> Envelope) -> Option<Slot> {
        work::step();
        self.heads.find(self.mask.hash(key), |&head| self.mask.same(stored(head), key)).copied()
    }

    /// Takes out the oldest entry with `key`.
    #[inline]
    pub(crate) fn pop(
        &mut self,
        links: &mut Links,
        key: Envelope,
        stored: impl Fn(Slot) -> Envelope,
    ) -> Option<Slot> {
        let chain = self.chain(key, stored)?;
        let head = *chain.get();
        unlink(chain, links, head);
        Some(head)
    }

    /// Takes out `slot`, which must be in this class.
    #[inline]
    pub(crate) fn remove(
        &mut self,
        links: &mut Links,
        slot: Slot,
        stored: impl Fn(Slot) -> Envelope,
    ) {
        let chain = self.chain(stored(slot), stored).expect("an indexed entry has a chain");
        unlink(chain, links, slot);
    }

    #[inline]
    fn chain(
        &mut self,
        key: Envelope,
        stored: impl Fn(Slot) -> Envelope,
    ) -> Option<OccupiedEntry<'_, Slot>> {
        let mask = self.mask;
        work::step();
        self.heads.find_entry(mask.hash(key), |&head| mask.same(stored(head), key)).ok()
    }
}

#[inline]
fn unlink(mut chain: OccupiedEntry<'_, Slot>, links: &mut Links, slot: Slot) {
    match links.remove(*chain.get(), slot) {
        Some(head) => *chain.get_mut() = head,
        None => drop(chain.remove()),
    }
}
