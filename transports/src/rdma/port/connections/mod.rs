//! Runs the connection cache: tells it of traffic and signals, and keeps each peer's route true.
//!
//! A peer that UD may serve is on UD whenever it has no open connection, so its frames never wait
//! for one. Any other asks for a connection at its first frame, and again after each eviction.
//! `choice` decides between RC and XRC, and `recovery` what follows a failure.

mod choice;
mod host;
mod recovery;

use tagwire_conn_cache::{Cache, Conn, Kind, PeerInfo, Signal};

use self::choice::Choice;
use self::host::{Driver, GracePeriod, Pairs};
use self::recovery::Recovery;
use super::QpType;
use super::hub::Hub;
use super::nic::Nic;
use super::nodes::NodeId;
use super::outbox::QueueId;
use super::peer::{Change, Peer, Slot};
use super::rc::Rc;
use super::reads::Reads;
use super::xrc::Xrc;
use crate::reliable::{NEVER, Nanos};

/// A fetched buffer counts as one frame for each of these, up to a limit.
const BYTES_PER_FRAME: usize = 4096;
const MAX_FRAMES: usize = 256;
const FRAMES_PER_TOUCH: u16 = 32;

pub struct Connections {
    pub cache: Cache,
    pairs: Pairs,
    choice: Choice,
    recovery: Recovery,
    grace_periods: Vec<GracePeriod>,
}

impl Default for Connections {
    fn default() -> Self {
        Self::new(Cache::new(1, 0), None, None)
    }
}

/// The traffic that a buffer of `len` bytes counts for.
pub fn frames_in(len: usize) -> u16 {
    (len / BYTES_PER_FRAME).min(MAX_FRAMES) as u16
}

fn peer_info(hub: &Hub, slot: Slot) -> PeerInfo {
    let peer = &hub.peers[slot];
    let leads = hub.local.id < peer.address.id;
    let needed = !peer.address.qp_types.contains(QpType::Ud);
    PeerInfo { node: peer.address.node.0, leads, needed }
}

fn qp_type(kind: Kind) -> QpType {
    if kind == Kind::Rc { QpType::Rc } else { QpType::Xrc }
}

impl Connections {
    pub fn new(cache: Cache, rc: Option<Rc>, xrc: Option<Xrc>) -> Self {
        let (choice, recovery, grace_periods) = Default::default();
        Self { cache, pairs: Pairs { rc, xrc, refusal: None }, choice, recovery, grace_periods }
    }

    /// Counts traffic to a peer, and asks for a connection once there has been enough.
    #[inline(always)]
    pub fn count_sent(&mut self, hub: &mut Hub, slot: Slot, frames: u16) {
        let peer = &hub.peers[slot];
        if !peer.is_on_ud() {
            self.count_connected(&mut hub.peers[slot], slot, frames);
        } else if peer.qp_type != Some(QpType::Ud)
            && self.cache.count_sent(slot.0, frames)
            && !(peer.is_leaving || peer.knows_we_leave)
        {
            hub.peers.changes.push_back((slot, Change::WantsConnection));
        }
    }

    /// Counts traffic on a connection, of which the cache hears once there is enough to matter.
    #[inline(always)]
    pub fn count_connected(&mut self, peer: &mut Peer, slot: Slot, frames: u16) {
        let uncounted = &mut peer.uncounted;
        match u16::from(*uncounted) + frames {
            few @ ..FRAMES_PER_TOUCH => *uncounted = few as u8,
            enough => {
                *uncounted = 0;
                self.touch(slot, enough);
            }
        }
    }

    #[inline(never)]
    fn touch(&mut self, slot: Slot, frames: u16) {
        self.cache.touch(slot.0, frames);
    }

    pub fn want(&mut self, hub: &mut Hub, slot: Slot) {
        let mut usable = self.cache.connections(slot.0).filter(|&conn| self.cache.is_usable(conn));
        let open = usable.find_map(|conn| self.pairs.route(hub, conn));
        drop(usable);
        match open {
            Some(route) => self.recovery.offer(hub, route),
            None if self.recovery.is_pausing(hub, slot) => {}
            None => self.choice.want(hub, &mut self.cache, slot),
        }
    }

    /// `None` if the two sides have not agreed on that QP type.
    pub fn on_signal(&mut self, hub: &Hub, conn: Conn, signal: Signal) -> Option<()> {
        let slot = Slot::of(conn);
        let agreed = hub.peers[slot].address.qp_types.contains(qp_type(conn.link.kind));
        if agreed && matches!(signal, Signal::Request | Signal::Offer(_)) {
            choice::make_room(hub, &mut self.cache, conn.link);
        }
        agreed.then(|| self.cache.receive(conn, peer_info(hub, slot), signal))
    }

    pub fn on_crowded(&mut self, slot: Slot) {
        self.choice.try_next(slot, Kind::XrcSend);
    }

