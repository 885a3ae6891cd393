//! An endpoint's address: opaque bytes to its users.
//!
//! ```text
//! "tw" | version u8 | allowed transports u8 | id u64 | unexpected limit u64 | parts | checksum u16
//! part: kind u8 | length u8 | bytes
//! ```
//! Numbers are little-endian. A part of an unknown kind is skipped, so transports can be added
//! without a new version.

pub(crate) mod name;

use std::fmt;

use tagwire_transports::MAX_ADDRESS;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::report::words;
use crate::settings::TransportSet;
use crate::{Error, Result, roster};

const MAGIC: [u8; 2] = *b"tw";
/// Covers the address and the records of the protocol.
const VERSION: u8 = 2;

/// Whose part of an address it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Shm = 1,
    Rdma = 2,
    /// Takes what room is left: process u32 | the end of the host's name.
    Origin = 3,
    Ip = 4,
    /// Where peers on the same host can ask whether it has ended, if they reach it by a network.
    Presence = 5,
    /// All that a [`name`] has of an endpoint with IP: where to ask for its whole address.
    Brief = 6,
    /// Follows the origin, if there is room: the rank that its launcher has told it, as a u32.
    Rank = 7,
    #[cfg(test)]
    Test = 255,
}

/// Where an endpoint is, for messages.
#[derive(Default)]
pub(crate) struct Origin {
    pub pid: u32,
    pub host: String,
    pub rank: Option<u32>,
}

impl Origin {
    pub fn here() -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let host = host.trim().split('.').next().unwrap_or_default().into();
        Self { pid: std::process::id(), host, rank: roster::launched_as().map(|it| it.0) }
    }

    /// "rank 3 (process 812 on node7)", or only the process.
    pub fn name(&self) -> String {
        words::rank_and_process(self.rank, self.pid, &self.host)
    }

    /// Hosts of one cluster differ in the ends of their names, so a long name loses its start.
    fn encode(&self, room: usize) -> Option<Vec<u8>> {
        let (pid, host) = (self.pid.to_le_bytes(), self.host.as_bytes());
        let room = room.checked_sub(pid.len())?;
        Some(match host.len() <= room {
            true => [&pid, host].concat(),
            false => [&pid[..], b"*", &host[host.len() - room.checked_sub(1)?..]].concat(),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {}", self.pid, self.host.escape_debug())
    }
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

    /// How long one more part may be, after parts of these lengths and a short origin.
    pub fn room_after(parts: impl Iterator<Item = usize>) -> usize {
        const ORIGIN: usize = 12;
        let parts: usize = parts.chain([ORIGIN, 0]).map(|len| 2 + len).sum();
        MAX_ADDRESS.saturating_sub(size_of::<Head>() + parts + 2)
    }

    pub fn encode(
        id: u64,
        limit: u64,
        allowed: TransportSet,
        parts: &[(Part, &[u8])],
        origin: Option<&Origin>,
    ) -> Box<[u8]> {
        let (id, unexpected_limit, allowed) = (id.into(), limit.into(), allowed.to_bits());
        let head = Head { magic: MAGIC, version: VERSION, allowed, id, unexpected_limit };
        let mut bytes = head.as_bytes().to_vec();
        let used = bytes.len() + parts.iter().map(|(_, part)| 2 + part.len()).sum::<usize>();
        // The origin's kind and length, and the checksum, take four bytes.
        let room = MAX_ADDRESS.saturating_sub(used + 4);
        let place = origin.and_then(|origin| origin.encode(room));
        let has_room =
            |rank: &[u8; 4]| place.as_ref().is_some_and(|it| it.len() + 2 + rank.len() <= room);
        let rank = origin.and_then(|it| it.rank).map(u32::to_le_bytes).filter(has_room);
        let last = [
            place.as_deref().map(|it| (Part::Origin, it)),
            rank.as_ref().map(|it| (Part::Rank, &it[..])),
        ];
        for (kind, part) in parts.iter().copied().chain(last.into_iter().flatten()) {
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

    pub fn origin(&self) -> Option<Origin> {
        let (pid, host) = self.part(Part::Origin)?.split_first_chunk()?;
        let rank =
            self.part(Part::Rank).and_then(|it| Some(u32::from_le_bytes(it.try_into().ok()?)));
        Some(Origin {
            pid: u32::from_le_bytes(*pid),
            host: String::from_utf8_lossy(host).into(),
            rank,
        })
    }

    /// Its process and host if it tells them, and else its identity.
    pub fn place(&self) -> String {
        self.origin().map_or_else(|| format!("endpoint {:#x}", self.id), |it| it.to_string())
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
