//! The TCP transport: one stream of records each way with a peer, over a cache of connections.
//!
//! A `stream` outlives its connections, and each of those says where in it it starts. So crossed
//! connects, eviction and a reset by the network are all the same: a connection is dropped, and
//! another goes on. `dialling` makes them, `arrivals` reads them, and `hub` writes and evicts them.
//! `docs/tcp.md` describes the protocol and whom it trusts.

mod arrivals;
mod connections;
mod dialling;
mod hub;
mod outgoing;
mod peer;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod transfers;
mod upkeep;
pub mod wire;

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};
use std::time::Duration;

use nix::sys::epoll::{EpollEvent, EpollFlags};

use self::arrivals::Arrivals;
use self::connections::{Connections, LISTENER, Role};
use self::hub::{CLOSED, DECLINED, DROPPED, Hub, Loss};
use self::peer::{Peer, State};
use self::upkeep::{Closing, Keepalive};
use self::wire::{MAX_FRAME, Record};
use super::Config;
use super::address::{Address, NetNamespace, Unreachable};
use super::findings::Findings;
use super::ports::bind_free;
use crate::reliable::silence::{self, CLOSING_PATIENCE, ENDLESS};
use crate::reliable::{NEVER, Nanos};
use crate::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

/// The most connections served in one poll.
const BATCH: usize = 16;
/// A lone connection is read without asking epoll, which is then asked only this often.
const LOOK_INTERVAL: Nanos = 200_000;
/// The upper half of a handle, which tells it from another transport's.
const HANDLE_MARK: u128 = 1 << 64;

/// What a peer is lost with if it has said that another transport carries the two.
pub(super) fn declined() -> Fault {
    Fault::Other("it has declined tcp".into())
}

/// The traffic with one peer.
#[derive(Clone, Copy, Debug)]
pub struct PeerStats {
    /// Which peer.
    pub peer: PeerId,
    /// Where it was last reached, or else is first sought.
    pub to: Option<SocketAddr>,
    /// How many connections have carried it.
    pub connects: u64,
}

/// What belongs to no peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    /// The listener's port.
    pub port: u16,
    /// The sockets that are open, besides the listener.
    pub sockets: usize,
    /// Connections that were closed for room.
    pub evictions: u64,
    /// Connections that were closed for lack of the key, or of an introduction.
    pub foreign: u64,
}

/// An endpoint's transport over TCP. Dropping it without `shut_down` looks to peers like a kill.
pub struct Tcp {
    hub: Hub,
    arrivals: Arrivals,
    keepalive: Keepalive,
    closing: Closing,
    /// The connection that was last ready, and when epoll is next asked even if that is alone.
    last_ready: usize,
    next_look: Nanos,
    is_in_burst: bool,
    credits: u32,
    single_copy: bool,
    address: Vec<u8>,
}

impl Tcp {
    /// Opens the listener.
    pub fn open(config: &Config) -> io::Result<Self> {
        let (ip, id) = (config.listening_ip()?, config.id);
        let listener =
            bind_free(id, config.ports.as_ref(), |port| socket::listen((ip, port).into()))?;
        let (port, if_addrs) = (listener.local_addr()?.port(), config.if_addrs[..].into());
        let local = Address { id, netns: NetNamespace::this()?, port, if_addrs };
        Ok(Self {
            address: local.encode(),
            hub: Hub::new(
                local,
                Connections::new(listener)?,
                config.max_connections.max(1) as usize,
            ),
            arrivals: Arrivals::new(),
            keepalive: Keepalive::new(silence::patience(config.peer_timeout)),
            closing: Closing::default(),
            last_ready: 0,
            next_look: 0,
            is_in_burst: false,
            credits: config.credits,
            single_copy: config.single_copy,
        })
    }

    /// This transport's address.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Each peer that this endpoint has dealt with.
    pub fn peer_stats(&self) -> impl Iterator<Item = PeerStats> {
        let of = |it: &Peer| PeerStats { peer: it.name, to: it.place(), connects: it.connects };
        self.hub.peers.iter().filter(|it| !it.is_inquiry).map(of)
    }

    /// The listener, and what has become of connections.
    pub fn stats(&self) -> Stats {
        let Hub { local, connections, evictions, .. } = &self.hub;
        let foreign = self.arrivals.foreign;
        Stats { port: local.port, sockets: connections.len(), evictions: *evictions, foreign }
    }

    #[inline]
    fn live(&mut self, link: LinkId) -> Option<&mut Peer> {
        self.hub.peers.get_mut(link.0 as usize).filter(|peer| peer.is_live())
    }

