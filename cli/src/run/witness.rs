//! Tells a signal that was sent to the whole process group from one sent to this process.
//!
//! The kernel does not say which it was. So an idle child stays in the group with this process's
//! signals blocked: what is pending there was sent to the group. Linux signals a group's youngest
//! member first, so the child has it by the time this process does. The child is `cat`, not a fork,
//! so that a signal sent to this program by name or path misses it.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{io, mem};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::{rank, tree};

const PROGRAM: &str = "/bin/cat";

pub struct Witness(Child);

impl Witness {
    /// The caller has blocked the signals of interest.
    pub fn start() -> io::Result<Witness> {
        let mut command = Command::new(PROGRAM);
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let parent = Pid::this();
        // SAFETY: between fork and exec, the closure only makes system calls.
        unsafe { command.pre_exec(move || Ok(rank::signal_on_death(parent, Signal::SIGKILL)?)) };
        command.spawn().map(Witness).map_err(|error| {
            io::Error::other(format!("cannot start {PROGRAM} to watch for signals: {error}"))
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    /// The signals that the group has had since the last call.
    pub fn take(&mut self) -> io::Result<Vec<c_int>> {
        if self.is_alive() && tree::pending_signals(self.pid()).is_empty() {
            return Ok(Vec::new());
        }
        // Only a new process has nothing pending. The two overlap, so that no signal is missed.
        let mut old = mem::replace(self, Witness::start()?);
        Ok(if old.is_alive() { tree::pending_signals(old.pid()) } else { Vec::new() })
    }

    /// If not, it may have been reaped with the ranks, and its id may be another process's.
    fn is_alive(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if self.is_alive() && self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}
