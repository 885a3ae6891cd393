//! The address of an endpoint's ports, and which pairs of ports may join two endpoints.
//!
//! ```text
//! the first port's own address | XRC domain u64 | each further port, 25 bytes
//! ```
//! With one port it is that port's address alone. The pairs and their order depend only on the two
//! addresses, so both sides number them alike. Whether a pair really connects is left to traffic.

use std::net::Ipv6Addr;

use smallvec::{SmallVec, smallvec};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::MAX_PORTS;
use crate::rdma::device::{LinkLayer, Mtu, PortAddress, QpNum, XrcDomain};
use crate::rdma::port::address::Address;
use crate::rdma::port::{QpType, QpTypes, Unreachable, wire};

/// A port of this endpoint and one of a peer, by their indices in the addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub local: u8,
    pub remote: u8,
}

pub type Pairs = SmallVec<[Pair; MAX_PORTS * MAX_PORTS]>;

/// What a further port does not share with the first.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ExtraPort {
    /// The QP types, and from bit 4 the MTU.
    kinds: u8,
    reads: u8,
    port: [u8; PortAddress::WIRE_LEN],
    qp: [u8; 3],
}

/// Each port has an identity of its own, so that one port can talk to several of a peer's. The
/// first has the endpoint's.
pub fn port_id(endpoint: u64, nth: usize) -> u64 {
    endpoint ^ wire::mix(nth as u64)
}

/// From one to [`MAX_PORTS`] ports. Those that have XRC have one domain.
pub struct Ports(pub SmallVec<[Address; MAX_PORTS]>);

impl Ports {
    pub fn id(&self) -> u64 {
        self.0[0].id
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.0[0].to_bytes().to_vec();
        if self.0.len() > 1 {
            bytes.extend(self.0.iter().map(|it| it.domain.0).max().unwrap_or(0).to_le_bytes());
        }
        for &Address { qp_types, mtu, reads, port, qp, .. } in &self.0[1..] {
            let ([qp @ .., _], port) = (qp.0.to_le_bytes(), port.to_bytes());
            let kinds = qp_types.0 | mtu.code() << 4;
            bytes.extend(ExtraPort { kinds, reads, port, qp }.as_bytes());
        }
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (first, rest) = bytes.split_at_checked(Address::LEN)?;
        let first = Address::parse(first)?;
        let mut ports = smallvec![first];
        if rest.is_empty() {
            return Some(Self(ports));
        }
        let (&domain, rest) = rest.split_first_chunk()?;
        for extra in rest.chunks(size_of::<ExtraPort>()) {
            let ExtraPort { kinds, reads, port, qp: [a, b, c] } =
                ExtraPort::read_from_bytes(extra).ok()?;
            let (qp_types, mtu) = (kinds & 15, kinds >> 4);
            let qp_types = (qp_types <= QpTypes::ALL.0).then_some(QpTypes(qp_types))?;
            let has_xrc = qp_types.contains(QpType::Xrc);
            ports.push(Address {
                id: port_id(first.id, ports.len()),
                job: first.job,
                port: PortAddress::from_bytes(&port)?,
                qp: QpNum(u32::from_le_bytes([a, b, c, 0])),
                mtu: Mtu::from_code(mtu)?,
                reads,
                qp_types,
                domain: XrcDomain(if has_xrc { u64::from_le_bytes(domain) } else { 0 }),
            });
        }
        (2..=MAX_PORTS).contains(&ports.len()).then_some(Self(ports))
    }

