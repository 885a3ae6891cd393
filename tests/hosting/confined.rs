//! Containers, seccomp filters and ordinary users.

use std::ffi::CStr;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use std::{env, fs, io, ptr, thread};

use seccompiler::SeccompAction;

use crate::common::{CHUNKS, Pair, SIZES, data, host, ranks};
use crate::swap;

const READ: i64 = libc::SYS_process_vm_readv;
const WRITE: i64 = libc::SYS_process_vm_writev;

/// Sends from rank 0 to rank 1, with each one's calls refused once it has polled so often.
fn refuse(calls: [&[i64]; 2], after_polls: usize) {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[host::SHM[0], ("single-copy", "on")]);
        let (world, other, len) = (endpoint.context(0), peers[1 - rank.index], CHUNKS);
        let mut request = match rank.index {
            0 => world.isend(other, 2, data(2, len)).unwrap(),
            _ => world.irecv(other, 2, vec![0u8; len]).unwrap(),
        };
        for _ in 0..after_polls {
            rank.barrier();
            endpoint.poll_once();
        }
        host::forbid(calls[rank.index], SeccompAction::Errno(libc::EPERM as u32));
        rank.barrier();
        request.wait().unwrap();
        assert!(request.into_buffer() == data(2, len));
        swap(&endpoint, other, 3);
    });
}

macro_rules! refusals {
    ($($name:ident: $calls:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn refused_from_the_start() {
                refuse($calls, 0);
            }

            #[test]
            fn refused_midway() {
                refuse($calls, 5);
            }
        }
    )*};
}

refusals! {
    the_senders_writes: [&[WRITE], &[]],
    the_receivers_reads: [&[], &[READ]],
    every_read: [&[READ], &[READ]],
    every_write: [&[WRITE], &[WRITE]],
    every_direct_copy: [&[READ, WRITE], &[READ, WRITE]],
}

/// Whether a thread can do this. If not, the test is said to be skipped.
pub fn is_allowed(what: &str, attempt: fn() -> bool) -> bool {
    let allowed = thread::spawn(attempt).join().unwrap();
    if !allowed {
        host::note(&format!("skipped: it needs root, with the right to {what}"));
    }
    allowed
}

/// Gives this thread and its children mounts and System V objects of their own.
pub fn unshare() -> bool {
    let flags = libc::MS_REC | libc::MS_PRIVATE;
    // SAFETY: the one pointer that is not null is to a C string.
    unsafe {
        libc::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWIPC) == 0
            && libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), flags, ptr::null()) == 0
    }
}

/// Covers a directory with an empty file system of 1 MiB. Only after `unshare`.
pub fn cover(path: &CStr) {
    let (kind, options) = (c"tmpfs".as_ptr(), c"size=1m".as_ptr());
    // SAFETY: every pointer is to a C string.
    assert_eq!(unsafe { libc::mount(kind, path.as_ptr(), kind, 0, options.cast()) }, 0);
}

#[test]
fn a_full_dev_shm_of_1_mib_is_enough() {
    if is_allowed("mount", unshare) {
        ranks::run(2, |rank| {
            assert!(unshare());
            cover(c"/dev/shm");
            fs::write("/dev/shm/filler", vec![1; 2 << 20]).unwrap_err();
            for copy in ["on", "off"] {
                let (endpoint, peers) = rank.connect(&[host::SHM[0], ("single-copy", copy)]);
                swap(&endpoint, peers[1 - rank.index], 0);
            }
        });
    }
}

#[test]
fn sigkill_at_any_moment_leaves_no_file() {
    if !is_allowed("mount", unshare) {
        return;
    }
    ranks::run(1, |_| {
        assert!(unshare());
        let places = [c"/dev/shm", c"/tmp", c"/var/tmp", c"/run"];
        places.into_iter().for_each(cover);
        env::set_current_dir("/tmp").unwrap();
        data(0, 1);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let child = host::fork(|| {
                loop {
                    let pair = Pair::new(host::SHM);
                    SIZES.into_iter().for_each(|len| pair.assert_works(1, len));
                }
            });
            thread::sleep(Duration::from_micros(random.u64(..8000)));
            host::signal(child, libc::SIGKILL);
            assert_eq!(host::reap(child), libc::SIGKILL);
        }
        env::set_current_dir("/").unwrap();
        for place in places {
            assert_eq!(fs::read_dir(place.to_str().unwrap()).unwrap().count(), 0, "{place:?}");
            // SAFETY: the pointer is to a C string.
            assert_eq!(unsafe { libc::umount(place.as_ptr()) }, 0);
        }
        assert_eq!(fs::read_to_string("/proc/sysvipc/shm").unwrap().lines().count(), 1);
    });
}

pub const USERS: [u32; 2] = [65534, 65533];

pub fn may_change_user() -> bool {
    // SAFETY: a system call with no pointer.
    is_allowed("change user", || unsafe { libc::geteuid() } == 0)
}

/// Makes this rank a process such as that user would start.
pub fn become_user(rank: &ranks::Rank, id: u32) {
    fs::set_permissions(env::var("TEST_DIRECTORY").unwrap(), PermissionsExt::from_mode(0o777))
        .unwrap();
    rank.barrier();
    // SAFETY: system calls with no pointer but a null one.
    unsafe {
        libc::umask(0o022);
        assert_eq!(
            (libc::setgroups(0, ptr::null()), libc::setgid(id), libc::setuid(id)),
            (0, 0, 0)
        );
        libc::prctl(libc::PR_SET_DUMPABLE, 1usize);
    }
}

#[test]
fn an_ordinary_user_exchanges_messages_and_learns_of_a_kill() {
    if may_change_user() {
        ranks::run(2, |rank| {
            become_user(rank, USERS[0]);
            let (endpoint, peers) = rank.connect(host::SHM);
            swap(&endpoint, peers[1 - rank.index], 0);
            rank.barrier();
            if rank.index == 1 {
                return rank.die();
            }
            let error = endpoint.context(0).recv(peers[1], 1, &mut [0u8]).unwrap_err();
            assert!(error.to_string().contains("a crash or a kill"), "{error}");
        });
    }
}

#[test]
fn a_process_of_another_user_cannot_attach_and_uses_the_network() {
    let has_the_hosts_ids =
        || fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295");
    if may_change_user() && is_allowed("use the host's user ids", has_the_hosts_ids) {
        let logs = ranks::run(3, |rank| {
            become_user(rank, USERS[rank.index / 2]);
            let (endpoint, peers) =
                rank.connect(&[("transports", "shm,udp"), ("devices", "lo"), ("report", "1")]);
            let paths = rank.exchange(host::segments()[0].to_str().unwrap().as_bytes());
            let refusal = fs::File::open(str::from_utf8(&paths[0]).unwrap()).err();
            let expected = (rank.index == 2).then_some(io::ErrorKind::PermissionDenied);
            assert_eq!(refusal.map(|it| it.kind()), expected);
            rank.barrier();
            for partner in [1, 2] {
                if [0, partner].contains(&rank.index) {
                    swap(&endpoint, peers[partner - rank.index], 0);
                }
                rank.barrier();
            }
        });
        assert!(logs[1].contains("transport=shm"), "{}", logs[1]);
        assert!(logs[2].contains("not shm: the peer does not run as the same user"), "{}", logs[2]);
    }
}
