//! RC, XRC and UD over InfiniBand and RoCE.
//!
//! [`Rdma`] is the transport. It spreads its peers over [`rails`], each a [`port`] with its own
//! queue pairs. A port runs on a [`device`], which is libibverbs or a simulated fabric.

pub mod device;
pub mod multicast;
mod pace;
pub mod pins;
pub mod port;
pub mod rails;

pub use rails::Rdma;
