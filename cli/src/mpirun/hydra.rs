//! Selects the libfabric provider under Hydra, the launcher of MPICH and Intel MPI.

use std::process::Command;

use super::installation::Installation;
use super::line::Line;
use super::{Variable, provider_variables};
use crate::Result;

/// Each Hydra starts the other's programs too, so both libraries' variables are set.
const REQUIRED: [(&str, &str); 2] =
    [("MPIR_CVAR_CH4_NETMOD", "ofi"), ("I_MPI_OFI_PROVIDER", "tagwire")];
/// These turn off the MPI's own shared memory. An option may keep that, and leave tagwire the rest.
const WITHIN_A_HOST: [(&str, &str); 2] = [("MPIR_CVAR_NOLOCAL", "1"), ("I_MPI_FABRICS", "ofi")];
/// An old way to name the provider, which MPICH prefers to `FI_PROVIDER` and warns about.
const OLD_PROVIDER: &str = "MPIR_CVAR_OFI_USE_PROVIDER";

pub fn prepare(
    command: &mut Command,
    mut line: Line,
    settings: Vec<Variable>,
    installation: &Installation,
) -> Result<()> {
    let mut variables = provider_variables(&mut line, &installation.provider()?)?;
    line.insist(OLD_PROVIDER, "tagwire")?;
    command.env_remove(OLD_PROVIDER);
    for (name, value) in REQUIRED {
        line.insist(name, value)?;
    }
    let defaults = WITHIN_A_HOST.into_iter().filter(|(name, _)| !line.sets_for_all(name));
    variables.extend(REQUIRED.into_iter().chain(defaults).map(|it| (it.0.into(), it.1.into())));

    // Hydra passes on the environment by itself, but not with `-genvnone`, and Intel's mpirun may
    // overwrite FI_PROVIDER_PATH in it. An empty setting is the same as none.
    for (name, value) in variables.iter().chain(&settings).filter(|(_, value)| !value.is_empty()) {
        command.arg("-genv").arg(name).arg(value);
    }
    command.args(line.words(&[]));
    Ok(())
}
