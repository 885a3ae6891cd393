//! `tagwire mpirun`, installed in a scratch prefix beside scripts that stand in for launchers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{TAGWIRE, command, run};

const OPEN_MPI: &str = "mpirun (Open MPI) 4.1.4";
const MPICH: &str = "HYDRA build details:";

struct Prefix(TempDir);

impl Prefix {
    fn new() -> Prefix {
        let prefix = Prefix(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir_all(prefix.path("lib/openmpi")).unwrap();
        fs::write(prefix.path("lib/openmpi/mca_pml_tagwire.so"), "").unwrap();
        fs::create_dir_all(prefix.path("share/tagwire")).unwrap();
        fs::write(prefix.path("share/tagwire/openmpi-version"), "4.1.4\n").unwrap();
        prefix.install(TAGWIRE.into(), "tagwire");
        prefix
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// Another process does the writing: a file that this one held open while another test forked
    /// could not be executed.
    fn install(&self, from: PathBuf, name: &str) {
        run(command("install").arg("-D").arg(from).arg(self.path("bin").join(name))).ok();
    }

    /// Adds a launcher that prints its name and arguments, a line each, and exits with status 3.
    fn launcher(&self, name: &str, version: &str) {
        let script = format!(
            "#!/bin/sh\n[ \"$1\" = --version ] && echo '{version}' && exit\n\
             printf '%s\\n' {name} \"$@\"; exit 3\n"
        );
        fs::write(self.path("script"), script).unwrap();
        self.install(self.path("script"), name);
    }

    fn mpirun(&self, args: &[&str]) -> Command {
        let mut command = command(self.path("bin/tagwire"));
        command.env("PATH", self.path("bin")).arg("mpirun").args(args);
        command
    }
}

#[test]
fn selects_the_component_and_passes_on_arguments_and_status() {
    let prefix = Prefix::new();
    prefix.launcher("mpirun", OPEN_MPI);
    let search = format!("{}:SYSTEM_DEFAULT:USER_DEFAULT", prefix.path("lib/openmpi").display());
    let ours = ["mpirun", "--mca", "mca_base_component_path", &search, "--mca", "pml", "tagwire"];
    for args in [&["-host", "a", "-np", "2", "prog", "--help", "", "a b"][..], &["--", "prog"]] {
        let finished = run(&mut prefix.mpirun(args));
        assert_eq!(finished.status, Some(3));
        assert_eq!(finished.stdout.lines().collect::<Vec<_>>(), [&ours, args].concat());
    }
}

#[test]
fn exports_settings_to_every_program_of_the_job() {
    let prefix = Prefix::new();
    prefix.launcher("mpirun", OPEN_MPI);
    let output = run(prefix.mpirun(&["a", ":", "b"]).env("TAGWIRE_REPORT", "1")).stdout;
    assert!(output.ends_with("-x\nTAGWIRE_REPORT\na\n:\n-x\nTAGWIRE_REPORT\nb\n"), "{output}");
}

#[test]
fn takes_the_mpirun_on_the_path_only_if_it_is_open_mpis() {
    let prefix = Prefix::new();
    prefix.launcher("mpirun", MPICH);
    run(&mut prefix.mpirun(&["prog"])).fails(1, "apt install openmpi-bin");
    prefix.launcher("mpirun.openmpi", "mpirun.openmpi (OpenRTE) 4.1.4");
    assert!(run(&mut prefix.mpirun(&["prog"])).stdout.starts_with("mpirun.openmpi\n"));
    prefix.launcher("mpirun", OPEN_MPI);
    assert!(run(&mut prefix.mpirun(&["prog"])).stdout.starts_with("mpirun\n"));
}

#[test]
fn says_where_a_missing_component_belongs() {
    let prefix = Prefix::new();
    prefix.launcher("mpirun", OPEN_MPI);
    let component = prefix.path("lib/openmpi/mca_pml_tagwire.so");
    fs::remove_file(&component).unwrap();
    run(&mut prefix.mpirun(&["prog"])).fails(1, &format!("{} is missing", component.display()));
}

#[test]
fn refuses_an_open_mpi_of_another_series_and_says_what_to_do() {
    let prefix = Prefix::new();
    let under = |release: &str| {
        prefix.launcher("mpirun", &format!("mpirun (Open MPI) {release}"));
        run(&mut prefix.mpirun(&["prog"]))
    };
    assert_eq!(under("4.1.7a1").status, Some(3));
    for (release, advice) in [("5.0.11", "no component for this"), ("4.10.1", "install MPICC=")] {
        let refused = under(release);
        refused.fails(1, &format!("for Open MPI 4.1.4, but `mpirun` is Open MPI {release}; "));
        refused.fails(1, "of Open MPI 4.1 first on PATH");
        refused.fails(1, advice);
    }
}

#[test]
fn a_launcher_that_cannot_run_is_not_said_to_be_missing() {
    let prefix = Prefix::new();
    prefix.launcher("mpirun", "' && echo 'failed to map segment' >&2 && exit 127 && echo '");
    run(&mut prefix.mpirun(&["prog"])).fails(1, "(exit status: 127): failed to map segment");
    run(command("chmod").arg("a-x").arg(prefix.path("bin/mpirun"))).ok();
    run(&mut prefix.mpirun(&["prog"])).fails(1, "cannot run mpirun: Permission denied");
}
