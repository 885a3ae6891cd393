//! Tests of the device layer: the simulated fabric, Soft-RoCE, the mlx5 mock, and a stand-in for
//! libibverbs.

mod addresses;
mod conformance;
mod groups;
#[path = "../guest/mod.rs"]
pub mod guest;
mod heap;
#[path = "../mock/inside.rs"]
mod inside;
mod layout;
mod mlx5;
#[path = "../mock/mod.rs"]
pub mod mock;
mod options;
mod rig;
mod sim_faults;
mod sim_rules;
mod sim_xrc;
mod softroce;
mod stand_in;

/// The device of the conformance suite: the mock's if that is running, and else the guest's.
fn open_adapter() -> tagwire_transports::rdma::device::verbs::VerbsDevice {
    if std::env::var_os("MOCK_ROOT").is_some() { inside::open(0) } else { guest::open() }
}
