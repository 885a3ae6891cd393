//! What the host process sees of tagwire, and forks of that process.

use std::collections::BTreeSet;
use std::{env, fs};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::common::{LARGE, data, host, ranks};
use crate::swap;

fn descriptors() -> BTreeSet<i32> {
    // SAFETY: a system call with no pointer.
    (0..1024).filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0).collect()
}

/// The threads, and the signals that are caught, ignored or blocked.
fn threads_and_signals() -> Vec<String> {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let wanted = |line: &&str| {
        ["Threads", "SigCgt", "SigIgn", "SigBlk"].iter().any(|it| line.starts_with(it))
    };
    let lines: Vec<_> = status.lines().filter(wanted).map(String::from).collect();
    assert_eq!(lines.len(), 4);
    lines
}

#[test]
fn there_is_one_thread_and_no_handler_output_or_inheritable_descriptor() {
    let logs = ranks::run(2, |rank| {
        // SAFETY: a system call with no pointer. It has standard output logged too.
        unsafe { libc::dup2(2, 1) };
        let (before, open_before) = (threads_and_signals(), descriptors());
        let (endpoint, peers) = rank.connect(host::SHM);
        swap(&endpoint, peers[1 - rank.index], 0);
        let after = threads_and_signals();
        let threads = |lines: &[String]| lines[0]["Threads:\t".len()..].parse::<u32>().unwrap();
        assert_eq!((threads(&after), &after[1..]), (threads(&before) + 1, &before[1..]));
        let opened = &descriptors() - &open_before;
        assert!(!opened.is_empty());
        for fd in opened {
            // SAFETY: a system call with no pointer.
            assert_eq!(unsafe { libc::fcntl(fd, libc::F_GETFD) }, libc::FD_CLOEXEC);
        }
        rank.barrier();
        if rank.index == 1 {
            return rank.die();
        }
        endpoint.context(0).recv(peers[1], 1, &mut [0u8]).unwrap_err();
        endpoint.close().unwrap();
        // A thread is counted for a moment after it has been joined.
        host::until(|| threads_and_signals() == before);
        assert_eq!(descriptors(), open_before);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:tagwire"));
    });
    assert_eq!(logs, ["", ""]);
}

/// What a process can set for itself, and read back.
fn own_settings() -> Vec<String> {
    let read = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap();
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let fields = ["Umask", "THP_enabled", "Cpus_allowed", "Mems_allowed", "SigBlk", "SigIgn"];
    let lines = status.lines().filter(|line| fields.iter().any(|it| line.starts_with(it)));
    // SAFETY: system calls with no pointer.
    let numbers = unsafe {
        let [dumpable, slack] =
            [libc::PR_GET_DUMPABLE, libc::PR_GET_TIMERSLACK].map(|it| libc::prctl(it));
        [dumpable, slack, libc::sched_getscheduler(0), libc::getpriority(libc::PRIO_PROCESS, 0)]
    };
    let rest = format!("{numbers:?} {:?} {:?}", env::current_dir(), env::vars_os());
    lines.map(String::from).chain([read("limits"), read("coredump_filter"), rest]).collect()
}

/// Has the kernel kill this process if it names who may trace it, which cannot be read back.
fn forbid_naming_a_tracer() {
    let option = libc::PR_SET_PTRACER as u64;
    let condition = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, option);
    let rules = [(libc::SYS_prctl, vec![SeccompRule::new(vec![condition.unwrap()]).unwrap()])];
    let (kill, arch) = (SeccompAction::KillProcess, env::consts::ARCH.try_into().unwrap());
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, kill, arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

#[test]
fn what_the_process_has_set_for_itself_stays() {
    ranks::run(2, |rank| {
        forbid_naming_a_tracer();
        let before = own_settings();
        let udp = [("transports", "udp"), ("devices", "lo")];
        for changes in [host::SHM, &udp, &[host::SHM[0], ("progress", "thread")]] {
            let (endpoint, peers) = rank.connect(changes);
            swap(&endpoint, peers[1 - rank.index], 0);
            assert_eq!(own_settings(), before);
            endpoint.close().unwrap();
            assert_eq!(own_settings(), before);
        }
    });
}

#[test]
fn a_child_reads_its_buffers_and_leaves_without_harm() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(host::SHM);
        let other = peers[1 - rank.index];
        let (out, mut earlier) = (data(1, LARGE), vec![0u8; LARGE]);
        for drops in [false, true] {
            endpoint.context(0).scope(|world| {
                let mut send = world.isend(other, 2, &out).unwrap();
                world.recv(other, 2, &mut earlier).unwrap();
                send.wait().unwrap();
            });
            // The fork comes with a transfer under way in each direction.
            let mut send = endpoint.context(0).isend(other, 3, data(3, LARGE)).unwrap();
            endpoint.context(0).probe(other, 3).unwrap();
            let mut receive = endpoint.context(0).irecv(other, 3, vec![0u8; LARGE]).unwrap();
            let child = host::fork(|| {
                assert!(out == data(1, LARGE) && earlier == out);
                if drops {
                    // SAFETY: the child exits without using the originals.
                    unsafe {
                        drop((std::ptr::read(&send), std::ptr::read(&receive)));
                        drop(std::ptr::read(&endpoint));
                    }
                }
            });
            assert_eq!(host::reap(child), 0);
            send.wait().unwrap();
            receive.wait().unwrap();
            assert!(receive.into_buffer() == data(3, LARGE));
        }
        // Long enough for the peer to check on this process.
        let end = std::time::Instant::now() + std::time::Duration::from_millis(500);
        host::until(|| {
            endpoint.progress();
            std::time::Instant::now() > end
        });
        swap(&endpoint, other, 4);
    });
}

#[test]
fn a_child_neither_discards_its_parents_message_nor_gives_it_a_heap() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(host::SHM);
        let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
        let mut send = world.isend(other, 1, data(1, LARGE)).unwrap();
        let message = world.mprobe(other, 1).unwrap();
        let child = host::fork(|| {
            // SAFETY: the child exits without using the original.
            drop(unsafe { std::ptr::read(&message) });
            assert!(endpoint.alloc(1).unwrap_err().to_string().contains("through a fork"));
        });
        assert_eq!(host::reap(child), 0);
        rank.barrier();
        assert!((0..100).all(|_| send.test() == Ok(None)), "the peer's child has ended the send");
        rank.barrier();
        let mut room = vec![0u8; LARGE];
        message.recv(&mut room).unwrap();
        send.wait().unwrap();
        assert!(room == data(1, LARGE));
        swap(&endpoint, other, 2);
    });
}
