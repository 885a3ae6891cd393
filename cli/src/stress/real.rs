//! Runs one rank of a job of real processes. At the end, rank 0 gathers the figures.
//!
//! A run of a given duration is a row of short plans, so nothing grows with its length. After each,
//! the ranks meet, and rank 0 says by its clock what comes next.

use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tagwire::Settings;
use tagwire::raw::{self, Engine, PeerId, Pmi, Receive, Source, Target};

use super::by_host::{self, ByHost};
use super::rank::{Rank, STEP_BITS, World};
use super::report::Report;
use super::tally::Tally;
use super::{Args, heap, interruption, show};
use crate::{Result, hosts};

/// A rank that completes nothing for this long has stalled.
const PATIENCE: Duration = Duration::from_secs(120);
/// The match bits of the messages between plans.
const CLOSING_BITS: u64 = STEP_BITS + 1;
/// When a long run first says how it stands. The time doubles, up to the second.
const NEWS_AFTER: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));
/// What rank 0 says after a plan.
const GO_ON: u64 = 0;
const COUNT: u64 = 1;
const STOP: u64 = 2;

/// Prints and gives the report at rank 0. Each rank prints its own complaints.
pub fn run(
    mut pmi: Pmi,
    args: &Args,
    settings: &Settings,
    bar: &ProgressBar,
) -> Result<Option<Report>> {
    let (me, engine, host) = (pmi.rank() as u32, Engine::open(settings)?, hosts::identity());
    pmi.put("host", host.as_bytes())?;
    pmi.publish("address", Some(engine.address()))?;
    let addresses = (0..pmi.size()).map(|rank| Ok(pmi.fetch("address", rank)?));
    let addresses: Vec<_> = addresses.collect::<Result<_>>()?;
    let mut world = World { plan: args.plan(addresses.len() as u32), addresses };
    let mut report = Report::new(&world.plan, args.seed, settings);
    if me == 0 {
        let settings = settings.clone().set("report", "off")?;
        let open = || Ok(Engine::open(&settings)?);
        report.bytes_per_peer = heap::per_idle_peer(open, &world.addresses)?;
        let identities =
            (0..pmi.size()).map(|rank| Ok(String::from_utf8(pmi.fetch("host", rank)?)?));
        report.by_host = Some(ByHost::new(hosts::group(&identities.collect::<Result<Vec<_>>>()?)));
    }
    if args.duration.is_some() {
        interruption::catch()?;
    }
    // After an error the engine stays open, or its peers could fail first and hide the cause.
    let mut rank = ManuallyDrop::new(Rank::new(engine, me, Box::new(drop)));
    let (duration, tcp_at_start) = (args.duration, by_host::tcp_retries());
    let mut run = Run { rank: &mut rank, me, duration, tcp_at_start, complained: 0 };
    let outcome = run.follow_plans(&mut world, &mut report, bar);
    run.complain();
    let host = host.lines().next().unwrap_or_default();
    outcome.map_err(|error| format!("rank {me} on {host}: {error}"))?;
    // Before the close: a launcher that is ending the job no longer answers.
    if me == 0 {
        bar.finish_and_clear();
        show(args, &report)?;
    }
    let mut engine = ManuallyDrop::into_inner(rank).engine;
    while let ControlFlow::Continue(worked) = engine.close_step() {
        yield_unless(worked);
    }
    pmi.finalize()?;
    Ok((me == 0).then_some(report))
}

struct Run<'a> {
    rank: &'a mut Rank,
    me: u32,
    duration: Option<Duration>,
    tcp_at_start: Option<u64>,
    /// How many of the rank's complaints have been printed.
    complained: usize,
}

