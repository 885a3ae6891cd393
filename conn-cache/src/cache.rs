//! Joins the ends of connections to their slots, and to what is remembered of each peer.
//!
//! Only [`Cache::advance`] calls the host. Every other call notes what happened and returns, and
//! `advance` visits just the connections that something has happened to.

use std::collections::{BTreeMap, BTreeSet};

use crate::end::{Cause, End, Stage};
use crate::slots::{Key, SlotId, Slots, Use};
use crate::traffic::{Clock, RecentTraffic};
use crate::{Conn, Host, Kind, Link, PeerInfo, Reason, Signal};

/// How the cache has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    /// The slots that are held, by connections that are opening, open or closing.
    pub connections: u32,
    /// The most that have been.
    pub peak: u32,
    /// The cap in force.
    pub cap: u32,
    /// Slots on which a connection has opened.
    pub promotions: u64,
    /// Slots that this side has vacated for others.
    pub evictions: u64,
}

/// All that a peer without a connection costs.
#[derive(Clone, Debug, Hash)]
struct Peer {
    recent_traffic: RecentTraffic,
    /// The slot of one of its open connections.
    slot: SlotId,
    generations: [u16; 3],
    /// The frames to send it before asking for a connection again.
    wait: u16,
    /// Connections that were turned down or evicted since one last opened.
    failed_attempts: u8,
}

/// The connections of one process.
#[derive(Clone, Debug, Hash)]
pub struct Cache {
    peers: Vec<Peer>,
    ends: BTreeMap<Conn, End>,
    slots: Slots,
    due: BTreeSet<Conn>,
    clock: Clock,
    promote_after: u16,
    promotions: u64,
}

impl Cache {
    /// A cache of this many slots, at least one. A peer gets one after `promote_after` recent
    /// frames.
    pub fn new(max_connections: u32, promote_after: u16) -> Self {
        let max = max_connections.max(1);
        let (slots, clock) = (Slots::new(max), Clock::new(max, promote_after));
        let (peers, ends, due) = Default::default();
        Self { peers, ends, slots, due, clock, promote_after, promotions: 0 }
    }

    /// Makes sure that peers up to this number are known.
    #[inline]
    pub fn add_peer(&mut self, peer: u32) {
        while self.peers.len() <= peer as usize {
            if self.peers.len() == self.peers.capacity() {
                // Doubling would double what a peer costs.
                self.peers.reserve_exact(self.peers.len() / 16 + 1);
            }
            let (recent_traffic, generations, wait, failed_attempts) = Default::default();
            self.peers.push(Peer {
                recent_traffic,
                slot: SlotId::NONE,
                generations,
                wait,
                failed_attempts,
            });
        }
    }

    /// Counts frames that went to or came from a peer on a connection.
    #[inline]
    pub fn touch(&mut self, peer: u32, frames: u16) {
        self.slots.touch(self.peers[peer as usize].slot, frames, self.clock.tick(frames));
    }

    /// Counts frames that came from a peer some other way.
    #[inline]
    pub fn count_received(&mut self, peer: u32, frames: u16) {
        self.peers[peer as usize].recent_traffic.add(frames.into(), self.clock.tick(frames));
    }

