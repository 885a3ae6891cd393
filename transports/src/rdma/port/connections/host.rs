//! Does on the device what the connection cache decides.

use tagwire_conn_cache::{Conn, Details, Host, Kind, Link, Reason, Signal};

use super::choice::{self, Choice};
use super::qp_type;
use super::recovery::Recovery;
use crate::rdma::device::Error;
use crate::rdma::port::hub::Hub;
use crate::rdma::port::peer::{Connected, Route, Slot, State};
use crate::rdma::port::rc::Rc;
use crate::rdma::port::xrc::Xrc;
use crate::rdma::port::{order, wire};
use crate::reliable::{Nanos, Seq};
use crate::{Fault, Lane};

/// Refusals in a row after which a peer fails. One that has UD just asks less and less often.
const MAX_REFUSALS: u8 = 64;

/// The polls that a grace period waits for its first frame, and for each later one.
const FIRST_GRACE: u8 = 64;
const GRACE: u8 = 4;
/// After this long, more frames no longer prolong it.
const LONGEST_GRACE_PERIOD: Nanos = 1_000_000;

/// The time for which a connection that was waited for is safe from eviction. It is counted in
/// polls, because a refused sender tries again after each, however far apart they are.
pub struct GracePeriod {
    pub conn: Conn,
    polls_left: u8,
    next_sent: Seq,
    until: Nanos,
}

impl GracePeriod {
    pub fn is_over(&mut self, hub: &Hub) -> bool {
        let order = &hub.peers[Slot::of(self.conn)].order;
        let has_sent = std::mem::replace(&mut self.next_sent, order.next_sent) != order.next_sent;
        self.polls_left = match has_sent || !order.has_credit(hub.config.credits, Lane::Data) {
            true if hub.now < self.until => GRACE,
            true => self.polls_left.min(GRACE) - 1,
            false => self.polls_left - 1,
        };
        self.polls_left == 0
    }
}

/// The queue pairs of every connection.
pub struct Pairs {
    pub rc: Option<Rc>,
    pub xrc: Option<Xrc>,
    /// Our adapter's latest refusal, and for whom.
    pub refusal: Option<(Slot, Error)>,
}

impl Pairs {
    pub fn route(&self, hub: &Hub, conn: Conn) -> Option<Connected> {
        match conn.link.kind {
            Kind::Rc => self.rc.as_ref()?.route(conn),
            Kind::XrcSend => self.xrc.as_ref()?.route(hub, conn),
            Kind::XrcReceive => None,
        }
    }

    pub fn flush(&self, hub: &mut Hub, conn: Conn) -> bool {
        self.route(hub, conn).is_none_or(|route| hub.sender(Slot::of(conn), route).flush())
    }

    fn refused(&mut self, conn: Conn, error: Error) -> Reason {
        self.refusal = Some((Slot::of(conn), error));
        Reason::Refused
    }
}

pub struct Driver<'a> {
    pub hub: &'a mut Hub,
    pub pairs: &'a mut Pairs,
    pub choice: &'a mut Choice,
    pub recovery: &'a mut Recovery,
    pub grace_periods: &'a mut Vec<GracePeriod>,
}

