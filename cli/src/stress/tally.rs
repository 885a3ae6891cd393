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
        retransmits promotions evictions rc_frames xrc_frames ud_frames;
    peaks: peak_connections peak_queue_pairs pinned_bytes;
}

impl Tally {
    /// Takes over what an open engine has counted.
    pub fn read(&mut self, engine: &Engine) {
        self.rendezvous = engine.inspect().counts().map(|(_, counts)| counts.offered).sum();
        let Some(rdma) = engine.inspect().rdma() else { return };
        let (counts, cache) = (rdma.total_stats(), rdma.connection_stats());
        *self = Self {
            retransmits: counts.resends,
            rc_frames: counts.rc_frames,
            xrc_frames: counts.xrc_frames,
            ud_frames: counts.ud_frames,
            promotions: cache.promotions,
            evictions: cache.evictions,
            peak_connections: cache.peak_connections.into(),
            peak_queue_pairs: cache.peak_queue_pairs.into(),
            pinned_bytes: cache.pinned_bytes,
            ..*self
        };
    }
}
