//! Joins peers to connections: writes a peer's stream, chooses which connections stay, and ends a
//! peer.

use std::time::Instant;

use hashbrown::HashMap;

use super::connections::{Connections, Role};
use super::peer::{Peer, STAGGER, State};
use super::stream::{AckDue, Ending};
use super::wire::Record;
use crate::ip::address::Address;
use crate::ip::findings::Finding;
use crate::reliable::{NEVER, Nanos};
use crate::{Fault, Header, PeerId};

/// Why one side ends all traffic: it has closed or removed the other, it has given up on it, or
/// another transport carries the two.
pub const CLOSED: u8 = 0;
pub const DROPPED: u8 = 1;
pub const DECLINED: u8 = 2;

/// A connection that has had no traffic for this long is idle, whatever it waits for. One that
/// ends sooner was short.
const IDLE: Nanos = 200_000_000;
/// The rest after a short connection. It doubles with each in a row, up to so many times.
const FIRST_REST: Nanos = 500_000;
const MOST_DOUBLINGS: u8 = 8;

/// A peer's end, with the fetches that it leaves.
pub struct Loss {
    pub peer: PeerId,
    pub fault: Fault,
    pub fetches: Vec<u32>,
}

pub struct Hub {
    pub local: Address,
    /// The endpoint's whole address.
    pub introduction: Vec<u8>,
    pub peers: Vec<Peer>,
    by_id: HashMap<u64, u32>,
    pub connections: Connections,
    /// The most carriers.
    pub cap: usize,
    pub evictions: u64,
    /// The peers that have a search, and when those are next looked at.
    pub sought: Vec<u32>,
    pub searches_due: Nanos,
    pub unreported: Vec<Loss>,
    /// As of the last `tick`.
    pub now: Nanos,
    epoch: Instant,
}

impl Hub {
    pub fn new(local: Address, connections: Connections, cap: usize) -> Self {
        let (introduction, peers, by_id, sought, unreported) = Default::default();
        Self {
            local,
            introduction,
            peers,
            by_id,
            connections,
            cap,
            evictions: 0,
            sought,
            searches_due: NEVER,
            unreported,
            now: 0,
            epoch: Instant::now(),
        }
    }

    #[inline]
    pub fn tick(&mut self) {
        self.now = self.epoch.elapsed().as_nanos() as Nanos;
    }

    /// The most connections that are dialled and unanswered, and the most that are strangers.
    pub fn spare(&self) -> usize {
        self.cap.clamp(Address::MAX_IF_ADDRS, 32)
    }

    pub fn find(&self, id: u64) -> Option<u32> {
        self.by_id.get(&id).copied()
    }

    pub fn add(&mut self, peer: Peer) -> u32 {
        let slot = self.peers.len() as u32;
        if !peer.is_inquiry {
            self.by_id.entry(peer.id).or_insert(slot);
        }
        self.peers.push(peer);
        slot
    }

    /// Writes what the kernel takes of a peer's stream, or sees to a connection for it.
    #[inline]
    pub fn flush(&mut self, slot: u32) {
        let peer = &mut self.peers[slot as usize];
        if let Some(key) = peer.carrier {
            let connection = &mut self.connections[key];
            peer.stream.add_chunk(connection.written);
            let has_more = connection.write(&peer.stream.outgoing)
                || (peer.stream.has_chunk() && connection.error.is_none());
            self.connections.await_room(key, has_more);
        }
        if peer.carrier.is_none() || peer.search.is_some() {
            self.flush_unanswered(slot);
        }
    }

    #[cold]
    fn flush_unanswered(&mut self, slot: u32) {
        let peer = &mut self.peers[slot as usize];
        let Some(search) = &mut peer.search else {
            if peer.stream.is_awaiting() || peer.stream.has_chunk() {
                self.seek(slot);
            }
            return;
        };
        for attempt in &mut search.attempts {
            let Some(key) = attempt.connection else { continue };
            let has_more = self.connections[key].write(&peer.stream.outgoing);
            self.connections.await_room(key, has_more);
            if self.connections[key].is_established {
                attempt.finding = Finding::Accepted;
            }
        }
    }

