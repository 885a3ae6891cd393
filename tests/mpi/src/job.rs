//! Launches MPI jobs. Each has a time limit and a folder of its own, and keeps Open MPI's TCP on
//! loopback or between test hosts.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Mutex, PoisonError},
};

use tempfile::TempDir;

use crate::{Traffic, parameter};

/// Ranks poll, so jobs that overlap only slow each other down.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// What carries a job's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// Open MPI's own layer.
    Ob1,
    /// The staged build of tagwire.
    Tagwire,
}

/// An MPI job that has not started yet.
pub struct Job {
    layer: Layer,
    ranks: usize,
    mca: Vec<(&'static str, &'static str)>,
    settings: Vec<(&'static str, &'static str)>,
    wrapper: &'static [&'static str],
    /// The options of `scripts/two-hosts`, if the job runs there.
    hosts: Option<&'static [&'static str]>,
    folder: TempDir,
}

impl Job {
    /// A job of `ranks` processes on this host.
    pub fn new(layer: Layer, ranks: usize) -> Self {
        let mca = vec![
            ("btl", "self,vader"),
            ("btl_tcp_if_include", "lo"),
            ("oob_tcp_if_include", "lo"),
            ("mpi_yield_when_idle", "1"),
            // Nothing is launched remotely, and the host may have no ssh.
            ("plm", "isolated"),
        ];
        let folder = TempDir::new().expect("a temporary folder");
        let settings = vec![("TAGWIRE_REPORT", "1")];
        Self { layer, ranks, mca, settings, wrapper: &[], hosts: None, folder }
    }

    /// What carries its messages.
    pub fn layer(&self) -> Layer {
        self.layer
    }

    /// Puts half the ranks on each host of `scripts/two-hosts`, which gets these options.
    pub fn on_two_hosts(mut self, options: &'static [&'static str]) -> Self {
        // The script sets these.
        self.mca.retain(|(name, _)| *name != "plm" && !name.ends_with("_if_include"));
        Self { hosts: Some(options), ..self }
    }

    /// Starts each rank through this command, which gets the program as further arguments.
    pub fn under(self, wrapper: &'static [&'static str]) -> Self {
        Self { wrapper, ..self }
    }

    /// Sets one of Open MPI's parameters.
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

    fn launch(self, program: &[&str]) -> (i32, Finished) {
        let log_path = self.folder.path().join("log");
        let log = File::create(&log_path).expect("a writable folder");
        let mut command = self.command();
        command.args(self.wrapper).args(program).stdin(Stdio::null());
        command.stdout(log.try_clone().expect("a spare descriptor")).stderr(log);
        // The test harness shows this when the test fails.
        println!("{command:?}");
        let status = {
            let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
            command.status().expect("coreutils' timeout runs")
        };
        let log = String::from_utf8_lossy(&fs::read(log_path).expect("the log")).into_owned();
        match status.code() {
            None | Some(124 | 137) => panic!("the job hung or was killed ({status}):\n{log}"),
            Some(code) => (code, Finished { job: self, log }),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--foreground", "--kill-after=10"]);
        command.arg(parameter("MPI_TEST_TIMEOUT", 240).to_string());
        if let Some(options) = self.hosts {
            command
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/two-hosts"))
                .args(options);
        }
        match self.layer {
            Layer::Ob1 => command.args(["mpirun.openmpi", "--mca", "pml", "ob1"]),
            Layer::Tagwire => command.arg(staged_program()).arg("mpirun"),
        };
        command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
        // A copy of each rank's output, which the other ranks' cannot cut into.
        command.args(["--output-filename", "output", "-n", &self.ranks.to_string()]);
        if self.hosts.is_some() {
            command.args(["--host", &format!("left:{0},right:{0}", self.ranks.div_ceil(2))]);
        }
        for (name, value) in &self.mca {
            command.args(["--mca", name, value]);
        }
        // Two mpiruns that share a TMPDIR race to make and remove their session folder.
        command.current_dir(&self.folder).env("TMPDIR", self.folder.path());
        command.envs(self.settings.iter().copied());
        command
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

fn staged_program() -> PathBuf {
    let test = env::current_exe().expect("the test's own path");
    let target = test.ancestors().nth(3).expect("tests are in TARGET/PROFILE/deps");
    let program = target.join("stage/bin/tagwire");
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
        self.file(&format!("output/1/rank.{rank}/stderr"))
    }

    /// What tagwire reports that `rank` exchanged with other processes, over the transports that
    /// `TAGWIRE_TRANSPORTS` lists, or else over shared memory.
    pub fn traffic(&self, rank: usize) -> Traffic {
        Traffic::reported(&self.stderr(rank), &self.job.transports())
    }
}
