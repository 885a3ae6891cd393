//! UD traffic: a datagram leaves its port, meets the path's faults, and is received or dropped.

use super::network::{Task, nanos};
use super::qp::{self, Kind, Phase, QpAt};
use super::world::World;
use super::{Misuse, NodeId, groups};
use crate::rdma::device::address::ipv4_checksum;
use crate::rdma::device::{
    Completion, GRH_LEN, GROUP_QP, LinkLayer, PortAddress, QKey, QpNum, Status, Target,
};

/// A UD packet on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// The sender's node.
    pub from: NodeId,
    /// The sender's queue pair.
    pub from_qp: QpNum,
    /// The receiver's node.
    pub to: NodeId,
    /// The receiver's queue pair.
    pub to_qp: QpNum,
    /// Has to be the receiver's key.
    pub qkey: QKey,
    /// The word for the receiver's completion.
    pub immediate: Option<u32>,
    /// Has to fit the receiver's MTU.
    pub payload: Vec<u8>,
}

pub(super) fn transmit(world: &mut World, at: QpAt) {
    let owner = world.nodes[at].owner;
    // A later request goes first, so the oldest reads its buffer after that one has completed.
    if !world.nodes[at.node].config.limits.ordered_sends && world.net.chance(0.25) {
        let work = &mut world.nodes[at].sender().work;
        work.swap(0, (work.len() - 1).min(3));
    }
    let outcome = launch(world, at).map_err(|(misuse, status)| {
        world.violation(owner, misuse);
        status
    });
    qp::finish_send(world, at, outcome);
}

fn launch(world: &mut World, at: QpAt) -> Result<(), (Misuse, Status)> {
    let mtu = world.nodes[at.node].config.limits.mtu;
    let qp = &mut world.nodes[at];
    let rank = &world.ranks[qp.owner];
    let work = &qp.sender().work[0];
    let Target::Datagram { ah, qp: to_qp, qkey } = work.target else {
        unreachable!("posting checks the target")
    };
    if work.len > mtu.bytes() as u64 {
        return Err((Misuse::TooLong, Status::LocalLength));
    }
    let gone = Misuse::Invalid("an address handle was destroyed before its send completed");
    let route = *rank.ahs.get(ah.0).ok_or((gone, Status::LocalOperation))?;
    let (payload, pages) = (work.payload.read(&rank.memory, &mut world.net))
        .map_err(|_| (Misuse::LocalProtection, Status::LocalProtection))?;
    let (from, from_qp, immediate) = (at.node, at.number(), work.immediate());
    let group = rank.groups.iter().find(|it| it.ah == ah && to_qp == GROUP_QP).map(|it| it.group);
    world.note_pages(rank.id, pages);
    world.record.counters.ud.sent += 1;
    let to = |to, to_qp, payload| Datagram { from, from_qp, to, to_qp, qkey, immediate, payload };
    match (route, group) {
        (Some(node), _) => travel(world, to(node, to_qp, payload)),
        (None, Some(group)) => {
            for member in groups::members(world, from, group) {
                travel(world, to(member.node, member.number(), payload.clone()));
            }
        }
        (None, None) => world.record.counters.ud.lost += 1,
    }
    Ok(())
}

fn travel(World { net, record, .. }: &mut World, datagram: Datagram) {
    let (faults, traffic) = (net.path(datagram.from, datagram.to), &mut record.counters.ud);
    if net.filter.as_mut().is_some_and(|lose| lose(&datagram))
        || !net.connects(datagram.from, datagram.to)
        || net.chance(faults.loss)
    {
        traffic.lost += 1;
        return net.recycle(datagram.payload);
    }
    let mut due = net.now() + nanos(faults.delay);
    if net.chance(faults.duplication) {
        traffic.duplicated += 1;
        let (later, copy) = (net.some_of(faults.hold_back), net.in_flight.insert(datagram.clone()));
        net.schedule(due + later, Task::Arrive(copy));
    }
    if net.chance(faults.reordering) {
        traffic.reordered += 1;
        due += net.some_of(faults.hold_back);
    }
    let slot = net.in_flight.insert(datagram);
    net.schedule(due, Task::Arrive(slot));
}

pub(super) fn arrive(world: &mut World, slot: usize) {
    let datagram = world.net.in_flight.remove(slot);
    deliver(world, &datagram);
    world.net.recycle(datagram.payload);
}

pub(super) fn deliver(world: &mut World, datagram: &Datagram) {
    let (source, node) = (world.nodes[datagram.from].address, &world.nodes[datagram.to]);
    let target = node.find(datagram.to_qp).filter(|&at| {
        let qp = &world.nodes[at];
        qp.kind == Kind::Ud(datagram.qkey)
            && qp.phase == Phase::Ready
            && datagram.payload.len() <= node.config.limits.mtu.bytes()
    });
    let grh = routing_header(&source, &node.address);
    let Some(at) = target else { return world.record.counters.ud.refused += 1 };
    let Some(taken) = qp::take_buffer(world, at) else {
        return world.record.counters.ud.no_buffer += 1;
    };
    let details = Completion {
        source_qp: datagram.from_qp,
        source_lid: source.lid,
        flags: if source.link == LinkLayer::Ethernet { Completion::HAS_GRH } else { 0 },
        ..Completion::default()
    };
    let mut data = world.net.buffer();
    data.extend_from_slice(&grh);
    data.extend_from_slice(&datagram.payload);
    if qp::receive(world, at, taken, &data, datagram.immediate, details).is_ok() {
        world.record.counters.ud.received += 1;
        world.record.counters.ud.received_bytes += datagram.payload.len() as u64;
    }
    world.net.recycle(data);
}

/// The bytes that are undefined on an adapter are made to look like an IPv6 header.
fn routing_header(from: &PortAddress, to: &PortAddress) -> [u8; GRH_LEN] {
    let mut grh = [0x6b; GRH_LEN];
    if from.link == LinkLayer::Ethernet {
        grh[20..32].copy_from_slice(&[0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, 17, 0, 0]);
        grh[32..36].copy_from_slice(&from.gid.0[12..]);
        grh[36..].copy_from_slice(&to.gid.0[12..]);
        let checksum = ipv4_checksum(&grh[20..]);
        grh[30..32].copy_from_slice(&checksum.to_be_bytes());
    }
    grh
}
