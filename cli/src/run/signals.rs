//! Signals as events read from a descriptor. They stay blocked, so no handler ever runs.

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

pub enum Event {
    /// Children have changed state, and this one was the first.
    Child(Pid),
    /// A request to end the job. If it was `typed`, the terminal has told the ranks already.
    Stop { signal: Signal, typed: bool },
}

pub struct Signals(SignalFd);

impl Signals {
    /// Starts catching. After a fork, each process reads its own signals.
    pub fn catch() -> nix::Result<Signals> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

        let mut caught = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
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
        Ok(match Signal::try_from(info.ssi_signo as i32)? {
            Signal::SIGCHLD => Event::Child(Pid::from_raw(info.ssi_pid as i32)),
            // A hang-up also comes from the kernel, but may go to the session's leader alone.
            signal => Event::Stop {
                signal,
                typed: info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP,
            },
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Tells whether the signal was ignored before.
fn set_ignored(name: Signal, ignored: bool) -> nix::Result<bool> {
    let action = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither action runs any code, and this program installs no handler to displace.
    Ok(matches!(unsafe { signal(name, action) }?, SigHandler::SigIgn))
}
