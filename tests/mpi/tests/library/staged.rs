//! Builds and runs programs against the staged install, as its user would.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// The strictest compiler that the header promises to satisfy.
pub const C99: &str = "cc -std=c99 -pedantic -Wall -Wextra -Werror";

fn stage() -> PathBuf {
    let test = env::current_exe().unwrap();
    let stage = test.ancestors().nth(3).expect("tests are in TARGET/PROFILE/deps").join("stage");
    assert!(stage.join("lib/libtagwire.so").exists(), "{stage:?} is incomplete; run `make stage`");
    stage
}

/// Runs a shell script in `folder`, panics unless it succeeds, and gives its output. `$ROOT` is the
/// repository and `$STAGE` the install.
pub fn shell(folder: &Path, script: &str) -> String {
    let stage = stage();
    let output = Command::new("timeout")
        .args(["--kill-after=10", "400", "bash", "-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .envs([("ROOT", ROOT), ("TAGWIRE_TRANSPORTS", "shm")])
        .envs([("PKG_CONFIG_PATH", stage.join("lib/pkgconfig")), ("STAGE", stage)])
        .output()
        .unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "`{script}` ended with {}:\n{out}{errors}", output.status);
    out
}

/// Builds the C tests of the library as `folder/cases`.
pub fn build_cases(folder: &Path) {
    let flags = "-g -pthread $(pkg-config --cflags --libs tagwire)";
    shell(folder, &format!("{C99} -o cases \"$ROOT\"/capi/tests/*.c {flags}"));
}
