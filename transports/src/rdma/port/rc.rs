//! The queue pairs of RC connections. `connections` says when each step is due.
//!
//! A queue pair takes its buffers from just one shared queue. A connection has one for large frames
//! and one for the others, so small frames land in buffers of the middle size.
//!
//! An adapter that runs out of retries cannot tell a dead peer from a link that is out. So a
//! failure ends only the connection, and the frames that may not have arrived go by the UD stream.

use hashbrown::HashMap;
use tagwire_conn_cache::{Conn, Details};

use super::hub::Hub;
use super::outbox::Owner;
use super::peer::{Connected, Slot};
use crate::rdma::device::{self, Access, QpNum, QpSpec, RecvQueue, Srq};

pub struct Rc {
    srqs: [Srq; 2],
    routes: HashMap<Conn, Connected>,
}

impl Rc {
    pub fn new(srqs: [Srq; 2]) -> Self {
        Self { srqs, routes: HashMap::new() }
    }

    /// Gives our number for the peer, and the queue pairs' numbers.
    pub fn create(&mut self, hub: &mut Hub, conn: Conn) -> device::Result<Details> {
        let create = |hub: &mut Hub, class: usize| {
            // The adapter frees a slot without the peer's help, so a few dozen serve any credits.
            // Small frames are signalled seldom, and so hold theirs for longer.
            let send = hub.send_queue(hub.config.credits.min([112, 64][class]), class == 0);
            let recv = RecvQueue::Shared { cq: hub.nic.cq, srq: self.srqs[class] };
            let spec = QpSpec::Rc { send, recv, access: Access::REMOTE_READ };
            hub.outbox.create(&mut hub.nic, Owner::Rc(Slot::of(conn)), spec)
        };
        let small = create(hub, 0)?;
        let large = create(hub, 1).inspect_err(|_| hub.outbox.retire(&mut hub.nic, small))?;
        let queues = [small, large];
        hub.allow_short(Slot::of(conn), small);
        self.routes.insert(conn, Connected { conn, queues, srqs: None, our_slot: 0 });
        let [small, large] = queues.map(|queue| hub.outbox.pair(queue).number.0);
        Ok([conn.link.peer, small, large, 0, 0])
    }

    pub fn connect(&mut self, hub: &mut Hub, conn: Conn, offer: Details) -> device::Result<()> {
        let ([our_slot, small, large, ..], slot) = (offer, Slot::of(conn));
        let route = self.routes.get_mut(&conn).expect("`create` comes before `connect`");
        route.our_slot = our_slot;
        let seed = (hub.local.id ^ hub.peers[slot].address.id).wrapping_add(conn.generation.into());
        route.queues.into_iter().zip([small, large]).try_for_each(|(queue, number)| {
            let to = hub.connection(slot, QpNum(number), seed);
            hub.nic.device.connect(hub.outbox.pair(queue).qp, &to)
        })
    }

    pub fn route(&self, conn: Conn) -> Option<Connected> {
        self.routes.get(&conn).copied()
    }

    /// Retires the queue pairs of a broken connection, and salvages what they hold.
    pub fn cut(&mut self, hub: &mut Hub, conn: Conn) {
        for queue in self.routes.remove(&conn).into_iter().flat_map(|route| route.queues) {
            hub.salvage_and_retire(queue);
        }
    }

    /// Retires the queue pairs, whatever they still hold, and says whether they are gone.
    pub fn destroy(&mut self, hub: &mut Hub, conn: Conn) -> bool {
        let queues = self.routes.remove(&conn).into_iter().flat_map(|route| route.queues);
        queues.for_each(|queue| hub.outbox.retire(&mut hub.nic, queue));
        hub.outbox.retiring().all(|owner| owner != Owner::Rc(Slot::of(conn)))
    }
}
