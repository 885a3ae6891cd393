//! The RDMA transport on the simulated fabric, beyond what the conformance suite asks of all.

mod choosing;
mod connections;
mod endings;
mod fetching;
mod frames;
mod job;
mod strays;
mod xrc;
