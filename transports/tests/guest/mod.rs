//! Runs tests in a guest that has a Soft-RoCE device.
//!
//! A test that needs the device is marked `#[ignore]` and gets it from [`open`]. One ordinary test
//! of the same binary passes the names of them all to [`run`], which boots the guest once.
//! Declare this module as `pub mod guest;`, from another crate with `#[path]`.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use tagwire_transports::rdma::device::verbs::{self, VerbsDevice};

/// The guest's device.
pub const DEVICE: &str = "rxe0";

/// Runs these ignored tests of the current binary in one guest, one after another. Panics unless
/// each of them ran and passed. A name is a test's whole path, as the test harness prints it.
pub fn run(tests: &[impl AsRef<str>]) {
    run_with(&[], tests);
}

/// The same, with these `NAME=value` in the tests' environment.
pub fn run_with(variables: &[String], tests: &[impl AsRef<str>]) {
    if !cfg!(target_arch = "x86_64") {
        // Past the harness, which would hide it.
        let note = b"skipped the Soft-RoCE tests: the guest runs this host's programs as x86-64\n";
        return io::stderr().write_all(note).unwrap();
    }
    assert!(!tests.is_empty(), "no test was named");
    let script = Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .map(|folder| folder.join("scripts/softroce-run"))
        .find(|script| script.exists())
        .expect("scripts/softroce-run is missing");
    let output = Command::new(script)
        // An emulator on a busy host is ten times slower than on an idle one.
        .env("SOFTROCE_TIMEOUT", env::var_os("SOFTROCE_TIMEOUT").unwrap_or("1200".into()))
        .arg("env")
        .args(variables)
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", "--test-threads=1", "--color=never"])
        .args(tests.iter().map(AsRef::as_ref))
        .output()
        .expect("scripts/softroce-run does not start");
    let report = String::from_utf8_lossy(&output.stdout);
    println!("{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "the guest's run ended with {}", output.status);
    for test in tests.iter().map(AsRef::as_ref) {
        assert!(report.contains(&format!("test {test} ")), "`{test}` names no ignored test");
    }
    let summary = format!("test result: ok. {} passed; 0 failed", tests.len());
    assert!(report.contains(&summary), "the guest did not report `{summary}`");
}

/// Panics outside the guest. For tests that reconfigure the machine that they run on.
pub fn assert_inside() {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(host.trim(), "softroce", "this test runs only under scripts/softroce-run");
}

/// Opens the guest's device. Panics if there is none.
pub fn open() -> VerbsDevice {
    verbs::open(DEVICE, 1)
        .unwrap_or_else(|error| panic!("this test runs under scripts/softroce-run: {error}"))
}

/// Reads one of a Soft-RoCE device's counters, such as `sent_pkts`, `rcvd_pkts` or `rdma_sends`.
pub fn counter(device: &str, name: &str) -> u64 {
    // The kernel answers from a cache for 10 ms.
    thread::sleep(Duration::from_millis(30));
    let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}");
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    text.trim().parse().unwrap()
}
