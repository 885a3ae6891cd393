//! `tagwire bench`: measurements by the method of the OSU micro-benchmarks.
//!
//! Every rank runs the loop in `measure`, and rank 0 prints. Without a launcher, the command
//! starts a job whose ranks run the same command line.

mod link;
mod matching;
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

use self::report::Report;
use self::sizes::Sizes;
use self::team::Team;
use crate::{Result, run};

/// Measure latency, bandwidth, message rate, overlap or matching cost.
///
/// Starts its own ranks on this host, unless a launcher has started it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tagwire bench latency --sizes 8,4K,1M")]
pub struct Args {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// Message sizes, or queue depths for `matching`: 1,8,4K,1MiB, or 1:4M for each doubling
    /// [default: 1:4M; for `matching`, 1:64K]
    #[arg(long, global = true, value_name = "LIST")]
    sizes: Option<Sizes>,
    /// Timed iterations for each size [default: as in OSU, fewer above 8 KiB]
    #[arg(long, global = true, value_name = "N", value_parser = parse_iterations)]
    iterations: Option<u32>,
    /// How many ranks to start: 2, or any even number for `mbw-mr` and `multi-lat` [default: 2]
    #[arg(short = 'n', long, global = true, value_name = "N", value_parser = run::parse_ranks)]
    ranks: Option<usize>,
    /// Check every byte of every message; the figures then include the checking
    #[arg(long, global = true)]
    validate: bool,
    /// Take message buffers from tagwire's allocator
    #[arg(long, global = true)]
    alloc: bool,
    /// Print one JSON object instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Clone, Copy, clap::Subcommand)]
enum Benchmark {
    /// One-way latency: half of a ping-pong
    #[command(after_help = "Example:\n  tagwire bench latency --sizes 0:64K")]
    Latency,
    /// Bandwidth in one direction, 64 messages at a time
    #[command(after_help = "Example:\n  tagwire bench bw --sizes 1MiB --json")]
    Bw,
    /// Bandwidth in both directions at once, summed
    #[command(after_help = "Example:\n  tagwire bench bibw --validate")]
    Bibw,
    /// Bandwidth and message rate, summed over pairs of ranks
    #[command(after_help = "Example:\n  tagwire bench mbw-mr -n 8 --sizes 8")]
    MbwMr {
        /// Threads in each rank, on one shared endpoint [default: one, with no lock]
        #[arg(long, value_name = "N", value_parser = threads::parse)]
        threads: Option<u32>,
    },
    /// One-way latency, averaged over pairs of ranks that run at once
    #[command(after_help = "Example:\n  tagwire bench multi-lat -n 8")]
    MultiLat,
    /// One-way latency to threads that all wait on one endpoint
    #[command(after_help = "Example:\n  tagwire bench latency-mt --threads 4 --sizes 8")]
    LatencyMt {
        /// Threads that answer
        #[arg(long, value_name = "N", default_value = "2", value_parser = threads::parse)]
        threads: u32,
    },
    /// How much of a transfer hides behind its receiver's computation
    #[command(after_help = "Example:\n  TAGWIRE_PROGRESS=thread tagwire bench overlap --sizes 4M")]
    Overlap,
    /// Time per message against the depth of a matching queue
    #[command(
        after_help = "Example:\n  tagwire bench matching --queue unexpected --wildcard source"
    )]
    Matching(matching::Options),
}

/// How often to repeat a measurement's step.
#[derive(Clone, Copy)]
struct Rounds {
    warm_up: u32,
    timed: u32,
}

impl Benchmark {
    fn name(self) -> &'static str {
        match self {
            Benchmark::Latency => "latency",
            Benchmark::Bw => "bw",
            Benchmark::Bibw => "bibw",
            Benchmark::MbwMr { .. } => "mbw-mr",
            Benchmark::MultiLat => "multi-lat",
            Benchmark::LatencyMt { .. } => "latency-mt",
            Benchmark::Overlap => "overlap",
            Benchmark::Matching(_) => "matching",
        }
    }

    /// How many threads share an endpoint, if it is to be shared.
    fn threads(self) -> Option<u32> {
        match self {
            Benchmark::MbwMr { threads } => threads,
            Benchmark::LatencyMt { threads } => Some(threads),
            _ => None,
        }
    }

    fn check_ranks(self, ranks: usize) -> Result<()> {
        let (fits, needed) = match self {
            Benchmark::MbwMr { .. } | Benchmark::MultiLat => {
                (ranks.is_multiple_of(2), "an even number of")
            }
            _ => (ranks == 2, "exactly 2"),
        };
        if fits {
            Ok(())
        } else {
            Err(format!("{} needs {needed} ranks, not {ranks}", self.name()).into())
        }
    }

    fn rounds(self, size: usize, iterations: Option<u32>) -> Rounds {
        let (warm_up, timed) = match (self, size > 8192) {
            (Benchmark::Latency | Benchmark::MultiLat | Benchmark::LatencyMt { .. }, false) => {
                (100, 10_000)
            }
            (Benchmark::Latency | Benchmark::MultiLat | Benchmark::LatencyMt { .. }, true) => {
                (10, 1000)
            }
            (
                Benchmark::Bw | Benchmark::Bibw | Benchmark::MbwMr { .. } | Benchmark::Overlap,
                false,
            ) => (10, 100),
            (
                Benchmark::Bw | Benchmark::Bibw | Benchmark::MbwMr { .. } | Benchmark::Overlap,
                true,
            ) => (2, 20),
            (Benchmark::Matching(_), _) => {
                let timed = (200_000 / size).clamp(3, 10_000) as u32;
                (timed.div_ceil(10), timed)
            }
        };
        let timed = iterations.unwrap_or(timed);
        Rounds { warm_up: warm_up.min(timed), timed }
    }
}

impl Args {
    fn sizes(&self) -> Result<Vec<usize>> {
        let is_matching = matches!(self.benchmark, Benchmark::Matching(_));
        let default = if is_matching { "1:64K" } else { "1:4M" };
        let Sizes(sizes) = self.sizes.clone().map_or_else(|| default.parse(), Ok)?;
        if is_matching && self.alloc {
            return Err("matching moves no large message; drop --alloc".into());
        }
        if is_matching {
            sizes.iter().try_for_each(|&depth| matching::check_depth(depth))?;
        }
        Ok(sizes)
    }
}

fn parse_iterations(text: &str) -> std::result::Result<u32, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("give a whole number from 1 to {}", u32::MAX))
}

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
    if let Some(ranks) = args.ranks.filter(|&ranks| ranks != job.size()) {
        return Err(
            format!("-n is {ranks}, but the launcher started {}; drop -n", job.size()).into()
        );
    }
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
    let mut report = Report::new(args, team.size());
    let mut has_reader = !team.is_root() || crate::print(&report.header())?;
    for &size in sizes {
        if !team.agree(has_reader)? {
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
    Ok(())
}
