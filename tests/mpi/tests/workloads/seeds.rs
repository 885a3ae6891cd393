//! Many short random programs, with every feature. A seed's number fixes its job's ranks and
//! features, so that it can be run again alone.

use std::{collections::HashSet, panic};

use tagwire_mpi_tests::{
    Finished, Mpi, parameter,
    plan::{Completion, ELEMENTS, Features},
};

use crate::programs::Program;

const SEEDS_PER_JOB: u64 = 40;
const ROUNDS: u64 = 3;
const DEFAULT_OSC: Features = Features::PORTABLE.without(Features::PT2PT);
/// Jobs take these in turn.
const KINDS: [Features; 5] = [
    Features::PORTABLE,
    DEFAULT_OSC,
    DEFAULT_OSC.with(Features::THREADS),
    Features::PORTABLE.with(Features::SPAWN),
    DEFAULT_OSC.with(Features::THREADS).with(Features::SPAWN),
];

/// The jobs for `count` seeds from `MPI_TEST_SEED` on, each with its first seed.
fn programs(count: u64) -> impl Iterator<Item = (u64, Program)> {
    let first = parameter("MPI_TEST_SEED", 0);
    (first / SEEDS_PER_JOB..(first + count).div_ceil(SEEDS_PER_JOB)).map(move |job| {
        let start = first.max(job * SEEDS_PER_JOB);
        let seeds = (first + count).min((job + 1) * SEEDS_PER_JOB) - start;
        let (ranks, features) = (2 + job as usize % 3, KINDS[job as usize % KINDS.len()]);
        (start, Program { seeds, length: ROUNDS, ..Program::new(ranks, start - first, features) })
    })
}

/// Runs every job on both layers, and gives tagwire's runs. If any fails, it says how to repeat it.
fn agree_with_ob1(count: u64, mut with_each: impl FnMut(&Program, Finished)) {
    let mut advice = Vec::new();
    for (start, program) in programs(count) {
        let Program { ranks, seeds, features, .. } = program;
        println!("seeds {start} to {} on {ranks} ranks, with {features}", start + seeds - 1);
        match panic::catch_unwind(|| program.agrees_with_ob1(&[], |job| job)) {
            Ok(job) => with_each(&program, job),
            Err(panic) => {
                let layer = if program.reference.get().is_some() { "tagwire" } else { "ob1" };
                let seed = panic.downcast_ref::<String>().and_then(|it| last_seed_in(it));
                let seed = seed.unwrap_or(start);
                advice.push(format!(
                    "seed {seed} failed on {layer}. To repeat it alone, or with the rest of its job:\n  \
                     make mpi-seeds MPI_TEST_SEED={seed} MPI_TEST_SEEDS=1\n  \
                     make mpi-seeds MPI_TEST_SEED={start} MPI_TEST_SEEDS={seeds}"
                ));
            }
        }
    }
    assert!(advice.is_empty(), "{}", advice.join("\n"));
}

/// A job's log announces each seed, and each line of a transcript names its own.
fn last_seed_in(message: &str) -> Option<u64> {
    let number = |rest: &str| rest.split_whitespace().next()?.parse().ok();
    message.split("seed ").skip(1).filter_map(number).last()
}

#[test]
#[ignore = "takes minutes; `make mpi-seeds` runs it"]
fn many_seeds_agree_with_ob1() {
    let count = parameter("MPI_TEST_SEEDS", 2000);
    agree_with_ob1(count, |_, _| {});
    println!("{count} seeds agree with ob1");
}

/// The ranks note what they do as they do it, so this is about the runs and not their plans.
#[test]
fn a_job_of_each_kind_agrees_with_ob1_and_together_they_exercise_every_feature() {
    let mut done = HashSet::new();
    agree_with_ob1(SEEDS_PER_JOB * KINDS.len() as u64, |program, job| {
        let osc = if program.features.has(Features::PT2PT) { "pt2pt" } else { "default" };
        for notes in (0..program.ranks).map(|rank| job.file(&format!("notes.{rank}"))) {
            done.extend(notes.lines().flat_map(|it| [it.to_string(), format!("{osc}: {it}")]));
        }
    });
    // The table of datatypes is that of Debian's 4.1.
    let lacking = done.iter().find(|note| note.starts_with("no MPI_"));
    assert!(lacking.is_none() || Mpi::chosen() == Mpi::OpenMpi5, "{lacking:?}");
    let mut missing = everything();
    missing.retain(|note| !done.contains(note));
    assert!(missing.is_empty(), "no rank noted any of {missing:#?}");
}

/// Each way to join one of each list's words.
fn joined(lists: &[&[&str]]) -> Vec<String> {
    lists.iter().fold(vec![String::new()], |starts, words| {
        starts.iter().flat_map(|start| words.iter().map(move |it| format!("{start}{it}"))).collect()
    })
}

fn everything() -> Vec<String> {
    let origins = ["Dup", "Idup", "Split", "Create", "CreateGroup", "Inter", "Merge"];
    let completions = Completion::ALL.map(|call| format!("{call:?}"));
    let completions = completions.each_ref().map(String::as_str);
    let elements = ELEMENTS.each_ref().map(|element| element.name);
    let osc = ["pt2pt: ", "default: "];
    let accesses = ["Put", "Get", "Accumulate", "GetAccumulate"];
    let atomics = ["FetchAndOp", "CompareAndSwap(true)", "CompareAndSwap(false)"];
    let epochs = ["Fence", "Pscw", "Lock", "LockAll"];
    let singles = [
        "communicator made after a free",
        "large leftover",
        "truncation in a blocking receive",
        "truncation beside a pending receive",
        "MPI_ERR_PENDING",
        "restarted receive",
        "MPI_Request_get_status",
        "MPI_Ibarrier",
        "cancel that lost to its message",
        "threads share a communicator",
    ];
    let kinds: [&[&[&str]]; 17] = [
        &[&singles],
        &[&["communicator by "], &origins],
        &[&["communicator freed under "], &["Direct", "Probe", "MatchedProbe"]],
        &[&["leftover "], &["Arrived", "InFlight", "Unsent"]],
        &[&["receive", "matched message"], &[" outlives its communicator"]],
        &[&["small", "large"], &[" truncation"]],
        &[&["", "persistent "], &["truncation in "], &completions],
        &[&["restarted "], &["Standard", "Synchronous", "Buffered", "Ready"], &[" send"]],
        &[&["MPI_Request_free of a "], &["send", "receive"]],
        &[&["Immediate", "Persistent"], &[" receive started again after a cancel"]],
        &[&["cancel of a "], &["matched", "complete"], &[" receive"]],
        &[&["small ", "large "], &elements, &[" alone", " in a derived type"]],
        &[&osc, &["MPI_Win_create", "MPI_Win_allocate"]],
        &[&osc, &accesses, &[" under "], &epochs],
        &[&osc, &atomics, &[" under "], &epochs],
        &[&osc, &accesses, &[" by request under "], &epochs[2..]],
        &[&["children "], &["disconnect", "finalize early"]],
    ];
    kinds.into_iter().flat_map(joined).collect()
}
