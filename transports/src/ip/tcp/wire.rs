//! What is on a connection: a hello, and then a stretch of the peer's one stream of records.
//!
//! Both parsers are plain functions of bytes, which may be any and may be cut anywhere.

#![forbid(unsafe_code)]

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Header;

/// The longest payload of a record other than a chunk.
pub const MAX_FRAME: usize = 64 << 10;
const MAGIC: [u8; 8] = *b"tagwire\x01";

/// What each side sends first. Two addresses follow it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Hello {
    magic: [u8; 8],
    /// The receiver's random identity, which is the key.
    pub(super) to: U64,
    pub(super) from: U64,
    /// Where in the sender's stream the bytes after the hello belong.
    pub(super) start: U64,
    /// How much of the receiver's stream the sender has.
    pub(super) received: U64,
    /// Counts the times that either side has set out to connect.
    pub(super) generation: U32,
    /// The place of the address that was dialled in the dialler's order of preference.
    pub(super) choice: u8,
    pub(super) kind: u8,
    lengths: [u8; 2],
}

/// A whole hello.
#[derive(Clone, Copy, Debug)]
pub struct Greeting<'a> {
    /// Its fixed part.
    pub hello: Hello,
    /// The sender's address on this transport, and its endpoint's.
    pub addresses: [&'a [u8]; 2],
    /// The bytes after it.
    pub rest: &'a [u8],
}

impl Hello {
    /// From the side that has dialled.
    pub(super) const OPEN: u8 = 1;
    pub(super) const ANSWER: u8 = 2;
    /// The key is not this endpoint's. Nothing else is filled in.
    pub(super) const NOT_HERE: u8 = 3;
    /// An answer that ends all traffic. `choice` says why, as a farewell's `word` does.
    pub(super) const FAREWELL: u8 = 4;
    /// Asks only for the endpoint's address, and gives that.
    pub(super) const ASK: u8 = 5;
    pub(super) const TELL: u8 = 6;

    pub(super) fn new(kind: u8, from: u64, to: u64) -> Self {
        Self { magic: MAGIC, kind, from: from.into(), to: to.into(), ..Self::new_zeroed() }
    }

    pub(super) fn encode(self, addresses: [&[u8]; 2]) -> Vec<u8> {
        let hello = Self { lengths: addresses.map(|it| it.len() as u8), ..self };
        [hello.as_bytes(), addresses[0], addresses[1]].concat()
    }

    /// Reads the start of a connection; `None` if more has to come first.
    ///
    /// # Errors
    /// As soon as the bytes cannot be the start of a hello.
    pub fn parse(bytes: &[u8]) -> Result<Option<Greeting<'_>>, &'static str> {
        if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
            return Err("no hello");
        }
        let whole = || {
            let (hello, rest) = Self::read_from_prefix(bytes).ok()?;
            let (own, rest) = rest.split_at_checked(hello.lengths[0].into())?;
            let (endpoint, rest) = rest.split_at_checked(hello.lengths[1].into())?;
            Some(Greeting { hello, addresses: [own, endpoint], rest })
        };
        Ok(whole())
    }
}

/// The start of every record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record {
    /// From the top: the kind, a bit that asks for an acknowledgement, and 23 for the length.
    packed: U32,
    word: U32,
    bits: U64,
    /// How much of the receiver's stream the sender had when it made this record.
    pub(super) ack: U64,
}

impl Record {
    pub(super) const LEN: usize = size_of::<Self>();
    const ASKS: u32 = 1 << 23;

    /// Nothing but its `ack`.
    pub(super) const ACK: u8 = Header::RESERVED;
    /// The sender is closing, so however it ends, that is its close.
    pub(super) const LEAVING: u8 = Header::RESERVED + 1;
    /// The last record. Its `word` says why.
    pub(super) const FAREWELL: u8 = Header::RESERVED + 2;
    /// Fetch `word` wants the first `bits` bytes of the exposure that the payload names.
    pub(super) const PULL: u8 = Header::RESERVED + 3;
    /// The next bytes of the oldest fetch, which is `word`; none if its exposure has ended.
    pub(super) const CHUNK: u8 = Header::RESERVED + 4;
    /// A frame for the transport that holds this one.
    pub(in crate::ip) const NOTE: u8 = Header::RESERVED + 5;

