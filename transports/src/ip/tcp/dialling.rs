//! Seeks a connection to a peer: dials its addresses in turn, the best first, and judges by what
//! comes of that.

use nix::errno::Errno;

use super::connections::{Rank, Role};
use super::hub::{DROPPED, Hub};
use super::peer::{Peer, State};
use super::socket;
use super::wire::Hello;
use crate::Fault;
use crate::ip::findings::Finding;
use crate::reliable::{NEVER, Nanos};

const MILLISECOND: Nanos = 1_000_000;
/// An address is dialled again after this, which doubles with each try up to so many times.
const FIRST_RETRY: Nanos = 4 * MILLISECOND;
const MOST_DOUBLINGS: u8 = 8;
/// The head start of an address that has accepted, since its peer is probably just slow.
const ACCEPTED_STAGGER: Nanos = 1000 * MILLISECOND;
/// How long a better address may still take once another has answered.
const UPGRADE: Nanos = 1500 * MILLISECOND;
/// How long a first try keeps its descriptor while other addresses wait for one.
const FIRST_TURN: Nanos = 100 * MILLISECOND;
/// How often a search is looked at if nothing else is due, for a verdict.
const REVIEW: Nanos = 1000 * MILLISECOND;

impl Hub {
    /// Starts a search, unless the peer has a carrier or one is under way.
    pub fn seek(&mut self, slot: u32) {
        let peer = &self.peers[slot as usize];
        if peer.is_live() && peer.carrier.is_none() && peer.search.is_none() {
            self.tick();
            self.peers[slot as usize].begin_search(self.now);
            self.sought.push(slot);
            let due = self.dial_due(slot);
            self.searches_due = self.searches_due.min(due);
        }
    }

    /// Does what is due in every search. What has arrived was taken before, since a peer's last
    /// words may be on a connection that has yet to be accepted.
    pub fn advance_searches(&mut self) {
        self.searches_due = NEVER;
        let mut sought = std::mem::take(&mut self.sought);
        sought.sort_unstable();
        sought.dedup();
        for slot in sought {
            let due = self.advance_search(slot);
            if self.peers[slot as usize].search.is_some() {
                self.sought.push(slot);
                self.searches_due = self.searches_due.min(due);
            }
        }
    }

    fn advance_search(&mut self, slot: u32) -> Nanos {
        let peer = &mut self.peers[slot as usize];
        let Some(search) = &peer.search else { return NEVER };
        if let Some(carrier) = peer.carrier {
            // It has been answered, and only waits for a better connection.
            let end = self.connections[carrier].since + UPGRADE;
            if self.now < end && search.connections().next().is_some() {
                return end;
            }
            search.connections().for_each(|key| self.connections.reset(key));
            peer.search = None;
            return NEVER;
        }
        let verdict = peer.findings().verdict(self.now.saturating_sub(search.began));
        let reached = peer.known.filter(|_| peer.has_reached_known);
        match (peer.state, verdict, reached.map(|nth| search.attempts[nth].finding)) {
            (State::Called { on_trial: false }, Some(fault), _) => self.end(slot, fault, DROPPED),
            // For a peer that has answered, an address that is unreachable may be a cable that is out.
            (State::Open, Some(Fault::Unanswered(_)), None) => self.on_gone(slot),
            (State::Open, _, Some(finding)) if finding.is_refusal() => self.on_gone(slot),
            _ => return self.dial_due(slot).min(self.now + REVIEW),
        }
        NEVER
    }

    /// Dials those of a peer's addresses that are due, and says when the next is.
    fn dial_due(&mut self, slot: u32) -> Nanos {
        loop {
            let search = self.peers[slot as usize].search.as_ref();
            let Some((nth, due)) = search.and_then(|it| it.next()) else {
                return self.now + REVIEW;
            };
            if due > self.now {
                return due;
            }
            match self.make_room_to_dial() {
                Ok(()) => self.dial(slot, nth),
                Err(when) => return when,
            }
        }
    }

    /// Ends the try that has had its turn, if too many are under way; or says when one will have.
    fn make_room_to_dial(&mut self) -> Result<(), Nanos> {
        if self.connections.count(Role::Dialled(0)) < self.spare() {
            return Ok(());
        }
        let turns = self.connections.with(Role::Dialled(0)).filter_map(|(key, connection)| {
            let Role::Dialled(slot) = connection.role() else { return None };
            let search = self.peers[slot as usize].search.as_ref()?;
            let tries = search.attempts[usize::from(connection.rank.preference.0)].tries;
            Some((connection.since + (FIRST_TURN << tries.saturating_sub(1).min(6)), key))
        });
        let (end, key) = turns.min().ok_or(NEVER)?;
        if end > self.now {
            return Err(end);
        }
        self.on_failed_dial(key, None);
        Ok(())
    }

    fn dial(&mut self, slot: u32, nth: usize) {
        let to = self.peers[slot as usize].places[nth];
        let socket = match socket::dial(to) {
            Err(Errno::EMFILE | Errno::ENFILE) if self.evict() => socket::dial(to),
            dialled => dialled,
        };
        let added = socket.and_then(|it| self.connections.add(it, Role::Dialled(slot), self.now));
        let Peer { id, stream, is_inquiry, search: Some(search), .. } =
            &mut self.peers[slot as usize]
        else {
            return;
        };
        search.attempts[nth].tries = search.attempts[nth].tries.saturating_add(1);
        let key = match added {
            Ok(key) => key,
            Err(error) => {
                return self.note_failure(slot, nth, Some(Finding::of_error(error as i32)));
            }
        };
        search.attempts[nth].connection = Some(key);
        let mut hello =
            Hello::new(if *is_inquiry { Hello::ASK } else { Hello::OPEN }, self.local.id, *id);
        (hello.start, hello.received) = (stream.outgoing.acked().into(), stream.received.into());
        (hello.generation, hello.choice) = (search.generation.into(), nth as u8);
        let connection = &mut self.connections[key];
        connection.rank = Rank::of(&hello);
        connection
            .begin(hello.encode([&self.local.encode(), &self.introduction]), hello.start.get());
        self.flush(slot);
        self.on_progress(slot, key);
    }

    /// Follows a write on a connection that is dialled.
    pub fn on_progress(&mut self, slot: u32, key: usize) {
        let Some(search) = &mut self.peers[slot as usize].search else { return };
        let connection = &self.connections[key];
        if connection.is_established {
            let later = connection.since + ACCEPTED_STAGGER;
            search.untried().for_each(|it| it.due = it.due.max(later));
        }
    }

    /// Drops a connection that was dialled and has not been answered. With no finding, the last
    /// one stands.
    pub fn on_failed_dial(&mut self, key: usize, finding: Option<Finding>) {
        let connection = &self.connections[key];
        let (role, nth) = (connection.role(), connection.rank.preference.0.into());
        self.connections.reset(key);
        if let Role::Dialled(slot) = role {
            self.note_failure(slot, nth, finding);
        }
    }

    fn note_failure(&mut self, slot: u32, nth: usize, finding: Option<Finding>) {
        let Some(search) = &mut self.peers[slot as usize].search else { return };
        let attempt = &mut search.attempts[nth];
        (attempt.connection, attempt.finding) = (None, finding.unwrap_or(attempt.finding));
        self.searches_due = 0;
        if attempt.due != NEVER {
            attempt.due = self.now + (FIRST_RETRY << attempt.tries.min(MOST_DOUBLINGS));
            if let Some(next) = search.untried().min_by_key(|it| it.due) {
                next.due = next.due.min(self.now);
            }
        }
    }
}
