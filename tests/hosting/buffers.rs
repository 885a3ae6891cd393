//! Buffers from the allocator: what arrives, by which calls, and what becomes of their memory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::resource::Resource;
use seccompiler::SeccompAction;
use tagwire::raw::registration::{Change, Monitor, Watcher};
use tagwire::{Endpoint, Error, Memory, Peer};

use crate::common::{LARGE, Pair, SIZES, data, host, open, ranks};
use crate::limits::set_limit;

const MIB: usize = 1 << 20;
const CROSS_COPIES: &[i64] = &[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];

pub fn filled(endpoint: &Endpoint, id: usize, len: usize) -> Memory {
    let mut memory = endpoint.alloc(len).unwrap();
    memory.copy_from_slice(&data(id, len));
    memory
}

/// How many mappings of heaps this process has: its own buffers, and windows on its peers'.
fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().matches("tagwire-buffers").count()
}

/// The memory that this process's one heap takes.
fn heap_bytes() -> usize {
    let is_heap = |path: &PathBuf| path.read_link().unwrap().to_string_lossy().contains("buffers");
    let heap = host::segments().into_iter().find(is_heap).unwrap();
    heap.metadata().unwrap().blocks() as usize * 512
}

/// Rank 0 sends slices of every size from its buffer into rank 1's, some with too little room.
fn move_slices(index: usize, endpoint: &Endpoint, other: Peer, buffer: &mut [u8]) {
    let world = endpoint.context(0);
    for (id, len) in SIZES.into_iter().chain([33_000, 200_001, 17 * MIB]).enumerate() {
        for room in [len, len / 2] {
            if index == 0 {
                buffer[13..][..len].copy_from_slice(&data(id, len));
                world.send(other, 1, &buffer[13..][..len]).unwrap();
                continue;
            }
            let around = &mut buffer[4000..][..room + 2];
            around.fill(0xee);
            match world.recv(other, 1, &mut around[1..=room]) {
                Ok(status) => assert_eq!((status.len, room), (len, len)),
                Err(Error::Truncated { status, .. }) => assert!(status.len == room && room < len),
                Err(error) => panic!("{error}"),
            }
            assert!(around == [&[0xee], &data(id, room)[..], &[0xee]].concat(), "{room} of {len}");
        }
    }
}

#[test]
fn slices_and_truncated_messages_are_exact_whichever_side_has_such_a_buffer() {
    ranks::run(2, |rank| {
        for copy in ["on", "off"] {
            let (endpoint, peers) = rank.connect(&[host::SHM[0], ("single-copy", copy)]);
            let (mut shared, mut plain) = (endpoint.alloc(18 * MIB).unwrap(), vec![0; 18 * MIB]);
            for sides in [[true, true], [true, false], [false, true]] {
                let buffer = if sides[rank.index] { &mut *shared } else { &mut *plain };
                move_slices(rank.index, &endpoint, peers[1 - rank.index], buffer);
            }
        }
    });
}

#[test]
fn whole_buffers_go_directly_without_the_kernel_also_when_they_are_reused() {
    const LENGTHS: [usize; 4] = [33_000, 100_000, LARGE, 17 * MIB];
    let logs = ranks::run(2, |rank| {
        host::forbid(CROSS_COPIES, SeccompAction::KillProcess);
        for copy in ["on", "off"] {
            let (endpoint, peers) =
                rank.connect(&[host::SHM[0], ("single-copy", copy), ("report", "on")]);
            let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
            for (id, len) in LENGTHS.into_iter().enumerate() {
                let mut receive = world.irecv(other, 1, endpoint.alloc(len).unwrap()).unwrap();
                // A message that came first could be buffered in other memory.
                rank.barrier();
                world.send(other, 1, filled(&endpoint, 2 * id + rank.index, len)).unwrap();
                receive.wait().unwrap();
                assert!(*receive.into_buffer() == data(2 * id + 1 - rank.index, len), "{len}");
            }
        }
    });
    for log in logs {
        assert_eq!(ranks::reported(&log, "fetched"), [LENGTHS.len() as u64; 2], "{log}");
    }
}

