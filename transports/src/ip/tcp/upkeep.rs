//! What takes a look at every peer: the round that finds silent ones, and this endpoint's close.

use std::time::Duration;

use super::connections::Role;
use super::hub::{CLOSED, DROPPED, Hub};
use super::peer::{Liveness, Peer, State};
use super::wire::Record;
use crate::reliable::close::{LEAVING_PATIENCE, LINGER};
use crate::reliable::silence::OVERDUE;
use crate::reliable::{NEVER, Nanos};
use crate::{Fault, Header, Silence, Sink};

const LONGEST_ROUND: Nanos = 2_000_000_000;
/// A quiet peer is asked for a sign of life after so many rounds.
const QUIET_ROUNDS: Nanos = 2;
/// One that has no connection has to be dialled for that, so it waits this long for each peer.
const QUIET_PER_PEER: Nanos = 20_000_000;
/// How long a connection has to present this endpoint's identity.
const STRANGER_PATIENCE: Nanos = 10_000_000_000;

pub struct Keepalive {
    pub patience: Nanos,
    last_round: Nanos,
}

impl Keepalive {
    pub fn new(patience: Nanos) -> Self {
        Self { patience, last_round: 0 }
    }

    #[inline]
    fn interval(&self) -> Nanos {
        (self.patience / 16).min(LONGEST_ROUND)
    }

    #[inline]
    pub fn deadline(&self) -> Nanos {
        self.last_round + self.interval()
    }

    pub fn round(&mut self, hub: &mut Hub, sink: &mut impl Sink) {
        self.last_round = hub.now;
        let strangers = hub.connections.with(Role::Stranger);
        let stale = strangers.filter(|(_, it)| hub.now - it.since >= STRANGER_PATIENCE);
        for key in stale.map(|(key, _)| key).collect::<Vec<_>>() {
            hub.connections.reset(key);
        }
        for slot in 0..hub.peers.len() as u32 {
            if hub.peers[slot as usize].is_live() {
                self.check(hub, slot, sink);
            }
        }
    }

    fn check(&self, hub: &mut Hub, slot: u32, sink: &mut impl Sink) {
        let (count, peer) = (hub.peers.len() as Nanos, &mut hub.peers[slot as usize]);
        if std::mem::take(&mut peer.liveness.was_heard) {
            peer.liveness = Liveness::default();
            return;
        }
        peer.liveness.quiet_for += self.interval();
        if peer.search.is_none() && !peer.stream.is_awaiting() {
            peer.stream.trim();
            let for_crowd = if peer.carrier.is_none() { count * QUIET_PER_PEER } else { 0 };
            let is_due = peer.liveness.quiet_for >= for_crowd.max(QUIET_ROUNDS * self.interval());
            if is_due || peer.stream.is_leaving {
                peer.stream.acknowledge(true);
                hub.flush(slot);
            }
            return;
        }
        peer.liveness.waited += self.interval();
        let Liveness { quiet_for, waited, .. } = peer.liveness;
        let overdue = OVERDUE[usize::from(peer.state == State::Open)];
        if peer.state == (State::Called { on_trial: true }) {
            return;
        }
        if quiet_for >= self.patience && waited >= self.patience / 2 {
            let why = format!("{}, or raise TAGWIRE_PEER_TIMEOUT", describe(peer, self.patience));
            let fault = match peer.state {
                _ if peer.stream.is_leaving => Fault::Closed,
                State::Called { .. } => Fault::Unanswered(why),
                _ => Fault::Other(why),
            };
            hub.end(slot, fault, DROPPED);
        } else if quiet_for >= overdue && waited >= overdue / 2 {
            let (description, is_owed) = (describe(peer, quiet_for), peer.stream.is_owed());
            sink.silent(peer.name, Silence { description, is_owed });
        }
    }
}

fn describe(peer: &Peer, waited: Nanos) -> String {
    let to = peer.place().map(|it| it.to_string()).unwrap_or_default();
    let waited = Duration::from_nanos(waited);
    let tried =
        if peer.search.is_some() { format!("; {}", peer.findings()) } else { String::new() };
    match peer.state {
        State::Called { .. } => format!(
            "it has not answered at {to} in {waited:?} since the first contact{tried}; check the \
             firewall, and that TAGWIRE_DEVICES names a network that both hosts are on"
        ),
        _ => format!(
            "it has not answered at {to} for {waited:?}{tried}; check whether its process is \
             stopped, and its host and the link"
        ),
    }
}

/// Each peer is told that this endpoint is leaving, and has to acknowledge all that it is owed.
#[derive(Default)]
pub struct Closing {
    /// When the last peer was told.
    told_at: Option<Nanos>,
}

impl Closing {
    pub fn finish(&mut self, hub: &mut Hub) -> bool {
        hub.tick();
        let mut is_done = true;
        for slot in 0..hub.peers.len() as u32 {
            let peer = &mut hub.peers[slot as usize];
            if peer.is_live() && !std::mem::replace(&mut peer.is_told, true) {
                peer.stream.tell(Header { kind: Record::LEAVING, ..Header::default() }, &[], true);
                hub.flush(slot);
                self.told_at = Some(hub.now);
            }
            // A peer may not be polling, but one without a connection cannot even have been told.
            let peer = &hub.peers[slot as usize];
            let needs_carrier = peer.state == State::Open && peer.carrier.is_none();
            let patience = if needs_carrier { LEAVING_PATIENCE } else { LINGER };
            let lingers = self.told_at.is_some_and(|at| hub.now < at + patience);
            is_done &= !(peer.stream.is_owed() || (peer.stream.is_awaiting() && lingers));
        }
        is_done
    }

    /// When `finish` is worth calling again, if nothing comes.
    pub fn deadline(&self, now: Nanos) -> Nanos {
        let ends = self.told_at.into_iter().flat_map(|at| [at + LINGER, at + LEAVING_PATIENCE]);
        ends.filter(|&end| end > now).min().unwrap_or(NEVER)
    }
}

/// Tells every live peer that this endpoint has closed, as far as the kernel takes that at once.
pub fn say_goodbye(hub: &mut Hub) {
    hub.connections.listener = None;
    for slot in 0..hub.peers.len() as u32 {
        hub.end(slot, Fault::Closed, CLOSED);
    }
    for key in hub.connections.with(Role::Stranger).map(|(key, _)| key).collect::<Vec<_>>() {
        hub.connections.reset(key);
    }
    hub.unreported.clear();
}
