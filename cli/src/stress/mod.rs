//! `tagwire stress`: many ranks exchange messages in a pattern, and check every one.
//!
//! `plan` says what is sent, a `rank` does its part of that on an engine, and `check` judges what
//! it gets. `simulation` runs all ranks in this process, and `real` runs one in each.

mod buffers;
mod by_host;
mod check;
mod heap;
mod huge_pages;
mod interruption;
mod options;
mod plan;
mod rank;
mod real;
mod report;
mod scaling;
mod schedule;
mod simulation;
mod tally;

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tagwire::Settings;
use tagwire::raw::Pmi;

pub use self::options::Args;
use self::options::MAX_RANKS;
use self::report::Report;
use self::scaling::Scaling;
use crate::plot::Plot;
use crate::{Result, run};

/// How many errors are described.
const DESCRIBED: usize = 20;

pub fn main(args: &Args) -> Result<ExitCode> {
    if args.real && !Pmi::is_offered() {
        // A bad setting is reported once here, and not by every rank.
        args.settings(Settings::from_env_quietly()?)?;
        return run::again_as_job(run::parse_ranks(&args.ranks.unwrap_or(4).to_string())?);
    }
    let settings = args.settings(Settings::from_env()?)?;
    if args.real { on_processes(args, &settings) } else { simulated(args, &settings) }
}

fn simulated(args: &Args, settings: &Settings) -> Result<ExitCode> {
    let ranks = args.simulated_ranks()?;
    let plot = args.plot.as_deref().map(Plot::create).transpose()?;
    if args.scaling {
        let scaling = Scaling::run(args, ranks, settings, &progress_bar())?;
        crate::print(&if args.json { format!("{:#}\n", scaling.json()) } else { scaling.table() })?;
        plot.map(|plot| plot.draw(&scaling.title(), &scaling.charts())).transpose()?;
        return Ok(verdict(scaling.reports()));
    }
    let report = simulation::run(args.plan(ranks), args.cluster(), settings, &progress_bar())?;
    show(args, &report)?;
    plot.map(|plot| plot.draw(&report.title(), &report.charts())).transpose()?;
    Ok(verdict([&report]))
}

fn on_processes(args: &Args, settings: &Settings) -> Result<ExitCode> {
    let pmi = Pmi::from_env()?.ok_or("no launcher has started this rank")?;
    let size = pmi.size() as u32;
    run::check_launched(args.ranks.map(|ranks| ranks as usize), pmi.size())?;
    if !(2..=MAX_RANKS).contains(&size) {
        return Err(format!("stress needs from 2 to {MAX_RANKS} ranks, not {size}").into());
    }
    let bar = if pmi.rank() == 0 { progress_bar() } else { ProgressBar::hidden() };
    let report = real::run(pmi, args, settings, &bar)?;
    let status = verdict(&report);
    if report.is_some() && interruption::has_come() {
        crate::complain("a signal has ended the run before its --duration");
        return Ok(ExitCode::FAILURE);
    }
    Ok(status)
}

fn show(args: &Args, report: &Report) -> Result<bool> {
    crate::print(&if args.json { format!("{:#}\n", report.json()) } else { report.text() })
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
