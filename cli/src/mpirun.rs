//! `tagwire mpirun`: becomes Open MPI's `mpirun`, with tagwire's component selected.
//!
//! The component is in the installation that this program is in, wherever that has been moved.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use crate::Result;

const COMPONENT: &str = "mca_pml_tagwire.so";
/// Where `make install` notes the release of Open MPI that it built the component for.
const BUILT_FOR: &str = "share/tagwire/openmpi-version";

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
    let (mpirun, release) = find_mpirun()?;
    let program = env::current_exe()?;
    let prefix = program.ancestors().nth(2).unwrap_or("/".as_ref());
    let mut search_path = component_directory(prefix)?.into_os_string();
    check_release(prefix, mpirun, &release)?;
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
/// Gives the name and the release.
fn find_mpirun() -> Result<(&'static str, String)> {
    let mut failure = None;
    let open_mpi = |name| {
        let output = match Command::new(name).arg("--version").output() {
            Ok(output) => output,
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            Err(error) => return failure.replace(format!("cannot run {name}: {error}")).and(None),
        };
        let [text, complaint] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        if !output.status.success() {
            failure = Some(format!(
                "`{name} --version` has failed ({}): {}",
                output.status,
                complaint.trim()
            ));
        }
        let (_, rest) = text.split_once("(Open MPI)").or_else(|| text.split_once("(OpenRTE)"))?;
        Some((name, rest.split_whitespace().next()?.to_owned()))
    };
    ["mpirun", "mpirun.openmpi"].into_iter().find_map(open_mpi).ok_or_else(|| {
        if let Some(failure) = failure {
            return failure.into();
        }
        "found no Open MPI `mpirun` or `mpirun.openmpi` on PATH; install Open MPI \
         (Debian and Ubuntu: apt install openmpi-bin) or add its bin directory to PATH"
            .into()
    })
}

/// Open MPI keeps its interface for components only within a series, such as 4.1. Given one of
/// another, it crashes or says that it found none.
fn check_release(prefix: &Path, mpirun: &str, release: &str) -> Result<()> {
    // A component that was put in place by hand has no note, and is Open MPI's to judge.
    let Ok(note) = fs::read_to_string(prefix.join(BUILT_FOR)) else { return Ok(()) };
    let series = |release: &str| release.split('.').take(2).collect::<Vec<_>>().join(".");
    let (built_for, wanted) = (note.trim(), series(note.trim()));
    if series(release) == wanted {
        return Ok(());
    }
    let otherwise = match release.starts_with("4.") {
        true => ", or build the component again with `make install MPICC=` and this one's mpicc",
        false => " and build your program with its mpicc; tagwire has no component for this one",
    };
    Err(format!(
        "the component was built for Open MPI {built_for}, but `{mpirun}` is Open MPI {release}; \
         put the bin directory of Open MPI {wanted} first on PATH{otherwise}"
    )
    .into())
}

fn component_directory(prefix: &Path) -> Result<PathBuf> {
    let directory = prefix.join("lib/openmpi");
    let shown = directory.display();
    if !directory.join(COMPONENT).is_file() {
        return Err(format!(
            "the Open MPI component {shown}/{COMPONENT} is missing; run \
             `make install PREFIX=DIR` in tagwire's source tree, then use DIR/bin/tagwire \
             (`cargo install` builds no component)"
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
