//! Opens and closes RC connections. A connection is one queue pair for each size class, because a
//! queue pair takes its buffers from just one shared queue.
//!
//! The handshake is symmetric, so crossing is no special case. Each side offers its queue pairs,
//! connects them when it has the other's offer, and says that it is ready; it sends only once the
//! other is ready. The reliable UD stream deals with loss and repeats.

use hashbrown::HashMap;

use super::Carrier;
use super::hub::Hub;
use super::outbox::{Owner, QueueId};
use super::peer::{Connected, Route, Slot};
use super::wire::Record;
use crate::device::{self, Access, QpNum, QpSpec, RecvQueue, Srq};

#[derive(Clone, Copy)]
enum Stage {
    Closed,
    Offered([QueueId; 2]),
    /// Ours take packets; the peer's may not yet.
    Ready(Connected),
    Open(Connected),
}

struct Link {
    /// Both sides count the connections that they have closed, and ignore word of those.
    generation: u32,
    stage: Stage,
}

pub struct Rc {
    srqs: [Srq; 2],
    links: HashMap<Slot, Link>,
}

impl Rc {
    pub fn new(srqs: [Srq; 2]) -> Self {
        Self { srqs, links: HashMap::new() }
    }

    fn link(&mut self, slot: Slot) -> &mut Link {
        self.links.entry(slot).or_insert(Link { generation: 0, stage: Stage::Closed })
    }

    /// Starts a connection, unless one is under way.
    pub fn open(&mut self, hub: &mut Hub, slot: Slot) {
        match self.link(slot).stage {
            Stage::Closed => {}
            Stage::Offered(_) | Stage::Ready(_) => return,
            Stage::Open(route) => return adopt(hub, slot, route),
        }
        match self.create(hub, slot) {
            Ok(queues) => {
                let [small, large] = queues.map(|queue| hub.outbox.pair(queue).number.0);
                let link = self.link(slot);
                link.stage = Stage::Offered(queues);
                let generation = link.generation;
                hub.tell(slot, Record::RcOffer { generation, slot: slot.0, small, large });
            }
            Err(error) => self.refuse(hub, slot, &error),
        }
    }

    fn create(&self, hub: &mut Hub, slot: Slot) -> device::Result<[QueueId; 2]> {
        let create = |hub: &mut Hub, class: usize| {
            let send = hub.send_queue(hub.config.credits, class == 0);
            let recv = RecvQueue::Shared { cq: hub.nic.cq, srq: self.srqs[class] };
            let spec = QpSpec::Rc { send, recv, access: Access::REMOTE_READ };
            hub.outbox.create(&mut hub.nic, Owner::Rc(slot), spec)
        };
        let small = create(hub, 0)?;
        let large = create(hub, 1).inspect_err(|_| hub.outbox.retire(&mut hub.nic, small))?;
        Ok([small, large])
    }

    pub fn on_offer(
        &mut self,
        hub: &mut Hub,
        slot: Slot,
        generation: u32,
        our_slot: u32,
        theirs: [QpNum; 2],
    ) {
        if generation != self.link(slot).generation {
            return;
        }
        self.open(hub, slot);
        let Stage::Offered(queues) = self.link(slot).stage else { return };
        let seed = (hub.local.id ^ hub.peers[slot].address.id).wrapping_add(generation.into());
        let connected = queues.into_iter().zip(theirs).try_for_each(|(queue, number)| {
            let to = hub.connection(slot, number, seed);
            hub.nic.device.connect(hub.outbox.pair(queue).qp, &to)
        });
        match connected {
            Ok(()) => {
                self.link(slot).stage = Stage::Ready(Connected { queues, srqs: None, our_slot });
                hub.tell(slot, Record::RcReady { generation });
            }
            Err(error) => self.refuse(hub, slot, &error),
        }
    }

    pub fn on_ready(&mut self, hub: &mut Hub, slot: Slot, generation: u32) {
        let link = self.link(slot);
        if let (Stage::Ready(route), true) = (link.stage, generation == link.generation) {
            link.stage = Stage::Open(route);
            adopt(hub, slot, route);
        }
    }

    pub fn on_refuse(&mut self, hub: &mut Hub, slot: Slot, generation: u32) {
        let link = self.link(slot);
        if generation == link.generation && !matches!(link.stage, Stage::Open(_)) {
            self.close(hub, slot);
            hub.peers.demote(slot, Carrier::Rc, &"its adapter refused a queue pair");
        }
    }

    fn refuse(&mut self, hub: &mut Hub, slot: Slot, error: &device::Error) {
        let generation = self.link(slot).generation;
        hub.tell(slot, Record::RcRefuse { generation });
        self.close(hub, slot);
        hub.peers.demote(slot, Carrier::Rc, error);
    }

    /// Retires the peer's queue pairs, whatever they still hold.
    pub fn close(&mut self, hub: &mut Hub, slot: Slot) {
        let Some(link) = self.links.get_mut(&slot) else { return };
        link.generation = link.generation.wrapping_add(1);
        if let Stage::Offered(queues)
        | Stage::Ready(Connected { queues, .. })
        | Stage::Open(Connected { queues, .. }) =
            std::mem::replace(&mut link.stage, Stage::Closed)
        {
            queues.into_iter().for_each(|queue| hub.outbox.retire(&mut hub.nic, queue));
        }
    }
}

/// Sends by an open connection, unless only the peer has fallen back to it from XRC.
fn adopt(hub: &mut Hub, slot: Slot, route: Connected) {
    let peer = &mut hub.peers[slot];
    if peer.carrier == Some(Carrier::Rc) {
        peer.route = Route::Connected(route);
    }
}