impl Run<'_> {
    fn follow_plans(
        &mut self,
        world: &mut World,
        report: &mut Report,
        bar: &ProgressBar,
    ) -> Result<()> {
        let (started, mut news_at, hidden) = (Instant::now(), NEWS_AFTER.0, ProgressBar::hidden());
        let duration = self.duration.unwrap_or_default();
        bar.set_length(duration.as_millis() as u64);
        loop {
            exchange(self.rank, world, if self.duration.is_some() { &hidden } else { bar })?;
            self.complain();
            // A send finishes before it has arrived, so the counts are whole only once all have received.
            let next = self.meet(
                world,
                &mut [],
                |_, _| (),
                || match started.elapsed() {
                    time if time >= duration || interruption::has_come() => STOP,
                    time if time >= news_at => COUNT,
                    _ => GO_ON,
                },
            )?;
            report.elapsed = started.elapsed();
            bar.set_position(report.elapsed.as_millis() as u64);
            if next != GO_ON {
                self.count(world, report)?;
            }
            match (next, &report.by_host) {
                (STOP, _) => return Ok(()),
                (COUNT, Some(by_host)) => {
                    let Tally { messages, errors, .. } = report.tally;
                    let (minutes, losses) = (report.elapsed.as_secs() / 60, by_host.summary());
                    let news = format!(
                        "after {minutes} min: {messages} messages, {errors} errors, {losses}"
                    );
                    bar.suspend(|| crate::complain(news));
                    news_at = report.elapsed + report.elapsed.min(NEWS_AFTER.1);
                }
                _ => {}
            }
            report.rounds += u64::from(world.plan.rounds);
            world.plan.advance();
            self.rank.rewind();
        }
    }

    fn complain(&mut self) {
        self.rank.complaints[self.complained..].iter().for_each(crate::complain);
        self.complained = self.rank.complaints.len();
    }

    /// Gives rank 0's report the figures of all ranks.
    fn count(&mut self, world: &World, report: &mut Report) -> Result<()> {
        self.rank.conclude(world);
        let counts = by_host::counts(&self.rank.engine, &self.rank.tally, self.tcp_at_start);
        let mut words = Vec::from(counts);
        words.extend(self.rank.tally.fields().map(|(_, value)| *value));
        report.tally = Tally::default();
        report.by_host.iter_mut().for_each(ByHost::clear);
        let take = |rank, words: &[u64]| {
            let ((counts, words), mut theirs) = (words.split_at(counts.len()), Tally::default());
            theirs.fields().zip(words).for_each(|((_, field), &word)| *field = word);
            report.tally.merge(&theirs);
            report.by_host.iter_mut().for_each(|it| it.add(rank, counts));
        };
        self.meet(world, &mut words, take, || GO_ON).map(drop)
    }

    /// Has rank 0 `take` each rank's words and then `decide`, and gives every rank that decision.
    fn meet(
        &mut self,
        world: &World,
        words: &mut [u64],
        mut take: impl FnMut(usize, &[u64]),
        decide: impl FnOnce() -> u64,
    ) -> Result<u64> {
        // A plan of many rounds may leave ranks far apart. One that stalls in it ends the job.
        let (engine, limit) = (&mut self.rank.engine, self.duration.map(|_| 5 * PATIENCE));
        if self.me != 0 {
            let (root, mut decision) = (engine.add_peer(&world.addresses[0])?, [0]);
            send(engine, root, words, limit)?;
            return receive(engine, root, &mut decision, limit).map(|()| decision[0]);
        }
        let peers = world.addresses[1..].iter().map(|address| engine.add_peer(address));
        let peers = peers.collect::<tagwire::Result<Vec<_>>>()?;
        take(0, words);
        for (rank, &peer) in (1..).zip(&peers) {
            receive(engine, peer, words, limit)
                .map_err(|error| format!("waiting for rank {rank}: {error}"))?;
            take(rank, words);
        }
        let decision = decide();
        peers.into_iter().try_for_each(|peer| send(engine, peer, &[decision], limit))?;
        Ok(decision)
    }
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

fn send(engine: &mut Engine, peer: PeerId, words: &[u64], limit: Option<Duration>) -> Result<()> {
    // SAFETY: this returns only when the send was refused or has ended, or after a shut-down.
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
    wait(engine, ended, limit)
}

fn receive(
    engine: &mut Engine,
    peer: PeerId,
    words: &mut [u64],
    limit: Option<Duration>,
) -> Result<()> {
    // SAFETY: as for a send.
    let target = unsafe { Target::new(words.as_mut_ptr().cast(), size_of_val(words), None) };
    let pattern = raw::Pattern { source: Some(peer.0), bits: CLOSING_BITS, ignore: 0 };
    engine.recv(pattern, Receive { target, token: 0 })?;
    wait(engine, None, limit)
}

fn wait(
    engine: &mut Engine,
    mut ended: Option<raw::Completion>,
    limit: Option<Duration>,
) -> Result<()> {
    let since = Instant::now();
    loop {
        if let Some(completion) = ended {
            return Ok(engine.result(&completion, completion.len).map(drop)?);
        }
        if let Some(limit) = limit.filter(|&limit| since.elapsed() > limit) {
            engine.shut_down();
            return Err(format!("stalled: the ranks have not met in {limit:?}").into());
        }
        yield_unless(engine.progress());
        ended = engine.pop_completion();
    }
}
