//! What the transport counts, for reports.

use std::net::SocketAddr;
use std::time::Duration;

use crate::{PeerId, reliable};

/// The traffic with one peer.
#[derive(Clone, Copy, Debug)]
pub struct PeerStats {
    /// Which peer.
    pub peer: PeerId,
    /// Where its datagrams are sent.
    pub to: SocketAddr,
    /// The MTU of the path there, as now known.
    pub mtu: u16,
    /// How many bytes may now be in flight there.
    pub window: usize,
    /// The smoothed time to there and back.
    pub round_trip: Duration,
    /// Its datagrams. Their `window` is not used.
    pub counts: reliable::Counts,
}

/// What belongs to no peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    /// The socket's port.
    pub port: u16,
    /// The size of its receive buffer, as the kernel counts.
    pub buffer: usize,
    /// Datagrams dropped for lack of the key, or of an introduction.
    pub foreign: u64,
    /// Datagrams with the key, dropped as nonsense.
    pub malformed: u64,
}
