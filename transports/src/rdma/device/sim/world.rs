//! Everything that a fabric holds. A node keeps the queue pairs of its ranks, and a rank all
//! else. The modules beside this one act on it, one for each thing that an adapter does.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::groups::Membership;
use super::memory::{Memory, Pages};
use super::network::Network;
use super::qp::{Epoch, QpAt, QpState};
use super::queues::{CompletionQueue, Frees, Route, SharedQueue};
use super::record::Record;
use super::table::Table;
use super::{Gauge, Misuse, NodeConfig, NodeId, RankConfig, RankId, Usage};
use crate::rdma::device::{
    Completion, Cq, Error, Event, Gid, LinkLayer, PortAddress, Qp, QpNum, Result, Srq, SrqNum,
    XrcDomain,
};

const MAX_UNICAST_LID: u32 = 0xbfff;
const FIRST_IPV4: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
const FIRST_SRQ_NUMBER: u32 = 0x40_0000;

pub(super) struct World {
    pub net: Network,
    pub nodes: Vec<Node>,
    pub ranks: Vec<Rank>,
    pub record: Record,
}

pub(super) struct Node {
    pub id: NodeId,
    pub config: NodeConfig,
    pub address: PortAddress,
    pub ranks: Vec<RankId>,
    /// A freed number is the next to be given out, which is the worst that an adapter can do.
    pub qps: Slab<QpState>,
    xrc_srqs: Slab<(RankId, Srq)>,
}

pub(super) struct Rank {
    pub id: RankId,
    pub node: NodeId,
    pub alive: bool,
    pub config: RankConfig,
    pub domain: Option<XrcDomain>,
    pub memory: Memory,
    pub cqs: Table<CompletionQueue>,
    pub srqs: Table<SharedQueue>,
    pub qps: Table<QpAt>,
    pub ahs: Table<Route>,
    pub groups: Vec<Membership>,
    pub events: VecDeque<Event>,
    /// The queues that got a completion while they were armed.
    pub notices: Vec<Cq>,
    pub reliable_qps: Gauge,
    pub lost_buffers: u64,
    pub retries: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let net = Network::new(seed);
        Self { net, nodes: Vec::new(), ranks: Vec::new(), record: Record::default() }
    }

    pub fn add_node(&mut self, config: NodeConfig) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        let (lid, gid) = match config.link {
            LinkLayer::InfiniBand => {
                assert!(id.0 < MAX_UNICAST_LID, "a subnet has only {MAX_UNICAST_LID} LIDs");
                (id.0 as u16 + 1, 0xfe80 << 112 | u128::from(id.0 + 1))
            }
            LinkLayer::Ethernet => {
                (0, Ipv4Addr::from_bits(FIRST_IPV4 + id.0).to_ipv6_mapped().to_bits())
            }
            LinkLayer::Efa => (0, 0xfe80 << 112 | u128::from(FIRST_IPV4 + id.0)),
        };
        let (link, gid, pkey) = (config.link, Gid(gid.to_be_bytes()), config.pkey);
        let address = PortAddress { link, lid, gid, pkey };
        self.net.add_port(config.limits.megabits);
        let (ranks, qps, xrc_srqs) = Default::default();
        self.nodes.push(Node { id, config, address, ranks, qps, xrc_srqs });
        id
    }

    pub fn add_rank(&mut self, node: NodeId) -> RankId {
        let id = RankId(self.ranks.len() as u32);
        self.nodes[node].ranks.push(id);
        self.ranks.push(Rank {
            id,
            node,
            alive: true,
            config: RankConfig::default(),
            domain: None,
            memory: Memory::new(id.0),
            cqs: Table::new(id.0),
            srqs: Table::new(id.0),
            qps: Table::new(id.0),
            ahs: Table::new(id.0),
            groups: Vec::new(),
            events: VecDeque::new(),
            notices: Vec::new(),
            reliable_qps: Gauge::default(),
            lost_buffers: 0,
            retries: 0,
        });
        id
    }

    /// Finds the node with an address. InfiniBand does not find out beforehand that there is none.
    pub fn route(&self, from: NodeId, to: &PortAddress) -> Result<Route> {
        if to.link != self.nodes[from].address.link {
            return Err(Error::Invalid("the address is of another link layer"));
        }
        let node = |index: u32| self.nodes.get(index as usize);
        match to.link {
            LinkLayer::InfiniBand => {
                let found = node(u32::from(to.lid).wrapping_sub(1));
                Ok(found.filter(|node| node.address.link == to.link).map(|node| node.id))
            }
            LinkLayer::Ethernet | LinkLayer::Efa => {
                let found = node((u128::from_be_bytes(to.gid.0) as u32).wrapping_sub(FIRST_IPV4));
                let found = found.filter(|node| node.address.gid == to.gid);
                let unreachable = Error::Os { call: "route look-up", errno: libc::EHOSTUNREACH };
                found.map(|node| Some(node.id)).ok_or(unreachable)
            }
        }
    }

    pub fn is_current(&self, at: QpAt, epoch: Epoch) -> bool {
        self.nodes[at.node].qps.get(at.index as usize).is_some_and(|qp| qp.epoch == epoch)
    }

    pub fn violation(&mut self, rank: RankId, misuse: Misuse) {
        self.record.violation(rank, self.net.now(), misuse);
    }

    pub fn note_pages(&mut self, rank: RankId, pages: Pages) {
        if pages == Pages::Stale {
            self.violation(rank, Misuse::StaleRegistration);
        }
    }

    pub fn complete(&mut self, rank: RankId, cq: Cq, completion: Completion, frees: Frees) {
        let owner = &mut self.ranks[rank];
        let queue = owner.cqs.get_mut(cq.0).expect("a completion queue outlives its users");
        if queue.entries.len() < queue.depth as usize {
            queue.entries.push_back((completion, frees));
            if std::mem::take(&mut queue.armed) {
                owner.notices.push(cq);
            }
            self.record.wake(rank);
        } else if !std::mem::replace(&mut queue.overrun, true) {
            owner.raise(Event::CqFatal(cq), &mut self.record);
            self.violation(rank, Misuse::CqOverrun);
        }
    }
}

