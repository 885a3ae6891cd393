//! What `links` found, as text, JSON and heat maps. Only JSON grows with the number of links.

use std::fmt::Write;

use serde_json::{Value, json};

use super::findings::{Fabric, Link, Pair, Timing};
use super::meeting::Method;
use crate::bench::report::describe;
use crate::plot::{Cell, HeatMap, Plot};
use crate::{Result, hosts};

/// So many links get a table, and so many outliers of each kind a line.
const TABULATED: usize = 28;
const NAMED: usize = 20;

fn title(fabric: &Fabric, Method { small, large, .. }: &Method) -> [String; 2] {
    let [transport, device] = fabric.carriers.names().map(|it| hosts::brief(&it));
    let (version, links) = (env!("CARGO_PKG_VERSION"), fabric.links.len());
    [
        format!(
            "tagwire benchmark: links, version: {version}, links: {links}, sizes: {small} and {large}"
        ),
        format!("transport: {transport}, device: {device}, hosts: {}", hosts::brief(&fabric.names)),
    ]
}

pub fn text(fabric: &Fabric, method: &Method) -> String {
    let Fabric { names, links, typical, outliers, bad_hosts, .. } = fabric;
    let mut text = format!("# {}\n", title(fabric, method).join("\n# "));
    if links.len() <= TABULATED {
        text += &table(fabric);
    }
    if let Some(it) = typical {
        let _ = writeln!(text, "Typical link: {:.3} us, {:.2} MB/s", it.latency_us, it.mb_s);
    }
    let is_of = |host: usize| move |pair: &&Pair| pair.0 == host || pair.1 == host;
    for (&host, count) in bad_hosts.iter().take(NAMED) {
        let worst = outliers.iter().find(is_of(host)).expect("a bad host has outliers");
        let (name, all, worst) = (&names[host], names.len() - 1, sentence(fabric, *worst));
        let _ = writeln!(
            text,
            "Outlier: host {name}, in {count} of its {all} links; the worst is {worst}"
        );
    }
    let is_explained = |(a, b): &&Pair| bad_hosts.contains_key(a) || bad_hosts.contains_key(b);
    let others = Vec::from_iter(outliers.iter().filter(|it| !is_explained(it)));
    for &&pair in others.iter().take(NAMED) {
        let _ = writeln!(text, "Outlier: {}", sentence(fabric, pair));
    }
    let _ = match [bad_hosts.len(), others.len()].map(|count| count.saturating_sub(NAMED)) {
        _ if outliers.is_empty() && links.len() == 1 => {
            writeln!(text, "One link has none to be compared with")
        }
        _ if outliers.is_empty() => writeln!(text, "No outlier"),
        [0, 0] => Ok(()),
        [hosts, links] => writeln!(text, "--json has {hosts} more hosts and {links} more links"),
    };
    let _ = match links.values().filter(|it| **it == Link::Unknown).count() {
        0 => Ok(()),
        count => writeln!(
            text,
            "Links whose ends both failed to reach {}, and are not known: {count}",
            names[0]
        ),
    };
    text
}

fn table(Fabric { names, links, .. }: &Fabric) -> String {
    let width = names.iter().map(|it| it.chars().count()).max().unwrap_or(0).max(6) + 2;
    let line = |a: &str, b: &str, cells: [String; 5]| {
        format!("{a:<width$}{b:<width$}{}\n", cells.map(|it| format!("{it:>15}")).concat())
    };
    let headings = ["Median (us)", "P99 (us)", "A to B (MB/s)", "B to A (MB/s)", "Transport"];
    let row = |(&(a, b), link): (&Pair, &Link)| {
        let cells = link.timing().map_or(["-"; 5].map(String::from), |it| {
            let [median, p99] = [it.latency_us, it.p99_us].map(|it| format!("{it:.3}"));
            let [there, back] = it.mb_s.map(|it| format!("{it:.2}"));
            [median, p99, there, back, it.transport.clone()]
        });
        line(&names[a], &names[b], cells)
    };
    line("# A", "B", headings.map(String::from)) + &String::from_iter(links.iter().map(row))
}

fn sentence(fabric: &Fabric, pair: Pair) -> String {
    let (a, b) = (&fabric.names[pair.0], &fabric.names[pair.1]);
    match (&fabric.links[&pair], fabric.typical) {
        (Link::Timed(it), Some(typical)) => {
            let Timing { latency_us, mb_s: [there, back], transport, .. } = it;
            let ratio = typical.ratios(it).into_iter().fold(0.0, f64::max);
            format!(
                "{a} - {b}, {ratio:.1} times as slow: {latency_us:.3} us, {there:.2} MB/s there \
                 and {back:.2} back, over {transport}"
            )
        }
        (Link::Dead(why), _) => format!("{a} - {b}, which carries nothing: {why}"),
        _ => format!("{a} - {b}"),
    }
}

