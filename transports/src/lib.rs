//! What carries tagwire's frames between endpoints.
//!
//! This crate is internal to `tagwire`, which depends on its exact version. It has no stable API.

pub mod bytes;
pub mod fork;
mod host;
pub mod ip;
mod link;
pub mod loopback;
pub mod memcheck;
pub mod rdma;
pub mod reliable;
pub mod shm;
mod transport;

pub use host::{explain, page_size, shortage};
pub use link::{Link, LinkId};
pub use transport::*;