    #[inline]
    fn deadline(&self) -> Nanos {
        let has_any = !self.hub.peers.is_empty() || self.hub.connections.len() > 0;
        let round = if has_any { self.keepalive.deadline() } else { NEVER };
        round.min(self.hub.searches_due).min(self.arrivals.deadline())
    }

    /// Serves the connections that epoll finds ready, and says whether there were any.
    fn look(&mut self, sink: &mut impl Sink) -> bool {
        let (hub, mut room) = (&mut self.hub, [EpollEvent::empty(); BATCH]);
        self.next_look = hub.now + LOOK_INTERVAL;
        let events = hub.connections.ready(&mut room);
        for event in events {
            if event.data() == LISTENER {
                self.arrivals.accept(hub, sink);
                continue;
            }
            // An earlier event may have ended it, and given its key to another.
            let key = event.data() as usize;
            let Some(connection) = hub.connections.get(key) else { continue };
            match connection.role() {
                _ if !event.events().contains(EpollFlags::EPOLLOUT) => {}
                Role::Carrier(slot) => hub.flush(slot),
                Role::Dialled(slot) => {
                    hub.flush(slot);
                    hub.on_progress(slot, key);
                }
                Role::Stranger => {}
            }
            if event.events() != EpollFlags::EPOLLOUT {
                self.arrivals.read(hub, key, sink);
            }
            self.last_ready = key;
        }
        !events.is_empty()
    }

    #[cold]
    fn run_timers(&mut self, sink: &mut impl Sink) {
        let hub = &mut self.hub;
        self.arrivals.advance(hub);
        if hub.searches_due <= hub.now {
            hub.advance_searches();
        }
        if self.keepalive.deadline() <= hub.now {
            self.keepalive.round(hub, sink);
        }
    }
}

/// What a transport that holds this one and another needs of it.
impl Tcp {
    /// Whether anything but a new connection can need a poll soon.
    #[inline]
    pub(super) fn is_in_use(&self) -> bool {
        self.hub.connections.len() > 0 || !self.hub.unreported.is_empty()
    }

    /// The time as of the last poll.
    #[inline]
    pub(super) fn last_time(&self) -> Nanos {
        self.hub.now
    }

    /// A `connect` after which the peer, until it answers, is never lost for what is found.
    pub(super) fn connect_on_trial(&mut self, peer: PeerId, address: &[u8]) -> LinkId {
        let link = self.connect(peer, address).id;
        if let Some(Peer { state: State::Called { on_trial }, .. }) = self.live(link) {
            *on_trial = true;
        }
        link
    }

    /// Asks an endpoint for its whole address. Pairs with `take_answer`, or else `decline`.
    pub(super) fn inquire(&mut self, peer: PeerId, address: &Address) -> LinkId {
        let places = self.hub.local.candidates(address).into_iter().flatten().map(|it| it.1.to);
        let slot = self.hub.add(Peer {
            state: State::Called { on_trial: true },
            is_told: true,
            is_inquiry: true,
            ..Peer::new(peer, address.id, places.collect())
        });
        self.hub.seek(slot);
        LinkId(slot)
    }

    pub(super) fn take_answer(&mut self) -> Option<(u64, Vec<u8>)> {
        self.arrivals.answers.pop()
    }

    pub(super) fn findings(&self, link: LinkId) -> Findings {
        self.hub.peers[link.0 as usize].findings()
    }

    /// Sends a frame whatever the room, or one of the kind [`Record::NOTE`].
    pub(super) fn force(&mut self, link: LinkId, header: Header, payload: &[u8]) {
        let Some(peer) = self.live(link) else { return };
        match header.kind {
            Record::NOTE => peer.stream.tell(header, payload, false),
            _ => peer.stream.add_frame(None, payload.len(), |room| {
                room.copy_from_slice(payload);
                (header, payload.len())
            }),
        }
        self.hub.flush(link.0);
    }

    /// Ends a peer that another transport carries. Both sides report it as [`declined`].
    pub(super) fn decline(&mut self, link: LinkId) {
        self.hub.end(link.0, declined(), DECLINED);
    }

    pub(super) fn has_made(handle: Handle) -> bool {
        u128::from_le_bytes(handle.0) & HANDLE_MARK != 0
    }
}

