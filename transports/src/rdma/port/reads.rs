//! Fetches by RDMA read, on RC and XRC.
//!
//! A buffer that both sides have pinned takes one read. Otherwise it goes in pieces, a few at a
//! time, so that each side registers one piece while another is on the wire. Each peer has its own
//! queue, so one that does not answer holds up no other. A fetch ends only when no piece is out.
//!
//! A queue pins its connection from before its first piece until after its last. Once that is to
//! close, it finishes the fetches that it had, and later ones wait for the next connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use slab::Slab;
use tagwire_conn_cache::Cache;

use super::hub::Hub;
use super::nic::Nic;
use super::peer::{Connected, Slot};
use super::wire::{Record, Ticket};
use crate::rdma::device::{LocalKey, Remote, RemoteKey, Sge};
use crate::rdma::pins::{Access, Pin, Span};

/// Pieces out to one peer: of pipelined fetches, and of those that take one read.
const PIPELINE: usize = 3;
const WHOLE_READS: usize = 16;

struct Fetch {
    peer: Slot,
    token: u32,
    ticket: Ticket,
    into: Span,
    whole: Option<Pin>,
    /// The bytes that have been given to pieces.
    issued: usize,
    pieces: usize,
    failed: bool,
}

enum Stage {
    Asked,
    /// Its fetch has gone on without it. It keeps its key, so that the answer finds no other piece.
    Unwanted(Slot),
    Granted(Remote),
    Reading(Option<Pin>),
}

struct Piece {
    fetch: usize,
    into: Span,
    stage: Stage,
}

#[derive(Default)]
struct PeerReads {
    /// Fetches that have bytes left to give to pieces.
    waiting: VecDeque<usize>,
    granted: VecDeque<usize>,
    pieces: usize,
    pinned: Option<Connected>,
    /// How many of the waiting fetches, from the oldest, may use the pinned connection.
    admitted: usize,
}

#[derive(Default)]
pub struct Reads {
    fetches: Slab<Fetch>,
    pieces: Slab<Piece>,
    by_peer: BTreeMap<Slot, PeerReads>,
    /// The lines that a poll visits: all but those that wait for a connection.
    active: BTreeSet<Slot>,
    on_the_wire: usize,
    /// A pin was refused, and is not worth asking for again until a read ends.
    starved: bool,
    /// Tokens of the fetches that have ended, and whether each is complete.
    pub ended: Vec<(u32, bool)>,
}

impl Reads {
    /// # Safety
    /// The buffer stays writable and unused until its token is in `ended`, or `abandon`.
    pub unsafe fn start(
        &mut self,
        hub: &mut Hub,
        cache: &mut Cache,
        (peer, ticket): (Slot, Ticket),
        into: Span,
        token: u32,
    ) {
        let fetch =
            Fetch { peer, token, ticket, into, whole: None, issued: 0, pieces: 0, failed: false };
        let fetch = self.fetches.insert(fetch);
        self.by_peer.entry(peer).or_default().waiting.push_back(fetch);
        self.active.insert(peer);
        self.advance_peer(hub, cache, peer);
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.active.is_empty() || !self.ended.is_empty()
    }

    /// Whether a poll has more to do than wait for pieces that are out.
    pub fn is_stepping(&self) -> bool {
        !self.ended.is_empty() || self.active.iter().any(|peer| self.by_peer[peer].pieces == 0)
    }

    pub fn involves(&self, peer: Slot) -> bool {
        self.by_peer.contains_key(&peer)
    }

    /// The bytes that the device is reading, from all peers.
    pub fn bytes_on_the_wire(&self) -> u64 {
        let reading = self.pieces.iter().filter(|(_, it)| matches!(it.stage, Stage::Reading(_)));
        reading.map(|(_, piece)| piece.into.len as u64).sum()
    }

    /// Has a peer's reads look at its route again.
    pub fn wake(&mut self, peer: Slot) {
        self.active.extend(self.involves(peer).then_some(peer));
    }

    pub fn advance(&mut self, hub: &mut Hub, cache: &mut Cache) {
        let mut from = Slot(0);
        while let Some(&peer) = self.active.range(from..).next() {
            self.advance_peer(hub, cache, peer);
            from = Slot(peer.0 + 1);
        }
    }

