//! Finds, signals and reaps everything below this process.
//!
//! The caller is a subreaper, so orphans become its children and no descendant can leave the
//! tree, not even with `setsid`.

use std::collections::HashMap;
use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};

pub const ANY_CHILD: Pid = Pid::from_raw(-1);

/// All descendants, parents first, but for those in `spared` and theirs.
pub fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_string_lossy().parse().map(Pid::from_raw).ok();
        if let Some(pid) = pid.filter(|pid| !spared.contains(pid))
            && let Some(parent) = parent_of(pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

fn parent_of(pid: Pid) -> Option<Pid> {
    // The line is `pid (name) state parent ...`, and a name may hold any byte.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}

/// The signals that have been sent to a process and that it has not taken.
pub fn pending_signals(pid: Pid) -> Vec<c_int> {
    let mask = status(pid, "ShdPnd:").and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    (1..=libc::SIGRTMAX()).filter(|signal| mask.unwrap_or(0) >> (signal - 1) & 1 == 1).collect()
}

/// Whether a process is stopped, or about to be.
pub fn is_stopped(pid: Pid) -> bool {
    pending_signals(pid).contains(&libc::SIGSTOP)
        || status(pid, "State:").is_some_and(|state| state.starts_with('T'))
}

fn status(pid: Pid, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
}

/// Whether a process is in this one's process group.
pub fn shares_group(pid: Pid) -> bool {
    getpgid(Some(pid)) == Ok(getpgrp())
}

/// Signals the descendants, and counts those that could be signalled.
pub fn signal_all(signal: Signal, spared: &[Pid]) -> usize {
    descendants(spared).into_iter().filter(|&pid| kill(pid, signal).is_ok()).count()
}

/// Kills and reaps the descendants, over again for any that were forked meanwhile.
pub fn kill_all(spared: &[Pid]) {
    // Bounded, because a process that is stuck in the kernel cannot be made to go.
    for _ in 0..2000 {
        if signal_all(Signal::SIGKILL, spared) == 0 {
            return;
        }
        thread::sleep(Duration::from_millis(5));
        while let Reaped::Child(..) = reap(ANY_CHILD) {}
    }
}

pub enum Reaped {
    Child(Pid, ExitStatus),
    StillRunning,
    NoChildren,
}

/// Collects a child that has ended, without blocking.
pub fn reap(child: Pid) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` outlives the call. (nix's wrapper loses a death by a real-time signal.)
    match unsafe { libc::waitpid(child.as_raw(), &mut status, libc::WNOHANG) } {
        -1 => Reaped::NoChildren,
        0 => Reaped::StillRunning,
        pid => Reaped::Child(Pid::from_raw(pid), ExitStatus::from_raw(status)),
    }
}
