//! What the transport counts, for reports.

use super::Carrier;
use super::peer::Peer;
use crate::{PeerId, reliable};

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Counts for one peer, or for all together.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counts { $($(#[$doc])* pub $name: u64,)* }

        impl std::ops::Add for Counts {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name,)* }
            }
        }
    };
}

counts! {
    /// Frames sent.
    frames_sent,
    /// Frames delivered.
    frames_received,
    /// Packets of the reliable UD stream, frames or set-up, sent for the first time.
    packets,
    /// Those that were sent again, because they were lost on the way to the peer.
    resends,
    /// Requests for an acknowledgement, after a timeout or a long silence.
    probes,
    /// Datagrams that were lost on the way from the peer.
    drops,
    /// Datagrams that came more than once.
    duplicates,
    /// Packets that could not be parsed, or made no sense.
    malformed,
    /// Packets of another job, for an earlier owner of the queue pair, or from a sender that has
    /// not been introduced. Only the total has any.
    foreign,
    /// Fetches completed by zero-copy receives on UD.
    zero_copy_fetches,
    /// Their packets that were lost or landed in the wrong place, and were copied.
    zero_copy_repairs,
    /// Fetches completed by RDMA reads.
    read_fetches,
    /// The reads that they took: one each, unless pipelined.
    reads,
}

/// One peer's line in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerStats {
    /// The peer.
    pub peer: PeerId,
    /// What carries frames to it; `None` if nothing reaches it.
    pub carrier: Option<Carrier>,
    /// Whether a better carrier was given up because a device refused a queue pair.
    pub demoted: bool,
    /// Its counts.
    pub counts: Counts,
}

impl PeerStats {
    pub(super) fn new(peer: &Peer, channel: reliable::Counts) -> Self {
        let tally = &peer.tally;
        let counts = Counts {
            frames_sent: tally.frames_sent,
            frames_received: tally.frames_received,
            packets: channel.packets,
            resends: channel.resends,
            probes: channel.probes,
            drops: channel.drops,
            duplicates: channel.duplicates,
            malformed: tally.malformed,
            foreign: 0,
            zero_copy_fetches: tally.zero_copy_fetches,
            zero_copy_repairs: tally.zero_copy_repairs,
            read_fetches: tally.read_fetches,
            reads: tally.reads,
        };
        let demoted = peer.carrier > peer.address.carriers.iter().next();
        Self { peer: peer.name, carrier: peer.carrier, demoted, counts }
    }
}
