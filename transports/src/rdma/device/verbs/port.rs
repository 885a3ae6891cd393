//! What a port says of itself, which of its GIDs to use, and how it addresses a peer.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::context::Context;
use super::options::{PortOptions, choose_pkey, configured_traffic_class};
use super::sys::*;
use crate::rdma::device::{Error, Gid, Limits, LinkLayer, Mtu, PKey, PortAddress, Result};

const HOP_LIMIT: u8 = 64;
/// Amazon, whose only adapter is EFA.
const EFA_VENDOR: u32 = 0x1d0f;

/// The logical state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// It has no link.
    Down,
    /// It has a link, and waits for a subnet manager.
    Initializing,
    /// It carries traffic.
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "down",
            Self::Initializing => "initializing",
            Self::Active => "active",
        })
    }
}

/// The protocol that a GID stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// InfiniBand, or EFA.
    InfiniBand,
    /// RoCE in Ethernet frames, which no router passes.
    RoceV1,
    /// RoCE in UDP.
    RoceV2,
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortGid {
    /// Its place in the table.
    pub index: u8,
    /// Its value.
    pub gid: Gid,
    /// Its protocol.
    pub kind: GidKind,
}

impl PortGid {
    /// Lower is better: routable IPv4, routable IPv6, link-local addresses, then RoCE v1.
    fn preference(&self) -> u8 {
        match (self.kind, Ipv6Addr::from(self.gid.0).to_canonical()) {
            (GidKind::InfiniBand, _) => 0,
            (GidKind::RoceV2, IpAddr::V4(ip)) if !ip.is_link_local() => 0,
            (GidKind::RoceV2, IpAddr::V6(ip)) if !ip.is_unicast_link_local() => 1,
            (GidKind::RoceV2, _) => 2,
            (GidKind::RoceV1, _) => 3,
        }
    }
}

/// One port of an adapter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortInfo {
    /// Its number, from 1.
    pub number: u8,
    /// Its state.
    pub state: PortState,
    /// Its kind of network.
    pub link: LinkLayer,
    /// Its active MTU.
    pub mtu: Mtu,
    /// Its nominal speed in megabits a second; zero if it does not tell.
    pub megabits: u32,
    /// Its LID; zero except on InfiniBand.
    pub lid: u16,
    /// The P_Key that it would use.
    pub pkey: PKey,
    /// The traffic class that it would use, if one is set or configured.
    pub traffic_class: Option<u8>,
    /// The GID that it would use: on RoCE, a routable RoCE v2 one if there is any.
    pub gid: Option<PortGid>,
    /// Whether it has XRC, or why not.
    pub xrc: Result<(), String>,
    /// Whether it can be used, or why not and what to check.
    pub usable: Result<(), String>,
}

pub(super) struct Port {
    pub info: PortInfo,
    pub pkey_index: u16,
    service_level: Option<u8>,
    max_message: u32,
    needs_grh: bool,
}

