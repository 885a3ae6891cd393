//! Opens and repairs XRC routes: one send queue pair for each remote node.
//!
//! Its far end is a receive queue pair in the node's domain. Whichever peer answers first makes
//! that, and every other peer opens it before we send to it, so it lives as long as any of them.
//!
//! A send to a peer that has gone fails both queue pairs, and with them frames for that peer's
//! neighbours. So a failure blames nobody: the frames are kept, a new generation is set up, and
//! they are sent again to each peer that joins it. The one that is gone never does.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::Carrier;
use super::hub::Hub;
use super::nic::Nic;
use super::outbox::{Owner, QueueId};
use super::peer::{Connected, Route, Slot};
use super::wire::Record;
use crate::device::{self, Access, PortAddress, Qp, QpNum, QpSpec, SrqNum, XrcDomain};
use crate::reliable::Seq;

/// Failures on one peer's requests, with no frame drained in between, before we give up on it.
const MAX_STRIKES: u8 = 8;

#[derive(Default)]
struct Node {
    generation: u32,
    queue: Option<QueueId>,
    /// The far end, once `queue` is connected.
    recv: Option<QpNum>,
    members: Vec<Slot>,
}

#[derive(Clone, Copy)]
enum Stage {
    Apart,
    /// It was asked to make a receive queue pair.
    Invited,
    /// It was asked to open the node's.
    Joining,
    Joined(Connected),
}

struct Member {
    node: u32,
    stage: Stage,
    /// Messages that a failed queue pair may not have delivered.
    unconfirmed: VecDeque<Vec<u8>>,
    strikes: (u8, Seq),
}

pub struct Xrc {
    srqs: [SrqNum; 2],
    nodes: Vec<Node>,
    node_numbers: HashMap<(PortAddress, XrcDomain), u32>,
    members: HashMap<Slot, Member>,
    /// Members that have joined and whose route opens once their old messages are posted.
    resuming: Vec<Slot>,
    /// Our reference to the receive queue pair through which each peer sends.
    held: HashMap<Slot, Qp>,
}

impl Xrc {
    pub fn new(srqs: [SrqNum; 2]) -> Self {
        let (node_numbers, members, held) = Default::default();
        Self { srqs, nodes: Vec::new(), node_numbers, members, resuming: Vec::new(), held }
    }

    /// Asks a peer to join its node's queue pair, unless it has been asked.
    pub fn open(&mut self, hub: &mut Hub, slot: Slot) {
        let address = hub.peers[slot].address;
        let member = self.members.entry(slot).or_insert_with(|| {
            let node =
                *self.node_numbers.entry((address.port, address.domain)).or_insert_with(|| {
                    self.nodes.push(Node::default());
                    self.nodes.len() as u32 - 1
                });
            self.nodes[node as usize].members.push(slot);
            let (stage, strikes) = (Stage::Apart, (0, Seq::FIRST));
            Member { node, stage, unconfirmed: VecDeque::new(), strikes }
        });
        if !matches!(member.stage, Stage::Apart) {
            return;
        }
        let node = &mut self.nodes[member.node as usize];
        let spec = QpSpec::XrcSend { send: hub.send_queue(u32::MAX, true) };
        let owner = Owner::Xrc { node: member.node };
        let queue =
            match node.queue.map_or_else(|| hub.outbox.create(&mut hub.nic, owner, spec), Ok) {
                Ok(queue) => *node.queue.insert(queue),
                Err(error) => return self.give_up(hub, slot, &error),
            };
        member.stage = if node.recv.is_some() { Stage::Joining } else { Stage::Invited };
        let (send, recv) = (hub.outbox.pair(queue).number.0, node.recv.unwrap_or_default().0);
        hub.tell(slot, Record::XrcJoin { generation: node.generation, send, recv });
    }

    pub fn on_join(
        &mut self,
        hub: &mut Hub,
        slot: Slot,
        generation: u32,
        send: QpNum,
        recv: QpNum,
    ) {
        let made = match recv {
            QpNum(0) => create_far_end(hub, slot, generation, send),
            recv => hub.nic.open_xrc_recv(recv).map(|qp| (qp, recv)),
        };
        let Ok((qp, QpNum(recv))) = made else {
            return hub.tell(slot, Record::XrcRefuse { generation });
        };
        if let Some(earlier) = self.held.insert(slot, qp) {
            hub.nic.destroy_qp(earlier);
        }
        let [SrqNum(small), SrqNum(large)] = self.srqs;
        hub.tell(slot, Record::XrcAccept { generation, slot: slot.0, recv, small, large });
    }

    /// The member and its node, if it owes an answer in this generation.
    fn asked(&mut self, slot: Slot, generation: u32) -> Option<(&mut Member, &mut Node)> {
        let member = self.members.get_mut(&slot)?;
        let node = &mut self.nodes[member.node as usize];
        let asked = matches!(member.stage, Stage::Invited | Stage::Joining);
        (asked && node.generation == generation).then_some((member, node))
    }

    pub fn on_accept(
        &mut self,
        hub: &mut Hub,
        slot: Slot,
        generation: u32,
        (our_slot, recv, srqs): (u32, QpNum, [SrqNum; 2]),
    ) {
        let Some((member, node)) = self.asked(slot, generation) else { return };
        let Some(queue) = node.queue else { return };
        if node.recv.is_none() {
            let to = hub.connection(slot, recv, hub.local.id.wrapping_add(generation.into()));
            if let Err(error) = hub.nic.device.connect(hub.outbox.pair(queue).qp, &to) {
                let node = member.node;
                self.give_up(hub, slot, &error);
                return self.rebuild(hub, node, queue, None);
            }
        }
        if *node.recv.get_or_insert(recv) == recv {
            let route = Connected { queues: [queue; 2], srqs: Some(srqs), our_slot };
            member.stage = Stage::Joined(route);
            self.resuming.push(slot);
        } else {
            // A neighbour answered first.
            member.stage = Stage::Apart;
            self.open(hub, slot);
        }
    }

