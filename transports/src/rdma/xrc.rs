//! The queue pairs of XRC connections. `connections` says when each step is due.
//!
//! All connections to the ranks of a node share one send queue pair. Its far end is a receive queue
//! pair in the node's domain. Whichever peer answers first makes that, and every other peer opens
//! it before we send to it, so it lives as long as any of them.
//!
//! A send to a peer that has gone fails both queue pairs, and with them frames for that peer's
//! neighbours. So a failure blames nobody: every connection that shared it closes, and the frames
//! that may not have arrived go by the UD stream, which never has to wait for a seat.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use tagwire_conn_cache::{Conn, Details};

use super::Carrier;
use super::hub::Hub;
use super::nic::{Nic, Sweep};
use super::nodes::NodeId;
use super::outbox::{Owner, QueueId};
use super::peer::{Connected, Slot};
use crate::device::{self, Access, Qp, QpNum, QpSpec, SrqNum};

/// Queue pairs in a row that fail on one peer's first request, before XRC is given up for it.
const MAX_STRIKES: u8 = 8;

/// The send queue pair to a node.
struct Shared {
    serial: u32,
    queue: QueueId,
    /// The far end, once `queue` is connected.
    recv: Option<QpNum>,
    /// Those that have a route hold the far end.
    members: BTreeMap<Conn, Option<Connected>>,
}

pub struct Xrc {
    srqs: [SrqNum; 2],
    last_serial: u32,
    nodes: HashMap<NodeId, Shared>,
    /// Our references to receive queue pairs, and when each may go. They are kept in order because
    /// it decides which numbers the device gives out next, and a simulation must replay.
    held: BTreeMap<Conn, (Qp, Option<Sweep>)>,
    strikes: HashMap<Slot, u8>,
    /// Connections that have lost their queue pair, for the cache to hear of.
    pub broken: Vec<Conn>,
}

fn node_of(hub: &Hub, conn: Conn) -> NodeId {
    hub.peers[Slot::of(conn)].address.node
}

impl Xrc {
    pub fn new(srqs: [SrqNum; 2]) -> Self {
        let (nodes, held, strikes, broken) = Default::default();
        Self { srqs, last_serial: 0, nodes, held, strikes, broken }
    }

    /// Gives the send queue pair's serial and number, and its far end's number or zero.
    pub fn create(&mut self, hub: &mut Hub, conn: Conn) -> device::Result<Details> {
        let node = node_of(hub, conn);
        let shared = match self.nodes.entry(node) {
            Entry::Occupied(shared) => shared.into_mut(),
            Entry::Vacant(vacancy) => {
                let spec = QpSpec::XrcSend { send: hub.send_queue(u32::MAX, true) };
                let queue = hub.outbox.create(&mut hub.nic, Owner::Xrc(node), spec)?;
                self.last_serial = self.last_serial.wrapping_add(1);
                let members = BTreeMap::new();
                vacancy.insert(Shared { serial: self.last_serial, queue, recv: None, members })
            }
        };
        shared.members.insert(conn, None);
        let (send, recv) = (hub.outbox.pair(shared.queue).number, shared.recv.unwrap_or_default());
        Ok([shared.serial, send.0, recv.0, 0])
    }

    /// Makes or opens the far end of a peer's offer. Gives our number for the peer, and the
    /// numbers of that queue pair and of our receive queues.
    pub fn hold(&mut self, hub: &mut Hub, conn: Conn, offer: Details) -> device::Result<Details> {
        let (qp, QpNum(recv)) = match offer {
            [serial, send, 0, _] => create_far_end(hub, Slot::of(conn), serial, QpNum(send))?,
            [_, _, recv, _] => (hub.nic.open_xrc_recv(QpNum(recv))?, QpNum(recv)),
        };
        self.held.insert(conn, (qp, None));
        Ok([conn.link.peer, recv, self.srqs[0].0, self.srqs[1].0])
    }

