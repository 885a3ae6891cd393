//! `--scaling`: one pattern at several job sizes, with each way of using the adapter.

use std::fmt::Write;

use indicatif::ProgressBar;
use tagwire::Settings;

use super::report::{ASSUMPTIONS, Report};
use super::{Args, MAX_RANKS, simulation};
use crate::Result;
use crate::plot::{Chart, Scale};

const SMALLEST: u32 = 16;
/// A name, the transports, and whether the cap applies.
const WAYS: [(&str, &str, bool); 6] = [
    ("uncapped RC", "rc", false),
    ("cached RC", "rc", true),
    ("XRC", "xrc", true),
    ("UD", "ud", true),
    ("hybrid", "rc,ud", true),
    ("default", "rc,xrc,ud", true),
];

/// For each of the ways, a report for each size.
pub struct Scaling(Vec<(&'static str, Vec<Report>)>);

impl Scaling {
    /// Halves the size, from `ranks` down.
    pub fn run(args: &Args, ranks: u32, settings: &Settings, bar: &ProgressBar) -> Result<Self> {
        let halves = |&size: &u32| Some(size / 2).filter(|&size| size >= SMALLEST);
        let sizes: Vec<_> = std::iter::successors(Some(ranks), halves).collect();
        let ways = WAYS.into_iter().map(|(name, transports, is_capped)| {
            let mut settings = settings.clone().set("transports", transports)?;
            if !is_capped {
                settings = settings.set("max-connections", &MAX_RANKS.to_string())?;
            }
            let reports = sizes.iter().rev().map(|&size| {
                bar.set_message(format!("{name}, {size} ranks"));
                simulation::run(args.plan(size), args.cluster(), &settings, bar)
            });
            Ok((name, reports.collect::<Result<_>>()?))
        });
        Ok(Self(ways.collect::<Result<_>>()?))
    }

    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.0.iter().flat_map(|(_, reports)| reports)
    }

    pub fn json(&self) -> serde_json::Value {
        let named = self.0.iter().flat_map(|(name, reports)| {
            reports.iter().map(move |report| {
                let mut object = report.json();
                object["name"] = (*name).into();
                object
            })
        });
        let errors: u64 = self.reports().map(|report| report.tally.errors).sum();
        serde_json::json!({ "simulated": true, "errors": errors, "runs": Vec::from_iter(named) })
    }

    /// In Markdown.
    pub fn table(&self) -> String {
        let mut text = String::from(
            "| simulated | ranks | connections | queue pairs | their KiB | pinned KiB | heap KiB \
             | total KiB | evictions |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
        );
        for (name, reports) in &self.0 {
            for report in reports {
                let (tally, parts) = (report.tally, kibibytes(report));
                let counts = [report.ranks.into(), tally.peak_connections, report.queue_pairs()];
                let cells =
                    counts.into_iter().chain(parts).chain([parts.iter().sum(), tally.evictions]);
                let cells: Vec<_> = cells.map(|cell| cell.to_string()).collect();
                let _ = writeln!(text, "| {name} | {} |", cells.join(" | "));
            }
        }
        text + &format!("\nSimulated: {ASSUMPTIONS}.\n")
    }

    pub fn title(&self) -> String {
        format!("Simulated {}: what a rank holds, by job size", self.0[0].1[0].pattern)
    }

    pub fn charts(&self) -> [Chart; 2] {
        let chart = |y, value: fn(&Report) -> u64| {
            let point = |report: &Report| (f64::from(report.ranks), value(report) as f64);
            let lines =
                self.0.iter().map(|(name, it)| (name.to_string(), it.iter().map(point).collect()));
            Chart { x: ("ranks", Scale::Doubling), y: (y, Scale::Doubling), lines: lines.collect() }
        };
        let pairs = chart("queue pairs per rank", Report::queue_pairs);
        let memory = chart("memory per rank (KiB)", |report| kibibytes(report).iter().sum());
        [pairs, memory]
    }
}

/// Queue pairs, pinned memory and heap.
fn kibibytes(report: &Report) -> [u64; 3] {
    let heap = report.model.as_ref().map_or(0, |model| model.heap_bytes);
    [report.queue_pair_bytes(), report.tally.pinned_bytes, heap].map(|bytes| bytes.div_ceil(1024))
}
