//! The command line of `tagwire stress`, and the settings, plan and cluster that it stands for.

use std::path::PathBuf;
use std::time::Duration;

use tagwire::Settings;
use tagwire::raw::parse_size;

use super::plan::{Pattern, Plan, USUAL_LARGEST};
use super::simulation::Cluster;
use crate::{Result, parse};

/// These two keep a simulation within about 16 GiB.
pub const MAX_RANKS: u32 = 32_768;
const MAX_ALLTOALL: u32 = 4096;

fn largest(text: &str) -> std::result::Result<u32, &'static str> {
    let size = parse_size(text.trim()).and_then(|size| u32::try_from(size).ok());
    size.filter(|size| (USUAL_LARGEST..=256 << 20).contains(size))
        .ok_or("give a size from 96K to 256M")
}

/// Run many ranks on a simulated fabric, and check every message.
///
/// The engine and transports are the real ones. The same options and TAGWIRE_* settings replay a
/// simulation exactly. The exit status is 1 after any fault, leak or stall.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tagwire stress --ranks 256 --pattern random --max-connections 4 --loss 5%"
)]
pub struct Args {
    /// How many ranks, from 2 to 32768 (4096 for alltoall, 1024 with --real) [default: 64; with
    /// --real, 4]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse::count(2..=MAX_RANKS))]
    pub ranks: Option<u32>,
    /// How many ranks share an adapter
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = parse::count(1..=MAX_RANKS))]
    ranks_per_node: u32,
    /// Who sends to whom
    #[arg(long, default_value = "alltoall", value_parser = parse::word::<Pattern>())]
    pattern: Pattern,
    /// How often the pattern is repeated [default: 16, or 8 above 8192 ranks; for alltoall,
    /// 1024 / ranks, from 1 to 16]
    #[arg(long, value_name = "N", value_parser = parse::count(1..=1_000_000u32))]
    rounds: Option<u32>,
    /// The most messages to one partner in one round
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = parse::count(1..=u8::MAX))]
    burst: u8,
    /// As TAGWIRE_TRANSPORTS, such as rc,ud or ^xrc
    #[arg(long, value_name = "LIST")]
    transports: Option<String>,
    /// As TAGWIRE_MAX_CONNECTIONS
    #[arg(long, value_name = "N")]
    max_connections: Option<String>,
    /// The chance that a packet is lost, such as 0.05 or 5%
    #[arg(long, value_name = "CHANCE", default_value = "0", value_parser = parse::chance)]
    loss: f64,
    /// The chance that a datagram is overtaken; a quarter as many arrive twice
    #[arg(long, value_name = "CHANCE", default_value = "0", value_parser = parse::chance)]
    reorder: f64,
    /// The chance that the adapter refuses a queue pair to a rank that has started
    #[arg(long, value_name = "CHANCE", default_value = "0", value_parser = parse::chance)]
    refuse_qps: f64,
    /// Decides the messages and every fault
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = parse::count(0..=u64::MAX))]
    pub seed: u64,
    /// Print one JSON object instead of text
    #[arg(long)]
    pub json: bool,
    /// Draw the run over time, or with --scaling the comparison
    #[arg(long, value_name = "FILE.svg", value_parser = parse::svg_file)]
    #[arg(value_hint = clap::ValueHint::FilePath)]
    pub plot: Option<PathBuf>,
    /// Compare uncapped RC, cached RC, XRC, UD, hybrid and the default, at sizes up to --ranks
    #[arg(long, conflicts_with = "transports")]
    pub scaling: bool,
    /// Use real processes and devices; starts them on this host unless a launcher has
    #[arg(long, conflicts_with_all = ["ranks_per_node", "loss", "reorder", "refuse_qps", "plot", "scaling"])]
    pub real: bool,
    /// With --real, go on for this long, such as 30s, 10min or 1d
    #[arg(long, value_name = "TIME", requires = "real", conflicts_with = "rounds", value_parser = parse::duration)]
    pub duration: Option<Duration>,
    /// With --real, the longest message, from 96K to 256M [default: 2M]
    #[arg(long, value_name = "SIZE", requires = "real", value_parser = largest)]
    largest: Option<u32>,
}

impl Args {
    /// Those of the environment, as the options change them.
    pub fn settings(&self, environment: Settings) -> Result<Settings> {
        let given = [("transports", &self.transports), ("max-connections", &self.max_connections)];
        given.into_iter().try_fold(environment, |settings, (name, value)| match value {
            Some(value) => Ok(settings.set(name, value).map_err(|it| format!("--{name}: {it}"))?),
            None => Ok(settings),
        })
    }

    pub fn simulated_ranks(&self) -> Result<u32> {
        let ranks = self.ranks.unwrap_or(64);
        if self.pattern == Pattern::Alltoall && ranks > MAX_ALLTOALL {
            let advice = "choose fewer, or another --pattern";
            return Err(format!("an all-to-all has at most {MAX_ALLTOALL} ranks; {advice}").into());
        }
        Ok(ranks)
    }

    pub fn plan(&self, ranks: u32) -> Plan {
        let mut plan = Plan::new(self.pattern, ranks, self.rounds, self.burst, self.seed);
        if self.real {
            plan.largest = self.largest.unwrap_or(2 << 20);
        }
        plan
    }

    pub fn cluster(&self) -> Cluster {
        let Self { ranks_per_node, loss, reorder: reordering, refuse_qps, seed, .. } = *self;
        Cluster { ranks_per_node, loss, reordering, qp_refusal: refuse_qps, seed }
    }
}
