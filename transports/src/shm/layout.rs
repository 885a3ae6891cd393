//! What an endpoint's shared segment holds, byte for byte.
//!
//! The segment belongs to the receiver, so frames outlive their sender. It is a header, a few large
//! rings that are given to busy senders, and one slot with a small ring for each sender. Every
//! field is atomic and valid for any bits: another process may write anything at any time.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::bell::Presence;
use super::cost::Cost;
use super::slots::SlotOwner;
use super::wake_socket::WakeFlag;
use crate::MAX_ADDRESS;

/// "tagwire" and the version of this layout.
pub(super) const MAGIC: u64 = u64::from_le_bytes(*b"tagwire5");

pub(super) const LINE: usize = 64;
/// How many endpoints can send to one at a time.
pub(super) const SENDER_SLOTS: usize = 4096;
/// A limit on the size of files may leave fewer, down to this many.
pub(super) const FEWEST_SLOTS: usize = 256;
pub(super) const SLOT_BYTES: usize = 8 << 10;
pub(super) const LARGE_RINGS: usize = 12;
/// The first two are as large as a core's own cache. A line has then left its reader's by the time
/// that it is written again, which is a third faster; more senders push each other's lines out.
pub(super) const LONG_RINGS: usize = 2;
pub(super) const LONG_RING_BYTES: usize = 512 << 10;
const OTHER_RING_BYTES: usize = 96 << 10;
/// How many incoming transfers can have their sender's help at a time.
pub(super) const TRANSFERS: usize = 32;

/// Beyond the first page, whatever the size of pages.
pub(super) const LARGE_RINGS_AT: usize = 64 << 10;
pub(super) const SLOTS_AT: usize = large_ring_at(LARGE_RINGS);

/// Where a slot starts, and a segment with so many slots ends.
pub(super) const fn slot_at(slot: usize) -> usize {
    SLOTS_AT + slot * SLOT_BYTES
}

/// Where a large ring starts, and the one before it ends.
pub(super) const fn large_ring_at(ring: usize) -> usize {
    let others = ring.saturating_sub(LONG_RINGS);
    LARGE_RINGS_AT + (ring - others) * LONG_RING_BYTES + others * OTHER_RING_BYTES
}

/// Why a sender writes no more, in [`SlotHeader::hung_up`]. A stray write is unlikely to make
/// either.
pub(super) mod hung_up {
    pub const GAVE_UP: u32 = u32::from_le_bytes(*b"quit");
    /// Its frames are sound, and this was its last write to the slot.
    pub const CLOSED: u32 = u32::from_le_bytes(*b"shut");

    pub fn is_final(word: u32) -> bool {
        matches!(word, GAVE_UP | CLOSED)
    }
}

/// Keeps a value off its neighbours' cache lines, also where lines are fetched in pairs.
#[repr(C, align(128))]
pub(super) struct CachePadded<T>(pub T);

#[repr(C)]
pub(super) struct SegmentHeader {
    pub magic: AtomicU64,
    /// Tells the segment from that of any other endpoint.
    pub name: AtomicU64,
    /// [`hung_up::CLOSED`] once the owner has shut down.
    pub closed: AtomicU32,
    /// How many senders ever connected.
    pub arrivals: AtomicU32,
    /// No slot from this one up was ever claimed.
    pub slots_used: AtomicU32,
    /// Non-zero while some sender could use a large ring and found none.
    pub large_ring_wanted: AtomicU32,
    /// Per large ring: its sender's slot plus one, or zero. The owner of the segment frees it.
    pub large_rings: [AtomicU32; LARGE_RINGS],
    /// The descriptor and inode of the owner's heap, once it has one.
    pub heap: AtomicU64,
    /// Non-zero when some entry of `doorbells` may be.
    pub doorbell: CachePadded<AtomicU32>,
    /// On a crowded core: the stamp that the owner waits for and its CPU, or zero. Only a hint.
    pub awaited: CachePadded<AtomicU64>,
    /// Set while the owner sleeps until the doorbell rings.
    pub asleep: WakeFlag,
    pub presence: Presence,
    pub transfers: [CachePadded<Transfer>; TRANSFERS],
    pub slots: [SlotOwner; SENDER_SLOTS],
    /// Per slot: it is new, or got a frame while parked.
    pub doorbells: [AtomicU8; SENDER_SLOTS],
}

/// How the two sides of a direct copy divide it.
#[repr(C)]
pub(super) struct Transfer {
    /// A generation and the range of units that nobody has claimed.
    pub unclaimed: AtomicU64,
    /// How many units the sender has finished writing.
    pub helped: AtomicU32,
}

/// The header of a sender slot; its small ring follows.
#[repr(C)]
pub(super) struct SlotHeader {
    /// The consumer's position, in whichever ring the pair uses.
    pub position: CachePadded<AtomicU64>,
    /// Non-zero while the owner does not poll this slot, and wants the doorbell rung.
    pub parked: AtomicU32,
    /// Non-zero once the sender writes no more: a value from [`hung_up`].
    pub hung_up: AtomicU32,
    /// Set while the sender sleeps until the position moves.
    pub blocked: WakeFlag,
    /// What this sender's direct copies have taken, and the owner's reads of its long frames.
    pub direct_cost: Cost,
    pub ring_cost: Cost,
    pub credits: AtomicU32,
    pub address_len: AtomicU32,
    /// The sender's endpoint address.
    pub address: [AtomicU8; MAX_ADDRESS],
}

const _: () =
    assert!(size_of::<SegmentHeader>() <= LARGE_RINGS_AT && size_of::<SlotHeader>() == 8 * LINE);
// 256 ranks on a host, all sending to all, take at most 4 MiB each.
const _: () = assert!(slot_at(FEWEST_SLOTS) <= 4 << 20);
