//! udp and tcp as one transport, which finds for each peer the address and the protocol that work.
//!
//! The first frames go at once, by udp to the best guess, and are kept until one is acknowledged.
//! If none is, `probing` tries the other addresses, and `search` lets tcp take over. A peer that has
//! come to rest on one transport stays there.

mod lookup;
mod part;
mod peers;
mod polling;
mod probing;
mod search;
mod tap;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use self::lookup::Lookups;
pub(super) use self::part::Part;
use self::peers::{Peers, Way};
use self::polling::Turns;
use self::tap::Event;
use super::Config;
use super::address::{Address, NetNamespace, Unreachable};
use super::tcp::Tcp;
use super::tcp::wire::MAX_FRAME;
use super::udp::Udp;
use crate::reliable::silence::{self, CLOSING_PATIENCE, ENDLESS};
use crate::reliable::{NEVER, Nanos};
use crate::{Fault, Handle, Header, Lane, Link, LinkId, PeerId, Sink, Transport};

/// An endpoint's transports over IP.
pub struct Ip {
    /// The names of its interfaces, as its opener notes for reports.
    pub interface_names: Vec<String>,
    /// Why it lacks a transport that is allowed, in the same way.
    pub failure: String,
    udp: Option<Udp>,
    tcp: Option<Tcp>,
    peers: Peers,
    /// The peers whose searches are under way, and when the next is due, by udp's clock.
    sought: Vec<u32>,
    searches_due: Nanos,
    events: Vec<(PeerId, Event)>,
    turns: Turns,
    lookups: Lookups,
    local: Part,
    address: Vec<u8>,
    /// The endpoint's whole address.
    introduction: Vec<u8>,
    epoch: Instant,
}

impl Ip {
    /// How much longer its address is than that of udp.
    pub const EXTRA_LEN: usize = Part::EXTRA_LEN;

    /// Joins these transports, which were opened with this configuration.
    pub fn new(config: &Config, mut udp: Option<Udp>, tcp: Option<Tcp>) -> io::Result<Self> {
        udp.iter_mut().for_each(Udp::hold_trials);
        let (port, if_addrs) =
            (udp.as_ref().map_or(0, |it| it.stats().port), config.if_addrs[..].into());
        let local = Part {
            udp: Address { id: config.id, netns: NetNamespace::this()?, port, if_addrs },
            tcp_port: tcp.as_ref().map_or(0, |it| it.stats().port),
        };
        let (interface_names, failure, peers, sought, events, turns) = Default::default();
        let (address, epoch) = (local.encode(), Instant::now());
        Ok(Self {
            interface_names,
            failure,
            udp,
            tcp,
            peers,
            sought,
            searches_due: NEVER,
            events,
            turns,
            lookups: Lookups::new(silence::patience(config.peer_timeout)),
            introduction: Vec::new(),
            local,
            address,
            epoch,
        })
    }

    /// Its part of the endpoint's address.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// The UDP transport, for its own counts.
    pub fn udp(&self) -> Option<&Udp> {
        self.udp.as_ref()
    }

    /// The TCP transport, for its own counts.
    pub fn tcp(&self) -> Option<&Tcp> {
        self.tcp.as_ref()
    }

    /// Whether udp and whether tcp may reach the peer that has this part. The peer finds the same.
    pub fn reach(&self, address: &[u8]) -> Result<[bool; 2], Unreachable> {
        let theirs = Part::parse(address)?;
        self.local.udp.destination_of(&theirs.udp).map(|_| self.local.shares(&theirs))
    }

    /// Whether it is tcp that carries a peer, or did until that was lost.
    pub fn is_on_tcp(&self, peer: PeerId) -> bool {
        self.peers.find(peer).is_some_and(|slot| {
            let (peer, udp) = (&self.peers[slot], self.udp.as_ref());
            peer.tcp != LinkId::NONE
                && (peer.udp == LinkId::NONE || udp.is_some_and(|it| it.is_abandoned(peer.udp)))
        })
    }

    fn time(&self) -> Nanos {
        self.epoch.elapsed().as_nanos() as Nanos
    }

    /// The transport that a link's frames go by now, and its number there.
    fn carrier(&mut self, link: LinkId) -> Option<(&mut dyn Transport, LinkId)> {
        let peer = self.peers.get(link)?;
        match peer.way {
            Way::Udp | Way::Trial => Some((self.udp.as_mut()?, peer.udp)),
            Way::Tcp => Some((self.tcp.as_mut()?, peer.tcp)),
            Way::Lost => None,
        }
    }

    fn both(&mut self) -> impl Iterator<Item = &mut dyn Transport> {
        let udp = self.udp.iter_mut().map(|it| it as _);
        udp.chain(self.tcp.iter_mut().map(|it| it as _))
    }

    /// Sends a frame by udp while its peer is sought, and keeps it if tcp may need it.
    #[cold]
    fn send_in_search(
        &mut self,
        slot: u32,
        send: impl FnOnce(&mut Udp, LinkId, &mut dyn FnMut(Header, &[u8])) -> bool,
    ) -> bool {
        self.keep_udp_if_it_works(slot);
        let peer = &mut self.peers[slot];
        let (Some(udp), Some(search)) = (&mut self.udp, &mut peer.search) else { return false };
        let mut keep = |header, payload: &[u8]| {
            search.kept.extend((peer.way == Way::Trial).then(|| (header, payload.into())));
        };
        let is_sent = send(udp, peer.udp, &mut keep);
        if search.began == NEVER {
            self.awaken(slot);
        }
        is_sent
    }
}

