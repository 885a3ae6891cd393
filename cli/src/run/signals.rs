//! Signals as events read from a descriptor. They stay blocked, so no handler ever runs.
//!
//! Every signal that would end the launcher is caught, so only KILL can. They go by number here,
//! since the real-time ones have no name.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, iter};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::witness::Witness;

/// How often `take` looks again while signals keep coming.
const MAX_ROUNDS: usize = 8;

/// A signal that went `to_group` has reached the ranks in this process group already.
pub enum Event {
    /// Children have changed state, and this one was the first.
    Child(Pid),
    /// A request to end the job.
    Stop { signal: Signal, to_group: bool },
    /// Ctrl-Z, which the terminal has given to the ranks too.
    Suspend,
    /// A signal that is meant for the ranks.
    Forward { signal: c_int, sender: Pid, to_group: bool },
}

impl Event {
    fn new(info: &libc::signalfd_siginfo, sent_to_group: &[c_int]) -> Event {
        use Signal::*;

        let (number, sender) = (info.ssi_signo as c_int, Pid::from_raw(info.ssi_pid as i32));
        let to_group = sent_to_group.contains(&number);
        match Signal::try_from(number) {
            Ok(SIGCHLD) => Event::Child(sender),
            Ok(signal @ (SIGINT | SIGQUIT | SIGHUP | SIGTERM)) => Event::Stop { signal, to_group },
            Ok(SIGTSTP) if info.ssi_code == libc::SI_KERNEL => Event::Suspend,
            _ => Event::Forward { signal: number, sender, to_group },
        }
    }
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
        SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Signals)
    }

    /// Blocks until a signal is pending, or the time is up.
    pub fn wait(&self, timeout: PollTimeout) -> nix::Result<()> {
        match poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Takes the pending signals. Ctrl-C comes before the deaths that it causes.
    pub fn take(&self, witness: &mut Witness) -> io::Result<Vec<Event>> {
        let (mut signals, mut sent_to_group) = (Vec::new(), Vec::new());
        // Until the witness has no more, so that its copy of a signal and ours are taken together.
        for _ in 0..MAX_ROUNDS {
            signals.extend(self.read_pending()?);
            let seen = witness.take()?;
            if seen.is_empty() {
                break;
            }
            sent_to_group.extend(seen);
        }
        let mut events: Vec<_> = signals.iter().map(|it| Event::new(it, &sent_to_group)).collect();
        events.sort_by_key(|event| matches!(event, Event::Child(_)));
        Ok(events)
    }

    pub fn discard(&self) -> nix::Result<()> {
        self.read_pending().map(drop)
    }

    fn read_pending(&self) -> nix::Result<Vec<libc::signalfd_siginfo>> {
        iter::from_fn(|| self.0.read_signal().transpose()).collect()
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