    pub fn on_xrc_failure(&mut self, hub: &mut Hub, node: NodeId, id: QueueId) {
        let Some(xrc) = &mut self.pairs.xrc else { return };
        for slot in xrc.on_failure(hub, node, id) {
            self.recovery.on_failure(hub, slot);
        }
        self.advance(hub);
    }

    pub fn on_rc_failure(&mut self, hub: &mut Hub, slot: Slot, id: QueueId) {
        let Some(rc) = &mut self.pairs.rc else { return };
        let uses = |&conn: &Conn| rc.route(conn).is_some_and(|route| route.queues.contains(&id));
        let Some(conn) = self.cache.connections(slot.0).find(uses) else { return };
        rc.cut(hub, conn);
        self.cache.fail(conn);
        self.advance(hub);
    }

    /// Stops a peer's RC connection, as its failure would.
    pub fn break_off_rc(&mut self, hub: &mut Hub, slot: Slot) {
        let rc = self.cache.connections(slot.0).filter(|conn| conn.link.kind == Kind::Rc);
        if let Some(route) = rc.filter_map(|conn| self.pairs.route(hub, conn)).last() {
            self.on_rc_failure(hub, slot, route.queues[0]);
        }
    }

    /// The same for all connections that send to a peer.
    pub fn break_off(&mut self, hub: &mut Hub, slot: Slot) {
        for conn in self.cache.connections(slot.0).collect::<Vec<_>>() {
            let node = hub.peers[slot].address.node;
            match (conn.link.kind, self.pairs.route(hub, conn)) {
                (Kind::Rc, Some(route)) => self.on_rc_failure(hub, slot, route.queues[0]),
                (_, Some(route)) => self.on_xrc_failure(hub, node, route.queues[0]),
                (_, None) => {}
            }
        }
    }

    /// Looks after what no signal or completion announces. It is called every few milliseconds.
    pub fn tick(&mut self, hub: &mut Hub, reads: &Reads) {
        let stalled = self.pairs.xrc.as_mut().map(|xrc| xrc.find_stalled(hub, reads));
        for (node, queue) in stalled.unwrap_or_default() {
            log::info!("an xrc queue pair of {} is held up by one peer", hub.nic.device.name());
            self.on_xrc_failure(hub, node, queue);
        }
        self.choice.review(hub, &mut self.cache);
    }

    /// When a `tick` is due even for a sleeper.
    pub fn deadline(&self, hub: &Hub) -> Nanos {
        self.pairs.xrc.as_ref().map_or(NEVER, |xrc| xrc.deadline(hub))
    }

    /// Whether the peer is likely to fetch from us by RDMA read.
    pub fn may_be_read(&self, hub: &Hub, slot: Slot) -> bool {
        let is_read_by = |conn: Conn| conn.link.kind != Kind::XrcSend && self.cache.is_usable(conn);
        !hub.peers[slot].may_use_ud() || self.cache.connections(slot.0).any(is_read_by)
    }

    /// Whether the peer's adapter has confirmed all that we posted. If not, asks it to.
    pub fn flush(&self, hub: &mut Hub, slot: Slot) -> bool {
        self.cache.connections(slot.0).filter(|&conn| !self.pairs.flush(hub, conn)).count() == 0
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.cache.is_busy() || !self.grace_periods.is_empty() || self.recovery.has_trials()
    }

    pub fn has_grace_periods(&self) -> bool {
        !self.grace_periods.is_empty()
    }

    /// Ages the grace periods and looks at the trials, once in each poll.
    pub fn watch_new(&mut self, hub: &mut Hub) {
        self.recovery.advance(hub, &self.cache);
        let over = self.grace_periods.extract_if(.., |grace_period| grace_period.is_over(hub));
        over.for_each(|grace_period| self.cache.end_grace_period(grace_period.conn));
    }

    /// Says whether any connection moved on.
    pub fn advance(&mut self, hub: &mut Hub) -> bool {
        let mut moved = false;
        loop {
            if let Some(xrc) = &mut self.pairs.xrc {
                xrc.displaced.drain(..).for_each(|conn| self.cache.close(conn));
                xrc.broken.drain(..).for_each(|conn| self.cache.fail(conn));
            }
            let Self { pairs, choice, recovery, grace_periods, .. } = self;
            let mut driver = Driver { hub, pairs, choice, recovery, grace_periods };
            moved |= self.cache.is_busy() && self.cache.advance(&mut driver);
            if self.pairs.xrc.as_ref().is_none_or(|xrc| !xrc.has_news()) {
                return moved;
            }
        }
    }

    /// Destroys the XRC receive queue pairs. The outbox has all the others.
    pub fn release(&mut self, nic: &mut Nic) {
        self.pairs.xrc.take().into_iter().for_each(|xrc| xrc.release(nic));
    }
}
