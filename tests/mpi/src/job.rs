//! Launches MPI jobs. Each has a time limit and a folder of its own, and keeps the MPI's TCP on
//! loopback or between test hosts.

use std::{
    env,
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    sync::{Mutex, PoisonError},
};

use tempfile::TempDir;

use crate::{Mpi, Traffic, parameter, target_folder};

/// Ranks poll, so jobs that overlap only slow each other down.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// What carries a job's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// The MPI's own transport: in Open MPI, ob1.
    Own,
    /// The staged build of tagwire, as `tagwire mpirun` selects it.
    Tagwire,
    /// The same, but through libfabric even where a component fits.
    Provider,
}

/// An MPI job that has not started yet.
pub struct Job {
    mpi: Mpi,
    layer: Layer,
    ranks: usize,
    mca: Vec<(&'static str, &'static str)>,
    settings: Vec<(&'static str, &'static str)>,
    options: &'static [&'static str],
    wrapper: &'static [&'static str],
    /// The options of `scripts/two-hosts`, if the job runs there.
    hosts: Option<&'static [&'static str]>,
    folder: TempDir,
}

impl Job {
    /// A job of `ranks` processes on this host, under [`Mpi::chosen`].
    pub fn new(layer: Layer, ranks: usize) -> Self {
        Self::with(Mpi::chosen(), layer, ranks)
    }

    /// The same under any MPI.
    pub fn with(mpi: Mpi, layer: Layer, ranks: usize) -> Self {
        let mut mca =
            vec![("btl", "self,vader"), ("btl_tcp_if_include", "lo"), ("mpi_yield_when_idle", "1")];
        if mpi == Mpi::OpenMpi4 {
            // Nothing is launched remotely, and the host may have no ssh.
            mca.extend([("oob_tcp_if_include", "lo"), ("plm", "isolated")]);
        }
        let folder = TempDir::new().expect("a temporary folder");
        let settings = vec![("TAGWIRE_REPORT", "1")];
        Self { mpi, layer, ranks, mca, settings, options: &[], wrapper: &[], hosts: None, folder }
    }

    /// The MPI that it runs under.
    pub fn mpi(&self) -> Mpi {
        self.mpi
    }

