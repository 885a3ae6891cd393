//! Puts an answer together. It takes time in proportion to the peers in use and the queues.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use hashbrown::HashMap;
use tagwire_matching::Pattern;
use tagwire_rendezvous::{Waiting, WaitingFor};
use tagwire_transports::Fault;

use super::{Awaited, threads};
use crate::engine::{Engine, PeerState, standstill};
use crate::report::answer::{Absence, Answer, Kind, MOST_PIDS, Operation, Traffic, Wait};
use crate::roster;
use crate::routes::Value;

/// The most entries in each list of operations, and the most communicators that none of them is on.
const MOST_LISTED: usize = 128;

fn absence(fault: &Fault) -> Absence {
    match fault {
        Fault::Closed => Absence::Closed,
        Fault::Died => Absence::Died,
        Fault::Gone => Absence::Ended,
        _ => Absence::Lost,
    }
}

impl Engine {
    fn operation(&self, kind: Kind, pattern: Pattern, len: usize) -> Operation {
        let Pattern { source: peer, bits, ignore } = pattern;
        let names = &self.arrivals.directory.names;
        let (bits, ignore) = (bits & !names.hidden, ignore & !names.hidden);
        let collective = names.collective(bits);
        Operation { kind, peer, bits, ignore, len: len as u64, collective }
    }

    fn traffic(&self, state: PeerState) -> Traffic {
        let PeerState { peer, rank, pid, host, transport, fault, counts, network, .. } = state;
        let address = self.arrivals.directory.address(peer);
        let resends = network.iter().find_map(|field| match field {
            &("resends", Value::Number(count)) => Some(count),
            _ => None,
        });
        let waited = self.inquiry.waits.by_peer.get(&peer.0);
        Traffic {
            peer: peer.0,
            key: roster::digest(address.view().id),
            rank,
            pid,
            host,
            transport: transport.unwrap_or("none").into(),
            absence: fault.as_ref().map(absence),
            sent: counts.sent,
            sent_bytes: counts.sent_bytes,
            received: counts.received,
            resends: resends.unwrap_or(0),
            waited: waited.map_or(0, |time| time.as_micros() as u64),
            ..Traffic::default()
        }
    }

    /// Each operation that has not matched, with its token and its length.
    fn each_pending(&self, mut visit: impl FnMut(Kind, Pattern, u64, usize)) {
        for (&pattern, receive) in self.arrivals.queues.posted.iter() {
            visit(Kind::Receive, pattern, receive.token, 0);
        }
        for Waiting { send, len, .. } in self.arrivals.protocol.waiting_sends() {
            let kind = if send.synchronous { Kind::SynchronousSend } else { Kind::Send };
            visit(
                kind,
                Pattern { source: Some(send.peer.0), bits: send.bits, ignore: 0 },
                send.token,
                len,
            );
        }
    }

    /// Whether something is under way that needs no call by any program.
    fn is_busy(&mut self) -> bool {
        let may_buffer = self.may_buffer_more();
        let protocol = &self.arrivals.protocol;
        may_buffer
            || protocol.has_completions()
            || protocol.is_receiving()
            || protocol.is_mid_transfer()
            || protocol.waiting_sends().any(|it| it.waits_for == WaitingFor::Credit)
            // Nobody counts what is on its way to a group.
            || self.routes.has_joined_groups()
    }

    fn wait(&self, thread: u32, turns: u64, awaited: &Awaited, named: &Named, moves: u64) -> Wait {
        let Awaited { tokens, probe, is_for_any, is_open } = awaited;
        let found = tokens.iter().filter_map(|token| named[token].clone());
        let mut operations: Vec<_> = found.collect();
        let mut has_matched = operations.len() < tokens.len();
        if let &Some(pattern) = probe {
            has_matched |= self.arrivals.queues.unexpected.iter().any(|it| pattern.matches(*it.0));
            operations.push(self.operation(Kind::Probe, pattern, 0));
        }
        let (is_for_any, is_open) = (*is_for_any, *is_open);
        let call = self.inquiry.waits.call_of(thread, moves);
        Wait { thread, turns, call, is_for_any, is_open, has_matched, operations }
    }

