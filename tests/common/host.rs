//! What tests do to their own processes: forks, refused system calls and a look at their memory.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::Changes;

/// For tests that are about shared memory, whatever the environment says.
pub const SHM: Changes = &[("transports", "shm")];

/// Writes a line that the test harness does not hide.
pub fn note(text: &str) {
    let line = format!("{}: {text}\n", thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Waits for a condition, without any call to tagwire.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Has the kernel answer these system calls of this thread with `action` from now on.
pub fn forbid(calls: &[i64], action: SeccompAction) {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

/// Runs `body` in a child process. Only for a rank, which has no other thread at work.
pub fn fork(body: impl FnOnce()) -> libc::pid_t {
    // SAFETY: no other thread holds a lock, and the child never returns.
    unsafe {
        match libc::fork() {
            0 => libc::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into()),
            ..0 => panic!("cannot fork"),
            child => child,
        }
    }
}

/// The wait status of a child.
pub fn reap(child: libc::pid_t) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is to a local.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    status
}

/// Signals a process of the test's own job.
pub fn signal(pid: libc::pid_t, signal: i32) {
    // SAFETY: a system call with no pointer.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// The letter for the state of a process's main thread.
pub fn state(pid: libc::pid_t) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit(") ").next().unwrap().chars().next().unwrap()
}

/// The shared segments of this process's endpoints.
pub fn segments() -> Vec<PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", std::process::id())).unwrap();
    let is_segment = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|it| it.to_string_lossy().starts_with("/memfd:tagwire"))
    };
    descriptors.map(|entry| entry.unwrap().path()).filter(is_segment).collect()
}
