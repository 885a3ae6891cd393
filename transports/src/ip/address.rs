//! Where an endpoint's socket is, and which of its IP addresses a peer should use.
//!
//! ```text
//! id u64 | boot u64 | network namespace u32 | port u16 | addresses
//! address: flags u8 | prefix length u8 | MTU u16 | 4 or 16 bytes of IP address
//! ```
//! Which addresses two endpoints try, and in which order, depends on their addresses alone.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Subnet;
use crate::host;

const IPV6: u8 = 1;
const ROUTED: u8 = 2;

/// An IP address of an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IfAddr {
    /// The address.
    pub ip: IpAddr,
    /// How many of its bits name the subnet.
    pub prefix: u8,
    /// The interface's, up to the longest IP packet.
    pub mtu: u16,
    /// Whether it is likely to be reached from other subnets.
    pub routed: bool,
}

impl IfAddr {
    fn covers(&self, ip: IpAddr) -> bool {
        Subnet { ip: self.ip, prefix: self.prefix }.contains(ip)
    }

    pub(super) fn encoded_len(&self) -> usize {
        if self.ip.is_ipv6() { 20 } else { 8 }
    }

    fn write(&self, to: &mut Vec<u8>) {
        let flags = u8::from(self.ip.is_ipv6()) * IPV6 + u8::from(self.routed) * ROUTED;
        to.extend([flags, self.prefix].into_iter().chain(self.mtu.to_le_bytes()));
        match self.ip {
            IpAddr::V4(ip) => to.extend(ip.octets()),
            IpAddr::V6(ip) => to.extend(ip.octets()),
        }
    }

    fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[flags, prefix, low, high], rest) = bytes.split_first_chunk()?;
        let (ip, rest) = match flags & IPV6 {
            0 => rest.split_first_chunk::<4>().map(|(ip, rest)| ((*ip).into(), rest))?,
            _ => rest.split_first_chunk::<16>().map(|(ip, rest)| ((*ip).into(), rest))?,
        };
        let mtu = u16::from_le_bytes([low, high]);
        Some((Self { ip, prefix, mtu, routed: flags & ROUTED != 0 }, rest))
    }
}

impl fmt::Display for IfAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix)
    }
}

/// Names one set of interfaces: a network namespace of a running kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct NetNamespace {
    pub boot: U64,
    pub namespace: U32,
}

impl NetNamespace {
    /// These bytes are in the address of shared memory too, so a peer's are stored once.
    pub fn this() -> io::Result<Self> {
        let namespace = host::namespace("/proc/thread-self/ns/net")?;
        Ok(Self { boot: host::boot_id()?.into(), namespace: namespace.into() })
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct FixedPart {
    id: U64,
    netns: NetNamespace,
    port: U16,
}

/// Why datagrams cannot go to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    /// Its address cannot be read.
    #[error("the peer's address is damaged")]
    Damaged,
    /// One of the two has only addresses that mean nothing on the other's host.
    #[error(
        "the peer is on another host, and one of the two has only loopback, as under \
         `tagwire run`, or addresses that both hosts have; check TAGWIRE_DEVICES and `tagwire info` \
         on both"
    )]
    HostOnly,
    /// They have no version of IP in common.
    #[error("one side has only IPv4 and the other only IPv6; check `tagwire info` on both")]
    Families,
    /// One has only udp, and the other only tcp.
    #[error("the two have neither udp nor tcp in common; check TAGWIRE_TRANSPORTS on both")]
    Protocols,
}

/// Where to send to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub to: SocketAddr,
    /// The lesser of the two interfaces'.
    pub mtu: u16,
}

pub type Candidates = Vec<(u8, Destination)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub id: u64,
    pub netns: NetNamespace,
    pub port: u16,
    /// The best first.
    pub if_addrs: Vec<IfAddr>,
}

impl Address {
    pub const FIXED_LEN: usize = size_of::<FixedPart>();
    pub const MAX_IF_ADDRS: usize = 8;

    pub fn encode(&self) -> Vec<u8> {
        let fixed = FixedPart { id: self.id.into(), netns: self.netns, port: self.port.into() };
        let mut bytes = fixed.as_bytes().to_vec();
        self.if_addrs.iter().for_each(|if_addr| if_addr.write(&mut bytes));
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (FixedPart { id, netns, port }, mut rest) = FixedPart::read_from_prefix(bytes).ok()?;
        let mut if_addrs = Vec::new();
        while !rest.is_empty() && if_addrs.len() < Self::MAX_IF_ADDRS {
            let if_addr;
            (if_addr, rest) = IfAddr::read(rest)?;
            if_addrs.push(if_addr);
        }
        let sound = rest.is_empty() && !if_addrs.is_empty();
        sound.then(|| Self { id: id.get(), netns, port: port.get(), if_addrs })
    }

    /// Its addresses, with their ranks, that can mean this endpoint on the host of `other`. One
    /// that both hosts have belongs to something like a container bridge.
    fn public(&self, other: &Self) -> impl Iterator<Item = (usize, &IfAddr)> + Clone {
        let is_unique = |ip| other.if_addrs.iter().all(|if_addr| if_addr.ip != ip);
        let if_addrs = self.if_addrs.iter().enumerate();
        if_addrs.filter(move |(_, if_addr)| !if_addr.ip.is_loopback() && is_unique(if_addr.ip))
    }

    /// The best guess at where a peer is.
    pub fn destination_of(&self, peer: &Self) -> Result<Destination, Unreachable> {
        self.candidates(peer).map(|all| all[0].1)
    }

    /// The peer's addresses that may reach it, each with its place in the peer's list; at least one.
    /// A common subnet comes first, then addresses that are routed, then the order of the two lists.
    pub fn candidates(&self, peer: &Self) -> Result<Candidates, Unreachable> {
        let candidate = |index: usize, mtu| {
            (
                index as u8,
                Destination { to: SocketAddr::new(peer.if_addrs[index].ip, peer.port), mtu },
            )
        };
        let is_alike = |here: &IfAddr, there: &IfAddr| here.ip.is_ipv4() == there.ip.is_ipv4();
        if self.netns == peer.netns {
            let known = |there: &IfAddr| self.if_addrs.iter().any(|here| is_alike(here, there));
            let usable = peer.if_addrs.iter().enumerate().filter(|(_, there)| known(there));
            let best = usable.min_by_key(|(_, there)| !there.ip.is_loopback());
            let (index, there) = best.ok_or(Unreachable::Families)?;
            return Ok(vec![candidate(index, there.mtu)]);
        }
        let (ours, theirs) = (self.public(peer), peer.public(self));
        ours.clone().next().and(theirs.clone().next()).ok_or(Unreachable::HostOnly)?;
        let best_pair = |(their_rank, there): (usize, &IfAddr)| {
            let pairs =
                ours.clone().filter(|(_, here)| is_alike(here, there)).map(|(our_rank, here)| {
                    let is_apart = !(here.covers(there.ip) && there.covers(here.ip));
                    let doubts = u8::from(!here.routed) + u8::from(!there.routed);
                    let tie = (here.ip.min(there.ip), here.ip.max(there.ip));
                    let rank = (is_apart.then_some(doubts), our_rank + their_rank, tie);
                    (rank, their_rank, here.mtu.min(there.mtu))
                });
            pairs.min()
        };
        let mut pairs: Vec<_> = theirs.filter_map(best_pair).collect();
        pairs.sort_unstable();
        let all: Candidates =
            pairs.into_iter().map(|(_, index, mtu)| candidate(index, mtu)).collect();
        if all.is_empty() { Err(Unreachable::Families) } else { Ok(all) }
    }
}
