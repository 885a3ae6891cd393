//! An engine seen from outside, as plain data: its peers and its networks.

use hashbrown::HashMap;
use tagwire_rendezvous::Counts;
use tagwire_transports::{Fault, PeerId};

use super::Engine;
use crate::address::Origin;
use crate::report::answer::{Dialect, Identity};
use crate::routes::{Fields, NetworkState, Route};
use crate::{Stats, report};

/// An engine at one moment. Taking it costs time in proportion to its peers.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Who it is.
    pub who: Identity,
    /// The peers that were ever used.
    pub peers: Vec<PeerState>,
    /// The most bytes that unmatched messages have held at once.
    pub unexpected_peak: u64,
    /// The open networks, best first.
    pub networks: Vec<NetworkState>,
}

/// One peer, and the traffic with it.
#[derive(Clone, Debug)]
pub struct PeerState {
    /// Its number.
    pub peer: PeerId,
    /// Its rank, if that is known.
    pub rank: Option<u32>,
    /// What the program calls it: that rank, or else its number if the program goes by those.
    pub number: Option<u32>,
    /// Its process, or zero.
    pub pid: u32,
    /// Its host, or nothing.
    pub host: String,
    /// The transport in use, if any reaches it.
    pub transport: Option<&'static str>,
    /// Why it is no better one.
    pub reason: String,
    /// Why the peer is lost, if it is.
    pub fault: Option<Fault>,
    /// The protocol's counts.
    pub counts: Counts,
    /// Those of its network.
    pub network: Fields,
}

impl Engine {
    /// Its state now.
    pub fn snapshot(&self) -> Snapshot {
        let mut networks = self.routes.describe();
        let (peers, unexpected_peak) =
            (self.peer_states(&mut networks, true), self.arrivals.protocol.unexpected_peak());
        Snapshot { who: self.identity(), peers, unexpected_peak, networks }
    }

    /// Joins what the protocol and the networks know of each peer.
    pub(super) fn peer_states(
        &self,
        networks: &mut [NetworkState],
        with_reasons: bool,
    ) -> Vec<PeerState> {
        let all = networks.iter_mut().flat_map(|network| std::mem::take(&mut network.peers));
        let mut known: HashMap<_, _> = all.map(|(peer, name, it)| (peer, (name, it))).collect();
        let state = |(peer, counts)| {
            let (in_use, network) = known.remove(&peer).unwrap_or_default();
            let address = self.arrivals.directory.address(peer);
            let name = in_use.map(|it| it.name);
            let route = self.routes.route(&address.view()).map(|route| route.using(name));
            let reason = with_reasons.then(|| self.routes.reason(&address.view(), route, in_use));
            let (reason, transport) = (reason.unwrap_or_default(), route.map(Route::name));
            let Origin { pid, host, .. } = address.view().origin().unwrap_or_default();
            let rank = self.arrivals.directory.rank_of(peer);
            let by_numbers = self.arrivals.directory.names.dialect() == Dialect::Context;
            let number = rank.or(by_numbers.then_some(peer.0));
            let fault = self.arrivals.directory.fault(peer).cloned();
            PeerState { peer, rank, number, pid, host, transport, reason, fault, counts, network }
        };
        self.arrivals.protocol.counts().map(state).collect()
    }

    /// What `TAGWIRE_REPORT` prints.
    pub fn report(&self) -> String {
        report::close::write(&self.snapshot())
    }

    /// See [`Endpoint::stats`](crate::Endpoint::stats). It looks at no queue.
    pub fn stats(&self) -> Stats {
        let unexpected_peak = self.arrivals.protocol.unexpected_peak();
        let mut stats = Stats { unexpected_peak, adapter_retries: Some(0), ..Stats::default() };
        for (_, counts) in self.arrivals.protocol.counts() {
            stats.sent += counts.sent;
            stats.sent_bytes += counts.sent_bytes;
            stats.received += counts.received;
            stats.received_bytes += counts.received_bytes;
            stats.received_by_rendezvous += counts.offered;
        }
        self.routes.count(&mut stats);
        stats
    }
}
