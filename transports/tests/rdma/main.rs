//! The RDMA transport on the simulated fabric and on Soft-RoCE, beyond the conformance suite.

mod capped;
mod choosing;
mod connections;
mod endings;
mod fetching;
mod frames;
mod grants;
#[path = "../guest/mod.rs"]
pub mod guest;
mod hybrid;
mod job;
mod outages;
mod preference;
mod silence;
mod softroce;
mod strays;
mod xrc;