    /// The layer of the MPI that has its messages, for programs that step around that one's faults.
    pub fn layer_name(&self) -> &'static str {
        match (self.mpi, self.layer) {
            (Mpi::Mpich, _) => "mpich",
            (Mpi::Intel, _) => "intel",
            (_, Layer::Own) => "ob1",
            (_, Layer::Tagwire) => "tagwire",
            (_, Layer::Provider) => "cm",
        }
    }

    /// Gives mpirun these options too.
    pub fn options(self, options: &'static [&'static str]) -> Self {
        Self { options, ..self }
    }

    /// Puts half the ranks on each host of `scripts/two-hosts`, which gets these options.
    pub fn on_two_hosts(mut self, options: &'static [&'static str]) -> Self {
        // The script sets these.
        self.mca.retain(|(name, _)| *name != "plm" && !name.ends_with("_if_include"));
        let job = Self { hosts: Some(options), ..self };
        // Open MPI 5 moves a window's data over its BTLs.
        let needs_tcp = job.layer == Layer::Own || job.mpi == Mpi::OpenMpi5;
        if needs_tcp { job.mca("btl", "self,vader,tcp") } else { job }
    }

    /// Starts each rank through this command, which gets the program as further arguments.
    pub fn under(self, wrapper: &'static [&'static str]) -> Self {
        Self { wrapper, ..self }
    }

    /// Sets one of Open MPI's parameters, by its name in 4.1. The other MPIs ignore it.
    pub fn mca(mut self, name: &'static str, value: &'static str) -> Self {
        self.mca.retain(|(other, _)| *other != name);
        self.mca.push((name, value));
        self
    }

    /// Adds to the environment of the job.
    pub fn settings(mut self, settings: &[(&'static str, &'static str)]) -> Self {
        self.settings.extend(settings);
        self
    }

    /// Puts a file in the job's working folder.
    pub fn input(self, name: &str, text: &str) -> Self {
        fs::write(self.folder.path().join(name), text).expect("a writable folder");
        self
    }

    /// Runs `program`, a path and its arguments, and panics unless it succeeds.
    pub fn run(self, program: &[&str]) -> Finished {
        let (code, job) = self.launch(program);
        assert_eq!(code, 0, "the job failed:\n{}", job.log);
        job
    }

    /// Runs `program`, and panics unless it ends by itself with a failure.
    pub fn run_to_failure(self, program: &[&str]) -> Finished {
        let (code, job) = self.launch(program);
        assert_ne!(code, 0, "the job succeeded:\n{}", job.log);
        job
    }

    /// Runs `program`, and panics unless it ends by itself.
    pub fn run_to_any_end(self, program: &[&str]) -> Finished {
        self.launch(program).1
    }

    /// Runs `program`, and meanwhile gives its working folder to `during`. That says whether the job
    /// will end, or else has ended its ranks. Says whether it has succeeded. Such jobs may overlap.
    pub fn run_while(
        self,
        program: &[&str],
        during: impl FnOnce(&Path) -> bool,
    ) -> (bool, Finished) {
        let (code, job) = self.launch_by(program, |command, folder| {
            let mut child = command.process_group(0).spawn().expect("coreutils' timeout runs");
            if during(folder) {
                return child.wait().expect("it is our child");
            }
            // Open MPI's mpirun may crash or hang over ranks that die in MPI_Finalize.
            // SAFETY: a system call with no pointer.
            unsafe { libc::killpg(child.id() as i32, libc::SIGKILL) };
            child.wait().map(|_| ExitStatus::from_raw(1 << 8)).expect("it is our child")
        });
        (code == 0, job)
    }

    fn launch(self, program: &[&str]) -> (i32, Finished) {
        self.launch_by(program, |command, _| {
            let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
            command.status().expect("coreutils' timeout runs")
        })
    }

    fn launch_by(
        self,
        program: &[&str],
        run: impl FnOnce(&mut Command, &Path) -> ExitStatus,
    ) -> (i32, Finished) {
        let log_path = self.folder.path().join("log");
        let log = File::create(&log_path).expect("a writable folder");
        let mut command = self.command();
        command.args(self.wrapper).args(program).stdin(Stdio::null());
        command.stdout(log.try_clone().expect("a spare descriptor")).stderr(log);
        // The test harness shows this when the test fails.
        println!("{command:?}");
        let status = run(&mut command, self.folder.path());
        let mut log = String::from_utf8_lossy(&fs::read(log_path).expect("the log")).into_owned();
        if self.mpi != Mpi::OpenMpi4 {
            // A rank's output is in its file instead, not as well.
            let files = (0..self.ranks).map(|rank| self.folder.path().join(self.stderr_file(rank)));
            log.extend(files.filter_map(|path| fs::read_to_string(path).ok()));
        }
        match status.code() {
            None | Some(124 | 137) => panic!("the job hung or was killed ({status}):\n{log}"),
            Some(code) => (code, Finished { job: self, log }),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new("timeout");
        // Intel's mpirun is a script that passes no signal on, so there the whole group gets it.
        command.args((self.mpi != Mpi::Intel).then_some("--foreground")).arg("--kill-after=10");
        command.arg(parameter("MPI_TEST_TIMEOUT", 240).to_string());
        if let Some(options) = self.hosts {
            command
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/two-hosts"))
                .args(options);
        }
        self.mpi.activate(&mut command);
        match (self.layer, self.mpi) {
            (Layer::Own, Mpi::OpenMpi4) => command.arg("mpirun.openmpi"),
            (Layer::Own, _) => command.arg("mpirun"),
            _ => command.arg(staged_program()).arg("mpirun"),
        };
        if self.mpi.is_open_mpi() {
            self.add_open_mpi_options(&mut command);
        } else {
            self.add_hydra_options(&mut command);
        }
        command.args(self.options).args(["-n", &self.ranks.to_string()]);
        if self.mpi == Mpi::OpenMpi5 {
            // Its `--output` fails to make its files on two hosts that share the folder.
            command.args(["sh", "-c", r#"exec "$@" 2>stderr.0.$OMPI_COMM_WORLD_RANK"#, "sh"]);
        }
        // Two mpiruns that share a TMPDIR race to make and remove their session folder.
        command.current_dir(&self.folder).env("TMPDIR", self.folder.path());
        command.envs(self.settings.iter().copied()).env("MPI_TEST_LAYER", self.layer_name());
        command
    }

    fn host_list(&self) -> String {
        format!("left:{0},right:{0}", self.ranks.div_ceil(2))
    }

    fn add_open_mpi_options(&self, command: &mut Command) {
        command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
        match self.layer {
            Layer::Own => command.args(["--mca", "pml", "ob1"]),
            Layer::Provider => command.args(["--mca", "pml", "cm"]),
            Layer::Tagwire => command,
        };
        // A copy of each rank's output, which the other ranks' cannot cut into.
        if self.mpi == Mpi::OpenMpi4 {
            command.args(["--output-filename", "output"]);
        }
        if self.hosts.is_some() {
            command.args(["--host", &self.host_list()]);
        }
        for &(name, value) in &self.mca {
            match (self.mpi, name, value) {
                (Mpi::OpenMpi5, "osc", "pt2pt") => command.args(["--mca", "osc", "rdma"]),
                (Mpi::OpenMpi5, "btl_vader_single_copy_mechanism", "none") => {
                    command.args(["--mca", "smsc", "^cma"])
                }
                (Mpi::OpenMpi5, "orte_enable_recovery", "1") => command.arg("--enable-recovery"),
                _ => command.args(["--mca", name, value]),
            };
        }
    }

    fn add_hydra_options(&self, command: &mut Command) {
        command.args(["-errfile-pattern", "stderr.%g.%r"]);
        // Ranks may outnumber the cores.
        command.envs([("I_MPI_PIN", "0"), ("I_MPI_THREAD_YIELD", "2"), ("I_MPI_SPIN_COUNT", "1")]);
        let interface = if self.hosts.is_some() { "data0" } else { "lo" };
        match self.hosts {
            // Intel's ignores a count after a host's name.
            Some(_) => {
                command.args(["-hosts", "left,right", "-ppn", &self.ranks.div_ceil(2).to_string()])
            }
            None => command.args(["-iface", interface]),
        };
        if self.layer == Layer::Own {
            // Its shared memory within a host, and libfabric's tcp between hosts.
            let own = [("MPIR_CVAR_CH4_NETMOD", "ofi"), ("FI_PROVIDER", "tcp")];
            command.envs(own).env("FI_TCP_IFACE", interface);
            // MPICH crashes without this, which `tagwire mpirun` sets too.
            command.env("MPIR_CVAR_CH4_OFI_ENABLE_PT2PT_NOPACK", "0");
        }
    }

    /// Where a rank of the first world has its standard error, within the job's folder.
    fn stderr_file(&self, rank: usize) -> PathBuf {
        match self.mpi {
            Mpi::OpenMpi4 => format!("output/1/rank.{rank}/stderr").into(),
            _ => format!("stderr.0.{rank}").into(),
        }
    }

    /// The transports that may carry messages between this job's processes.
    fn transports(&self) -> String {
        const NAME: &str = "TAGWIRE_TRANSPORTS";
        match self.settings.iter().rfind(|(name, _)| *name == NAME) {
            Some((_, value)) => value.to_string(),
            None if self.hosts.is_some() => "shm,udp".into(),
            None => env::var(NAME).unwrap_or_else(|_| "shm".into()),
        }
    }
}

/// The `tagwire` of `make stage`.
pub fn staged_program() -> PathBuf {
    let program = target_folder().join("stage/bin/tagwire");
    assert!(program.exists(), "{} is missing; run `make stage`", program.display());
    program
}

/// What a job left behind.
pub struct Finished {
    job: Job,
    /// All that mpirun and the ranks printed.
    pub log: String,
}

impl Finished {
    /// A file in the job's working folder.
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.job.folder.path().join(name))
            .unwrap_or_else(|error| panic!("cannot read {name}: {error}\n{}", self.log))
    }

    /// What one rank printed to standard error. Jobs have fewer than ten ranks.
    pub fn stderr(&self, rank: usize) -> String {
        let name = self.job.stderr_file(rank);
        // Hydra makes no file for a rank that prints nothing.
        let is_silent = !self.job.mpi.is_open_mpi() && !self.job.folder.path().join(&name).exists();
        if is_silent { String::new() } else { self.file(&name.to_string_lossy()) }
    }

    /// What tagwire reports that `rank` exchanged with other processes, over the transports that
    /// `TAGWIRE_TRANSPORTS` lists, or else over shared memory.
    pub fn traffic(&self, rank: usize) -> Traffic {
        Traffic::reported(&self.stderr(rank), &self.job.transports())
    }
}
