//! What is in a datagram, and in the body of a packet.
//!
//! A packet of the reliability layer is cut into pieces of one size, and each piece travels as a
//! datagram behind a whole [`DatagramHeader`]. Once a datagram is parsed, its piece lies within its
//! packet.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Header;
use crate::reliable::PacketHeader;

/// The longest body.
pub const MAX_BODY: usize = 64_000;
/// The most pieces of one packet.
pub const MAX_PIECES: usize = u128::BITS as usize;
/// The shortest piece that a path must take: the longest body can still be cut into those.
pub const MIN_PIECE: usize = MAX_BODY / MAX_PIECES;
/// The bytes in one unit of [`DatagramHeader::room`].
pub const ROOM_UNIT: usize = 16 << 10;

/// The start of every datagram.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DatagramHeader {
    /// The receiver's random identity, which is the key.
    pub to: U64,
    pub from: U64,
    pub kind: u8,
    /// How much the sender of this datagram lets its receiver have in flight.
    pub room: u8,
    /// Which piece this is.
    pub index: u8,
    /// The length of every piece but the last.
    pub piece: U16,
    /// The length of the whole body.
    pub len: U16,
    pub packet: PacketHeader,
}

impl DatagramHeader {
    pub const LEN: usize = size_of::<Self>();

    /// A piece of a packet.
    pub const PACKET: u8 = 1;
    /// The sender has closed its endpoint.
    pub const CLOSED: u8 = 2;
    /// The sender has given up on the receiver.
    pub const DROPPED: u8 = 3;

    pub fn pieces(&self) -> usize {
        usize::from(self.len.get().div_ceil(self.piece.get())).max(1)
    }
}

/// The datagrams of one message from the kernel, which may have joined several as long as the
/// first. Its head says how long that is, which saves asking the kernel at every poll.
#[inline]
pub fn split(message: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let first =
        DatagramHeader::ref_from_prefix(message).map_or(DatagramHeader::LEN, |(head, _)| {
            let (piece, len) = (usize::from(head.piece.get()), usize::from(head.len.get()));
            DatagramHeader::LEN + piece.min(len.saturating_sub(usize::from(head.index) * piece))
        });
    message.chunks(first).chain(message.is_empty().then_some(message))
}

/// Why a datagram is dropped unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reject {
    /// It lacks the key.
    Foreign,
    /// It has the key, but no endpoint would send it.
    Malformed,
}

/// A checked view of a datagram.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    pub head: &'a DatagramHeader,
    /// Where `data` lies in the body.
    pub offset: usize,
    pub data: &'a [u8],
}

impl<'a> Datagram<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8], key: u64) -> Result<Self, Reject> {
        if bytes.first_chunk() != Some(&key.to_le_bytes()) {
            return Err(Reject::Foreign);
        }
        let (head, data) = DatagramHeader::ref_from_prefix(bytes).map_err(|_| Reject::Malformed)?;
        let (piece, len) = (usize::from(head.piece.get()), usize::from(head.len.get()));
        let offset = usize::from(head.index) * piece;
        let sound = (DatagramHeader::PACKET..=DatagramHeader::DROPPED).contains(&head.kind)
            && piece >= MIN_PIECE
            && len <= MAX_BODY
            && offset < len.max(1)
            && data.len() == piece.min(len - offset);
        if sound { Ok(Self { head, offset, data }) } else { Err(Reject::Malformed) }
    }

    pub fn is_whole(&self) -> bool {
        self.data.len() == self.head.len.get().into()
    }
}

/// The start of every body: a frame's header, or one of the transport's own kinds.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BodyHeader {
    kind: u8,
    word: U32,
    bits: U64,
}

impl BodyHeader {
    pub const LEN: usize = size_of::<Self>();

    /// The first packet to a peer: `word` bytes of this transport's address, then the endpoint's.
    pub const HELLO: u8 = Header::RESERVED;
    /// The sender is closing, and the receiver has all its frames.
    pub const LEAVING: u8 = Header::RESERVED + 1;
    /// Fetch `word` wants the first `bits` bytes of the exposure that the payload names.
    pub const PULL: u8 = Header::RESERVED + 2;
    /// The bytes of fetch `word` from offset `bits` on; none if the exposure has ended.
    pub const CHUNK: u8 = Header::RESERVED + 3;

    #[inline]
    pub fn encode(Header { kind, word, bits }: Header) -> [u8; Self::LEN] {
        zerocopy::transmute!(Self { kind, word: word.into(), bits: bits.into() })
    }

    #[inline]
    pub fn split(body: &[u8]) -> Option<(Header, &[u8])> {
        let (body_header, payload) = Self::ref_from_prefix(body).ok()?;
        Some((
            Header {
                kind: body_header.kind,
                word: body_header.word.get(),
                bits: body_header.bits.get(),
            },
            payload,
        ))
    }
}

const _: () = assert!(DatagramHeader::LEN == 48 && BodyHeader::LEN == 13);
