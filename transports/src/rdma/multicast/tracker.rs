//! What a datagram says of itself, and what a member has had of each sender's.
//!
//! A sender numbers its datagrams to a group from zero, for its whole life. A member takes only
//! numbers above all that it has seen, so none comes twice or out of order, and the rest are
//! missed.

use hashbrown::HashMap;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Header, PeerId, Sink};

/// Starts every datagram.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DatagramHeader {
    /// A digest of the job's key.
    pub tag: U64,
    pub from: U64,
    /// How many messages the sender has sent to the group before this datagram.
    pub number: U64,
    pub bits: U64,
    pub word: U32,
    pub group: U16,
    /// Zero if it is sent only for its number, so that the loss of the last messages shows.
    pub is_message: U16,
}

/// An endpoint's counts for one group, over all the times that it has been a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupCounts {
    /// Messages sent to the group.
    pub sent: u64,
    /// Messages that were given to a receive, or kept for one.
    pub received: u64,
    /// Messages that peers are known to have sent, and that will never be received here: they were
    /// lost, overtaken, dropped for lack of room, or sent while this endpoint was no member.
    pub missed: u64,
    /// Those of the missed that came, matched no receive, and found no room to wait.
    pub overflowed: u64,
    /// Messages dropped because their sender is not one of this endpoint's peers.
    pub strangers: u64,
}

#[derive(Default)]
pub struct SeqTracker {
    pub counts: GroupCounts,
    /// The lowest number that may still come from each sender.
    next: HashMap<PeerId, u64>,
}

impl SeqTracker {
    pub fn take(&mut self, head: &DatagramHeader, payload: &[u8], sink: &mut impl Sink) {
        let (counts, is_message) = (&mut self.counts, head.is_message.get() != 0);
        let Some(from) = sink.identify(head.from.get()) else {
            return counts.strangers += u64::from(is_message);
        };
        let next = self.next.entry(from).or_default();
        let Some(gap) = head.number.get().checked_sub(*next) else { return };
        *next = head.number.get().saturating_add(is_message.into());
        let header = Header { kind: 0, word: head.word.get(), bits: head.bits.get() };
        let overflowed = is_message && !sink.datagram(from, header, payload);
        counts.received += u64::from(is_message && !overflowed);
        counts.overflowed += u64::from(overflowed);
        counts.missed = counts.missed.saturating_add(gap).saturating_add(overflowed.into());
    }
}