    /// The pairs that have a kind of network, a partition and a QP type in common, with the best QP
    /// type of the first. Those on one subnet come first, then those with like indices, then the
    /// earlier ones.
    pub fn meet(&self, peer: &Self) -> Result<(QpType, Pairs), Unreachable> {
        let (mut found, mut obstacle) = (SmallVec::<[_; MAX_PORTS * MAX_PORTS]>::new(), None);
        for (local, ours) in (0u8..).zip(&self.0) {
            for (remote, theirs) in (0u8..).zip(&peer.0) {
                match ours.meet(&theirs.to_bytes()) {
                    Ok((qp_type, _)) => {
                        let leading = if self.id() < peer.id() { local } else { remote };
                        let far = distance(&ours.port, &theirs.port);
                        let rank = (far, local.abs_diff(remote), local + remote, leading);
                        found.push((rank, qp_type, Pair { local, remote }));
                    }
                    Err(why @ Unreachable::OtherNetwork(..)) => _ = obstacle.get_or_insert(why),
                    Err(
                        why @ (Unreachable::NoCommonQpType { .. }
                        | Unreachable::OtherPartition(..)
                        | Unreachable::LimitedMembers(_)),
                    ) => obstacle = Some(why),
                    Err(why) => return Err(why),
                }
            }
        }
        found.sort_unstable_by_key(|it| it.0);
        // On RoCE a wrong guess blocks in a neighbour look-up, so two ports that both have a nearer
        // partner, or of which one has a partner in its own subnet, are not tried.
        let all = found.clone();
        found.retain(|&mut ((far, ..), _, pair)| {
            let nearest = |shares: &dyn Fn(Pair) -> bool| {
                all.iter().find(|it| shares(it.2)).map_or(far, |it| it.0.0)
            };
            let ends =
                [nearest(&|it| it.local == pair.local), nearest(&|it| it.remote == pair.remote)];
            let is_outdone = ends.iter().all(|&it| it < far) || (far > 0 && ends.contains(&0));
            !is_outdone || self.0[usize::from(pair.local)].port.link != LinkLayer::Ethernet
        });
        match found.first() {
            Some(&(_, qp_type, _)) => Ok((qp_type, found.iter().map(|it| it.2).collect())),
            None => Err(obstacle.unwrap_or(Unreachable::Malformed)),
        }
    }
}

/// By how many bytes two GIDs fall short of sharing a subnet. An address has no netmask, so that is
/// taken to be 24 bits of IPv4, and otherwise 64.
fn distance(ours: &PortAddress, theirs: &PortAddress) -> usize {
    let subnet = if Ipv6Addr::from(ours.gid.0).to_ipv4_mapped().is_some() { 15 } else { 8 };
    let alike = ours.gid.0.iter().zip(theirs.gid.0).take_while(|(a, b)| *a == b).count();
    subnet - alike.min(subnet)
}

/// The indices of the fewest and earliest pairs that use every port that any of them has.
pub fn cover(pairs: impl Iterator<Item = (usize, Pair)> + Clone) -> SmallVec<[usize; 8]> {
    let (mut chosen, mut local, mut remote) =
        (SmallVec::new(), [false; MAX_PORTS], [false; MAX_PORTS]);
    for may_share in [0, 1] {
        for (place, pair) in pairs.clone() {
            let ends = [&mut local[usize::from(pair.local)], &mut remote[usize::from(pair.remote)]];
            if ends.iter().filter(|used| ***used).count() <= may_share {
                ends.into_iter().for_each(|used| *used = true);
                chosen.push(place);
            }
        }
    }
    chosen
}

/// What one port tells a peer that has not heard of it: which port it is, the ports' address, and
/// the endpoint's. The second is usually a part of the third, and is then not repeated.
pub struct Introduction<'a> {
    pub port: u8,
    pub ports: &'a [u8],
    pub endpoint: &'a [u8],
}

impl<'a> Introduction<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { port, ports, endpoint } = *self;
        let within = endpoint.windows(ports.len()).position(|it| it == ports);
        let head =
            [port, endpoint.len() as u8, within.unwrap_or(endpoint.len()) as u8, ports.len() as u8];
        [&head[..], endpoint, if within.is_some() { &[] } else { ports }].concat()
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[port, endpoint_len, ports_at, ports_len], rest) = bytes.split_first_chunk()?;
        let ports = rest.get(ports_at.into()..)?.get(..ports_len.into())?;
        Some(Self { port, ports, endpoint: rest.get(..endpoint_len.into())? })
    }
}

const _: () = assert!(crate::MAX_ADDRESS <= u8::MAX as usize);
