//! Which port an endpoint listens on.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

/// With no range given, the port of choice is this plus a byte of the identity, so that peers store
/// no more bytes for it. Those 256 lie above the ports that Linux hands out.
const FIRST_PORT: u16 = 0xef00;

/// Has `bind` try ports until one is free: those of the range, or else the port of choice and then
/// zero, for any. Each endpoint starts elsewhere, so the ranks of a host seldom collide.
pub fn bind_free<T>(
    id: u64,
    range: Option<&RangeInclusive<u16>>,
    mut bind: impl FnMut(u16) -> io::Result<T>,
) -> io::Result<T> {
    let Some(range) = range else {
        return bind(FIRST_PORT + u16::from(id as u8)).or_else(|_| bind(0));
    };
    let start = usize::from(id as u8) % range.len().max(1);
    let mut refusal = None;
    for port in range.clone().skip(start).chain(range.clone().take(start)) {
        match bind(port) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied => refusal = Some(error),
            bound => return bound,
        }
    }
    let (first, last) = (range.start(), range.end());
    let cause = refusal.map(|error| format!(" ({error})")).unwrap_or_default();
    Err(io::Error::other(format!(
        "no port from {first} to {last} is free{cause}; give TAGWIRE_PORTS one for each rank of a host"
    )))
}
