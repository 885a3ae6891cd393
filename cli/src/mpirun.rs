//! `tagwire mpirun`: becomes Open MPI's `mpirun`, with tagwire's component selected.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use crate::Result;

const COMPONENT: &str = "mca_pml_tagwire.so";

/// Run an unmodified MPI program over tagwire, with Open MPI's mpirun.
///
/// Every TAGWIRE_* variable is passed on to the ranks, on other hosts too.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tagwire mpirun -n 4 ./my_mpi_program input.dat")]
pub struct Args {
    /// Arguments for mpirun, passed on as they are
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub fn main() -> Result<ExitCode> {
    let mpirun = find_mpirun()?;
    let mut search_path = component_directory()?.into_os_string();
    search_path.push(":");
    // Open MPI expands these two words to the directories that it searches by default.
    search_path.push(
        env::var_os("OMPI_MCA_mca_base_component_path")
            .unwrap_or_else(|| "SYSTEM_DEFAULT:USER_DEFAULT".into()),
    );
    let exports: Vec<OsString> = env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TAGWIRE_"))
        .flat_map(|(name, _)| ["-x".into(), name])
        .collect();

    let mut command = Command::new(mpirun);
    command.args(["--mca", "mca_base_component_path"]).arg(search_path);
    command.args(["--mca", "pml", "tagwire"]).args(&exports);
    // Not the parsed arguments, from which clap drops a leading `--`.
    for arg in env::args_os().skip(2) {
        command.arg(&arg);
        // A colon starts another program, and `-x` holds for one program only.
        if arg == ":" {
            command.args(&exports);
        }
    }
    Err(format!("cannot run {mpirun}: {}", command.exec()).into())
}

/// `mpirun` may belong to another MPI; Debian then keeps Open MPI's under a longer name.
fn find_mpirun() -> Result<&'static str> {
    let is_open_mpi = |name: &&str| {
        Command::new(name).arg("--version").output().is_ok_and(|output| {
            let version = String::from_utf8_lossy(&output.stdout);
            version.contains("Open MPI") || version.contains("OpenRTE")
        })
    };
    ["mpirun", "mpirun.openmpi"].into_iter().find(is_open_mpi).ok_or_else(|| {
        "found no Open MPI `mpirun` or `mpirun.openmpi` on PATH; install Open MPI \
         (Debian and Ubuntu: apt install openmpi-bin) or add its bin directory to PATH"
            .into()
    })
}

fn component_directory() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let prefix = program.ancestors().nth(2).unwrap_or("/".as_ref());
    let directory = prefix.join("lib/openmpi");
    let shown = directory.display();
    if !directory.join(COMPONENT).is_file() {
        return Err(format!(
            "the Open MPI component {shown}/{COMPONENT} is missing; run \
             `make install PREFIX=DIR` in tagwire's source tree, then use DIR/bin/tagwire"
        )
        .into());
    }
    if shown.to_string().contains(':') {
        return Err(
            format!("Open MPI cannot search {shown}; install under a path with no `:`").into()
        );
    }
    Ok(directory)
}
