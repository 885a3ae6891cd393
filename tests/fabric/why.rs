//! `tagwire why` on simulated jobs. The asker is on the host of the first few ranks.

use std::sync::Arc;
use std::time::Duration;

use tagwire::raw::rdma::port::Pools;
use tagwire::raw::why::*;
use tagwire::raw::{Asked, Awaited, Pattern, Place, Receive, Runtime, Target};

use crate::world::{HYBRID, Letter, MIB, Op, Rest, Setup, World};

const BARRIER: u32 = -16i32 as u32;
const LOCAL: usize = 2;

struct Mpi(Vec<Vec<u8>>);

impl Runtime for Mpi {
    fn address_of(&self, rank: u32) -> Option<Vec<u8>> {
        self.0.get(rank as usize).cloned()
    }

    fn communicator(&self, rank: usize) -> Option<Communicator> {
        let (name, size) = ("MPI_COMM_WORLD".into(), self.0.len() as u32);
        Some(Communicator { context: 0, name, rank: rank as u32, size, has_outsiders: false })
    }

    fn collective(&self, tag: i32) -> Option<String> {
        (tag as u32 == BARRIER).then(|| "MPI_Barrier".into())
    }
}

struct Job {
    world: World,
    mpi: Arc<Mpi>,
    /// What each rank's thread is in, and whether one operation is enough.
    waits: Vec<(Vec<Op>, bool)>,
}

impl Job {
    fn new(seed: u64, size: usize, transports: &str) -> Self {
        let setup = Setup { pools: Pools::SMALL, ..Setup::over(transports) };
        let mut world = World::new(seed, &vec![1; size], &setup);
        world.rest = Rest::Sleep;
        let mpi = Arc::new(Mpi(world.ranks.iter().map(|it| it.engine.address().into()).collect()));
        for (rank, it) in world.ranks.iter_mut().enumerate() {
            it.engine.set_place(Place {
                job: 1,
                rank: rank as u32,
                size: size as u32,
                runtime: mpi.clone(),
            });
            it.engine.set_dialect(Dialect::Mpi, 0);
            it.engine.name_context(0, rank);
        }
        Self { world, mpi, waits: vec![(Vec::new(), false); size] }
    }

    fn introduce(&mut self, at: usize, other: usize) {
        let peer = self.world.peer(at, other).unwrap();
        self.world.ranks[at].engine.name_peer(peer, Some(other as u32));
    }

    fn send(&mut self, from: usize, to: usize, id: u32, len: usize) -> Op {
        self.introduce(from, to);
        self.world.send(Letter { id, ..Letter::plain(from, to, len) })
    }

    fn recv(&mut self, to: usize, from: usize, id: u32) -> Op {
        self.introduce(to, from);
        self.world.recv(Letter { id, ..Letter::plain(from, to, 0) })
    }

    fn recv_from_any(&mut self, to: usize) -> Op {
        let (token, pattern) = (u64::MAX - to as u64, Pattern { source: None, bits: 5, ignore: 0 });
        self.world.ranks[to]
            .engine
            .recv(pattern, Receive { target: Target::empty(), token })
            .unwrap();
        Op(token)
    }

    fn is_blocked(&self, rank: usize) -> bool {
        let (ops, is_for_any) = &self.waits[rank];
        let running = ops.iter().filter(|&&op| !self.world.has_ended(op)).count();
        running > 0 && (!is_for_any || running == ops.len())
    }

    /// Takes these ranks as far as they get through a barrier by recursive doubling.
    fn barrier(&mut self, ranks: &[usize]) {
        for distance in (0..self.waits.len().ilog2()).map(|round| 1 << round) {
            for rank in Vec::from_iter(ranks.iter().copied().filter(|&it| !self.is_blocked(it))) {
                self.send(rank, rank ^ distance, BARRIER, 0);
                self.waits[rank] = (vec![self.recv(rank, rank ^ distance, BARRIER)], false);
            }
            self.world.idle(Duration::from_micros(100));
        }
    }

    fn diagnose(&mut self) -> Diagnosis {
        let local: Vec<_> =
            self.world.ranks[..LOCAL].iter().map(|it| it.engine.identity()).collect();
        let mut crawl = Crawl::new(&local);
        let before = crawl.look(self);
        for rank in Vec::from_iter((0..self.waits.len()).filter(|&it| self.is_blocked(it))) {
            let (ops, is_for_any) = &self.waits[rank];
            let tokens = ops.iter().map(|op| op.0);
            let awaited = if *is_for_any { Awaited::any(tokens) } else { Awaited::all(tokens) };
            self.world.ranks[rank].engine.declare_wait(1, awaited);
        }
        Diagnosis::new(&before, &crawl.look(self))
    }

