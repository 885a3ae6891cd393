//! `tagwire mpirun`, installed in a scratch prefix beside scripts that stand in for launchers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{TAGWIRE, command, run};

const OPEN_MPI: &str = "mpirun (Open MPI) 4.1.4";
const OPEN_MPI_5: &str = "mpirun (Open MPI) 5.0.11";
const MPICH: &str = "HYDRA build details:\n Configure options: --with-device=ch4:ucx,ofi";
const MPICH_ON_UCX: &str = "HYDRA build details:\n Configure options: --with-device=ch4:ucx";
const INTEL: &str = "Intel(R) MPI Library for Linux* OS, Version 2021.18.1";
const PROVIDER: &str = "lib/libfabric/libtagwire-fi.so";

struct Prefix(TempDir);

impl Prefix {
    fn new() -> Prefix {
        let folder = TempDir::with_prefix_in("a prefix ", env!("CARGO_TARGET_TMPDIR"));
        let prefix = Prefix(folder.unwrap());
        for (folder, release) in [("openmpi", "4.1.4\n"), ("openmpi5", "5.0.7\n")] {
            prefix.write(&format!("lib/{folder}/mca_pml_tagwire.so"), "");
            prefix.write(&format!("share/tagwire/{folder}-version"), release);
        }
        prefix.write(PROVIDER, "");
        prefix.install(TAGWIRE.into(), "tagwire");
        prefix
    }

