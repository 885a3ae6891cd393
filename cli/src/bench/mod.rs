//! `tagwire bench`: measurements by the method of the OSU micro-benchmarks.
//!
//! Every rank runs the loop in `measure`, and rank 0 prints. Without a launcher, the command
//! starts a job whose ranks run the same command line.

mod link;
mod matching;
mod options;
mod overlap;
mod pairs;
mod payload;
mod report;
mod sizes;
mod team;
mod threads;

use std::mem::ManuallyDrop;
use std::process::ExitCode;

use tagwire::raw::Pmi;
use tagwire::{Job, ManyThreads, Settings};

pub use self::options::Args;
use self::options::{Benchmark, Rounds};
use self::report::Report;
use self::team::Team;
use crate::plot::Plot;
use crate::{Result, run};

pub fn main(args: &Args) -> Result<ExitCode> {
    let sizes = args.sizes()?;
    if !Pmi::is_offered() {
        return launch(args);
    }
    match args.benchmark.threads() {
        None => take_part(args, &sizes, Job::join()?, single_row),
        Some(_) => take_part(args, &sizes, Job::join()?.into_shared(), shared_row),
    }
}

/// Measures one size, and gives the figures that the report's columns are made from.
type Row<T> = fn(&Args, &Team<T>, usize, Rounds) -> Result<Vec<f64>>;

fn single_row(args: &Args, team: &Team, size: usize, rounds: Rounds) -> Result<Vec<f64>> {
    let figure = match args.benchmark {
        Benchmark::Latency | Benchmark::MultiLat | Benchmark::LatencyMt { .. } => {
            pairs::latency(team, size, rounds, args.validate)
        }
        Benchmark::Bw | Benchmark::MbwMr { .. } => pairs::rate(team, size, rounds, args.validate),
        Benchmark::Bibw => pairs::two_way_rate(team, size, rounds, args.validate),
        Benchmark::Overlap => return overlap::measure(team, size, rounds, args.validate),
        Benchmark::Matching(options) => matching::time(team, options, size, rounds, args.validate),
    };
    Ok(vec![figure?])
}

fn shared_row(
    args: &Args,
    team: &Team<ManyThreads>,
    size: usize,
    rounds: Rounds,
) -> Result<Vec<f64>> {
    let measure = match args.benchmark {
        Benchmark::LatencyMt { .. } => threads::latency,
        _ => threads::rate,
    };
    Ok(vec![measure(team, args.benchmark.threads().unwrap_or(1), size, rounds, args.validate)?])
}

fn take_part<T>(args: &Args, sizes: &[usize], job: Job<T>, row: Row<T>) -> Result<ExitCode> {
    // After an error the job stays open, or the partner could fail first and hide the cause.
    let job = ManuallyDrop::new(job);
    run::check_launched(args.ranks, job.size())?;
    args.benchmark.check_ranks(job.size())?;
    measure(args, sizes, &Team::new(&job, args.alloc), row)
        .map_err(|error| format!("rank {}: {error}", job.rank()))?;
    ManuallyDrop::into_inner(job).close()?;
    Ok(ExitCode::SUCCESS)
}

fn launch(args: &Args) -> Result<ExitCode> {
    let ranks = args.ranks.unwrap_or(2);
    args.benchmark.check_ranks(ranks)?;
    // A bad setting is reported once here, and not by every rank.
    Settings::from_env()?;
    run::again_as_job(ranks)
}

fn measure<T>(args: &Args, sizes: &[usize], team: &Team<T>, row: Row<T>) -> Result<()> {
    let plot = args.plot.as_deref().filter(|_| team.is_root()).map(Plot::create).transpose()?;
    let mut report = Report::new(args, team.size());
    let mut has_reader = !team.is_root() || crate::print(&report.header())?;
    for &size in sizes {
        if !team.agree(has_reader || plot.is_some())? {
            return Ok(());
        }
        let rounds = args.benchmark.rounds(size, args.iterations);
        let figures = row(args, team, size, rounds)?;
        if team.is_root() {
            has_reader = crate::print(&report.row(size, rounds.timed, &figures))?;
        }
    }
    if team.is_root() {
        crate::print(&report.footer())?;
    }
    plot.map_or(Ok(()), |plot| plot.draw(&report.title(), &report.charts()))
}
