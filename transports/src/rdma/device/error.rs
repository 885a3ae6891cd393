//! Why a device refused a call.

use std::io;

/// The result of a call to a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a device refused a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The process may not pin that much more. Deregistering something else makes room.
    #[error(
        "cannot pin {need} more bytes beside {pinned}, as the memlock limit is {limit} bytes; \
         raise it with `ulimit -l` or in limits.conf"
    )]
    Memlock {
        /// The process's limit.
        limit: u64,
        /// What it had pinned already.
        pinned: u64,
        /// What the call needed, as far as is known.
        need: u64,
    },
    /// The device has no room for another of these. Destroying one may make room.
    #[error("the adapter has no room for another {0}")]
    Exhausted(&'static str),
    /// The device lacks a feature, or cannot be used at all; the text says why.
    #[error("{0}")]
    Unsupported(String),
    /// On RoCE, nobody gave the Ethernet address of the peer's IP address.
    #[error(
        "its address had no answer to ARP or neighbour discovery for {seconds} s; check the link, \
         the routes, and that both hosts use the same network (TAGWIRE_DEVICES, TAGWIRE_GID_INDEX)"
    )]
    Unresolved {
        /// For how long it was asked.
        seconds: u32,
    },
    /// The call broke the contract of [`Device`](super::Device).
    #[error("invalid use of the device: {0}")]
    Invalid(&'static str),
    /// Any other refusal.
    #[error("{call} failed: {}", io::Error::from_raw_os_error(*errno))]
    Os {
        /// The function that failed.
        call: &'static str,
        /// Its error number.
        errno: i32,
    },
}

/// A batch of requests was posted only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the device refused request {posted} of a batch: {}", io::Error::from_raw_os_error(*errno))]
pub struct PostError {
    /// How many requests were posted. The rest were not, and will not complete.
    pub posted: usize,
    /// `ENOMEM` for a full queue, and usually `EINVAL` for a bad request.
    pub errno: i32,
}
