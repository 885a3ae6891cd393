//! An endpoint's address: opaque bytes to its users.
//!
//! ```text
//! "tw" | version u8 | allowed transports u8 | id u64 | unexpected limit u64 | parts | checksum u16
//! part: kind u8 | length u8 | bytes
//! ```
//! Numbers are little-endian. A part of an unknown kind is skipped, so transports can be added
//! without a new version.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::settings::TransportSet;
use crate::{Error, Result};

const MAGIC: [u8; 2] = *b"tw";
/// Covers the address and the records of the protocol.
const VERSION: u8 = 1;

/// Whose part of an address it is.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Shm = 1,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    magic: [u8; 2],
    version: u8,
    allowed: u8,
    id: U64,
    unexpected_limit: U64,
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    bytes
        .iter()
        .fold(1u16, |sum, &byte| sum.wrapping_mul(251).wrapping_add(byte.into()))
        .to_le_bytes()
}

/// A checked view of an address.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    /// Random, and so different for every endpoint.
    pub id: u64,
    pub unexpected_limit: u64,
    pub allowed: TransportSet,
    /// All of it.
    pub bytes: &'a [u8],
    parts: &'a [u8],
}

impl<'a> Address<'a> {
    /// Where the id lies in the bytes.
    pub const ID_OFFSET: usize = std::mem::offset_of!(Head, id);

    pub fn encode(
        id: u64,
        limit: u64,
        allowed: TransportSet,
        parts: &[(Part, &[u8])],
    ) -> Box<[u8]> {
        let (id, unexpected_limit, allowed) = (id.into(), limit.into(), allowed.to_bits());
        let head = Head { magic: MAGIC, version: VERSION, allowed, id, unexpected_limit };
        let mut bytes = head.as_bytes().to_vec();
        for &(kind, part) in parts {
            bytes.extend([kind as u8, part.len() as u8].iter().chain(part));
        }
        bytes.extend(checksum(&bytes));
        bytes.into()
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let problem = match *bytes {
            [b't', b'w', VERSION, ..] => match Self::checked(bytes) {
                Some(address) => return Ok(address),
                None => "it is damaged or cut short; pass on every byte, and no more".into(),
            },
            [b't', b'w', version, ..] => format!(
                "it has version {version}, and this endpoint has {VERSION}; \
                 use the same release of tagwire on both sides"
            ),
            _ => format!("these {} bytes did not come from an endpoint's `address`", bytes.len()),
        };
        Err(Error::Address(problem))
    }

    fn checked(bytes: &'a [u8]) -> Option<Self> {
        let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum)?;
        let (head, parts) = Head::read_from_prefix(body).ok()?;
        let allowed = TransportSet::from_bits(head.allowed);
        Some(Self {
            id: head.id.get(),
            unexpected_limit: head.unexpected_limit.get(),
            allowed,
            bytes,
            parts,
        })
    }

    /// All but the checksum.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[..self.bytes.len() - 2]
    }

    /// One transport's part, if the endpoint has that transport.
    pub fn part(&self, wanted: Part) -> Option<&'a [u8]> {
        let mut rest = self.parts;
        while let [kind, len, tail @ ..] = rest {
            let (part, tail) = tail.split_at_checked((*len).into())?;
            if *kind == wanted as u8 {
                return Some(part);
            }
            rest = tail;
        }
        None
    }
}

/// An address that was checked once, and has been put together again.
pub(crate) struct OwnedAddress(Vec<u8>);

impl OwnedAddress {
    /// Takes what [`Address::body`] gave.
    pub fn from_body(mut body: Vec<u8>) -> Self {
        body.extend(checksum(&body));
        Self(body)
    }

    pub fn view(&self) -> Address<'_> {
        Address::checked(&self.0).expect("it came from a checked address")
    }
}
