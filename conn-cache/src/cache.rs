//! Joins the ends of connections to their seats, and to what is remembered of each peer.
//!
//! Only [`Cache::advance`] calls the host. Every other call notes what happened and returns, and
//! `advance` visits just the connections that something has happened to.

use std::collections::{BTreeMap, BTreeSet};

use crate::end::{Cause, End, Stage};
use crate::seats::{Key, SeatId, Seats, Use};
use crate::traffic::{Clock, Heat};
use crate::{Conn, Host, Kind, Link, Reason, Signal, Terms};

/// How the cache has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    /// The seats that are held, by connections that are opening, open or closing.
    pub connections: u32,
    /// The most that have been.
    pub peak: u32,
    /// The cap in force.
    pub cap: u32,
    /// Seats on which a connection has opened.
    pub promotions: u64,
    /// Seats that this side has vacated for others.
    pub evictions: u64,
}

/// All that a peer without a connection costs.
#[derive(Clone, Debug, Hash)]
struct Peer {
    heat: Heat,
    /// The seat of one of its open connections.
    seat: SeatId,
    generations: [u16; 3],
    /// The frames to send it before asking for a connection again.
    wait: u16,
    /// Connections that were turned down or evicted since one last opened.
    setbacks: u8,
}

/// The connections of one process.
#[derive(Clone, Debug, Hash)]
pub struct Cache {
    peers: Vec<Peer>,
    ends: BTreeMap<Conn, End>,
    seats: Seats,
    due: BTreeSet<Conn>,
    clock: Clock,
    promote_after: u16,
    promotions: u64,
}

impl Cache {
    /// A cache of this many seats, at least one, that a peer earns by `promote_after` frames.
    pub fn new(max_connections: u32, promote_after: u16) -> Self {
        let max = max_connections.max(1);
        let (seats, clock) = (Seats::new(max), Clock::new(max, promote_after));
        let (peers, ends, due) = Default::default();
        Self { peers, ends, seats, due, clock, promote_after, promotions: 0 }
    }

    /// Makes sure that peers up to this number are known.
    #[inline]
    pub fn add_peer(&mut self, peer: u32) {
        while self.peers.len() <= peer as usize {
            if self.peers.len() == self.peers.capacity() {
                // Doubling would double what a peer costs.
                self.peers.reserve_exact(self.peers.len() / 16 + 1);
            }
            let (heat, generations, wait, setbacks) = Default::default();
            self.peers.push(Peer { heat, seat: SeatId::NONE, generations, wait, setbacks });
        }
    }

    /// Counts frames that went to or came from a peer on a connection.
    #[inline]
    pub fn touch(&mut self, peer: u32, frames: u16) {
        self.seats.touch(self.peers[peer as usize].seat, frames, self.clock.tick(frames));
    }

    /// Counts frames that came from a peer some other way.
    #[inline]
    pub fn count_received(&mut self, peer: u32, frames: u16) {
        self.peers[peer as usize].heat.add(frames.into(), self.clock.tick(frames));
    }

    /// Counts frames that went to a peer some other way. True if it is time to [`want`](Self::want).
    #[inline]
    pub fn count_sent(&mut self, peer: u32, frames: u16) -> bool {
        let (peer, now) = (&mut self.peers[peer as usize], self.clock.tick(frames));
        peer.heat.add(frames.into(), now);
        peer.wait = peer.wait.saturating_sub(frames);
        let is_time = peer.wait == 0 && peer.heat.at(now) >= self.promote_after.into();
        if is_time {
            peer.wait = self.promote_after;
        }
        is_time
    }

    fn current(&self, link: Link) -> Conn {
        Conn { link, generation: self.peers[link.peer as usize].generations[link.kind as usize] }
    }

    /// Asks for a connection. One that is not needed may be turned down, here or by the peer. If
    /// the link's connection is closing, ask again after [`Host::ended`].
    pub fn want(&mut self, link: Link, terms: Terms) {
        let conn = self.current(link);
        if self.ends.contains_key(&conn) || self.admits(link, terms) {
            self.ends.entry(conn).or_insert_with(|| End::new(terms)).is_wanted = true;
            self.due.insert(conn);
        }
    }

    /// Takes a peer's signal. `conn` is named from this side.
    pub fn receive(&mut self, conn: Conn, terms: Terms, signal: Signal) {
        if conn == self.current(conn.link) {
            let end = self.ends.entry(conn).or_insert_with(|| End::new(terms));
            end.note(signal);
            // The very next signal may be of the next generation.
            if end.is_concluded() {
                self.conclude(conn);
            }
            self.due.insert(conn);
        }
    }

