//! Rank 2 is killed at some point of its dealings with rank 0, which goes on with rank 1.

use std::mem::forget;
use std::time::{Duration, Instant};

use seccompiler::SeccompAction;
use tagwire::{Context, Endpoint, Error, Peer, Request};

use crate::common::ranks::{self, Rank};
use crate::common::{CHUNKS, Changes, LARGE, SIZES, data, host};

/// The promise is 2 s; the rest is for a loaded machine.
const LIMIT: Duration = Duration::from_secs(20);
/// More than a ring holds twice, so that one round leaves it unfinished.
const PIECES: usize = 1 << 20;
/// The same for a few rounds.
const STREAM: usize = 4 << 20;
/// Room for one message of `PIECES` bytes, and not for two.
const EAGER: Changes = &[("eager-limit", "1M"), ("unexpected-limit", "2M")];
/// A transfer then stays where the last turn left it.
const IN_TURNS: Changes = &[("progress", "calls")];
const STREAMED: Changes = &[("single-copy", "off")];
const DIRECT: Changes = &[("eager-limit", "32K")];
/// A pair's first large messages go through the ring.
const RELAYED: Changes = &[];

/// One side of the dealings.
struct Side<'e> {
    rank: &'e Rank,
    endpoint: &'e Endpoint,
    world: Context<'e, 'static>,
    other: Peer,
}

type Pending<'e> = Request<'e, Vec<u8>>;

impl<'e> Side<'e> {
    fn send(&self, len: usize) -> Pending<'e> {
        self.world.isend(self.other, 1, data(1, len)).unwrap()
    }

    fn post(&self, len: usize) -> Pending<'e> {
        self.world.irecv(self.other, 1, vec![0; len]).unwrap()
    }

    fn greet(&self) {
        let mut send = self.world.issend(self.other, 0, b"").unwrap();
        self.world.recv(self.other, 0, &mut [0u8]).unwrap();
        send.wait().unwrap();
    }

    /// The two sides take turns at one poll each, so a transfer gets as far on every run.
    fn take_turns(&self, rounds: usize) {
        for turn in 0..2 * rounds {
            self.rank.barrier();
            if turn % 2 == self.rank.index / 2 {
                self.endpoint.poll_once();
            }
        }
    }
}

/// The sides start something, and take turns for some rounds. After the kill, all that `survivor`
/// started must fail.
fn kill(
    changes: Changes,
    rounds: usize,
    survivor: impl for<'e> FnOnce(&Side<'e>) -> Vec<Pending<'e>>,
    victim: impl FnOnce(&Side),
) {
    let logs = ranks::run(3, |rank| {
        let pids = crate::pids(rank);
        let (endpoint, peers) = rank.connect(&[host::SHM, IN_TURNS, changes].concat());
        let world = endpoint.context(0);
        let side = Side { rank, endpoint: &endpoint, world, other: peers[2 - rank.index] };
        if rank.index == 1 {
            (0..2 * rounds + 2).for_each(|_| rank.barrier());
            return bystander(&side, peers[0]);
        }
        side.greet();
        // Neither may still be polling when the other starts.
        rank.barrier();
        if rank.index == 2 {
            victim(&side);
            side.take_turns(rounds);
            rank.pass();
            rank.barrier();
            loop {
                std::thread::park();
            }
        }
        let mut requests = survivor(&side);
        side.take_turns(rounds);
        rank.barrier();
        let start = Instant::now();
        host::signal(pids[2], libc::SIGKILL);
        // A direct copy could otherwise finish while the kill takes effect.
        host::until(|| has_ended(pids[2]));
        requests.iter_mut().for_each(|it| assert_killed(it.wait().unwrap_err(), pids[2]));
        assert!(start.elapsed() < LIMIT);
        eprint!("failed after {} ms", start.elapsed().as_millis());
        assert_killed(world.send(peers[2], 1, b"x").unwrap_err(), pids[2]);

        world.send(peers[1], 5, &[changes == EAGER].map(u8::from)).unwrap();
        world.recv(peers[1], 5, &mut [0u8]).unwrap();
        for len in [PIECES].into_iter().chain(SIZES) {
            let mut room = vec![0u8; len];
            world.recv(peers[1], 6, &mut room).unwrap();
            assert!(room == data(6, len));
        }
    });
    host::note(&logs[0]);
}

fn bystander(side: &Side, survivor: Peer) {
    let mut eager = [0u8];
    side.world.recv(survivor, 5, &mut eager).unwrap();
    let mut first = side.world.isend(survivor, 6, data(6, PIECES)).unwrap();
    if eager == [1] {
        // With no receive posted, this ends only if the victim's credit has come back.
        first.wait().unwrap();
    }
    side.world.send(survivor, 5, b"").unwrap();
    SIZES.into_iter().for_each(|len| side.world.send(survivor, 6, data(6, len)).unwrap());
    first.wait().unwrap();
}

fn has_ended(pid: libc::pid_t) -> bool {
    !std::fs::exists(format!("/proc/{pid}")).unwrap_or(false)
}

