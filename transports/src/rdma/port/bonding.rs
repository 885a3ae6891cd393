//! What multi-rail [`Rdma`](crate::rdma::Rdma) needs of one port, beyond
//! [`Transport`](crate::Transport).

use super::address::Address;
use super::nic::Nic;
use super::peer::{Slot, State};
use super::wire::Record;
use super::{Port, QpType, silence};
use crate::reliable::{Nanos, Seq};
use crate::{Fault, Header, LinkId, PeerId};

impl Port {
    pub(crate) fn local(&self) -> Address {
        self.hub.local
    }

    pub(crate) fn nic(&mut self) -> &mut Nic {
        &mut self.hub.nic
    }

    /// Whether the port has its link and the device works, as far as the events so far tell.
    pub fn is_up(&self) -> bool {
        !self.slow_path.link_is_down && self.slow_path.failure.is_none()
    }

    /// The port's nominal speed in megabits a second; zero if it does not tell.
    pub fn megabits(&self) -> u32 {
        self.hub.nic.device.limits().megabits
    }

    /// The most connections that it may have: none, if only UD may carry messages.
    pub fn max_connections(&self) -> u32 {
        let config = &self.hub.config;
        if config.qp_types == QpType::Ud.into() { 0 } else { config.max_connections }
    }

    /// The most bytes of user buffers that it keeps pinned.
    pub fn pin_budget(&self) -> usize {
        self.hub.nic.pins.budget()
    }

    /// The number that a link's next frame will have.
    #[inline]
    pub(crate) fn next_sent(&self, link: LinkId) -> Seq {
        self.hub.peers[Slot(link.0)].order.next_sent
    }

    /// The peer's sink is known to have had all frames before this one.
    #[inline]
    pub(crate) fn drained(&self, link: LinkId) -> Seq {
        self.hub.peers[Slot(link.0)].order.credited
    }

    /// Whether every frame has reached a live peer's host. If not, asks for confirmation.
    pub(crate) fn has_delivered(&mut self, link: LinkId) -> bool {
        let (hub, slot) = (&mut self.hub, Slot(link.0));
        self.slow_path.settle(hub);
        hub.peers[slot].is_live()
            && super::closing::has_delivered(hub, &self.slow_path.connections, slot)
    }

    /// Has the peer's sink take a header of the kind [`Header::RAILS`], with no payload. It goes
    /// by UD, so it takes no credit or connection, and has no place in the order of frames.
    pub(crate) fn tell_aside(&mut self, link: LinkId, Header { word, bits, .. }: Header) {
        self.hub.tell(Slot(link.0), Record::Aside { word, bits });
        self.hub.flush_now();
    }

    /// Whether a connection with the peer is opening or closing.
    pub(crate) fn is_connecting(&self, link: LinkId) -> bool {
        let cache = &self.slow_path.connections.cache;
        cache.connections(link.0).any(|conn| !cache.may_pin(conn))
    }

    pub(crate) fn patience(&self) -> Nanos {
        self.hub.patience()
    }

    /// Whether the device is of no further use.
    pub(crate) fn has_failed(&self) -> bool {
        self.slow_path.failure.is_some()
    }

    /// Whether the peer has left probes unanswered for seconds.
    pub(crate) fn is_unanswered(&self, link: LinkId) -> bool {
        self.hub.ud.reliable.is_unanswered(Slot(link.0).channel())
    }

    /// Asks again for the peer's address, if that has had no answer.
    pub(crate) fn look_up(&mut self, link: LinkId) {
        if self.hub.peers[Slot(link.0)].is_live() {
            silence::look_up(&mut self.hub, Slot(link.0));
            self.hub.pace.hasten();
        }
    }

    /// Whether any peer waits for a connection slot.
    pub(crate) fn has_waiters(&self) -> bool {
        self.slow_path.connections.cache.has_waiters()
    }

    /// Lets `finish` end without these peers having their frames.
    pub(crate) fn excuse(&mut self, peers: fn(PeerId) -> bool) {
        self.closing.iter_mut().for_each(|closing| closing.excused = peers);
    }

    /// Ends the fetches from a live peer as incomplete, without its help.
    pub(crate) fn fail_fetches(&mut self, link: LinkId) {
        let (hub, slot) = (&mut self.hub, Slot(link.0));
        self.slow_path.connections.break_off(hub, slot);
        self.slow_path.reads.give_up(hub, slot);
        self.slow_path.zero_copy_receiver.give_up(slot);
    }

    /// As `disconnect`, but frames that have arrived are still delivered.
    pub(crate) fn abandon(&mut self, link: LinkId, fault: Fault) {
        self.hub.peers.end(Slot(link.0), State::Ending, fault);
        self.slow_path.settle(&mut self.hub);
    }
}