impl Host for Driver<'_> {
    fn signal(&mut self, conn: Conn, signal: Signal) {
        let lacks_room = matches!(signal, Signal::Close(Reason::Full | Reason::Evicted));
        if lacks_room && conn.link.kind == Kind::Rc && choice::xrc_saves(self.hub, Slot::of(conn)) {
            self.hub.tell(Slot::of(conn), wire::Record::Crowded {});
        }
        self.hub.tell(Slot::of(conn), wire::handshake(conn, signal));
    }

    fn create(&mut self, conn: Conn) -> Result<Details, Reason> {
        let made = match (conn.link.kind, &mut self.pairs.rc, &mut self.pairs.xrc) {
            (Kind::Rc, Some(rc), _) => rc.create(self.hub, conn),
            (Kind::XrcSend, _, Some(xrc)) => xrc.create(self.hub, conn),
            _ => Ok(Details::default()),
        };
        made.map_err(|error| self.pairs.refused(conn, error))
    }

    fn connect(&mut self, conn: Conn, offer: Details) -> Result<Details, Reason> {
        let made = match (conn.link.kind, &mut self.pairs.rc, &mut self.pairs.xrc) {
            (Kind::Rc, Some(rc), _) => rc.connect(self.hub, conn, offer).map(|()| [0; 5]),
            (Kind::XrcReceive, _, Some(xrc)) => xrc.accept(self.hub, conn, offer),
            _ => Ok(Details::default()),
        };
        made.map_err(|error| self.pairs.refused(conn, error))
    }

    fn open(&mut self, conn: Conn, ready: Details, in_grace_period: bool) -> Result<(), Reason> {
        let (hub, slot) = (&mut *self.hub, Slot::of(conn));
        let route = match (conn.link.kind, &mut self.pairs.xrc) {
            (Kind::XrcReceive, _) => return Ok(()),
            (Kind::XrcSend, Some(xrc)) => xrc.open(hub, conn, ready),
            _ => Ok(self.pairs.route(hub, conn)),
        };
        let route = route.map_err(|error| self.pairs.refused(conn, error))?;
        self.recovery.offer(hub, route.ok_or(Reason::Broken)?);
        let (next_sent, until) = (hub.peers[slot].order.next_sent, hub.now + LONGEST_GRACE_PERIOD);
        let grace_period = GracePeriod { conn, polls_left: FIRST_GRACE, next_sent, until };
        self.grace_periods.extend(in_grace_period.then_some(grace_period));
        Ok(())
    }

    fn stop(&mut self, conn: Conn, reason: Reason) {
        let (hub, slot) = (&mut *self.hub, Slot::of(conn));
        if matches!(hub.peers.route(slot), Route::Connected(route) if route.conn == conn) {
            hub.peers.reset_route(slot);
        }
        if reason == Reason::Broken && conn.link.kind == Kind::Rc {
            self.pairs.rc.iter_mut().for_each(|rc| rc.cut(hub, conn));
            self.recovery.on_failure(hub, slot);
        }
        self.pairs.xrc.iter_mut().for_each(|xrc| xrc.stop(hub, conn));
    }

    fn drain(&mut self, conn: Conn) -> Option<u32> {
        let is_drained = self.pairs.flush(self.hub, conn)
            && self.pairs.xrc.as_mut().is_none_or(|xrc| xrc.try_leave(self.hub, conn));
        is_drained.then(|| self.hub.peers[Slot::of(conn)].order.next_sent.0)
    }

    fn ended(&mut self, link: Link, refusals: u8) {
        let (peers, slot, refused) = (&mut self.hub.peers, Slot(link.peer), qp_type(link.kind));
        if matches!(peers.route(slot), Route::Blocked) {
            peers.reset_route(slot);
        }
        let peer = &mut peers[slot];
        if refusals > 0 {
            peer.peer_counts.rare_counts().was_refused = true;
            let other = if link.kind == Kind::Rc { Kind::XrcSend } else { Kind::Rc };
            self.choice.try_next(slot, other);
        }
        if refusals >= MAX_REFUSALS && peer.is_live() && !peer.may_use_ud() {
            let ours = self.pairs.refusal.take_if(|(other, _)| *other == slot);
            let why = ours.map_or("its adapter refused a queue pair".into(), |it| it.1.to_string());
            let why = format!(
                "no {refused} connection to it could be made: {why}; allow ud, which needs none"
            );
            peers.end(slot, State::Ending, Fault::Other(why));
        }
    }

    fn has_arrived(&mut self, conn: Conn, last: u32) -> bool {
        self.hub.peers[Slot::of(conn)].order.check_seq(Seq(last)) != order::SeqOrder::Early
    }

    fn destroy(&mut self, conn: Conn) -> bool {
        match conn.link.kind {
            Kind::Rc => self.pairs.rc.as_mut().is_none_or(|rc| rc.destroy(self.hub, conn)),
            _ => self.pairs.xrc.as_mut().is_none_or(|xrc| xrc.destroy(self.hub, conn)),
        }
    }
}
