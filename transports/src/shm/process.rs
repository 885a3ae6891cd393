//! What the kernel says of another process, with no use of `/proc`.

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

/// Asks whether a signal could be sent, and sends none.
fn probe(pid: u32) -> nix::Result<()> {
    // Other numbers name groups of processes.
    kill(Pid::from_raw(pid.try_into().ok().filter(|&pid| pid > 0).ok_or(Errno::ESRCH)?), None)
}

/// Whether it has ended and been reaped, and no other has got its number.
pub(super) fn is_gone(pid: u32) -> bool {
    probe(pid) == Err(Errno::ESRCH)
}

/// Whether the kernel takes it for another user's. Unlike ids, this holds across user namespaces.
pub(super) fn is_foreign(pid: u32) -> bool {
    probe(pid) == Err(Errno::EPERM)
}
