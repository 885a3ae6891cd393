//! How often a port has had to send RC and XRC packets again.
//!
//! Verbs does not tell. Some drivers count it in sysfs, for all of the port's users together.

use std::fs;
use std::path::{Path, PathBuf};

/// The counters of a requester that found a packet lost: mlx5's, then Soft-RoCE's.
const COUNTERS: [&str; 5] = [
    "packet_seq_err",
    "implied_nak_seq_err",
    "local_ack_timeout_err",
    "roce_adp_retrans",
    "completer_retry_err",
];

/// The counters that a port has, each with its value at the start.
pub(super) struct Retries(Vec<(PathBuf, u64)>);

impl Retries {
    pub fn start(device: &str, port: u8) -> Self {
        let folder = format!("/sys/class/infiniband/{device}/ports/{port}/hw_counters");
        let paths = COUNTERS.iter().map(|name| Path::new(&folder).join(name));
        Self(paths.filter_map(|path| read(&path).map(|value| (path, value))).collect())
    }

    pub fn since_start(&self) -> Option<u64> {
        // mlx5's counters have 32 bits.
        let grown = |(path, start): &(PathBuf, u64)| {
            let now = read(path)?;
            Some(now.checked_sub(*start).unwrap_or((now.wrapping_sub(*start) as u32).into()))
        };
        if self.0.is_empty() { None } else { self.0.iter().map(grown).sum() }
    }
}

fn read(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
