//! Puts a port on the direct mlx5 path, and names the path that it is on.

use tagwire_transports::rdma::device::Device;
use tagwire_transports::rdma::device::verbs::{NotDirect, VerbsDevice};
use tagwire_transports::rdma::port::Port;

use crate::Settings;
use crate::report::warning::Warning;

/// Warns, once, if the direct path should have worked and did not.
pub(super) fn choose_path(device: &mut VerbsDevice, settings: &Settings) {
    static FALLBACK: Warning = Warning::new();
    match settings.mlx5.then(|| device.use_direct_path()) {
        None | Some(Ok(())) => {}
        Some(Err(NotDirect::Unsuited(why))) => log::info!("{} uses verbs: {why}", device.name()),
        Some(Err(why)) => FALLBACK.give(format_args!(
            "{} falls back to verbs, as {why}; TAGWIRE_MLX5=off skips this test",
            device.name()
        )),
    }
}

pub(super) fn path_name(port: &Port) -> &'static str {
    if port.is_direct() { "mlx5" } else { "verbs" }
}