impl Port {
    pub fn query(
        context: &Context,
        device: &ibv_device_attr,
        (name, number): (&str, u8),
        options: PortOptions,
    ) -> Result<Self> {
        let (port, gid_index) = (context.port_attributes(number)?, options.gid_index);
        let link = match u32::from(port.link_layer) {
            _ if device.vendor_id == EFA_VENDOR => LinkLayer::Efa,
            IBV_LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
            _ => LinkLayer::InfiniBand,
        };
        let is_infiniband = link == LinkLayer::InfiniBand;
        let state = match port.state {
            IBV_PORT_ACTIVE | IBV_PORT_ACTIVE_DEFER => PortState::Active,
            IBV_PORT_INIT | IBV_PORT_ARMED => PortState::Initializing,
            _ => PortState::Down,
        };
        let gid = (0..=u8::MAX)
            .take(port.gid_tbl_len as usize)
            .filter(|&index| gid_index.is_none_or(|wanted| index == wanted))
            .filter_map(|index| {
                let (gid, kind) = context.gid(number, index)?;
                let kind = match (link, kind) {
                    (LinkLayer::InfiniBand | LinkLayer::Efa, _) => GidKind::InfiniBand,
                    (_, IBV_GID_TYPE_ROCE_V1) => GidKind::RoceV1,
                    (_, IBV_GID_TYPE_ROCE_V2) => GidKind::RoceV2,
                    _ => return None,
                };
                Some(PortGid { index, gid: Gid(gid), kind })
            })
            .min_by_key(PortGid::preference);
        let wanted = options.pkey.filter(|_| is_infiniband);
        let pkey = choose_pkey(context, (number, port.pkey_tbl_len), wanted);
        let usable = match (state, gid, gid_index) {
            _ if is_iwarp(name) => {
                Err("it is iWARP, which has no UD; switch it to RoCE if it can".into())
            }
            (PortState::Down, ..) => Err("its link is down; check the cable and the switch".into()),
            (PortState::Initializing, ..) => {
                Err("it is not active yet; check that a subnet manager runs".into())
            }
            (_, None, Some(index)) => Err(format!("it has no GID at index {index}")),
            (_, None, None) => {
                Err("it has no InfiniBand or RoCE GID; check its network interface".into())
            }
            _ if link == LinkLayer::Ethernet && options.service_level > Some(7) => {
                Err("TAGWIRE_SL is over 7, the highest priority on Ethernet".into())
            }
            _ => pkey.clone().map(drop),
        };
        let (pkey_index, pkey) = pkey.unwrap_or((0, PKey::DEFAULT));
        let configured =
            || configured_traffic_class(name, number).filter(|_| link == LinkLayer::Ethernet);
        let traffic_class = options.traffic_class.or_else(configured);
        let xrc = match device.device_cap_flags & IBV_DEVICE_XRC {
            0 => Err("the adapter has no XRC".into()),
            _ if device.max_srq <= 0 => Err("the adapter has no shared receive queues".into()),
            _ => context.open_xrcd().map(drop).map_err(|error| error.to_string()),
        };
        let mtu = Mtu::from_code(port.active_mtu as u8).unwrap_or(Mtu::B256);
        let (lid, megabits) = (if is_infiniband { port.lid } else { 0 }, megabits(&port));
        Ok(Self {
            info: PortInfo {
                number,
                state,
                link,
                mtu,
                megabits,
                lid,
                pkey,
                traffic_class,
                gid,
                xrc,
                usable,
            },
            pkey_index,
            service_level: options.service_level,
            max_message: port.max_msg_sz,
            needs_grh: !is_infiniband || u32::from(port.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
        })
    }

    /// No query tells the inline size, so that is left at zero.
    pub fn limits(&self, device: &ibv_device_attr) -> Limits {
        let count = |value: i32| value.max(0) as u32;
        let reads = count(device.max_qp_rd_atom.min(device.max_qp_init_rd_atom));
        Limits {
            max_qps: count(device.max_qp),
            max_qp_depth: count(device.max_qp_wr),
            max_srq_depth: if device.max_srq > 0 { count(device.max_srq_wr) } else { 0 },
            max_cq_depth: count(device.max_cqe),
            max_sges: count(device.max_sge),
            max_read_sges: count(device.max_sge_rd.max(1).min(device.max_sge)),
            max_srq_sges: count(device.max_srq_sge),
            max_inline: 0,
            mtu: self.info.mtu,
            max_message: self.max_message,
            max_reads: reads.try_into().unwrap_or(u8::MAX),
            megabits: self.info.megabits,
            ordered_sends: self.info.link != LinkLayer::Efa,
            clean_resets: self.info.link != LinkLayer::Efa,
            xrc: self.info.xrc.clone(),
        }
    }

    pub fn address(&self) -> PortAddress {
        let gid = self.info.gid.map(|entry| entry.gid).unwrap_or_default();
        PortAddress { link: self.info.link, lid: self.info.lid, gid, pkey: self.info.pkey }
    }

    /// Gives a path this port's service level and traffic class, where it has them.
    pub fn classify(&self, mut path: ibv_ah_attr) -> ibv_ah_attr {
        path.sl = self.service_level.unwrap_or(path.sl);
        path.grh.traffic_class = self.info.traffic_class.unwrap_or(path.grh.traffic_class);
        path
    }

    pub fn path(&self, to: &PortAddress) -> Result<ibv_ah_attr> {
        if to.link != self.info.link {
            return Err(Error::Invalid("the address is of another link layer"));
        }
        let mut path =
            ibv_ah_attr { dlid: to.lid, port_num: self.info.number, ..Default::default() };
        let other_subnet = to.gid != Gid::default() && to.gid.0[..8] != self.address().gid.0[..8];
        if self.needs_grh || other_subnet {
            path.is_global = 1;
            path.grh.dgid = ibv_gid { raw: to.gid.0 };
            path.grh.sgid_index = self.info.gid.map_or(0, |entry| entry.index);
            path.grh.hop_limit = HOP_LIMIT;
        }
        Ok(self.classify(path))
    }
}

fn is_iwarp(device: &str) -> bool {
    let node_type = std::fs::read_to_string(format!("/sys/class/infiniband/{device}/node_type"));
    node_type.is_ok_and(|text| text.contains("RNIC"))
}

/// Both fields have one bit set, whose place names the value.
fn megabits(port: &ibv_port_attr) -> u32 {
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const PER_LANE: [u32; 8] = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    let pick = |table: &[u32], bit: u8| table.get(bit.trailing_zeros() as usize).map_or(0, |&v| v);
    pick(&LANES, port.active_width) * pick(&PER_LANE, port.active_speed)
}
