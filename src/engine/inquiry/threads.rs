//! How many of this process's threads may call while one waits.

use std::collections::BTreeSet;
use std::fs;

fn is_ours(name: &[u8]) -> bool {
    [&b"tagwire\n"[..], b"tagwire-unmaps\n"].contains(&name)
}

/// The thread that one waits for in `pthread_join`, if the kernel shows that. Such a wait is on a
/// shared futex, with that thread's id as its value and with no timeout.
fn joined(thread: u32) -> Option<u32> {
    let line = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok()?;
    let [call, _, operation, value, "0x0", ..] = Vec::from_iter(line.split(' '))[..] else {
        return None;
    };
    let hex = |it: &str| u32::from_str_radix(it.strip_prefix("0x")?, 16).ok();
    let operation = hex(operation)? as i32 & !libc::FUTEX_CLOCK_REALTIME;
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&operation);
    hex(value).filter(|_| waits && call.parse() == Ok(libc::SYS_futex))
}

/// All but the library's, the runtime's, and those that cannot go on before another of them has ended.
pub(super) fn count(is_runtimes: impl Fn(u32) -> bool) -> Option<u32> {
    // A thread has its program's name unless it is given one.
    let can_tell = !is_ours(&fs::read("/proc/self/comm").ok()?);
    let mut all = BTreeSet::new();
    for task in fs::read_dir("/proc/self/task").ok()? {
        let task = task.ok()?;
        let thread = task.file_name().to_str()?.parse().ok()?;
        let is_librarys = can_tell && is_ours(&fs::read(task.path().join("comm")).ok()?);
        all.extend((!is_librarys && !is_runtimes(thread)).then_some(thread));
    }
    Some(all.iter().filter(|&&it| joined(it).is_none_or(|it| !all.contains(&it))).count() as u32)
}
