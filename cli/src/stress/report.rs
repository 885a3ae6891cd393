//! What a run found, as text, JSON and charts.

use std::fmt::{Display, Write};
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Value, json};
use tagwire::Settings;

use super::by_host::ByHost;
use super::plan::Plan;
use super::simulation::Cluster;
use super::tally::Tally;
use crate::plot::{Chart, Scale};

/// What the model takes a queue pair to cost. No adapter was measured for it.
const QUEUE_PAIR_BYTES: u64 = 20 << 10;
pub const ASSUMPTIONS: &str = "a queue pair is taken to cost 20 KiB (64 send entries of 256 bytes, \
    and a page of context); a rank has the smallest buffer pools and may pin 1 MiB of user buffers";

/// The job at one moment.
pub struct Sample {
    pub time: Duration,
    pub messages: u64,
    pub mean_connections: f64,
    pub most_connections: u32,
    /// The most queue pairs that an adapter has for each of its ranks.
    pub queue_pairs: u64,
}

/// What only a simulation has.
pub struct Model {
    pub cluster: Cluster,
    pub time: Duration,
    /// The most that a closed endpoint held, without its pinned buffers.
    pub heap_bytes: u64,
    pub samples: Vec<Sample>,
}

pub struct Report {
    pub pattern: String,
    pub ranks: u32,
    pub rounds: u64,
    seed: u64,
    transports: String,
    pub max_connections: u64,
    pub tally: Tally,
    pub bytes_per_peer: u64,
    pub elapsed: Duration,
    pub model: Option<Model>,
    /// Only a real run has it.
    pub by_host: Option<ByHost>,
    /// Some of the errors, in words.
    pub complaints: Vec<String>,
}

impl Report {
    pub fn new(plan: &Plan, seed: u64, settings: &Settings) -> Self {
        let setting = |name| {
            let found = settings.describe().into_iter().find(|it| it.name == name);
            found.expect("it is a setting").value
        };
        Self {
            pattern: plan.pattern.to_possible_value().expect("none is hidden").get_name().into(),
            ranks: plan.ranks,
            rounds: plan.rounds.into(),
            seed,
            transports: setting("TAGWIRE_TRANSPORTS"),
            max_connections: setting("TAGWIRE_MAX_CONNECTIONS").parse().expect("it is a count"),
            tally: Tally::default(),
            bytes_per_peer: 0,
            elapsed: Duration::ZERO,
            model: None,
            by_host: None,
            complaints: Vec::new(),
        }
    }

    pub fn fail(&mut self, why: impl Display) {
        self.tally.errors += 1;
        self.complaints.push(why.to_string());
    }

    /// A rank's share of its adapter's.
    pub fn queue_pairs(&self) -> u64 {
        let samples = self.model.iter().flat_map(|model| &model.samples);
        samples.map(|sample| sample.queue_pairs).max().unwrap_or(0)
    }

    pub fn queue_pair_bytes(&self) -> u64 {
        self.queue_pairs() * QUEUE_PAIR_BYTES
    }

    fn microseconds_per_message(&self) -> f64 {
        self.elapsed.as_secs_f64() * 1e6 / self.tally.messages.max(1) as f64
    }

    /// Only the keys that start with `wall_` differ between two simulations with one seed.
    pub fn json(&self) -> Value {
        let mut object = json!({
            "simulated": self.model.is_some(),
            "pattern": self.pattern,
            "ranks": self.ranks,
            "rounds": self.rounds,
            "seed": self.seed,
            "transports": self.transports,
            "max_connections": self.max_connections,
            "bytes_per_peer": self.bytes_per_peer,
            "wall_seconds": self.elapsed.as_secs_f64(),
            "wall_us_per_message": self.microseconds_per_message(),
        });
        { self.tally }.fields().for_each(|(key, value)| object[key] = json!(value));
        object["retransmits"] = json!(self.tally.retransmits());
        object["adapter_retries"] = json!(self.tally.known_retries());
        let keys = object.as_object().into_iter().flat_map(|object| object.keys());
        object["not_applicable"] =
            keys.filter(|key| self.tally.inapplicable(key).is_some()).cloned().collect();
        self.by_host.iter().for_each(|it| object["hosts"] = it.json());
        if let Some(Model { cluster, time, heap_bytes, .. }) = &self.model {
            object["ranks_per_node"] = json!(cluster.ranks_per_node);
            object["loss"] = json!(cluster.loss);
            object["reorder"] = json!(cluster.reordering);
            object["refuse_qps"] = json!(cluster.qp_refusal);
            object["simulated_seconds"] = json!(time.as_secs_f64());
            object["heap_bytes"] = json!(heap_bytes);
            object["queue_pairs_per_rank"] = json!(self.queue_pairs());
            object["queue_pair_bytes"] = json!(self.queue_pair_bytes());
            object["assumptions"] = json!(ASSUMPTIONS);
        }
        object
    }