impl Transport for Ip {
    fn set_introduction(&mut self, address: &[u8]) {
        self.both().for_each(|it| it.set_introduction(address));
        self.introduction = address.into();
    }

    fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        let slot = self.peers.find(peer).unwrap_or_else(|| match Part::parse(address) {
            Ok(theirs) => self.add_peer(peer, theirs),
            Err(why) => self.add_lost(peer, Fault::Other(why.to_string())),
        });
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
        match (self.peers.get(link), &mut self.udp, &mut self.tcp) {
            (Some(peer), _, Some(tcp)) if peer.way == Way::Tcp => {
                tcp.send_with(peer.tcp, lane, want, fill)
            }
            (Some(peer), Some(udp), _) if peer.search.is_none() => {
                udp.send_with(peer.udp, lane, want, fill)
            }
            (Some(_), ..) => self.send_in_search(link.0, |udp, link, keep| {
                udp.send_with(link, lane, want, |room| {
                    let (header, used) = fill(room);
                    keep(header, &room[..used]);
                    (header, used)
                })
            }),
            _ => false,
        }
    }

    #[inline]
    fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        match (self.peers.get(link), &mut self.udp, &mut self.tcp) {
            (Some(peer), _, Some(tcp)) if peer.way == Way::Tcp => {
                tcp.send(peer.tcp, header, payload)
            }
            (Some(peer), Some(udp), _) if peer.search.is_none() => {
                udp.send(peer.udp, header, payload)
            }
            (Some(_), ..) => self.send_in_search(link.0, |udp, link, keep| {
                udp.send(link, header, payload).then(|| keep(header, payload)).is_some()
            }),
            _ => false,
        }
    }

    fn begin_burst(&mut self, link: LinkId) {
        self.carrier(link).into_iter().for_each(|(it, link)| it.begin_burst(link));
    }

    fn end_burst(&mut self, link: LinkId) {
        self.carrier(link).into_iter().for_each(|(it, link)| it.end_burst(link));
    }

    fn is_congested(&mut self, link: LinkId) -> bool {
        self.carrier(link).is_some_and(|(it, link)| it.is_congested(link))
    }

    unsafe fn expose(&mut self, link: LinkId, data: *const u8, len: usize) -> Option<Handle> {
        let (carrier, link) = self.carrier(link)?;
        // SAFETY: the caller's promise is passed on. A fall ends udp's exposures.
        unsafe { carrier.expose(link, data, len) }
    }

    fn retract(&mut self, link: LinkId, handle: Handle) {
        match (self.peers.get(link), &mut self.udp, &mut self.tcp) {
            (Some(peer), _, Some(tcp)) if Tcp::has_made(handle) => tcp.retract(peer.tcp, handle),
            (Some(peer), Some(udp), _) => udp.retract(peer.udp, handle),
            _ => {}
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
        if self.peers.get(link).is_some_and(|it| it.search.is_some()) {
            self.awaken(link.0);
        }
        // SAFETY: the caller's promise is passed on. A fall fails udp's fetches, and tcp refuses
        // udp's handles, so that such data comes in frames.
        self.carrier(link)
            .is_some_and(|(it, link)| unsafe { it.fetch(link, from, into, len, token) })
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.poll_both(sink)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let udp = self.udp.iter().flat_map(Transport::descriptors);
        udp.chain(self.tcp.iter().flat_map(Transport::descriptors)).collect()
    }

    fn arm(&mut self) -> Duration {
        self.turns = Turns::default();
        let timeout = self.both().map(|it| it.arm()).min().unwrap_or(Duration::MAX);
        let lookup = self.lookups.deadline().map(|due| due.saturating_sub(self.time()));
        let timeout = timeout.min(lookup.map_or(Duration::MAX, Duration::from_nanos));
        match self.udp.as_ref().filter(|_| self.searches_due != NEVER) {
            Some(udp) => {
                timeout.min(Duration::from_nanos(self.searches_due.saturating_sub(udp.time())))
            }
            None => timeout,
        }
    }

    fn undelivered_at(&mut self, link: LinkId) -> Option<Duration> {
        let (carrier, link) = self.carrier(link)?;
        carrier.undelivered_at(link).map(|_| self.epoch.elapsed())
    }

    fn disconnect(&mut self, link: LinkId, fault: Fault) {
        self.carrier(link).into_iter().for_each(|(it, link)| it.disconnect(link, fault.clone()));
        if let (Some(peer), Some(tcp)) = (self.peers.get(link), &mut self.tcp) {
            tcp.disconnect(peer.tcp, fault);
        }
    }

    fn limit_patience(&mut self) {
        self.both().for_each(|it| it.limit_patience());
        if self.lookups.patience == ENDLESS {
            self.lookups.patience = CLOSING_PATIENCE;
        }
    }

    fn finish(&mut self) -> bool {
        self.both().fold(true, |all, it| all & it.finish())
    }

    fn shut_down(&mut self) {
        self.both().for_each(|it| it.shut_down());
        (self.sought, self.searches_due) = (Vec::new(), NEVER);
        self.lookups = Lookups::new(0);
    }
}
