//! `tagwire stress`: many ranks exchange messages in a pattern, and check every one.
//!
//! `plan` says what is sent, a `rank` does its part of that on an engine, and `check` judges what
//! it gets. `simulation` runs all ranks in this process, and `real` runs one in each.

mod buffers;
mod check;
mod heap;
mod parse;
mod plan;
mod plot;
mod rank;
mod real;
mod report;
mod scaling;
mod schedule;
mod simulation;
mod tally;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tagwire::Settings;
use tagwire::raw::Pmi;

use self::plan::{Pattern, Plan};
use self::report::Report;
use self::scaling::Scaling;
use self::simulation::Cluster;
use crate::{Result, run};

/// These two keep a simulation within about 16 GiB.
const MAX_RANKS: u32 = 32_768;
const MAX_ALLTOALL: u32 = 4096;
/// How many errors are described.
const DESCRIBED: usize = 20;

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
    ranks: Option<u32>,
    /// How many ranks share an adapter
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = parse::count(1..=MAX_RANKS))]
    ranks_per_node: u32,
    /// Who sends to whom: alltoall, stencil, ring, incast, random or shifting
    #[arg(long, default_value = "alltoall", value_parser = parse::pattern)]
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
    seed: u64,
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
    /// Draw the run over time, or with --scaling the comparison
    #[arg(long, value_name = "FILE.svg", value_parser = parse::svg_file)]
    plot: Option<PathBuf>,
    /// Compare uncapped RC, cached RC, XRC, UD and hybrid, at job sizes that double up to --ranks
    #[arg(long, conflicts_with = "transports")]
    scaling: bool,
    /// Use real processes and devices; starts them on this host unless a launcher has
    #[arg(long, conflicts_with_all = ["ranks_per_node", "loss", "reorder", "refuse_qps", "plot", "scaling"])]
    real: bool,
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        let given = [("transports", &self.transports), ("max-connections", &self.max_connections)];
        given.into_iter().try_fold(Settings::from_env()?, |settings, (name, value)| match value {
            Some(value) => Ok(settings.set(name, value).map_err(|it| format!("--{name}: {it}"))?),
            None => Ok(settings),
        })
    }

    fn plan(&self, ranks: u32) -> Plan {
        Plan::new(self.pattern, ranks, self.rounds, self.burst, self.seed)
    }

    fn cluster(&self) -> Cluster {
        let Self { ranks_per_node, loss, reorder: reordering, refuse_qps, seed, .. } = *self;
        Cluster { ranks_per_node, loss, reordering, qp_refusal: refuse_qps, seed }
    }

    fn show(&self, report: &Report) -> Result<bool> {
        crate::print(&if self.json { format!("{:#}\n", report.json()) } else { report.text() })
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let settings = args.settings()?;
    if args.real { on_processes(args, &settings) } else { simulated(args, &settings) }
}

fn simulated(args: &Args, settings: &Settings) -> Result<ExitCode> {
    let ranks = args.ranks.unwrap_or(64);
    if args.pattern == Pattern::Alltoall && ranks > MAX_ALLTOALL {
        let advice = "choose fewer, or another --pattern";
        return Err(format!("an all-to-all has at most {MAX_ALLTOALL} ranks; {advice}").into());
    }
    // The file is made first, so that a wrong path costs no run.
    let unwritable = |error| format!("cannot write the file of --plot: {error}");
    let file = args.plot.as_ref().map(File::create).transpose().map_err(unwritable)?;
    let draw = |svg: &dyn Fn() -> Result<String>| match file.as_ref() {
        Some(mut file) => Result::Ok(file.write_all(svg()?.as_bytes()).map_err(unwritable)?),
        None => Ok(()),
    };
    if args.scaling {
        let scaling = Scaling::run(args, ranks, settings, &progress_bar())?;
        crate::print(&if args.json { format!("{:#}\n", scaling.json()) } else { scaling.table() })?;
        draw(&|| scaling.plot())?;
        return Ok(verdict(scaling.reports()));
    }
    let report = simulation::run(args.plan(ranks), args.cluster(), settings, &progress_bar())?;
    args.show(&report)?;
    draw(&|| plot::of_run(&report))?;
    Ok(verdict([&report]))
}

fn on_processes(args: &Args, settings: &Settings) -> Result<ExitCode> {
    let Some(pmi) = Pmi::from_env()? else {
        let ranks = run::parse_ranks(&args.ranks.unwrap_or(4).to_string())?;
        return run::again_as_job(ranks);
    };
    let size = pmi.size() as u32;
    if let Some(ranks) = args.ranks.filter(|&ranks| ranks != size) {
        return Err(format!("--ranks is {ranks}, but the launcher started {size}; drop it").into());
    }
    if !(2..=MAX_RANKS).contains(&size) {
        return Err(format!("stress needs from 2 to {MAX_RANKS} ranks, not {size}").into());
    }
    let bar = if pmi.rank() == 0 { progress_bar() } else { ProgressBar::hidden() };
    let report = real::run(pmi, (args.plan(size), args.seed), settings, &bar)?;
    drop(bar);
    report.as_ref().map(|report| args.show(report)).transpose()?;
    Ok(verdict(&report))
}

/// It shows only if stderr is a terminal, and goes when it is dropped.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {elapsed} {msg}");
    let style = style.expect("the template is valid");
    ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear)
}

fn verdict<'a>(reports: impl IntoIterator<Item = &'a Report>) -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for report in reports.into_iter().filter(|report| report.tally.errors > 0) {
        report.complaints.iter().take(DESCRIBED).for_each(crate::complain);
        crate::complain(format!("errors: {} in {}", report.tally.errors, report.title()));
        status = ExitCode::FAILURE;
    }
    status
}
