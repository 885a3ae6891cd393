//! The components and the provider of the installation that this program is in, wherever that has
//! been moved. Each is given as the directory for a search path.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

use super::launcher::Release;
use crate::Result;

pub struct Installation {
    prefix: PathBuf,
}

impl Installation {
    pub fn of_this_program() -> Result<Self> {
        let program = env::current_exe()?;
        Ok(Self { prefix: program.ancestors().nth(2).unwrap_or("/".as_ref()).into() })
    }

    /// Open MPI keeps its interface for components only within a series, such as 4.1. Given one of
    /// another, it crashes or says that it found none.
    pub fn component(&self, release: &Release) -> Result<OsString> {
        let folder = if release.major() < 5 { "openmpi" } else { "openmpi5" };
        let advice = "run `make install PREFIX=DIR MPICC=` with this Open MPI's mpicc";
        let directory =
            self.directory(folder, "mca_pml_tagwire.so", "Open MPI component", advice)?;
        // A component that was put in place by hand has no note, and is Open MPI's to judge.
        let note = fs::read_to_string(self.prefix.join(format!("share/tagwire/{folder}-version")));
        match note.map(|text| Release(text.trim().into())) {
            Ok(built_for) if built_for.series() != release.series() => Err(format!(
                "the component was built for Open MPI {built_for}, but mpirun is Open MPI \
                 {release}'s; put the bin directory of Open MPI {} first on PATH, or {advice}",
                built_for.series()
            )
            .into()),
            _ => Ok(directory),
        }
    }

    pub fn provider(&self) -> Result<OsString> {
        let advice = "run `make install PREFIX=DIR`";
        self.directory("libfabric", "libtagwire-fi.so", "libfabric provider", advice)
    }

    fn directory(&self, folder: &str, file: &str, what: &str, advice: &str) -> Result<OsString> {
        let directory = self.prefix.join("lib").join(folder);
        let shown = directory.display().to_string();
        if !directory.join(file).is_file() {
            return Err(format!(
                "the {what} {shown}/{file} is missing; in tagwire's source tree, {advice}, then \
                 use DIR/bin/tagwire (`cargo install` builds only the program)"
            )
            .into());
        }
        if shown.contains(':') {
            return Err(
                format!("MPI cannot search {shown}; install under a path with no `:`").into()
            );
        }
        Ok(directory.into())
    }
}
