//! Finds, signals and reaps everything below this process.
//!
//! The caller is a subreaper, so orphans become its children and no descendant can leave the
//! tree, not even with `setsid`.
//!
//! `/proc` may be an outer PID namespace's, whose numbers are not this process's. It may also hide
//! some processes or all, and then only the ranks themselves are found.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};

pub const ANY_CHILD: Pid = Pid::from_raw(-1);

/// A process's number in `/proc`.
type Entry = u32;

/// The children that were noted, and have not been reaped.
fn noted() -> MutexGuard<'static, BTreeSet<Pid>> {
    static NOTED: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());
    NOTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has a child found even if `/proc` does not show it. Only `reap` may collect it.
pub fn note_child(child: Pid) {
    noted().insert(child);
}

/// All descendants, parents first, but for those in `spared` and theirs.
pub fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let shown: Vec<_> = shown(spared).into_iter().map(|(_, pid)| pid).collect();
    let known: HashSet<_> = shown.iter().chain(spared).collect();
    let hidden: Vec<_> = noted().iter().filter(|pid| !known.contains(pid)).copied().collect();
    [hidden, shown].concat()
}

/// This process's entry, and how many namespaces lie between that of `/proc` and its own.
fn own_entry() -> Option<(Entry, usize)> {
    let entry = fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?;
    let numbers = field(entry, "NSpid:").unwrap_or_default();
    Some((entry, numbers.split_whitespace().skip(1).count()))
}

/// Those of the descendants that `/proc` shows.
fn shown(spared: &[Pid]) -> Vec<(Entry, Pid)> {
    let Some((own, depth)) = own_entry() else { return Vec::new() };
    let mut children: HashMap<Entry, Vec<Entry>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Ok(entry) = entry.file_name().to_string_lossy().parse()
            && let Some(parent) = parent_of(entry)
        {
            children.entry(parent).or_default().push(entry);
        }
    }
    let number = |entry: Entry| match depth {
        0 => entry.try_into().ok(),
        _ => field(entry, "NSpid:")?.split_whitespace().nth(depth)?.parse().ok(),
    };
    let mut below = |parent| {
        let below = children.remove(&parent).into_iter().flatten();
        let below = below.filter_map(|entry| Some((entry, Pid::from_raw(number(entry)?))));
        below.filter(|(_, pid)| !spared.contains(pid)).collect::<Vec<_>>()
    };
    let (mut found, mut next) = (below(own), 0);
    while let Some(&(entry, _)) = found.get(next) {
        found.extend(below(entry));
        next += 1;
    }
    found
}

fn parent_of(entry: Entry) -> Option<Entry> {
    // The line is `pid (name) state parent ...`, and a name may hold any byte.
    let stat = fs::read(format!("/proc/{entry}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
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

/// A field of a descendant's status.
fn status(pid: Pid, key: &str) -> Option<String> {
    let entry = match own_entry()? {
        (_, 0) => pid.as_raw().try_into().ok()?,
        _ => shown(&[]).into_iter().find(|&(_, it)| it == pid)?.0,
    };
    field(entry, key)
}

fn field(entry: Entry, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{entry}/status")).ok()?;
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
        pid => {
            noted().remove(&Pid::from_raw(pid));
            Reaped::Child(Pid::from_raw(pid), ExitStatus::from_raw(status))
        }
    }
}
