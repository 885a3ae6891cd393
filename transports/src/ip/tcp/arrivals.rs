//! What comes in: new connections, their hellos, and the bytes of peers' streams.

use std::cmp::Reverse;
use std::io::{ErrorKind, IoSlice};
use std::net::SocketAddr;

use nix::errno::Errno;

use super::connections::{Rank, Role};
use super::hub::{DROPPED, Hub};
use super::peer::{Peer, State};
use super::socket;
use super::stream::{AckDue, Ending};
use super::wire::{Greeting, Hello};
use crate::ip::address::Address;
use crate::ip::findings::Finding;
use crate::reliable::{NEVER, Nanos};
use crate::{Fault, Sink};

/// The most that one read takes. Its pages are not touched before they are needed.
const BUFFER: usize = 256 << 10;
/// The same while a chunk is expected, which is better read in place.
const BEFORE_CHUNK: usize = 4 << 10;
/// The most connections accepted in one poll.
const ACCEPTS: usize = 8;
/// How long an acknowledgement waits for a record to ride on.
const ACK_DELAY: Nanos = 5_000_000;
/// How long connections are left waiting when there is no descriptor for them.
const LISTENER_PAUSE: Nanos = 100_000_000;
/// A connection that starts further than this behind is cheaper to replace than to catch up.
const LONGEST_GAP: u64 = 1 << 20;

impl Rank {
    pub fn of(open: &Hello) -> Self {
        Self {
            generation: open.generation.get(),
            is_from_lower_id: open.from.get() < open.to.get(),
            preference: Reverse(open.choice),
        }
    }
}

pub struct Arrivals {
    buffer: Vec<u8>,
    /// Connections that were closed for lack of the key, or of an introduction.
    pub foreign: u64,
    /// The addresses that inquiries have brought, with their endpoints' identities.
    pub answers: Vec<(u64, Vec<u8>)>,
    /// The peers that may be due an acknowledgement, and when they get it.
    unacknowledged: Vec<u32>,
    acks_due: Nanos,
    listener_due: Nanos,
}