#[test]
fn the_sender_writes_its_share_through_a_mapping_that_is_made_once() {
    ranks::run(1, |_| {
        let pair = Pair::new(host::SHM);
        let (from, mut into) = (filled(&pair.a, 1, 4 * MIB), pair.b.alloc(4 * MIB).unwrap());
        let mut transfer = || {
            into.fill(0);
            pair.b.context(0).scope(|world| {
                let mut receive = world.irecv(pair.to_a, 1, &mut into).unwrap();
                pair.a.context(0).scope(|world| {
                    let mut send = world.isend(pair.to_b, 1, &from).unwrap();
                    // In turns, or the receiver would copy it all.
                    (0..3).for_each(|_| _ = (pair.b.poll_once(), pair.a.poll_once()));
                    pair.finish(&mut receive).and(pair.finish(&mut send)).unwrap();
                });
            });
            assert!(*into == *from);
        };
        transfer();
        assert_eq!(mappings(), 4, "two buffers, and each side's window on the other");
        host::forbid(&[CROSS_COPIES, &[libc::SYS_mmap]].concat(), SeccompAction::KillProcess);
        transfer();
    });
}

#[test]
fn a_window_of_messages_arrives_whether_or_not_its_sender_helps() {
    const LEN: usize = 70_000;
    let pair = Pair::new(host::SHM);
    for helps in [true, false] {
        let send = |id| pair.a.context(0).isend(pair.to_b, 1, filled(&pair.a, id, LEN)).unwrap();
        let post = |_| pair.b.context(0).irecv(pair.to_a, 1, pair.b.alloc(LEN).unwrap()).unwrap();
        let (mut sends, receives): (Vec<_>, Vec<_>) =
            (0..40).map(|id| (send(id), post(id))).unzip();
        for (id, mut receive) in receives.into_iter().enumerate() {
            if helps { pair.finish(&mut receive) } else { receive.wait() }.unwrap();
            assert!(*receive.into_buffer() == data(id, LEN), "{id}");
        }
        sends.iter_mut().for_each(|send| _ = pair.finish(send).unwrap());
    }
}

/// Kills one rank when the other has just begun to copy.
fn kill_midway(victim: usize) {
    ranks::run(2, |rank| {
        // A helper thread would finish the copy.
        let (endpoint, peers) = rank.connect(&[host::SHM[0], ("progress", "calls")]);
        let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
        crate::swap(&endpoint, other, 0);
        let pids = rank.exchange(&std::process::id().to_le_bytes());
        let buffer = endpoint.alloc(32 * MIB).unwrap();
        let mut request = match rank.index {
            0 => world.isend(other, 2, buffer).unwrap(),
            _ => world.irecv(other, 2, buffer).unwrap(),
        };
        for _ in 0..5 {
            rank.barrier();
            endpoint.poll_once();
        }
        assert!(mappings() > 1, "it has begun");
        rank.barrier();
        if rank.index == victim {
            return rank.die();
        }
        let pid = u32::from_le_bytes(pids[victim][..].try_into().unwrap());
        host::until(|| fs::metadata(format!("/proc/{pid}")).is_err());
        // Until the next check of the peers, a receiver could still read all that was sent.
        std::thread::sleep(Duration::from_millis(250));
        let error = request.wait().unwrap_err();
        assert!(error.to_string().contains("a crash or a kill"), "{error}");
        assert_eq!(mappings(), 1, "the dead peer's memory is let go");
    });
}

#[test]
fn a_sender_that_is_killed_midway_fails_the_receive() {
    kill_midway(0);
}

#[test]
fn a_receiver_that_is_killed_midway_fails_the_send() {
    kill_midway(1);
}

