//! An endpoint's transports as one: passes each call to the transport that it is for.
//!
//! A link's number says its route: shared memory, the endpoint itself, or one of the networks.
//! `send`, `send_with` and `poll` are on the path of a message, and are dispatched at compile time.
//! Every other call goes through `dyn`.

mod allocator;
mod choice;
mod description;
mod devices;
mod evidence;
mod gate;
mod ip;
mod naming;
mod network;
mod opening;
mod pace;
mod paths;
mod rdma;
mod table;
#[cfg(test)]
mod test_network;
#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use tagwire_transports::bytes::{self, Store};
use tagwire_transports::ip::{Ip, Presence};
use tagwire_transports::loopback::Loopback;
use tagwire_transports::rdma::Rdma;
use tagwire_transports::shm::{RingSigns, Shm};
use tagwire_transports::{
    Fault, Framing, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport,
};

pub(crate) use self::choice::Route;
pub use self::description::{Fields, NetworkState, Value};
pub(crate) use self::evidence::Evidence;
use self::gate::Gate;
use self::network::{Network, Paced};
pub(crate) use self::opening::random_id;
use self::pace::Pace;
pub use self::paths::Path;
pub use self::rdma::{Groups, Simulated, prepare_process};
use self::table::Table;
use crate::address::{Address, Part};
use crate::settings::TransportSet;
use crate::{Error, Result};

/// The networks, best first. This is the one place that lists them.
type Networks = (Paced<Rdma>, (Paced<Ip>, TestNetworks));
#[cfg(not(test))]
type TestNetworks = ();
#[cfg(test)]
type TestNetworks = (Paced<test_network::TestNetwork>, ());

/// The routes that are no network's. Shared memory has zero, so its links need no decoding.
const SHM: u32 = 0;
const LOOPBACK: u32 = 1;
const FIRST_NETWORK: u32 = 2;

const _: () = assert!(FIRST_NETWORK + Networks::LEN <= LinkId::ROUTES);

/// All the ways in which one endpoint reaches its peers.
pub struct Routes {
    shm: Option<Shm>,
    /// Why there is none, although it is allowed.
    shm_failure: Option<String>,
    loopback: Loopback,
    networks: Networks,
    /// It is then no route, and no part of the address.
    ip_only_looks_up: bool,
    presence: Option<Presence>,
    heap: allocator::LazyHeap,
    id: u64,
    address: Box<[u8]>,
    allowed: TransportSet,
    eager_limit: Option<u32>,
    wrote: bool,
    has_joined_groups: bool,
}

impl Routes {
    /// What peers need to reach this endpoint.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Whether `send_with` has sent a frame since the last call.
    #[inline]
    pub(crate) fn take_wrote(&mut self) -> bool {
        std::mem::take(&mut self.wrote)
    }

    /// The common case of `send`, which makes no system call. In any other, it returns false.
    #[inline(always)]
    pub(crate) fn send_short(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        // Another transport's link has a number that shared memory never reaches.
        let is_sent = self.shm.as_mut().is_some_and(
            #[inline(always)]
            |shm| shm.send_short(link, header, payload),
        );
        let (route, link) = link.split_route();
        is_sent
            || payload.len() <= bytes::SHORT
                && self.networks.send::<true>(
                    route.wrapping_sub(FIRST_NETWORK),
                    link,
                    header,
                    payload,
                )
    }

    pub(crate) fn polls_by_system_call(&self) -> bool {
        self.networks.any_is_used_by_system_call()
    }

    /// Whether a network is in use, and a poll takes no system call even so.
    #[inline(always)]
    pub(crate) fn polls_adapter(&self) -> bool {
        self.networks.any_is_used() && !self.networks.any_is_used_by_system_call()
    }

    /// Shared memory, if that is all that is in use, and the rest is polled often enough.
    #[inline(always)]
    pub(crate) fn only_shm(&mut self) -> Option<&mut Shm> {
        let is_alone = !self.networks.any_is_used();
        self.shm.as_mut().filter(|shm| is_alone && !shm.is_polled_seldom())
    }

    pub(crate) fn shm(&mut self) -> Option<&mut Shm> {
        self.shm.as_mut()
    }

