//! Runs one rank of a job of real processes. At the end, rank 0 gathers the figures.

use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tagwire::Settings;
use tagwire::raw::{self, Engine, PeerId, Pmi, Receive, Source, Target};

use super::heap;
use super::plan::Plan;
use super::rank::{Rank, STEP_BITS, World};
use super::report::Report;
use super::tally::Tally;
use crate::Result;

/// A rank that completes nothing for this long has stalled.
const PATIENCE: Duration = Duration::from_secs(120);
/// The match bits of the messages that end the job.
const CLOSING_BITS: u64 = STEP_BITS + 1;

/// Gives the report at rank 0. Each rank prints its own complaints.
pub fn run(
    mut pmi: Pmi,
    (plan, seed): (Plan, u64),
    settings: &Settings,
    bar: &ProgressBar,
) -> Result<Option<Report>> {
    let (me, engine) = (pmi.rank() as u32, Engine::open(settings)?);
    pmi.publish("address", Some(engine.address()))?;
    let addresses = (0..pmi.size()).map(|rank| Ok(pmi.fetch("address", rank)?));
    let world = World { addresses: addresses.collect::<Result<_>>()?, plan };
    let mut report = Report::new(&world.plan, seed, settings);
    if me == 0 {
        let settings = settings.clone().set("report", "off")?;
        let open = || Ok(Engine::open(&settings)?);
        report.bytes_per_peer = heap::per_idle_peer(open, &world.addresses)?;
    }
    // After an error the engine stays open, or its peers could fail first and hide the cause.
    let mut rank = ManuallyDrop::new(Rank::new(engine, me, Box::new(drop)));
    let started = Instant::now();
    // A send finishes before it has arrived, so the counts are whole only once all have received.
    let outcome = exchange(&mut rank, &world, bar)
        .and_then(|()| gather(&mut rank.engine, me, &world, &mut [], |_| ()));
    rank.conclude(&world);
    rank.complaints.iter().for_each(crate::complain);
    report.tally = rank.tally;
    outcome
        .and_then(|()| sum(&mut rank.engine, me, &world, &mut report.tally))
        .map_err(|error| format!("rank {me}: {error}"))?;
    report.elapsed = started.elapsed();
    let mut engine = ManuallyDrop::into_inner(rank).engine;
    while let ControlFlow::Continue(worked) = engine.close_step() {
        yield_unless(worked);
    }
    pmi.finalize()?;
    Ok((me == 0).then_some(report))
}

/// There are often more ranks than cores.
fn yield_unless(worked: bool) {
    if !worked {
        std::thread::yield_now();
    }
}

fn exchange(rank: &mut Rank, world: &World, bar: &ProgressBar) -> Result<()> {
    let mut since = Instant::now();
    bar.set_length(world.plan.steps().into());
    while rank.steps_done() < world.plan.steps() {
        let had = (rank.steps_done(), rank.tally.messages);
        yield_unless(rank.turn(world)?);
        if (rank.steps_done(), rank.tally.messages) != had {
            since = Instant::now();
            bar.set_position(rank.steps_done().into());
        } else if since.elapsed() > PATIENCE {
            let wait = rank.waiting_for().unwrap_or_default();
            return Err(format!("stalled: nothing completed in {PATIENCE:?}; {wait}").into());
        }
    }
    Ok(())
}

/// Adds every tally to rank 0's.
fn sum(engine: &mut Engine, me: u32, world: &World, tally: &mut Tally) -> Result<()> {
    let mut words: Vec<u64> = tally.fields().map(|(_, value)| *value).collect();
    gather(engine, me, world, &mut words, |words| {
        let mut theirs = Tally::default();
        theirs.fields().zip(words).for_each(|((_, field), &word)| *field = word);
        tally.merge(&theirs);
    })
}

/// Has rank 0 `take` each other rank's words. No rank returns before all have called it.
fn gather(
    engine: &mut Engine,
    me: u32,
    world: &World,
    words: &mut [u64],
    mut take: impl FnMut(&[u64]),
) -> Result<()> {
    if me != 0 {
        let root = engine.add_peer(&world.addresses[0])?;
        send(engine, root, words)?;
        return receive(engine, root, &mut []);
    }
    let peers = world.addresses[1..].iter().map(|address| engine.add_peer(address));
    let peers = peers.collect::<tagwire::Result<Vec<_>>>()?;
    for &peer in &peers {
        receive(engine, peer, words)?;
        take(words);
    }
    peers.into_iter().try_for_each(|peer| send(engine, peer, &[]))
}

fn send(engine: &mut Engine, peer: PeerId, words: &[u64]) -> Result<()> {
    // SAFETY: this returns only when the send was refused or has completed.
    let source = unsafe { Source::new(words.as_ptr().cast(), size_of_val(words), None) };
    let send = raw::Send {
        source,
        bits: CLOSING_BITS,
        token: 0,
        peer,
        word: 0,
        synchronous: false,
        awaited: false,
    };
    let ended = engine.start_send(send)?;
    wait(engine, ended)
}

fn receive(engine: &mut Engine, peer: PeerId, words: &mut [u64]) -> Result<()> {
    // SAFETY: this returns only when the receive was refused or has completed.
    let target = unsafe { Target::new(words.as_mut_ptr().cast(), size_of_val(words), None) };
    let pattern = raw::Pattern { source: Some(peer.0), bits: CLOSING_BITS, ignore: 0 };
    engine.recv(pattern, Receive { target, token: 0 })?;
    wait(engine, None)
}

/// Needs no limit: a rank that stalls in the plan ends the job.
fn wait(engine: &mut Engine, mut ended: Option<raw::Completion>) -> Result<()> {
    loop {
        if let Some(completion) = ended {
            return Ok(engine.result(&completion, completion.len).map(drop)?);
        }
        yield_unless(engine.progress());
        ended = engine.pop_completion();
    }
}
