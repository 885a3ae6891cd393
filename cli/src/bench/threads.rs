//! The loops in which threads share an endpoint, each with a tag of its own.

use std::sync::Barrier;
use std::{process, thread};

use tagwire::ManyThreads;

use super::Rounds;
use super::laps::{Histogram, Laps};
use super::link::Link;
use super::pairs::WINDOW;
use crate::Result;

type Team<'a> = super::team::Team<'a, ManyThreads>;

/// One-way time in seconds, from the leader's one thread to each of its partner's in turn.
pub fn latency(
    team: &Team,
    threads: u32,
    size: usize,
    rounds: Rounds,
    validate: bool,
) -> Result<[f64; 3]> {
    let links = |thread| -> Result<_> {
        let outgoing = Link::outgoing(team, size, 1, validate)?.of_thread(thread);
        Ok((outgoing, Link::incoming(team, size, 1, validate)?.of_thread(thread)))
    };
    if !team.leads() {
        on_threads(team, threads, |thread| {
            let (mut outgoing, mut incoming) = links(thread)?;
            let mine = |count| (thread..count).step_by(threads as usize);
            mine(rounds.warm_up)
                .chain(mine(rounds.timed))
                .try_for_each(|_| incoming.receive().and_then(|()| outgoing.send()))
        });
        return Ok(team.merge(Histogram::default())?.beside(0.0).0);
    }
    let mut links = (0..threads).map(links).collect::<Result<Vec<_>>>()?;
    let mut play = |count| -> Result<_> {
        let mut laps = Laps::start();
        for round in 0..count {
            let (outgoing, incoming) = &mut links[(round % threads) as usize];
            outgoing.send()?;
            laps.lap();
            incoming.receive()?;
        }
        Ok(laps.finish())
    };
    play(rounds.warm_up)?;
    let (start, end, histogram) = play(rounds.timed)?;
    let mean = (end - start).as_secs_f64() / f64::from(rounds.timed);
    Ok(team.merge(histogram)?.beside(mean).divided_by(2.0).0)
}

/// Messages per second from all the leaders' threads, each running the loop of `pairs::rate`.
/// The percentiles are of one thread.
pub fn rate(
    team: &Team,
    threads: u32,
    size: usize,
    rounds: Rounds,
    validate: bool,
) -> Result<[f64; 3]> {
    let together = Barrier::new(threads as usize);
    let spans = on_threads(team, threads, |thread| {
        let (out, back) = (Link::outgoing, Link::incoming);
        let (data, ack) = match team.leads() {
            true => (out(team, size, WINDOW, validate)?, back(team, 4, 1, validate)?),
            false => (back(team, size, WINDOW, validate)?, out(team, 4, 1, validate)?),
        };
        let (mut data, mut ack) = (data.of_thread(thread), ack.of_thread(thread));
        let mut step = |_| match team.leads() {
            true => data.send_window().and_then(|()| ack.receive()),
            false => data.receive_window(|| Ok(())).and_then(|()| ack.send()),
        };
        (0..rounds.warm_up).try_for_each(&mut step)?;
        if together.wait().is_leader() {
            team.barrier()?;
        }
        together.wait();
        let mut laps = Laps::start();
        (0..rounds.timed).try_for_each(|round| step(round).map(|()| laps.lap()))?;
        Ok(laps.finish())
    });
    let mut histogram = Histogram::default();
    spans.iter().filter(|_| team.leads()).for_each(|it| histogram.merge(&it.2));
    // From the first start to the last end, since threads may take turns on a core.
    let whole = spans.iter().map(|it| (it.0, it.1)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let seconds = whole.filter(|_| team.leads()).map_or(0.0, |it| (it.1 - it.0).as_secs_f64());
    let pairs = (team.size() / 2) as f64;
    let messages = pairs * f64::from(threads) * f64::from(rounds.timed) * WINDOW as f64;
    let mean = messages / (team.sum(seconds)? / pairs);
    let [_, median, slow] = team.merge(histogram)?.beside(0.0).rates(WINDOW as f64);
    Ok([mean, median, slow])
}

/// Gives each thread's result. An error ends the process: the other threads might wait for ever.
fn on_threads<R: Send>(
    team: &Team,
    threads: u32,
    work: impl Fn(u32) -> Result<R> + Sync,
) -> Vec<R> {
    let fail = |error: &dyn std::fmt::Display| -> ! {
        crate::complain(format_args!("rank {}: {error}", team.rank()));
        process::exit(1)
    };
    let work = |thread| work(thread).unwrap_or_else(|error| fail(&error));
    thread::scope(|scope| {
        let start = |thread| {
            let started = thread::Builder::new().spawn_scoped(scope, move || work(thread));
            started.unwrap_or_else(|error| fail(&format!("no thread ({error}); lower --threads")))
        };
        let running: Vec<_> = (0..threads).map(start).collect();
        running.into_iter().map(|it| it.join().unwrap_or_else(|_| fail(&"a panic"))).collect()
    })
}