impl Transport for Tcp {
    fn set_introduction(&mut self, address: &[u8]) {
        self.hub.introduction = address.to_vec();
    }

    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let hub = &mut self.hub;
        let met = Address::parse(address).ok_or(Unreachable::Damaged).and_then(|address| {
            Ok((address.id, hub.local.candidates(&address)?.iter().map(|it| it.1.to).collect()))
        });
        let slot = match met {
            Ok((id, places)) => hub.find(id).unwrap_or_else(|| {
                let slot = hub.add(Peer::new(peer, id, places));
                hub.seek(slot);
                slot
            }),
            Err(why) => {
                let slot = hub.add(Peer::new(peer, hub.local.id, Box::default()));
                hub.end(slot, Fault::Other(why.to_string()), DROPPED);
                slot
            }
        };
        Link { id: LinkId(slot), eager_limit: MAX_FRAME as u32, arrival: None }
    }

    #[inline]
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let (credits, now) = (self.credits, self.hub.now);
        let Some(peer) = self.live(link).filter(|it| it.stream.has_room(lane, credits)) else {
            return false;
        };
        peer.stream.add_frame((lane == Lane::Data).then_some(credits), want, fill);
        peer.last_used = now;
        if !self.is_in_burst || want >= MAX_FRAME {
            self.hub.flush(link.0);
        }
        true
    }

    #[inline]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        payload.len() <= MAX_FRAME
            && self.send_with(link, Lane::Data, payload.len(), |room| {
                room.copy_from_slice(payload);
                (header, payload.len())
            })
    }

    fn begin_burst(&mut self, _: LinkId) {
        self.is_in_burst = true;
    }

    fn end_burst(&mut self, link: LinkId) {
        if std::mem::take(&mut self.is_in_burst) && self.live(link).is_some() {
            self.hub.flush(link.0);
        }
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        let peer = self.single_copy.then(|| self.live(link))??;
        // SAFETY: the caller's promise; `disconnect` and `shut_down` drop the stream.
        let exposure = unsafe { peer.stream.transfers.expose(slice_from_raw_parts(data, len)) };
        Some(Handle((HANDLE_MARK | u128::from(exposure)).to_le_bytes()))
    }

    fn retract(&mut self, link: LinkId, handle: Handle) {
        if let Some(peer) = self.live(link) {
            peer.stream.retract(u128::from_le_bytes(handle.0) as u64);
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
        let (is_possible, now) = (self.single_copy && Self::has_made(from), self.hub.now);
        let Some(peer) = self.live(link).filter(|_| is_possible) else { return false };
        // SAFETY: the caller's promise; `shut_down` drops the stream.
        unsafe { peer.stream.transfers.fetch(slice_from_raw_parts_mut(into, len), token) };
        let pull = Header { kind: Record::PULL, word: token, bits: len as u64 };
        peer.stream.tell(pull, &from.0[..size_of::<u64>()], false);
        peer.last_used = now;
        self.hub.flush(link.0);
        true
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.hub.tick();
        let (now, key) = (self.hub.now, self.last_ready);
        let has_timers = self.deadline() <= now;
        let mut worked = match self.hub.connections.is_lone_reader(key) {
            true if now < self.next_look && !has_timers => {
                self.arrivals.read(&mut self.hub, key, sink)
            }
            _ => self.look(sink),
        };
        if has_timers {
            self.run_timers(sink);
        }
        while let Some(Loss { peer, fault, fetches }) = self.hub.unreported.pop() {
            fetches.into_iter().for_each(|token| sink.fetched(token, false));
            sink.lost(peer, fault);
            worked = true;
        }
        worked
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.hub.connections.descriptor()]
    }

    fn arm(&mut self) -> Duration {
        self.hub.tick();
        self.next_look = 0;
        match self.deadline().min(self.closing.deadline(self.hub.now)) {
            _ if self.hub.connections.listener.is_none() => Duration::MAX,
            NEVER => Duration::MAX,
            due => Duration::from_nanos(due.saturating_sub(self.hub.now)),
        }
    }

    fn undelivered_at(&mut self, link: LinkId) -> Option<Duration> {
        self.hub.tick();
        let now = Duration::from_nanos(self.hub.now);
        self.live(link)?.stream.is_owed().then_some(now)
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        if self.live(link).is_some() {
            let reason = if fault == Fault::Removed { CLOSED } else { DROPPED };
            self.hub.end(link.0, fault, reason);
        }
    }

    fn limit_patience(&mut self) {
        if self.keepalive.patience == ENDLESS {
            self.keepalive.patience = CLOSING_PATIENCE;
        }
    }

    fn finish(&mut self) -> bool {
        self.closing.finish(&mut self.hub)
    }

    fn shut_down(&mut self) {
        upkeep::say_goodbye(&mut self.hub);
    }
}