    pub fn on_refuse(&mut self, hub: &mut Hub, slot: Slot, generation: u32) {
        let Some((member, node)) = self.asked(slot, generation) else { return };
        match (member.stage, member.node, node.queue) {
            // All who held the far end have left.
            (Stage::Joining, node, Some(queue)) => self.rebuild(hub, node, queue, Some(slot)),
            _ => self.give_up(hub, slot, &"its adapter refused a queue pair"),
        }
    }

    /// Replaces a node's queue pair, if that is still `queue`.
    pub fn rebuild(&mut self, hub: &mut Hub, node: u32, queue: QueueId, blamed: Option<Slot>) {
        let node = &mut self.nodes[node as usize];
        if node.queue != Some(queue) {
            return;
        }
        for (slot, message) in hub.outbox.unconfirmed(queue) {
            if let Some(member) = self.members.get_mut(&slot) {
                member.unconfirmed.push_back(message.to_vec());
            }
        }
        node.retire(hub);
        for slot in node.members.clone() {
            let Some(member) = self.members.get_mut(&slot) else { continue };
            let stage = std::mem::replace(&mut member.stage, Stage::Apart);
            let peer = &mut hub.peers[slot];
            if !peer.is_live() {
                continue;
            }
            peer.route = Route::Unasked;
            let is_blamed = blamed == Some(slot);
            if is_blamed {
                let (strikes, since) = member.strikes;
                let credited = peer.order.credited;
                member.strikes = (if credited == since { strikes + 1 } else { 1 }, credited);
            }
            if member.strikes.0 >= MAX_STRIKES {
                self.give_up(hub, slot, &"its queue pair keeps failing although it answers on UD");
            } else if !member.unconfirmed.is_empty() || !matches!(stage, Stage::Joined(_)) {
                hub.peers.connection(slot);
            }
        }
    }

    fn give_up(&mut self, hub: &mut Hub, slot: Slot, why: &dyn std::fmt::Display) {
        if self.is_flushed(slot) {
            hub.peers.demote(slot, Carrier::Xrc, why);
        } else {
            hub.peers.lose(slot, format!("its xrc connection could not be repaired: {why}"));
        }
        self.leave(hub, slot);
    }

    /// Whether no message for the peer waits to be sent again.
    pub fn is_flushed(&self, slot: Slot) -> bool {
        self.members.get(&slot).is_none_or(|member| member.unconfirmed.is_empty())
    }

    #[inline]
    pub fn is_resuming(&self) -> bool {
        !self.resuming.is_empty()
    }

    /// Sends old messages again as room allows, and opens the routes that have none left.
    pub fn resume(&mut self, hub: &mut Hub) {
        self.resuming.retain(|&slot| {
            let Some(member) = self.members.get_mut(&slot) else { return false };
            let (Stage::Joined(route), true) = (member.stage, hub.peers[slot].is_live()) else {
                return false;
            };
            while let Some(message) = member.unconfirmed.front() {
                if !hub.sender(slot, route).repeat(message) {
                    return true;
                }
                member.unconfirmed.pop_front();
            }
            hub.peers[slot].route = Route::Connected(route);
            false
        });
    }

    fn leave(&mut self, hub: &mut Hub, slot: Slot) {
        let Some(member) = self.members.remove(&slot) else { return };
        let node = &mut self.nodes[member.node as usize];
        node.members.retain(|&other| other != slot);
        if node.members.is_empty() {
            node.retire(hub);
        }
    }

    /// Ends both directions with a peer.
    pub fn close(&mut self, hub: &mut Hub, slot: Slot) {
        self.leave(hub, slot);
        if let Some(qp) = self.held.remove(&slot) {
            hub.nic.destroy_qp(qp);
        }
    }

    /// Lets go of every receive queue pair.
    pub fn release(&mut self, nic: &mut Nic) {
        let mut held: Vec<_> = self.held.drain().collect();
        // The order decides which numbers the device gives out next, and a simulation must replay.
        held.sort_unstable_by_key(|&(slot, _)| slot);
        held.into_iter().for_each(|(_, qp)| nic.destroy_qp(qp));
    }
}

impl Node {
    fn retire(&mut self, hub: &mut Hub) {
        if let Some(queue) = self.queue.take() {
            hub.outbox.retire(&mut hub.nic, queue);
        }
        (self.generation, self.recv) = (self.generation.wrapping_add(1), None);
    }
}

fn create_far_end(
    hub: &mut Hub,
    slot: Slot,
    generation: u32,
    send: QpNum,
) -> device::Result<(Qp, QpNum)> {
    let seed = hub.peers[slot].address.id.wrapping_add(generation.into());
    let to = hub.connection(slot, send, seed);
    let nic = &mut hub.nic;
    let pair = nic.create_qp(&QpSpec::XrcRecv { access: Access::REMOTE_READ })?;
    nic.device.connect(pair.qp, &to).inspect_err(|_| nic.destroy_qp(pair.qp))?;
    Ok((pair.qp, pair.number))
}