    #[inline]
    pub(super) fn new(
        Header { kind, word, bits }: Header,
        len: usize,
        asks: bool,
        ack: u64,
    ) -> Self {
        let packed = u32::from(kind) << 24 | if asks { Self::ASKS } else { 0 } | len as u32;
        Self { packed: packed.into(), word: word.into(), bits: bits.into(), ack: ack.into() }
    }

    #[inline]
    pub(super) fn header(&self) -> Header {
        Header {
            kind: (self.packed.get() >> 24) as u8,
            word: self.word.get(),
            bits: self.bits.get(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        (self.packed.get() & (Self::ASKS - 1)) as usize
    }

    #[inline]
    pub(super) fn asks(&self) -> bool {
        self.packed.get() & Self::ASKS != 0
    }

    /// How many bytes have to be at hand to take the record that starts these.
    #[inline]
    fn span(bytes: &[u8]) -> Result<usize, &'static str> {
        match Self::ref_from_prefix(bytes) {
            Ok((record, _)) if record.header().kind != Self::CHUNK => match record.len() {
                len @ ..=MAX_FRAME => Ok(Self::LEN + len),
                _ => Err("a frame that is too long"),
            },
            _ => Ok(Self::LEN),
        }
    }
}

/// What a stream holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A record and its payload. That of a chunk is empty here, and follows as `Data`.
    Record(Record, &'a [u8]),
    /// Some of a chunk's payload.
    Data(&'a [u8]),
}

/// Cuts a stream into items. It holds at most one frame.
#[derive(Default)]
pub struct Parser {
    /// The start of a record that has not all come.
    partial: Vec<u8>,
    /// How much of a chunk's payload has yet to come.
    pub(super) chunk_left: usize,
}

impl Parser {
    /// Gives `take` each item that these next bytes of the stream complete.
    ///
    /// # Errors
    /// What `take` gives, or what is wrong with the stream. Nothing more may be fed then.
    #[inline]
    pub fn feed<E: From<&'static str>>(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(Item) -> Result<(), E>,
    ) -> Result<(), E> {
        while !bytes.is_empty() {
            let next;
            if self.chunk_left > 0 {
                (next, bytes) = bytes.split_at(self.chunk_left.min(bytes.len()));
                self.chunk_left -= next.len();
                take(Item::Data(next))?;
            } else if self.partial.is_empty()
                && let Some(parts) = bytes.split_at_checked(Record::span(bytes)?)
            {
                (next, bytes) = parts;
                self.chunk_left = whole(next, &mut take)?;
            } else {
                let lacking = Record::span(&self.partial)? - self.partial.len();
                (next, bytes) = bytes.split_at(lacking.min(bytes.len()));
                self.partial.extend_from_slice(next);
                if self.partial.len() == Record::span(&self.partial)? {
                    self.chunk_left = whole(&self.partial, &mut take)?;
                    self.partial.clear();
                }
            }
        }
        Ok(())
    }

    /// Frees the room that it does not use.
    pub(super) fn trim(&mut self) {
        self.partial.shrink_to_fit();
    }
}

/// Takes a record that is all at hand, and says how much payload follows it.
#[inline]
fn whole<E: From<&'static str>>(
    bytes: &[u8],
    take: &mut impl FnMut(Item) -> Result<(), E>,
) -> Result<usize, E> {
    let (record, payload) = Record::read_from_prefix(bytes).map_err(|_| "a record cut short")?;
    take(Item::Record(record, payload))?;
    Ok(record.len() - payload.len())
}
