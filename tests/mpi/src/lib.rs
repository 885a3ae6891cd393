//! Tests of tagwire under each [`Mpi`], with that MPI's own transport as the reference.
//!
//! `make test-mpi` stages the release build and runs them. After `make stage`, so does
//! `cargo test -p tagwire-mpi-tests`. Jobs inherit `TAGWIRE_*` settings from the environment.
//!
//! | variable | meaning | default |
//! |---|---|---|
//! | `MPI_TEST_ROUNDS` | length of each random program | 150; in the Soft-RoCE guest, 20; in runs of many seeds, 3 |
//! | `MPI_TEST_SEED` | added to each random program's seed; the first of `make mpi-seeds` | 0 |
//! | `MPI_TEST_SEEDS` | how many seeds `make mpi-seeds` runs | 2000 |
//! | `MPI_TEST_SERIES` | Open MPI 4 or 5, for the tests that name no MPI | 4 |
//! | `MPI_TEST_TIMEOUT` | seconds after which a job counts as hung | 240 |

mod job;
mod mpi;
pub mod plan;
mod report;

pub use job::{Finished, Job, Layer, staged_program};
pub use mpi::Mpi;
pub use report::Traffic;

/// The build's folder, where `make` stages what the tests use.
pub fn target_folder() -> std::path::PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    test.ancestors().nth(3).expect("tests are in TARGET/PROFILE/deps").into()
}

/// The number in the environment variable `name`, or `default`.
pub fn parameter(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| {
        value.trim().parse().unwrap_or_else(|_| panic!("{name}={value} is not a whole number"))
    })
}
