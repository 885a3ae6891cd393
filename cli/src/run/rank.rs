//! Starts one rank: its environment, its PMI socket, its core, and its tie to the supervisor.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, io};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use tagwire::Settings;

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
        .env("MPI_LOCALNRANKS", args.ranks.to_string())
        .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    let (supervisor, copies_directly) = (Pid::this(), copies_directly());
    let prepare = move || {
        signal_on_death(supervisor, Signal::SIGKILL)?;
        if copies_directly {
            // Under Yama this lets the job's ranks reach each other. It lasts through the exec, and
            // comes before any choice of the program's own. Elsewhere it fails, and is not needed.
            // SAFETY: a system call with no pointer.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, supervisor.as_raw() as libc::c_ulong) };
        }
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

/// Whether the environment leaves direct copies on. The ranks report a value that is not valid.
fn copies_directly() -> bool {
    let with = |value: &str| Settings::default().set("single-copy", value).ok();
    env::var("TAGWIRE_SINGLE_COPY").map_or(true, |value| with(&value) != with("off"))
}

/// Has the kernel send `signal` when `parent` dies, and fails if it has died already.
pub fn signal_on_death(parent: Pid, signal: Signal) -> nix::Result<()> {
    prctl::set_pdeathsig(signal)?;
    if Pid::parent() == parent { Ok(()) } else { Err(Errno::ESRCH) }
}
