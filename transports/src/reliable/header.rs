//! What every packet says about itself and about the packets that came the other way.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The wire form of the layer's header. Any bytes are a header; a channel checks their meaning.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct PacketHeader {
    pub(super) flags: u8,
    /// Counts transmissions, so a packet gets a new one each time that it is sent.
    pub(super) serial: U32,
    /// The newest serial that has arrived from the other side.
    pub(super) echo: U32,
    /// The place of the body in the stream, if there is a body.
    pub(super) seq: U32,
    /// Everything before this has arrived.
    pub(super) ack: U32,
    /// Bit `n` says that `ack + n` has arrived.
    pub(super) sack: U64,
}

impl PacketHeader {
    /// The sender is waiting, so do not delay the acknowledgement.
    pub(super) const ACK_NOW: u8 = 1;
    /// A packet was resent although it was only late.
    pub(super) const NEEDLESS: u8 = 2;

    /// Whether this could be the first packet of a stream, from a peer that has no channel yet.
    pub fn opens_stream(&self) -> bool {
        self.seq.get() == Seq::FIRST.0
    }

    /// The place of the body in the stream, which is the same each time that it is sent.
    pub fn seq(&self) -> Seq {
        Seq(self.seq.get())
    }
}

/// A counter that wraps, and so is ordered only against its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Seq {
    /// Where every count starts: just short of the wrap, so that it is crossed in every job rather
    /// than first in a long one.
    pub const FIRST: Self = Self(u32::MAX - 99);

    /// How far this is past `other`; negative if it comes before.
    #[inline]
    pub fn since(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }

    /// Steps on, and returns the value from before.
    #[inline]
    pub fn advance(&mut self) -> Self {
        std::mem::replace(self, Self(self.0.wrapping_add(1)))
    }

    /// The value before this one.
    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }
}
