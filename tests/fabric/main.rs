//! Whole engines over RC, XRC and UD on the simulated fabric.

mod choosing;
mod failures;
mod programs;
mod rank;
mod transfers;
mod world;
