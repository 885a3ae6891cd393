//! An endpoint's transports as one: passes each call to the one that it is for.
//!
//! A link's number holds its transport in the top bits; shared memory has zero there, and is tried
//! first.

#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use tagwire_transports::loopback::Loopback;
use tagwire_transports::shm::{self, Shm};
use tagwire_transports::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

use super::choice::{self, Choice, Route};
use super::gate::Gate;
use super::missing::Missing;
use super::network::Network;
use super::opening::Opened;
use super::pace::Pace;
use super::sockets::Sockets;
use crate::address::{Address, Part};
use crate::settings::TransportSet;
use crate::{Error, Result, Settings};

const ROUTE_SHIFT: u32 = 30;
const SHM: u32 = 0;
const LOOPBACK: u32 = 1;
const RDMA: u32 = 2;
const UDP: u32 = 3;

pub(super) struct Routes {
    shm: Option<Shm>,
    loopback: Loopback,
    network: Result<Network, Missing>,
    sockets: Sockets,
    id: u64,
    allowed: TransportSet,
    eager_limit: Option<u32>,
    wrote: bool,
}

/// Runs `$call` with the transport and the number of a link, or gives `$none` for no such link.
/// A call on the path of a small message has forms of its own for the two networks.
macro_rules! on_link {
    ($routes:ident, $link:ident, |$transport:ident| $call:expr, $none:expr) => {
        on_link!(
            $routes,
            $link,
            |$transport| $call,
            |network| {
                let $transport = &mut network.rdma;
                $call
            },
            |sockets| match &mut sockets.udp {
                Ok($transport) => $call,
                Err(_) => $none,
            }
        )
    };
    ($routes:ident, $link:ident, |$transport:ident| $call:expr,
     |$network:ident| $far:expr, |$sockets:ident| $udp:expr) => {{
        let (route, $link) = ($link.0 >> ROUTE_SHIFT, LinkId($link.0 & ((1 << ROUTE_SHIFT) - 1)));
        match (route, &mut $routes.shm, &mut $routes.loopback, &mut $routes.network) {
            (SHM, Some($transport), ..) => $call,
            (LOOPBACK, _, $transport, _) => $call,
            (RDMA, .., Ok($network)) => $far,
            _ => {
                let $sockets = &mut $routes.sockets;
                $udp
            }
        }
    }};
}

/// Runs `$call` with each transport, and folds the results.
macro_rules! on_all {
    ($routes:ident, |$transport:ident| $call:expr, $fold:expr) => {{
        let $transport = &mut $routes.loopback;
        let mut result = $call;
        if let Some($transport) = &mut $routes.shm {
            result = $fold(result, $call);
        }
        if let Ok(Network { rdma: $transport, .. }) = &mut $routes.network {
            result = $fold(result, $call);
        }
        if let Ok($transport) = &mut $routes.sockets.udp {
            result = $fold(result, $call);
        }
        result
    }};
}

impl Routes {
    /// Takes over the transports, which introduce the endpoint to its peers by `address`.
    pub fn new(opened: Opened, settings: &Settings, address: &[u8]) -> Self {
        let Opened { id, shm, loopback, rdma, udp, .. } = opened;
        let Settings { transports: allowed, eager_limit, .. } = *settings;
        let pace = if shm.is_some() { Pace::Unused } else { Pace::Used };
        let network = rdma.map(|rdma| Network::new(rdma, pace));
        let mut sockets = Sockets::new(udp);
        if shm.is_none() && network.is_err() {
            sockets.quicken(Pace::Used);
        }
        let mut routes =
            Self { shm, loopback, network, sockets, id, allowed, eager_limit, wrote: false };
        routes.set_introduction(address);
        routes
    }

    /// Whether `send_with` has sent a frame since the last call.
    #[inline]
    pub fn take_wrote(&mut self) -> bool {
        std::mem::take(&mut self.wrote)
    }

    /// The common case of `send`, which cannot panic. In any other, it returns false.
    #[inline(always)]
    pub fn send_short(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        // Another transport's link has a number that shared memory never reaches.
        self.shm.as_mut().is_some_and(
            #[inline(always)]
            |shm| shm.send_short(link, header, payload),
        )
    }

    pub fn shm(&mut self) -> Option<&mut Shm> {
        self.shm.as_mut()
    }

    /// Shared memory, if that is all that is in use, and the rest is polled often enough.
    #[inline(always)]
    pub fn only_shm(&mut self) -> Option<&mut Shm> {
        let is_alone = !self.uses_network();
        self.shm.as_mut().filter(|shm| is_alone && !shm.is_polled_seldom())
    }

    #[inline(always)]
    fn uses_network(&self) -> bool {
        self.network.as_ref().is_ok_and(|it| it.turns.is_used()) || self.sockets.turns.is_used()
    }

    /// What would announce a frame, if shared memory is all that is in use.
    pub fn ring_signs(&self, source: Option<PeerId>) -> Option<shm::RingSigns> {
        self.shm.as_ref().filter(|_| !self.uses_network())?.ring_signs(source)
    }

    pub fn network(&mut self) -> Result<&mut Network, &Missing> {
        self.network.as_mut().map_err(|missing| &*missing)
    }

