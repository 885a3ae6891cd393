//! Where a real run's packets were lost: the counts of each host.
//!
//! A bad cable shows twice. Its host has most of the `drops` if packets are lost on the way in, and
//! most of the `resends` if on the way out; the other count is spread over its partners.

use std::fmt::Write;

use serde_json::{Value, json};
use tagwire::raw::Engine;

use super::tally::Tally;
use crate::hosts::Host;

/// The JSON keys and headings of a rank's counts.
const KEYS: [&str; 8] = [
    "messages",
    "errors",
    "packets",
    "drops",
    "resends",
    "duplicates",
    "adapter_retries",
    "tcp_retries",
];
const PACKETS: usize = 2;
const DROPS: usize = 3;
const RESENDS: usize = 4;
/// The counts from here on are the adapter's and the kernel's. All ranks of a host see the same, so
/// they are not summed.
const RETRIES: usize = 6;
const UNKNOWN: u64 = u64::MAX;
/// So many hosts get a row in the table.
const SHOWN: usize = 20;

type Counts = [u64; KEYS.len()];

/// The TCP segments that this host has sent again since it started, for any program.
pub fn tcp_retries() -> Option<u64> {
    let table = std::fs::read_to_string("/proc/net/snmp").ok()?;
    let mut lines = table.lines().filter(|line| line.starts_with("Tcp:")).map(|it| it.split(' '));
    lines.next()?.zip(lines.next()?).find(|it| it.0 == "RetransSegs")?.1.parse().ok()
}

/// A rank's, from its open engine, what it has read there, and `tcp_retries` at the start.
pub fn counts(engine: &Engine, tally: &Tally, tcp_at_start: Option<u64>) -> Counts {
    let udp = engine.routes().udp().into_iter().flat_map(|it| it.peer_stats());
    let udp = udp.map(|it| [it.counts.packets, it.counts.drops, it.counts.duplicates]);
    let rdma = engine.routes().rdma().map(|it| it.total_stats());
    let all = udp.chain(rdma.map(|it| [it.packets, it.drops, it.duplicates]));
    let [packets, drops, duplicates] =
        all.fold([0; 3], |sum, it| [0, 1, 2].map(|at| sum[at] + it[at]));
    let retries = tally.known_retries().unwrap_or(UNKNOWN);
    let tcp = match engine.routes().tcp() {
        Some(tcp) if tcp.peer_stats().any(|it| it.connects > 0) => {
            tcp_retries().zip(tcp_at_start).and_then(|(now, start)| now.checked_sub(start))
        }
        _ => Some(0),
    };
    let tcp = tcp.unwrap_or(UNKNOWN);
    [tally.messages, tally.errors, packets, drops, tally.resends, duplicates, retries, tcp]
}

pub struct ByHost {
    hosts: Vec<(Host, Counts)>,
    /// Each rank's place among those.
    places: Vec<usize>,
}

fn known(count: u64) -> Option<u64> {
    Some(count).filter(|&it| it != UNKNOWN)
}

fn retries(counts: &Counts) -> u64 {
    counts[RETRIES..].iter().copied().filter_map(known).sum()
}

fn losses(counts: &Counts) -> u64 {
    counts[DROPS] + counts[RESENDS] + retries(counts)
}

impl ByHost {
    pub fn new(hosts: Vec<Host>) -> Self {
        let mut places = vec![0; hosts.iter().map(|it| it.ranks.len()).sum()];
        for (place, host) in hosts.iter().enumerate() {
            host.ranks.iter().for_each(|&rank| places[rank] = place);
        }
        Self { hosts: hosts.into_iter().map(|it| (it, Counts::default())).collect(), places }
    }

    pub fn clear(&mut self) {
        self.hosts.iter_mut().for_each(|it| it.1 = Counts::default());
    }

    pub fn add(&mut self, rank: usize, counts: &[u64]) {
        for (at, (sum, &count)) in
            self.hosts[self.places[rank]].1.iter_mut().zip(counts).enumerate()
        {
            *sum = if at >= RETRIES { count.max(*sum) } else { *sum + count };
        }
    }

    pub fn json(&self) -> Value {
        let object = |(host, counts): &(Host, Counts)| {
            let named = KEYS.into_iter().zip(counts.map(|it| json!(known(it))));
            Value::from_iter(
                named.chain([("host", json!(host.name)), ("ranks", json!(host.ranks.len()))]),
            )
        };
        self.hosts.iter().map(object).collect()
    }

    /// Those with the most losses first.
    fn ranked(&self) -> Vec<&(Host, Counts)> {
        let mut ranked = Vec::from_iter(&self.hosts);
        ranked.sort_by_key(|it| std::cmp::Reverse(losses(&it.1)));
        ranked
    }

    /// The hosts that have lost most, in a few words.
    pub fn summary(&self) -> String {
        let worst = self.ranked().into_iter().take(3).filter(|it| losses(&it.1) > 0);
        let describe = |(host, it): &(Host, Counts)| {
            let (drops, resends, retries) = (it[DROPS], it[RESENDS], retries(it));
            format!("{} ({drops} drops, {resends} resends, {retries} retries)", host.name)
        };
        match Vec::from_iter(worst.map(describe)).join(", ") {
            none if none.is_empty() => "no loss counted".into(),
            some => format!("most losses at {some}"),
        }
    }

    /// Empty for one host that has used no network.
    pub fn table(&self) -> String {
        if matches!(&self.hosts[..], [(_, only)] if only[PACKETS] == 0 && losses(only) == 0) {
            return String::new();
        }
        let ranked = self.ranked();
        let width =
            ranked.iter().take(SHOWN).map(|it| it.0.name.chars().count()).fold(4, usize::max);
        let line = |name: &str, cells: [String; KEYS.len()]| {
            let cells =
                cells.iter().zip(KEYS).map(|(it, key)| format!(" {it:>0$}", key.len().max(11)));
            format!("  {name:<width$}{}\n", String::from_iter(cells))
        };
        let mut text = String::from(
            "By host: drops were lost on the way to it, resends and retries on the way from it\n",
        );
        text += &line("host", KEYS.map(String::from));
        for (host, counts) in ranked.iter().take(SHOWN) {
            text += &line(
                &host.name,
                counts.map(|it| known(it).map_or("unknown".into(), |it| it.to_string())),
            );
        }
        if let Some(more @ 1..) = ranked.len().checked_sub(SHOWN) {
            let _ = writeln!(text, "  --json has {more} more hosts, none with more losses");
        }
        text
    }
}
