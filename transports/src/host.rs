//! The numbers that say which kernel and which namespaces a process is in.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

/// A random number that the running kernel drew at its start.
pub(crate) fn boot_id() -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let digits = boot.chars().filter_map(|digit| digit.to_digit(16));
    Ok(digits.fold(0, |sum: u64, digit| sum.rotate_left(4) ^ u64::from(digit)))
}

/// The number of the namespace that a link under `/proc` leads to.
pub(crate) fn namespace(link: &str) -> io::Result<u32> {
    fs::metadata(link).map(|namespace| namespace.ino() as u32)
}
