//! The lines that `TAGWIRE_REPORT` prints at close.

use std::fmt::Write;

use hashbrown::HashMap;
use tagwire_rendezvous::Counts;
use tagwire_rendezvous::registration::Monitor;
use tagwire_transports::ip::udp::{self, Udp};
use tagwire_transports::rdma::Rdma;
use tagwire_transports::rdma::pins::PinStats;
use tagwire_transports::rdma::port::{self, Port};
use tagwire_transports::reliable;

use super::Inspection;
use super::choice::Route;

/// One line for each peer that was used, one for the endpoint, and those of its ports.
pub(super) fn write(engine: &Inspection) -> String {
    let (pid, mut text) = (std::process::id(), String::new());
    let network: HashMap<_, _> = engine.network_peers().map(|it| (it.peer, it)).collect();
    let udp: HashMap<_, _> = engine.udp_peers().map(|it| (it.peer, udp_counts(it))).collect();
    for (peer, counts) in engine.counts() {
        let Counts { sent, sent_bytes, frames, coalesced, .. } = counts;
        let Counts { received, received_bytes, offered, fetched, .. } = counts;
        let route = engine.route(peer, network.get(&peer));
        let (name, why) = (route.map_or("none", Route::name), engine.reason(peer, route));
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
    let peak = engine.arrivals.protocol.unexpected_peak();
    let device = engine.choice.rdma.map(device_counts).unwrap_or_default();
    let socket = engine.choice.udp.map(socket_counts).unwrap_or_default();
    let ports = engine.rdma().map(port_lines).unwrap_or_default();
    text + &format!("tagwire: pid={pid} unexpected_peak={peak}{socket}{device}\n{ports}")
}

fn path_counts(counts: port::Counts) -> String {
    let port::Counts { packets, drops, resends, duplicates, reads, zero_copy_repairs, .. } = counts;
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

fn device_counts(rdma: &Rdma) -> String {
    let port::Counts { foreign, malformed, .. } = rdma.total_stats();
    let PinStats { hits, misses, uncached, evictions, invalidations, .. } = rdma.pin_stats();
    let cache = rdma.connection_stats();
    // After an uncached miss the monitor has been tried already, so asking starts nothing.
    let refusal = (uncached > 0).then(Monitor::start).and_then(Result::err);
    format!(
        " device={} peak_connections={} promotions={} evictions={} adapter_retries={} \
         foreign={foreign} malformed={malformed} cache_hits={hits} \
         cache_misses={misses} cache_uncached={uncached} cache_evictions={evictions} \
         cache_invalidations={invalidations}{}",
        rdma.device_name(),
        cache.peak_connections,
        cache.promotions,
        cache.evictions,
        retries(rdma.adapter_retries()),
        refusal.map(|why| format!(" why=\"{why}\"")).unwrap_or_default(),
    )
}

fn retries(count: Option<u64>) -> String {
    count.map_or("unknown".into(), |count| count.to_string())
}

/// A line for each port, and one for their failures. One port has all this on the endpoint's line.
fn port_lines(rails: &Rdma) -> String {
    if rails.ports().len() == 1 && rails.failovers() == 0 {
        return String::new();
    }
    let pid = std::process::id();
    let line = |port: &Port| {
        let counts = port.total_stats();
        let port::Counts { frames_sent, frames_received, read_fetches, zero_copy_fetches, .. } =
            counts;
        format!(
            "tagwire: pid={pid} port={} state={} megabits={} frames_out={frames_sent} \
             frames_in={frames_received} stripes={} max_connections={} pin_budget={} \
             port_resends={} port_retries={}\n",
            port.device_name(),
            if port.is_up() { "up" } else { "down" },
            port.megabits(),
            read_fetches + zero_copy_fetches,
            port.max_connections(),
            port.pin_budget(),
            counts.resends,
            retries(port.adapter_retries()),
        )
    };
    let ports: String = rails.ports().iter().map(line).collect();
    format!("{ports}tagwire: pid={pid} failovers={}\n", rails.failovers())
}
