//! Selects the libfabric provider under Hydra, the launcher of MPICH and Intel MPI.

use std::process::Command;

use super::installation::Installation;
use super::line::Line;
use super::{Variable, program, provider_variables};
use crate::Result;

/// Each Hydra starts the other's programs too, so both libraries' variables are set.
const REQUIRED: [(&str, &str); 2] =
    [("MPIR_CVAR_CH4_NETMOD", "ofi"), ("I_MPI_OFI_PROVIDER", "tagwire")];
/// An option may give these other values.
const DEFAULTS: [(&str, &str); 5] = [
    // These turn off the MPI's own shared memory. With that kept, tagwire has the rest.
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("I_MPI_FABRICS", "ofi"),
    // MPICH 5 divides by zero after it has received some structures through iovecs.
    ("MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK", "0"),
    // Or else it asks that every send wait for its delivery, which only those would need.
    ("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0"),
    ("MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0"),
];
/// Intel MPI fits the sender's bits in a tag to one world, so messages between two never match.
/// These fix the bits: 65,535 ranks, and tags below 2²¹.
const FOR_OTHER_WORLDS: [(&str, &str); 3] = [
    ("I_MPI_SPAWN", "on"),
    ("MPIR_CVAR_CH4_OFI_RANK_BITS", "17"),
    ("MPIR_CVAR_CH4_OFI_TAG_BITS", "22"),
];
/// An old way to name the provider, which MPICH prefers to `FI_PROVIDER` and warns about.
const OLD_PROVIDER: &str = "MPIR_CVAR_OFI_USE_PROVIDER";

pub fn prepare(
    command: &mut Command,
    is_intel: bool,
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
    let has_chosen = FOR_OTHER_WORLDS.iter().any(|(name, _)| line.value(name).is_some());
    let joins = is_intel && !has_chosen && program::joins_other_worlds(&line);
    let defaults = DEFAULTS.into_iter().chain(FOR_OTHER_WORLDS.into_iter().filter(|_| joins));
    let defaults = defaults.filter(|(name, _)| !line.sets_for_all(name));
    variables.extend(REQUIRED.into_iter().chain(defaults).map(|it| (it.0.into(), it.1.into())));

    // Hydra passes on the environment by itself, but not with `-genvnone`, and Intel's mpirun may
    // overwrite FI_PROVIDER_PATH in it. An empty setting is the same as none.
    for (name, value) in variables.iter().chain(&settings).filter(|(_, value)| !value.is_empty()) {
        command.arg("-genv").arg(name).arg(value);
    }
    command.args(line.words(&[]));
    Ok(())
}
