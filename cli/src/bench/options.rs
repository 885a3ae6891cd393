//! The command line of `tagwire bench`: the benchmarks, and what each needs and defaults to.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::matching;
use super::sizes::Sizes;
use crate::{Result, parse, run};

const THREADS: RangeInclusive<u32> = 1..=256;

/// Measure latency, bandwidth, message rate, overlap or matching cost, or find a bad link.
///
/// Starts its own ranks on this host, unless a launcher has started it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tagwire bench latency --sizes 8,4K,1M --plot latency.svg")]
pub struct Args {
    #[command(subcommand)]
    pub task: Task,
    /// Message sizes, or queue depths for `matching`: 1,8,4K,1MiB, or 1:4M for each doubling
    /// [default: 1:4M; for `matching`, 1:64K; for `links`, 8,1M]
    #[arg(long, global = true, value_name = "LIST")]
    pub sizes: Option<Sizes>,
    /// Timed iterations for each size [default: as in OSU, fewer above 8 KiB]
    #[arg(long, global = true, value_name = "N", value_parser = parse::count(1..=u32::MAX))]
    pub iterations: Option<u32>,
    /// How many ranks to start: 2, or any even number for `mbw-mr` and `multi-lat` [default: 2]
    #[arg(short = 'n', long, global = true, value_name = "N", value_parser = run::parse_ranks)]
    pub ranks: Option<usize>,
    /// Check every byte of every message; the figures then include the checking
    #[arg(long, global = true)]
    pub validate: bool,
    /// Take message buffers from tagwire's allocator
    #[arg(long, global = true)]
    pub alloc: bool,
    /// Print one JSON object instead of a table
    #[arg(long, global = true)]
    pub json: bool,
    /// Also draw each column against the size
    #[arg(long, global = true, value_name = "FILE.svg", value_parser = parse::svg_file)]
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub plot: Option<PathBuf>,
    /// Add runs that were saved with --json to the plot
    #[arg(long, global = true, value_name = "FILE.json", num_args = 1..)]
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub overlay: Vec<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Task {
    #[command(flatten)]
    Measure(Benchmark),
    /// Time every pair of hosts, and name the outliers; --plot draws a heat map
    ///
    /// It needs a launcher. The exit status is 1 if a link carries nothing.
    #[command(
        after_help = "Example:\n  srun -N 64 --mpi=pmix tagwire bench links --plot links.svg"
    )]
    Links,
    /// Draw runs that were saved with --json, and measure nothing
    #[command(after_help = "Example:\n  tagwire bench plot old.json new.json --plot both.svg")]
    Plot {
        #[arg(value_name = "FILE.json", required = true, value_hint = clap::ValueHint::FilePath)]
        runs: Vec<PathBuf>,
    },
}

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Benchmark {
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
        #[arg(long, value_name = "N", value_parser = parse::count(THREADS))]
        threads: Option<u32>,
    },
    /// One-way latency, averaged over pairs of ranks that run at once
    #[command(after_help = "Example:\n  tagwire bench multi-lat -n 8")]
    MultiLat,
    /// One-way latency to threads that all wait on one endpoint
    #[command(after_help = "Example:\n  tagwire bench latency-mt --threads 4 --sizes 8")]
    LatencyMt {
        /// Threads that answer
        #[arg(long, value_name = "N", default_value = "2", value_parser = parse::count(THREADS))]
        threads: u32,
    },
    /// How much of a transfer hides behind its receiver's computation
    #[command(after_help = "Example:\n  tagwire bench overlap --sizes 4M")]
    Overlap,
    /// Time per message against the depth of a matching queue
    #[command(
        after_help = "Example:\n  tagwire bench matching --queue unexpected --wildcard source"
    )]
    Matching(matching::Options),
}

/// How often to repeat a measurement's step.
#[derive(Clone, Copy)]
pub struct Rounds {
    pub warm_up: u32,
    pub timed: u32,
}

impl Benchmark {
    pub fn name(self) -> &'static str {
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
    pub fn threads(self) -> Option<u32> {
        match self {
            Benchmark::MbwMr { threads } => threads,
            Benchmark::LatencyMt { threads } => Some(threads),
            _ => None,
        }
    }

    pub fn check_ranks(self, ranks: usize) -> Result<()> {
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

    pub fn rounds(self, size: usize, iterations: Option<u32>) -> Rounds {
        let is_large = size > 8192;
        let (warm_up, timed) = match self {
            Benchmark::Latency | Benchmark::MultiLat | Benchmark::LatencyMt { .. } => {
                if is_large {
                    (10, 1000)
                } else {
                    (100, 10_000)
                }
            }
            Benchmark::Bw | Benchmark::Bibw | Benchmark::MbwMr { .. } | Benchmark::Overlap => {
                if is_large {
                    (2, 20)
                } else {
                    (10, 100)
                }
            }
            Benchmark::Matching(_) => {
                let timed = (200_000 / size).clamp(3, 10_000) as u32;
                (timed.div_ceil(10), timed)
            }
        };
        let timed = iterations.unwrap_or(timed);
        Rounds { warm_up: warm_up.min(timed), timed }
    }
}

impl Args {
    pub fn sizes(&self, benchmark: Benchmark) -> Result<Vec<usize>> {
        let is_matching = matches!(benchmark, Benchmark::Matching(_));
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
