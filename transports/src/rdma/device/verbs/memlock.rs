//! How much memory the kernel lets this process pin.

use std::fs;
use std::os::unix::fs::MetadataExt;

const CAP_IPC_LOCK: u32 = 14;
/// The kernel's fixed inode number for the first user namespace.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// The memlock limit in bytes; `None` if there is none, or `CAP_IPC_LOCK` lifts it.
pub fn memlock_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live structure.
    let known = unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) } == 0;
    (known && limit.rlim_cur != libc::RLIM_INFINITY && !may_pass_limit()).then_some(limit.rlim_cur)
}

/// The root of a rootless container has every capability, but none that counts here.
fn may_pass_limit() -> bool {
    let is_contained =
        fs::metadata("/proc/self/ns/user").is_ok_and(|it| it.ino() != FIRST_USER_NAMESPACE);
    let effective = status("CapEff:").and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    !is_contained && effective.is_some_and(|bits| bits >> CAP_IPC_LOCK & 1 != 0)
}

pub(super) fn pinned_bytes() -> Option<u64> {
    Some(status("VmPin:")?.parse::<u64>().ok()? * 1024)
}

fn status(field: &str) -> Option<String> {
    let status = fs::read_to_string("/proc/thread-self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    line.split_whitespace().next().map(Into::into)
}
