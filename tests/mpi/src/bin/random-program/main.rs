//! `random-program SEED ROUNDS [SEEDS FEATURES LAYER]`: one rank of seeded random MPI programs,
//! one for each of `SEEDS` seeds from `SEED` on. `LAYER` is the name of what matches
//! messages: `tagwire`, `ob1` or `cm` in Open MPI, or else `mpich` or `intel`.
//!
//! It aborts the job when a result breaks MPI's rules. Otherwise it writes all that does not depend
//! on timing to `transcript.RANK`, and the kinds of thing that it has done to `notes.RANK`.

mod access;
mod buffer;
mod calls;
mod communicator;
mod completion;
mod datatype;
mod ffi;
mod lane;
mod library;
mod passing;
mod pauses;
mod persistent;
mod round;
mod spawn;
mod threads;
mod verify;
mod window;

use std::{cell::RefCell, env, fs, ops::Range, panic, process};

use tagwire_mpi_tests::plan::{Features, MAX_LANES, Outline};

use crate::communicator::Comm;

const USAGE: &str = "usage: random-program SEED ROUNDS [SEEDS FEATURES LAYER]";

thread_local! {
    /// The round that this thread is in, for a panic's message.
    static PLACE: RefCell<String> = const { RefCell::new(String::new()) };
}

fn main() {
    // Unwinding would wait in MPI_Finalize for ranks that are waiting for this one.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{}: {panic}", PLACE.take());
        process::exit(1);
    }));
    let mut words: Vec<_> = env::args().skip(1).collect();
    if words.len() == 2 {
        words.extend(["1", "none", "tagwire"].map(String::from));
    }
    let [first, length, seeds, features, layer] = &words[..] else { panic!("{USAGE}") };
    let [first, length, seeds] = [first, length, seeds].map(|it| it.parse::<u64>().expect(USAGE));
    let features: Features = features.parse().expect(USAGE);
    library::LAYER.get_or_init(|| layer.clone());

    let has_threads = features.has(Features::THREADS);
    library::initialize(has_threads);
    datatype::check_predefined();
    if has_threads && threads::can_watch() {
        threads::watch_progress();
    }
    if let Some(parents) = spawn::parents() {
        let plan = Outline::new(first, parents.remote_size(), features).spawn;
        return spawn::as_child(first, parents, plan.expect("a plan"), library::finalize);
    }
    run_all(first..first + seeds, length, features);
    library::finalize();
}

fn run_all(seeds: Range<u64>, length: u64, features: Features) {
    let lanes = if features.has(Features::THREADS) { MAX_LANES } else { 1 };
    let sides: Vec<_> = (0..lanes).map(|_| Comm::world().sides()).collect();
    let world = Comm::world().dup();
    let transcript: String = seeds.map(|it| run(&world, &sides, it, length, features)).collect();
    for (name, text) in [("transcript", transcript), ("notes", library::notes())] {
        fs::write(format!("{name}.{}", world.rank()), text).expect("a writable working folder");
    }
}

/// Gives this rank's transcript.
fn run(world: &Comm, sides: &[Vec<Comm>], seed: u64, length: u64, features: Features) -> String {
    // The last such line of a job that crashes or hangs names the seed.
    if world.rank() == 0 {
        eprintln!("starting seed {seed}");
    }
    world.barrier();
    let outline = Outline::new(seed, world.size(), features);
    let mut transcript = lane::run(&format!("seed {seed}"), world, sides, &outline.lanes, length);
    PLACE.set(format!("seed {seed} after its rounds, rank {}", world.rank()));
    if let Some(plan) = outline.blocked {
        let waiting =
            threads::can_watch().then(|| threads::free_under_a_waiting_thread(world, plan));
        let sharing = threads::share_a_communicator(world, seed);
        transcript += &format!("seed {seed} threads: {sharing} {}\n", waiting.unwrap_or_default());
    }
    if let Some(plan) = outline.spawn {
        transcript += &spawn::as_parent(seed, world, plan);
    }
    world.barrier();
    transcript
}
