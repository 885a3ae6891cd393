//! The search for a way to a peer that has not acknowledged anything, and the fall to tcp.
//!
//! A peer that is merely slow must not fall. So udp gets its last chances between round trips over
//! tcp, which show that the peer is listening. One side then proposes the fall. The other follows,
//! unless it has seen udp work and dropped the frames that it kept; then it has declined tcp, and
//! both stay. After a fall each side sends all its frames again, and the other skips as many as udp
//! has delivered.

use super::Ip;
use super::part::Part;
use super::peers::{Candidate, Search, Way};
use crate::ip::address::Unreachable;
use crate::ip::findings::{Finding, Findings};
use crate::ip::tcp::wire::Record;
use crate::reliable::{NEVER, Nanos};
use crate::{Fault, Header, LinkId, PeerId, Transport};

const MILLISECOND: Nanos = 1_000_000;
/// How long the first guess has to itself, and how long udp has.
pub const FIRST_GUESS: Nanos = 20 * MILLISECOND;
pub const UDP_ALONE: Nanos = 150 * MILLISECOND;
/// How long it has if it answers signals, and only its stream has yet to get through.
const UDP_ANSWERING: Nanos = 2000 * MILLISECOND;
/// How long answers that were sent together take to all arrive.
pub const SOON: Nanos = MILLISECOND;
pub const STEP: Nanos = 10 * MILLISECOND;
pub const LONGEST_STEP: Nanos = 1000 * MILLISECOND;
/// With one datagram in ten lost, udp fails all of these rounds once in 600,000 times, even if it is
/// sent nothing else.
const ROUNDS: u8 = 8;
pub const SECOND_CHANCES: u8 = 5;

/// The notes on tcp. The first has its sender's part of the address.
const ROUND: u32 = 1;
const ROUND_BACK: u32 = 2;
pub const FALL: u32 = 3;

impl Ip {
    /// Adds the peer that has this part, and makes first contact. Its search is dormant.
    pub(super) fn add_peer(&mut self, name: PeerId, theirs: Part) -> u32 {
        let (shared, candidates) =
            (self.local.shares(&theirs), self.local.udp.candidates(&theirs.udp));
        match (shared, candidates, &mut self.udp, &mut self.tcp) {
            ([true, has_tcp], Ok(candidates), Some(udp), _) => {
                let is_new = udp.peer_with(theirs.udp.id).is_none();
                // What was learned of one rank serves the others of its host.
                let detour = self.peers.detours.get(&candidates[0].1.to.ip());
                let mut first = theirs.udp.clone();
                if let Some(detour) = detour.filter(|it| first.if_addrs.contains(it)) {
                    first.if_addrs.retain(|it| it == detour);
                }
                let link = udp.connect(name, &first.encode()).id;
                if let (Some(_), Ok(destination)) = (detour, self.local.udp.destination_of(&first))
                {
                    udp.redirect(link, destination);
                }
                let search = Search::new(theirs, candidates.iter().map(Candidate::new).collect());
                let slot = self.peers.add(name, if has_tcp { Way::Trial } else { Way::Udp });
                (self.peers[slot].udp, self.peers[slot].search) = (link, Some(Box::new(search)));
                if is_new {
                    self.awaken(slot);
                }
                slot
            }
            ([_, true], Ok(_), _, Some(tcp)) => {
                let slot = self.peers.add(name, Way::Tcp);
                self.peers[slot].tcp = tcp.connect(name, &theirs.tcp().encode()).id;
                slot
            }
            (_, candidates, ..) => {
                let why = candidates.err().unwrap_or(Unreachable::Protocols);
                self.add_lost(name, Fault::Other(why.to_string()))
            }
        }
    }

    /// Something has been sent that the peer should answer.
    pub(super) fn awaken(&mut self, slot: u32) {
        self.review_within(slot, if self.peers.any_has_fallen { SOON } else { FIRST_GUESS });
    }

    pub(super) fn review_within(&mut self, slot: u32, delay: Nanos) {
        let (Some(udp), Some(search)) = (&self.udp, &mut self.peers[slot].search) else { return };
        let now = udp.time();
        if search.began == NEVER {
            search.began = now;
            self.sought.push(slot);
        }
        search.due = search.due.min(now + delay);
        self.searches_due = self.searches_due.min(search.due);
    }

