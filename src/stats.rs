//! What an endpoint has counted.

/// An endpoint's figures, from [`Endpoint::stats`](crate::Endpoint::stats). Counts run from its
/// opening, over all peers, itself included. Multicast has [its own](crate::GroupCounts).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages sent.
    pub sent: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// Messages that have arrived, whether or not a receive has matched them yet.
    pub received: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// Those of the received whose data stayed with the sender until a receive matched.
    pub received_by_rendezvous: u64,
    /// The most bytes that unmatched messages have held at once, envelopes included.
    pub unexpected_peak: u64,
    /// Packets that were sent again over UD or UDP.
    pub resends: u64,
    /// The RC and XRC connections that it holds now.
    pub connections: u64,
    /// The bytes that it keeps registered with RDMA adapters now.
    pub pinned_bytes: u64,
}