#[test]
fn memory_is_taken_at_once_given_back_when_dropped_and_zeroed_when_reused() {
    ranks::run(1, |_| {
        let endpoint = open(host::SHM);
        let (first, second) = (endpoint.alloc(8 * MIB).unwrap(), filled(&endpoint, 1, 2 * MIB));
        let kept = filled(&endpoint, 2, 2 * MIB);
        assert_eq!(heap_bytes(), 12 * MIB);
        drop((first, second));
        assert_eq!(heap_bytes(), 2 * MIB);
        let mut again = endpoint.alloc(10 * MIB).unwrap();
        assert!(again.iter().all(|&byte| byte == 0) && endpoint.alloc(0).unwrap().is_empty());
        endpoint.close().unwrap();
        again.fill(1);
        assert!(*kept == data(2, 2 * MIB));
    });
}

#[test]
fn a_child_reads_the_buffers_and_its_dropping_them_harms_nothing() {
    ranks::run(1, |_| {
        let endpoint = open(host::SHM);
        let mut memory = Some(filled(&endpoint, 1, LARGE));
        let child = host::fork(|| {
            assert!(*memory.take().unwrap() == data(1, LARGE));
            assert!(endpoint.alloc(1).unwrap_err().to_string().contains("fork"));
            filled(&open(host::SHM), 2, LARGE);
        });
        assert_eq!(host::reap(child), 0);
        assert!(*memory.unwrap() == data(1, LARGE));
    });
}

#[test]
fn past_a_limit_it_refuses_and_goes_on_working() {
    ranks::run(1, |_| {
        let endpoint = open(host::SHM);
        let refusal = |len| endpoint.alloc(len).unwrap_err().to_string();
        for len in [usize::MAX, 1 << 50] {
            assert!(refusal(len).contains("half of the host's memory"));
        }
        let mut all: Vec<_> = (0..4096).map(|_| endpoint.alloc(1).unwrap()).collect();
        assert!(refusal(1).contains("limit of 4096 buffers"));
        all.truncate(1);
        let before = set_limit(Resource::RLIMIT_AS, 0);
        assert!(refusal(32 * MIB).contains("ulimit -v"));
        set_limit(Resource::RLIMIT_AS, before);
        endpoint.alloc(32 * MIB).unwrap();
    });
}

#[test]
fn the_registration_cache_may_keep_a_buffer_until_it_is_dropped() {
    if let Err(why) = Monitor::start() {
        return host::note(&format!("skipped: {why}"));
    }
    ranks::run(1, |_| {
        let (memory, mut monitor) = (open(host::SHM).alloc(MIB).unwrap(), Monitor::default());
        let pages = memory.as_ptr().addr()..memory.as_ptr().addr() + MIB;
        assert!(monitor.watch(pages.clone()), "it takes Linux 5.19");
        assert_eq!(monitor.next_change(), None);
        drop(memory);
        assert_eq!(monitor.next_change(), Some(Change::Gone(pages)));
    });
}

/// The filter stands in for an older kernel and a timer that fires within every long call.
#[test]
fn a_large_buffer_is_made_even_if_signals_interrupt_every_long_call() {
    use seccompiler::{BpfProgram, SeccompCmpArgLen, SeccompCmpOp};
    use seccompiler::{SeccompCondition, SeccompFilter, SeccompRule};

    ranks::run(1, |_| {
        let endpoint = open(&[]);
        let long = SeccompCondition::new(3, SeccompCmpArgLen::Qword, SeccompCmpOp::Gt, MIB as u64);
        let rules = [(libc::SYS_fallocate, vec![SeccompRule::new(vec![long.unwrap()]).unwrap()])];
        let (interrupt, arch) = (SeccompAction::Errno(libc::EINTR as u32), std::env::consts::ARCH);
        let filter = SeccompFilter::new(
            rules.into(),
            SeccompAction::Allow,
            interrupt,
            arch.try_into().unwrap(),
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        let buffer = endpoint.alloc(8 * MIB + 1).unwrap();
        assert!(heap_bytes() > 8 * MIB && buffer.iter().all(|&byte| byte == 0));
        // Giving the pages back is as long a call, but one that no signal interrupts.
        std::mem::forget(buffer);
    });
}