impl Arrivals {
    pub fn new() -> Self {
        let (buffer, unacknowledged) = (vec![0; BUFFER], Vec::new());
        Self {
            buffer,
            foreign: 0,
            answers: Vec::new(),
            unacknowledged,
            acks_due: NEVER,
            listener_due: NEVER,
        }
    }

    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.acks_due.min(self.listener_due)
    }

    pub fn advance(&mut self, hub: &mut Hub) {
        if self.acks_due <= hub.now {
            self.acks_due = NEVER;
            self.unacknowledged.drain(..).for_each(|slot| hub.acknowledge_if(slot, AckDue::Soon));
        }
        if self.listener_due <= hub.now {
            self.listener_due = NEVER;
            hub.connections.watch_listener(true);
        }
    }

    pub fn accept(&mut self, hub: &mut Hub, sink: &mut impl Sink) {
        for nth in 0..ACCEPTS {
            let Some(listener) = &hub.connections.listener else { return };
            let socket = match socket::accept(listener) {
                Ok(socket) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                // A lack of descriptors is reported even if no connection waits.
                Err(_) if nth > 0 => return,
                Err(_) if hub.evict() => continue,
                Err(_) => {
                    self.listener_due = hub.now + LISTENER_PAUSE;
                    return hub.connections.watch_listener(false);
                }
            };
            if hub.connections.count(Role::Stranger) >= hub.spare() {
                let strangers = hub.connections.with(Role::Stranger);
                let oldest = strangers.min_by_key(|(_, it)| it.since).map(|(key, _)| key);
                oldest.into_iter().for_each(|key| hub.connections.reset(key));
            }
            if let Ok(key) = hub.connections.add(socket, Role::Stranger, hub.now) {
                self.read_hello(hub, key, sink);
            }
        }
    }

    /// Reads once from a connection, and says whether it had anything.
    #[inline]
    pub fn read(&mut self, hub: &mut Hub, key: usize, sink: &mut impl Sink) -> bool {
        let connection = &mut hub.connections[key];
        let Role::Carrier(slot) = connection.role() else { return self.read_hello(hub, key, sink) };
        let stream = &mut hub.peers[slot as usize].stream;
        let is_up_to_date = connection.read == stream.received;
        let room =
            if stream.transfers.is_fetching() && is_up_to_date { BEFORE_CHUNK } else { BUFFER };
        let place = if is_up_to_date { stream.place_of_next() } else { &mut [] };
        match socket::read(&connection.socket, place, &mut self.buffer[..room]) {
            Err(Errno::EAGAIN | Errno::EINTR) => return false,
            // Only a process that ends, or an endpoint that closes, shuts its side in order.
            Ok(0) if matches!(connection.error, None | Some(Errno::EPIPE)) => hub.on_gone(slot),
            Ok(0) | Err(_) => hub.drop_carrier(slot),
            Ok(len) => {
                let in_place = len.min(place.len());
                if in_place > 0 {
                    connection.read += in_place as u64;
                    stream.took_in_place(in_place, sink);
                    hub.peers[slot as usize].last_used = hub.now;
                }
                let buffer = std::mem::take(&mut self.buffer);
                self.take(hub, (slot, key), &buffer[..len - in_place], sink);
                self.buffer = buffer;
            }
        }
        true
    }

    /// Takes a carrier's next bytes, less those that have come by another connection.
    #[inline]
    fn take(
        &mut self,
        hub: &mut Hub,
        (slot, key): (u32, usize),
        bytes: &[u8],
        sink: &mut impl Sink,
    ) {
        let (peer, connection) = (&mut hub.peers[slot as usize], &mut hub.connections[key]);
        let repeated = ((peer.stream.received - connection.read) as usize).min(bytes.len());
        connection.read += bytes.len() as u64;
        peer.liveness.was_heard = true;
        match peer.stream.take(&bytes[repeated..], peer.name, sink) {
            Ok(was_used) => peer.last_used = if was_used { hub.now } else { peer.last_used },
            Err(ending) => return hub.on_ending(slot, ending),
        }
        if peer.stream.ack_due == AckDue::Soon && self.unacknowledged.last() != Some(&slot) {
            self.unacknowledged.push(slot);
            self.acks_due = self.acks_due.min(hub.now + ACK_DELAY);
        }
        if peer.stream.has_chunk() {
            hub.flush(slot);
        }
        hub.acknowledge_if(slot, AckDue::Now);
    }

    #[cold]
    fn read_hello(&mut self, hub: &mut Hub, key: usize, sink: &mut impl Sink) -> bool {
        let connection = &mut hub.connections[key];
        let finding = match socket::read(&connection.socket, &mut [], &mut self.buffer) {
            Err(Errno::EAGAIN | Errno::EINTR) => return false,
            Ok(len @ 1..) => {
                let mut bytes = std::mem::take(&mut connection.hello_in);
                bytes.extend_from_slice(&self.buffer[..len]);
                match Hello::parse(&bytes) {
                    Ok(None) => connection.hello_in = bytes,
                    Ok(Some(greeting)) => self.on_hello(hub, key, greeting, sink),
                    Err(_) => {
                        self.foreign += u64::from(connection.role() == Role::Stranger);
                        hub.on_failed_dial(key, Some(Finding::Foreign));
                    }
                }
                return true;
            }
            ended => match connection.error.or(ended.err()) {
                None => Finding::Foreign,
                Some(error @ Errno::ECONNREFUSED) if socket::was_rejected(&connection.socket) => {
                    Finding::Unreachable(error as i32)
                }
                // A peer resets a connection that it has no use or no room for.
                Some(Errno::ECONNRESET) => Finding::Accepted,
                Some(error) => Finding::of_error(error as i32),
            },
        };
        hub.on_failed_dial(key, Some(finding));
        true
    }

    fn on_hello(&mut self, hub: &mut Hub, key: usize, greeting: Greeting, sink: &mut impl Sink) {
        let Greeting { hello, addresses, rest } = greeting;
        let is_for_us = hello.to.get() == hub.local.id;
        let slot = match (hub.connections[key].role(), hello.kind) {
            (Role::Dialled(slot), Hello::ANSWER | Hello::FAREWELL)
                if is_for_us && hello.from.get() == hub.peers[slot as usize].id =>
            {
                if hello.kind == Hello::FAREWELL {
                    return hub.on_ending(slot, Ending::Farewell(hello.choice));
                }
                slot
            }
            (Role::Stranger, Hello::OPEN) if is_for_us => {
                let known = hub.find(hello.from.get());
                let slot = known.or_else(|| introduce(hub, hello.from.get(), addresses, sink));
                let state = slot.map_or(State::Lost(DROPPED), |it| hub.peers[it as usize].state);
                let (Some(slot), State::Called { .. } | State::Open) = (slot, state) else {
                    let mut farewell = Hello::new(Hello::FAREWELL, hub.local.id, hello.from.get());
                    farewell.choice =
                        if let State::Lost(reason) = state { reason } else { DROPPED };
                    self.foreign += u64::from(slot.is_none());
                    return turn_away(hub, key, &farewell.encode([&[]; 2]));
                };
                hub.connections[key].rank = Rank::of(&hello);
                slot
            }
            (Role::Stranger, Hello::ASK) if is_for_us => {
                let tell = Hello::new(Hello::TELL, hub.local.id, hello.from.get());
                return turn_away(hub, key, &tell.encode([&[], &hub.introduction]));
            }
            (Role::Dialled(slot), Hello::TELL)
                if is_for_us && hub.peers[slot as usize].is_inquiry =>
            {
                self.answers.push((hub.peers[slot as usize].id, addresses[1].into()));
                return hub.end(slot, Fault::Removed, DROPPED);
            }
            (Role::Stranger, _) => {
                self.foreign += 1;
                return turn_away(hub, key, &Hello::new(Hello::NOT_HERE, 0, 0).encode([&[]; 2]));
            }
            _ => return hub.on_failed_dial(key, Some(Finding::Foreign)),
        };
        match adopt(hub, (slot, key), &hello) {
            Err(what) => {
                hub.on_failed_dial(key, None);
                hub.on_ending(slot, what.into());
            }
            Ok(false) => hub.on_failed_dial(key, None),
            Ok(true) => {
                self.take(hub, (slot, key), rest, sink);
                hub.flush(slot);
                let acked = hub.peers[slot as usize].stream.outgoing.acked();
                if hub.connections.get(key).is_some_and(|it| it.written + LONGEST_GAP < acked) {
                    hub.drop_carrier(slot);
                }
                while hub.connections.count(Role::Carrier(0)) > hub.cap && hub.evict() {}
            }
        }
    }
}

