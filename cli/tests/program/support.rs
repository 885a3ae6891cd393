//! Runs the program under a timeout and collects what it says.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const TAGWIRE: &str = env!("CARGO_BIN_EXE_tagwire");
pub const TWO_HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/two-hosts");
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// `program` with piped output, and none of the settings of whoever runs the tests.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if ["TAGWIRE_", "PMI_", "PMIX_", "OMPI_", "SLURM_"]
            .iter()
            .any(|ours| name.to_string_lossy().starts_with(ours))
        {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The program, with arguments that are split at spaces.
pub fn tagwire(args: &str) -> Command {
    let mut command = command(TAGWIRE);
    command.args(args.split_whitespace());
    command
}

/// A job whose ranks each run `script`.
pub fn job(ranks: usize, script: &str) -> Command {
    let mut command = tagwire(&format!("run -n {ranks} bash -c"));
    command.arg(script);
    command
}

pub fn run(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

pub struct Running {
    pub pid: Pid,
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: JoinHandle<String>,
    /// Dropping it calls off the watchdog.
    _alive: mpsc::Sender<()>,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let mut child = command.spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        let (alive, watchdog) = mpsc::channel();
        thread::spawn(move || {
            if watchdog.recv_timeout(TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                let _ = kill(pid, Signal::SIGKILL);
            }
        });
        let stderr = child.stderr.take().unwrap();
        let stderr = thread::spawn(|| io::read_to_string(stderr).unwrap());
        Running {
            pid,
            stdout: child.stdout.take().map(BufReader::new),
            child,
            stderr,
            _alive: alive,
        }
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.stdout.as_mut().unwrap().read_line(&mut line).unwrap(), 0, "no output");
        line.trim_end().to_owned()
    }

    pub fn finish(mut self) -> Finished {
        let stdout = self.stdout.map(|out| io::read_to_string(out).unwrap()).unwrap_or_default();
        let status = self.child.wait().unwrap().code();
        Finished { status, stdout, stderr: self.stderr.join().unwrap() }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Checks for success without a complaint, and gives the output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status == Some(0) && self.stderr.is_empty(), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn fails(&self, status: i32, complaint: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(complaint), "{self:#?}");
    }
}

pub fn sorted(output: &str) -> Vec<&str> {
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines
}
