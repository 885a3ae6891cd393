//! How two processes divide one copy without waiting for each other.
//!
//! A transfer is a row of equal units. The shared word holds a generation and the range that is
//! unclaimed; the receiver moves its start up, and the sender its end down. Every claim is checked
//! against the claimer's own idea of the length, so a corrupt word cannot cause a wild access.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::shm::layout::Transfer;

const PAGE: usize = 4096;
/// Less is not worth another system call.
const LEAST_QUARTER: usize = 128 << 10;
/// With more, a late side would leave the other idle for long.
const MAX_CHUNK: usize = 2 << 20;

/// Both sides' common view of one transfer.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub generation: u32,
    len: usize,
    pub unit: usize,
    pub units: u16,
    /// How many units one claim takes.
    chunk: u16,
}

impl Plan {
    pub fn new(generation: u32, len: usize) -> Self {
        let unit = len.div_ceil(u16::MAX.into()).max(1).next_multiple_of(PAGE);
        let units = len.div_ceil(unit) as u16;
        // Quarters let a side that is three times as fast, by huge pages, do three times as much.
        let parts = if len < 4 * LEAST_QUARTER { 2 } else { 4 };
        let chunk = usize::from(units.div_ceil(parts)).min(MAX_CHUNK / unit).max(1) as u16;
        Self { generation, len, unit, units, chunk }
    }

    /// The bytes of a range of units.
    pub fn bytes(&self, units: &Range<u16>) -> Range<usize> {
        let at = |unit: u16| (usize::from(unit) * self.unit).min(self.len);
        at(units.start)..at(units.end)
    }

    fn pack(&self, range: Range<u16>) -> u64 {
        u64::from(self.generation) << 32 | u64::from(range.start) << 16 | u64::from(range.end)
    }

    fn unpack(&self, word: u64) -> Option<Range<u16>> {
        let range = (word >> 16) as u16..word as u16;
        let sound = range.start <= range.end && range.end <= self.units;
        ((word >> 32) as u32 == self.generation && sound).then_some(range)
    }

    /// Makes all of the transfer claimable.
    pub fn open(&self, shared: &Transfer) {
        shared.helped.store(0, Relaxed);
        shared.unclaimed.store(self.pack(0..self.units), Release);
    }

    /// Splits the unclaimed range, if any is left, into a claim and the rest.
    fn claim(
        &self,
        shared: &Transfer,
        split: impl Fn(Range<u16>, u16) -> [Range<u16>; 2],
    ) -> Option<Range<u16>> {
        let mut claimed = None;
        let update = shared.unclaimed.fetch_update(AcqRel, Acquire, |word| {
            let left = self.unpack(word).filter(|left| !left.is_empty())?;
            let [claim, rest] = split(left.clone(), self.chunk.min(left.end - left.start));
            claimed = Some(claim);
            Some(self.pack(rest))
        });
        update.ok().and(claimed)
    }

    /// Whether some of the front half is unclaimed, and whether some of the back half is.
    pub fn halves_left(&self, shared: &Transfer) -> (bool, bool) {
        let left = self.unpack(shared.unclaimed.load(Relaxed)).filter(|left| !left.is_empty());
        let middle = self.units.div_ceil(2);
        left.map_or((false, false), |left| (left.start < middle, left.end > middle))
    }

    /// The receiver's claim.
    pub fn claim_front(&self, shared: &Transfer) -> Option<Range<u16>> {
        self.claim(shared, |left, n| [left.start..left.start + n, left.start + n..left.end])
    }

    /// The sender's claim. Pairs with `finish_back` or `return_back`.
    pub fn claim_back(&self, shared: &Transfer) -> Option<Range<u16>> {
        self.claim(shared, |left, n| [left.end - n..left.end, left.start..left.end - n])
    }

    /// The sender's claim of a piece that it relays at once.
    pub fn claim_piece(&self, shared: &Transfer, most: u16) -> Option<Range<u16>> {
        Self { chunk: most, ..*self }.claim_back(shared)
    }

    /// The sender has written its claim.
    pub fn finish_back(&self, shared: &Transfer, claim: &Range<u16>) {
        shared.helped.store((self.units - claim.start).into(), Release);
    }

    /// The sender could not write its claim, and leaves it to the receiver.
    pub fn return_back(&self, shared: &Transfer, claim: &Range<u16>) {
        shared.unclaimed.fetch_add((claim.end - claim.start).into(), AcqRel);
    }

    /// Where the two sides met, once nothing is unclaimed and the sender writes no more; a word
    /// that makes no sense gives a place that no receiver has reached.
    pub fn meeting(&self, shared: &Transfer) -> Option<u32> {
        let Some(left) = self.unpack(shared.unclaimed.load(Acquire)) else { return Some(u32::MAX) };
        match shared.helped.load(Acquire).cmp(&u32::from(self.units - left.end)) {
            _ if !left.is_empty() => None,
            Ordering::Less => None,
            Ordering::Equal => Some(left.end.into()),
            Ordering::Greater => Some(u32::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_of_claims_and_returns_covers_every_byte_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [1, PAGE, PAGE + 1, 65_537, 3 << 20, (5 << 30) + 7] {
            let shared = Transfer { unclaimed: 0.into(), helped: 0.into() };
            let plan = Plan::new(7, len);
            plan.open(&shared);
            assert_eq!(Plan::new(6, len).claim_back(&shared), None, "a stale helper");
            let (mut front, mut back) = (0, len);
            while plan.meeting(&shared).is_none() {
                if random.bool() {
                    let bytes = plan.bytes(&plan.claim_front(&shared).unwrap());
                    assert_eq!(std::mem::replace(&mut front, bytes.end), bytes.start);
                    continue;
                }
                let claim = plan.claim_back(&shared).unwrap();
                assert_eq!(plan.meeting(&shared), None, "the sender is still writing");
                if random.u8(..4) == 0 {
                    plan.return_back(&shared, &claim);
                } else {
                    plan.finish_back(&shared, &claim);
                    let bytes = plan.bytes(&claim);
                    assert_eq!(std::mem::replace(&mut back, bytes.start), bytes.end);
                }
            }
            assert_eq!(front, back);
        }
    }
}