    pub fn title(&self) -> String {
        let Self { pattern, ranks, transports, max_connections, seed, .. } = self;
        let kind = if self.model.is_some() { "simulated" } else { "real" };
        format!(
            "{pattern} on {ranks} {kind} ranks: transports {transports}, \
             at most {max_connections} connections, seed {seed}"
        )
    }

    /// The course of a simulation.
    pub fn charts(&self) -> [Chart; 2] {
        let samples = self.model.iter().flat_map(|model| &model.samples);
        let line = |name: &str, value: fn(&Sample) -> f64| {
            (
                name.into(),
                samples.clone().map(|it| (it.time.as_secs_f64() * 1e3, value(it))).collect(),
            )
        };
        let x = ("simulated time (ms)", Scale::Linear);
        let chart = |y, lines| Chart { x, y: (y, Scale::Linear), lines };
        let most = line("most", |it| it.most_connections.into());
        [
            chart("messages received", vec![line("all ranks", |it| it.messages as f64)]),
            chart("connections per rank", vec![most, line("mean", |it| it.mean_connections)]),
        ]
    }

    fn retransmits(&self) -> String {
        let (tally, resends) = (self.tally, self.tally.resends);
        let total = tally.retransmits().map_or("unknown".into(), |count| count.to_string());
        match tally.known_retries() {
            _ if tally.inapplicable("adapter_retries").is_some() => total,
            Some(retries) => format!("{total} ({resends} datagrams, {retries} by the adapter)"),
            None => format!("{total} ({resends} datagrams; the adapter does not tell its own)"),
        }
    }

    pub fn text(&self) -> String {
        let Tally { messages, unexpected, wildcards, rendezvous, .. } = self.tally;
        let Tally { xrc_frames, rc_frames, ud_frames, promotions, evictions, .. } = self.tally;
        let Tally { peak_connections, peak_queue_pairs, .. } = self.tally;
        let (seconds, each) = (self.elapsed.as_secs_f64(), self.microseconds_per_message());
        let kib = |bytes: u64| format!("{} KiB", bytes.div_ceil(1024));
        let mut text = self.title() + "\n";
        let mut line = |name: &str, value: String| _ = writeln!(text, "  {name:<22}{value}");
        let figure = |key, value: String| {
            self.tally.inapplicable(key).map_or(value, |why| format!("n/a: {why}"))
        };
        let kinds =
            format!("{unexpected} unexpected, {wildcards} by wildcard, {rendezvous} by rendezvous");
        line("messages", format!("{messages} ({kinds})"));
        line("largest message", format!("{} bytes", self.tally.largest_message));
        line("errors", self.tally.errors.to_string());
        let frames = format!("{xrc_frames} xrc, {rc_frames} rc, {ud_frames} ud");
        line("RDMA frames", figure("rc_frames", frames));
        line("udp packets", figure("udp_packets", self.tally.udp_packets.to_string()));
        line("retransmits", figure("retransmits", self.retransmits()));
        line("failovers", figure("failovers", self.tally.failovers.to_string()));
        let turnover = format!("{promotions} promotions, {evictions} evictions");
        line("connections", figure("promotions", turnover));
        let most = format!("{peak_connections} connections, {peak_queue_pairs} queue pair handles");
        line("most in one rank", figure("peak_queue_pairs", most));
        line("heap per idle peer", format!("{} bytes", self.bytes_per_peer));
        line("pinned per rank", figure("pinned_bytes", kib(self.tally.pinned_bytes)));
        if let Some(model) = &self.model {
            line("heap per rank", kib(model.heap_bytes));
            line(
                "queue pairs per rank",
                format!("{}, modelled as {}", self.queue_pairs(), kib(self.queue_pair_bytes())),
            );
            line("simulated time", format!("{:.3?}", model.time));
        }
        line("wall time", format!("{seconds:.2} s, {each:.2} us per message"));
        if self.model.is_some() {
            let _ = writeln!(text, "Simulated: {ASSUMPTIONS}.");
        }
        text + &self.by_host.as_ref().map(ByHost::table).unwrap_or_default()
    }
}
