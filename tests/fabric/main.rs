//! Whole engines over RC, XRC and UD on the simulated fabric.

mod buffering;
mod choosing;
mod endings;
mod failover;
mod failures;
mod loans;
mod multicast;
mod outages;
mod programs;
mod rails;
mod rank;
mod short_frames;
mod transfers;
mod why;
mod world;
