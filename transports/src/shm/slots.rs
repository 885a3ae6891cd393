//! Who holds each sender slot, and taking back those that nobody uses.
//!
//! A claim names its process in the same atomic step, so a sender can be killed at any point and
//! its slot is still found. A slot is freed only when its sender can no longer write to it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::layout::{SegmentHeader, hung_up};
use super::process;
use super::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Free,
    /// A sender is setting it up.
    Claimed,
    Open,
    /// The owner will not read it, and its sender may still write.
    Refused,
}

/// A slot's state in the low two bits, and its sender's process id above them.
#[repr(transparent)]
pub(super) struct SlotOwner(AtomicU32);

impl SlotOwner {
    pub fn get(&self) -> (State, u32) {
        let word = self.0.load(Acquire);
        ([State::Free, State::Claimed, State::Open, State::Refused][word as usize % 4], word / 4)
    }

    /// Moves a slot that is held to another state.
    pub fn set(&self, state: State) {
        self.0.store(self.get().1 * 4 + state as u32, Release);
    }

    fn claim(&self, pid: u32) -> bool {
        let claim = |word| (word % 4 == 0).then_some(pid * 4 + State::Claimed as u32);
        self.0.fetch_update(Acquire, Relaxed, claim).is_ok()
    }
}

/// Takes the first free slot for this process. Pairs with `free`.
pub(super) fn claim(segment: &Segment) -> Option<usize> {
    let pid = std::process::id();
    segment.header().slots[..segment.slots()].iter().position(|slot| slot.claim(pid))
}

/// Frees a slot whose sender writes no more, and its large rings.
pub(super) fn free(segment_header: &SegmentHeader, slot: usize) {
    for owner in &segment_header.large_rings {
        let _ = owner.compare_exchange(slot as u32 + 1, 0, Release, Relaxed);
    }
    segment_header.slots[slot].0.store(0, Release);
}

/// Checks the slots that are not `attached`: frees abandoned ones, and rings for open ones.
pub(super) fn reclaim(segment: &Arc<Segment>, attached: &[bool]) {
    let segment_header = segment.header();
    let slots = segment_header.slots.iter().zip(attached).enumerate();
    for (slot, (slot_owner, _)) in slots.filter(|(_, (_, is_attached))| !**is_attached) {
        let has_hung_up =
            || hung_up::is_final(segment.ring(slot, None).slot().hung_up.load(SeqCst));
        let found = slot_owner.get();
        // Read again after the end: the sender may have opened the slot and used it meanwhile.
        let has_ended = || process::is_gone(found.1) && slot_owner.get() == found;
        match found.0 {
            // Its sender may have been killed before it rang the doorbell.
            State::Open => {
                segment_header.slots_used.fetch_max(slot as u32 + 1, AcqRel);
                segment_header.doorbells[slot].store(1, Release);
                segment_header.doorbell.0.store(1, Release);
            }
            State::Refused if has_hung_up() => free(segment_header, slot),
            State::Claimed | State::Refused if has_ended() => free(segment_header, slot),
            _ => {}
        }
    }
}
