//! Runs tests on the real libibverbs and libmlx5, over the adapters of `tests/mlx5-mock`.
//!
//! A test that needs them is marked `#[ignore]`, and an ordinary test of the same binary passes its
//! name to [`run`]. Declare this module as `pub mod mock;`, from another crate with `#[path]`.

use std::env;
use std::path::Path;
use std::process::Command;

/// Runs these ignored tests of the current binary, one after another, with the adapters `mlx5_0` to
/// `mlx5_2` and these variables. Panics unless each ran and passed, and gives all that was printed.
pub fn run(variables: &[(&str, &str)], tests: &[impl AsRef<str>]) -> String {
    assert!(!tests.is_empty(), "no test was named");
    let script = Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .map(|folder| folder.join("tests/mlx5-mock/run"))
        .find(|script| script.exists())
        .expect("tests/mlx5-mock/run is missing");
    let output = Command::new(script)
        .env("MOCK_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("mlx5-mock"))
        .envs([("MOCK_COUNT", "1"), ("MOCK_UNLIMITED_MEMLOCK", "1")])
        .envs(variables.iter().copied())
        .args(["--ports", "ib,ib,ib"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", "--test-threads=1", "--color=never", "--show-output"])
        .args(tests.iter().map(AsRef::as_ref))
        .output()
        .expect("tests/mlx5-mock/run does not start");
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{report}");
    assert!(output.status.success(), "the run on the mock ended with {}", output.status);
    let summary = format!("test result: ok. {} passed; 0 failed", tests.len());
    assert!(report.contains(&summary), "the run on the mock did not report `{summary}`");
    report
}

/// The sum of one of the mock's counts, over the processes that printed theirs in `output`.
pub fn count(output: &str, name: &str) -> u64 {
    let lines = output.lines().filter(|line| line.starts_with("mlx5-mock "));
    let counts: Vec<u64> = lines
        .flat_map(str::split_whitespace)
        .filter_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
        .collect();
    assert!(!counts.is_empty(), "the mock did not count `{name}`:\n{output}");
    counts.iter().sum()
}