    /// Whether the connection can be posted to. A pinned one can unless it has failed.
    pub fn is_usable(&self, conn: Conn) -> bool {
        self.ends.get(&conn).is_some_and(|end| end.stage == Stage::Open && !end.is_cut_short())
    }

    /// Whether a transfer may start. None may on a connection that is waiting to close.
    pub fn may_pin(&self, conn: Conn) -> bool {
        let takes_more = |end: &End| end.cause.is_none() || end.has_turn;
        self.is_usable(conn) && self.ends.get(&conn).is_some_and(takes_more)
    }

    /// Keeps both ends of a connection for a transfer, if one may start. Pairs with `unpin`.
    pub fn pin(&mut self, conn: Conn) -> bool {
        let may_pin = self.may_pin(conn);
        self.update(conn, |end| end.pins += u32::from(may_pin));
        may_pin
    }

    /// Ends a transfer. Its connection may have failed and gone since.
    pub fn unpin(&mut self, conn: Conn) {
        self.update(conn, |end| end.pins = end.pins.saturating_sub(1));
    }

    /// Says that a connection has had its chance to carry what waited for it.
    pub fn end_turn(&mut self, conn: Conn) {
        self.update(conn, |end| end.has_turn = false);
    }

    /// Closes a connection as an eviction does: once its transfers and its turn have ended.
    pub fn close(&mut self, conn: Conn) {
        self.update(conn, |end| _ = end.cause.get_or_insert(Cause::Untold(Reason::Evicted)));
    }

    /// Closes a connection whose queue pair is of no further use, whatever is pinned.
    pub fn fail(&mut self, conn: Conn) {
        self.update(conn, |end| {
            if end.stage <= Stage::Open && !end.is_cut_short() {
                end.cause = Some(Cause::Untold(Reason::Broken));
            }
        });
    }

    /// Destroys a peer's connections without a handshake. Nothing more may be said of that peer.
    pub fn forget(&mut self, peer: u32) {
        for conn in self.connections(peer).collect::<Vec<_>>() {
            self.update(conn, |end| end.cause = Some(Cause::PeerLost));
        }
    }

    /// The connections with a peer that are opening, open or closing.
    pub fn connections(&self, peer: u32) -> impl Iterator<Item = Conn> {
        self.ends_of(peer).map(|(&conn, _)| conn)
    }

