//! What is in a datagram, and in the stream that datagrams carry.
//!
//! Each peer gets one stream of records, each a [`BodyHeader`] and a payload. A datagram holds bytes
//! of one record, and is never cut within the record's header.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Header;

/// The longest record.
pub const MAX_BODY: usize = 64_000;
/// The bytes of a stream that one datagram takes on any path: an MTU of 576, with IPv6's header.
pub const MIN_PIECE: usize = 576 - 48 - DatagramHeader::LEN;
/// The most spans in an acknowledgement.
pub const MAX_SPANS: usize = MIN_PIECE / size_of::<Span>();
/// The furthest that a stream is sent beyond its first byte that is not acknowledged.
pub const MAX_AHEAD: u64 = 8 << 20;
/// Where every stream starts: just short of the wrap on the wire, so that every job crosses that.
pub const FIRST_OFFSET: u64 = u32::MAX as u64 - 999;
/// The bytes in one unit of [`DatagramHeader::room`].
pub const ROOM_UNIT: usize = 1 << 10;

/// The start of every datagram.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DatagramHeader {
    /// The receiver's random identity, which is the key.
    pub to: U64,
    pub from: U64,
    pub kind: u8,
    pub flags: u8,
    /// How many bytes follow.
    pub len: U16,
    /// Counts datagrams, so bytes that are sent again get a new one.
    pub serial: U32,
    /// The newest serial that has arrived from the other side.
    pub echo: U32,
    /// The place of the data in the stream.
    pub offset: U32,
    /// All of the other side's stream before this has arrived.
    pub ack: U32,
    /// How much of its socket's buffer the sender of this datagram lets its receiver fill.
    pub room: U16,
    /// Among how many it divides that buffer.
    pub senders: u8,
    /// The number of the latest `PADDING` that it has got.
    pub padding: u8,
}

impl DatagramHeader {
    pub const LEN: usize = size_of::<Self>();

    /// Bytes of the stream.
    pub const DATA: u8 = 1;
    /// The sender has closed its endpoint.
    pub const CLOSED: u8 = 2;
    /// The sender has given up on the receiver.
    pub const DROPPED: u8 = 3;
    /// Every [`Span`] beyond `ack` that has arrived, in order.
    pub const ACK: u8 = 4;
    /// Tests whether the path takes its length. `offset` is its number.
    pub const PADDING: u8 = 5;
    /// Belongs to no stream, and may come from an unknown endpoint. `offset` is its label.
    pub const SIGNAL: u8 = 16;

    /// A flag: the sender is waiting, so do not delay the acknowledgement.
    pub const ACK_NOW: u8 = 1;
    /// A flag: bytes were resent although they were only late.
    pub const NEEDLESS: u8 = 2;
    /// A flag: spans beyond `ack` have arrived, which this datagram does not list.
    pub const UNLISTED: u8 = 4;

    pub fn is_last_word(&self) -> bool {
        matches!(self.kind, Self::CLOSED | Self::DROPPED)
    }
}

/// Bytes of a stream.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Span {
    pub start: U32,
    pub end: U32,
}

