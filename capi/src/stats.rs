//! What an endpoint has counted.

use crate::growable::{self, Growable};
use crate::guard::Endpoint;
use crate::status::*;

/// An endpoint's figures. Counts run from its opening, over all peers, itself included.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stats {
    /// The caller sets it to sizeof(tagwire_stats).
    pub size: usize,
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
    /// any of their users. UINT64_MAX if an adapter does not tell.
    pub adapter_retries: u64,
}

// SAFETY: see the fields.
unsafe impl Growable for Stats {
    const NAME: &str = "tagwire_stats";
    const LEAST: usize = 16;
}

impl From<tagwire::Stats> for Stats {
    fn from(it: tagwire::Stats) -> Self {
        Self {
            size: size_of::<Self>(),
            sent: it.sent,
            sent_bytes: it.sent_bytes,
            received: it.received,
            received_bytes: it.received_bytes,
            received_by_rendezvous: it.received_by_rendezvous,
            unexpected_peak: it.unexpected_peak,
            resends: it.resends,
            connections: it.connections,
            pinned_bytes: it.pinned_bytes,
            adapter_retries: it.adapter_retries.unwrap_or(u64::MAX),
        }
    }
}

/// Gives the endpoint's figures, in a time that grows with the peers in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_get_stats(endpoint: *mut Endpoint, stats: *mut Stats) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let counted = call.with_even_if_closed(|state| state.stats());
            growable::write(stats, "stats", counted.into()).map(|()| TAGWIRE_OK)
        })
    }
}
