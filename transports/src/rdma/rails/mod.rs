//! Multi-rail: an endpoint's RDMA ports as one transport.
//!
//! Each port is an [`Port`] of its own. `address` finds the pairs of ports that may reach a peer.
//! A peer with one such pair is that port's alone: its calls pass straight through, and nothing is
//! kept for it here. Any other has a `bond`, whose `stream` of frames takes one of its `paths` at a
//! time and whose large buffers go in `stripes` over all. `docs/rdma.md` describes the protocol.

mod address;
mod bond;
mod bonds;
mod open;
mod paths;
mod polling;
mod port_sink;
mod record;
mod run;
mod sending;
mod stats;
mod stream;
mod stripes;
#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use self::address::{Introduction, Ports};
use self::bonds::Bonds;
pub use self::open::{PortParts, share};
use crate::rdma::multicast::{Groups, Multicast};
use crate::rdma::pace::Pace;
use crate::rdma::pins::{Access, Span};
use crate::rdma::port::{Config, OpenError, Port, QpType, Unreachable};
use crate::reliable::{Nanos, silence};
use crate::{Fault, Framing, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

/// The most ports that an endpoint uses.
pub const MAX_PORTS: usize = 4;

/// Marks the peers and tokens that a port has from a bond, not from the user.
const BONDED: u32 = 1 << 31;
/// What a bond's link has in the place of a port.
const BOND: usize = MAX_PORTS;

const _: () = assert!(BOND < LinkId::PORTS);

/// One path of one bond, which is a peer to its port.
#[derive(Clone, Copy)]
struct PathId {
    bond: u32,
    path: usize,
}

impl PathId {
    fn name(self) -> PeerId {
        PeerId(BONDED | self.bond << 4 | self.path as u32)
    }

    #[inline(always)]
    fn of(PeerId(name): PeerId) -> Option<Self> {
        (name & BONDED != 0)
            .then_some(Self { bond: (name & !BONDED) >> 4, path: name as usize & 15 })
    }
}

/// An endpoint's transport over its RDMA ports. Dropping it shuts it down.
pub struct Rdma {
    /// Why other ports of the host are not among these, as its opener notes for reports.
    pub left_out: Vec<String>,
    ports: Vec<Port>,
    name: String,
    ours: Ports,
    address: Vec<u8>,
    bonds: Bonds,
    /// How long untried paths are waited for, once those that worked are lost.
    grace: Nanos,
    multicast: Multicast,
    /// Until when every poll goes to every port.
    attentive_until: Nanos,
}

impl Rdma {
    /// Opens from one to [`MAX_PORTS`] ports, the preferred one first. They divide
    /// [`Config::max_connections`]. An error gives the index of the port at fault.
    pub fn open(ports: Vec<PortParts>, config: &Config) -> Result<Self, (usize, OpenError)> {
        let ports = open::open(ports, config)?;
        let name = ports.iter().map(Port::device_name).collect::<Vec<_>>().join(",");
        let ours = Ports(ports.iter().map(Port::local).collect());
        let grace = silence::patience(config.peer_timeout) / 8;
        let (address, multicast) = (ours.to_bytes(), Multicast::new(config));
        Ok(Self {
            left_out: Vec::new(),
            ports,
            name,
            ours,
            address,
            bonds: Bonds::new(Pace::new(config.polls_may_be_rare)),
            grace,
            multicast,
            attentive_until: 0,
        })
    }

    /// Ends the transport as a kill would: the devices are dropped, and no peer is told.
    pub fn abort(mut self) {
        self.multicast.forget();
        self.ports.drain(..).for_each(Port::abort);
    }

    /// This transport's part of the endpoint's address: 48 bytes for one port, up to 131 for four.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The best QP type between the preferred pair of ports, or why no pair has one. The peer finds
    /// the same.
    pub fn reach(&self, address: &[u8]) -> Result<QpType, Unreachable> {
        Ok(self.ours.meet(&Ports::parse(address).ok_or(Unreachable::Malformed)?)?.0)
    }

    /// Has each port's cache hold a buffer for sending and for receiving, if its budget allows.
    pub fn register(&mut self, buffer: &[u8]) {
        let span = Span::new(buffer.as_ptr(), buffer.len());
        for port in self.ports.iter_mut().filter(|port| span.len <= port.pin_budget() / 2) {
            // A buffer that is refused now is tried again when it is used, like any other.
            let pins = [Access::RemoteRead, Access::LocalWrite].map(|it| port.nic().pin(span, it));
            port.nic().unpin(pins.into_iter().flatten());
        }
    }

    /// Each port, for its state and counts.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// The ports' names, with commas between them.
    pub fn device_name(&self) -> &str {
        &self.name
    }

    /// Why queue pairs of this type carry no messages on any port; `None` if it may on one.
    pub fn unusable(&self, qp_type: QpType) -> Option<&str> {
        self.ports.iter().map(|port| port.unusable(qp_type)).reduce(|a, b| b.and(a))?
    }

    /// When, on the first device's clock, a poll next has work even if no packet comes. It is of
    /// use only where the devices share a clock, as simulated ones do.
    pub fn deadline(&self) -> Duration {
        let own = Duration::from_nanos(self.bonds.deadline().min(self.multicast.deadline()));
        self.ports.iter().map(Port::deadline).fold(own, Duration::min)
    }

    /// The multicast groups, which use the first port.
    pub fn groups(&mut self) -> Groups<'_> {
        self.bonds.pace.hasten();
        self.multicast.on(self.ports[0].nic())
    }
}

