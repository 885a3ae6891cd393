//! Finds the launcher, and tells its MPI by what `--version` prints, which a wrapper passes on too.

use std::io::ErrorKind;
use std::process::Command;
use std::{env, fmt};

use crate::Result;

/// Set while a launcher is asked for its version, in case it is a wrapper that comes back here.
const ASKING: &str = "ASKED_BY_TAGWIRE_MPIRUN";

/// A release of Open MPI, such as `4.1.4`.
pub struct Release(pub String);

impl Release {
    pub fn major(&self) -> u32 {
        self.0.split('.').next().and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    pub fn series(&self) -> String {
        self.0.split('.').take(2).collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub enum Kind {
    OpenMpi(Release),
    /// That of MPICH and its descendants, Intel MPI among them.
    Hydra {
        is_intel: bool,
    },
}

pub struct Launcher {
    /// It is run by this name and not by its path, which would make Open MPI assume `--prefix`.
    pub name: &'static str,
    pub kind: Kind,
    /// Why the `mpirun` on the PATH is not the one.
    pub passed_over: Option<String>,
}

impl Launcher {
    /// Where `mpirun` is another MPI's, Debian keeps Open MPI's under a longer name.
    pub fn find() -> Result<Self> {
        if env::var_os(ASKING).is_some() {
            return Err("it runs `tagwire mpirun`, which needs the MPI's own first on PATH".into());
        }
        let mut reasons = Vec::new();
        for name in ["mpirun", "mpirun.openmpi"] {
            match recognise(name) {
                Ok(Some(kind)) => return Ok(Self { name, kind, passed_over: reasons.pop() }),
                Ok(None) => {}
                Err(why) => reasons.push(why),
            }
        }
        if reasons.is_empty() {
            reasons.push("found no `mpirun` on PATH".into());
        }
        Err(format!(
            "{}; put the bin directory of Open MPI, Intel MPI or an MPICH with libfabric first on \
             PATH (Debian and Ubuntu: apt install openmpi-bin)",
            reasons.join(", and ")
        )
        .into())
    }
}

/// `None` if there is no such program, and an error if tagwire cannot run under it.
fn recognise(name: &str) -> std::result::Result<Option<Kind>, String> {
    let output = match Command::new(name).arg("--version").env(ASKING, "1").output() {
        Ok(output) => output,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("cannot run {name}: {error}")),
    };
    let [text, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let word_after = |mark| text.split_once(mark)?.1.split_whitespace().next();
    if let Some(release) = word_after("(Open MPI)").or_else(|| word_after("(OpenRTE)")) {
        Ok(Some(Kind::OpenMpi(Release(release.into()))))
    } else if text.contains("Intel(R) MPI") {
        Ok(Some(Kind::Hydra { is_intel: true }))
    } else if text.contains("HYDRA build details") {
        match word_after("--with-device=").map(|it| it.trim_matches('\'')) {
            Some(device) if !may_use_libfabric(device) => Err(format!(
                "`{name}` belongs to an MPICH with no libfabric (its device is {device})"
            )),
            _ => Ok(Some(Kind::Hydra { is_intel: false })),
        }
    } else if output.status.success() {
        Err(format!("`{name} --version` names no MPI that tagwire knows"))
    } else {
        Err(format!("`{name} --version` has failed ({}): {}", output.status, complaint.trim()))
    }
}

/// Where MPICH's build was left to choose, the program's library decides.
fn may_use_libfabric(device: &str) -> bool {
    device == "ch4" || (device.starts_with("ch4:") && device.contains("ofi"))
}