    fn diagnose_at_rest(&mut self) -> Diagnosis {
        self.world.idle(Duration::from_millis(2));
        self.diagnose()
    }

    fn links(&self) -> usize {
        self.world.ranks.iter().map(|it| it.engine.snapshot().peers.len()).sum()
    }
}

impl Host for Job {
    fn find(&self, key: u64) -> Option<Identity> {
        self.world.ranks[..LOCAL].iter().map(|it| it.engine.identity()).find(|it| it.key == key)
    }

    fn ask(&mut self, requests: &[(u64, Request)]) -> Vec<Vec<Option<Answer>>> {
        let (mut answers, mut awaited) = (Vec::new(), Vec::new());
        for (nth, (key, request)) in requests.iter().enumerate() {
            let at = self.find(*key).unwrap().rank.unwrap() as usize;
            let engine = &mut self.world.ranks[at].engine;
            for &rank in &request.missing {
                let peer = engine.add_peer(&self.mpi.address_of(rank).unwrap()).unwrap();
                engine.name_peer(peer, Some(rank));
                engine.meet(peer);
            }
            answers.push(vec![None; request.questions.len()]);
            for (index, question) in request.questions.iter().enumerate() {
                match engine.ask(question) {
                    Asked::Answered(bytes) => answers[nth][index] = Answer::decode(&bytes.0),
                    Asked::PassedOn(serial) => awaited.push((at, serial, nth, index)),
                }
            }
        }
        let end = self.world.fabric.now() + Duration::from_secs(1);
        while !awaited.is_empty() && self.world.fabric.now() < end {
            self.world.step();
            awaited.retain(|&(at, serial, nth, index)| {
                let bytes = self.world.ranks[at].engine.take_answer(serial);
                bytes.map(|it| answers[nth][index] = Answer::decode(&it.0)).is_none()
            });
        }
        answers
    }

    fn absence(&self, _: u32) -> Absence {
        Absence::Silent
    }
}

#[test]
fn a_deadlock_of_4096_ranks_takes_four_lines_and_no_new_link() {
    let mut job = Job::new(1, 4096, "ud");
    job.waits[3].0 = vec![job.recv(3, 7, 11)];
    job.waits[7].0 = vec![job.send(7, 3, 12, 8 * MIB)];
    job.barrier(&Vec::from_iter((0..4096).filter(|rank| ![3, 7].contains(rank))));
    job.world.idle(Duration::from_millis(2));
    let (links, diagnosis) = (job.links(), job.diagnose());
    println!("{}\n{}", diagnosis.summary, diagnosis.lines.join("\n"));
    assert_eq!((diagnosis.verdict, job.links()), (Verdict::Deadlock, links));
    assert_eq!(
        diagnosis.lines,
        [
            "rank 3 waits in a receive from rank 7, tag 11, on MPI_COMM_WORLD",
            "rank 7 waits in a send of 8 MiB to rank 3, tag 12, on MPI_COMM_WORLD",
            "  rank 3 holds that message unmatched, and wants tag 11, on MPI_COMM_WORLD: it differs only in its tag",
            "ranks 0-2,4-6,8-4095 wait in MPI_Barrier on MPI_COMM_WORLD, behind ranks 3 and 7",
        ]
    );
}

#[test]
fn a_ring_of_sends_that_is_longer_than_any_path_folds_into_one_line() {
    let mut job = Job::new(2, 100, HYBRID);
    (0..100)
        .for_each(|rank| job.waits[rank].0 = vec![job.send(rank, (rank + 1) % 100, 1, MIB / 4)]);
    let lines = job.diagnose_at_rest().lines;
    assert_eq!(
        lines[0],
        "ranks 0-99 wait in a send of 256 KiB to the next rank, tag 1, on MPI_COMM_WORLD"
    );
    assert!(lines.len() == 2 && lines[1].contains("relies on buffering"), "{lines:#?}");
}

#[test]
fn ranks_behind_a_silent_one_are_reached_another_way() {
    let mut job = Job::new(3, 5, "ud");
    (0..4).for_each(|rank| job.waits[rank].0 = vec![job.recv(rank, rank + 1, 1)]);
    job.world.idle(Duration::from_millis(2));
    job.world.ranks[2].computing = true;
    let diagnosis = job.diagnose();
    job.world.ranks[2].computing = false;
    let (waiting, silent) = (State::Waiting, State::Absent(Absence::Silent));
    let states: Vec<_> = diagnosis.ranks.iter().map(|it| it.state).collect();
    assert_eq!(states, [waiting, waiting, silent, waiting, State::Computing]);
    assert!(
        diagnosis.summary.starts_with("waiting for rank 2, which does not answer"),
        "{diagnosis:#?}"
    );
}

