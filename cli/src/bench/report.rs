//! A benchmark's output: OSU's table, a row as soon as it is measured, or JSON at the end.

use serde_json::{Value, json};

use super::pairs::WINDOW;
use super::{Args, Benchmark};

struct Column {
    heading: &'static str,
    /// Its name in JSON.
    key: &'static str,
    decimals: usize,
    /// From the measurements (seconds, or messages per second) and the size.
    value: fn(&[f64], usize) -> f64,
}

const LATENCY: Column =
    Column { heading: "Latency (us)", key: "latency_us", decimals: 3, value: |it, _| it[0] * 1e6 };
const MATCH_TIME: Column = Column { heading: "Time/message (us)", key: "message_us", ..LATENCY };
const BANDWIDTH: Column = Column {
    heading: "Bandwidth (MB/s)",
    key: "bandwidth_mb_s",
    decimals: 2,
    value: |it, size| it[0] * size as f64 / 1e6,
};
const RATE: Column =
    Column { heading: "Messages/s", key: "messages_per_s", decimals: 2, value: |it, _| it[0] };
/// Of the figures that `overlap::measure` gives.
const OVERLAP: [Column; 4] = [
    Column { heading: "Transfer (us)", key: "transfer_us", ..LATENCY },
    Column { heading: "Compute (us)", key: "compute_us", decimals: 3, value: |it, _| it[1] * 1e6 },
    Column {
        heading: "Overlap (%)",
        key: "overlap_percent",
        decimals: 2,
        value: |it, _| it[2] * 100.0,
    },
    Column {
        heading: "Busy send (us)",
        key: "busy_send_us",
        decimals: 3,
        value: |it, _| it[3] * 1e6,
    },
];

pub struct Report {
    json: bool,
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
        Report { json: args.json, facts, across, columns, rows: Vec::new() }
    }

    pub fn header(&self) -> String {
        if self.json {
            return String::new();
        }
        let fact = |(name, value): &(&str, Value)| format!("{name}: {value}").replace('"', "");
        let facts: Vec<_> = self.facts.iter().map(fact).collect();
        let headings: String = self.columns.iter().map(|c| format!("{:>20}", c.heading)).collect();
        format!("# tagwire {}\n# {:<10}{headings}\n", facts.join(", "), self.across)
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

    pub fn footer(self) -> String {
        if !self.json {
            return String::new();
        }
        let object: Value = self.facts.into_iter().chain([("results", self.rows.into())]).collect();
        format!("{object:#}\n")
    }
}
