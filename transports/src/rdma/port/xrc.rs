//! The queue pairs of XRC connections. `connections` says when each step is due.
//!
//! All connections to the ranks of a node share one send queue pair. Its far end is a receive queue
//! pair in the node's domain, which whichever peer answers first makes and owns. The other peers
//! hold nothing. So the owner's connection is the last to drain: when it closes the others close
//! too, and new connections start another send queue pair.
//!
//! A send to a peer that has gone fails both queue pairs, and an owner that goes takes the far end
//! with it. Either way frames for that peer's neighbours are lost. So a failure blames nobody:
//! every connection that shared it closes, and the frames that may not have arrived go by the UD
//! stream, which never has to wait for a slot. A `stall` is treated as such a failure.

use std::collections::BTreeMap;

use tagwire_conn_cache::{Conn, Details};

use super::hub::Hub;
use super::nic::{CqMark, Nic, note};
use super::nodes::NodeId;
use super::outbox::{Owner, QueueId};
use super::peer::{Connected, Slot};
use super::reads::Reads;
use super::stall::Stall;
use crate::rdma::device::{self, Access, Qp, QpNum, QpSpec, SrqNum};
use crate::reliable::{NEVER, Nanos};

/// A send queue pair to a node.
struct Shared {
    serial: u32,
    queue: QueueId,
    /// The connection whose peer has made the far end, once `queue` is connected.
    owner: Option<Conn>,
    /// Whether the owner's connection is closing, after which nobody joins.
    is_closing: bool,
    /// Each has a route once it is open.
    members: BTreeMap<Conn, Option<Connected>>,
    /// Once it has had a second member.
    stall: Option<Stall>,
}

pub struct Xrc {
    srqs: [SrqNum; 3],
    last_serial: u32,
    /// Of a node's send queue pairs, all but one at most are closing.
    nodes: BTreeMap<NodeId, Vec<Shared>>,
    /// The far ends that we own, and when each may go. They are kept in order because it decides
    /// which numbers the device gives out next, and a simulation must replay.
    far_ends: BTreeMap<Conn, (Qp, Option<CqMark>)>,
    /// Connections that have lost their queue pair, for the cache to hear of.
    pub broken: Vec<Conn>,
    /// Connections that have to finish with theirs, likewise.
    pub displaced: Vec<Conn>,
}

fn node_of(hub: &Hub, conn: Conn) -> NodeId {
    hub.peers[Slot::of(conn)].address.node
}

impl Xrc {
    pub fn new(srqs: [SrqNum; 3]) -> Self {
        let (nodes, far_ends, broken, displaced) = Default::default();
        Self { srqs, last_serial: 0, nodes, far_ends, broken, displaced }
    }

    pub fn has_news(&self) -> bool {
        !self.broken.is_empty() || !self.displaced.is_empty()
    }

    /// Gives the send queue pair's serial and number, and whether it has a far end.
    pub fn create(&mut self, hub: &mut Hub, conn: Conn) -> device::Result<Details> {
        let node = node_of(hub, conn);
        if self.find(node, |shared| !shared.is_closing).is_none() {
            let spec = QpSpec::XrcSend { send: hub.send_queue(u32::MAX, true) };
            let queue = hub.outbox.create(&mut hub.nic, Owner::Xrc(node), spec)?;
            self.last_serial = self.last_serial.wrapping_add(1);
            let (serial, members) = (self.last_serial, BTreeMap::new());
            let all = self.nodes.entry(node).or_default();
            all.reserve_exact(1);
            all.push(Shared {
                serial,
                queue,
                owner: None,
                is_closing: false,
                members,
                stall: None,
            });
        }
        let shared = self.find(node, |shared| !shared.is_closing).expect("there is one now");
        shared.members.insert(conn, None);
        if shared.members.len() > 1 {
            shared.stall.get_or_insert_default();
        }
        let send = hub.outbox.pair(shared.queue).number;
        Ok([shared.serial, send.0, shared.owner.is_some().into(), 0, 0])
    }

    /// Makes the far end of a peer's offer, unless a neighbour has. Gives our number for the peer,
    /// that of the new queue pair or zero, and those of our receive queues.
    pub fn accept(&mut self, hub: &mut Hub, conn: Conn, offer: Details) -> device::Result<Details> {
        let mut made = 0;
        if let [serial, send, 0, ..] = offer {
            let (qp, number) = create_far_end(hub, Slot::of(conn), serial, QpNum(send))?;
            self.far_ends.insert(conn, (qp, None));
            made = number.0;
        }
        let [small, middle, large] = self.srqs.map(|srq| srq.0);
        Ok([conn.link.peer, made, small, middle, large])
    }

    /// `None` if the queue pair has gone, or the peer has made a far end and a neighbour was first.
    pub fn open(
        &mut self,
        hub: &mut Hub,
        conn: Conn,
        [our_slot, made, srqs @ ..]: Details,
    ) -> device::Result<Option<Connected>> {
        let node = node_of(hub, conn);
        let Some(shared) = self.shared_by(node, conn) else { return Ok(None) };
        let queue = shared.queue;
        match (shared.owner, made) {
            (Some(_), 0) => {}
            (None, 1..) => {
                let seed = hub.local.id.wrapping_add(shared.serial.into());
                let to = hub.connection(Slot::of(conn), QpNum(made), seed);
                if let Err(error) = hub.nic.device.connect(hub.outbox.pair(queue).qp, &to) {
                    self.retire(hub, node, queue);
                    return Err(error);
                }
                shared.owner = Some(conn);
            }
            _ => return Ok(None),
        }
        let (queues, srqs) = ([queue; 2], Some(srqs.map(SrqNum)));
        let route = Some(Connected { conn, queues, srqs, our_slot });
        shared.members.insert(conn, route);
        Ok(route)
    }

