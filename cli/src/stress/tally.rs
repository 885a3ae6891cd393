//! The figures of one rank, or of all together.

use tagwire::raw::Engine;

macro_rules! tally {
    (sums: $($sum:ident)*; peaks: $($peak:ident)*;) => {
        /// Each field's name is its key in the JSON output.
        #[derive(Clone, Copy, Default)]
        pub struct Tally { $(pub $sum: u64,)* $(pub $peak: u64,)* }

        impl Tally {
            pub fn merge(&mut self, other: &Self) {
                $(self.$sum += other.$sum;)*
                $(self.$peak = self.$peak.max(other.$peak);)*
            }

            pub fn fields(&mut self) -> impl Iterator<Item = (&'static str, &mut u64)> {
                [$((stringify!($sum), &mut self.$sum),)* $((stringify!($peak), &mut self.$peak),)*]
                    .into_iter()
            }
        }
    };
}

tally! {
    sums: messages bytes errors unexpected wildcards rendezvous
        resends promotions evictions failovers rc_frames xrc_frames ud_frames udp_packets;
    // Ranks that share a port all see its retries, so those are not summed.
    peaks: largest_message adapter_retries peak_connections peak_queue_pairs pinned_bytes ports;
}

/// The retries of an adapter that does not tell. No merge hides it.
const UNKNOWN: u64 = u64::MAX;

impl Tally {
    /// Takes over what an open engine has counted.
    pub fn read(&mut self, engine: &Engine) {
        let stats = engine.stats();
        *self = Self {
            rendezvous: stats.received_by_rendezvous,
            resends: stats.resends,
            adapter_retries: stats.adapter_retries.unwrap_or(UNKNOWN),
            pinned_bytes: stats.pinned_bytes,
            udp_packets: engine
                .routes()
                .udp()
                .iter()
                .flat_map(|udp| udp.peer_stats())
                .map(|peer| peer.counts.packets)
                .sum(),
            ..*self
        };
        let Some(rdma) = engine.routes().rdma() else { return };
        let (counts, cache) = (rdma.total_stats(), rdma.connection_stats());
        *self = Self {
            rc_frames: counts.rc_frames,
            xrc_frames: counts.xrc_frames,
            ud_frames: counts.ud_frames,
            promotions: cache.promotions,
            evictions: cache.evictions,
            failovers: rdma.failovers(),
            peak_connections: cache.peak_connections.into(),
            peak_queue_pairs: cache.peak_queue_pairs.into(),
            ports: rdma.ports().len() as u64,
            ..*self
        };
    }

    pub fn known_retries(&self) -> Option<u64> {
        Some(self.adapter_retries).filter(|&count| count != UNKNOWN)
    }

    /// All that is known to have been sent again. It is zero only if nothing is unknown.
    pub fn retransmits(&self) -> Option<u64> {
        match self.known_retries() {
            Some(retries) => Some(self.resends + retries),
            None => Some(self.resends).filter(|&count| count > 0),
        }
    }

    /// Why the figure with this key could not have moved in the run, if that is so.
    pub fn inapplicable(&self, key: &str) -> Option<&'static str> {
        let frames = self.rc_frames + self.xrc_frames + self.ud_frames;
        let (count, why) = match key {
            "retransmits" | "resends" => (frames + self.udp_packets, "no peer used udp or RDMA"),
            "udp_packets" => (self.udp_packets, "no peer used udp"),
            "rc_frames" | "xrc_frames" | "ud_frames" => (frames, "no peer used RDMA"),
            "promotions" | "evictions" | "peak_connections" | "adapter_retries" => {
                (self.peak_connections, "no peer used rc or xrc")
            }
            "peak_queue_pairs" | "pinned_bytes" => (self.ports, "no RDMA port was open"),
            "failovers" => (self.ports.saturating_sub(1), "no rank had two RDMA ports"),
            _ => return None,
        };
        (count == 0).then_some(why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adapter_that_does_not_tell_never_gives_zero_retransmits() {
        let mut tally = Tally::default();
        assert_eq!(tally.retransmits(), Some(0));
        tally.merge(&Tally { adapter_retries: UNKNOWN, ..Tally::default() });
        assert_eq!(tally.retransmits(), None);
        tally.merge(&Tally { resends: 3, ..Tally::default() });
        assert_eq!((tally.retransmits(), tally.known_retries()), (Some(3), None));
    }
}