impl Transport for Rdma {
    fn set_introduction(&mut self, endpoint: &[u8]) {
        for (port, rdma) in (0..).zip(&mut self.ports) {
            rdma.set_introduction(
                &Introduction { port, ports: &self.address, endpoint }.to_bytes(),
            );
        }
    }

    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        self.bonds.pace.hasten();
        let met = Ports::parse(address).and_then(|it| Some((self.ours.meet(&it).ok()?.1, it)));
        // The first port reports a peer that none reaches.
        let Some((pairs, theirs)) = met else {
            let first = address
                .get(..self.ports[0].address().len())
                .filter(|_| Ports::parse(address).is_some());
            return self.ports[0].connect(peer, first.unwrap_or_default());
        };
        if let [only] = pairs[..] {
            let address = theirs.0[usize::from(only.remote)].to_bytes();
            let link = self.ports[usize::from(only.local)].connect(peer, &address);
            return Link { id: link.id.with_port(only.local.into()), ..link };
        }
        let known = self.bonds.find(theirs.id());
        let number = known.unwrap_or_else(|| self.bonds.add(theirs.id(), peer, address, &pairs));
        self.bonds.pump(&mut self.ports, number);
        let eager_limit = self.bonds.table[number as usize].eager_limit;
        Link { id: LinkId(number).with_port(BOND), eager_limit, arrival: None }
    }

    #[inline]
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let (port, link) = link.split_port();
        self.bonds.note_use(port % BOND);
        match self.ports.get_mut(port) {
            Some(port) => port.send_with(link, lane, want, fill),
            None => self.bonds.send(&mut self.ports, link.0, |port, link, keep| {
                port.send_with(link, lane, want, |room| {
                    let (header, used) = fill(room);
                    keep(header, &room[..used]);
                    (header, used)
                })
            }),
        }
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
        mut fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool {
        let (port, link) = link.split_port();
        self.bonds.note_use(port % BOND);
        match self.ports.get_mut(port) {
            Some(port) => port.send_pieces(link, len, fill),
            None => self.bonds.send(&mut self.ports, link.0, |port, link, keep| {
                port.send_pieces(link, len, |room| {
                    let header = fill(room);
                    keep(header, room);
                    header
                })
            }),
        }
    }

    fn begin_burst(&mut self, link: LinkId) {
        self.ports.iter_mut().for_each(|port| port.begin_burst(link));
    }

    fn end_burst(&mut self, link: LinkId) {
        self.ports.iter_mut().for_each(|port| port.end_burst(link));
    }

    /// A bond has to keep a copy of each frame, so it gains nothing by a loan.
    #[inline]
    fn may_lend(&self, link: LinkId, data: &[u8]) -> bool {
        let (port, link) = link.split_port();
        self.ports.get(port).is_some_and(|port| port.may_lend(link, data))
    }

    unsafe fn lend(
        &mut self,
        link: LinkId,
        framing: Framing,
        data: &[u8],
        token: u32,
    ) -> Option<usize> {
        let (port, link) = link.split_port();
        self.bonds.note_use(port % BOND);
        // SAFETY: the caller's promise is passed on.
        unsafe { self.ports.get_mut(port)?.lend(link, framing, data, token) }
    }

    fn is_congested(&mut self, link: LinkId) -> bool {
        // Ports share no room, so with several, one that is full says nothing of the others.
        self.ports.len() == 1 && link.split_port().0 == 0 && self.ports[0].is_congested(link)
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        let (port, link) = link.split_port();
        self.bonds.note_use(port % BOND);
        if let Some(port) = self.ports.get_mut(port) {
            // SAFETY: the caller's promise is passed on.
            return unsafe { port.expose(link, data, len) };
        }
        let Bonds { table, shared, .. } = &mut self.bonds;
        let (bond, data) = (&mut table[link.0 as usize], Span::new(data, len));
        // SAFETY: the caller's promise is passed on.
        let handle = unsafe { bond.expose(&mut self.ports, &mut shared.buffer_pool, data) }?;
        self.bonds.pump(&mut self.ports, link.0);
        Some(handle)
    }

    fn retract(&mut self, link: LinkId, handle: Handle) {
        let (port, link) = link.split_port();
        match self.ports.get_mut(port) {
            Some(port) => port.retract(link, handle),
            None => self.bonds.table[link.0 as usize].exposures.retract(&mut self.ports, handle),
        }
    }

    unsafe fn fetch(
        &mut self,
        link: LinkId,
        from: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        let (port, link) = link.split_port();
        self.bonds.note_use(port % BOND);
        if let Some(port) = self.ports.get_mut(port) {
            // SAFETY: the caller's promise is passed on.
            return token & BONDED == 0 && unsafe { port.fetch(link, from, into, len, token) };
        }
        let bond = &mut self.bonds.table[link.0 as usize];
        if !bond.is_live() {
            return false;
        }
        // SAFETY: the sink hears of the token only once it is in `ended`.
        unsafe { bond.fetches.add(from, Span::new(into, len), token) };
        self.bonds.pump(&mut self.ports, link.0);
        true
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.poll_ports(sink)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ports.iter().flat_map(Transport::descriptors).collect()
    }

    fn arm(&mut self) -> Duration {
        self.groups().arm();
        let due = self.bonds.deadline().min(self.multicast.deadline());
        let own = Duration::from_nanos(due.saturating_sub(self.ports[0].nic().now()));
        self.ports.iter_mut().map(Transport::arm).fold(own, Duration::min)
    }

    fn undelivered_at(&mut self, link: LinkId) -> Option<Duration> {
        let (port, link) = link.split_port();
        if let Some(port) = self.ports.get_mut(port) {
            return port.undelivered_at(link);
        }
        let waits = !self.bonds.table[link.0 as usize].has_delivered(&mut self.ports);
        waits.then(|| Duration::from_nanos(self.ports[0].nic().now()))
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        let (port, link) = link.split_port();
        self.bonds.pace.hasten();
        if let Some(port) = self.ports.get_mut(port) {
            return port.disconnect(link, fault);
        }
        self.bonds.table[link.0 as usize].end(fault, true);
        self.bonds.pump(&mut self.ports, link.0);
    }

    fn limit_patience(&mut self) {
        self.ports.iter_mut().for_each(Transport::limit_patience);
        self.grace = self.grace.min(self.ports[0].patience() / 8);
    }

    /// No port says that it is leaving before every stream has arrived, since the peer takes the
    /// end of one path for the end of all.
    fn finish(&mut self) -> bool {
        self.groups().finish() & self.bonds.have_delivered(&mut self.ports)
            && self.ports.iter_mut().fold(true, |all, port| port.finish() & all)
    }

    fn shut_down(&mut self) {
        if self.multicast.is_open() {
            self.groups().close();
        }
        self.ports.iter_mut().for_each(Transport::shut_down);
    }
}

impl Drop for Rdma {
    fn drop(&mut self) {
        self.shut_down();
    }
}
