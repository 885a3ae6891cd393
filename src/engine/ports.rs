//! The report's lines on an endpoint that has several RDMA ports.

use tagwire_transports::rails::Rails;
use tagwire_transports::rdma::{Counts, Rdma};

/// A line for each port, and one for their failures. One port has all this on the endpoint's line.
pub(super) fn report(rails: &Rails) -> String {
    if rails.ports().len() == 1 && rails.failovers() == 0 {
        return String::new();
    }
    let pid = std::process::id();
    let line = |port: &Rdma| {
        let Counts { frames_sent, frames_received, read_fetches, zero_copy_fetches, .. } =
            port.total_stats();
        format!(
            "tagwire: pid={pid} port={} state={} megabits={} frames_out={frames_sent} \
             frames_in={frames_received} stripes={} max_connections={} pin_budget={}\n",
            port.device_name(),
            if port.is_up() { "up" } else { "down" },
            port.megabits(),
            read_fetches + zero_copy_fetches,
            port.max_connections(),
            port.pin_budget(),
        )
    };
    let ports: String = rails.ports().iter().map(line).collect();
    format!("{ports}tagwire: pid={pid} failovers={}\n", rails.failovers())
}
