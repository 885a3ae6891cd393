//! The engine in words: errors that name their peer, and the report at close.

use std::fmt::Write;

use hashbrown::HashMap;
use tagwire_rendezvous::registration::Monitor;
use tagwire_rendezvous::{Completion, Counts, Outcome};
use tagwire_transports::PeerId;
use tagwire_transports::pins::PinStats;
use tagwire_transports::rails::Rails;
use tagwire_transports::rdma::{self, PeerStats};
use tagwire_transports::reliable;
use tagwire_transports::udp::{self, Udp};

use super::arrivals::Arrivals;
use super::choice::{Choice, Route};
use crate::settings::TransportName;
use crate::{Error, Peer, Result, Status};

/// A view of an engine, for describing it.
pub(super) struct Explainer<'a> {
    pub choice: Choice<'a>,
    pub arrivals: &'a Arrivals,
}

impl Explainer<'_> {
    fn network_peers(&self) -> impl Iterator<Item = PeerStats> {
        self.choice.rdma.into_iter().flat_map(Rails::peer_stats)
    }

    /// The transport in use, which on the network may be a worse one than was chosen.
    fn route(&self, peer: PeerId, stats: Option<&PeerStats>) -> Option<Route> {
        let in_use = stats.and_then(|stats| stats.carrier).map(Route::Rdma);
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

    fn reason(&self, peer: PeerId, route: Option<Route>) -> String {
        let stored = self.arrivals.directory.address(peer);
        let address = stored.view();
        let passed_over = |taken| {
            format!("not {}", self.choice.obstacles(&address, Some(taken)).replace("; ", "; not "))
        };
        match route {
            None => "unreachable".into(),
            Some(Route::Loopback) => "this endpoint".into(),
            Some(Route::Shm { .. }) => "same host".into(),
            Some(Route::Rdma(carrier)) => passed_over(carrier.into()),
            Some(Route::Udp) => passed_over(TransportName::Udp),
        }
    }

    fn lost_for(&self, peer: PeerId, cause: &str) -> Error {
        let route = self.route(peer, self.network_peers().find(|it| it.peer == peer).as_ref());
        let route = route.map(|it| format!(" ({}, over {})", self.place(peer, it), it.name()));
        let description = format!("peer {}{} is lost: {cause}", peer.0, route.unwrap_or_default());
        Error::PeerLost { peer: Peer(peer), description }
    }

    pub fn lost(&self, peer: PeerId) -> Error {
        let fault = self.arrivals.directory.fault(peer);
        self.lost_for(peer, &fault.map(ToString::to_string).unwrap_or_default())
    }

    /// The result of an operation whose buffer had this capacity.
    pub fn result(&self, completion: &Completion, capacity: usize) -> Result<Status> {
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

    /// One line for each peer that was used, and one for the endpoint.
    pub fn report(&self) -> String {
        let (pid, mut text) = (std::process::id(), String::new());
        let network: HashMap<_, _> = self.network_peers().map(|it| (it.peer, it)).collect();
        let udp = self.choice.udp.into_iter().flat_map(Udp::peer_stats);
        let udp: HashMap<_, _> = udp.map(|it| (it.peer, udp_counts(it))).collect();
        for (peer, counts) in self.arrivals.protocol.counts() {
            let Counts { sent, sent_bytes, frames, coalesced, .. } = counts;
            let Counts { received, received_bytes, offered, fetched, .. } = counts;
            let route = self.route(peer, network.get(&peer));
            let (name, why) = (route.map_or("none", Route::name), self.reason(peer, route));
            let _ = writeln!(
                text,
                "tagwire: pid={pid} peer={} transport={name} why=\"{why}\" sent={sent} \
                 sent_bytes={sent_bytes} received={received} received_bytes={received_bytes} \
                 frames={frames} coalesced={coalesced} offered={offered} fetched={fetched}{}{}",
                peer.0,
                network.get(&peer).map(|it| path_counts(it.counts)).unwrap_or_default(),
                udp.get(&peer).map_or("", String::as_str),
            );
        }
        let peak = self.arrivals.protocol.unexpected_peak();
        let device = self.choice.rdma.map(device_counts).unwrap_or_default();
        let socket = self.choice.udp.map(socket_counts).unwrap_or_default();
        text + &format!("tagwire: pid={pid} unexpected_peak={peak}{socket}{device}\n")
    }
}

fn path_counts(counts: rdma::Counts) -> String {
    let rdma::Counts { packets, drops, resends, duplicates, reads, zero_copy_repairs, .. } = counts;
    format!(
        " packets={packets} drops={drops} resends={resends} duplicates={duplicates} \
         reads={reads} repairs={zero_copy_repairs}"
    )
}

fn udp_counts(udp::PeerStats { to, mtu, counts, .. }: udp::PeerStats) -> String {
    let reliable::Counts { packets, drops, resends, duplicates, .. } = counts;
    format!(
        " packets={packets} drops={drops} resends={resends} duplicates={duplicates} \
         address={to} mtu={mtu}"
    )
}

fn socket_counts(udp: &Udp) -> String {
    let udp::Stats { port, buffer, foreign, malformed } = udp.stats();
    format!(" udp_port={port} udp_buffer={buffer} udp_foreign={foreign} udp_malformed={malformed}")
}

fn device_counts(rdma: &Rails) -> String {
    let rdma::Counts { foreign, malformed, .. } = rdma.total_stats();
    let PinStats { hits, misses, uncached, evictions, invalidations, .. } = rdma.pin_stats();
    let cache = rdma.connection_stats();
    // After an uncached miss the monitor has been tried already, so asking starts nothing.
    let refusal = (uncached > 0).then(Monitor::start).and_then(Result::err);
    format!(
        " device={} peak_connections={} promotions={} evictions={} \
         foreign={foreign} malformed={malformed} cache_hits={hits} \
         cache_misses={misses} cache_uncached={uncached} cache_evictions={evictions} \
         cache_invalidations={invalidations}{}",
        rdma.device_name(),
        cache.peak_connections,
        cache.promotions,
        cache.evictions,
        refusal.map(|why| format!(" why=\"{why}\"")).unwrap_or_default(),
    )
}
