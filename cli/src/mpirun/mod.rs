//! `tagwire mpirun`: becomes the `mpirun` of the MPI on the PATH, with tagwire selected.
//!
//! What selects tagwire goes on the launcher's command line, so that it reaches every host. It
//! replaces what the environment holds, which a site's modules set for another transport. An option
//! of the user's is merged with it, or refused if the job would then not run over tagwire.

mod hydra;
mod installation;
mod launcher;
mod line;
mod open_mpi;
mod program;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use tagwire::{Settings, SettingsError};

use self::installation::Installation;
use self::launcher::{Kind, Launcher};
use self::line::Line;
use crate::Result;

/// Run an unmodified MPI program over tagwire, with the mpirun of Open MPI, MPICH or Intel MPI.
///
/// It takes the mpirun that comes first on the PATH. Every TAGWIRE_* variable is passed on to the
/// ranks, on other hosts too.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tagwire mpirun -n 4 ./my_mpi_program input.dat")]
pub struct Args {
    /// Arguments for mpirun, passed on as they are
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

/// A variable's name and value.
type Variable = (String, OsString);

pub fn main() -> Result<ExitCode> {
    let launcher = Launcher::find()?;
    // Not the parsed arguments, from which clap drops a leading `--`.
    let line = Line::parse(env::args_os().skip(2), &launcher.kind);
    let settings = settings(&line)?;
    program::check(&line, &launcher)?;

    let (installation, mut command) =
        (Installation::of_this_program()?, Command::new(launcher.name));
    match &launcher.kind {
        Kind::OpenMpi(release) => {
            open_mpi::prepare(&mut command, release, line, settings, &installation)?;
        }
        &Kind::Hydra { is_intel } => {
            hydra::prepare(&mut command, is_intel, line, settings, &installation)?;
        }
    }
    Err(format!("cannot run {}: {}", launcher.name, command.exec()).into())
}

/// Checks every setting that a rank would get, so that a bad one is reported once. Gives those of
/// the environment that the command line does not replace.
fn settings(line: &Line) -> Result<Vec<Variable>> {
    let is_ours = |name: &str| name.to_ascii_uppercase().starts_with("TAGWIRE_");
    let inherited: Vec<_> = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
        .filter(|(name, _)| is_ours(name) && !line.sets_for_all(name))
        .collect();
    let all = inherited.iter().map(|(name, value)| (name.as_str(), value.as_os_str()));
    for (name, value) in all.chain(line.variables().filter(|(name, _)| is_ours(name))) {
        match Settings::default().set(name, &value.to_string_lossy()) {
            Ok(_) | Err(SettingsError::UnknownName { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(inherited)
}

/// What makes libfabric load tagwire's provider, and use no other.
fn provider_variables(line: &mut Line, directory: &OsStr) -> Result<Vec<Variable>> {
    line.insist("FI_PROVIDER", "tagwire")?;
    let path = line.search_path("FI_PROVIDER_PATH", directory, None);
    Ok(vec![("FI_PROVIDER_PATH".into(), path), ("FI_PROVIDER".into(), "tagwire".into())])
}
