//! An endpoint's transports as one: opens them, and passes each call to the one that it is for.
//!
//! A link's number holds its transport in the top bits; shared memory has zero there, and is tried
//! first.

#[cfg(test)]
mod tests;

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::sync::Once;
use std::time::Duration;

use tagwire_transports::loopback::Loopback;
use tagwire_transports::rails::Rails;
use tagwire_transports::shm::{self, Shm};
use tagwire_transports::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

use super::adapter::{self, Missing, Simulated};
use super::choice::{self, Choice, NO_UDP, Route};
use super::gate::Gate;
use super::network::{Network, Pace};
use crate::address::{Address, Origin, Part};
use crate::settings::{TransportName, TransportSet};
use crate::{Error, Result, Settings};

const ROUTE_SHIFT: u32 = 30;
const SHM: u32 = 0;
const LOOPBACK: u32 = 1;
const RDMA: u32 = 2;
/// The automatic credits within a host, where a frame in flight holds nothing but ring space.
const LOCAL_CREDITS: u32 = 2048;

pub(super) struct Routes {
    shm: Option<Shm>,
    loopback: Loopback,
    network: Result<Network, Missing>,
    id: u64,
    allowed: TransportSet,
    eager_limit: Option<u32>,
    wrote: bool,
}

/// Runs `$call` with the transport and the number of a link, or gives `$none` for no such link.
/// A call on the path of a small message has a form of its own for the network.
macro_rules! on_link {
    ($routes:ident, $link:ident, |$transport:ident| $call:expr, $none:expr) => {
        on_link!($routes, $link, |$transport| $call, $none, |network| {
            let $transport = &mut network.rdma;
            $call
        })
    };
    ($routes:ident, $link:ident, |$transport:ident| $call:expr, $none:expr,
     |$network:ident| $far:expr) => {{
        let (route, $link) = ($link.0 >> ROUTE_SHIFT, LinkId($link.0 & ((1 << ROUTE_SHIFT) - 1)));
        match (route, &mut $routes.shm, &mut $routes.loopback, &mut $routes.network) {
            (SHM, Some($transport), ..) => $call,
            (LOOPBACK, _, $transport, _) => $call,
            (RDMA, .., Ok($network)) => $far,
            _ => $none,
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
        result
    }};
}

pub(super) fn open_shm(settings: &Settings) -> Result<Option<Shm>, String> {
    let credits = settings.credits.unwrap_or(LOCAL_CREDITS);
    let config = shm::Config { credits, single_copy: settings.single_copy };
    let shm = settings.transports.allows(TransportName::Shm).then(|| Shm::open(config));
    shm.transpose().map_err(|error| {
        format!(
            "shared memory cannot be set up: {error}; it needs memfd_create, a mounted /proc \
             and a free file descriptor, or set TAGWIRE_TRANSPORTS=^shm"
        )
    })
}

pub(crate) fn random_id() -> Result<u64> {
    getrandom::u64().map_err(|error| Error::Open(format!("no random id: {error}")))
}

impl Routes {
    /// Opens the transports that are allowed, and returns the endpoint's address too.
    pub fn open(settings: &Settings, id: u64) -> Result<(Self, Box<[u8]>)> {
        if settings.transports.is_only(TransportName::Udp) {
            return Err(Error::Open(format!(
                "TAGWIRE_TRANSPORTS allows only udp, and {NO_UDP}; allow shm, xrc, rc or ud"
            )));
        }
        let shm = open_shm(settings).map_err(Error::Open)?;
        let rdma = adapter::open(id, settings)?;
        match &rdma {
            Err(Missing::Failed(why)) if shm.is_none() => return Err(Error::Open(why.clone())),
            Err(Missing::Failed(why)) => warn_once(why),
            _ => {}
        }
        Ok(Self::new(id, settings, shm, rdma, Some(Origin::here())))
    }

    /// Opens RDMA on the given devices, and nothing else.
    pub fn simulated(settings: &Settings, ports: Vec<Simulated>) -> Result<(Self, Box<[u8]>)> {
        let (id, rdma) = adapter::simulate(ports, settings)?;
        Ok(Self::new(id, settings, None, Ok(rdma), None))
    }

    fn new(
        id: u64,
        settings: &Settings,
        shm: Option<Shm>,
        rdma: Result<Rails, Missing>,
        origin: Option<Origin>,
    ) -> (Self, Box<[u8]>) {
        let Settings { transports: allowed, eager_limit, unexpected_limit, .. } = *settings;
        let near = shm.iter().map(|shm| (Part::Shm, shm.address()));
        let parts: Vec<_> = near.chain(rdma.iter().map(|it| (Part::Rdma, it.address()))).collect();
        let address = Address::encode(id, unexpected_limit as u64, allowed, &parts, origin);
        let pace = if shm.is_some() { Pace::Unused } else { Pace::Used };
        let network = rdma.map(|rdma| Network::new(rdma, pace));
        let loopback = Loopback::new(settings.credits.unwrap_or(LOCAL_CREDITS));
        let mut routes = Self { shm, loopback, network, id, allowed, eager_limit, wrote: false };
        routes.set_introduction(&address);
        (routes, address)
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

    /// Shared memory, if that is all that is in use.
    #[inline(always)]
    pub fn only_shm(&mut self) -> Option<&mut Shm> {
        self.shm.as_mut().filter(|_| !self.network.as_ref().is_ok_and(Network::is_used))
    }

    /// What would announce a frame, if shared memory is all that is in use.
    pub fn watch(&self) -> Option<shm::Watch> {
        self.shm.as_ref().filter(|_| !self.network.as_ref().is_ok_and(Network::is_used))?.watch()
    }

    pub fn network(&mut self) -> Result<&mut Network, &Missing> {
        self.network.as_mut().map_err(|missing| &*missing)
    }

    pub fn choice(&self) -> Choice<'_> {
        let rdma = self.network.as_ref().map(|network| &*network.rdma);
        Choice { id: self.id, allowed: self.allowed, shm: self.shm.as_ref(), rdma }
    }

    /// Expects a peer's messages, or says for each transport why it does not reach the peer.
    pub fn admit(&mut self, peer: &Address) -> Result<()> {
        match (self.choice().route(peer), &mut self.network) {
            (None, _) => return Err(Error::Unreachable(self.choice().obstacles(peer, None))),
            (Some(Route::Rdma(_)), Ok(network)) => network.quicken(Pace::Expected),
            (Some(_), _) => {}
        }
        Ok(())
    }
}

fn warn_once(why: &str) {
    static WARN: Once = Once::new();
    WARN.call_once(|| {
        let line = format!("tagwire: warning: only peers on this host can be reached: {why}\n");
        let _ = std::io::stderr().write_all(line.as_bytes());
    });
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
        let near = choice::within_host(self.id, self.shm.as_ref(), &address);
        let (route, link) = match (near, &mut self.shm, &mut self.network) {
            (None, _, Ok(network)) => (RDMA, network.connect(peer, part(Part::Rdma))),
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
        let sent =
            on_link!(self, link, |it| it.send_with(link, lane, want, fill), false, |network| {
                network.send_with(link, lane, want, fill)
            });
        self.wrote |= sent;
        sent
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        on_link!(self, link, |it| it.send(link, header, payload), false, |network| {
            network.send(link, header.kind, header.word, header.bits, payload)
        })
    }

    fn prefers_frames(&mut self, link: LinkId, len: usize) -> bool {
        let is_free = self.eager_limit.is_none();
        is_free && self.shm.as_mut().is_some_and(|shm| shm.prefers_frames(link, len))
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

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = self.loopback.poll(sink);
        if let Some(shm) = &mut self.shm {
            // To have written here it is on this host, where nothing comes before shared memory.
            let admits = |peer: &Address| peer.part(Part::Shm).is_some();
            worked |= shm.poll(&mut Gate { sink, admits });
        }
        if let Ok(network) = &mut self.network
            && network.is_due()
        {
            let (id, shm) = (self.id, self.shm.as_ref());
            worked |= network.poll(sink, |peer| {
                peer.part(Part::Rdma).is_some() && choice::within_host(id, shm, peer).is_none()
            });
        }
        worked
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let shm = self.shm.iter().flat_map(Transport::descriptors);
        shm.chain(self.network.iter().flat_map(|network| network.rdma.descriptors())).collect()
    }

    fn arm(&mut self) -> Duration {
        self.network.iter_mut().for_each(Network::poll_next);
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
