//! Starting a thread of the library's own, so that the program does not notice it.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use crate::{Error, Result};

/// Runs `work` on a thread that takes no signal. The outer error is a CPU that may not be used.
pub(super) fn spawn(
    cpu: Option<u32>,
    work: impl FnOnce() + Send + 'static,
) -> Result<io::Result<JoinHandle<()>>> {
    let (pinned, pinning) = mpsc::channel();
    // A new thread inherits the mask.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let thread = thread::Builder::new().name("tagwire".into()).spawn(move || {
        let result = cpu.map_or(Ok(()), pin);
        let _ = pinned.send(result.clone());
        if result.is_ok() {
            work();
        }
    });
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    pinning.recv().unwrap_or(Ok(())).map(|()| thread)
}

/// Why a thread could not start, and what to do. One error stands for too many and for no stack.
pub(super) fn explain_failure(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock => format!("{error}; check `ulimit -u` and `ulimit -v`"),
        _ => tagwire_transports::explain(error),
    }
}

fn pin(cpu: u32) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu as usize).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only)).map_err(|_| {
        Error::Open(format!(
            "TAGWIRE_PROGRESS_CPU is {cpu}, which is not a CPU that this process may use"
        ))
    })
}

/// Has the caller run as soon as it wakes, also beside a thread that computes. Since Linux 6.12 that
/// takes a shorter time slice than the other's; older kernels ignore the request.
pub(super) fn ask_for_short_slices() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: any bits are a valid `sched_attr`, and both calls are given one with its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
