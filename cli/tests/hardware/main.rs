//! The conformance suites of the device layer and of the RDMA transports, on a real adapter.
//!
//! `scripts/hardware-check` runs the ignored tests, on the one port that `TAGWIRE_DEVICES` names.
//! All endpoints are in this process, so their traffic turns round in the adapter.

#[path = "../../../transports/tests/conformance/mod.rs"]
mod conformance;
#[path = "../../../transports/tests/device/conformance.rs"]
#[expect(missing_docs, reason = "public only because this binary uses a part of it")]
pub mod device;
#[path = "../../../transports/tests/device/rig.rs"]
#[expect(missing_docs, reason = "public only because this binary uses a part of it")]
#[allow(clippy::should_implement_trait, reason = "likewise")]
pub mod rig;

use std::env;
use std::time::Duration;

use tagwire::Settings;
use tagwire::raw::rdma::device::verbs::{self, VerbsDevice};
use tagwire::raw::rdma::port::{Config, Port, QpType};
use tagwire::raw::registration::Cache;

/// The port, on the direct path if the script has set `TAGWIRE_MLX5=on`.
fn open_adapter() -> VerbsDevice {
    let port = env::var("TAGWIRE_DEVICES").expect("TAGWIRE_DEVICES names the port");
    let (name, number) = port.split_once(':').expect("it is one port, such as mlx5_0:1");
    let number = number.parse().expect("a port's number");
    let device = verbs::open_with(name, number, Settings::from_env().unwrap().port_options());
    let mut device = device.unwrap_or_else(|error| panic!("{port}: {error}"));
    if env::var("TAGWIRE_MLX5").is_ok_and(|value| value == "on") {
        device.use_direct_path().unwrap_or_else(|error| panic!("{port}: {error}"));
    }
    device
}

const PIN_BUDGET: usize = 64 << 20;
const XRC: usize = 1 << QpType::Xrc as usize;
const RC: usize = 1 << QpType::Rc as usize;
const UD: usize = 1 << QpType::Ud as usize;

#[derive(Default)]
struct Adapter<const QP_TYPES: usize> {
    opened: u64,
}

impl<const QP_TYPES: usize> conformance::Rig for Adapter<QP_TYPES> {
    type Transport = Port;

    fn open(&mut self, credits: u32) -> (Port, Vec<u8>) {
        self.opened += 1;
        let qp_types = QpType::ALL.into_iter().filter(|&it| QP_TYPES >> it as usize & 1 != 0);
        let mut config = Config {
            qp_types: qp_types.collect(),
            credits,
            peer_timeout: Duration::from_secs(4),
            // The job's key names its XRC domain, which another user of the host must not share.
            ..Config::new(self.opened, std::process::id().into())
        };
        if !QP_TYPES.is_power_of_two() {
            // So that peers move between UD and a connection all the time.
            (config.max_connections, config.promote_after) = (2, 1);
        }
        let (device, pins) = (Box::new(open_adapter()), Box::new(Cache::new(PIN_BUDGET)));
        let rdma = Port::open(device, pins, config).unwrap_or_else(|error| panic!("{error}"));
        let address = rdma.address().to_vec();
        (rdma, address)
    }

    fn step(&mut self, _: bool) {
        // A device in software works in kernel threads, which need the processor.
        std::thread::yield_now();
    }

    fn kill(&mut self, transport: Port) {
        transport.abort();
    }
}

/// A module for each, with a name that is the end of no other's: the script selects by it.
macro_rules! suites {
    ($($name:ident: $qp_types:expr;)*) => {$(
        mod $name {
            use super::*;
            crate::conformance!(Adapter<{ $qp_types }>, ignore = "needs an RDMA adapter");
        }
    )*};
}

suites! {
    on_ud: UD;
    on_rc: RC;
    on_xrc: XRC;
    on_rc_ud: RC | UD;
    on_xrc_ud: XRC | UD;
}
