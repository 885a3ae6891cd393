//! One port of the RDMA transport: RC, XRC and UD, with one of them chosen for each peer.
//!
//! A frame goes out through `sending` and `hub`, which takes a credit from `order` and hands it to
//! `ud` or `connected`. It comes in through `polling`, `arrivals` and `hub` again. The commonest
//! frames need only `sending`, `polling` and `in_order`. All else is in `slow_path`:
//! `connections` opens and closes routes with `rc` and `xrc`, `exposures` and `reads` move buffers
//! by RDMA read, `zero_copy` by zero-copy receive on UD, and `transfers` chooses
//! between the two. `docs/rdma.md` describes the protocols.

pub(crate) mod address;
mod arrivals;
mod bonding;
mod closing;
mod config;
mod connected;
mod connections;
mod exposures;
mod hub;
mod in_order;
mod inbox;
mod keepalive;
mod loans;
pub(crate) mod nic;
mod nodes;
mod open;
mod order;
mod outbox;
mod peer;
mod polling;
mod rc;
mod reads;
mod sending;
mod short;
mod silence;
mod sleep;
mod slow_path;
mod stall;
mod stats;
#[cfg(test)]
mod tests;
mod transfers;
mod ud;
pub(crate) mod wire;
mod xrc;
mod zero_copy;

use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use address::Unreachable;
pub use config::{Config, OpenError, Pools, QpType, QpTypes};
pub use open::lacks;
pub(crate) use polling::COMPLETIONS_PER_POLL;
pub use stats::{ConnectionStats, Counts, PeerStats};

use self::address::Address;
use self::arrivals::Arrivals;
use self::closing::Closing;
use self::hub::Hub;
use self::inbox::Inbox;
use self::peer::{Slot, State};
use self::slow_path::SlowPath;
use crate::rdma::device::Device;
use crate::rdma::pins::{PinCache, PinStats, Span};
use crate::{Fault, Framing, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

/// The largest message that is sent without a rendezvous, on a connection and on UD.
const EAGER_LIMITS: (u32, u32) = (16 << 10, 32 << 10);

/// An endpoint's transport over one RDMA port. Dropping it shuts it down.
pub struct Port {
    hub: Hub,
    inbox: Inbox,
    arrivals: Arrivals,
    slow_path: SlowPath,
    /// `None` once it is shut down.
    closing: Option<Closing>,
    address: [u8; Address::LEN],
    /// What follows a `Hello`.
    greeting: Vec<u8>,
    unusable: Vec<(QpType, String)>,
}

impl Port {
    /// Makes the fixed queues and buffers. Connections are made as traffic calls for them.
    pub fn open(
        device: Box<dyn Device>,
        pins: Box<dyn PinCache>,
        config: Config,
    ) -> Result<Self, OpenError> {
        let open::Opened { hub, inbox, slow_path, unusable } = open::open(device, pins, config)?;
        let address = hub.local.to_bytes();
        let arrivals = Arrivals::default();
        let (closing, greeting) = (Some(Closing::default()), address.to_vec());
        Ok(Self { hub, inbox, arrivals, slow_path, closing, address, greeting, unusable })
    }

    /// Sets what `shut_down` does while it waits for the device to send its goodbyes. By default it
    /// yields. A simulated fabric moves only when told to, so there this has to step it.
    pub fn set_pause(&mut self, pause: impl FnMut() + Send + 'static) {
        if let Some(closing) = &mut self.closing {
            closing.pause = Box::new(pause);
        }
    }

    /// Ends the transport as a kill would: the device is dropped, and no peer is told.
    pub fn abort(mut self) {
        self.closing = None;
    }

    /// This transport's part of the endpoint's address: 48 bytes.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The best QP type that both sides have, or why there is none. The peer finds the same.
    pub fn reach(&self, address: &[u8]) -> Result<QpType, Unreachable> {
        self.hub.local.meet(address).map(|(qp_type, _)| qp_type)
    }

    /// The device and port, for messages.
    pub fn device_name(&self) -> &str {
        self.hub.nic.device.name()
    }

    /// Whether the device is on the direct mlx5 path.
    pub fn is_direct(&self) -> bool {
        self.hub.nic.device.direct().is_some()
    }

    /// Why queue pairs of this type carry no messages here; `None` if it may.
    pub fn unusable(&self, qp_type: QpType) -> Option<&str> {
        self.unusable.iter().find(|(other, _)| *other == qp_type).map(|(_, why)| why.as_str())
    }

    /// The device's clock.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.hub.nic.now())
    }

    /// When, on the device's clock, a poll next has work even if no packet comes.
    pub fn deadline(&self) -> Duration {
        let timers = self.hub.ud.reliable.deadline().min(self.slow_path.deadline(&self.hub));
        Duration::from_nanos(if self.slow_path.is_busy(&self.hub) { 0 } else { timers })
    }

    /// Each peer that this endpoint has dealt with.
    pub fn peer_stats(&self) -> impl Iterator<Item = PeerStats> {
        self.hub.peers.slots().map(|slot| {
            PeerStats::new(
                &self.hub.peers[slot],
                self.hub.peers.route(slot),
                self.hub.ud.reliable.counts(slot.channel()),
            )
        })
    }

    /// The sum over all peers, and the packets that belong to none.
    pub fn total_stats(&self) -> Counts {
        let Arrivals { foreign, malformed, .. } = self.arrivals;
        let strays = Counts { foreign, malformed, ..Counts::default() };
        self.peer_stats().fold(strays, |sum, peer| sum + peer.counts)
    }

    /// Connections, queue pairs and pinned memory.
    pub fn connection_stats(&self) -> ConnectionStats {
        let (nic, cache) = (&self.hub.nic, self.slow_path.connections.cache.stats());
        ConnectionStats {
            connections: if self.closing.is_some() { cache.connections } else { 0 },
            peak_connections: cache.peak,
            max_connections: cache.cap,
            promotions: cache.promotions,
            evictions: cache.evictions,
            queue_pairs: nic.queue_pairs,
            peak_queue_pairs: nic.peak_queue_pairs,
            pinned_bytes: nic.pinned_bytes() as u64,
        }
    }

    /// The pin cache's counts.
    pub fn pin_stats(&self) -> PinStats {
        self.hub.nic.pins.stats()
    }
}

