//! An endpoint's name: its address in one fixed length, for a host MPI with no room for more.
//!
//! ```text
//! "tn" | version u8 | allowed transports u8 | id u64 | kind u8 | length u8 | part | checksum u16
//! ```
//! It has one part, padded with zeros. With IP that is a [`Part::Brief`], by which a peer asks for
//! the rest. Otherwise it is the endpoint's only transport. A short part is followed by the
//! unexpected limit, which only shared memory needs.

use std::borrow::Cow;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Address, Part, VERSION, checksum};
use crate::settings::TransportSet;
use crate::{Error, Result};

/// The length of every endpoint's [name](crate::Endpoint::name).
pub const NAME_LEN: usize = 64;
/// The longest part.
pub(crate) const ROOM: usize = 48;
const MAGIC: [u8; 2] = *b"tn";
const LIMIT_AT: usize = ROOM - size_of::<u64>();

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Name {
    magic: [u8; 2],
    version: u8,
    allowed: u8,
    id: U64,
    kind: u8,
    len: u8,
    room: [u8; ROOM],
    checksum: [u8; 2],
}

/// Whether a name has room for these parts themselves.
pub(crate) fn holds(parts: &[(Part, Vec<u8>)]) -> bool {
    parts.len() <= 1 && parts.iter().all(|(_, part)| part.len() <= ROOM)
}

/// The name of the endpoint with this address; `None` if the part is too long.
pub(crate) fn encode(address: &Address, kind: Part, part: &[u8]) -> Option<[u8; NAME_LEN]> {
    let mut room = [0; ROOM];
    room.get_mut(..part.len())?.copy_from_slice(part);
    match part.len() {
        ..=LIMIT_AT => room[LIMIT_AT..].copy_from_slice(&address.unexpected_limit.to_le_bytes()),
        _ if kind == Part::Shm => return None,
        _ => {}
    }
    let (allowed, id) = (address.allowed.to_bits(), address.id.into());
    let (kind, len) = (kind as u8, part.len() as u8);
    let mut name =
        Name { magic: MAGIC, version: VERSION, allowed, id, kind, len, room, checksum: [0; 2] };
    name.checksum = checksum(&name.as_bytes()[..NAME_LEN - 2]);
    Some(zerocopy::transmute!(name))
}

/// Says why these bytes are no endpoint's name, if so.
pub fn check(name: &[u8; NAME_LEN]) -> Result<()> {
    match expand(name)? {
        Cow::Owned(_) => Ok(()),
        Cow::Borrowed(_) => Err(Error::Address("it is no tagwire endpoint's name".into())),
    }
}

/// The address that a name stands for. Any other bytes are left as they are.
pub(crate) fn expand(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let problem = match *bytes {
        [b't', b'n', VERSION, ..] => match read(bytes) {
            Some(address) => return Ok(address.into_vec().into()),
            None => format!("it is a damaged name; pass on all its {NAME_LEN} bytes, and no more"),
        },
        [b't', b'n', version, ..] => format!(
            "it is a name of version {version}, and this endpoint has {VERSION}; \
             use the same release of tagwire on both sides"
        ),
        _ => return Ok(bytes.into()),
    };
    Err(Error::Address(problem))
}

fn read(bytes: &[u8]) -> Option<Box<[u8]>> {
    let name = Name::read_from_bytes(bytes).ok()?;
    (checksum(&bytes[..NAME_LEN - 2]) == name.checksum).then_some(())?;
    let kind =
        [Part::Brief, Part::Shm, Part::Rdma].into_iter().find(|&it| it as u8 == name.kind)?;
    let (part, rest) = name.room.split_at_checked(name.len.into())?;
    let limit = rest.last_chunk().map_or(0, |&limit| u64::from_le_bytes(limit));
    let allowed = TransportSet::from_bits(name.allowed);
    Some(Address::encode(name.id.get(), limit, allowed, &[(kind, part)], None))
}
