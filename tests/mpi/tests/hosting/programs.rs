//! Builds the C programs of this folder.

use std::path::Path;

use crate::staged::{C99, shell};

/// Builds `NAME.c`, which uses the C API, as `folder/NAME`.
pub fn build(folder: &Path, name: &str) {
    let source = format!("\"$ROOT\"/tests/mpi/tests/hosting/{name}.c");
    shell(folder, &format!("{C99} -g -o {name} {source} $(pkg-config --cflags --libs tagwire)"));
}

/// The same for one that uses MPI.
pub fn build_with_mpi(folder: &Path, name: &str) {
    let source = format!("\"$ROOT\"/tests/mpi/tests/hosting/{name}.c");
    shell(folder, &format!("${{MPICC:-mpicc.openmpi}} -Wall -Wextra -Werror -o {name} {source}"));
}