    /// Its state now, with that of these processes. It has waits say what they are for from here on.
    pub fn answer(&mut self, pids: &[u32]) -> Answer {
        let (now, moves, is_busy) = (self.time(), self.moves(), self.is_busy());
        self.inquiry.waits.attend(now);
        if standstill::is_the_programs() && !self.is_simulated() {
            self.note_call();
        }
        let quiet = self.inquiry.waits.quiet(moves, now);
        let states = self.peer_states(&mut self.routes.describe(), false).into_iter();
        let mut peers: BTreeMap<_, _> = states.map(|it| (it.peer.0, self.traffic(it))).collect();

        let probe = self.probes.take_failed().map(|it| self.operation(Kind::Probe, it, 0));
        let (waits, mut digest) = (&self.inquiry.waits, DefaultHasher::new());
        let tokens = waits.declared.values().flat_map(|(awaited, _)| &awaited.tokens);
        let mut named: Named = tokens.map(|&token| (token, None)).collect();
        let (mut pending, mut takes_any_source) = (Vec::from_iter(probe), false);
        self.each_pending(|kind, pattern, token, len| {
            (kind, pattern, token).hash(&mut digest);
            match pattern.source.and_then(|peer| peers.get_mut(&peer)) {
                Some(peer) if kind == Kind::Receive => peer.is_source = true,
                Some(peer) => peer.sends += 1,
                None => takes_any_source = true,
            }
            if let Some(entry) = named.get_mut(&token) {
                *entry = Some(self.operation(kind, pattern, len));
            }
            if pending.len() < MOST_LISTED {
                pending.push(self.operation(kind, pattern, len));
            }
        });

        let (mut unmatched, mut seen) = (Vec::new(), BTreeSet::new());
        let unexpected = &self.arrivals.queues.unexpected;
        for (envelope, message) in unexpected.iter() {
            let (peer, bits) = (envelope.source, envelope.bits);
            if unmatched.len() < MOST_LISTED && seen.insert((peer, bits)) {
                let pattern = Pattern { source: Some(peer), bits, ignore: 0 };
                unmatched.push(self.operation(Kind::Message, pattern, message.size()));
            }
        }
        for (envelope, message) in unexpected.iter().chain(self.probes.each_claimed()) {
            if let Some(peer) = peers.get_mut(&envelope.source) {
                peer.held += u64::from(message.send_id().is_some());
            }
        }
        peers.values().for_each(|peer| peer.held.hash(&mut digest));
        (moves, is_busy, unexpected.len()).hash(&mut digest);

        let declared = waits.declared.iter();
        let all_waits: Vec<_> = declared
            .map(|(&thread, (it, turns))| self.wait(thread, *turns, it, &named, moves))
            .collect();
        let operations = all_waits.iter().flat_map(|it| &it.operations).chain(&pending);
        let (names, runtime) = (&self.arrivals.directory.names, self.runtime());
        let is_runtimes = |thread| runtime.as_ref().is_some_and(|it| it.has_thread(thread));
        let threads = if waits.is_shared { threads::count(is_runtimes) } else { Some(1) };
        let contexts = operations.chain(&unmatched).map(Operation::context);
        let contexts: BTreeSet<_> =
            contexts.chain(names.contexts.keys().copied().take(MOST_LISTED)).collect();
        Answer {
            who: self.identity(),
            dialect: names.dialect(),
            time: now.as_micros() as u64,
            quiet: quiet.as_micros() as u64,
            waited: waits.total.as_micros() as u64,
            calls: waits.calls,
            moves,
            digest: digest.finish(),
            is_busy,
            is_finalizing: runtime.is_some_and(|it| it.is_finalizing()),
            threads: threads.unwrap_or(u32::MAX),
            polls_in: waits.call_of(waits.poller, moves),
            waits: all_waits,
            pending,
            receives: self.arrivals.queues.posted.len() as u64,
            takes_any_source,
            unmatched,
            unmatched_count: unexpected.len() as u64,
            peers: peers.into_values().collect(),
            communicators: contexts.into_iter().filter_map(|it| names.communicator(it)).collect(),
            processes: pids.iter().take(MOST_PIDS).map(|&pid| Absence::of_process(pid)).collect(),
        }
    }
}

/// The operations that threads wait for, by token, if they are pending.
type Named = HashMap<u64, Option<Operation>>;
