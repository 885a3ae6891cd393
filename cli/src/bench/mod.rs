//! `tagwire bench`: measurements by the method of the OSU micro-benchmarks.
//!
//! Every rank runs the loop in `measure`, and rank 0 prints. Without a launcher, the command
//! starts a job whose ranks run the same command line.

mod columns;
mod laps;
mod link;
mod links;
mod matching;
mod options;
mod overlap;
mod overlay;
mod pairs;
mod payload;
mod report;
mod saved;
mod sizes;
mod team;
mod threads;

use std::mem::ManuallyDrop;
use std::process::ExitCode;

use tagwire::raw::Pmi;
use tagwire::{Job, ManyThreads, Settings};

pub use self::options::Args;
use self::options::{Benchmark, Rounds, Task};
use self::report::Report;
use self::team::Team;
use crate::plot::Plot;
use crate::{Result, run};

pub fn main(args: &Args) -> Result<ExitCode> {
    let benchmark = match &args.task {
        Task::Measure(benchmark) => *benchmark,
        Task::Links => return links::main(args),
        Task::Plot { runs } => {
            let path =
                args.plot.as_deref().ok_or("give the file to draw in, as --plot FILE.svg")?;
            let runs = overlay::read(&[&runs[..], &args.overlay].concat(), None)?;
            overlay::draw(Plot::create(path)?, &Vec::from_iter(&runs))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    if args.plot.is_none() && !args.overlay.is_empty() {
        return Err("--overlay adds to a plot, so give --plot FILE.svg too".into());
    }
    let bench = Bench { args, benchmark, sizes: args.sizes(benchmark)? };
    if !Pmi::is_offered() {
        return bench.launch();
    }
    match benchmark.threads() {
        None => bench.take_part(Job::join()?, single_row),
        Some(_) => bench.take_part(Job::join()?.into_shared(), shared_row),
    }
}

struct Bench<'a> {
    args: &'a Args,
    benchmark: Benchmark,
    sizes: Vec<usize>,
}

/// Measures one size, and gives rank 0 the figures that the report's columns are made from.
type Row<T> = fn(&Bench, &Team<T>, usize, Rounds) -> Result<Vec<f64>>;

fn single_row(bench: &Bench, team: &Team, size: usize, rounds: Rounds) -> Result<Vec<f64>> {
    let validate = bench.args.validate;
    let figures = match bench.benchmark {
        Benchmark::Latency | Benchmark::MultiLat | Benchmark::LatencyMt { .. } => {
            pairs::latency(team, size, rounds, validate)
        }
        Benchmark::Bw | Benchmark::MbwMr { .. } => pairs::rate(team, size, rounds, validate),
        Benchmark::Bibw => pairs::two_way_rate(team, size, rounds, validate),
        Benchmark::Overlap => return overlap::measure(team, size, rounds, validate),
        Benchmark::Matching(options) => matching::time(team, options, size, rounds, validate),
    };
    Ok(figures?.into())
}

fn shared_row(
    bench: &Bench,
    team: &Team<ManyThreads>,
    size: usize,
    rounds: Rounds,
) -> Result<Vec<f64>> {
    let measure = match bench.benchmark {
        Benchmark::LatencyMt { .. } => threads::latency,
        _ => threads::rate,
    };
    let threads = bench.benchmark.threads().unwrap_or(1);
    Ok(measure(team, threads, size, rounds, bench.args.validate)?.into())
}

impl Bench<'_> {
    fn launch(&self) -> Result<ExitCode> {
        let ranks = self.args.ranks.unwrap_or(2);
        self.benchmark.check_ranks(ranks)?;
        // A bad setting is reported once here, and not by every rank.
        Settings::from_env_quietly()?;
        run::again_as_job(ranks)
    }

    fn take_part<T>(&self, job: Job<T>, row: Row<T>) -> Result<ExitCode> {
        // After an error the job stays open, or the partner could fail first and hide the cause.
        let job = ManuallyDrop::new(job);
        run::check_launched(self.args.ranks, job.size())?;
        self.benchmark.check_ranks(job.size())?;
        self.measure(&Team::new(&job, self.args.alloc), row)
            .map_err(|error| format!("rank {}: {error}", job.rank()))?;
        ManuallyDrop::into_inner(job).close()?;
        Ok(ExitCode::SUCCESS)
    }

    fn measure<T>(&self, team: &Team<T>, row: Row<T>) -> Result<()> {
        let Self { args, benchmark, .. } = *self;
        let mut report = Report::new(args, benchmark, &team.hosts()?);
        let mut plot = None;
        if let Some(path) = args.plot.as_deref().filter(|_| team.is_root()) {
            plot = Some((overlay::read(&args.overlay, Some(&report.run))?, Plot::create(path)?));
        }
        let mut has_reader = true;
        for &size in &self.sizes {
            if !team.agree(has_reader || plot.is_some())? {
                return Ok(());
            }
            let rounds = benchmark.rounds(size, args.iterations);
            let (figures, carriers) = (row(self, team, size, rounds)?, team.carriers()?);
            if team.is_root() {
                has_reader = crate::print(&report.row(size, rounds.timed, &figures, carriers))?;
            }
        }
        if team.is_root() {
            crate::print(&report.footer())?;
        }
        let Some((saved, plot)) = plot else { return Ok(()) };
        overlay::draw(plot, &Vec::from_iter([&report.run].into_iter().chain(&saved)))
    }
}
