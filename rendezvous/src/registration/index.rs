//! Interval look-up over the registrations of one kind of access.
//!
//! Ranges may overlap, but none contains another. Their order by start is then also their order by
//! end, so each question takes one search of an ordered map.

use std::collections::BTreeMap;
use std::ops::Range;

use super::entries::EntryId;

/// Whether two ranges share at least half of the shorter. Neighbours that share a page do not.
pub fn are_alike(a: &Range<usize>, b: &Range<usize>) -> bool {
    let shared = a.start.max(b.start)..a.end.min(b.end);
    shared.len() >= a.len().min(b.len()).div_ceil(2)
}

#[derive(Debug, Default)]
pub struct Index {
    by_start: BTreeMap<usize, (usize, EntryId)>,
}

impl Index {
    /// The caller first removes whatever is [`nested`](Self::nested) with `bytes`.
    pub fn insert(&mut self, bytes: Range<usize>, id: EntryId) {
        debug_assert!(self.nested(&bytes).is_none());
        self.by_start.insert(bytes.start, (bytes.end, id));
    }

    pub fn remove(&mut self, bytes: &Range<usize>) {
        self.by_start.remove(&bytes.start);
    }

    /// An entry that holds all of `bytes`.
    pub fn covering(&self, bytes: &Range<usize>) -> Option<EntryId> {
        self.furthest_from(bytes.start).filter(|&(end, _)| end >= bytes.end).map(|(_, id)| id)
    }

    /// An entry that holds any of `bytes`, which is not empty.
    pub fn overlapping(&self, bytes: &Range<usize>) -> Option<EntryId> {
        self.furthest_from(bytes.end - 1).filter(|&(end, _)| end > bytes.start).map(|(_, id)| id)
    }

    /// The entries that are much the same as `bytes`, from the last to the first.
    pub fn alike(&self, bytes: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let before = self.by_start.range(..bytes.end).rev().map(|(&start, &(end, _))| start..end);
        before.take_while(|it| it.end > bytes.start).filter(|it| are_alike(it, bytes))
    }

    /// An entry that lies within `bytes` or holds all of it.
    pub fn nested(&self, bytes: &Range<usize>) -> Option<EntryId> {
        match self.by_start.range(bytes.start..).next() {
            Some((_, &(end, id))) if end <= bytes.end => Some(id),
            _ => self.covering(bytes),
        }
    }

    /// The end of the entry that holds `address` and reaches furthest beyond it.
    pub fn reach(&self, address: usize) -> Option<usize> {
        self.furthest_from(address).map(|(end, _)| end).filter(|&end| end > address)
    }

    /// Of the entries that start at or before `address`, the one that ends last.
    fn furthest_from(&self, address: usize) -> Option<(usize, EntryId)> {
        self.by_start.range(..=address).next_back().map(|(_, &found)| found)
    }
}
