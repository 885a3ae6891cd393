//! The same seeded random programs give the same transcripts on ob1 and on tagwire.

use std::{collections::HashSet, sync::OnceLock};

use tagwire_mpi_tests::{
    Finished, Job, Layer, Traffic, parameter,
    plan::{self, Round, Step},
};

const DEFAULT_ROUNDS: u64 = 150;

struct Program {
    ranks: usize,
    seed: u64,
    /// Each rank's transcript on ob1.
    reference: OnceLock<Vec<String>>,
}

static PROGRAMS: [Program; 3] = [Program::new(2, 1), Program::new(3, 2), Program::new(4, 3)];

fn length() -> u64 {
    parameter("MPI_TEST_ROUNDS", DEFAULT_ROUNDS)
}

impl Program {
    const fn new(ranks: usize, seed: u64) -> Self {
        Self { ranks, seed, reference: OnceLock::new() }
    }

    fn seed(&self) -> u64 {
        self.seed + parameter("MPI_TEST_SEED", 0)
    }

    fn rounds(&self) -> impl Iterator<Item = Round> {
        plan::rounds(self.seed(), self.ranks).take(length() as usize)
    }

    fn run(&self, job: Job) -> (Finished, Vec<String>) {
        let program = env!("CARGO_BIN_EXE_random-program");
        let job = job.run(&[program, &self.seed().to_string(), &length().to_string()]);
        let transcripts = (0..self.ranks).map(|rank| job.file(&format!("transcript.{rank}")));
        let transcripts: Vec<_> = transcripts.collect();
        let lines: usize = transcripts.iter().map(|text| text.lines().count()).sum();
        assert!(lines > 0, "the transcripts are empty");
        assert_eq!(lines, self.rounds().map(|round| round.receives.len()).sum(), "one per receive");
        (job, transcripts)
    }

    fn reference(&self) -> &[String] {
        self.reference.get_or_init(|| self.run(Job::new(Layer::Ob1, self.ranks)).1)
    }

    /// Barriers and signals come on top of this.
    fn planned_traffic(&self, rank: usize) -> Traffic {
        let mut traffic = Traffic::default();
        for message in self.rounds().flat_map(|round| round.messages) {
            if message.from == rank && message.to != rank {
                traffic.sent += 1;
                traffic.sent_bytes += message.size as u64;
            } else if message.to == rank && message.from != rank {
                traffic.received += 1;
                traffic.received_bytes += message.size as u64;
            }
        }
        traffic
    }
}

fn agrees_with_ob1(settings: &[(&'static str, &'static str)]) {
    for program in &PROGRAMS {
        let reference = program.reference();
        let job = Job::new(Layer::Tagwire, program.ranks).settings(settings);
        let (job, transcripts) = program.run(job);
        for (rank, (ours, theirs)) in transcripts.iter().zip(reference).enumerate() {
            let difference = ours.lines().zip(theirs.lines()).find(|(a, b)| a != b);
            assert!(ours == theirs, "rank {rank}: tagwire and ob1 differ: {difference:?}");
            job.traffic(rank).assert_at_least(program.planned_traffic(rank));
        }
        // A setting that tagwire does not know would leave the defaults under test.
        for (name, _) in settings {
            assert!(!job.log.contains(name), "tagwire remarked on {name}:\n{}", job.log);
        }
    }
}

#[test]
fn programs_use_every_kind_of_call_and_size() {
    let (mut sends, mut receives, mut sizes) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut races = 0;
    for program in &PROGRAMS {
        for round in plan::rounds(program.seed, program.ranks).take(DEFAULT_ROUNDS as usize) {
            for &step in round.steps.iter().flatten() {
                match step {
                    Step::Send(_, mode, call) => sends.insert((mode, call)),
                    Step::Receive(_, lookup, call) => receives.insert((lookup, call)),
                    _ => continue,
                };
            }
            let between_processes = round.messages.iter().filter(|m| m.from != m.to);
            sizes.extend(between_processes.map(|message| message.size));
            races += round.receives.iter().filter(|receive| receive.candidates.len() > 1).count();
        }
    }
    assert_eq!((sends.len(), receives.len()), (4 * 2, 5 * 2));
    assert!(races > 100, "only {races} receives race");
    for power in (0..=22).map(|exponent| 1usize << exponent) {
        for size in [power - 1, power, power + 1] {
            assert!(sizes.contains(&size), "no message of {size} bytes");
        }
    }
}

#[test]
fn transcripts_on_ob1_do_not_depend_on_timing() {
    let program = &PROGRAMS[2];
    let job = Job::new(Layer::Ob1, program.ranks).mca("btl_vader_eager_limit", "1024");
    let (job, transcripts) = program.run(job);
    assert!(transcripts == program.reference(), "two runs on ob1 differ");
    assert_eq!(job.traffic(0), Traffic::default(), "tagwire took part in the reference run");
}

#[test]
fn tagwire_agrees_with_default_settings() {
    agrees_with_ob1(&[]);
}

#[test]
fn tagwire_agrees_with_2_credits() {
    agrees_with_ob1(&[("TAGWIRE_CREDITS", "2")]);
}

#[test]
fn tagwire_agrees_with_2000_credits() {
    agrees_with_ob1(&[("TAGWIRE_CREDITS", "2000")]);
}

#[test]
fn tagwire_agrees_without_coalescing() {
    agrees_with_ob1(&[("TAGWIRE_COALESCE", "off")]);
}

/// Only messages that wait for credit are coalesced, so this is where the switch matters most.
#[test]
fn tagwire_agrees_with_2_credits_and_no_coalescing() {
    agrees_with_ob1(&[("TAGWIRE_CREDITS", "2"), ("TAGWIRE_COALESCE", "off")]);
}

#[test]
fn tagwire_agrees_without_single_copy() {
    agrees_with_ob1(&[("TAGWIRE_SINGLE_COPY", "off")]);
}

#[test]
fn tagwire_agrees_with_a_small_unexpected_limit() {
    agrees_with_ob1(&[("TAGWIRE_UNEXPECTED_LIMIT", "64K")]);
}

#[test]
fn tagwire_agrees_with_no_room_for_unexpected_payload() {
    agrees_with_ob1(&[("TAGWIRE_UNEXPECTED_LIMIT", "0")]);
}
