//! What carries tagwire's frames between endpoints, and the credits that pace them.
//!
//! This crate is internal to `tagwire`, which depends on its exact version. It has no stable API.

pub mod batch;
pub mod bytes;
pub mod credit;
pub mod device;
mod farewell;
pub mod fork;
pub mod loopback;
pub mod memcheck;
pub mod multicast;
pub mod pins;
pub mod rails;
pub mod rdma;
pub mod reliable;
pub mod shm;
mod transport;
pub mod udp;

pub use transport::*;
