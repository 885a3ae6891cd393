//! Signals as events read from a descriptor. They stay blocked, so no handler ever runs.
//!
//! Every signal that would end the launcher is caught, so only KILL can. They go by number here,
//! since the real-time ones have no name.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

pub enum Event {
    /// Children have changed state, and this one was the first.
    Child(Pid),
    /// A request to end the job. If it was `typed`, the terminal has told the ranks already.
    Stop { signal: Signal, typed: bool },
    /// Ctrl-Z, which the terminal has given to the ranks too.
    Suspend,
    /// A signal that is meant for the ranks.
    Forward { signal: c_int, sender: Pid },
}

pub struct Signals(SignalFd);

impl Signals {
    /// Starts catching. After a fork, each process reads its own signals.
    pub fn catch() -> nix::Result<Signals> {
        use Signal::*;

        let mut caught = SigSet::all();
        // The terminal sends the first three to the whole job, and a write reports the last itself.
        for name in [SIGTTIN, SIGTTOU, SIGWINCH, SIGPIPE] {
            caught.remove(name);
        }
        caught.thread_block()?;
        // A caller that ignored these would take the ranks' statuses or their deaths from us.
        for name in [SIGCHLD, SIGINT, SIGQUIT, SIGTERM] {
            set_ignored(name, false)?;
        }
        // `nohup`, though, is obeyed.
        if set_ignored(SIGHUP, false)? {
            set_ignored(SIGHUP, true)?;
            caught.remove(SIGHUP);
        }
        SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC).map(Signals)
    }

    /// Blocks until a signal is pending.
    pub fn wait(&self) -> nix::Result<Event> {
        let info = self.0.read_signal()?.ok_or(Errno::EAGAIN)?;
        let (number, sender) = (info.ssi_signo as c_int, Pid::from_raw(info.ssi_pid as i32));
        let typed = info.ssi_code == libc::SI_KERNEL;
        Ok(match Signal::try_from(number) {
            Ok(Signal::SIGCHLD) => Event::Child(sender),
            Ok(signal @ (Signal::SIGINT | Signal::SIGQUIT)) => Event::Stop { signal, typed },
            // A hang-up also comes from the kernel, but may go to the session's leader alone.
            Ok(signal @ (Signal::SIGHUP | Signal::SIGTERM)) => Event::Stop { signal, typed: false },
            Ok(Signal::SIGTSTP) if typed => Event::Suspend,
            _ => Event::Forward { signal: number, sender },
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Like `kill`, for any signal.
pub fn send(process: Pid, signal: c_int) -> nix::Result<()> {
    // SAFETY: a system call with no pointer.
    Errno::result(unsafe { libc::kill(process.as_raw(), signal) }).map(drop)
}

/// Lets Ctrl-Z have its usual effect on this process, and returns when it is continued.
pub fn suspend() -> nix::Result<()> {
    let ctrl_z = SigSet::from(Signal::SIGTSTP);
    raise(Signal::SIGTSTP)?;
    ctrl_z.thread_unblock()?;
    ctrl_z.thread_block()
}

/// Tells whether the signal was ignored before.
fn set_ignored(name: Signal, ignored: bool) -> nix::Result<bool> {
    let action = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither action runs any code, and this program installs no handler to displace.
    Ok(matches!(unsafe { signal(name, action) }?, SigHandler::SigIgn))
}