    /// `is_drained` says that the socket was just found empty, so no last words wait there.
    #[cold]
    pub(super) fn advance_searches(&mut self, now: Nanos, is_drained: bool) {
        self.searches_due = NEVER;
        for slot in std::mem::take(&mut self.sought) {
            if self.peers[slot].search.as_ref().is_some_and(|it| it.due <= now) {
                self.advance_search(slot, now, is_drained);
            }
            if let Some(search) = &self.peers[slot].search {
                self.sought.push(slot);
                self.searches_due = self.searches_due.min(search.due);
            }
        }
    }

    fn advance_search(&mut self, slot: u32, now: Nanos, is_drained: bool) -> Option<()> {
        // Our own pauses do not count: an answer may have been waiting to be read.
        let search = self.peers[slot].search.as_mut()?;
        search.began += (now - search.due).saturating_sub(STEP);
        self.keep_udp_if_it_works(slot);
        let verdict = self.verdict(slot, now);
        let (udp, any_has_fallen) = (self.udp.as_mut()?, self.peers.any_has_fallen);
        let peer = &mut self.peers[slot];
        let (link, search) = (peer.udp, peer.search.as_mut()?);
        let (works, age) = (udp.has_round_trip(link), now.saturating_sub(search.began));
        // Answers that only came with the acknowledgement are those of a slow peer.
        let is_untouched = search.second_chances == SECOND_CHANCES;
        if works && peer.way == Way::Udp && (search.second_chances == 0 || is_untouched) {
            udp.settle(link);
            let (search, to) = (peer.search.take()?, udp.destination(link));
            let best = search.candidates[0].destination.to;
            let used =
                search.theirs.udp.if_addrs.iter().find(|it| it.ip == to.ip() && to != best)?;
            self.peers.detours.insert(best.ip(), *used);
            return None;
        }
        if verdict.is_some() && !is_drained {
            // Each poll looks again. A later step could again come together with udp's own probe.
            search.due = now;
            return None;
        }
        search.due = now + age.clamp(STEP, LONGEST_STEP);
        match verdict {
            Some(Fault::Died) => udp.believe_refusal(link),
            Some(fault) => udp.disconnect(link, fault),
            None => {}
        }
        if let Some(best) = search.best_answer() {
            udp.redirect(link, best.destination);
        }
        let is_answered = search.best_answer().is_some();
        if search.second_chances > 0 {
            (search.second_chances, search.due) = (search.second_chances - 1, now + STEP);
        }
        if !works && (is_answered || udp.undelivered_at(link).is_none()) {
            udp.prod(link);
        }
        let is_refused = search.candidates.iter().any(|it| it.finding == Finding::Refused);
        let needs_tcp = match is_answered {
            true => age >= UDP_ANSWERING,
            false => age >= UDP_ALONE || is_refused || any_has_fallen,
        };
        let needs_round =
            peer.way == Way::Trial && needs_tcp && !search.is_in_round && !search.has_proposed;
        self.ping(slot);
        needs_round.then(|| self.begin_round(slot))?
    }

    fn begin_round(&mut self, slot: u32) -> Option<()> {
        self.link_tcp(slot, None);
        let search = self.peers[slot].search.as_mut()?;
        if search.rounds < ROUNDS {
            search.is_in_round = true;
            let first = (search.rounds == 0).then(|| self.local.encode());
            self.note(slot, ROUND, &first.unwrap_or_default());
            // What comes of dialling may be a verdict.
            self.review_within(slot, STEP);
        } else {
            search.has_proposed = true;
            self.note(slot, FALL, &[]);
        }
        Some(())
    }

    /// Gives a peer its link on tcp, from its search or else from the part given.
    fn link_tcp(&mut self, slot: u32, theirs: Option<&Part>) {
        let peer = &mut self.peers[slot];
        let theirs = peer.search.as_ref().map(|it| &it.theirs).or(theirs);
        if let (Some(tcp), Some(theirs), LinkId::NONE) = (&mut self.tcp, theirs, peer.tcp) {
            peer.tcp = tcp.connect_on_trial(peer.name, &theirs.tcp().encode());
        }
    }

    fn note(&mut self, slot: u32, word: u32, payload: &[u8]) {
        if let Some(tcp) = &mut self.tcp {
            tcp.force(self.peers[slot].tcp, Header { kind: Record::NOTE, word, bits: 0 }, payload);
        }
    }

