//! What a seed's program does besides its main rounds: threads, and children.

use fastrand::Rng;

use super::{Features, Lookup, pick};

/// The most threads that run rounds.
pub const MAX_LANES: usize = 3;
/// Starting processes takes as long as many seeds do.
const SEEDS_PER_SPAWN: u64 = 10;

/// A series of rounds on communicators of its own.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    /// Seeds its rounds.
    pub seed: u64,
    /// What they use.
    pub features: Features,
}

/// A thread waits for a message on a communicator that another thread frees.
#[derive(Clone, Copy, Debug)]
pub struct Blocked {
    /// The sender.
    pub from: usize,
    /// The rank with the two threads.
    pub to: usize,
    /// The call that waits: `MPI_Recv`, `MPI_Probe` or `MPI_Mprobe`.
    pub lookup: Lookup,
    /// Whether it takes any source.
    pub any_source: bool,
}

/// Children are spawned and merged with their parents, run some rounds with them, and leave.
#[derive(Clone, Copy, Debug)]
pub struct Spawn {
    /// How many.
    pub children: usize,
    /// Whether they have the low ranks after the merge.
    pub children_first: bool,
    /// Whether both sides disconnect. Otherwise the children free the intercommunicator and
    /// finalize, while the parents go on using it.
    pub disconnect: bool,
    /// The rounds of parents and children together.
    pub lane: Lane,
}

/// One seed's program.
#[derive(Clone, Debug)]
pub struct Outline {
    /// They run side by side, each on a thread.
    pub lanes: Vec<Lane>,
    /// This follows, if there are threads.
    pub blocked: Option<Blocked>,
    /// This comes last.
    pub spawn: Option<Spawn>,
}

impl Outline {
    /// The program for `seed` on `ranks` processes.
    pub fn new(seed: u64, ranks: usize, features: Features) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        // Open MPI's default windows do not reach another job, nor may two be made at once.
        let further = |rng: &mut Rng, features: Features| Lane {
            seed: rng.u64(..),
            features: features.without(Features::WINDOWS),
        };
        let mut lanes = vec![Lane { seed, features }];
        let blocked = features.has(Features::THREADS).then(|| {
            lanes.extend((1..rng.usize(2..=MAX_LANES)).map(|_| further(rng, features)));
            let from = rng.usize(..ranks);
            Blocked {
                from,
                to: (from + rng.usize(1..ranks)) % ranks,
                lookup: pick(rng, &[Lookup::Direct, Lookup::Probe, Lookup::MatchedProbe]),
                any_source: rng.bool(),
            }
        });
        let spawns = features.has(Features::SPAWN) && seed.is_multiple_of(SEEDS_PER_SPAWN);
        let spawn = spawns.then(|| Spawn {
            children: rng.usize(1..=2),
            children_first: rng.bool(),
            disconnect: seed / SEEDS_PER_SPAWN % 2 == 1,
            lane: further(rng, features.without(Features::INTER)),
        });
        Self { lanes, blocked, spawn }
    }
}
