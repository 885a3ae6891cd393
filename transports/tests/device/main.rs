//! Tests of the device layer: the simulated fabric, Soft-RoCE, and a stand-in for libibverbs.

mod addresses;
mod conformance;
mod groups;
#[path = "../guest/mod.rs"]
pub mod guest;
mod heap;
mod layout;
mod rig;
mod sim_faults;
mod sim_rules;
mod sim_xrc;
mod softroce;
mod stand_in;
