//! Seeded random programs, and the check that tagwire gives the same transcripts as the MPI's own
//! transport.

use std::sync::OnceLock;

use tagwire_mpi_tests::{
    Finished, Job, Layer, Mpi, Traffic, parameter,
    plan::{self, Features, Outline, Round},
};

pub const DEFAULT_ROUNDS: u64 = 150;

/// What one job runs.
pub struct Program {
    /// `None` for [`Mpi::chosen`].
    pub mpi: Option<Mpi>,
    pub ranks: usize,
    pub seed: u64,
    /// How many seeds, from that one on.
    pub seeds: u64,
    /// The rounds of each, unless `MPI_TEST_ROUNDS` says otherwise.
    pub length: u64,
    pub features: Features,
    /// Each rank's transcript on the MPI's own transport.
    pub reference: OnceLock<Vec<String>>,
}

pub static PROGRAMS: [Program; 3] = [
    Program::new(2, 1, Features::PORTABLE),
    Program::new(3, 2, Features::PORTABLE),
    Program::new(4, 3, Features::PORTABLE),
];

impl Program {
    pub const fn new(ranks: usize, seed: u64, features: Features) -> Self {
        Self::on(None, ranks, seed, features)
    }

    pub const fn on(mpi: Option<Mpi>, ranks: usize, seed: u64, features: Features) -> Self {
        Self {
            mpi,
            ranks,
            seed,
            seeds: 1,
            length: DEFAULT_ROUNDS,
            features,
            reference: OnceLock::new(),
        }
    }

    fn mpi(&self) -> Mpi {
        self.mpi.unwrap_or_else(Mpi::chosen)
    }

    fn seed(&self) -> u64 {
        self.seed + parameter("MPI_TEST_SEED", 0)
    }

    fn length(&self) -> u64 {
        parameter("MPI_TEST_ROUNDS", self.length)
    }

    /// Those with children come on top of these.
    fn rounds(&self, length: u64) -> impl Iterator<Item = Round> {
        (self.seed()..self.seed() + self.seeds)
            .flat_map(|seed| Outline::new(seed, self.ranks, self.features).lanes)
            .flat_map(move |it| {
                plan::rounds(it.seed, self.ranks, it.features).take(length as usize)
            })
    }

    pub fn run(&self, job: Job) -> (Finished, Vec<String>) {
        self.run_for(self.length(), job)
    }

    pub fn run_for(&self, length: u64, mut job: Job) -> (Finished, Vec<String>) {
        if self.features.has(Features::PT2PT) {
            job = job.mca("osc", "pt2pt");
        }
        if self.features.has(Features::SPAWN) {
            // ob1's shared memory does not reach another job's processes.
            job = job.mca("btl", "self,vader,tcp");
        }
        let program = match self.mpi().is_open_mpi() {
            true => env!("CARGO_BIN_EXE_random-program"),
            false => env!("CARGO_BIN_EXE_random-program-mpich"),
        };
        let [seed, rounds, seeds] = [self.seed(), length, self.seeds].map(|it| it.to_string());
        let (features, layer) = (self.features.to_string(), job.layer_name());
        let job = job.run(&[program, &seed, &rounds, &seeds, &features, layer]);
        let transcripts = (0..self.ranks).map(|rank| job.file(&format!("transcript.{rank}")));
        let transcripts: Vec<_> = transcripts.collect();
        let lines = (transcripts.iter().flat_map(|text| text.lines()))
            .filter(|line| line.contains(": message ") || line.contains(": receive "))
            .filter(|line| !line.contains(" merged "))
            .count();
        assert!(lines > 0, "the transcripts are empty");
        assert_eq!(
            lines,
            self.rounds(length).map(|round| round.receives.len()).sum(),
            "one per receive"
        );
        (job, transcripts)
    }

    /// A job on the MPI's own transport. Open MPI 5's corrupts some datatypes and misses some
    /// truncations, so 4.1's stands in.
    pub fn reference_job(&self) -> Job {
        let mpi = if self.mpi().is_open_mpi() { Mpi::OpenMpi4 } else { self.mpi() };
        Job::with(mpi, Layer::Own, self.ranks)
    }

    pub fn reference(&self) -> &[String] {
        self.reference.get_or_init(|| self.run(self.reference_job()).1)
    }

    /// For each rank. Barriers, signals and truncated messages come on top of this.
    fn planned_traffic(&self) -> Vec<Traffic> {
        let mut traffic = vec![Traffic::default(); self.ranks];
        for round in self.rounds(self.length()) {
            let truncating = round.receives.iter().filter(|receive| receive.truncates);
            let truncated: Vec<_> = truncating.map(|receive| receive.candidates[0]).collect();
            for (id, message) in round.messages.iter().enumerate() {
                if message.from != message.to && !truncated.contains(&id) {
                    traffic[message.from].sent += 1;
                    traffic[message.from].sent_bytes += message.size as u64;
                    traffic[message.to].received += 1;
                    traffic[message.to].received_bytes += message.size as u64;
                }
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
        self.agrees(adapt(Job::with(self.mpi(), Layer::Tagwire, self.ranks).settings(settings)))
    }

    /// Runs it in this job, and checks that tagwire carried its messages, and to the same effect.
    pub fn agrees(&self, job: Job) -> Finished {
        let reference = self.reference();
        let (job, transcripts) = self.run(job);
        let planned = self.planned_traffic();
        for (rank, (ours, theirs)) in transcripts.iter().zip(reference).enumerate() {
            let difference = ours.lines().zip(theirs.lines()).find(|(a, b)| a != b);
            assert!(ours == theirs, "rank {rank}: the transcripts differ: {difference:?}");
            job.traffic(rank).assert_at_least(planned[rank]);
        }
        // A setting that tagwire does not know would leave the defaults under test.
        assert!(!job.log.contains("tagwire: warning"), "{}", job.log);
        job
    }
}
