//! Where a port is, on InfiniBand or RoCE, and how large its packets are.

use std::fmt;
use std::net::Ipv6Addr;

/// Every datagram's buffer starts with this many bytes of routing header, or of garbage if it had
/// none. They count in [`Completion::byte_len`](super::Completion::byte_len), but not against the
/// MTU.
pub const GRH_LEN: usize = 40;

/// The kind of network behind a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinkLayer {
    /// Addressed by LID, and by GID between subnets.
    InfiniBand,
    /// RoCE, addressed by GID alone.
    Ethernet,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Ethernet => "Ethernet",
        })
    }
}

/// A port's global identifier. On RoCE v2 it is an IP address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).to_canonical().fmt(f)
    }
}

/// How to reach a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortAddress {
    /// Ports of different link layers never reach each other.
    pub link: LinkLayer,
    /// The identifier within an InfiniBand subnet; zero on RoCE.
    pub lid: u16,
    /// All zero in the address of a sender on the same InfiniBand subnet.
    pub gid: Gid,
}

impl PortAddress {
    /// The length of the wire form.
    pub const WIRE_LEN: usize = 19;

    /// The wire form, which is the same on every host.
    pub fn to_bytes(&self) -> [u8; Self::WIRE_LEN] {
        let mut bytes = [0; Self::WIRE_LEN];
        bytes[0] = match self.link {
            LinkLayer::InfiniBand => 1,
            LinkLayer::Ethernet => 2,
        };
        bytes[1..3].copy_from_slice(&self.lid.to_le_bytes());
        bytes[3..].copy_from_slice(&self.gid.0);
        bytes
    }

    /// Reads exactly one wire form; `None` if that is not what `bytes` holds.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[link, low, high], gid) = bytes.split_first_chunk()?;
        let link = match link {
            1 => LinkLayer::InfiniBand,
            2 => LinkLayer::Ethernet,
            _ => return None,
        };
        Some(Self { link, lid: u16::from_le_bytes([low, high]), gid: Gid(gid.try_into().ok()?) })
    }
}

/// The Internet checksum, which is zero over a header that includes a correct one.
pub(super) fn ipv4_checksum(header: &[u8]) -> u16 {
    let words = header.chunks_exact(2).map(|word| u16::from_be_bytes([word[0], word[1]]));
    !words.fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

impl fmt::Display for PortAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.link {
            LinkLayer::InfiniBand => write!(f, "LID {}", self.lid),
            LinkLayer::Ethernet => write!(f, "GID {}", self.gid),
        }
    }
}

/// The largest payload of one packet. A path's is the lesser of its two ports'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512,
    /// 1,024 bytes, which is what RoCE gets on Ethernet without jumbo frames.
    B1024,
    /// 2,048 bytes.
    B2048,
    /// 4,096 bytes.
    B4096,
}

impl Mtu {
    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        128 << self as usize
    }

    /// InfiniBand's code for the size, which serves as the wire form.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The inverse of [`code`](Self::code).
    pub fn from_code(code: u8) -> Option<Self> {
        let all = [Self::B256, Self::B512, Self::B1024, Self::B2048, Self::B4096];
        all.into_iter().find(|mtu| mtu.code() == code)
    }
}
