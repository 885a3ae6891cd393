//! Seeded random programs, and the check that tagwire gives the same transcripts as ob1.

use std::sync::OnceLock;

use tagwire_mpi_tests::{
    Finished, Job, Layer, Traffic, parameter,
    plan::{self, Round},
};

pub const DEFAULT_ROUNDS: u64 = 150;

pub struct Program {
    pub ranks: usize,
    pub seed: u64,
    /// Each rank's transcript on ob1.
    pub reference: OnceLock<Vec<String>>,
}

pub static PROGRAMS: [Program; 3] = [Program::new(2, 1), Program::new(3, 2), Program::new(4, 3)];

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

    fn rounds(&self, length: u64) -> impl Iterator<Item = Round> {
        plan::rounds(self.seed(), self.ranks).take(length as usize)
    }

    pub fn run(&self, job: Job) -> (Finished, Vec<String>) {
        self.run_for(length(), job)
    }

    pub fn run_for(&self, length: u64, job: Job) -> (Finished, Vec<String>) {
        let program = env!("CARGO_BIN_EXE_random-program");
        let job = job.run(&[program, &self.seed().to_string(), &length.to_string()]);
        let transcripts = (0..self.ranks).map(|rank| job.file(&format!("transcript.{rank}")));
        let transcripts: Vec<_> = transcripts.collect();
        let lines: usize = transcripts.iter().map(|text| text.lines().count()).sum();
        assert!(lines > 0, "the transcripts are empty");
        assert_eq!(
            lines,
            self.rounds(length).map(|round| round.receives.len()).sum(),
            "one per receive"
        );
        (job, transcripts)
    }

    pub fn reference(&self) -> &[String] {
        self.reference.get_or_init(|| self.run(Job::new(Layer::Ob1, self.ranks)).1)
    }

    /// Barriers and signals come on top of this.
    fn planned_traffic(&self, rank: usize) -> Traffic {
        let mut traffic = Traffic::default();
        for message in self.rounds(length()).flat_map(|round| round.messages) {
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

    /// Runs it on tagwire with these settings, in a job that `adapt` may change further.
    pub fn agrees_with_ob1(
        &self,
        settings: &[(&'static str, &'static str)],
        adapt: fn(Job) -> Job,
    ) -> Finished {
        let reference = self.reference();
        let (job, transcripts) =
            self.run(adapt(Job::new(Layer::Tagwire, self.ranks).settings(settings)));
        for (rank, (ours, theirs)) in transcripts.iter().zip(reference).enumerate() {
            let difference = ours.lines().zip(theirs.lines()).find(|(a, b)| a != b);
            assert!(ours == theirs, "rank {rank}: tagwire and ob1 differ: {difference:?}");
            job.traffic(rank).assert_at_least(self.planned_traffic(rank));
        }
        // A setting that tagwire does not know would leave the defaults under test.
        assert!(!job.log.contains("tagwire: warning"), "{}", job.log);
        job
    }
}
