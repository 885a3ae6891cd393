//! The ports' counts, summed for reports.

use std::collections::BTreeMap;

use super::{PathId, Rdma};
use crate::rdma::pins::PinStats;
use crate::rdma::port::{ConnectionStats, Counts, PeerStats, Port};

/// The sum, field by field, of what `$each` gives for each port.
macro_rules! sum {
    ($each:expr, $type:ident { $($field:ident)* }) => {
        $each.fold($type::default(), |a, b| $type { $($field: a.$field + b.$field,)* })
    };
}

impl Rdma {
    /// Each peer, with the counts of all its paths and the QP type of the one that its frames take.
    pub fn peer_stats(&self) -> impl Iterator<Item = PeerStats> {
        let (mut plain, mut bonded) = (Vec::new(), BTreeMap::<u32, PeerStats>::new());
        for stats in self.ports.iter().flat_map(Port::peer_stats) {
            let Some(path_id) = PathId::of(stats.peer) else {
                plain.push(stats);
                continue;
            };
            let bond = &self.bonds.table[path_id.bond as usize];
            let sum = bonded
                .entry(path_id.bond)
                .or_insert(PeerStats { counts: Counts::default(), ..stats });
            let counts = sum.counts + stats.counts;
            let shown = if path_id.path == bond.paths.current { stats } else { *sum };
            *sum = PeerStats { peer: bond.name, counts, ..shown };
        }
        plain.into_iter().chain(bonded.into_values())
    }

    /// The sum over all peers, and the packets that belong to none.
    pub fn total_stats(&self) -> Counts {
        self.ports.iter().fold(Counts::default(), |sum, port| sum + port.total_stats())
    }

    /// The ports' [retries](Port::adapter_retries), unless one of them does not tell.
    pub fn adapter_retries(&self) -> Option<u64> {
        self.ports.iter().map(Port::adapter_retries).sum()
    }

    /// Connections, queue pairs and pinned memory. A peak is the sum of the ports' peaks.
    pub fn connection_stats(&self) -> ConnectionStats {
        sum!(
            self.ports.iter().map(Port::connection_stats),
            ConnectionStats {
                connections peak_connections max_connections promotions evictions queue_pairs
                peak_queue_pairs pinned_bytes
            }
        )
    }

    /// The pin caches' counts.
    pub fn pin_stats(&self) -> PinStats {
        sum!(
            self.ports.iter().map(Port::pin_stats),
            PinStats { hits misses uncached evictions invalidations pinned_bytes }
        )
    }

    /// How often a peer's frames have moved to another path.
    pub fn failovers(&self) -> u64 {
        self.bonds.shared.moves
    }
}
