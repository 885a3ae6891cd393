//! Compiles the directed tests, a C program, so that running them needs no compiler.

use std::{env, fs, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=directed");
    println!("cargo::rerun-if-env-changed=MPICC");
    let mpicc = env::var("MPICC").unwrap_or_else(|_| "mpicc.openmpi".into());
    let program = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("directed");
    let sources = fs::read_dir("directed")
        .expect("the sources are in the package")
        .map(|entry| entry.expect("a readable folder").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "c"));
    let status = Command::new(&mpicc)
        .args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"])
        .arg(&program)
        .args(sources)
        .status()
        .unwrap_or_else(|error| panic!("cannot run {mpicc}: {error}; try `make test-packages`"));
    assert!(status.success(), "{mpicc} failed");
    println!("cargo::rustc-env=DIRECTED_PROGRAM={}", program.display());
}
