//! A benchmark's output: OSU's table, a row as soon as it is measured, or JSON at the end.

use serde_json::{Value, json};

use super::columns::{self, Column};
use super::pairs::WINDOW;
use super::saved::Run;
use super::team::Carriers;
use super::{Args, Benchmark};
use crate::hosts::{self, Host};

/// The facts that say what was run, and those that say what it ran on.
pub const OPTIONS: &[&str] = &[
    "benchmark",
    "version",
    "ranks",
    "validate",
    "alloc",
    "window",
    "queue",
    "wildcard",
    "threads",
];
pub const PLACE: &[&str] = &["transport", "device", "hosts"];

pub struct Report {
    json: bool,
    pub run: Run,
    /// What has carried any row, and the latest.
    all: Carriers,
    latest: Option<Carriers>,
}

impl Report {
    pub fn new(args: &Args, benchmark: Benchmark, hosts: &[Host]) -> Report {
        let mut object = json!({
            "benchmark": benchmark.name(),
            "version": env!("CARGO_PKG_VERSION"),
            "ranks": hosts.iter().map(|it| it.ranks.len()).sum::<usize>(),
            "validate": args.validate,
            "alloc": args.alloc,
            "hosts": Vec::from_iter(hosts.iter().map(|it| &it.name)),
            "results": [],
        });
        match benchmark {
            Benchmark::Bw | Benchmark::Bibw | Benchmark::MbwMr { .. } => {
                object["window"] = json!(WINDOW)
            }
            Benchmark::Matching(options) => {
                object["queue"] = json!(format!("{:?}", options.queue).to_lowercase());
                object["wildcard"] = json!(format!("{:?}", options.wildcard).to_lowercase());
            }
            _ => {}
        }
        if let Some(threads) = benchmark.threads() {
            object["threads"] = json!(threads);
        }
        let columns = columns::of(benchmark.name()).expect("every benchmark has columns");
        let run = Run { name: "this run".into(), object, columns };
        Report { json: args.json, run, all: Carriers::default(), latest: None }
    }

    /// The first row comes with the header, since only traffic shows which transport it takes.
    pub fn row(&mut self, size: usize, iterations: u32, measured: &[f64], by: Carriers) -> String {
        let mut row = json!({ "size": size, "iterations": iterations });
        let mut line = format!("{size:<12}");
        for Column { key, decimals, value, .. } in self.run.columns {
            let value = value(measured, size);
            row[key] = json!(value);
            line += &format!("{value:>20.decimals$}");
        }
        self.all.merge(&by);
        describe(&mut row, &by);
        describe(&mut self.run.object, &self.all);
        let comment = match self.latest.replace(by.clone()) {
            None => self.header(),
            Some(before) if before == by => String::new(),
            Some(_) => {
                let [transport, device] = by.names().map(|it| hosts::brief(&it));
                format!("# from here on, transport: {transport}, device: {device}\n")
            }
        };
        self.run.object["results"].as_array_mut().expect("`new` made it").push(row);
        if self.json { String::new() } else { comment + &line + "\n" }
    }

    fn header(&self) -> String {
        let Run { columns, .. } = self.run;
        let headings: String = columns.iter().map(|it| format!("{:>20}", it.heading)).collect();
        let (options, place) = (self.run.facts(OPTIONS), self.run.facts(PLACE));
        format!("# tagwire {options}\n# {place}\n# {:<10}{headings}\n", columns::across(columns))
    }

    pub fn footer(&self) -> String {
        if self.json { format!("{:#}\n", self.run.object) } else { String::new() }
    }
}

pub fn describe(object: &mut Value, carriers: &Carriers) {
    let [transport, device] = carriers.names();
    object["transport"] = json!(transport);
    object["device"] = json!(device);
}
