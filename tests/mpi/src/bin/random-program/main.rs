//! `random-program SEED ROUNDS`: one rank of a seeded random MPI program.
//!
//! It aborts the job when a receive breaks MPI's rules. Otherwise it writes all that MPI fixes
//! about the run to `transcript.RANK`.

mod buffer;
mod calls;
mod verify;

use std::{
    collections::{BTreeMap, HashMap},
    env,
    fmt::Write,
    fs, panic, process,
};

use mpi::{
    Rank,
    point_to_point::Status,
    topology::{Color, SimpleCommunicator},
    traits::{Communicator, CommunicatorCollectives, Destination, Source},
};
use tagwire_mpi_tests::plan::{self, COMMUNICATORS, Round, Step};

use crate::{
    buffer::{Buffer, payload},
    calls::Started,
    verify::{Envelope, Outcome},
};

/// More than `MPI_BSEND_OVERHEAD`.
const BUFFERED_OVERHEAD: usize = 1024;

struct Communicators {
    world: SimpleCommunicator,
    data: Vec<SimpleCommunicator>,
}

impl Communicators {
    /// The world itself carries only signals, out of the wildcards' reach.
    fn new(world: SimpleCommunicator) -> Self {
        let mut all = Self { world, data: Vec::new() };
        for index in 0..COMMUNICATORS {
            let key = all.rank_in(index, all.world.rank() as usize);
            let split = all.world.split_by_color_with_key(Color::with_value(0), key);
            all.data.push(split.expect("every rank has a colour"));
        }
        all
    }

    fn rank_in(&self, communicator: usize, world_rank: usize) -> Rank {
        let rank = world_rank as Rank;
        if communicator % 2 == 1 { self.world.size() - 1 - rank } else { rank }
    }
}

fn main() {
    // Unwinding would wait in MPI_Finalize for ranks that are waiting for this one.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    let arguments: Result<Vec<u64>, _> = env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(&[seed, length]) = arguments.as_deref() else {
        panic!("usage: random-program SEED ROUNDS");
    };

    let mut universe = mpi::initialize().expect("the first call");
    let communicators = Communicators::new(universe.world());
    let (rank, ranks) = (universe.world().rank() as usize, universe.world().size() as usize);
    let mut transcript = String::new();
    for (number, round) in (0..length).zip(plan::rounds(seed, ranks)) {
        // Twice the need, for an allocator that rounds up to powers of two.
        let sent = round.messages.iter().filter(|message| message.from == rank);
        universe.set_buffer_size(sent.map(|message| 2 * message.size + BUFFERED_OVERHEAD).sum());
        let outcomes = perform(&round, &round.steps[rank], &communicators);
        universe.detach_buffer();

        let lines = verify::transcript(&round, &outcomes, |c, r| communicators.rank_in(c, r))
            .unwrap_or_else(|error| panic!("seed {seed}, round {number}, rank {rank}: {error}"));
        for line in lines {
            writeln!(transcript, "round {number} {line}").expect("a string grows");
        }
    }
    fs::write(format!("transcript.{rank}"), transcript).expect("a writable working folder");
}

fn perform(round: &Round, steps: &[Step], all: &Communicators) -> BTreeMap<usize, Outcome> {
    let (mut sends, mut receives) = (HashMap::new(), HashMap::new());
    let mut outcomes = BTreeMap::new();
    let mut record = |id, buffer: Buffer, status: Option<Status>, probed: Option<Status>| {
        let (envelope, probed) = (status.map(Envelope::from), probed.map(Envelope::from));
        outcomes.insert(id, Outcome { envelope, probed, memory: buffer.memory().to_vec() });
    };
    for &step in steps {
        match step {
            Step::Send(id, mode, call) => {
                let message = &round.messages[id];
                let to = all.rank_in(message.communicator, message.to);
                let to = all.data[message.communicator].process_at_rank(to);
                let buffer = Buffer::new(message.layout, message.size, &payload(message));
                if let Some(pending) = calls::send(to, message.tag, buffer, mode, call) {
                    sends.insert(id, pending);
                }
            }
            Step::Receive(id, lookup, call) => {
                let plan::Receive { pattern, layout, capacity, .. } = round.receives[id];
                let from = pattern.from.map(|from| all.rank_in(pattern.communicator, from));
                let communicator = &all.data[pattern.communicator];
                let buffer = Buffer::new(layout, capacity, &[]);
                match calls::receive(communicator, (from, pattern.tag), buffer, lookup, call) {
                    (Started::Done(buffer, status), probed) => {
                        record(id, buffer, Some(status), probed);
                    }
                    (Started::Pending(pending), probed) => {
                        receives.insert(id, (pending, probed));
                    }
                }
            }
            Step::FinishSend(id, how) => {
                let (buffer, status) = sends.remove(&id).expect("a started send").finish(how);
                assert!(status.is_some(), "{:?} was cancelled unasked", round.messages[id]);
                buffer.spoil();
            }
            Step::FinishReceive(id, how) => {
                let (pending, probed) = receives.remove(&id).expect("a started receive");
                let (buffer, status) = pending.finish(how);
                record(id, buffer, status, probed);
            }
            Step::Signal(to) => all.world.process_at_rank(to as Rank).send(&0u8),
            Step::AwaitSignal(from) => {
                all.world.process_at_rank(from as Rank).receive::<u8>();
            }
            // On a communicator in use, where early any-tag receives could steal its traffic.
            Step::Barrier => all.data[0].barrier(),
        }
    }
    outcomes
}