impl Node {
    pub fn find(&self, number: QpNum) -> Option<QpAt> {
        let at = QpAt::of(self.id, number);
        self.qps.contains(at.index as usize).then_some(at)
    }

    pub fn next_srq_number(&self) -> SrqNum {
        SrqNum(FIRST_SRQ_NUMBER + self.xrc_srqs.vacant_key() as u32)
    }

    /// Gives a queue the number that `next_srq_number` promised.
    pub fn add_xrc_srq(&mut self, owner: RankId, srq: Srq) {
        self.xrc_srqs.insert((owner, srq));
    }

    pub fn xrc_srq(&self, number: SrqNum) -> Option<(RankId, Srq)> {
        self.xrc_srqs.get(number.0.wrapping_sub(FIRST_SRQ_NUMBER) as usize).copied()
    }

    pub fn remove_xrc_srq(&mut self, number: SrqNum) {
        self.xrc_srqs.remove((number.0 - FIRST_SRQ_NUMBER) as usize);
    }
}

impl Rank {
    pub fn raise(&mut self, event: Event, record: &mut Record) {
        self.events.push_back(event);
        record.wake(self.id);
    }

    pub fn qp(&self, qp: Qp) -> Result<QpAt> {
        self.qps.get(qp.0).copied().ok_or(Error::Invalid("no such queue pair"))
    }

    pub fn cq(&mut self, cq: Cq) -> Result<&mut CompletionQueue> {
        self.cqs.get_mut(cq.0).ok_or(Error::Invalid("no such completion queue"))
    }

    pub fn srq(&mut self, srq: Srq) -> Result<&mut SharedQueue> {
        self.srqs.get_mut(srq.0).ok_or(Error::Invalid("no such shared receive queue"))
    }

    pub fn usage(&self) -> Usage {
        Usage {
            qps: self.qps.gauge(),
            reliable_qps: self.reliable_qps,
            mrs: self.memory.count(),
            pinned_bytes: self.memory.pinned,
            cqs: self.cqs.gauge(),
            srqs: self.srqs.gauge(),
            ahs: self.ahs.gauge(),
            lost_buffers: self.lost_buffers,
        }
    }
}

macro_rules! index_by {
    ($($id:ty => $item:ty,)*) => {$(
        impl Index<$id> for Vec<$item> {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self[id.0 as usize]
            }
        }

        impl IndexMut<$id> for Vec<$item> {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self[id.0 as usize]
            }
        }
    )*};
}

index_by! {
    NodeId => Node,
    RankId => Rank,
}

impl Index<QpAt> for Vec<Node> {
    type Output = QpState;

    fn index(&self, at: QpAt) -> &QpState {
        &self[at.node].qps[at.index as usize]
    }
}

impl IndexMut<QpAt> for Vec<Node> {
    fn index_mut(&mut self, at: QpAt) -> &mut QpState {
        &mut self[at.node].qps[at.index as usize]
    }
}
