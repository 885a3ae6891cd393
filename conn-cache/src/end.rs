//! One end of one connection, from the wish for it to the destruction of its queue pairs.
//!
//! Signals are only noted as they come, and `step` acts on what is known. So a repeat changes
//! nothing, and signals that cross need no rule of their own. However far the opening got, each
//! end sends one `Drained`, and destroys nothing before it has the other's. That is how a pin at
//! one end holds both: the target of an RDMA read need not know of it.

use crate::slots::{SlotId, Use};
use crate::{Conn, Details, Host, PeerInfo, Reason, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    /// It has not asked for a slot. A follower does so only once the leader has offered.
    New,
    Requested,
    Queued,
    Admitted,
    Offered,
    /// It takes packets; the other end may not yet.
    Ready,
    Open,
    /// It posts nothing more, and waits for its completions.
    Draining,
    /// It waits for the other end's.
    Drained,
    /// The handshake is over, and the next generation may begin. It waits for the last frames.
    Settling,
    Destroying,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// This side closes it, and has yet to say so.
    Untold(Reason),
    /// Both sides know, or will.
    Known(Reason),
    PeerLost,
}

#[derive(Clone, Debug, Hash)]
pub struct End {
    pub stage: Stage,
    pub peer_info: PeerInfo,
    /// The slot, and how it is counted there once it is held.
    pub slot: Option<(SlotId, Option<Use>)>,
    pub is_wanted: bool,
    pub in_grace_period: bool,
    pub pins: u32,
    pub cause: Option<Cause>,
    offer: Option<Details>,
    ready: Option<Details>,
    last: Option<u32>,
}

impl End {
    pub fn new(peer_info: PeerInfo) -> Self {
        let (slot, is_wanted, in_grace_period, pins, cause, offer, ready, last) =
            Default::default();
        Self {
            stage: Stage::New,
            peer_info,
            slot,
            is_wanted,
            in_grace_period,
            pins,
            cause,
            offer,
            ready,
            last,
        }
    }

    pub fn note(&mut self, signal: Signal) {
        match signal {
            Signal::Request => {}
            Signal::Offer(offer) => _ = self.offer.get_or_insert(offer),
            Signal::Ready(ready) => _ = self.ready.get_or_insert(ready),
            Signal::Close(reason) => _ = self.cause.get_or_insert(Cause::Known(reason)),
            Signal::Drained(last) => _ = self.last.get_or_insert(last),
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.cause.map(|cause| match cause {
            Cause::Untold(reason) | Cause::Known(reason) => reason,
            Cause::PeerLost => Reason::Broken,
        })
    }

    /// Whether it is being closed without regard to pins.
    pub fn is_cut_short(&self) -> bool {
        self.reason().is_some_and(|reason| reason != Reason::Evicted)
    }

    pub fn needs_slot(&self) -> bool {
        let may_ask = self.peer_info.leads || self.offer.is_some();
        self.stage < Stage::Queued && may_ask && self.cause.is_none()
    }

    /// Whether both ends have sent their last signal.
    pub fn is_concluded(&self) -> bool {
        self.stage >= Stage::Drained && self.last.is_some()
    }

    /// Whether it waits for something that only asking the host will show.
    pub fn needs_polling(&self) -> bool {
        matches!(self.stage, Stage::Draining | Stage::Settling | Stage::Destroying)
    }

    pub fn usage(&self) -> Use {
        match self.stage {
            Stage::Open if self.pins == 0 && !self.in_grace_period => Use::Idle,
            stage if stage <= Stage::Open => Use::Busy,
            _ => Use::Closing,
        }
    }

    /// Goes one stage on if it can, or gives the reason why the host would not.
    pub fn step(&mut self, conn: Conn, host: &mut impl Host) -> Result<(), Reason> {
        if let Some(Cause::Untold(reason)) = self.cause {
            host.signal(conn, Signal::Close(reason));
            self.cause = Some(Cause::Known(reason));
        }
        if let Some(reason) = self.must_stop() {
            host.stop(conn, reason);
            self.stage = Stage::Draining;
            return Ok(());
        }
        self.stage = match (self.stage, self.offer, self.ready, self.last) {
            (Stage::Draining | Stage::Drained | Stage::Settling, ..)
                if self.cause == Some(Cause::PeerLost) =>
            {
                Stage::Destroying
            }
            (Stage::New, ..) => {
                host.signal(conn, Signal::Request);
                Stage::Requested
            }
            (Stage::Admitted, ..) => {
                let offer = host.create(conn)?;
                host.signal(conn, Signal::Offer(offer));
                Stage::Offered
            }
            (Stage::Offered, Some(offer), ..) => {
                let ready = host.connect(conn, offer)?;
                host.signal(conn, Signal::Ready(ready));
                Stage::Ready
            }
            (Stage::Ready, _, Some(ready), _) => {
                let in_grace_period = self.is_wanted && self.peer_info.needed;
                host.open(conn, ready, in_grace_period)?;
                self.in_grace_period = in_grace_period;
                Stage::Open
            }
            (Stage::Draining, ..) => {
                let Some(last) = host.drain(conn) else { return Ok(()) };
                host.signal(conn, Signal::Drained(last));
                Stage::Drained
            }
            (Stage::Drained, .., Some(_)) => Stage::Settling,
            (Stage::Settling, .., Some(last)) if host.has_arrived(conn, last) => Stage::Destroying,
            (Stage::Destroying, ..) if host.destroy(conn) => Stage::Gone,
            (stage, ..) => stage,
        };
        Ok(())
    }

    fn must_stop(&self) -> Option<Reason> {
        // An eviction can come right behind `Ready`, and the connection still gets its grace
        // period.
        let may_go_on = match self.stage {
            Stage::Ready => self.ready.is_some() && !self.is_cut_short(),
            Stage::Open => self.usage() == Use::Busy && !self.is_cut_short(),
            stage => stage > Stage::Open,
        };
        self.reason().filter(|_| !may_go_on)
    }
}