    /// Whether [`advance`](Self::advance) has anything to do or to ask.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.due.is_empty()
    }

    /// Whether any connection waits for a seat.
    pub fn has_line(&self) -> bool {
        self.seats.has_line()
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        let Seats { peak, cap, evictions, .. } = self.seats;
        Stats { connections: self.seats.held(), peak, cap, promotions: self.promotions, evictions }
    }

    /// Takes every connection as far as it can go, and says whether any moved.
    pub fn advance(&mut self, host: &mut impl Host) -> bool {
        let (mut moved, mut polled) = (false, Vec::new());
        loop {
            if let Some(conn) = self.due.pop_first() {
                while self.step(conn, host) {
                    moved = true;
                }
                polled.extend(self.ends.get(&conn).is_some_and(End::needs_polling).then_some(conn));
            } else if let Some(seat) = self.seats.next_in_line() {
                self.grant(seat);
            } else if let Some(seat) = self.seats.evict() {
                self.due.extend(&self.seats[seat].holders);
            } else {
                self.due.extend(polled);
                return moved;
            }
        }
    }

    fn ends_of(&self, peer: u32) -> impl Iterator<Item = (&Conn, &End)> {
        let first = Conn { link: Link { peer, kind: Kind::Rc }, generation: 0 };
        self.ends.range(first..).take_while(move |(conn, _)| conn.link.peer == peer)
    }

    fn update(&mut self, conn: Conn, change: impl FnOnce(&mut End)) {
        if let Some(end) = self.ends.get_mut(&conn) {
            change(end);
            recount(&mut self.seats, end);
            self.due.extend(end.cause.map(|_| conn));
        }
    }

    fn admits(&mut self, link: Link, terms: Terms) -> bool {
        let (heat, now) = (self.peers[link.peer as usize].heat, self.clock.epoch());
        terms.needed || self.seats.admits(key(link, terms), heat.at(now), now)
    }

    fn conclude(&mut self, conn: Conn) {
        if conn == self.current(conn.link) {
            let Link { peer, kind } = conn.link;
            self.peers[peer as usize].generations[kind as usize] = conn.generation.wrapping_add(1);
        }
    }

    fn queue(&mut self, conn: Conn, terms: Terms) {
        if !self.admits(conn.link, terms) {
            return self.update(conn, |end| end.cause = Some(Cause::Untold(Reason::Full)));
        }
        let (heat, now) = (self.peers[conn.link.peer as usize].heat, self.clock.epoch());
        let seat = self.seats.join(key(conn.link, terms), conn, heat.at(now), now);
        self.update(conn, |end| (end.stage, end.seat) = (Stage::Queued, Some((seat, None))));
        if self.seats.is_shared(seat) {
            self.grant(seat);
        }
    }

    fn grant(&mut self, seat: SeatId) {
        for conn in self.seats.grant(seat) {
            let seat = Some((seat, Some(Use::Busy)));
            self.update(conn, |end| (end.stage, end.seat) = (Stage::Seated, seat));
            self.due.insert(conn);
        }
    }

    /// Takes one end a step on, and keeps the books. Says whether another step may follow.
    fn step(&mut self, conn: Conn, host: &mut impl Host) -> bool {
        let Some(end) = self.ends.get_mut(&conn) else { return false };
        let (before, terms, seat) = (end.stage, end.terms, end.seat.map(|(seat, _)| seat));
        if end.needs_seat() {
            self.queue(conn, terms);
            return true;
        }
        if before == Stage::Open && seat.is_some_and(|seat| self.seats[seat].is_vacating) {
            end.cause.get_or_insert(Cause::Untold(Reason::Evicted));
        }
        if let Err(reason) = end.step(conn, host) {
            end.cause = Some(Cause::Untold(reason));
            if let (Reason::Refused, Some(seat)) = (reason, seat) {
                self.seats.lower_cap(self.clock.epoch());
                // A shared seat may itself hold all the queue pairs that there are.
                if terms.needed {
                    self.seats.vacate(seat);
                    self.due.extend(&self.seats[seat].holders);
                }
            }
            return true;
        }
        recount(&mut self.seats, end);
        let moved = end.stage != before;
        if moved {
            self.entered(conn, before, host);
        }
        moved
    }

    fn entered(&mut self, conn: Conn, before: Stage, host: &mut impl Host) {
        let Some(end) = self.ends.get_mut(&conn) else { return };
        let (peer, now) = (&mut self.peers[conn.link.peer as usize], self.clock.epoch());
        let reason = end.reason();
        match (end.stage, end.seat) {
            (Stage::Open, Some((seat, _))) => {
                (peer.seat, peer.setbacks) = (seat, 0);
                let is_first = !std::mem::replace(&mut self.seats[seat].has_opened, true);
                self.promotions += u64::from(is_first);
            }
            (Stage::Draining, seat) => {
                if matches!(reason, Some(Reason::Evicted | Reason::Full | Reason::Refused)) {
                    peer.setbacks = peer.setbacks.saturating_add(1);
                    let wait = u32::from(self.promote_after.max(1)) << peer.setbacks.min(16);
                    peer.wait = wait.try_into().unwrap_or(u16::MAX);
                }
                match seat {
                    Some((seat, None)) => {
                        end.seat = None;
                        self.seats.leave(seat, conn, None);
                    }
                    Some((seat, _)) if before == Stage::Open => {
                        let seat = &self.seats[seat];
                        peer.heat = Heat::new(seat.heat.at(now) / seat.holders.len() as u32, now);
                        self.find_seat(conn.link.peer);
                    }
                    _ => {}
                }
            }
            (Stage::Settling, _) => {
                let was_refused = end.is_wanted && reason == Some(Reason::Refused);
                host.ended(conn.link, if was_refused { peer.setbacks } else { 0 });
                self.conclude(conn);
            }
            (Stage::Gone, seat) => {
                self.ends.remove(&conn);
                seat.into_iter().for_each(|(seat, held)| self.seats.leave(seat, conn, held));
            }
            _ => {}
        }
    }

    fn find_seat(&mut self, peer: u32) {
        let open = self.ends_of(peer).find(|(_, end)| end.stage == Stage::Open);
        let seat = open.and_then(|(_, end)| end.seat);
        self.peers[peer as usize].seat = seat.map_or(SeatId::NONE, |(seat, _)| seat);
    }
}

fn key(link: Link, terms: Terms) -> Key {
    if link.kind == Kind::Rc { Key::Peer(link.peer) } else { Key::Node(terms.node) }
}

fn recount(seats: &mut Seats, end: &mut End) {
    let usage = end.usage();
    if let Some((seat, Some(counted))) = &mut end.seat {
        seats.change(*seat, std::mem::replace(counted, usage), usage);
    }
}
