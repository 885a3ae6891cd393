//! Starts one rank: its environment, its PMI socket, its core, and its tie to the supervisor.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

use super::Args;

/// Gives the new process, and the server's end of its PMI socket.
pub fn start(args: &Args, rank: usize, core: Option<CpuSet>) -> io::Result<(Pid, UnixStream)> {
    let (server, client) = UnixStream::pair()?;
    server.set_nonblocking(true)?;
    let mut command = Command::new(&args.command[0]);
    command
        .args(&args.command[1..])
        .env("PMI_FD", client.as_raw_fd().to_string())
        .env("PMI_RANK", rank.to_string())
        .env("PMI_SIZE", args.ranks.to_string())
        .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    let supervisor = Pid::this();
    let prepare = move || {
        signal_on_death(supervisor, Signal::SIGKILL)?;
        fcntl(&client, FcntlArg::F_SETFD(FdFlag::empty()))?;
        if let Some(core) = &core {
            sched_setaffinity(Pid::this(), core)?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: between fork and exec, `prepare` only makes system calls.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    Ok((Pid::from_raw(child.id() as i32), server))
}

/// Has the kernel send `signal` when `parent` dies, and fails if it has died already.
pub fn signal_on_death(parent: Pid, signal: Signal) -> nix::Result<()> {
    prctl::set_pdeathsig(signal)?;
    if Pid::parent() == parent { Ok(()) } else { Err(Errno::ESRCH) }
}
