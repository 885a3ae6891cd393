//! Every format that the transport puts on the wire. All numbers are little-endian.
//!
//! A parser takes any bytes and never panics. It checks form; what the numbers mean is checked by
//! whoever acts on them.

use smallvec::SmallVec;
use tagwire_conn_cache::{Conn, Kind, Link, Reason, Signal};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Header;
use crate::rdma::device::{Mtu, QKey};
use crate::reliable::{PacketHeader, Seq};

/// The same in every job, so that a stray packet is counted here and not dropped by the adapter.
pub const QKEY: QKey = QKey::new(0x7461_6777);
/// The sizes of RC and XRC buffers.
pub const CLASS_BYTES: [usize; 3] = [256, 1024 + 64, 8192 + 64];
/// The last of those classes. On RC it has one queue pair, and the others share the other.
pub const LARGE: usize = 2;
/// What precedes the body of a datagram in the reliable stream.
pub const DATAGRAM_HEAD: usize = size_of::<Envelope>() + size_of::<PacketHeader>();
/// What precedes the payload of a frame on RC or XRC.
pub const CONNECTED_HEAD: usize = size_of::<LongHead>();

/// Scatters the bits of a word, as SplitMix64 does.
pub fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Opens every datagram for an endpoint. Another job, or an earlier owner of the queue pair's
/// number, has another.
pub fn tag(job_key: u64, to: u64) -> u64 {
    mix(job_key) ^ to
}

/// The most bytes that can follow a [`Record::Hello`], which has to fit one packet.
pub fn max_greeting(mtu: Mtu) -> usize {
    mtu.bytes() - DATAGRAM_HEAD - 1
}

/// The payload of a zero-copy packet, which leaves room to send it again as a [`Record::Patch`].
pub fn slice_len(mtu: Mtu) -> usize {
    mtu.bytes() - 64
}

macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
    )*};
}

layouts! {
    /// Starts every datagram to an endpoint's main queue pair.
    Envelope {
        tag: U64,
        from: U64,
        /// The next frame that the sender expects, which returns the credits of all before it.
        drained: U32,
        kind: u8,
    }

    /// Starts every message on RC or XRC that is not [short](super::short).
    Prefix {
        form: u8,
        /// The receiver's own number for the sender.
        slot: U32,
        /// A digest of both identities, since XRC queue numbers are reused too.
        check: U16,
        drained: U32,
    }

    /// Starts every frame, whatever carries it.
    FrameHead {
        kind: u8,
        /// Not zero if the sender is running out of credit.
        wants_credit: u8,
        seq: U32,
        word: U32,
        bits: U64,
    }

    /// All that precedes the payload of a frame on UD.
    DatagramHead {
        envelope: Envelope,
        packet: PacketHeader,
        frame: FrameHead,
    }

    /// The same on RC or XRC, in the long form.
    LongHead {
        prefix: Prefix,
        frame: FrameHead,
    }

    /// Starts a zero-copy packet, and lands apart from its payload.
    SliceHead {
        tag: U64,
        transfer: U32,
        index: U32,
    }
}

impl Envelope {
    /// A packet of the reliable stream follows.
    pub const STREAM: u8 = 0;
    /// The sender has closed. The number of its next frame follows.
    pub const CLOSED: u8 = 1;
    /// The sender has given up on the receiver. The number of its next frame follows.
    pub const GAVE_UP: u8 = 2;
}

impl Prefix {
    /// The first byte, which no short message has.
    pub const FORM: u8 = 0xff;
}

impl FrameHead {
    #[inline(always)]
    pub fn new(Header { kind, word, bits }: Header, seq: Seq, wants_credit: bool) -> Self {
        let wants_credit = wants_credit.into();
        Self { kind, wants_credit, seq: seq.0.into(), word: word.into(), bits: bits.into() }
    }

    #[inline(always)]
    pub fn header(&self) -> Header {
        Header { kind: self.kind, word: self.word.get(), bits: self.bits.get() }
    }
}

/// What follows an envelope.
#[derive(Clone, Copy)]
pub enum Datagram<'a> {
    Stream(&'a PacketHeader, &'a [u8]),
    Goodbye { gave_up: bool, next_frame: Seq },
}

impl<'a> Datagram<'a> {
    #[inline]
    pub fn parse(kind: u8, bytes: &'a [u8]) -> Option<Self> {
        match kind {
            Envelope::STREAM => {
                let (header, body) = PacketHeader::ref_from_prefix(bytes).ok()?;
                Some(Self::Stream(header, body))
            }
            Envelope::CLOSED | Envelope::GAVE_UP => Some(Self::Goodbye {
                gave_up: kind == Envelope::GAVE_UP,
                next_frame: Seq(u32::from_le_bytes(bytes.try_into().ok()?)),
            }),
            _ => None,
        }
    }
}

