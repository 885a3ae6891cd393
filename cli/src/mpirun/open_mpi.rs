//! Selects tagwire under Open MPI: its component if one fits, and else the libfabric provider.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use super::installation::Installation;
use super::launcher::Release;
use super::line::{Line, parameter};
use super::program::on_path;
use super::{Variable, provider_variables};
use crate::Result;

const COMPONENT_PATH: &str = "mca_base_component_path";
/// Open MPI expands these two words to the directories that it searches by default.
const DEFAULT_PATH: &str = "SYSTEM_DEFAULT:USER_DEFAULT";
const THROUGH_LIBFABRIC: [(&str, &str); 3] =
    [("pml", "cm"), ("mtl", "ofi"), ("mtl_ofi_provider_include", "tagwire")];

pub fn prepare(
    command: &mut Command,
    release: &Release,
    mut line: Line,
    settings: Vec<Variable>,
    installation: &Installation,
) -> Result<()> {
    let pml = parameter("pml");
    let (may_be_ours, may_be_cm) = (line.allows(&pml, "tagwire"), line.allows(&pml, "cm"));
    let variables = match installation.component(release) {
        _ if may_be_cm && !may_be_ours => provider(command, release, &mut line, installation)?,
        Err(why) if may_be_cm => provider(command, release, &mut line, installation)
            .map_err(|too| format!("{why}. Nor can tagwire run through libfabric: {too}"))?,
        directory => {
            line.insist(&pml, "tagwire")?;
            let name = parameter(COMPONENT_PATH);
            let path = line.search_path(&name, &directory?, Some(DEFAULT_PATH));
            if release.major() < 5 {
                command.args(["--mca", COMPONENT_PATH]).arg(path).args(["--mca", "pml", "tagwire"]);
                Vec::new()
            } else {
                // As a parameter, or in mpirun's own environment, it reaches PMIx, which warns.
                command.env_remove(&name).args(["--mca", "pml", "tagwire"]);
                vec![(name, path)]
            }
        }
    };
    export(command, release, line, variables, settings);
    Ok(())
}

fn provider(
    command: &mut Command,
    release: &Release,
    line: &mut Line,
    installation: &Installation,
) -> Result<Vec<Variable>> {
    let variables = provider_variables(line, &installation.provider()?)?;
    for (name, value) in THROUGH_LIBFABRIC {
        line.insist(&parameter(name), value)?;
        command.args(["--mca", name, value]);
    }
    // Windows between hosts need `osc pt2pt` there, which Debian's configuration turns off.
    if release.major() < 5 && line.value(&parameter("osc")).is_none() {
        command.args(["--mca", "osc", "^ucx"]);
    }
    if lacks_libfabric(command) {
        return Err(
            "this Open MPI was built without libfabric (`ompi_info` lists no mtl ofi)".into()
        );
    }
    Ok(variables)
}

/// By the `ompi_info` beside the launcher. With none, Open MPI is left to say so itself.
fn lacks_libfabric(launcher: &Command) -> bool {
    let listing = || {
        let launcher = on_path(launcher.get_program())?.canonicalize().ok()?;
        let output = Command::new(launcher.with_file_name("ompi_info")).arg("--parsable").output();
        output.ok().filter(|it| it.status.success())
    };
    listing().is_some_and(|it| !String::from_utf8_lossy(&it.stdout).contains("mca:mtl:ofi:"))
}

/// Ends the command with the user's line, so that every program of the job gets these variables.
fn export(
    command: &mut Command,
    release: &Release,
    mut line: Line,
    variables: Vec<Variable>,
    settings: Vec<Variable>,
) {
    // Open MPI 4 refuses `-x` beside this list.
    let list = parameter("mca_base_env_list");
    let given = (release.major() < 5).then(|| line.take(&list).or_else(|| env::var_os(&list)));
    if let Some(mut names) = given.flatten() {
        let delimiter = line.value(&parameter("mca_base_env_list_delimiter")).unwrap_or(";".into());
        for (name, _) in variables.iter().chain(&settings) {
            names.extend([delimiter.as_os_str(), name.as_ref()]);
        }
        command.envs(variables).env_remove(list).args(["--mca", "mca_base_env_list"]).arg(names);
        command.args(line.words(&[]));
        return;
    }
    let assigned = variables
        .into_iter()
        .map(|(name, value)| [OsString::from(name + "="), value].into_iter().collect());
    let inherited = settings.into_iter().map(|(name, _)| name.into());
    let exports: Vec<OsString> =
        assigned.chain(inherited).flat_map(|it| ["-x".into(), it]).collect();
    // In Open MPI 4, `-x` holds for one program only.
    let repeated = if release.major() < 5 { &exports[..] } else { &[] };
    command.args(&exports).args(line.words(repeated));
}
