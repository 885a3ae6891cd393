//! An engine seen from outside: its counts, and errors that name their peer.

use tagwire_rendezvous::{Completion, Counts, Outcome};
use tagwire_transports::PeerId;
use tagwire_transports::ip::udp::{self, Udp};
use tagwire_transports::rdma::Rdma;
use tagwire_transports::rdma::port::PeerStats;

use super::arrivals::Arrivals;
use super::choice::{Choice, Route};
use super::report;
use crate::settings::TransportName;
use crate::{Error, Peer, Result, Stats, Status};

/// A view of an engine, for describing it.
#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub(super) choice: Choice<'a>,
    pub(super) arrivals: &'a Arrivals,
}

impl<'a> Inspection<'a> {
    pub(super) fn network_peers(&self) -> impl Iterator<Item = PeerStats> {
        self.choice.rdma.into_iter().flat_map(Rdma::peer_stats)
    }

    /// The traffic with each peer on `udp`.
    pub fn udp_peers(&self) -> impl Iterator<Item = udp::PeerStats> {
        self.choice.udp.into_iter().flat_map(Udp::peer_stats)
    }

    /// The transport in use, which on the network may be a worse one than was chosen.
    pub(super) fn route(&self, peer: PeerId, stats: Option<&PeerStats>) -> Option<Route> {
        let in_use = stats.and_then(|stats| stats.qp_type).map(Route::Rdma);
        in_use.or_else(|| self.choice.route(&self.arrivals.directory.address(peer).view()))
    }

    fn place(&self, peer: PeerId, route: Route) -> String {
        let stored = self.arrivals.directory.address(peer);
        let address = stored.view();
        match (route, address.origin()) {
            (Route::Loopback, _) => "this endpoint".into(),
            (Route::Shm { pid }, _) => format!("process {pid} on this host"),
            (_, Some(origin)) => origin.to_string(),
            (_, None) => format!("endpoint {:#x}", address.id),
        }
    }

    /// Why a peer has this route and no better one.
    pub(super) fn reason(&self, peer: PeerId, route: Option<Route>) -> String {
        let stored = self.arrivals.directory.address(peer);
        let address = stored.view();
        let passed_over = |taken| {
            format!("not {}", self.choice.obstacles(&address, Some(taken)).replace("; ", "; not "))
        };
        match route {
            None => "unreachable".into(),
            Some(Route::Loopback) => "this endpoint".into(),
            Some(Route::Shm { .. }) => "same host".into(),
            Some(Route::Rdma(qp_type)) => passed_over(qp_type.into()),
            Some(Route::Udp) => passed_over(TransportName::Udp),
        }
    }

    fn lost_for(&self, peer: PeerId, cause: &str) -> Error {
        let route = self.route(peer, self.network_peers().find(|it| it.peer == peer).as_ref());
        let route = route.map(|it| format!(" ({}, over {})", self.place(peer, it), it.name()));
        let description = format!("peer {}{} is lost: {cause}", peer.0, route.unwrap_or_default());
        Error::PeerLost { peer: Peer(peer), description }
    }

    pub(super) fn lost(&self, peer: PeerId) -> Error {
        let fault = self.arrivals.directory.fault(peer);
        self.lost_for(peer, &fault.map(ToString::to_string).unwrap_or_default())
    }

    /// The result of an operation whose buffer had this capacity.
    pub(super) fn result(&self, completion: &Completion, capacity: usize) -> Result<Status> {
        let &Completion { peer, bits, len, word, outcome, .. } = completion;
        let status = Status::new(peer, bits, len.min(capacity), word);
        Err(match outcome {
            Outcome::Done => return Ok(status),
            Outcome::Truncated => Error::Truncated { status, len },
            Outcome::Cancelled => Error::Cancelled,
            Outcome::PeerLost => self.lost(PeerId(peer)),
            Outcome::Declined => {
                self.lost_for(PeerId(peer), "it closed its endpoint without receiving the message")
            }
            Outcome::CallbackFailed => Error::Callback,
            Outcome::SenderFailed => Error::SenderFailed(status.source),
        })
    }

    /// What `TAGWIRE_REPORT` prints.
    pub fn report(&self) -> String {
        report::write(self)
    }

    /// The messages exchanged with each peer that was ever used.
    pub fn counts(self) -> impl Iterator<Item = (PeerId, Counts)> {
        self.arrivals.protocol.counts()
    }

    /// The RDMA transport, for its counts and the time of its next work.
    pub fn rdma(self) -> Option<&'a Rdma> {
        self.choice.rdma.ok()
    }

    /// See [`Endpoint::stats`](crate::Endpoint::stats).
    pub fn stats(self) -> Stats {
        let unexpected_peak = self.arrivals.protocol.unexpected_peak();
        let mut stats = Stats { unexpected_peak, ..Stats::default() };
        for (_, counts) in self.counts() {
            stats.sent += counts.sent;
            stats.sent_bytes += counts.sent_bytes;
            stats.received += counts.received;
            stats.received_bytes += counts.received_bytes;
            stats.received_by_rendezvous += counts.offered;
        }
        stats.resends = self.udp_peers().map(|it| it.counts.resends).sum();
        stats.adapter_retries = self.rdma().map_or(Some(0), Rdma::adapter_retries);
        if let Some(rdma) = self.rdma() {
            let held = rdma.connection_stats();
            stats.resends += rdma.total_stats().resends;
            stats.connections = held.connections.into();
            stats.pinned_bytes = held.pinned_bytes;
        }
        stats
    }
}
