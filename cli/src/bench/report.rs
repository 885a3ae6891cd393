//! A benchmark's output: OSU's table, a row as soon as it is measured, or JSON at the end;
//! and its charts.

use serde_json::{Value, json};

use super::pairs::WINDOW;
use super::{Args, Benchmark};
use crate::plot::{Chart, Scale};

struct Column {
    heading: &'static str,
    /// Its name in JSON.
    key: &'static str,
    decimals: usize,
    scale: Scale,
    /// From the measurements (seconds, or messages per second) and the size.
    value: fn(&[f64], usize) -> f64,
}

const LATENCY: Column = Column {
    heading: "Latency (us)",
    key: "latency_us",
    decimals: 3,
    scale: Scale::Doubling,
    value: |it, _| it[0] * 1e6,
};
const MATCH_TIME: Column =
    Column { heading: "Time/message (us)", key: "message_us", scale: Scale::Linear, ..LATENCY };
const BANDWIDTH: Column = Column {
    heading: "Bandwidth (MB/s)",
    key: "bandwidth_mb_s",
    decimals: 2,
    scale: Scale::Linear,
    value: |it, size| it[0] * size as f64 / 1e6,
};
const RATE: Column =
    Column { heading: "Messages/s", key: "messages_per_s", value: |it, _| it[0], ..BANDWIDTH };
/// Of the figures that `overlap::measure` gives.
const OVERLAP: [Column; 4] = [
    Column { heading: "Transfer (us)", key: "transfer_us", ..LATENCY },
    Column { heading: "Compute (us)", key: "compute_us", value: |it, _| it[1] * 1e6, ..LATENCY },
    Column {
        heading: "Overlap (%)",
        key: "overlap_percent",
        value: |it, _| it[2] * 100.0,
        ..BANDWIDTH
    },
    Column {
        heading: "Busy send (us)",
        key: "busy_send_us",
        value: |it, _| it[3] * 1e6,
        ..LATENCY
    },
];

pub struct Report {
    json: bool,
    name: &'static str,
    /// What was run, as names and values.
    facts: Vec<(&'static str, Value)>,
    /// The heading of the first column.
    across: &'static str,
    columns: &'static [Column],
    rows: Vec<Value>,
}

impl Report {
    pub fn new(args: &Args, ranks: usize) -> Report {
        let mut facts = vec![
            ("benchmark", json!(args.benchmark.name())),
            ("version", json!(env!("CARGO_PKG_VERSION"))),
            ("ranks", json!(ranks)),
            ("validate", json!(args.validate)),
            ("alloc", json!(args.alloc)),
        ];
        let window = ("window", json!(WINDOW));
        let (across, columns, more): (_, &[Column], _) = match args.benchmark {
            Benchmark::Latency | Benchmark::MultiLat | Benchmark::LatencyMt { .. } => {
                ("Size", &[LATENCY], vec![])
            }
            Benchmark::Bw | Benchmark::Bibw => ("Size", &[BANDWIDTH], vec![window]),
            Benchmark::Overlap => ("Size", &OVERLAP, vec![]),
            Benchmark::MbwMr { .. } => ("Size", &[BANDWIDTH, RATE], vec![window]),
            Benchmark::Matching(options) => {
                let queue = json!(format!("{:?}", options.queue).to_lowercase());
                let wildcard = json!(format!("{:?}", options.wildcard).to_lowercase());
                ("Depth", &[MATCH_TIME], vec![("queue", queue), ("wildcard", wildcard)])
            }
        };
        facts.extend(more);
        facts.extend(args.benchmark.threads().map(|threads| ("threads", json!(threads))));
        Report {
            json: args.json,
            name: args.benchmark.name(),
            facts,
            across,
            columns,
            rows: Vec::new(),
        }
    }

    pub fn title(&self) -> String {
        let fact = |(name, value): &(&str, Value)| format!("{name}: {value}").replace('"', "");
        format!("tagwire {}", self.facts.iter().map(fact).collect::<Vec<_>>().join(", "))
    }

    pub fn header(&self) -> String {
        if self.json {
            return String::new();
        }
        let headings: String = self.columns.iter().map(|c| format!("{:>20}", c.heading)).collect();
        format!("# {}\n# {:<10}{headings}\n", self.title(), self.across)
    }

    pub fn row(&mut self, size: usize, iterations: u32, measured: &[f64]) -> String {
        let mut object = json!({ "size": size, "iterations": iterations });
        let mut line = format!("{size:<12}");
        for Column { key, decimals, value, .. } in self.columns {
            let value = value(measured, size);
            object[key] = json!(value);
            line += &format!("{value:>20.decimals$}");
        }
        self.rows.push(object);
        if self.json { String::new() } else { line + "\n" }
    }

    pub fn footer(&self) -> String {
        if !self.json {
            return String::new();
        }
        let object: Value =
            self.facts.iter().cloned().chain([("results", json!(self.rows))]).collect();
        format!("{object:#}\n")
    }

    /// One for each column.
    pub fn charts(&self) -> Vec<Chart> {
        let chart = |column: &Column| {
            let point = |row: &Value| row["size"].as_f64().zip(row[column.key].as_f64());
            let mut points: Vec<_> = self.rows.iter().filter_map(point).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (x, y) = ((self.across, Scale::Sizes), (column.heading, column.scale));
            Chart { x, y, lines: vec![(self.name, points)] }
        };
        self.columns.iter().map(chart).collect()
    }
}
