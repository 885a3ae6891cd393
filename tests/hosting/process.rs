//! What the host process sees of tagwire, and forks of that process.

use std::collections::BTreeSet;
use std::fs;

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
fn there_is_no_handler_thread_output_or_inheritable_descriptor() {
    let logs = ranks::run(2, |rank| {
        // SAFETY: a system call with no pointer. It has standard output logged too.
        unsafe { libc::dup2(2, 1) };
        let (before, open_before) = (threads_and_signals(), descriptors());
        let (endpoint, peers) = rank.connect(host::SHM);
        swap(&endpoint, peers[1 - rank.index], 0);
        assert_eq!(threads_and_signals(), before);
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
        assert_eq!((threads_and_signals(), descriptors()), (before, open_before));
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:tagwire"));
    });
    assert_eq!(logs, ["", ""]);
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