    /// Sends a bare acknowledgement, if one is due this soon and there is a connection for it.
    pub fn acknowledge_if(&mut self, slot: u32, due: AckDue) {
        let peer = &mut self.peers[slot as usize];
        if peer.stream.ack_due >= due && peer.carrier.is_some() {
            peer.stream.acknowledge(false);
            self.flush(slot);
        }
    }

    /// Resets a peer's carrier. The peer is sought again once anything waits for it.
    pub fn drop_carrier(&mut self, slot: u32) {
        let peer = &mut self.peers[slot as usize];
        let Some(key) = peer.carrier.take() else { return };
        let was_short = self.now - self.connections[key].since < IDLE;
        peer.short_connections =
            (peer.short_connections + 1).min(MOST_DOUBLINGS) * u8::from(was_short);
        peer.rests_until = self.now + (FIRST_REST << peer.short_connections) - FIRST_REST;
        self.connections.reset(key);
        // The peer may have reset it for a better one, whose answer is on its way.
        if let Some(old) = peer.search.take().filter(|it| it.connections().next().is_some()) {
            peer.begin_search(self.now + STAGGER);
            let attempts = peer.search.iter_mut().flat_map(|search| &mut search.attempts);
            attempts.zip(old.attempts).for_each(|(new, old)| new.connection = old.connection);
            self.searches_due = 0;
        }
        self.flush(slot);
    }

    /// Frees a descriptor, if a carrier has one: that of the idle peer that was used longest ago,
    /// or else the newest, so that transfers under way can end.
    pub fn evict(&mut self) -> bool {
        let carriers = self.connections.with(Role::Carrier(0)).filter_map(|(_, connection)| {
            let Role::Carrier(slot) = connection.role() else { return None };
            let Peer { stream, last_used, .. } = &self.peers[slot as usize];
            let is_busy = (stream.is_awaiting() || stream.transfers.is_fetching())
                && self.now - last_used < IDLE;
            Some((is_busy, if is_busy { NEVER - connection.since } else { *last_used }, slot))
        });
        let Some((.., slot)) = carriers.min() else { return false };
        self.acknowledge_if(slot, AckDue::Soon);
        self.drop_carrier(slot);
        self.evictions += 1;
        true
    }

    /// Ends a peer whose stream has ended.
    #[cold]
    pub fn on_ending(&mut self, slot: u32, ending: Ending) {
        const GAVE_UP: &str = "it has given up on this endpoint; its own error says why";
        match ending {
            Ending::Farewell(CLOSED) => self.end(slot, Fault::Closed, CLOSED),
            Ending::Farewell(DECLINED) => self.end(slot, super::declined(), DECLINED),
            Ending::Farewell(_) => self.end(slot, Fault::Other(GAVE_UP.into()), DROPPED),
            Ending::Fault(fault) => self.end(slot, fault, DROPPED),
        }
    }

    /// The peer's port or its end of the connection is closed.
    pub fn on_gone(&mut self, slot: u32) {
        let is_leaving = self.peers[slot as usize].stream.is_leaving;
        self.end(slot, if is_leaving { Fault::Closed } else { Fault::Died }, DROPPED);
    }

    /// Stops all traffic with a peer, and tells it the reason, unless that has been done. A poll
    /// reports the loss.
    pub fn end(&mut self, slot: u32, fault: Fault, reason: u8) {
        let peer = &mut self.peers[slot as usize];
        if !peer.is_live() {
            return;
        }
        peer.state = State::Lost(reason);
        let mut stream = std::mem::take(&mut peer.stream);
        stream.tell(Header { kind: Record::FAREWELL, word: reason.into(), bits: 0 }, &[], false);
        let search = peer.search.take();
        let dialled = search.iter().flat_map(|search| search.connections());
        for key in peer.carrier.take().into_iter().chain(dialled) {
            self.connections[key].write(&stream.outgoing);
            // After a reset the peer connects again, and is told then.
            match self.connections[key].has_written(&stream.outgoing) {
                true => self.connections.close(key),
                false => self.connections.reset(key),
            }
        }
        let loss = Loss { peer: peer.name, fault, fetches: stream.transfers.abandon() };
        self.unreported.extend((!peer.is_inquiry).then_some(loss));
    }
}
