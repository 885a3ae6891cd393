//! Counts instructions by single-stepping a forked child, which no load on the machine can change.

use std::ptr::null_mut;

use libc::{c_void, pid_t};

const MOST: u64 = 100_000;

/// How many instructions `body` takes, with a fixed few more, up to `MOST`. It must not allocate or
/// wait for another thread, and what it changes is lost.
pub fn count(body: impl FnOnce()) -> u64 {
    let none = null_mut::<c_void>();
    // SAFETY: the child only stops itself, runs `body`, which needs no lock, and exits.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            if libc::ptrace(libc::PTRACE_TRACEME, 0, none, none) == 0 {
                libc::raise(libc::SIGSTOP);
                body();
            }
            libc::_exit(0);
        }
        child
    };
    assert!(child > 0 && stops(child), "this test needs fork and ptrace");
    for steps in 0..MOST {
        // SAFETY: the child is stopped and traced, and the request touches no memory.
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, child, none, none) }, 0);
        if !stops(child) {
            return steps;
        }
    }
    // SAFETY: the child has not been reaped, so the number is still its own.
    unsafe { libc::kill(child, libc::SIGKILL) };
    stops(child);
    MOST
}

/// Waits until the child stops or ends.
fn stops(child: pid_t) -> bool {
    let mut status = 0;
    // SAFETY: the call only writes `status`.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    libc::WIFSTOPPED(status)
}
