//! The RDMA transport's counts, under the names that reports give them.

use tagwire_transports::rdma::Rdma;
use tagwire_transports::rdma::pins::PinStats;
use tagwire_transports::rdma::port::{Counts, PeerStats, Port};

use super::direct::path_name;
use super::{name_of, pinning};
use crate::routes::description::{Fields, InUse, NetworkState, Value, numbers};

pub(super) fn describe(rdma: &Rdma) -> NetworkState {
    let peer = |it: PeerStats| (it.peer, in_use(it), of_peer(it.counts));
    // With one port that has not failed, the totals say it all.
    let has_parts = rdma.ports().len() > 1 || rdma.failovers() > 0;
    let parts =
        rdma.ports().iter().map(of_port).chain([numbers([("failovers", rdma.failovers())])]);
    NetworkState {
        totals: totals(rdma),
        parts: parts.filter(|_| has_parts).collect(),
        peers: rdma.peer_stats().map(peer).collect(),
    }
}

fn in_use(peer: PeerStats) -> Option<InUse> {
    let held_back_by = match peer.demoted {
        true => "an adapter refused a queue pair",
        false => "the peer has had too little recent traffic to hold a connection",
    };
    Some(InUse { name: name_of(peer.qp_type?), held_back_by })
}

fn retries(count: Option<u64>) -> Value {
    count.map_or(Value::Word("unknown".into()), Value::Number)
}

fn of_peer(counts: Counts) -> Fields {
    numbers([
        ("packets", counts.packets),
        ("drops", counts.drops),
        ("resends", counts.resends),
        ("duplicates", counts.duplicates),
        ("reads", counts.reads),
        ("repairs", counts.zero_copy_repairs),
    ])
}

fn totals(rdma: &Rdma) -> Fields {
    let Counts { foreign, malformed, .. } = rdma.total_stats();
    let PinStats { hits, misses, uncached, evictions, invalidations, .. } = rdma.pin_stats();
    let cache = rdma.connection_stats();
    let paths: Vec<_> = rdma.ports().iter().map(path_name).collect();
    let mut fields = vec![
        ("device", Value::Word(rdma.device_name().into())),
        ("data_path", Value::Word(paths.join(","))),
    ];
    fields.extend(numbers([
        ("peak_connections", cache.peak_connections.into()),
        ("promotions", cache.promotions),
        ("evictions", cache.evictions),
    ]));
    fields.push(("adapter_retries", retries(rdma.adapter_retries())));
    fields.extend(numbers([
        ("foreign", foreign),
        ("malformed", malformed),
        ("cache_hits", hits),
        ("cache_misses", misses),
        ("cache_uncached", uncached),
        ("cache_evictions", evictions),
        ("cache_invalidations", invalidations),
    ]));
    fields.extend(pinning::refusal().map(|why| ("why", Value::Text(why.to_string()))));
    fields
}

fn of_port(port: &Port) -> Fields {
    let counts = port.total_stats();
    let state = if port.is_up() { "up" } else { "down" };
    let mut fields = vec![
        ("port", Value::Word(port.device_name().into())),
        ("state", Value::Word(state.into())),
    ];
    fields.extend(numbers([
        ("megabits", port.megabits().into()),
        ("frames_out", counts.frames_sent),
        ("frames_in", counts.frames_received),
        ("stripes", counts.read_fetches + counts.zero_copy_fetches),
        ("max_connections", port.max_connections().into()),
        ("pin_budget", port.pin_budget() as u64),
        ("port_resends", counts.resends),
    ]));
    fields.push(("port_retries", retries(port.adapter_retries())));
    fields
}