/// The place in a stream that is nearest to `near`, of those with these low bits.
#[inline]
pub fn widen(offset: U32, near: u64) -> u64 {
    near.wrapping_add_signed((offset.get().wrapping_sub(near as u32) as i32).into())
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
    pub data: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// The first datagram of a message from the kernel, which may have joined several, and the rest.
    #[inline]
    pub fn parse(message: &'a [u8], key: u64) -> Result<(Self, &'a [u8]), Reject> {
        if message.first_chunk() != Some(&key.to_le_bytes()) {
            return Err(Reject::Foreign);
        }
        let (head, rest) =
            DatagramHeader::ref_from_prefix(message).map_err(|_| Reject::Malformed)?;
        let len = usize::from(head.len.get());
        let sound = match head.kind {
            DatagramHeader::DATA | DatagramHeader::PADDING | DatagramHeader::SIGNAL => len > 0,
            DatagramHeader::ACK => len <= MIN_PIECE && len.is_multiple_of(size_of::<Span>()),
            _ => head.is_last_word() && len == 0,
        };
        let (data, rest) = rest.split_at_checked(len).filter(|_| sound).ok_or(Reject::Malformed)?;
        Ok((Self { head, data }, rest))
    }

    /// The spans of an `ACK`; any other kind has none.
    #[inline]
    pub fn spans(&self) -> &'a [Span] {
        let listed = if self.head.kind == DatagramHeader::ACK { self.data } else { &[] };
        <[Span]>::ref_from_bytes(listed).unwrap_or_default()
    }

    /// Splits off the datagrams at the start of `rest` that continue this one and say nothing else.
    #[inline]
    pub fn sequel(&self, rest: &'a [u8]) -> (Sequel<'a>, &'a [u8]) {
        let (first, piece) = (self.head, self.data.len());
        let same = |it: &DatagramHeader| (it.to, it.from, it.kind, it.echo, it.ack);
        let (mut flags, mut len) = (0, 0);
        for (nth, bytes) in (1..).zip(rest.chunks(DatagramHeader::LEN + piece)) {
            let Ok((head, data)) = DatagramHeader::ref_from_prefix(bytes) else { break };
            if same(head) != same(first)
                || head.serial != first.serial.get().wrapping_add(nth)
                || head.offset != first.offset.get().wrapping_add(nth * piece as u32)
                || usize::from(head.len.get()) != data.len()
                || data.is_empty()
                || head.flags & DatagramHeader::NEEDLESS != 0
            {
                break;
            }
            (flags, len) = (flags | head.flags, len + bytes.len());
        }
        (Sequel { bytes: &rest[..len], piece, flags }, &rest[len..])
    }

    /// Whether this could be the first of a stream, from a peer that is not known yet.
    pub fn opens_stream(&self) -> bool {
        self.head.kind == DatagramHeader::DATA && self.head.offset == FIRST_OFFSET as u32
    }
}

/// The further datagrams of a burst, which are taken in one step.
#[derive(Clone, Copy)]
pub struct Sequel<'a> {
    bytes: &'a [u8],
    piece: usize,
    /// Those that any of them has.
    pub flags: u8,
}

impl<'a> Sequel<'a> {
    #[inline]
    pub fn pieces(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.bytes.chunks(DatagramHeader::LEN + self.piece).map(|it| &it[DatagramHeader::LEN..])
    }

    /// The bytes of the stream in all of them.
    pub fn data_len(self) -> usize {
        self.bytes.len() - self.pieces().len() * DatagramHeader::LEN
    }
}

/// The start of every record: a frame's header, or one of the transport's own kinds.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BodyHeader {
    kind: u8,
    word: U32,
    bits: U64,
    /// Of the payload.
    len: U16,
}

impl BodyHeader {
    pub const LEN: usize = size_of::<Self>();

    /// The first record to a peer: `word` bytes of this transport's address, then the endpoint's.
    pub const HELLO: u8 = Header::RESERVED;
    /// The sender is closing, and the receiver has all its frames.
    pub const LEAVING: u8 = Header::RESERVED + 1;
    /// Fetch `word` wants the first `bits` bytes of the exposure that the payload names.
    pub const PULL: u8 = Header::RESERVED + 2;
    /// The bytes of fetch `word` from offset `bits` on; none if the exposure has ended.
    pub const CHUNK: u8 = Header::RESERVED + 3;

    #[inline]
    pub fn encode(Header { kind, word, bits }: Header, len: usize) -> [u8; Self::LEN] {
        let len = (len as u16).into();
        zerocopy::transmute!(Self { kind, word: word.into(), bits: bits.into(), len })
    }

    /// A record's header, the length of its payload, and the bytes that follow the header.
    #[inline]
    pub fn split(bytes: &[u8]) -> Option<(Header, usize, &[u8])> {
        let (&Self { kind, word, bits, len }, rest) = Self::ref_from_prefix(bytes).ok()?;
        Some((Header { kind, word: word.get(), bits: bits.get() }, len.get().into(), rest))
    }
}

const _: () = assert!(DatagramHeader::LEN == 40 && BodyHeader::LEN == 15);
