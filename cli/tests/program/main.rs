//! Tests of the `tagwire` program, through real processes.

mod bench;
mod choosing;
mod clusters;
mod examples;
mod figures;
#[path = "../../../transports/tests/guest/mod.rs"]
pub mod guest;
mod hardware_check;
mod help;
mod joining;
mod launcher;
mod leaving;
mod links;
mod mpirun;
mod pmi;
mod saved;
mod signals;
mod sites;
mod sleeping;
mod softroce;
mod stress;
mod support;
mod two_devices;
mod why;
