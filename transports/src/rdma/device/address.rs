//! Where a port is, on InfiniBand, RoCE or EFA, and how large its packets are.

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
    /// Amazon's Elastic Fabric Adapter, addressed by GID alone.
    Efa,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Ethernet => "Ethernet",
            Self::Efa => "EFA",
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

/// Names a partition, and in its top bit says whether its holder is a full member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PKey(pub u16);

impl PKey {
    /// A full member of the default partition.
    pub const DEFAULT: Self = Self(0xffff);
    const FULL: u16 = 0x8000;

    /// Two limited members cannot reach each other.
    pub fn is_full(self) -> bool {
        self.0 & Self::FULL != 0
    }

    /// The key of a full member of the same partition.
    pub fn to_full(self) -> Self {
        Self(self.0 | Self::FULL)
    }

    /// False for the empty entries of a port's table.
    pub fn is_valid(self) -> bool {
        self.0 & !Self::FULL != 0
    }
}

impl fmt::Display for PKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

/// How to reach a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortAddress {
    /// Ports of different link layers never reach each other.
    pub link: LinkLayer,
    /// The identifier within an InfiniBand subnet; zero elsewhere.
    pub lid: u16,
    /// All zero in the address of a sender on the same InfiniBand subnet.
    pub gid: Gid,
    /// The key that its queue pairs use.
    pub pkey: PKey,
}

impl PortAddress {
    /// The length of the wire form.
    pub const WIRE_LEN: usize = 20;
    /// In the wire form, LIDs that no port has stand for the links that have none.
    const ETHERNET: u16 = 0xffff;
    const EFA: u16 = 0xfffe;

    /// The wire form, which is the same on every host.
    pub fn to_bytes(&self) -> [u8; Self::WIRE_LEN] {
        let mut bytes = [0; Self::WIRE_LEN];
        let lid = match self.link {
            LinkLayer::InfiniBand => self.lid,
            LinkLayer::Ethernet => Self::ETHERNET,
            LinkLayer::Efa => Self::EFA,
        };
        bytes[..2].copy_from_slice(&lid.to_le_bytes());
        bytes[2..4].copy_from_slice(&self.pkey.0.to_le_bytes());
        bytes[4..].copy_from_slice(&self.gid.0);
        bytes
    }

    /// Reads exactly one wire form; `None` if that is not what `bytes` holds.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&lid, rest) = bytes.split_first_chunk()?;
        let (&pkey, gid) = rest.split_first_chunk()?;
        let (link, lid) = match u16::from_le_bytes(lid) {
            Self::ETHERNET => (LinkLayer::Ethernet, 0),
            Self::EFA => (LinkLayer::Efa, 0),
            lid => (LinkLayer::InfiniBand, lid),
        };
        let (gid, pkey) = (Gid(gid.try_into().ok()?), PKey(u16::from_le_bytes(pkey)));
        Some(Self { link, lid, gid, pkey })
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
            LinkLayer::Ethernet | LinkLayer::Efa => write!(f, "GID {}", self.gid),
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
