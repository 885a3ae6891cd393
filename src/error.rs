//! Everything that can go wrong, in words that say what to do about it.

use crate::pmi::PmiError;
use crate::{Peer, SettingsError, Status};

/// The result of a tagwire call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a request failed. A text in it is for people, and its wording may change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is not valid.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The launcher could not be used.
    #[error("{0}")]
    Launcher(String),
    /// The endpoint could not be opened.
    #[error("cannot open an endpoint: {0}")]
    Open(String),
    /// The bytes given as an address are not one that this release can use.
    #[error("not a usable tagwire address: {0}")]
    Address(String),
    /// No transport that both sides allow reaches the peer.
    #[error("no transport reaches the peer: {0}")]
    Unreachable(String),
    /// The peer is not one of this endpoint's, or the rank not one of this job's.
    #[error("there is no peer {index}: there are {count}, numbered from 0")]
    #[non_exhaustive]
    NoSuchPeer {
        /// The number asked for.
        index: usize,
        /// How many there are.
        count: usize,
    },
    /// The peer has closed, died, broken the protocol or been removed. Others are not affected.
    #[error("{description}")]
    #[non_exhaustive]
    PeerLost {
        /// The peer.
        peer: Peer,
        /// Who it was, what happened, and what to check.
        description: String,
    },
    /// The buffer holds the start of a message that did not fit. Its sender is not affected.
    #[error(
        "a message of {len} bytes from peer {} with tag {} does not fit a buffer of {}; \
         receive into a larger one, or probe for the size first",
        status.source.index(), status.tag, status.len
    )]
    #[non_exhaustive]
    Truncated {
        /// The message, and how much of it was stored.
        status: Status,
        /// Its whole length in bytes.
        len: usize,
    },
    /// The send or receive was cancelled before it matched.
    #[error("the request was cancelled")]
    Cancelled,
    /// The request's own pack or unpack callback failed or panicked.
    #[error("the pack or unpack callback failed")]
    Callback,
    /// The message is incomplete because its sender's pack callback failed.
    #[error("peer {} could not pack its message", .0.index())]
    SenderFailed(Peer),
    /// A multicast group could not be joined or sent to.
    #[error("multicast failed: {0}")]
    Multicast(String),
    /// The endpoint's allocator gave no buffer.
    #[error("cannot allocate {0}")]
    Alloc(String),
    /// The endpoint was shut down by a panic, or has been closed.
    #[error("the endpoint is closed")]
    Closed,
}

#[doc(hidden)]
impl From<PmiError> for Error {
    fn from(error: PmiError) -> Self {
        Self::Launcher(error.to_string())
    }
}
