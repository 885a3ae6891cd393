//! The UDP transport: a reliable stream to each peer, with congestion control, over one socket.
//!
//! A frame goes out through `hub`, which adds it to the peer's `stream`. That cuts it into datagrams
//! for the `send_queue`, as `congestion` and `path` allow. It comes in through `arrivals` and
//! `assembly`. Large messages move by `exposures` and `fetching`. `docs/udp.md` describes the
//! protocol and whom it trusts.

mod arrivals;
mod assembly;
mod closing;
mod config;
mod congestion;
mod device;
mod exposures;
mod fetching;
mod hub;
mod keepalive;
mod mtu;
mod path;
mod peer;
mod send_queue;
mod signals;
pub(super) mod socket;
mod stats;
mod stream;
#[cfg(test)]
mod tests;
mod wire;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use config::Config;
pub use device::{Device, Message, SLOT};
pub(super) use signals::Sign;
pub use stats::{PeerStats, Stats};

use self::arrivals::{Arrivals, Transfers};
use self::congestion::room::Room;
use self::device::{Inbox, RECEIVE_BATCH};
use self::hub::Hub;
use self::keepalive::Keepalive;
use self::peer::{CloseProgress, News, NextToSend, Peer, Slot};
use self::send_queue::SendQueue;
use self::socket::Socket;
use self::wire::{BodyHeader, DatagramHeader};
use crate::ip::address::{Address, Destination, NetNamespace, Unreachable};
use crate::ip::ports::bind_free;
use crate::reliable::Nanos;
use crate::reliable::close::{Departure, GOODBYE_COPIES};
use crate::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

/// The largest message that is sent without a rendezvous.
const EAGER_LIMIT: u32 = 64 << 10;
/// How soon a socket whose buffer was full is tried again.
const STALL_RETRY: Nanos = 50_000;

/// An endpoint's transport over UDP. Dropping it without `shut_down` looks to peers like a kill.
pub struct Udp {
    hub: Hub,
    inbox: Inbox,
    arrivals: Arrivals,
    keepalive: Keepalive,
    /// `None` once it is shut down.
    closing: Option<Departure>,
    /// How many polls in a row have found a message. Only a run of them is taken in batches, so
    /// that a lone one is not kept waiting for a second look.
    run: u8,
    buffer: usize,
    single_copy: bool,
    address: Vec<u8>,
    /// The payload of a `HELLO`.
    greeting: Vec<u8>,
}

impl Udp {
    /// Opens the socket.
    pub fn open(config: Config) -> io::Result<Self> {
        let (ip, ports) = (config.listening_ip()?, config.ports.as_ref());
        let socket = bind_free(config.id, ports, |port| Socket::open(ip, port, config.buffer))?;
        Self::open_on(Box::new(socket), config)
    }

    /// Runs on a socket that is open already, which may be a simulated one.
    pub fn open_on(socket: Box<dyn Device>, config: Config) -> io::Result<Self> {
        let Config { id, if_addrs, credits, single_copy, peer_timeout, .. } = config;
        let (port, buffer) = (socket.port()?, socket.receive_buffer()?);
        let local = Address { id, netns: NetNamespace::this()?, port, if_addrs };
        let room = Room::new(buffer);
        Ok(Self {
            hub: Hub::new(SendQueue::new(socket, id, room.offer(0)), credits, peer_timeout),
            inbox: Inbox::new(),
            keepalive: Keepalive::default(),
            closing: Some(Departure::default()),
            run: 0,
            buffer,
            single_copy,
            address: local.encode(),
            greeting: local.encode(),
            arrivals: Arrivals::new(local, room),
        })
    }

    /// This transport's part of the endpoint's address.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Where a peer's datagrams would be sent, or why nowhere. The peer finds the same network.
    pub fn reach(&self, address: &[u8]) -> Result<SocketAddr, Unreachable> {
        self.meet(address).map(|(_, destination)| destination.to)
    }

