//! Programs that send before they receive, and the memory that this takes.

pub mod common;

use std::time::Duration;
use std::{fs, thread};

use common::{Pair, data, heap, open, ranks};
use tagwire::{Endpoint, Peer};

const MIB: usize = 1 << 20;

fn send_first(endpoint: &Endpoint, peer: Peer, len: usize, count: usize) {
    let (world, mut room) = (endpoint.context(0), vec![0u8; len]);
    (0..count).for_each(|id| world.send(peer, 1, data(id, len)).unwrap());
    for id in 0..count {
        world.recv(peer, 1, &mut room).unwrap();
        assert!(room == data(id, len), "message {id} of {len} bytes");
    }
}

#[test]
fn both_ranks_send_more_than_the_budget_before_they_receive() {
    let logs = ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[]);
        for (len, count) in [(8, 200_000), (4096, 10_000), (64 << 10, 500)] {
            send_first(&endpoint, peers[1 - rank.index], len, count);
        }
    });
    assert!(!logs.concat().contains("stands still"), "{logs:?}");
}

/// Shared memory tries a direct copy for a few of every 256.
#[test]
fn a_send_that_ended_without_its_receive_always_does() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[]);
        (0..300).for_each(|_| send_first(&endpoint, peers[1 - rank.index], 40_000, 1));
        send_first(&endpoint, peers[1 - rank.index], (256 << 10) - 1, 1);
    });
}

#[test]
fn a_send_below_the_limit_ends_while_its_receiver_computes() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[("progress", "")]);
        let (world, mut room) = (endpoint.context(0), vec![0u8; 200_000]);
        if rank.index == 0 {
            (0..10).for_each(|id| world.send(peers[1], 1, data(id, room.len())).unwrap());
            return rank.barrier();
        }
        rank.barrier();
        for id in 0..10 {
            world.recv(peers[0], 1, &mut room).unwrap();
            assert!(room == data(id, room.len()));
        }
    });
}

fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

#[test]
fn the_memory_of_a_backlog_to_oneself_goes_back_to_the_system() {
    ranks::run(1, |rank| {
        let (endpoint, peers) = rank.connect(&[]);
        send_first(&endpoint, peers[0], 200, 1000);
        let before = resident_bytes();
        let usage = heap::measure(|| {
            send_first(&endpoint, peers[0], 200, 300_000);
            endpoint.progress();
        });
        assert!(usage.peak as usize > 60 * MIB && usage.held < 4 * MIB as isize, "{usage:?}");
        let kept = resident_bytes().saturating_sub(before);
        assert!(kept < 16 * MIB, "{kept} bytes");
    });
}

#[test]
fn a_receiver_that_computes_keeps_to_the_budget_while_its_thread_polls() {
    ["", "thread"].into_iter().for_each(flood_a_computing_receiver);
}

fn flood_a_computing_receiver(progress: &str) {
    let (a, b) = (open(&[]), open(&[("progress", progress)]));
    let (to_b, to_a) = (a.add_peer(b.address()).unwrap(), b.add_peer(a.address()).unwrap());
    let pair = Pair { a, b, to_b, to_a };
    let _posted = pair.post(2, 8);
    let mut sends: Vec<_> = (0..6000).map(|id| pair.send(1, data(id, 4096))).collect();
    let mut idle = 0;
    while idle < 100 {
        idle = if pair.a.progress() { 0 } else { idle + 1 };
        thread::sleep(Duration::from_millis(idle.min(2)));
    }
    assert!(pair.b.stats().unexpected_peak <= 16 << 20);
    (0..6000).for_each(|id| assert!(pair.bytes(pair.post(1, 4096)) == data(id, 4096)));
    sends.iter_mut().for_each(|send| assert!(pair.finish(send).is_ok()));
}

#[test]
fn a_rank_that_has_used_its_share_says_so_once() {
    let logs = ranks::run(1, |rank| {
        // SAFETY: this process runs one test, which has started no thread.
        unsafe { std::env::set_var("OMPI_COMM_WORLD_LOCAL_SIZE", "100000000") };
        let (endpoint, peers) = rank.connect(&[]);
        let endpoint = endpoint.into_shared();
        let world = endpoint.context(0);
        thread::scope(|threads| {
            threads
                .spawn(|| (0..5000).for_each(|_| world.send(peers[0], 1, &[7u8; 4096]).unwrap()));
            while !fs::read_to_string("/proc/self/fd/2").unwrap().contains("stands still") {
                thread::sleep(Duration::from_millis(10));
            }
            thread::sleep(Duration::from_millis(1200));
            (0..5000).for_each(|_| _ = world.recv(peers[0], 1, &mut [0u8; 4096]).unwrap());
        });
        assert!(endpoint.stats().unexpected_peak <= 16 << 20);
    });
    assert_eq!(logs[0].matches("stands still").count(), 1, "{logs:?}");
}
