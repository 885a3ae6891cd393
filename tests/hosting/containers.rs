//! Ranks that cannot open each other's memory through `/proc`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use tagwire::Endpoint;

use crate::buffers::filled;
use crate::common::ranks::{self, Rank};
use crate::common::{LARGE, data, host};
use crate::confined::{USERS, become_user, cover, is_allowed, unshare};
use crate::swap;

/// Long enough for several checks of the peers.
const A_WHILE: Duration = Duration::from_millis(500);

fn poll_for(endpoint: &Endpoint, time: Duration) {
    let end = Instant::now() + time;
    host::until(|| {
        endpoint.progress();
        Instant::now() > end
    });
}

/// Root may inspect any process.
pub fn become_undumpable(rank: &Rank) {
    // SAFETY: a system call with no pointer.
    if unsafe { libc::geteuid() } == 0 {
        become_user(rank, USERS[0]);
    }
    prctl::set_dumpable(false).unwrap();
}

/// Two ranks do all that depends on how they find each other's memory and process.
fn share_memory(wrapper: &[&str], confine: impl FnOnce(&Rank)) {
    let logs = ranks::run_under(wrapper, 2, |rank| {
        confine(rank);
        let (endpoint, peers) =
            rank.connect(&[host::SHM[0], ("single-copy", "off"), ("report", "on")]);
        let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
        // Rank 1 makes no call, so its helper thread has to answer.
        if rank.index == 0 {
            world.send(other, 0, data(0, 5000)).unwrap();
        }
        rank.barrier();
        if rank.index == 1 {
            world.recv(other, 0, &mut [0u8; 5000]).unwrap();
        }
        // The first copies from a heap may come before its window.
        let out = filled(&endpoint, rank.index, LARGE);
        for _ in 0..5 {
            let mut receive = world.irecv(other, 1, endpoint.alloc(LARGE).unwrap()).unwrap();
            world.send(other, 1, &out).unwrap();
            receive.wait().unwrap();
            assert!(*receive.into_buffer() == data(1 - rank.index, LARGE));
            poll_for(&endpoint, Duration::from_millis(10));
            rank.barrier();
        }
        endpoint.close().unwrap();

        let (endpoint, peers) = rank.connect(&[host::SHM[0], ("progress", "calls")]);
        let other = peers[1 - rank.index];
        swap(&endpoint, other, 2);
        poll_for(&endpoint, A_WHILE);
        swap(&endpoint, other, 3);
        rank.barrier();
        if rank.index == 1 {
            return rank.die();
        }
        let error = endpoint.context(0).recv(other, 1, &mut [0u8]).unwrap_err();
        assert!(error.to_string().contains("a crash or a kill"), "{error}");
    });
    for log in logs {
        assert!(matches!(ranks::reported(&log, "fetched")[..], [(1..)]), "{log}");
        assert!(!log.contains("warning"), "{log}");
    }
}

fn may_run(wrapper: &[&str]) -> bool {
    let mut command = Command::new(wrapper[0]);
    let may = ranks::is_rank()
        || command.args(&wrapper[1..]).arg("true").status().is_ok_and(|it| it.success());
    if !may {
        host::note(&format!("skipped: `{}` is refused", wrapper.join(" ")));
    }
    may
}

#[test]
fn each_in_its_own_user_namespace() {
    let wrapper = ["unshare", "--map-root-user"];
    if may_run(&wrapper) {
        share_memory(&wrapper, |_| ());
    }
}

#[test]
fn each_in_a_user_namespace_that_has_no_id_for_it() {
    let wrapper = ["unshare", "--user"];
    if may_run(&wrapper) {
        share_memory(&wrapper, |_| ());
    }
}

#[test]
fn not_dumpable() {
    share_memory(&[], become_undumpable);
}

#[test]
fn only_one_not_dumpable() {
    share_memory(&[], |rank| {
        become_undumpable(rank);
        prctl::set_dumpable(rank.index == 0).unwrap();
    });
}

#[test]
fn under_the_proc_of_an_outer_pid_namespace() {
    let wrapper = ["unshare", "--pid", "--fork", "--kill-child"];
    if ranks::is_rank() {
        return share_memory(&[], |_| ());
    } else if !may_run(&wrapper) {
        return;
    }
    // The namespace lasts until this process closes the pipe.
    let mut init = Command::new(wrapper[0]);
    init.args(&wrapper[1..]).args(["sh", "-c", "echo; exec cat"]);
    let mut init = init.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(init.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    share_memory(&["nsenter", &format!("--pid=/proc/{}/ns/pid_for_children", init.id())], |_| ());
    init.wait().unwrap();
}

#[test]
fn with_other_processes_and_the_kernels_files_hidden() {
    if is_allowed("mount", unshare) {
        share_memory(&[], |rank| {
            assert!(unshare());
            let (kind, options) = (c"proc".as_ptr(), c"hidepid=2,subset=pid".as_ptr());
            // SAFETY: every pointer is to a C string. Linux before 5.8 has no `subset`.
            if unsafe { libc::mount(kind, c"/proc".as_ptr(), kind, 0, options.cast()) } != 0 {
                cover(c"/proc/sys");
            }
            become_undumpable(rank);
        });
    }
}

#[test]
fn with_no_proc() {
    if is_allowed("mount", unshare) {
        share_memory(&[], |_| {
            assert!(unshare());
            cover(c"/proc");
        });
    }
}

#[test]
fn a_peer_that_is_stopped_before_it_answers_is_waited_for_and_holds_up_no_other() {
    ranks::run(4, |rank| {
        become_undumpable(rank);
        let pids = rank.exchange(&std::process::id().to_le_bytes());
        let pid = |rank: usize| i32::from_le_bytes(pids[rank][..].try_into().unwrap());
        let (endpoint, peers) = rank.connect(host::SHM);
        let world = endpoint.context(0);
        if rank.index == 3 {
            rank.pass();
        }
        rank.barrier();
        match rank.index {
            0 => {}
            1 => return swap(&endpoint, peers[0], 1),
            2 => return assert_eq!(world.recv(None, 2, &mut [0u8; 5000]).unwrap().len, 5000),
            _ => loop {
                thread::park();
            },
        }
        for stopped in [2, 3] {
            host::signal(pid(stopped), libc::SIGSTOP);
            host::until(|| is_stopped(pid(stopped)));
        }
        let mut sends = [2, 3].map(|to| world.isend(peers[to], 2, data(2, 5000)).unwrap());
        swap(&endpoint, peers[1], 1);
        poll_for(&endpoint, A_WHILE);
        assert!(sends.iter_mut().all(|send| send.test() == Ok(None)));
        host::signal(pid(2), libc::SIGCONT);
        sends[0].wait().unwrap();
        host::signal(pid(3), libc::SIGKILL);
        let error = sends[1].wait().unwrap_err();
        assert!(error.to_string().contains("before the first contact"), "{error}");
    });
}

/// Whether all its threads are.
fn is_stopped(pid: i32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let mut threads = threads.map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap());
    threads.all(|thread| host::state(thread) == 'T')
}

#[test]
fn a_peer_that_is_removed_before_it_answers_is_told() {
    ranks::run(2, |rank| {
        become_undumpable(rank);
        let (endpoint, peers) = rank.connect(host::SHM);
        if rank.index == 0 {
            endpoint.remove_peer(peers[1]).unwrap();
        } else {
            let error = endpoint.context(0).recv(peers[0], 1, &mut [0u8]).unwrap_err();
            assert!(matches!(error, tagwire::Error::PeerLost { .. }), "{error}");
        }
        rank.barrier();
    });
}
