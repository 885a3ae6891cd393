//! A rank's rates between two looks, and its counts at the second.

use std::collections::BTreeSet;

use super::{Job, Member};
use crate::report::answer::Traffic;

/// What goes from one rank to another.
#[derive(Clone, Debug)]
pub struct Flow {
    /// The other's index.
    pub to: usize,
    /// What carries it.
    pub transport: String,
    /// Since the start.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The share of the time in which the other was waited for.
    pub waiting: f64,
}

/// One rank's figures. Rates are for a second.
#[derive(Clone, Debug)]
pub struct Figures {
    /// The share of the time spent in waits that lasted long enough to give up the core.
    pub waiting: f64,
    /// The index of the one that most of that was for.
    pub most_for: Option<usize>,
    /// Messages out.
    pub send_rate: f64,
    /// Their bytes.
    pub byte_rate: f64,
    /// Messages in.
    pub receive_rate: f64,
    /// Receives that have not matched.
    pub receives: u64,
    /// Sends that have not ended.
    pub sends: u64,
    /// Messages that have not matched.
    pub unmatched: u64,
    /// Packets that were sent again, since the start.
    pub resends: u64,
    /// The transports that have carried its messages.
    pub transports: BTreeSet<String>,
    /// To each peer that it has sent to or waited for.
    pub flows: Vec<Flow>,
}

impl Job<'_> {
    pub(super) fn figures(&self, index: usize) -> Option<Figures> {
        let Member { before: Some(before), answer: Some(answer), .. } = self.members[index] else {
            return None;
        };
        let micros = answer.time.saturating_sub(before.time).max(1) as f64;
        let growth = |peer: &Traffic, of: fn(&Traffic) -> u64| {
            of(peer).saturating_sub(before.peer(peer.peer).map_or(0, of)) as f64 / micros
        };
        let rate = |of| answer.peers.iter().fold(0.0, |sum, peer| sum + growth(peer, of) * 1e6);
        let total =
            |of: fn(&Traffic) -> u64| answer.peers.iter().map(of).fold(0, u64::saturating_add);
        let flow = |peer: &Traffic| {
            let (to, waiting) =
                (*self.by_key.get(&peer.key)?, growth(peer, |it| it.waited).min(1.0));
            let (transport, messages, bytes) = (peer.transport.clone(), peer.sent, peer.sent_bytes);
            (messages > 0 || waiting > 0.0).then_some(Flow {
                to,
                transport,
                messages,
                bytes,
                waiting,
            })
        };
        let flows: Vec<_> = answer.peers.iter().filter_map(flow).collect();
        let most = flows
            .iter()
            .filter(|it| it.waiting > 0.0)
            .max_by(|a, b| a.waiting.total_cmp(&b.waiting));
        let used = answer.peers.iter().filter(|it| it.sent > 0 || it.received > 0);
        Some(Figures {
            waiting: (answer.waited.saturating_sub(before.waited) as f64 / micros).min(1.0),
            most_for: most.map(|it| it.to),
            send_rate: rate(|it| it.sent),
            byte_rate: rate(|it| it.sent_bytes),
            receive_rate: rate(|it| it.received),
            receives: answer.receives,
            sends: total(|it| it.sends),
            unmatched: answer.unmatched_count,
            resends: total(|it| it.resends),
            transports: used.map(|it| it.transport.clone()).collect(),
            flows,
        })
    }
}