    /// `None` if the peer holds another far end than ours, because a neighbour answered first.
    pub fn open(
        &mut self,
        hub: &mut Hub,
        conn: Conn,
        [our_slot, recv, small, large]: Details,
    ) -> device::Result<Option<Connected>> {
        let (node, recv) = (node_of(hub, conn), QpNum(recv));
        let Some(shared) = self.shared_by(node, conn) else { return Ok(None) };
        if shared.recv.is_none() {
            let seed = hub.local.id.wrapping_add(shared.serial.into());
            let to = hub.connection(Slot::of(conn), recv, seed);
            if let Err(error) = hub.nic.device.connect(hub.outbox.pair(shared.queue).qp, &to) {
                self.retire(hub, node);
                return Err(error);
            }
        }
        let (queues, srqs) = ([shared.queue; 2], Some([small, large].map(SrqNum)));
        let is_ours = *shared.recv.get_or_insert(recv) == recv;
        let route = is_ours.then_some(Connected { conn, queues, srqs, our_slot });
        shared.members.insert(conn, route);
        Ok(route)
    }

    fn shared_by(&mut self, node: NodeId, conn: Conn) -> Option<&mut Shared> {
        self.nodes.get_mut(&node).filter(|shared| shared.members.contains_key(&conn))
    }

    pub fn route(&self, hub: &Hub, conn: Conn) -> Option<Connected> {
        *self.nodes.get(&node_of(hub, conn))?.members.get(&conn)?
    }

    /// The peer did not find the far end: all who held it have died.
    pub fn on_stale(&mut self, hub: &mut Hub, conn: Conn) {
        let node = node_of(hub, conn);
        if self.shared_by(node, conn).is_some() {
            self.retire(hub, node);
        }
    }

    pub fn on_failure(&mut self, hub: &mut Hub, node: NodeId, id: QueueId, blamed: Option<Slot>) {
        if self.nodes.get(&node).is_none_or(|shared| shared.queue != id) {
            return;
        }
        if let Some(slot) = blamed {
            let strikes = self.strikes.entry(slot).or_default();
            *strikes = if hub.outbox.has_worked(id) { 0 } else { strikes.saturating_add(1) };
            if *strikes >= MAX_STRIKES {
                let why = "its queue pair keeps failing although it answers on UD";
                hub.peers.demote(slot, Carrier::Xrc, &why);
            }
        }
        self.retire(hub, node);
    }

    /// Must come before the peer may let go of the far end. If it is the last holder, the send
    /// queue pair goes too, so that no offer which names the far end can be taken up afterwards.
    pub fn leave(&mut self, hub: &mut Hub, conn: Conn) {
        let node = node_of(hub, conn);
        let Some(shared) = self.shared_by(node, conn) else { return };
        shared.members.remove(&conn);
        if !shared.members.values().any(|route| route.is_some() || shared.recv.is_none()) {
            self.retire(hub, node);
        }
    }

    fn retire(&mut self, hub: &mut Hub, node: NodeId) {
        let Some(shared) = self.nodes.remove(&node) else { return };
        let unconfirmed = hub.outbox.unconfirmed(shared.queue);
        let copies: Vec<_> = unconfirmed.map(|(slot, message)| (slot, message.to_vec())).collect();
        copies.iter().for_each(|(slot, message)| hub.salvage(*slot, message));
        hub.outbox.retire(&mut hub.nic, shared.queue);
        self.broken.extend(shared.members.into_keys());
    }

    /// Lets go of what either end of a connection has, and says whether that is gone.
    pub fn destroy(&mut self, hub: &mut Hub, conn: Conn) -> bool {
        let Some((qp, sweep)) = self.held.get_mut(&conn) else {
            self.leave(hub, conn);
            return hub.outbox.retiring().all(|owner| owner != Owner::Xrc(node_of(hub, conn)));
        };
        // A receive buffer whose completion has not been polled would go with the queue pair.
        let is_drained = hub.nic.has_swept(*sweep.get_or_insert(hub.nic.sweep()));
        if is_drained {
            hub.nic.destroy_qp(*qp);
            self.held.remove(&conn);
        }
        is_drained
    }

    /// Lets go of every receive queue pair.
    pub fn release(self, nic: &mut Nic) {
        self.held.into_values().for_each(|(qp, _)| nic.destroy_qp(qp));
    }
}

fn create_far_end(
    hub: &mut Hub,
    slot: Slot,
    serial: u32,
    send: QpNum,
) -> device::Result<(Qp, QpNum)> {
    let to = hub.connection(slot, send, hub.peers[slot].address.id.wrapping_add(serial.into()));
    let nic = &mut hub.nic;
    let pair = nic.create_qp(&QpSpec::XrcRecv { access: Access::REMOTE_READ })?;
    nic.device.connect(pair.qp, &to).inspect_err(|_| nic.destroy_qp(pair.qp))?;
    Ok((pair.qp, pair.number))
}