/// Splits a frame into its head and its payload.
#[inline]
pub fn frame(bytes: &[u8]) -> Option<(&FrameHead, &[u8])> {
    let is_frame = |kind| matches!(kind, ..Header::RESERVED | Header::RAILS);
    FrameHead::ref_from_prefix(bytes).ok().filter(|(head, _)| is_frame(head.kind))
}

macro_rules! records {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident: $type:ty),* })*) => {
        /// The transport's own messages. They travel in the reliable UD stream, so none is lost,
        /// repeated or overtaken by another, and they take no credit.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record { $($(#[$doc])* $name { $($field: $type),* },)* }

        impl Record {
            pub fn to_bytes(self) -> SmallVec<[u8; 32]> {
                let mut bytes = SmallVec::new();
                match self {$(Self::$name { $($field),* } => {
                    bytes.push(Header::RESERVED + $kind);
                    $(bytes.extend_from_slice(&$field.to_le_bytes());)*
                })*}
                bytes
            }

            /// Gives the record and the bytes that follow it.
            pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
                let (kind, mut rest) = bytes.split_first()?;
                let record = match kind.checked_sub(Header::RESERVED)? {
                    $($kind => Self::$name {
                        $($field: <$type>::from_le_bytes(take(&mut rest)?)),*
                    },)*
                    _ => return None,
                };
                Some((record, rest))
            }
        }
    };
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (field, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*field)
}

records! {
    /// Opens the stream. The sender's RDMA address follows, then its whole endpoint address.
    0 Hello {}
    /// Nothing but its envelope, which returns credit.
    1 Credit {}
    /// The sender is closing: if it falls silent, it has closed.
    2 Leaving {}

    /// A step in opening or closing a connection, of which the sender has this `end`.
    3 Handshake { end: u8, generation: u16, step: u8, words: u128, last: u32 }
    /// A part of a frame that a failed queue pair held follows, and `left` more parts after it.
    4 Salvaged { left: u8 }

    /// Asks that a part of an exposed buffer be made readable. Answered by `Grant` or `Deny`.
    5 Pull { exposure: u32, piece: u32, offset: u64, len: u32 }
    /// Where to read the piece. Pairs with `Release`.
    6 Grant { piece: u32, addr: u64, rkey: u32 }
    /// The piece cannot be pinned.
    7 Deny { piece: u32 }
    /// The piece is no longer needed.
    8 Release { exposure: u32, piece: u32 }

    /// Asks for `count` slices of an exposed buffer, to a queue pair that has room for just those.
    9 Stream { exposure: u32, transfer: u32, qp: u32, first: u32, count: u32 }
    /// The slices from `first` have been sent.
    10 Streamed { transfer: u32, first: u32 }
    /// Asks for a part of an exposed buffer in `Patch` records.
    11 Repair { exposure: u32, transfer: u32, offset: u64, len: u32 }
    /// Up to a slice of the buffer follows.
    12 Patch { transfer: u32, offset: u64 }
    /// The buffer is not exposed.
    13 Withdrawn { transfer: u32 }

    /// For the layer that joins several ports.
    14 Aside { word: u32, bits: u64 }

    /// The sender has no room for an RC connection, and XRC would serve several ranks in one.
    15 Crowded {}
}

pub fn handshake(conn: Conn, signal: Signal) -> Record {
    let (step, [words @ .., last]) = match signal {
        Signal::Request => (0, [0; 5]),
        Signal::Offer(details) => (1, details),
        Signal::Ready(details) => (2, details),
        Signal::Close(reason) => (3, [reason as u32, 0, 0, 0, 0]),
        Signal::Drained(last) => (4, [last, 0, 0, 0, 0]),
    };
    let words = words.iter().rfold(0, |all, &word| all << 32 | u128::from(word));
    Record::Handshake { end: conn.link.kind as u8, generation: conn.generation, step, words, last }
}

/// What a peer's [`Record::Handshake`] says, and of which of our ends.
pub fn signal(peer: u32, record: Record) -> Option<(Conn, Signal)> {
    let Record::Handshake { end, generation, step, words, last } = record else { return None };
    let [a, b, c, d] = [0, 32, 64, 96].map(|shift| (words >> shift) as u32);
    let words = [a, b, c, d, last];
    let signal = match step {
        0 => Signal::Request,
        1 => Signal::Offer(words),
        2 => Signal::Ready(words),
        3 => Signal::Close(*Reason::ALL.get(words[0] as usize)?),
        4 => Signal::Drained(words[0]),
        _ => return None,
    };
    let kind = Kind::ALL.get(usize::from(end))?.opposite();
    Some((Conn { link: Link { peer, kind }, generation }, signal))
}

layouts! {
    /// The meaning of a [`Handle`](crate::Handle).
    Ticket {
        /// Zero unless the whole buffer is registered, and may be read without asking.
        addr: U64,
        rkey: U32,
        exposure: U32,
    }
}