    pub(super) fn on_note(&mut self, from: PeerId, word: u32, payload: &[u8]) -> Option<()> {
        let theirs = Part::parse(payload).ok();
        let slot = self.peers.find(from).or_else(|| Some(self.add_peer(from, theirs.clone()?)))?;
        self.link_tcp(slot, theirs.as_ref());
        self.keep_udp_if_it_works(slot);
        let pause = if self.peers.any_has_fallen { SOON } else { STEP };
        let peer = &mut self.peers[slot];
        match (peer.way, word) {
            (Way::Udp, _) => self.stay_on_udp(slot),
            (Way::Lost, _) => self.tcp.as_mut()?.disconnect(peer.tcp, Fault::Removed),
            (_, ROUND) => self.note(slot, ROUND_BACK, &[]),
            (Way::Trial, ROUND_BACK) => {
                let search = peer.search.as_mut().filter(|it| it.is_in_round)?;
                (search.rounds, search.is_in_round, search.due) = (search.rounds + 1, false, NEVER);
                self.review_within(slot, pause);
            }
            // The tap has stopped udp already, before the frames that followed the note.
            (Way::Tcp, FALL) => {
                let search = peer.search.take()?;
                if !search.has_proposed {
                    self.note(slot, FALL, &[]);
                }
                let (tcp, link) = (self.tcp.as_mut()?, self.peers[slot].tcp);
                search.kept.iter().for_each(|(header, payload)| tcp.force(link, *header, payload));
            }
            _ => {}
        }
        Some(())
    }

    pub(super) fn keep_udp_if_it_works(&mut self, slot: u32) {
        let peer = &self.peers[slot];
        if peer.way == Way::Trial
            && peer.search.as_ref().is_some_and(|it| !it.has_proposed)
            && self.udp.as_ref().is_some_and(|udp| udp.has_round_trip(peer.udp))
        {
            self.stay_on_udp(slot);
        }
    }

    pub(super) fn stay_on_udp(&mut self, slot: u32) {
        self.peers.set_way(slot, Way::Udp);
        let peer = &mut self.peers[slot];
        peer.search.iter_mut().for_each(|search| search.kept = Vec::new());
        if let Some(tcp) = self.tcp.as_mut().filter(|_| peer.tcp != LinkId::NONE) {
            tcp.decline(peer.tcp);
        }
    }

    /// All that has been tried, if the peer is being sought.
    pub(super) fn findings(&self, slot: u32) -> Option<Findings> {
        let peer = &self.peers[slot];
        let search = peer.search.as_ref().filter(|it| it.began != NEVER)?;
        let stream =
            self.udp.as_ref().map(|it| (it.destination(peer.udp), it.last_error(peer.udp)))?;
        let udp = search.candidates.iter().map(|it| match (it.finding, stream) {
            (Finding::Silent, (to, Some(code))) if to == it.destination.to => {
                ("udp", to, Finding::of_error(code))
            }
            (finding, _) => ("udp", it.destination.to, finding),
        });
        let tcp = self.tcp.as_ref().filter(|_| peer.way == Way::Trial && peer.tcp != LinkId::NONE);
        Some(Findings(udp.chain(tcp.into_iter().flat_map(|it| it.findings(peer.tcp).0)).collect()))
    }

    fn verdict(&self, slot: u32, now: Nanos) -> Option<Fault> {
        let (udp, peer, findings) = (self.udp.as_ref()?, &self.peers[slot], self.findings(slot)?);
        if peer.way == Way::Trial && peer.tcp == LinkId::NONE {
            return None;
        }
        let fault = findings.verdict(now.saturating_sub(peer.search.as_ref()?.began))?;
        if !udp.has_heard(peer.udp) {
            return Some(fault);
        }
        // For a peer that has been heard, an address that is unreachable may be a cable that is out.
        let ip = udp.destination(peer.udp).ip();
        let refuses =
            |name| findings.0.iter().any(|it| (it.0, it.1.ip()) == (name, ip) && it.2.is_refusal());
        let mut on_tcp = findings.0.iter().filter(|it| it.0 == "tcp");
        let is_tcp_silent = on_tcp.all(|it| matches!(it.2, Finding::Silent | Finding::Waiting));
        match (refuses("udp"), refuses("tcp")) {
            (true, false) if !is_tcp_silent => Some(fault),
            (false, false) => None,
            _ => Some(Fault::Died),
        }
    }
}
