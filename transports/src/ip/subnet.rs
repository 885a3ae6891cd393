//! A block of IP addresses.

use std::fmt;
use std::net::IpAddr;

/// The addresses that start as this one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub(super) ip: IpAddr,
    pub(super) prefix: u8,
}

impl Subnet {
    /// Reads `10.1.0.0/16` or `fd00::/8`. An address alone is a subnet of one.
    pub fn parse(text: &str) -> Option<Self> {
        let (ip, prefix) = text.split_once('/').map_or((text, None), |(ip, it)| (ip, Some(it)));
        let ip: IpAddr = ip.parse().ok()?;
        let bits = if ip.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Some(bits), |prefix| prefix.parse().ok())?;
        (prefix <= bits).then_some(Self { ip, prefix })
    }

    /// Whether this address is in it.
    pub fn contains(&self, ip: IpAddr) -> bool {
        let common = match (self.ip, ip) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common >= self.prefix.into()
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix)
    }
}
