//! The numbers that say which kernel and which namespaces a process is in, and its limits.
//!
//! A sandbox may hide any part of `/proc`. Processes that see the same parts get the same numbers.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nix::sys::resource::{Resource, getrlimit};
use nix::time::ClockId;
use nix::unistd::{getegid, geteuid};
use siphasher::sip::SipHasher24;

/// What to do about an error that says that something has run out. `None` for any other.
pub fn shortage(error: &io::Error) -> Option<&'static str> {
    Some(match error.raw_os_error()? {
        libc::EMFILE => "close some files, or raise `ulimit -n`",
        libc::ENFILE => "raise the host's fs.file-max",
        libc::ENOMEM => "check `ulimit -v`, vm.max_map_count and the free memory",
        libc::ENOBUFS | libc::ENOSPC => "check the free memory, and the job's limit on it",
        libc::EFBIG => "raise `ulimit -f`",
        _ => return None,
    })
}

/// The error's own words, and what to do if it is a [`shortage`].
pub fn explain(error: &io::Error) -> String {
    shortage(error).map_or_else(|| error.to_string(), |remedy| format!("{error}; {remedy}"))
}

/// The limit in force.
pub(crate) fn limit(resource: Resource) -> u64 {
    getrlimit(resource).map_or(u64::MAX, |(soft, _)| soft)
}

/// Takes what `/proc` gave, or else a substitute. A shortage is no reason for one: peers that have
/// none would get another number.
fn or_if_hidden<T>(seen: io::Result<T>, other: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    seen.or_else(|error| if shortage(&error).is_some() { Err(error) } else { other() })
}

/// A random number that the running kernel drew at its start, or else one made from that time.
pub(crate) fn boot_id() -> io::Result<u64> {
    let drawn = fs::read_to_string("/proc/sys/kernel/random/boot_id").and_then(|boot| {
        let digits = boot.chars().filter_map(|digit| digit.to_digit(16)).map(u64::from);
        // A file that is masked is empty.
        let sum = digits.reduce(|sum, digit| sum.rotate_left(4) ^ digit);
        sum.ok_or(io::ErrorKind::NotFound.into())
    });
    or_if_hidden(drawn, name_and_boot_time)
}

/// Within one tick the coarse clocks differ by a constant, until someone sets the time.
fn name_and_boot_time() -> io::Result<u64> {
    let boot = loop {
        let uptime = ClockId::CLOCK_MONOTONIC_COARSE.now()?;
        let time = ClockId::CLOCK_REALTIME_COARSE.now()?;
        if ClockId::CLOCK_MONOTONIC_COARSE.now()? == uptime {
            break time - uptime;
        }
    };
    let hasher = SipHasher24::new_with_keys(boot.tv_sec() as u64, boot.tv_nsec() as u64);
    Ok(hasher.hash(nix::sys::utsname::uname()?.nodename().as_bytes()))
}

/// The number of the PID or network namespace that a link under `/proc` leads to. It is zero if the
/// link is hidden, and the kernel is too old to tell in another way.
pub(crate) fn namespace(link: &str) -> io::Result<u32> {
    let request = match link.ends_with("net") {
        true => libc::PIDFD_GET_NET_NAMESPACE,
        false => libc::PIDFD_GET_PID_NAMESPACE,
    };
    let number = |namespace: fs::Metadata| namespace.ino() as u32;
    let asked = || or_if_hidden(namespace_of_thread(request).map(number), || Ok(0));
    or_if_hidden(fs::metadata(link).map(number), asked)
}

/// The user and the group, if they are known to be the numbers that the whole host has for them.
pub(crate) fn user() -> Option<[u32; 2]> {
    const INITIAL_NAMESPACE: u64 = 0xEFFF_FFFD;
    let is_initial = fs::metadata("/proc/self/ns/user").ok()?.ino() == INITIAL_NAMESPACE;
    is_initial.then(|| [geteuid().as_raw(), getegid().as_raw()])
}

/// It takes Linux 6.11.
fn namespace_of_thread(request: libc::Ioctl) -> io::Result<fs::Metadata> {
    let own = |fd: i32| match fd {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the call has just opened it.
        _ => Ok(unsafe { File::from_raw_fd(fd) }),
    };
    // SAFETY: system calls with no pointer.
    unsafe {
        let thread = libc::syscall(libc::SYS_pidfd_open, libc::gettid(), libc::PIDFD_THREAD);
        let thread = own(thread as i32)?;
        own(libc::ioctl(thread.as_raw_fd(), request, 0usize))?.metadata()
    }
}

/// The size of a page of memory.
pub fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