/// Adds the unknown peer that has these addresses, if the sink will have it.
fn introduce(
    hub: &mut Hub,
    id: u64,
    [own, whole]: [&[u8]; 2],
    sink: &mut impl Sink,
) -> Option<u32> {
    let address = Address::parse(own).filter(|it| it.id == id)?;
    let places = hub.local.candidates(&address).ok()?.iter().map(|it| it.1.to).collect();
    Some(hub.add(Peer::new(sink.introduce(whole)?, id, places)))
}

fn turn_away(hub: &mut Hub, key: usize, answer: &[u8]) {
    let _ = socket::write(&hub.connections[key].socket, &[IoSlice::new(answer)]);
    hub.connections.close(key);
}

/// Makes a connection whose peer has spoken its carrier, unless that has a better one.
fn adopt(hub: &mut Hub, (slot, key): (u32, usize), hello: &Hello) -> Result<bool, &'static str> {
    let (peer, rank) = (&mut hub.peers[slot as usize], hub.connections[key].rank);
    if hello.start.get() > peer.stream.received {
        return Err("a stream with a gap in it");
    }
    peer.stream.on_ack(hello.received.get())?;
    peer.generation = peer.generation.max(rank.generation);
    if peer.carrier.is_some_and(|carrier| hub.connections[carrier].rank >= rank) {
        return Ok(false);
    }
    peer.carrier.replace(key).into_iter().for_each(|worse| hub.connections.reset(worse));
    let connection = &mut hub.connections[key];
    connection.read = hello.start.get();
    if connection.role() == Role::Stranger {
        let mut answer = Hello::new(Hello::ANSWER, hub.local.id, peer.id);
        let start = peer.stream.outgoing.acked();
        (answer.start, answer.received) = (start.into(), peer.stream.received.into());
        connection.begin(answer.encode([&[]; 2]), start);
        let from = connection.socket.peer_addr().map(|it| it.ip().to_canonical());
        let is_it = |place: &SocketAddr| from.as_ref().is_ok_and(|&ip| place.ip() == ip);
        if !peer.has_reached_known {
            peer.known = peer.places.iter().position(is_it).or(peer.known);
        }
    } else {
        (peer.known, peer.has_reached_known) = (Some(rank.preference.0.into()), true);
    }
    hub.connections.make_carrier(key, slot, hub.now);
    // The peer may have adopted a better one already, so that has to stay until its answer comes.
    for attempt in peer.search.iter_mut().flat_map(|search| &mut search.attempts) {
        attempt.due = NEVER;
        let ended = attempt.connection.take_if(|&mut other| hub.connections[other].rank <= rank);
        ended.filter(|&other| other != key).into_iter().for_each(|it| hub.connections.reset(it));
        hub.searches_due = 0;
    }
    (peer.state, peer.connects) = (State::Open, peer.connects + 1);
    Ok(true)
}