impl Transport for Port {
    fn set_introduction(&mut self, address: &[u8]) {
        self.greeting = [&self.address, address].concat();
    }

    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let hub = &mut self.hub;
        let slot = hub.call(peer, address, &self.greeting, self.slow_path.failure.as_deref());
        self.slow_path.connections.cache.add_peer(slot.0);
        let on_ud = hub.peers[slot].qp_type == Some(QpType::Ud);
        let eager_limit = if on_ud { EAGER_LIMITS.1 } else { EAGER_LIMITS.0 };
        Link { id: LinkId(slot.0), eager_limit, arrival: None }
    }

    #[inline(always)]
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let sent = self.hub.send(Slot(link.0), lane, want, fill);
        if sent {
            self.slow_path.connections.count_sent(&mut self.hub, Slot(link.0), 1);
        }
        sent
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        self.send_payload(link, header.label(), header.bits, payload)
    }

    #[inline(always)]
    fn send_pieces(
        &mut self,
        link: LinkId,
        len: usize,
        fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool {
        self.send_datagrams(link, len, fill)
    }

    #[inline(always)]
    fn begin_burst(&mut self, _: LinkId) {
        self.hub.outbox.begin_chain();
    }

    #[inline(always)]
    fn end_burst(&mut self, _: LinkId) {
        self.hub.outbox.end_chain(&mut self.hub.nic);
    }

    #[inline]
    fn may_lend(&self, link: LinkId, data: &[u8]) -> bool {
        self.slow_path.loans.route_for(&self.hub, Slot(link.0), data).is_some()
    }

    unsafe fn lend(
        &mut self,
        link: LinkId,
        framing: Framing,
        data: &[u8],
        token: u32,
    ) -> Option<usize> {
        let (hub, slot) = (&mut self.hub, Slot(link.0));
        // SAFETY: the caller's promise is passed on.
        let frames = unsafe { self.slow_path.loans.lend(hub, (slot, token), framing, data) }?;
        self.slow_path.connections.count_sent(hub, slot, frames as u16);
        Some(frames)
    }

    fn is_congested(&mut self, link: LinkId) -> bool {
        let Hub { peers, ud, outbox, .. } = &self.hub;
        peers[Slot(link.0)].is_on_ud() && !ud.has_slot(outbox, Lane::Data)
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        let data = Span::new(data, len);
        self.hub.pace.hasten();
        // SAFETY: the caller's promise is passed on.
        unsafe { transfers::expose(&mut self.hub, &mut self.slow_path, Slot(link.0), data) }
    }

    fn retract(&mut self, link: LinkId, handle: Handle) {
        self.hub.pace.hasten();
        transfers::retract(&mut self.hub, &mut self.slow_path, Slot(link.0), handle);
    }

    unsafe fn fetch(
        &mut self,
        link: LinkId,
        from: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        let (from, into) = ((Slot(link.0), from), Span::new(into, len));
        self.hub.pace.hasten();
        // SAFETY: the caller's promise is passed on.
        unsafe { transfers::fetch(&mut self.hub, &mut self.slow_path, from, into, token) }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.take_completions(sink) | self.count_poll(sink)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.hub.nic.device.descriptors()
    }

    fn arm(&mut self) -> Duration {
        let arm = |closing| sleep::arm(&mut self.hub, &mut self.slow_path, closing);
        self.closing.as_ref().map_or(Duration::MAX, arm)
    }

    fn undelivered_at(&mut self, link: LinkId) -> Option<Duration> {
        let waits = !self.has_delivered(link) && self.hub.peers[Slot(link.0)].is_live();
        waits.then(|| Duration::from_nanos(self.hub.nic.now()))
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        self.hub.peers.end(Slot(link.0), State::Deaf, fault);
        self.slow_path.settle(&mut self.hub);
    }

    fn limit_patience(&mut self) {
        silence::limit_patience(&mut self.hub);
        self.hub.pace.hasten();
    }

    fn finish(&mut self) -> bool {
        self.slow_path.settle(&mut self.hub);

        self.closing
            .as_mut()
            .is_none_or(|closing| closing.finish(&mut self.hub, &self.slow_path.connections))
    }

    fn shut_down(&mut self) {
        if let Some(closing) = self.closing.take().filter(Closing::is_ours) {
            closing.shut_down(&mut self.hub, &mut self.inbox, &mut self.slow_path);
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.shut_down();
    }
}
