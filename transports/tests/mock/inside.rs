//! For tests that run on the mock: its adapters and its functions.

use libloading::os::unix::Library;
use tagwire_transports::rdma::device::verbs::{self, VerbsDevice};

/// One of the functions that the mock exports.
pub fn function<F: Copy>(name: &str) -> F {
    // SAFETY: each caller names the type that the function has in the mock.
    *unsafe { Library::this().get(name.as_bytes()) }.expect("this test runs under the mock")
}

/// An adapter, on the direct path unless `TAGWIRE_MLX5` is `off`.
pub fn open(adapter: u64) -> VerbsDevice {
    let mut device = verbs::open(&format!("mlx5_{adapter}"), 1).unwrap();
    if std::env::var_os("TAGWIRE_MLX5").is_none_or(|value| value != "off") {
        device.use_direct_path().unwrap();
    }
    device
}
