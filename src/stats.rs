//! What an endpoint has counted.

#[cfg(feature = "unstable-internals")]
impl<T> crate::Endpoint<T> {
    /// What carries a peer now.
    #[doc(hidden)]
    pub fn path(&self, peer: crate::Peer) -> Option<crate::raw::Path> {
        self.with(|it| Ok(it.engine.path(peer.0))).ok()?
    }
}

/// An endpoint's figures, from [`Endpoint::stats`](crate::Endpoint::stats). Counts run from its
/// opening, over all peers, itself included. Multicast has [its own](GroupCounts).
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
    /// Packets that were sent again over UD or UDP. For RC and XRC, see `adapter_retries`.
    pub resends: u64,
    /// The RC and XRC connections that it holds now.
    pub connections: u64,
    /// The bytes that it keeps registered with RDMA adapters now.
    pub pinned_bytes: u64,
    /// How often the ports on which it has used RC or XRC have sent packets again after a loss, for
    /// any of their users. `None` if an adapter does not tell.
    pub adapter_retries: Option<u64>,
}

/// An endpoint's counts for one group, over all the times that it has been a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupCounts {
    /// Messages sent to the group.
    pub sent: u64,
    /// Messages that were given to a receive, or kept for one.
    pub received: u64,
    /// Messages that peers are known to have sent, and that will never be received here: they were
    /// lost, overtaken, dropped for lack of room, or sent while this endpoint was no member.
    pub missed: u64,
    /// Those of the missed that came, matched no receive, and found no room to wait.
    pub overflowed: u64,
    /// Messages dropped because their sender is not one of this endpoint's peers.
    pub strangers: u64,
}
