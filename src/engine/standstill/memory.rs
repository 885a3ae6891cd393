//! How much of the host's memory unmatched messages may take, and giving it back.

use std::fs::read_to_string;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};

/// The ranks of a host together take at most one part in so many of its memory.
const PARTS: u64 = 4;
/// Where launchers say how many ranks this host has.
const LOCAL_RANKS: [&str; 2] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"];

/// How much a rank that may hold `size` bytes can add to that now.
pub(in crate::engine) fn room_beyond(size: u64) -> u64 {
    let meminfo = read_to_string("/proc/meminfo").ok().filter(|it| !it.is_empty());
    let meminfo = meminfo.or_else(without_proc).unwrap_or_default();
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group_limit = group_limit(&groups, Path::new("/sys/fs/cgroup"));
    let address_space = getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft);
    room(size, &meminfo, group_limit, local_ranks())
        .min((address_space / PARTS).saturating_sub(size))
}

/// For a process that has no `/proc/meminfo`, or no descriptor. Caches count as taken here.
fn without_proc() -> Option<String> {
    let info = nix::sys::sysinfo::sysinfo().ok()?;
    Some(format!("MemTotal: {}\nMemAvailable: {}", info.ram_total() >> 10, info.ram_unused() >> 10))
}

fn room(size: u64, meminfo: &str, group_limit: u64, ranks: u64) -> u64 {
    let bytes = |name: &str| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(name));
        line.and_then(|it| it.split_whitespace().next()?.parse().ok()).map_or(0, |it: u64| it << 10)
    };
    let share = bytes("MemTotal:").min(group_limit) / PARTS / ranks;
    // All the ranks may take a step at once, on a host that the program has nearly filled.
    share.saturating_sub(size).min(bytes("MemAvailable:") / PARTS / ranks)
}

/// What the launcher says, or else one for each CPU.
fn local_ranks() -> u64 {
    let told = LOCAL_RANKS.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    // SAFETY: a call with no pointer.
    told.unwrap_or_else(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).max(1) as u64
}

/// The lowest memory limit of this process's cgroups and of those above them, in either version.
fn group_limit(groups: &str, root: &Path) -> u64 {
    let mut lowest = u64::MAX;
    for (controllers, path) in groups.lines().filter_map(|it| it.split_once(':')?.1.split_once(':'))
    {
        let (mount, files) = match controllers {
            "" => ("", &["memory.max", "memory.high"][..]),
            "memory" => ("memory", &["memory.limit_in_bytes"][..]),
            _ => continue,
        };
        for group in Path::new(path.trim_start_matches('/')).ancestors() {
            let read = |file| read_to_string(root.join(mount).join(group).join(file)).ok();
            let limits = files.iter().filter_map(|file| read(file)?.trim().parse().ok());
            lowest = limits.fold(lowest, u64::min);
        }
    }
    lowest
}

/// Returns freed pages to the system. glibc keeps those that lie below one in use.
pub(super) fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: a call with no pointer.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_minds_the_cgroup_the_ranks_and_what_is_free() {
        const GIB: u64 = 1 << 30;
        let host =
            |free: u64| format!("MemTotal: {} kB\nMemAvailable: {} kB\n", 64 << 20, free << 20);
        assert_eq!(room(GIB, &host(64), u64::MAX, 4), 3 * GIB);
        assert_eq!(room(GIB, &host(64), 32 * GIB, 4), GIB);
        assert_eq!(room(GIB, &host(64), u64::MAX, 32), 0);
        assert_eq!(room(GIB, &host(16), u64::MAX, 4), GIB);
    }

    #[test]
    fn the_lowest_limit_above_a_cgroup_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "5000\n"),
            ("memory/old/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(group_limit("0::/job/step\n", root.path()), 5000);
        assert_eq!(group_limit("5:cpu:/job\n4:memory:/old\n", root.path()), 7000);
        assert_eq!(group_limit("0::/\n", root.path()), u64::MAX);
    }
}