    /// Counts frames that went to a peer some other way. True if it is time to
    /// [`want`](Self::want).
    #[inline]
    pub fn count_sent(&mut self, peer: u32, frames: u16) -> bool {
        let (peer, now) = (&mut self.peers[peer as usize], self.clock.tick(frames));
        peer.recent_traffic.add(frames.into(), now);
        peer.wait = peer.wait.saturating_sub(frames);
        let is_time = peer.wait == 0 && peer.recent_traffic.at(now) >= self.promote_after.into();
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
    pub fn want(&mut self, link: Link, peer_info: PeerInfo) {
        let conn = self.current(link);
        if self.ends.contains_key(&conn) || self.admits(link, peer_info) {
            self.ends.entry(conn).or_insert_with(|| End::new(peer_info)).is_wanted = true;
            self.due.insert(conn);
        }
    }

    /// Takes a peer's signal. `conn` is named from this side.
    pub fn receive(&mut self, conn: Conn, peer_info: PeerInfo, signal: Signal) {
        if conn == self.current(conn.link) {
            let end = self.ends.entry(conn).or_insert_with(|| End::new(peer_info));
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
        let takes_more = |end: &End| end.cause.is_none() || end.in_grace_period;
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
    pub fn end_grace_period(&mut self, conn: Conn) {
        self.update(conn, |end| end.in_grace_period = false);
    }

    /// Closes a connection as an eviction does: once its transfers and its grace period have ended.
    pub fn close(&mut self, conn: Conn) {
        self.update(conn, |end| _ = end.cause.get_or_insert(Cause::Untold(Reason::Evicted)));
    }

    /// Gives up the slot of an open connection, so that the next that is wanted has room.
    pub fn evict(&mut self, conn: Conn) {
        if let Some((slot, Some(_))) = self.ends.get(&conn).and_then(|end| end.slot) {
            self.slots.evictions += 1;
            self.slots.vacate(slot);
            self.due.extend(&self.slots[slot].holders);
        }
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

    /// Whether a connection is opening or open, and not about to close.
    pub fn is_kept(&self, conn: Conn) -> bool {
        self.ends.get(&conn).is_some_and(|end| end.cause.is_none())
    }

    /// The open connections that no transfer uses, each with the recent traffic of its slot.
    pub fn idle(&self) -> impl Iterator<Item = (Conn, u32)> {
        self.ends.iter().filter_map(|(&conn, end)| match end.slot {
            Some((slot, Some(Use::Idle))) if !self.slots[slot].is_vacating => {
                Some((conn, self.slots[slot].recent_traffic.at(self.clock.epoch())))
            }
            _ => None,
        })
    }

    /// Whether a link could have a connection at no other's cost.
    pub fn has_room(&self, link: Link, peer_info: PeerInfo) -> bool {
        self.slots.has_room(key(link, peer_info))
    }

    /// How many slots RC holds or waits for, and is not giving back.
    pub fn rc_slots(&self) -> u32 {
        self.slots.for_peers
    }

    /// Whether [`advance`](Self::advance) has anything to do or to ask.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.due.is_empty()
    }

    /// Whether any connection waits for a slot.
    pub fn has_waiters(&self) -> bool {
        self.slots.has_waiters()
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        let Slots { peak, cap, evictions, .. } = self.slots;
        Stats { connections: self.slots.held(), peak, cap, promotions: self.promotions, evictions }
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
            } else if let Some(slot) = self.slots.next_waiter() {
                self.grant(slot);
            } else if let Some(slot) = self.slots.evict() {
                self.due.extend(&self.slots[slot].holders);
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
            recount(&mut self.slots, end);
            self.due.extend(end.cause.map(|_| conn));
        }
    }

    fn admits(&mut self, link: Link, peer_info: PeerInfo) -> bool {
        let (recent_traffic, now) =
            (self.peers[link.peer as usize].recent_traffic, self.clock.epoch());
        peer_info.needed || self.slots.admits(key(link, peer_info), recent_traffic.at(now), now)
    }

    fn conclude(&mut self, conn: Conn) {
        if conn == self.current(conn.link) {
            let Link { peer, kind } = conn.link;
            self.peers[peer as usize].generations[kind as usize] = conn.generation.wrapping_add(1);
        }
    }

    fn queue(&mut self, conn: Conn, peer_info: PeerInfo) {
        if !self.admits(conn.link, peer_info) {
            return self.update(conn, |end| end.cause = Some(Cause::Untold(Reason::Full)));
        }
        let (recent_traffic, now) =
            (self.peers[conn.link.peer as usize].recent_traffic, self.clock.epoch());
        let slot = self.slots.join(key(conn.link, peer_info), conn, recent_traffic.at(now), now);
        self.update(conn, |end| (end.stage, end.slot) = (Stage::Queued, Some((slot, None))));
        if self.slots.is_shared(slot) {
            self.grant(slot);
        }
    }

    fn grant(&mut self, slot: SlotId) {
        for conn in self.slots.grant(slot) {
            let slot = Some((slot, Some(Use::Busy)));
            self.update(conn, |end| (end.stage, end.slot) = (Stage::Admitted, slot));
            self.due.insert(conn);
        }
    }

    /// Takes one end a step on, and keeps the books. Says whether another step may follow.
    fn step(&mut self, conn: Conn, host: &mut impl Host) -> bool {
        let Some(end) = self.ends.get_mut(&conn) else { return false };
        let (before, peer_info, slot) = (end.stage, end.peer_info, end.slot.map(|(slot, _)| slot));
        if end.needs_slot() {
            self.queue(conn, peer_info);
            return true;
        }
        if before == Stage::Open && slot.is_some_and(|slot| self.slots[slot].is_vacating) {
            end.cause.get_or_insert(Cause::Untold(Reason::Evicted));
        }
        if let Err(reason) = end.step(conn, host) {
            end.cause = Some(Cause::Untold(reason));
            if let (Reason::Refused, Some(slot)) = (reason, slot) {
                self.slots.lower_cap(self.clock.epoch());
                // A shared slot may itself hold all the queue pairs that there are.
                if peer_info.needed {
                    self.slots.vacate(slot);
                    self.due.extend(&self.slots[slot].holders);
                }
            }
            return true;
        }
        recount(&mut self.slots, end);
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
        match (end.stage, end.slot) {
            (Stage::Open, Some((slot, _))) => {
                (peer.slot, peer.failed_attempts) = (slot, 0);
                let is_first = !std::mem::replace(&mut self.slots[slot].has_opened, true);
                self.promotions += u64::from(is_first);
            }
            (Stage::Draining, slot) => {
                if matches!(reason, Some(Reason::Evicted | Reason::Full | Reason::Refused)) {
                    peer.failed_attempts = peer.failed_attempts.saturating_add(1);
                    let wait = u32::from(self.promote_after.max(1)) << peer.failed_attempts.min(16);
                    peer.wait = wait.try_into().unwrap_or(u16::MAX);
                }
                match slot {
                    Some((slot, None)) => {
                        end.slot = None;
                        self.slots.leave(slot, conn, None);
                    }
                    Some((slot, _)) if before == Stage::Open => {
                        let slot = &self.slots[slot];
                        peer.recent_traffic = RecentTraffic::new(
                            slot.recent_traffic.at(now) / slot.holders.len() as u32,
                            now,
                        );
                        self.find_slot(conn.link.peer);
                    }
                    _ => {}
                }
            }
            (Stage::Settling, _) => {
                let was_refused = end.is_wanted && reason == Some(Reason::Refused);
                host.ended(conn.link, if was_refused { peer.failed_attempts } else { 0 });
                self.conclude(conn);
            }
            (Stage::Gone, slot) => {
                self.ends.remove(&conn);
                slot.into_iter().for_each(|(slot, held)| self.slots.leave(slot, conn, held));
            }
            _ => {}
        }
    }

    fn find_slot(&mut self, peer: u32) {
        let open = self.ends_of(peer).find(|(_, end)| end.stage == Stage::Open);
        let slot = open.and_then(|(_, end)| end.slot);
        self.peers[peer as usize].slot = slot.map_or(SlotId::NONE, |(slot, _)| slot);
    }
}

fn key(link: Link, peer_info: PeerInfo) -> Key {
    if link.kind == Kind::Rc { Key::Peer(link.peer) } else { Key::Node(peer_info.node) }
}

fn recount(slots: &mut Slots, end: &mut End) {
    let usage = end.usage();
    if let Some((slot, Some(counted))) = &mut end.slot {
        slots.change(*slot, std::mem::replace(counted, usage), usage);
    }
}