    fn find(&mut self, node: NodeId, chosen: impl Fn(&Shared) -> bool) -> Option<&mut Shared> {
        self.nodes.get_mut(&node)?.iter_mut().find(|shared| chosen(shared))
    }

    fn shared_by(&mut self, node: NodeId, conn: Conn) -> Option<&mut Shared> {
        self.find(node, |shared| shared.members.contains_key(&conn))
    }

    pub fn route(&self, hub: &Hub, conn: Conn) -> Option<Connected> {
        *self.nodes.get(&node_of(hub, conn))?.iter().find_map(|shared| shared.members.get(&conn))?
    }

    /// Retires a queue pair that has failed, and names the peers whose open connections it carried.
    pub fn on_failure(&mut self, hub: &mut Hub, node: NodeId, id: QueueId) -> Vec<Slot> {
        let Some(shared) = self.find(node, |shared| shared.queue == id) else { return Vec::new() };
        let peers = shared.members.values().flatten().map(|route| Slot::of(route.conn)).collect();
        self.retire(hub, node, id);
        peers
    }

    /// The queue pairs that one peer keeps the others from using.
    pub fn find_stalled(&mut self, hub: &mut Hub, reads: &Reads) -> Vec<(NodeId, QueueId)> {
        let mut stalled = Vec::new();
        for (&node, all) in &mut self.nodes {
            for Shared { queue, owner, members, stall, .. } in all {
                let route = owner.and_then(|owner| members.get(&owner).copied()?);
                let Some((stall, route)) = stall.as_mut().zip(route) else { continue };
                stalled.extend(stall.check(hub, route, reads).then_some((node, *queue)));
            }
        }
        stalled
    }

    /// When `find_stalled` is next worth calling.
    pub fn deadline(&self, hub: &Hub) -> Nanos {
        let due = |shared: &Shared| Some(shared.stall.as_ref()?.deadline(hub, shared.queue));
        self.nodes.values().flatten().filter_map(due).min().unwrap_or(NEVER)
    }

    /// A connection has begun to close. If its peer owns the far end, so must the other members.
    pub fn stop(&mut self, hub: &Hub, conn: Conn) {
        let owned = self.find(node_of(hub, conn), |shared| shared.owner == Some(conn));
        let Some(shared) = owned else { return };
        shared.is_closing = true;
        let others = shared.members.clone().into_iter().filter(|(member, _)| *member != conn);
        // Those that are not open may be waiting for a slot, so they are not waited for.
        shared.members.retain(|_, route| route.is_some());
        for (member, route) in others {
            if route.is_some() { &mut self.displaced } else { &mut self.broken }.push(member);
        }
    }

    /// Takes a drained connection off its queue pair, unless others still need its peer's far end.
    /// The peer may destroy that afterwards.
    pub fn try_leave(&mut self, hub: &mut Hub, conn: Conn) -> bool {
        let shared = self.shared_by(node_of(hub, conn), conn);
        let is_needed = shared.is_some_and(|it| it.owner == Some(conn) && it.members.len() > 1);
        if !is_needed {
            self.leave(hub, conn);
        }
        !is_needed
    }

    fn leave(&mut self, hub: &mut Hub, conn: Conn) {
        let node = node_of(hub, conn);
        let Some(shared) = self.shared_by(node, conn) else { return };
        shared.members.remove(&conn);
        if shared.owner == Some(conn) || shared.members.is_empty() {
            let queue = shared.queue;
            self.retire(hub, node, queue);
        }
    }

    fn retire(&mut self, hub: &mut Hub, node: NodeId, queue: QueueId) {
        let Some(all) = self.nodes.get_mut(&node) else { return };
        let Some(shared) = all.extract_if(.., |shared| shared.queue == queue).next() else {
            return;
        };
        if all.is_empty() {
            self.nodes.remove(&node);
        }
        hub.salvage_and_retire(queue);
        self.broken.extend(shared.members.into_keys());
    }

    /// Lets go of what either end of a connection has, and says whether that is gone.
    pub fn destroy(&mut self, hub: &mut Hub, conn: Conn) -> bool {
        let Some((qp, cq_mark)) = self.far_ends.get_mut(&conn) else {
            self.leave(hub, conn);
            return hub.outbox.retiring().all(|owner| owner != Owner::Xrc(node_of(hub, conn)));
        };
        // A receive buffer whose completion has not been polled would go with the queue pair.
        let cq_mark = *cq_mark.get_or_insert_with(|| {
            flush_far_end(&mut hub.nic, *qp);
            hub.nic.cq_mark()
        });
        let is_drained = hub.nic.has_passed(cq_mark);
        if is_drained {
            hub.nic.destroy_qp(*qp);
            self.far_ends.remove(&conn);
        }
        is_drained
    }

    /// Destroys every far end that we own.
    pub fn release(self, nic: &mut Nic) {
        for (qp, _) in self.far_ends.into_values() {
            flush_far_end(nic, qp);
            nic.destroy_qp(qp);
        }
    }
}

/// Gives back the buffer, which may be a neighbour's, of a message that has arrived only in part.
fn flush_far_end(nic: &mut Nic, qp: Qp) {
    note(nic.device.set_error(qp));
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
