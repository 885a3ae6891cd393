//! Whole engines over RC, XRC and UD on the simulated fabric.

mod choosing;
mod programs;
mod transfers;
mod world;