    /// Arms the networks and first contacts on this host, and the rings too if that is wanted.
    pub(crate) fn arm_networks_and_shm_if(&mut self, with_shm: bool) -> Duration {
        let arm = if with_shm { Shm::arm } else { Shm::arm_contacts };
        let shm = self.shm.as_mut().map_or(Duration::MAX, arm);
        (0..Networks::LEN).fold(shm, |timeout, nth| {
            self.networks.wake(nth);
            self.networks.get_mut(nth).map_or(timeout, |network| timeout.min(network.arm()))
        })
    }

    /// The descriptors of those.
    pub(crate) fn watched(&self, with_shm: bool) -> Vec<BorrowedFd<'_>> {
        let networks = self.networks.iter().filter_map(|entry| entry.network.ok());
        let shm = self.shm.iter().flat_map(|shm| match with_shm {
            true => shm.descriptors(),
            false => vec![shm.contact_descriptor()],
        });
        shm.chain(networks.flat_map(|network| network.descriptors())).collect()
    }

    /// What would announce a frame, if shared memory is all that is in use.
    pub(crate) fn ring_signs(&self, source: Option<PeerId>) -> Option<RingSigns> {
        self.shm.as_ref().filter(|_| !self.networks.any_is_used())?.ring_signs(source)
    }

    /// Expects a peer's messages, or says for each transport why it does not reach the peer.
    pub(crate) fn admit(&mut self, peer: &Address) -> Result<()> {
        if let Some(brief) = peer.part(Part::Brief) {
            return self.admit_by_name(peer.id, brief);
        }
        match self.route(peer) {
            None => {
                let mut reasons = self.obstacles(peer, None);
                reasons.extend(peer.origin().map(|it| format!("the peer is {}", it.name())));
                return Err(Error::Unreachable(reasons.join("; ")));
            }
            Some(Route::Network { nth, .. }) => self.networks.quicken(nth, Pace::Expected),
            Some(_) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn poll_networks(&mut self, sink: &mut impl Sink) -> bool {
        let (id, shm) = (&self.id, &self.shm);
        self.networks.poll(sink, move |peer| choice::within_host(*id, shm.as_ref(), peer).is_some())
    }

    fn transport(&mut self, route: u32) -> Option<&mut dyn Transport> {
        match route {
            SHM => self.shm.as_mut().map(|shm| shm as _),
            LOOPBACK => Some(&mut self.loopback),
            _ => self.networks.get_mut(route - FIRST_NETWORK).map(|network| network as _),
        }
    }

    /// A link's transport, and its number there.
    #[inline]
    fn resolve(&mut self, link: LinkId) -> Option<(&mut dyn Transport, LinkId)> {
        let (route, link) = link.split_route();
        Some((self.transport(route)?, link))
    }

    /// The same, if that is a network.
    #[inline(always)]
    fn network_of(&mut self, link: LinkId) -> Option<(&mut dyn Network, LinkId)> {
        let (route, link) = link.split_route();
        Some((self.networks.get_mut(route.checked_sub(FIRST_NETWORK)?)?, link))
    }

    fn for_each(&mut self, mut action: impl FnMut(&mut dyn Transport)) {
        for route in 0..FIRST_NETWORK + Networks::LEN {
            self.transport(route).into_iter().for_each(&mut action);
        }
    }
}

impl Transport for Routes {
    fn set_introduction(&mut self, address: &[u8]) {
        self.for_each(|transport| transport.set_introduction(address));
    }

    /// Takes a whole address, which was admitted or came through a gate. If it is of no use even
    /// so, a transport that both sides have reports the peer lost.
    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let address = Address::parse(address).expect("the directory checked it");
        if let Some(none_yet) = self.look_up(peer, &address) {
            return none_yet;
        }
        let local = address.part(Part::Shm).map(|part| Shm::address_of(address.id, part));
        let (route, part) = match self.route(&address).or_else(|| self.any_in_common(&address)) {
            Some(Route::Network { nth, part, .. }) => {
                self.networks.quicken(nth, Pace::Used);
                (FIRST_NETWORK + nth, address.part(part))
            }
            Some(Route::Shm { .. }) | None if self.shm.is_some() => (SHM, local.as_deref()),
            _ => (LOOPBACK, None),
        };
        let transport = self.transport(route).expect("only open transports are chosen");
        let link = transport.connect(peer, part.unwrap_or_default());
        let eager_limit = self.eager_limit.unwrap_or(link.eager_limit);
        Link { id: link.id.with_route(route), eager_limit, ..link }
    }

    #[inline]
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let sent = match (link.split_route(), &mut self.shm) {
            ((SHM, link), Some(shm)) => shm.send_with(link, lane, want, fill),
            ((LOOPBACK, link), _) => self.loopback.send_with(link, lane, want, fill),
            ((route, link), _) => {
                self.networks.send_with(route.wrapping_sub(FIRST_NETWORK), link, lane, want, fill)
            }
        };
        self.wrote |= sent;
        sent
    }

    #[inline]
    fn send_copy(
        &mut self,
        link: LinkId,
        want: usize,
        fill: impl FnOnce(&mut [u8], Store) -> (Header, usize),
    ) -> bool {
        let ((SHM, link), Some(shm)) = (link.split_route(), &mut self.shm) else {
            return self.send_with(link, Lane::Data, want, |room| fill(room, Store::Plain));
        };
        let sent = shm.send_copy(link, want, fill);
        self.wrote |= sent;
        sent
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        match (link.split_route(), &mut self.shm) {
            ((SHM, link), Some(shm)) => shm.send(link, header, payload),
            ((LOOPBACK, link), _) => self.loopback.send(link, header, payload),
            ((route, link), _) => self.networks.send::<false>(
                route.wrapping_sub(FIRST_NETWORK),
                link,
                header,
                payload,
            ),
        }
    }

    #[inline(always)]
    fn send_pieces(
        &mut self,
        link: LinkId,
        len: usize,
        fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool {
        let (route, link) = link.split_route();
        self.networks.send_pieces(route.wrapping_sub(FIRST_NETWORK), link, len, fill)
    }

    #[inline(always)]
    fn begin_burst(&mut self, link: LinkId) {
        if let Some((network, link)) = self.network_of(link) {
            network.begin_burst(link);
        }
    }

    #[inline(always)]
    fn end_burst(&mut self, link: LinkId) {
        if let Some((network, link)) = self.network_of(link) {
            network.end_burst(link);
        }
    }

    #[inline(always)]
    fn may_lend(&self, link: LinkId, data: &[u8]) -> bool {
        let (route, link) = link.split_route();
        let entry = route.checked_sub(FIRST_NETWORK).and_then(|nth| self.networks.get(nth));
        entry.is_some_and(|it| it.network.is_ok_and(|network| network.may_lend(link, data)))
    }

    unsafe fn lend(
        &mut self,
        link: LinkId,
        framing: Framing,
        data: &[u8],
        token: u32,
    ) -> Option<usize> {
        let (network, link) = self.network_of(link)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { network.lend(link, framing, data, token) }
    }

    fn prefers_frames(&mut self, link: LinkId, data: *const u8, len: usize, awaited: bool) -> bool {
        self.resolve(link).is_some_and(|(it, link)| it.prefers_frames(link, data, len, awaited))
    }

    fn is_congested(&mut self, link: LinkId) -> bool {
        self.resolve(link).is_some_and(|(transport, link)| transport.is_congested(link))
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        let (transport, link) = self.resolve(link)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { transport.expose(link, data, len) }
    }

    fn retract(&mut self, link: LinkId, handle: Handle) {
        if let Some((transport, link)) = self.resolve(link) {
            transport.retract(link, handle);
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
        let Some((transport, link)) = self.resolve(link) else { return false };
        // SAFETY: the caller's promise is passed on.
        unsafe { transport.fetch(link, from, into, len, token) }
    }

    fn fetches_in_process(&mut self, link: LinkId) -> bool {
        self.resolve(link).is_some_and(|(transport, link)| transport.fetches_in_process(link))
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
                self.networks.poll_next();
            }
        }
        if self.networks.count_poll() {
            worked |= self.poll_networks(sink);
        }
        worked
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.watched(true)
    }

    fn arm(&mut self) -> Duration {
        self.arm_networks_and_shm_if(true).min(self.loopback.arm())
    }

    fn undelivered_at(&mut self, link: LinkId) -> Option<Duration> {
        self.resolve(link).and_then(|(transport, link)| transport.undelivered_at(link))
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        if let Some((transport, link)) = self.resolve(link) {
            transport.disconnect(link, fault);
        }
    }

    fn limit_patience(&mut self) {
        self.for_each(|transport| transport.limit_patience());
    }

    fn finish(&mut self) -> bool {
        let mut all = true;
        self.for_each(|transport| all &= transport.finish());
        all
    }

    fn shut_down(&mut self) {
        self.for_each(|transport| transport.shut_down());
        self.presence = None;
    }
}