    fn with(version: &str) -> Prefix {
        let prefix = Prefix::new();
        prefix.launcher("mpirun", version);
        prefix
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn script(&self, name: &str, text: &str) {
        self.write("script", &format!("#!/bin/sh\n{text}\n"));
        self.install(self.path("script"), name);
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
        let version = format!("[ \"$1\" = --version ] && echo '{version}' && exit");
        self.script(name, &format!("{version}\nprintf '%s\\n' {name} \"$@\"; exit 3"));
    }

    /// The arguments that the launcher gets for `line`, with `@` for the prefix.
    #[track_caller]
    fn passes(&self, variables: &[(&str, &str)], line: &str) -> String {
        let finished = run(self.typed(line).envs(variables.iter().copied()));
        assert!(finished.status == Some(3) && finished.stderr.is_empty(), "{finished:#?}");
        let words: Vec<_> = finished.stdout.lines().skip(1).collect();
        words.join(" ").replace(self.path("").to_str().unwrap(), "@/")
    }

    fn typed(&self, line: &str) -> Command {
        self.mpirun(&line.split(' ').collect::<Vec<_>>())
    }

    fn mpirun(&self, args: &[&str]) -> Command {
        let mut command = command(self.path("bin/tagwire"));
        command.env_clear().env("PATH", self.path("bin")).arg("mpirun").args(args);
        command
    }
}

#[test]
fn selects_the_component_and_passes_on_arguments_and_status() {
    let prefix = Prefix::with(OPEN_MPI);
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
    let prefix = Prefix::with(OPEN_MPI);
    let output = run(prefix.mpirun(&["a", ":", "b"]).env("TAGWIRE_REPORT", "1")).stdout;
    assert!(output.ends_with("-x\nTAGWIRE_REPORT\na\n:\n-x\nTAGWIRE_REPORT\nb\n"), "{output}");
}

#[test]
fn passes_over_an_mpi_with_no_libfabric() {
    let prefix = Prefix::new();
    run(&mut prefix.mpirun(&["prog"])).fails(1, "found no `mpirun` on PATH");
    prefix.launcher("mpirun", MPICH_ON_UCX);
    run(&mut prefix.mpirun(&["prog"])).fails(1, "no libfabric (its device is ch4:ucx)");
    run(&mut prefix.mpirun(&["prog"])).fails(1, "apt install openmpi-bin");
    prefix.launcher("mpirun.openmpi", "mpirun.openmpi (OpenRTE) 4.1.4");
    assert!(run(&mut prefix.mpirun(&["prog"])).stdout.starts_with("mpirun.openmpi\n"));
    prefix.launcher("mpirun", OPEN_MPI);
    assert!(run(&mut prefix.mpirun(&["prog"])).stdout.starts_with("mpirun\n"));
}

#[test]
fn says_where_a_missing_component_and_provider_belong() {
    let prefix = Prefix::with(OPEN_MPI);
    let files = [PROVIDER, "lib/openmpi/mca_pml_tagwire.so"].map(|name| prefix.path(name));
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    for file in &files {
        run(&mut prefix.mpirun(&["prog"])).fails(1, &format!("{} is missing", file.display()));
    }
    prefix.launcher("mpirun", INTEL);
    run(&mut prefix.mpirun(&["prog"])).fails(1, &format!("{} is missing", files[0].display()));
}

#[test]
fn open_mpi_5_gets_its_own_component_in_a_way_that_pmix_does_not_see() {
    let prefix = Prefix::with(OPEN_MPI_5);
    let ours = "--mca pml tagwire -x OMPI_MCA_mca_base_component_path=@/lib/openmpi5";
    assert_eq!(prefix.passes(&[], "a : b"), format!("{ours}:SYSTEM_DEFAULT:USER_DEFAULT a : b"));
    assert_eq!(prefix.passes(&[], "--mca mca_base_component_path /x a"), format!("{ours}:/x a"));
}

#[test]
fn an_open_mpi_that_no_component_fits_runs_through_libfabric_or_says_what_to_do() {
    const THROUGH_LIBFABRIC: &str = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include \
        tagwire -x FI_PROVIDER_PATH=@/lib/libfabric -x FI_PROVIDER=tagwire prog";
    let prefix = Prefix::with("mpirun (Open MPI) 4.1.7a1");
    assert!(prefix.passes(&[], "prog").contains("--mca pml tagwire"));
    let with_windows = THROUGH_LIBFABRIC.replace("tagwire -x", "tagwire --mca osc ^ucx -x");
    assert_eq!(prefix.passes(&[], "--mca pml cm --mca mtl ofi prog"), with_windows);
    for (release, built_for) in [("4.10.1", "4.1"), ("6.0.0", "5.0")] {
        prefix.launcher("mpirun", &format!("mpirun (Open MPI) {release}"));
        prefix.script("ompi_info", "echo mca:mtl:ofi:version");
        assert_eq!(prefix.passes(&[("OMPI_MCA_osc", "rdma")], "prog"), THROUGH_LIBFABRIC);
        let insisting = run(&mut prefix.typed("--mca pml tagwire prog"));
        prefix.script("ompi_info", "echo mca:mtl:psm2:version");
        let lacking = run(&mut prefix.typed("prog"));
        lacking.fails(1, "built without libfabric");
        for refused in [insisting, lacking] {
            refused.fails(1, &format!("but mpirun is Open MPI {release}'s; "));
            refused.fails(1, &format!("of Open MPI {built_for} first on PATH"));
            refused.fails(1, "MPICC=");
        }
    }
}

#[test]
fn hydra_is_given_the_provider_whatever_the_site_has_set() {
    let site = [
        ("FI_PROVIDER", "verbs"),
        ("FI_PROVIDER_PATH", "/site"),
        ("I_MPI_FABRICS", "shm:ofi"),
        ("TAGWIRE_REPORT", "1"),
    ];
    for version in [MPICH, INTEL] {
        assert_eq!(
            Prefix::with(version).passes(&site, "-n 2 a : b"),
            "-genv FI_PROVIDER_PATH @/lib/libfabric:/site -genv FI_PROVIDER tagwire \
             -genv MPIR_CVAR_CH4_NETMOD ofi -genv I_MPI_OFI_PROVIDER tagwire \
             -genv MPIR_CVAR_NOLOCAL 1 -genv I_MPI_FABRICS ofi \
             -genv MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK 0 -genv MPIR_CVAR_CH4_OFI_ENABLE_RMA 0 \
             -genv MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS 0 -genv TAGWIRE_REPORT 1 -n 2 a : b"
        );
    }
}

#[test]
fn intel_mpi_is_prepared_for_a_program_that_spawns_unless_the_user_has_chosen() {
    let prefix = Prefix::with(INTEL);
    prefix.script("parent", "MPI_Comm_spawn");
    prefix.script("loner", "MPI_Comm_size");
    assert!(prefix.passes(&[], "loner : nice -n 1 parent").contains(" -genv I_MPI_SPAWN on "));
    assert!(!prefix.passes(&[], "loner parent").contains("I_MPI_SPAWN"));
    assert!(!prefix.passes(&[("I_MPI_SPAWN", "off")], "parent").contains("I_MPI_SPAWN"));
    prefix.launcher("mpirun", MPICH);
    assert!(!prefix.passes(&[], "parent").contains("_BITS"));
}

#[test]
fn the_users_options_are_merged_and_the_programs_own_are_left_alone() {
    let prefix = Prefix::with(INTEL);
    let line = "-genv FI_PROVIDER_PATH=/x -ppn 2 -genv I_MPI_FABRICS shm:ofi a -genv FI_PROVIDER b";
    let passed = prefix.passes(&[], line);
    assert!(passed.starts_with("-genv FI_PROVIDER_PATH @/lib/libfabric:/x "), "{passed}");
    assert!(passed.ends_with(&line.replace("-genv FI_PROVIDER_PATH=/x", "ATOMICS 0")), "{passed}");

    prefix.launcher("mpirun", OPEN_MPI);
    prefix.script("node", "");
    let ours = "--mca mca_base_component_path @/lib/openmpi:/x --mca pml tagwire";
    let path = [("OMPI_MCA_mca_base_component_path", "/x"), ("TAGWIRE_REPORT", "1")];
    for (line, rest) in [
        ("-H node -mca pml ^ucx --new node --mca pml ob1", "-H node --new node --mca pml ob1"),
        ("--new value --mca pml tagwire a", "--new value a"),
    ] {
        assert_eq!(prefix.passes(&path, line), format!("{ours} -x TAGWIRE_REPORT {rest}"));
    }
    assert_eq!(
        prefix.passes(&path, "-x TAGWIRE_REPORT=0 a"),
        format!("{ours} -x TAGWIRE_REPORT=0 a")
    );
    let listed = prefix.passes(&path, "--mca mca_base_env_list A=1 a");
    assert_eq!(listed, format!("{ours} --mca mca_base_env_list A=1;TAGWIRE_REPORT a"));
}

#[test]
fn an_option_that_would_bypass_tagwire_is_refused() {
    for (version, options) in [
        (OPEN_MPI, ["--mca pml ob1", "-x OMPI_MCA_pml=ucx"]),
        (OPEN_MPI_5, ["--omca pml ^tagwire,cm", "--mca pml ucx"]),
        (MPICH, ["-genv FI_PROVIDER tcp", "-env MPIR_CVAR_CH4_NETMOD=ucx"]),
    ] {
        let prefix = Prefix::with(version);
        for option in options {
            let refused = run(&mut prefix.typed(&format!("-n 2 {option} prog")));
            refused.fails(1, &format!("with `{option}` the job would not run over tagwire"));
        }
    }
}

#[test]
fn a_bad_setting_stops_it_before_the_launch_with_one_message() {
    for (version, option) in [(OPEN_MPI, "-x"), (MPICH, "-genv")] {
        let prefix = Prefix::with(version);
        let inherited = run(prefix.typed("prog").env("TAGWIRE_CREDITS", "many"));
        let given = run(&mut prefix.typed(&format!("{option} TAGWIRE_CREDITS=many prog")));
        for refused in [inherited, given] {
            refused.fails(1, "TAGWIRE_CREDITS cannot be \"many\"");
            assert!(refused.stdout.is_empty() && refused.stderr.lines().count() == 1);
        }
        let replaced = format!("{option} TAGWIRE_CREDITS=2 prog");
        assert!(prefix.passes(&[("TAGWIRE_CREDITS", "many")], &replaced).ends_with(&replaced));
    }
}

#[test]
fn a_wrapper_that_leads_back_is_an_error_and_no_loop() {
    let prefix = Prefix::new();
    prefix.script("mpirun", "exec tagwire mpirun \"$@\"");
    run(&mut prefix.typed("prog")).fails(1, "it runs `tagwire mpirun`");
}

#[test]
fn a_launcher_that_cannot_run_is_not_said_to_be_missing() {
    let prefix = Prefix::new();
    prefix.launcher("mpirun", "' && echo 'failed to map segment' >&2 && exit 127 && echo '");
    run(&mut prefix.mpirun(&["prog"])).fails(1, "(exit status: 127): failed to map segment");
    run(command("chmod").arg("a-x").arg(prefix.path("bin/mpirun"))).ok();
    run(&mut prefix.mpirun(&["prog"])).fails(1, "cannot run mpirun: Permission denied");
}
