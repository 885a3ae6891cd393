//! The hash table of one class of pattern: an ignore mask, with or without a source.
//!
//! It holds positions in a [`Line`], where the keys stay. Entries that agree on all that the class
//! compares form a chain, oldest first. Nothing is ever removed: a look-up steps over the holes at
//! the head of its chain, once, and a table that fills is built anew.

use crate::line::Line;
use crate::{Envelope, Pattern, work};

/// The most classes that a queue indexes at a time. Each costs a look-up for every message.
pub(crate) const MAX_CLASSES: usize = 8;
/// So many consecutive tags get consecutive slots, a cache line's worth. A collision moves on by one
/// more than that, which clears the others of its run and reaches every slot in the end.
const RUN: usize = 8;
/// It spreads consecutive runs, which is what programs use, with hardly a collision.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
const SOURCE_SPREAD: u64 = 0xd6e8_feb8_6659_fd93;
/// Collisions per slot after which the multiplier is taken to be unlucky for these keys.
const FIRST_TOLERANCE: usize = 2;

/// The parts of an envelope that a class compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mask {
    source: u32,
    bits: u64,
}

impl Mask {
    #[inline(always)]
    pub fn of(pattern: &Pattern) -> Self {
        Self { source: pattern.source.map_or(0, |_| u32::MAX), bits: !pattern.ignore }
    }

    #[inline(always)]
    fn same(self, a: Envelope, b: Envelope) -> bool {
        (a.bits ^ b.bits) & self.bits == 0 && (a.source ^ b.source) & self.source == 0
    }
}

/// What a line's entries are found by.
pub(crate) trait Key {
    fn envelope(&self) -> Envelope;
    /// Whether it belongs in the table of this class.
    fn is_of(&self, class: Mask) -> bool;
}

/// Positions. The last has the chain's key even if it is a hole.
#[derive(Clone, Copy, Debug)]
struct Chain {
    first: u32,
    last: u32,
}

const VACANT: Chain = Chain { first: u32::MAX, last: u32::MAX };

/// Where a class's keys go.
#[derive(Clone, Copy, Debug)]
struct Hasher {
    class: Mask,
    multiplier: u64,
    shift: u32,
}

impl Hasher {
    /// The slot that has this key's chain or is vacant for it, and how many were in the way.
    #[inline(always)]
    fn slot_of<K: Key, T>(
        self,
        chains: &[Chain],
        line: &Line<K, T>,
        key: Envelope,
    ) -> (usize, usize) {
        let source = u64::from(key.source & self.class.source).wrapping_mul(SOURCE_SPREAD);
        let bits = key.bits & self.class.bits;
        let hash = (bits / RUN as u64).wrapping_add(source).wrapping_mul(self.multiplier);
        let (mut slot, mut collisions) = ((hash >> self.shift) as usize ^ (bits as usize % RUN), 0);
        loop {
            work::step();
            let last = chains[slot].last;
            if last == VACANT.last || self.class.same(line.key(last as usize).envelope(), key) {
                return (slot, collisions);
            }
            (slot, collisions) = ((slot + RUN + 1) & (chains.len() - 1), collisions + 1);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Table {
    hasher: Hasher,
    /// Open addressing, a power of two long, and never full.
    chains: Vec<Chain>,
    /// By position: the next of the same chain.
    next: Vec<u32>,
    /// All positions before this one are in it.
    indexed: usize,
    /// It has room for those before this one.
    limit: usize,
    /// How many more collisions it puts up with.
    tolerance: usize,
}

impl Table {
    pub fn new(class: Mask) -> Self {
        let hasher = Hasher { class, multiplier: GOLDEN_RATIO, shift: 0 };
        Self { hasher, chains: Vec::new(), next: Vec::new(), indexed: 0, limit: 0, tolerance: 0 }
    }

    /// Forgets every position, and gives its memory to this class.
    pub fn reset(&mut self, class: Mask) {
        self.hasher = Hasher { class, multiplier: GOLDEN_RATIO, shift: 0 };
        (self.indexed, self.limit) = (0, 0);
    }

    #[inline(always)]
    pub fn class(&self) -> Mask {
        self.hasher.class
    }

    /// The position of the oldest entry of its class with this key, in a line that is not empty.
    #[inline(always)]
    pub fn find<K: Key, T>(&mut self, line: &Line<K, T>, key: Envelope) -> Option<usize> {
        if self.indexed != line.span().end {
            self.catch_up(line);
        }
        let (slot, _) = self.hasher.slot_of(&self.chains, line, key);
        let chain = &mut self.chains[slot];
        while line.get(chain.first as usize).is_none() {
            work::step();
            if chain.first == chain.last {
                return None;
            }
            chain.first = self.next[chain.first as usize];
        }
        Some(chain.first as usize)
    }

    #[inline(never)]
    fn catch_up<K: Key, T>(&mut self, line: &Line<K, T>) {
        let mut tolerance = FIRST_TOLERANCE;
        if line.span().end > self.limit {
            self.empty_for(line, tolerance);
        }
        while !self.add_rest(line) {
            let multiplier = &mut self.hasher.multiplier;
            *multiplier = multiplier.rotate_left(23).wrapping_mul(SOURCE_SPREAD) | 1;
            tolerance += tolerance / 2;
            self.empty_for(line, tolerance);
        }
    }

    /// At most half full at first and five eighths in the end, so building anew is rare enough.
    fn empty_for<K, T>(&mut self, line: &Line<K, T>, tolerance: usize) {
        let span = line.span();
        let slots = (2 * span.len()).next_power_of_two().max(64);
        self.chains.clear();
        self.chains.resize(slots, VACANT);
        self.hasher.shift = u64::BITS - slots.ilog2();
        (self.indexed, self.limit) = (span.start, span.start + slots / 8 * 5);
        self.tolerance = tolerance.saturating_mul(slots);
    }

    /// False if there were too many collisions.
    #[inline(always)]
    fn add_rest<K: Key, T>(&mut self, line: &Line<K, T>) -> bool {
        let (hasher, chains) = (self.hasher, &mut self.chains[..]);
        for (at, key) in line.keys_from(self.indexed).filter(|(_, key)| key.is_of(hasher.class)) {
            let (slot, collisions) = hasher.slot_of(chains, line, key.envelope());
            if collisions > 0 {
                let Some(left) = self.tolerance.checked_sub(collisions) else { return false };
                self.tolerance = left;
            }
            let chain = &mut chains[slot];
            match std::mem::replace(&mut chain.last, at as u32) {
                u32::MAX => chain.first = at as u32,
                last => link(&mut self.next, last as usize, at, line.span().end),
            }
        }
        self.indexed = line.span().end;
        true
    }
}

/// Out of line, so that the loop over keys that differ keeps its values in registers.
#[cold]
#[inline(never)]
fn link(next: &mut Vec<u32>, from: usize, to: usize, places: usize) {
    next.resize(next.len().max(places), 0);
    next[from] = to as u32;
}

/// Makes one more of `tables` current for `line`, for this class, and gives its place.
pub(crate) fn open<K, T>(tables: &mut Vec<Table>, line: &mut Line<K, T>, class: Mask) -> usize {
    match tables.get_mut(line.tables()) {
        Some(table) => table.reset(class),
        None => tables.push(Table::new(class)),
    }
    line.add_table();
    line.tables() - 1
}