fn assert_killed(error: Error, pid: libc::pid_t) {
    assert!(matches!(error, Error::PeerLost { peer, .. } if peer.index() == 2), "{error:?}");
    for part in ["peer 2", &format!("process {pid} on "), "shm", "a crash or a kill"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn an_idle_peer() {
    kill(&[], 0, |it| vec![it.post(8), it.world.issend(it.other, 1, vec![0]).unwrap()], |_| ());
}

#[test]
fn a_sender_between_the_pieces_of_an_expected_message() {
    kill(EAGER, 1, |it| vec![it.post(PIECES)], |it| forget(it.send(PIECES)));
}

#[test]
fn a_sender_between_the_pieces_of_an_unexpected_message() {
    let other_tag = |it: &Side| forget(it.world.isend(it.other, 2, data(2, PIECES)).unwrap());
    kill(EAGER, 1, |it| vec![it.post(8)], other_tag);
}

#[test]
fn a_receiver_between_the_pieces_of_a_message() {
    kill(EAGER, 1, |it| vec![it.send(PIECES), it.send(8)], |it| forget(it.post(PIECES)));
}

#[test]
fn a_sender_during_a_direct_copy() {
    kill(DIRECT, 3, |it| vec![it.post(CHUNKS)], |it| forget(it.send(CHUNKS)));
}

#[test]
fn a_receiver_during_a_direct_copy() {
    kill(DIRECT, 3, |it| vec![it.send(CHUNKS)], |it| forget(it.post(CHUNKS)));
}

#[test]
fn a_sender_that_relays() {
    kill(RELAYED, 3, |it| vec![it.post(CHUNKS)], |it| forget(it.send(CHUNKS)));
}

#[test]
fn a_receiver_that_is_relayed_to() {
    kill(RELAYED, 3, |it| vec![it.send(CHUNKS)], |it| forget(it.post(CHUNKS)));
}

#[test]
fn a_sender_during_a_stream() {
    kill(STREAMED, 3, |it| vec![it.post(STREAM)], |it| forget(it.send(STREAM)));
}

#[test]
fn a_receiver_during_a_stream() {
    kill(STREAMED, 3, |it| vec![it.send(STREAM)], |it| forget(it.post(STREAM)));
}

/// Has the kernel kill this process when it next makes this system call.
fn die_at(rank: &Rank, call: i64) {
    rank.pass();
    // SAFETY: the pointer is to a temporary of the right type.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
    host::forbid(&[call], SeccompAction::KillProcess);
}

#[test]
fn a_sender_that_holds_a_chunk_of_a_direct_copy() {
    ranks::run(3, |rank| {
        let pids = crate::pids(rank);
        let (endpoint, peers) = rank.connect(&[host::SHM, IN_TURNS, DIRECT].concat());
        let world = endpoint.context(0);
        let side = Side { rank, endpoint: &endpoint, world, other: peers[2 - rank.index] };
        if rank.index == 1 {
            return rank.barrier();
        }
        side.greet();
        if rank.index == 2 {
            let mut send = side.send(CHUNKS);
            rank.barrier();
            die_at(rank, libc::SYS_process_vm_writev);
            panic!("it never helped: {:?}", send.wait());
        }
        world.probe(peers[2], 1).unwrap();
        let mut receive = side.post(CHUNKS);
        rank.barrier();
        host::until(|| has_ended(pids[2]));
        assert_killed(receive.wait().unwrap_err(), pids[2]);
    });
}

#[test]
fn a_peer_between_claiming_a_slot_and_opening_it() {
    let logs = ranks::run(3, |rank| {
        let pids = crate::pids(rank);
        // A helper thread of the victim's could connect before the trap is set.
        let progress = if rank.index == 2 { "calls" } else { "auto" };
        let (endpoint, peers) = rank.connect(&[host::SHM, &[("progress", progress)]].concat());
        let world = endpoint.context(0);
        if rank.index == 2 {
            rank.barrier();
            // A sender allocates its slot's memory right after the claim.
            die_at(rank, libc::SYS_fallocate);
            panic!("it connected: {:?}", world.send(peers[0], 1, b"x"));
        } else if rank.index == 1 {
            rank.barrier();
            host::until(|| has_ended(pids[2]));
            return world.ssend(peers[0], 1, b"x").unwrap();
        }
        let mut send = world.issend(peers[2], 1, b"x").unwrap();
        rank.barrier();
        let start = Instant::now();
        assert_killed(send.wait().unwrap_err(), pids[2]);
        assert!(start.elapsed() < LIMIT);
        eprint!("failed after {} ms", start.elapsed().as_millis());
        world.recv(peers[1], 1, &mut [0u8]).unwrap();
    });
    host::note(&logs[0]);
}

#[test]
fn a_peer_whose_forked_child_lives_on() {
    let fork = |_: &Side| {
        // The child lasts as long as the job's directory, and so outlives the survivor.
        let directory = std::env::var("TEST_DIRECTORY").unwrap();
        host::fork(|| host::until(|| !std::fs::exists(&directory).unwrap()));
    };
    kill(&[], 0, |it| vec![it.post(8), it.send(LARGE)], fork);
}
