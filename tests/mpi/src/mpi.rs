//! The MPI libraries that tests run under. All but Debian's are installed on first use.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    sync::OnceLock,
};

use crate::{parameter, target_folder};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// An MPI library, with its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    /// The system's Open MPI 4.1.
    OpenMpi4,
    /// Open MPI 5.
    OpenMpi5,
    /// MPICH 5.
    Mpich,
    /// Intel MPI.
    Intel,
}

impl Mpi {
    /// The series of Open MPI that `MPI_TEST_SERIES` names, for the tests that name none.
    pub fn chosen() -> Self {
        match parameter("MPI_TEST_SERIES", 4) {
            4 => Self::OpenMpi4,
            5 => Self::OpenMpi5,
            other => panic!("MPI_TEST_SERIES={other} is neither 4 nor 5"),
        }
    }

    /// Whether it has Open MPI's ABI and options, and not MPICH's.
    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    /// Where `scripts/install-mpi` has put it, unless it is the system's.
    pub fn prefix(self) -> Option<&'static Path> {
        static PREFIXES: [OnceLock<PathBuf>; 4] = [const { OnceLock::new() }; 4];
        let name = [None, Some("openmpi5"), Some("mpich"), Some("intel")][self as usize]?;
        Some(PREFIXES[self as usize].get_or_init(|| {
            let mut script = Command::new(format!("{PACKAGE}/../../scripts/install-mpi"));
            succeed(script.arg(name)).trim_end().into()
        }))
    }

    /// Puts it first for a command, as its module file would.
    pub fn activate(self, command: &mut Command) {
        let Some(prefix) = self.prefix() else { return };
        for (name, folder) in [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")] {
            let rest = env::var_os(name).filter(|it| !it.is_empty());
            let all =
                [prefix.join(folder)].into_iter().chain(rest.iter().flat_map(env::split_paths));
            command.env(name, env::join_paths(all).expect("a prefix with no colon"));
        }
        if self == Self::Intel {
            command.env("I_MPI_ROOT", prefix).env("FI_PROVIDER_PATH", prefix.join("lib"));
        }
    }

    /// Its C compiler.
    pub fn mpicc(self) -> Command {
        let Some(prefix) = self.prefix() else {
            return Command::new(env::var_os("MPICC").unwrap_or_else(|| "mpicc.openmpi".into()));
        };
        let mut command = Command::new(prefix.join("bin/mpicc"));
        command.envs([("OMPI_CC", "cc"), ("MPICH_CC", "cc")]).env("I_MPI_ROOT", prefix);
        command.arg(format!("-Wl,-rpath,{}/lib", prefix.display()));
        command
    }

    /// The path of the C program in `directed/`, which is compiled when it is out of date.
    pub fn directed_program(self) -> &'static str {
        static PROGRAMS: [OnceLock<String>; 4] = [const { OnceLock::new() }; 4];
        PROGRAMS[self as usize].get_or_init(|| {
            let release = self.prefix().and_then(Path::file_name).unwrap_or("openmpi".as_ref());
            let folder = target_folder().join("tmp").join(release);
            let program = folder.join("directed");
            let files = fs::read_dir(format!("{PACKAGE}/directed")).expect("the sources");
            let files: Vec<_> = files.map(|it| it.expect("a readable folder").path()).collect();
            let changed = |path: &PathBuf| path.metadata().and_then(|it| it.modified()).ok();
            if changed(&program) < files.iter().map(changed).max().flatten() {
                fs::create_dir_all(&folder).expect("a writable folder");
                // Another test program may be running the old one.
                let new = folder.join(process::id().to_string());
                let sources = files.iter().filter(|it| it.extension() == Some("c".as_ref()));
                let flags = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"];
                succeed(self.mpicc().args(flags).arg(&new).args(sources));
                fs::rename(new, &program).expect("a writable folder");
            }
            program.to_string_lossy().into_owned()
        })
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