    fn advance_peer(&mut self, hub: &mut Hub, cache: &mut Cache, peer: Slot) {
        let peer_reads = self.by_peer.entry(peer).or_default();
        if peer_reads.pinned.is_none() {
            peer_reads.pinned = hub.peers.connection(peer).filter(|route| cache.pin(route.conn));
        }
        match peer_reads.pinned {
            _ if !hub.peers[peer].is_live() => self.give_up(hub, peer),
            Some(route) if cache.is_usable(route.conn) => {
                if cache.may_pin(route.conn) {
                    peer_reads.admitted = peer_reads.waiting.len();
                }
                while self.read_next(hub, peer, route) || self.issue_next(hub, peer) {}
            }
            None if !hub.peers[peer].may_use_ud() => {
                self.active.remove(&peer);
                return;
            }
            _ => self.give_up(hub, peer),
        }
        let peer_reads = self.by_peer.entry(peer).or_default();
        if peer_reads.pieces + peer_reads.admitted == 0 {
            peer_reads.pinned.take().into_iter().for_each(|route| cache.unpin(route.conn));
            if peer_reads.waiting.is_empty() {
                self.by_peer.remove(&peer);
                self.active.remove(&peer);
            }
        }
    }

    /// Cuts the next piece from the oldest waiting fetch, if the peer has room for it.
    fn issue_next(&mut self, hub: &mut Hub, peer: Slot) -> bool {
        let Some(peer_reads) = self.by_peer.get_mut(&peer) else { return false };
        let Some(&id) = peer_reads.waiting.front().filter(|_| peer_reads.admitted > 0) else {
            return false;
        };
        let fetch = &mut self.fetches[id];
        if fetch.failed {
            peer_reads.waiting.pop_front();
            peer_reads.admitted -= 1;
            fetch.issued = fetch.into.len;
            self.end_if_done(hub, id);
            return true;
        }
        let pinned_there = fetch.ticket.addr.get() != 0;
        let may_be_whole = pinned_there && fetch.issued == 0;
        if peer_reads.pieces >= if may_be_whole { WHOLE_READS } else { PIPELINE } {
            return false;
        }
        if fetch.issued == 0 {
            fetch.whole = hub.nic.pin_if_known(fetch.into, Access::LocalWrite);
        }
        let most = if pinned_there && fetch.whole.is_some() { usize::MAX } else { hub.nic.chunk() };
        let most = most.min(hub.nic.device.limits().max_message as usize);
        let (offset, len) = (fetch.issued as u64, most.min(fetch.into.len - fetch.issued));
        let into = Span { start: fetch.into.start + fetch.issued, len };
        let piece = self.pieces.insert(Piece { fetch: id, into, stage: Stage::Asked });
        (fetch.issued, fetch.pieces) = (fetch.issued + len, fetch.pieces + 1);
        peer_reads.pieces += 1;
        if fetch.issued == fetch.into.len {
            peer_reads.waiting.pop_front();
            peer_reads.admitted -= 1;
        }
        let Ticket { addr, rkey, exposure } = fetch.ticket;
        if pinned_there {
            let from =
                Remote { addr: addr.get().wrapping_add(offset), rkey: RemoteKey(rkey.get()) };
            self.pieces[piece].stage = Stage::Granted(from);
            peer_reads.granted.push_back(piece);
        } else {
            let (exposure, piece, len) = (exposure.get(), piece as u32, len as u32);
            hub.tell(peer, Record::Pull { exposure, piece, offset, len });
        }
        true
    }

    /// Pins and reads the oldest granted piece, if there is room.
    fn read_next(&mut self, hub: &mut Hub, peer: Slot, route: Connected) -> bool {
        let Some(peer_reads) = self.by_peer.get_mut(&peer) else { return false };
        let Some(&id) = peer_reads.granted.front() else { return false };
        let piece = &mut self.pieces[id];
        let fetch = &self.fetches[piece.fetch];
        let Stage::Granted(from) = piece.stage else { return false };
        if hub.outbox.slots(route.queues[1]) == 0 || (self.starved && fetch.whole.is_none()) {
            return false;
        }
        let wants_pin = fetch.whole.is_none() && !fetch.failed;
        let pin = wants_pin.then(|| hub.nic.pin(piece.into, Access::LocalWrite).ok()).flatten();
        if wants_pin && pin.is_none() && self.on_the_wire > 0 {
            self.starved = true;
            return false;
        }
        peer_reads.granted.pop_front();
        let Some(keys) = pin.as_ref().or(fetch.whole.as_ref()).filter(|_| !fetch.failed) else {
            self.end_piece(hub, id, false);
            return true;
        };
        let (addr, len) = (piece.into.start as u64, piece.into.len as u32);
        let local = Some((id as u32, Sge { addr, len, lkey: LocalKey(keys.keys.local) }));
        piece.stage = Stage::Reading(pin);
        self.on_the_wire += 1;
        hub.peers[peer].peer_counts.rare_counts().reads += 1;
        let to = (peer, route.target(1));
        // SAFETY: the piece is pinned, and its fetch does not end, until the read's notice.
        unsafe { hub.outbox.read(&mut hub.nic, route.queues[1], to, from, local) };
        true
    }

