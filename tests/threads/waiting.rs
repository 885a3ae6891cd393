//! Waits sleep, and are woken.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use tagwire::{ANY_TAG, Endpoint, Peer, Request, wait_any};

use crate::common::open;
use crate::common::ranks::{self, Rank};
use crate::tasks::{IDLE, Task};

#[test]
fn blocked_calls_sleep() {
    type Side = fn(&Endpoint, Peer);
    const FLOOD: usize = 100;
    let send: Side = |it, peer| it.context(0).send(peer, 1, b"x").unwrap();
    let cases: [(&str, Side, Side); 4] = [
        ("recv", |it, peer| _ = it.context(0).recv(peer, 1, &mut [0u8]).unwrap(), send),
        ("probe", |it, peer| _ = it.context(0).probe(peer, 1).unwrap(), send),
        (
            "wait_any",
            |it, peer| {
                let mut all = [0, 1].map(|tag| it.context(0).irecv(peer, tag, vec![0u8]).unwrap());
                assert!(matches!(wait_any(&mut all), Some((1, Ok(_)))));
            },
            send,
        ),
        (
            "send on a full ring",
            |it, peer| (0..FLOOD).for_each(|_| it.context(0).send(peer, 1, b"x").unwrap()),
            |it, peer| {
                (0..FLOOD).for_each(|_| _ = it.context(0).recv(peer, 1, &mut [0u8]).unwrap())
            },
        ),
    ];
    ranks::run(2, |rank| {
        let opened =
            cases.map(|case| (case, rank.connect(&[("credits", "32"), ("progress", "calls")])));
        let index = rank.index;
        thread::scope(|threads| {
            let running = opened.map(|((name, block, release), (endpoint, peers))| {
                threads.spawn(move || {
                    if index == 0 {
                        Task::current().assert_rests(name, || block(&endpoint, peers[1]));
                    } else {
                        thread::sleep(IDLE);
                        release(&endpoint, peers[0]);
                    }
                    endpoint
                })
            });
            let _open = running.map(|it| it.join().unwrap());
            rank.barrier();
        });
    });
}

#[test]
fn a_blocked_thread_rests_while_another_uses_the_endpoint() {
    for pause in [Duration::ZERO, Duration::from_millis(4)] {
        let endpoint = open(&[]).into_shared();
        let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
        thread::scope(|threads| {
            threads.spawn(|| {
                let end = Instant::now() + IDLE;
                while Instant::now() < end {
                    world.send(me, 0, b"x").unwrap();
                    world.recv(me, 0, &mut [0u8]).unwrap();
                    thread::sleep(pause);
                }
                world.send(me, 1, b"x").unwrap();
            });
            let before = Task::current().cpu_time();
            world.recv(me, 1, &mut [0u8]).unwrap();
            let used = Task::current().cpu_time() - before;
            println!("with a message every {pause:?} it used {used:?}");
            assert!(used < IDLE / 5);
        });
    }
}

const ROUNDS: u64 = 1000;

/// How often one side of a ping-pong sleeps, when both share a core with a thread that computes.
fn sleeps_beside_a_thread_that_computes() -> u64 {
    let mut only = CpuSet::new();
    only.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
    let ([ours, theirs], over) = ([open(&[]), open(&[])], AtomicBool::new(false));
    let (peer, us) = (ours.add_peer(theirs.address()), theirs.add_peer(ours.address()));
    let (peer, us, deadline) = (peer.unwrap(), us.unwrap(), Instant::now() + 30 * IDLE);
    thread::scope(|threads| {
        threads.spawn(|| {
            while !over.load(Relaxed) && Instant::now() < deadline {
                std::hint::spin_loop()
            }
        });
        threads.spawn(move || {
            for _ in 0..ROUNDS {
                theirs.context(0).recv(us, 0, &mut [0u8]).unwrap();
                theirs.context(0).send(us, 0, b"x").unwrap();
            }
        });
        let before = Task::current().sleeps();
        for _ in 0..ROUNDS {
            ours.context(0).send(peer, 0, b"x").unwrap();
            ours.context(0).recv(peer, 0, &mut [0u8]).unwrap();
        }
        over.store(true, Relaxed);
        Task::current().sleeps() - before
    })
}

#[test]
fn waiters_beside_a_thread_that_computes_sleep_rather_than_yield() {
    // How the kernel orders the three varies from run to run. Waiters that only yield fail in each.
    let mut runs = (0..8).map(|_| thread::spawn(sleeps_beside_a_thread_that_computes).join());
    assert!(runs.any(|sleeps| sleeps.unwrap() > ROUNDS / 10), "it hardly slept in any run");
}