    fn meet(&self, address: &[u8]) -> Result<(u64, Destination), Unreachable> {
        let address = Address::parse(address).ok_or(Unreachable::Damaged)?;
        Ok((address.id, self.arrivals.local.destination_of(&address)?))
    }

    /// Each peer that this endpoint has dealt with.
    pub fn peer_stats(&self) -> impl Iterator<Item = PeerStats> {
        self.hub.peers.slots().map(|slot| {
            let Peer { name, path, stream, .. } = &self.hub.peers[slot];
            PeerStats {
                peer: *name,
                to: path.to,
                mtu: path.mtu(),
                window: stream.window.limit() as usize,
                round_trip: Duration::from_nanos(stream.delay.smoothed()),
                counts: stream.counts(),
            }
        })
    }

    /// The socket, and the datagrams that were dropped.
    pub fn stats(&self) -> Stats {
        let Arrivals { ref local, foreign, malformed, .. } = self.arrivals;
        Stats { port: local.port, buffer: self.buffer, foreign, malformed }
    }

    /// Takes what the socket has, up to a batch, and says whether it had anything.
    #[inline]
    fn receive(&mut self, sink: &mut impl Sink) -> bool {
        let most = if self.run < 2 { 1 } else { RECEIVE_BATCH };
        let received = self.inbox.fill(&*self.hub.send_queue.socket, most);
        // After the call, so that no round trip seems shorter than it was.
        self.hub.tick();
        self.run = if received.is_ok() { self.run.saturating_add(1) } else { 0 };
        match received {
            Ok(count) => {
                for nth in 0..count {
                    self.arrivals.message(&mut self.hub, self.inbox.message(nth), sink);
                }
                self.share_room();
                return true;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.keepalive.on_drained(&mut self.hub);
            }
            Err(_) => self.hub.send_queue.has_reports = true,
        }
        false
    }

    fn share_room(&mut self) {
        let Arrivals { room, transfers, .. } = &self.arrivals;
        self.hub.send_queue.offer = room.offer(transfers.fetches.senders());
    }

    /// Sends a frame that `fill` writes, if there is room for at least `least` of `want` bytes.
    #[inline]
    fn send_frame(
        &mut self,
        (slot, lane): (Slot, Lane),
        (least, want): (usize, usize),
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let hub = &mut self.hub;
        let Some(room) = hub.room(slot, lane, want).filter(|&room| room >= least) else {
            if hub.peers.is_live(slot) && hub.peers[slot].next_to_send == NextToSend::Any {
                hub.peers[slot].next_to_send = NextToSend::Frames;
            }
            return false;
        };
        (hub.peers[slot].close_progress, hub.has_news) = (CloseProgress::Owed, true);
        hub.launch(slot, |records, pool| records.push(pool, room, fill));
        true
    }
}