    /// Takes the peer's answer to a `Pull`.
    pub fn on_answer(&mut self, hub: &mut Hub, peer: Slot, id: u32, from: Option<Remote>) {
        let id = id as usize;
        if self
            .pieces
            .get(id)
            .is_some_and(|it| matches!(it.stage, Stage::Unwanted(of) if of == peer))
        {
            self.pieces.remove(id);
        }
        let asked = (self.pieces.get_mut(id)).filter(|piece| {
            matches!(piece.stage, Stage::Asked) && self.fetches[piece.fetch].peer == peer
        });
        match (asked, from) {
            (None, _) => {}
            (Some(_), None) => self.end_piece(hub, id, false),
            (Some(piece), Some(from)) => {
                piece.stage = Stage::Granted(from);
                self.by_peer.entry(peer).or_default().granted.push_back(id);
            }
        }
    }

    pub fn end_piece(&mut self, hub: &mut Hub, id: usize, complete: bool) {
        let piece = self.pieces.remove(id);
        self.on_piece_ended(hub, id, piece, complete);
    }

    fn on_piece_ended(&mut self, hub: &mut Hub, id: usize, piece: Piece, complete: bool) {
        let fetch = &mut self.fetches[piece.fetch];
        if fetch.ticket.addr.get() == 0 {
            let (exposure, piece) = (fetch.ticket.exposure.get(), id as u32);
            hub.tell(fetch.peer, Record::Release { exposure, piece });
        }
        if let Stage::Reading(pin) = piece.stage {
            hub.nic.unpin(pin);
            (self.on_the_wire, self.starved) = (self.on_the_wire - 1, false);
        }
        (fetch.pieces, fetch.failed) = (fetch.pieces - 1, fetch.failed || !complete);
        self.by_peer.entry(fetch.peer).or_default().pieces -= 1;
        self.end_if_done(hub, piece.fetch);
    }

    fn end_if_done(&mut self, hub: &mut Hub, id: usize) {
        if self.fetches[id].pieces == 0 && self.fetches[id].issued == self.fetches[id].into.len {
            let fetch = self.fetches.remove(id);
            hub.nic.unpin(fetch.whole);
            hub.peers[fetch.peer].peer_counts.rare_counts().read_fetches +=
                u64::from(!fetch.failed);
            self.ended.push((fetch.token, !fetch.failed));
        }
    }

    /// Fails all of a peer's fetches that the device is not working on.
    pub fn give_up(&mut self, hub: &mut Hub, peer: Slot) {
        self.active.insert(peer);
        let peer_reads = self.by_peer.entry(peer).or_default();
        peer_reads.granted.clear();
        peer_reads.admitted = 0;
        for id in std::mem::take(&mut peer_reads.waiting) {
            let fetch = &mut self.fetches[id];
            (fetch.failed, fetch.issued) = (true, fetch.into.len);
            self.end_if_done(hub, id);
        }
        let is_idle = |piece: &Piece| matches!(piece.stage, Stage::Asked | Stage::Granted(_));
        let pieces: Vec<_> = (self.pieces.iter())
            .filter(|(_, piece)| is_idle(piece) && self.fetches[piece.fetch].peer == peer)
            .map(|(id, _)| id)
            .collect();
        for id in pieces {
            let piece = &mut self.pieces[id];
            if matches!(piece.stage, Stage::Asked) && hub.peers[peer].is_live() {
                let unwanted = Piece { stage: Stage::Unwanted(peer), ..*piece };
                let piece = std::mem::replace(piece, unwanted);
                self.on_piece_ended(hub, id, piece, false);
            } else {
                self.end_piece(hub, id, false);
            }
        }
    }

    /// Drops the pieces that a peer which is gone has not answered.
    pub fn forget(&mut self, peer: Slot) {
        self.pieces.retain(|_, piece| !matches!(piece.stage, Stage::Unwanted(of) if of == peer));
    }

    /// Releases every pin, once the queue pairs are destroyed.
    pub fn abandon(self, nic: &mut Nic) {
        nic.unpin(self.fetches.into_iter().filter_map(|(_, fetch)| fetch.whole));
        for (_, piece) in self.pieces {
            if let Stage::Reading(pin) = piece.stage {
                nic.unpin(pin);
            }
        }
    }
}