/// Waits for an answer, and says whether its sender was caught asleep with the question unread.
///
/// The next check of its peers would hide that from a time limit, and a busy host would trip one.
/// But a thread that has been woken is never asleep, however long it waits for a core.
fn sleeps_through(process: u32, answer: &mut Request<Vec<u32>>) -> bool {
    let asleep = || -> Option<Vec<_>> {
        Task::all_of(process).iter().map(|it| it.is_asleep().then(|| it.sleeps())).collect()
    };
    let (mut looked, mut before) = (Instant::now(), None);
    while answer.test().unwrap().is_none() {
        if looked.elapsed() > Duration::from_millis(30) {
            let now = asleep();
            if now.is_some() && now == before && answer.test().unwrap().is_none() {
                return true;
            }
            (looked, before) = (Instant::now(), now);
        }
        thread::sleep(Duration::from_micros(20));
    }
    false
}

fn wake_ups_arrive(rank: &Rank, threads: i32, progress: &str) {
    const ROUNDS: u32 = 1500;
    const STOP: u32 = u32::MAX;
    let progress = if rank.index == 0 { "calls" } else { progress };
    let (endpoint, peers) = rank.connect(&[("prefer", "cpu"), ("progress", progress)]);
    if rank.index == 1 {
        fn echo<T>(endpoint: &Endpoint<T>, peer: Peer, tag: i32) {
            let mut number = [0];
            while endpoint.context(0).recv(peer, tag, &mut number).is_ok() && number != [STOP] {
                endpoint.context(0).send(peer, tag, &number).unwrap();
            }
        }
        let peer = peers[0];
        endpoint.context(1).send(peer, 0, &[std::process::id()]).unwrap();
        if threads == 1 {
            return echo(&endpoint, peer, 0);
        }
        let endpoint = &endpoint.into_shared();
        return thread::scope(|all| {
            (0..threads).for_each(|tag| _ = all.spawn(move || echo(endpoint, peer, tag)));
        });
    }
    let (world, mut random, mut process) = (endpoint.context(0), fastrand::Rng::with_seed(5), [0]);
    endpoint.context(1).recv(peers[1], 0, &mut process).unwrap();
    for round in 0..ROUNDS {
        // Well into a sleep, around the end of the first, short one, or around its start.
        match random.u8(..16) {
            0 => thread::sleep(Duration::from_millis(4)),
            1..4 => thread::sleep(Duration::from_micros(random.u64(900..1400))),
            _ => {
                let end = Instant::now() + Duration::from_micros(random.u64(..120));
                while Instant::now() < end {
                    thread::yield_now();
                }
            }
        }
        let mut answer = world.irecv(peers[1], ANY_TAG, vec![0]).unwrap();
        world.send(peers[1], random.i32(0..threads), &[round]).unwrap();
        assert!(!sleeps_through(process[0], &mut answer), "round {round} woke nobody");
        assert_eq!(answer.into_buffer(), [round]);
    }
    (0..threads).for_each(|tag| world.send(peers[1], tag, &[STOP]).unwrap());
}

#[test]
fn one_thread_misses_no_wake_up() {
    ranks::run(2, |rank| wake_ups_arrive(rank, 1, "calls"));
}

#[test]
fn several_threads_miss_no_wake_up() {
    ranks::run(2, |rank| wake_ups_arrive(rank, 3, "calls"));
}

#[test]
fn progress_thread_steals_no_wake_up() {
    ranks::run(2, |rank| wake_ups_arrive(rank, 1, "thread"));
}

fn is_readable(descriptor: BorrowedFd, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], milliseconds).unwrap() == 1
}

#[test]
fn event_loop_is_woken_by_messages_and_seldom_otherwise() {
    const ROUNDS: usize = 20;
    ranks::run(2, |rank| {
        for progress in ["calls", "thread"] {
            let (endpoint, peers) = rank.connect(&[("progress", progress)]);
            let world = endpoint.context(0);
            if rank.index == 1 {
                for _ in 0..ROUNDS {
                    rank.barrier();
                    world.send(peers[0], 1, b"x").unwrap();
                    rank.barrier();
                }
                rank.barrier();
                continue;
            }
            let descriptor = endpoint.descriptor().unwrap();
            for _ in 0..ROUNDS {
                let mut receive = world.irecv(peers[1], 1, vec![0u8]).unwrap();
                let quiet = (0..100).any(|_| endpoint.arm() && !is_readable(descriptor, 5));
                assert!(quiet, "with {progress} it is readable when idle");
                rank.barrier();
                rank.barrier();
                // The progress thread may be between taking the wake-up and passing it on.
                let woken = is_readable(descriptor, 0)
                    || progress == "thread" && {
                        crate::tasks::until(|| Task::of_the_library()[0].is_asleep());
                        is_readable(descriptor, 50)
                    };
                assert!(woken, "with {progress} a message did not make it readable");
                while receive.test().unwrap().is_none() {
                    assert!(!endpoint.arm() || is_readable(descriptor, u16::MAX));
                }
            }
            rank.barrier();
        }
    });
}