    pub fn choice(&self) -> Choice<'_> {
        let rdma = self.network.as_ref().map(|network| &*network.rdma);
        let udp = self.sockets.udp.as_deref();
        Choice { id: self.id, allowed: self.allowed, shm: self.shm.as_ref(), rdma, udp }
    }

    /// Expects a peer's messages, or says for each transport why it does not reach the peer.
    pub fn admit(&mut self, peer: &Address) -> Result<()> {
        match (self.choice().route(peer), &mut self.network) {
            (None, _) => return Err(Error::Unreachable(self.choice().obstacles(peer, None))),
            (Some(Route::Rdma(_)), Ok(network)) => network.turns.quicken(Pace::Expected),
            (Some(Route::Udp), _) => self.sockets.quicken(Pace::Expected),
            (Some(_), _) => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn poll_sockets(&mut self, sink: &mut impl Sink) -> bool {
        let none = Missing::Absent(String::new());
        let rdma = self.network.as_ref().map(|network| &*network.rdma);
        let better = Choice {
            id: self.id,
            allowed: self.allowed,
            shm: self.shm.as_ref(),
            rdma,
            udp: Err(&none),
        };
        self.sockets
            .poll(sink, |peer| peer.part(Part::Udp).is_some() && better.route(peer).is_none())
    }
}

impl Transport for Routes {
    fn set_introduction(&mut self, address: &[u8]) {
        on_all!(self, |transport| transport.set_introduction(address), |(), ()| ());
    }

    /// Takes a whole address, which was admitted or came through a gate. If it is of no use even
    /// so, the last transport that is tried reports the peer lost.
    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let address = Address::parse(address).expect("the directory checked it");
        let part = |part| address.part(part).unwrap_or_default();
        let best = self.choice().route(&address);
        let (route, link) = match (best, &mut self.shm, &mut self.network) {
            (Some(Route::Udp), ..) => {
                (UDP, self.sockets.connect(peer, part(Part::Udp)).expect("it is the route"))
            }
            (None | Some(Route::Rdma(_)), _, Ok(network)) => {
                (RDMA, network.connect(peer, part(Part::Rdma)))
            }
            (None | Some(Route::Shm { .. }), Some(shm), _) => {
                (SHM, shm.connect(peer, part(Part::Shm)))
            }
            _ => (LOOPBACK, self.loopback.connect(peer, &[])),
        };
        let eager_limit = self.eager_limit.unwrap_or(link.eager_limit);
        Link { id: LinkId(route << ROUTE_SHIFT | link.id.0), eager_limit, ..link }
    }

    #[inline]
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let sent = on_link!(
            self,
            link,
            |it| it.send_with(link, lane, want, fill),
            |network| network.send_with(link, lane, want, fill),
            |sockets| sockets.send_with(link, lane, want, fill)
        );
        self.wrote |= sent;
        sent
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        on_link!(
            self,
            link,
            |it| it.send(link, header, payload),
            |network| network.send(link, header.kind, header.word, header.bits, payload),
            |sockets| sockets.send(link, header.kind, header.word, header.bits, payload)
        )
    }

    fn prefers_frames(&mut self, link: LinkId, data: *const u8, len: usize, awaited: bool) -> bool {
        let is_free = self.eager_limit.is_none();
        is_free && self.shm.as_mut().is_some_and(|shm| shm.prefers_frames(link, data, len, awaited))
    }

    fn is_congested(&mut self, link: LinkId) -> bool {
        on_link!(self, link, |transport| transport.is_congested(link), false)
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        // SAFETY: the caller's promise is passed on.
        unsafe { on_link!(self, link, |transport| transport.expose(link, data, len), None) }
    }

    fn retract(&mut self, link: LinkId, handle: Handle) {
        on_link!(self, link, |transport| transport.retract(link, handle), ());
    }

    unsafe fn fetch(
        &mut self,
        link: LinkId,
        from: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        // SAFETY: the caller's promise is passed on.
        unsafe { on_link!(self, link, |it| it.fetch(link, from, into, len, token), false) }
    }

    fn fetches_in_process(&mut self, link: LinkId) -> bool {
        on_link!(self, link, |it| it.fetches_in_process(link), false)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = self.loopback.poll(sink);
        if let Some(shm) = &mut self.shm {
            // To have written here it is on this host, where nothing comes before shared memory.
            let admits = |peer: &Address| peer.part(Part::Shm).is_some();
            worked |= shm.poll(&mut Gate { sink, admits });
            // A pace is counted in polls, which would then keep a first message waiting for long.
            if shm.is_polled_seldom() {
                self.network.iter_mut().for_each(|it| it.turns.poll_next());
                self.sockets.turns.poll_next();
            }
        }
        if let Ok(network) = &mut self.network
            && network.turns.is_due()
        {
            let (id, shm) = (self.id, self.shm.as_ref());
            worked |= network.poll(sink, |peer| {
                peer.part(Part::Rdma).is_some() && choice::within_host(id, shm, peer).is_none()
            });
        }
        if self.sockets.turns.is_due() {
            worked |= self.poll_sockets(sink);
        }
        worked
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let shm = self.shm.iter().flat_map(Transport::descriptors);
        let rdma = self.network.iter().flat_map(|network| network.rdma.descriptors());
        shm.chain(rdma).chain(self.sockets.udp.iter().flat_map(|udp| udp.descriptors())).collect()
    }

    fn arm(&mut self) -> Duration {
        self.network.iter_mut().for_each(|it| it.turns.poll_next());
        self.sockets.poll_next();
        on_all!(self, |transport| transport.arm(), Duration::min)
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        on_link!(self, link, |transport| transport.disconnect(link, fault), ());
    }

    fn finish(&mut self) -> bool {
        on_all!(self, |transport| transport.finish(), |a, b| a & b)
    }

    fn shut_down(&mut self) {
        on_all!(self, |transport| transport.shut_down(), |(), ()| ());
    }
}