#[test]
fn the_program_does_not_hear_of_a_peer_that_only_a_question_has_met() {
    let mut job = Job::new(4, 3, "ud");
    job.world.ranks.iter_mut().for_each(|it| it.engine.fail_any_source_on_loss(true));
    let receives = [0, 1].map(|rank| job.recv_from_any(rank));
    assert_eq!(job.diagnose_at_rest().ranks[2].state, State::Computing);
    job.world.ranks[2].close();
    job.world.idle(Duration::from_secs(1));
    let peers = [0, 1].map(|rank| job.world.peer(rank, 2).unwrap());
    let relay = (0..2).find(|&rank| job.world.ranks[rank].engine.has_lost(peers[rank])).unwrap();
    assert!(!job.world.has_ended(receives[relay]));
    let engine = &mut job.world.ranks[relay].engine;
    assert!(engine.take_lost_peer().is_none());
    engine.watch_peer(peers[relay]).unwrap();
    assert_eq!(engine.take_lost_peer().map(|it| it.0), Some(peers[relay]));
}

#[test]
fn ranks_whose_messages_are_held_up_on_the_way_are_not_deadlocked() {
    let mut job = Job::new(5, LOCAL, "ud");
    (0..2).for_each(|rank| job.waits[rank].0 = vec![job.recv(rank, 1 - rank, 1)]);
    assert_eq!(job.diagnose_at_rest().verdict, Verdict::Deadlock);
    // Both ranks are asked directly, so the fabric does not move meanwhile.
    job.send(0, 1, 1, 0);
    assert_eq!(job.diagnose().verdict, Verdict::Waiting);
}

/// The model: a rank that does not wait may send anything, and so may one whose wait those can end.
#[test]
fn just_those_ranks_are_deadlocked_that_no_sends_could_free() {
    const SIZE: usize = 6;
    let mut deadlocks = 0;
    for seed in 0..150 {
        let (mut random, mut job) = (fastrand::Rng::with_seed(seed), Job::new(seed, SIZE, HYBRID));
        let mut needs: Vec<Vec<Option<usize>>> = vec![Vec::new(); SIZE];
        for (rank, needs) in needs.iter_mut().enumerate() {
            // A receive that is posted, but not waited for, frees nobody.
            job.recv(rank, random.usize(..SIZE), 9);
            job.waits[rank].1 = random.bool();
            for nth in 0..[0, 1, 1, 1, 2, 3][random.usize(..6)] {
                let (peer, kind) = (random.usize(..SIZE), random.u8(..8));
                let is_any = kind == 0 && nth == 0;
                let op = match kind {
                    _ if is_any => job.recv_from_any(rank),
                    1 => job.send(rank, peer, 2, MIB / 4),
                    _ => job.recv(rank, peer, 1),
                };
                job.waits[rank].0.push(op);
                needs.push((!is_any).then_some(peer));
            }
        }
        let mut free: Vec<_> = needs.iter().map(Vec::is_empty).collect();
        for rank in (0..SIZE * SIZE).map(|nth| nth % SIZE) {
            let mut met =
                needs[rank].iter().map(|it| it.map_or(free.contains(&true), |it| free[it]));
            let is_freed = if job.waits[rank].1 { met.any(|it| it) } else { met.all(|it| it) };
            free[rank] |= is_freed;
        }
        let diagnosis = job.diagnose_at_rest();
        let found: Vec<_> = diagnosis.ranks.iter().map(|it| !it.is_deadlocked).collect();
        assert_eq!(found, free, "seed {seed}: {:#?}", diagnosis.lines);
        assert_eq!(diagnosis.verdict == Verdict::Deadlock, free.contains(&false), "seed {seed}");
        deadlocks += usize::from(free.contains(&false));
    }
    assert!((30..120).contains(&deadlocks), "{deadlocks}");
}

#[test]
fn no_damage_to_an_answer_makes_the_diagnosis_panic() {
    let mut job = Job::new(6, LOCAL, "ud");
    (0..2).for_each(|rank| {
        job.waits[rank].0 = vec![job.send(rank, 1 - rank, 1, MIB), job.recv(rank, 0, 2)]
    });
    job.diagnose_at_rest();
    let mut crawl = Crawl::new(&[job.world.ranks[0].engine.identity()]);
    let (before, mut random, mut read) = (crawl.look(&mut job), fastrand::Rng::with_seed(6), 0);
    for _ in 0..5000 {
        let mut after = before.clone();
        for answer in after.answers.values_mut() {
            answer.waits.iter_mut().for_each(|wait| wait.turns += 1);
            let mut bytes = answer.encode();
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..4) } else { random.u8(..) };
            Answer::decode(&bytes).into_iter().for_each(|it| (*answer, read) = (it, read + 1));
        }
        assert!(!Diagnosis::new(&before, &after).lines.is_empty());
    }
    assert!(read > 1000, "{read}");
}