/// One figure of the link from one host to another.
type Figure = fn(&Timing, usize, usize) -> f64;
const LATENCY: Figure = |it, _, _| it.latency_us;
const BANDWIDTH: Figure = |it, from, to| it.mb_s[usize::from(from > to)];

pub fn json(fabric: &Fabric, method: &Method) -> Value {
    let Fabric { names, links, typical, outliers, bad_hosts, .. } = fabric;
    let round = |figure: f64| (figure * 1e3).round() / 1e3;
    let matrix = |figure: Figure| -> Value {
        let cell = |a, b| Some(round(figure(fabric.between(a, b)?.timing()?, a, b)));
        (0..names.len()).map(|a| Value::from_iter((0..names.len()).map(|b| cell(a, b)))).collect()
    };
    let outlier = |&(a, b): &Pair| match &links[&(a, b)] {
        Link::Dead(why) => json!({ "hosts": [names[a], names[b]], "error": why }),
        link => json!({
            "hosts": [names[a], names[b]],
            "latency_us": link.timing().map(|it| round(it.latency_us)),
            "bandwidth_mb_s": link.timing().map(|it| it.mb_s.map(round)),
            "transport": link.timing().map(|it| &it.transport),
        }),
    };
    let mut object = json!({
        "benchmark": "links",
        "version": env!("CARGO_PKG_VERSION"),
        "hosts": names,
        "sizes": [method.small, method.large],
        "typical_latency_us": typical.map(|it| round(it.latency_us)),
        "typical_bandwidth_mb_s": typical.map(|it| round(it.mb_s)),
        "outlier_hosts": Vec::from_iter(bad_hosts.keys().map(|&host| &names[host])),
    });
    object["outliers"] = outliers.iter().map(outlier).collect();
    object["latency_us"] = matrix(LATENCY);
    object["p99_us"] = matrix(|it, _, _| it.p99_us);
    object["bandwidth_mb_s"] = matrix(BANDWIDTH);
    describe(&mut object, &fabric.carriers);
    object
}

pub fn draw(plot: Plot, fabric: &Fabric, method: &Method) -> Result<()> {
    let cell =
        |figure: Figure, a, b, slowness: fn(f64, f64) -> f64, typical| match fabric.between(a, b) {
            Some(Link::Timed(it)) => {
                let value = figure(it, a, b);
                Cell::Figure { value, slowness: slowness(value, typical) }
            }
            Some(Link::Dead(_)) => Cell::Dead,
            Some(Link::Unknown) | None => Cell::Blank,
        };
    let (latency, rate) = fabric.typical.map_or((0.0, 0.0), |it| (it.latency_us, it.mb_s));
    let maps = [
        HeatMap {
            title: format!("Median latency (us), typically {latency:.2}"),
            cell: &|a, b| cell(LATENCY, a, b, |value, typical| value / typical, latency),
        },
        HeatMap {
            title: format!("Bandwidth from row to column (MB/s), typically {rate:.0}"),
            cell: &|a, b| cell(BANDWIDTH, a, b, |value, typical| typical / value, rate),
        },
    ];
    plot.draw_heat_maps(&title(fabric, method).join("\n"), &fabric.names, &maps)
}

#[cfg(test)]
mod tests {
    use super::super::findings::tests::fabric;
    use super::*;

    #[test]
    fn a_thousand_hosts_fit_a_screen_and_a_small_picture() {
        let slow = |a: usize, b: usize| match (a.min(b), a.max(b)) {
            (123, 777) => 30.0,
            (500, _) | (_, 500) => 3.0,
            _ => 1.0,
        };
        let (fabric, method) =
            (fabric(1000, slow), Method { small: 8, large: 1 << 20, round_trips: 1 });
        let text = text(&fabric, &method);
        assert_eq!(text.lines().count(), 5, "{text}");
        assert!(text.contains("host n500, in 999 of its 999 links"), "{text}");
        assert!(text.contains("Outlier: n123 - n777, "), "{text}");
        let file = tempfile::NamedTempFile::new().unwrap();
        draw(Plot::create(file.path()).unwrap(), &fabric, &method).unwrap();
        let svg = std::fs::read_to_string(file.path()).unwrap();
        assert!(svg.len() < 3 << 20, "{}", svg.len());
        // The one link is in each map twice, and the colour is in the key.
        assert_eq!(svg.matches(r##"fill="#7F0000""##).count(), 4 + 1);
    }
}
