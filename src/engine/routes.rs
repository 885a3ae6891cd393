//! An endpoint's transports as one: which of them carries each peer, and the dispatch to it.
//!
//! The choice depends only on the two addresses, so both sides make the same one. A link's number
//! holds its transport in the top bits; shared memory has zero there, and is tried first.

use tagwire_transports::loopback::Loopback;
use tagwire_transports::shm::{self, Shm};
use tagwire_transports::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

use crate::address::{Address, Part};
use crate::settings::{TransportName, TransportSet};
use crate::{Error, Result, Settings};

const ROUTE_SHIFT: u32 = 30;
const SHM: u32 = 0;
const LOOPBACK: u32 = 1;

/// The transport for one peer.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Loopback,
    Shm { pid: u32 },
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::Shm { .. } => TransportName::Shm.as_str(),
        }
    }

    /// Why it was chosen.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Loopback => "this endpoint",
            Self::Shm { .. } => "same host",
        }
    }

    /// Where to look for the peer.
    pub fn place(self) -> String {
        match self {
            Self::Loopback => "this endpoint".into(),
            Self::Shm { pid } => format!("process {pid} on this host"),
        }
    }
}

pub(super) struct Routes {
    shm: Option<Shm>,
    loopback: Loopback,
    id: u64,
    allowed: TransportSet,
    eager_limit: Option<u32>,
}

/// Runs `$call` with the transport and the number of a link, or gives `$none` for no such link.
macro_rules! on_link {
    ($routes:ident, $link:ident, |$transport:ident| $call:expr, $none:expr) => {{
        let (route, $link) = ($link.0 >> ROUTE_SHIFT, LinkId($link.0 & ((1 << ROUTE_SHIFT) - 1)));
        match (route, &mut $routes.shm, &mut $routes.loopback) {
            (SHM, Some($transport), _) => $call,
            (LOOPBACK, _, $transport) => $call,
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
        result
    }};
}

impl Routes {
    /// Opens the transports that are allowed, and returns the endpoint's address too.
    pub fn open(settings: &Settings) -> Result<(Self, Box<[u8]>)> {
        let id = getrandom::u64().map_err(|error| Error::Open(format!("no random id: {error}")))?;
        let (allowed, credits) = (settings.transports, settings.credits);
        let config = shm::Config { credits, single_copy: settings.single_copy };
        let shm = allowed.allows(TransportName::Shm).then(|| Shm::open(config)).transpose();
        let shm = shm.map_err(|error| {
            Error::Open(format!(
                "shared memory cannot be set up: {error}; it needs memfd_create, a mounted /proc \
                 and a free file descriptor, or set TAGWIRE_TRANSPORTS=^shm"
            ))
        })?;
        let parts: Vec<_> = shm.iter().map(|shm| (Part::Shm, shm.address())).collect();
        let address = Address::encode(id, settings.unexpected_limit as u64, allowed, &parts);
        let (loopback, eager_limit) = (Loopback::new(credits), settings.eager_limit);
        let mut routes = Self { shm, loopback, id, allowed, eager_limit };
        routes.set_introduction(&address);
        Ok((routes, address))
    }

    /// The best transport that both sides have, or why each of them will not do.
    pub fn choose(&self, peer: &Address) -> Result<Route> {
        if peer.id == self.id {
            return Ok(Route::Loopback);
        }
        let shm = match (&self.shm, peer.part(Part::Shm)) {
            (Some(shm), Some(part)) => shm.reach(part).map_err(String::from),
            (None, _) => Err(format!("TAGWIRE_TRANSPORTS is {} here", self.allowed)),
            (_, None) => Err(format!("TAGWIRE_TRANSPORTS is {} there", peer.allowed)),
        };
        shm.map(|pid| Route::Shm { pid }).map_err(|why| Error::Unreachable(format!("shm: {why}")))
    }
}

impl Transport for Routes {
    fn set_introduction(&mut self, address: &[u8]) {
        on_all!(self, |transport| transport.set_introduction(address), |(), ()| ());
    }

    /// Takes a whole address. The peer was admitted by `choose`, or came by the transport that
    /// `choose` gives.
    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let address = Address::parse(address).expect("the directory checked it");
        let (route, link) = match &mut self.shm {
            Some(shm) if address.id != self.id => {
                (SHM, shm.connect(peer, address.part(Part::Shm).unwrap_or_default()))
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
        on_link!(self, link, |transport| transport.send_with(link, lane, want, fill), false)
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        on_link!(self, link, |transport| transport.send(link, header, payload), false)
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
        on_all!(self, |transport| transport.poll(sink), |a, b| a | b)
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