impl Transport for Udp {
    fn set_introduction(&mut self, address: &[u8]) {
        self.greeting = [&self.address, address].concat();
    }

    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let (met, hub) = (self.meet(address), &mut self.hub);
        hub.tick();
        let slot = match met {
            Ok((id, destination)) => hub.peers.find(id).unwrap_or_else(|| {
                let slot = hub.add_peer(peer, id, destination);
                let hello =
                    Header { kind: BodyHeader::HELLO, word: self.address.len() as u32, bits: 0 };
                hub.tell(slot, hello, &self.greeting);
                hub.drive();
                slot
            }),
            Err(why) => {
                let nowhere = Destination { to: (Ipv4Addr::LOCALHOST, 0).into(), mtu: 0 };
                let slot = hub.add_peer(peer, hub.send_queue.id, nowhere);
                hub.end(slot, Fault::Other(why.to_string()));
                slot
            }
        };
        Link { id: LinkId(slot.0), eager_limit: EAGER_LIMIT, arrival: None }
    }

    #[inline]
    fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        self.send_frame((Slot(link.0), lane), (0, want), fill)
    }

    #[inline]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        self.send_frame((Slot(link.0), Lane::Data), (payload.len(), payload.len()), |room| {
            room.copy_from_slice(payload);
            (header, payload.len())
        })
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        (self.single_copy && self.hub.peers.is_live(Slot(link.0))).then(|| {
            // SAFETY: the caller's promise; `disconnect` and `shut_down` forget the exposure.
            let exposure = unsafe { self.hub.exposures.add(Slot(link.0), data, len) };
            Handle(u128::from(exposure).to_le_bytes())
        })
    }

    fn retract(&mut self, _: LinkId, handle: Handle) {
        self.hub.retract(u128::from_le_bytes(handle.0) as u64);
    }

    unsafe fn fetch(
        &mut self,
        link: LinkId,
        from: Handle,
        into: *mut u8,
        len: usize,
        token: u32,
    ) -> bool {
        if !self.single_copy || !self.hub.peers.is_live(Slot(link.0)) {
            return false;
        }
        let from = (Slot(link.0), u128::from_le_bytes(from.0) as u64);
        // SAFETY: the caller's promise; `shut_down` drops the fetches.
        unsafe { self.arrivals.transfers.fetches.start(&mut self.hub, from, into, len, token) };
        self.share_room();
        self.hub.tick();
        self.hub.drive();
        true
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        if self.hub.send_queue.has_reports {
            self.keepalive.read_reports(&mut self.hub);
        }
        let mut worked = self.receive(sink);
        let (hub, transfers) = (&mut self.hub, &mut self.arrivals.transfers);
        if self.keepalive.deadline(hub) <= hub.now && self.keepalive.advance(hub) {
            hub.trim();
        }
        worked |= hub.drive();
        worked |= !transfers.pulls.is_empty() && transfers.pulls.serve(hub);
        while let Some((slot, news)) = hub.peers.unreported.pop() {
            match news {
                News::Silent(silence) => _ = sink.silent(hub.peers[slot].name, silence),
                News::Lost(fault) => {
                    transfers.fetches.abandon(slot, sink);
                    sink.lost(hub.peers[slot].name, fault);
                }
            }
            worked = true;
        }
        worked
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.hub.send_queue.socket.descriptor().into_iter().collect()
    }

    fn arm(&mut self) -> Duration {
        let hub = &mut self.hub;
        let Some(closing) = self.closing.as_ref().filter(|_| hub.peers.count() > 0) else {
            return Duration::MAX;
        };
        hub.tick();
        // A report that nobody takes would keep the descriptor ready.
        hub.send_queue.has_reports = true;
        self.keepalive.read_reports(hub);
        let sending = match hub.send_queue.is_empty() {
            _ if self.keepalive.is_busy(hub) => 0,
            true => hub.deadline(),
            false => hub.now + STALL_RETRY,
        };
        let due = sending.min(self.keepalive.deadline(hub)).min(closing.deadline());
        Duration::from_nanos(due.saturating_sub(hub.now))
    }

    fn undelivered_at(&mut self, link: LinkId) -> Option<Duration> {
        let (hub, slot) = (&self.hub, Slot(link.0));
        let waits = hub.peers.is_live(slot) && !hub.peers[slot].stream.is_flushed();
        waits.then(|| Duration::from_nanos(hub.now))
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        if self.hub.peers.is_live(Slot(link.0)) {
            let (kind, copies) = match fault {
                Fault::Removed => (DatagramHeader::CLOSED, GOODBYE_COPIES),
                _ => (DatagramHeader::DROPPED, 1),
            };
            self.hub.end(Slot(link.0), fault);
            (0..copies).for_each(|_| self.hub.say(Slot(link.0), kind));
            self.hub.send_queue.flush();
        }
    }

    fn limit_patience(&mut self) {
        self.hub.limit_patience();
    }

    fn finish(&mut self) -> bool {
        self.closing.as_mut().is_none_or(|it| closing::finish(it, &mut self.hub))
    }

    fn shut_down(&mut self) {
        if self.closing.take().is_some() {
            closing::say_goodbye(&mut self.hub);
            self.hub.peers.slots().for_each(|slot| self.hub.peers[slot].stream.close());
            (self.hub.exposures, self.arrivals.transfers) = (<_>::default(), Transfers::default());
        }
    }
}
