//! An endpoint's address, and whether two addresses reach each other.
//!
//! The answer depends only on the two addresses and not on their order, so both sides agree.

use std::net::Ipv6Addr;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{QpType, QpTypes};
use crate::rdma::device::{LinkLayer, Mtu, PKey, PortAddress, QpNum, XrcDomain};

const VERSION: u8 = 1;

/// Why a peer's address cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    /// The bytes are no address of this version.
    #[error("its RDMA address is damaged or from another version of tagwire")]
    Malformed,
    /// It is this endpoint's own.
    #[error("its RDMA address is this endpoint's own")]
    Itself,
    /// It was made with another job key.
    #[error("it belongs to another job")]
    OtherJob,
    /// The ports are on different kinds of network.
    #[error("this port is on {0} and the peer's on {1}; choose ports on one network")]
    OtherNetwork(&'static str, &'static str),
    /// The ports use the keys of different partitions.
    #[error(
        "this port uses the P_Key {0} and the peer's {1}; name a partition that both have in \
         TAGWIRE_PKEY"
    )]
    OtherPartition(PKey, PKey),
    /// Neither port is a full member of their partition.
    #[error(
        "both ports are limited members of the partition {0}, which cannot reach each other; have \
         the subnet manager make them full members of one"
    )]
    LimitedMembers(PKey),
    /// None of RC, XRC and UD is allowed and usable on both sides.
    #[error("this side has {ours} and the peer has {theirs}; allow a transport that both have")]
    NoCommonQpType {
        /// What this side allows and has.
        ours: QpTypes,
        /// What the peer does.
        theirs: QpTypes,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub id: u64,
    /// A digest of the job key, which tells jobs apart without giving the key away.
    pub job: u32,
    pub port: PortAddress,
    pub qp: QpNum,
    pub mtu: Mtu,
    pub reads: u8,
    pub qp_types: QpTypes,
    pub domain: XrcDomain,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Wire {
    version: u8,
    qp_types: u8,
    mtu: u8,
    reads: u8,
    port: [u8; PortAddress::WIRE_LEN],
    qp: U32,
    job: U32,
    id: U64,
    domain: U64,
}

impl Address {
    pub const LEN: usize = size_of::<Wire>();

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        zerocopy::transmute!(Wire {
            version: VERSION,
            qp_types: self.qp_types.0,
            mtu: self.mtu.code(),
            reads: self.reads,
            port: self.port.to_bytes(),
            qp: self.qp.0.into(),
            job: self.job.into(),
            id: self.id.into(),
            domain: self.domain.0.into(),
        })
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let wire = Wire::read_from_bytes(bytes).ok()?;
        if wire.version != VERSION || wire.qp_types > QpTypes::ALL.0 || wire.qp.get() >> 24 != 0 {
            return None;
        }
        Some(Self {
            id: wire.id.get(),
            job: wire.job.get(),
            port: PortAddress::from_bytes(&wire.port)?,
            qp: QpNum(wire.qp.get()),
            mtu: Mtu::from_code(wire.mtu)?,
            reads: wire.reads,
            qp_types: QpTypes(wire.qp_types),
            domain: XrcDomain(wire.domain.get()),
        })
    }

    /// The best QP type to a peer, and its address with the limits lowered to what both share.
    pub fn meet(&self, peer: &[u8]) -> Result<(QpType, Self), Unreachable> {
        let peer = Self::parse(peer).ok_or(Unreachable::Malformed)?;
        if peer.job != self.job {
            return Err(Unreachable::OtherJob);
        }
        if peer.id == self.id {
            return Err(Unreachable::Itself);
        }
        if peer.network() != self.network() {
            return Err(Unreachable::OtherNetwork(self.network(), peer.network()));
        }
        let (ours, theirs) = (self.port.pkey, peer.port.pkey);
        if ours.to_full() != theirs.to_full() {
            return Err(Unreachable::OtherPartition(ours, theirs));
        }
        if !ours.is_full() && !theirs.is_full() {
            return Err(Unreachable::LimitedMembers(ours));
        }
        let (ours, theirs) = (self.qp_types, peer.qp_types);
        let qp_types = QpTypes(ours.0 & theirs.0);
        let best = qp_types.iter().next().ok_or(Unreachable::NoCommonQpType { ours, theirs })?;
        let (mtu, reads) = (self.mtu.min(peer.mtu), self.reads.min(peer.reads));
        Ok((best, Self { qp_types, mtu, reads, ..peer }))
    }

    fn network(&self) -> &'static str {
        match (self.port.link, Ipv6Addr::from(self.port.gid.0).to_ipv4_mapped()) {
            (LinkLayer::InfiniBand, _) => "InfiniBand",
            (LinkLayer::Ethernet, Some(_)) => "RoCE over IPv4",
            (LinkLayer::Ethernet, None) => "RoCE over IPv6",
            (LinkLayer::Efa, _) => "EFA",
        }
    }
}
