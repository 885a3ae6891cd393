//! The figures of all links, and which of them stand out.

use std::collections::BTreeMap;

use serde_json::json;

use crate::Result;
use crate::bench::team::Carriers;

/// A link stands out if it takes so many times the typical time. Latency differs with the number
/// of switches, but a link at half its width must not pass.
pub const LATENCY_FACTOR: f64 = 2.0;
pub const BANDWIDTH_FACTOR: f64 = 1.5;

/// A link as one of its ends has timed it.
#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    pub latency_us: f64,
    pub p99_us: f64,
    /// From that end, and to it.
    pub mb_s: [f64; 2],
    pub transport: String,
}

impl Timing {
    pub fn better(self, other: Self) -> Self {
        let mb_s = [0, 1].map(|way| self.mb_s[way].max(other.mb_s[way]));
        Self { mb_s, ..if self.latency_us <= other.latency_us { self } else { other } }
    }

    fn slower_way(&self) -> f64 {
        self.mb_s[0].min(self.mb_s[1])
    }
}

/// What a sound link gives: the figure that a quarter of them beat, which stands even if most are bad.
#[derive(Clone, Copy)]
pub struct Typical {
    pub latency_us: f64,
    pub mb_s: f64,
}

impl Typical {
    pub fn of<'a>(links: impl Iterator<Item = &'a Timing>) -> Option<Self> {
        let (mut latencies, mut rates): (Vec<_>, Vec<_>) =
            links.map(|it| (it.latency_us, it.slower_way())).unzip();
        let quarter = latencies.len().checked_sub(1)? / 4;
        let latency_us = *latencies.select_nth_unstable_by(quarter, f64::total_cmp).1;
        Some(Self {
            latency_us,
            mb_s: *rates.select_nth_unstable_by(quarter, |a, b| b.total_cmp(a)).1,
        })
    }

    /// How many times as slow a link is, in latency and in its slower way.
    pub fn ratios(self, link: &Timing) -> [f64; 2] {
        [link.latency_us / self.latency_us, self.mb_s / link.slower_way()]
    }

    pub fn is_beyond(self, link: &Timing) -> bool {
        let [latency, bandwidth] = self.ratios(link);
        latency > LATENCY_FACTOR || bandwidth > BANDWIDTH_FACTOR
    }
}

/// What one host has found, by the other hosts' numbers.
pub struct Row {
    pub timings: Vec<Option<Timing>>,
    pub failures: Vec<(usize, String)>,
    pub carriers: Carriers,
}

impl Row {
    pub fn to_bytes(&self) -> Vec<u8> {
        let flat = |it: &Timing| json!([it.latency_us, it.p99_us, it.mb_s, it.transport]);
        let timings = Vec::from_iter(self.timings.iter().map(|it| it.as_ref().map(flat)));
        json!([timings, self.failures, self.carriers.to_text()]).to_string().into()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (timings, failures, carriers): (Vec<Option<_>>, _, String) =
            serde_json::from_slice(bytes)?;
        let timing =
            |(latency_us, p99_us, mb_s, transport)| Timing { latency_us, p99_us, mb_s, transport };
        let timings = timings.into_iter().map(|it| it.map(timing)).collect();
        Ok(Self { timings, failures, carriers: Carriers::from_text(&carriers) })
    }
}

/// A pair of hosts, the lower number first.
pub type Pair = (usize, usize);

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    /// By the first of its pair.
    Timed(Timing),
    Dead(String),
    /// Neither end could tell the first host.
    Unknown,
}

pub struct Fabric {
    pub names: Vec<String>,
    pub carriers: Carriers,
    pub links: BTreeMap<Pair, Link>,
    pub typical: Option<Typical>,
    /// The dead links, and then the slow ones, the worst first.
    pub outliers: Vec<Pair>,
    /// The hosts that have several outliers, which are most of their links; and how many.
    pub bad_hosts: BTreeMap<usize, usize>,
}

impl Fabric {
    pub fn new(names: Vec<String>, rows: Vec<Option<Row>>) -> Self {
        let (count, mut carriers) = (names.len(), Carriers::default());
        let pairs = (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b)));
        let mut links = BTreeMap::from_iter(pairs.map(|pair| (pair, Link::Unknown)));
        for (me, row) in rows.into_iter().enumerate().filter_map(|(me, row)| Some((me, row?))) {
            carriers.merge(&row.carriers);
            for (other, timing) in row.timings.into_iter().enumerate() {
                if let (Some(mut timing), Some(link @ Link::Unknown)) =
                    (timing, links.get_mut(&(me.min(other), me.max(other))))
                {
                    timing.mb_s.rotate_left(usize::from(other < me));
                    *link = Link::Timed(timing);
                }
            }
            for (other, why) in row.failures {
                if let Some(link @ (Link::Unknown | Link::Timed(_))) =
                    links.get_mut(&(me.min(other), me.max(other)))
                {
                    *link = Link::Dead(format!("at {}, {why}", names[me]));
                }
            }
        }
        let typical = Typical::of(links.values().filter_map(Link::timing));
        let badness = |(&pair, link): (&Pair, &Link)| match (link, typical) {
            (Link::Dead(_), _) => Some((pair, f64::INFINITY)),
            (Link::Timed(it), Some(typical)) if typical.is_beyond(it) => {
                Some((pair, typical.ratios(it).into_iter().fold(0.0, f64::max)))
            }
            _ => None,
        };
        let mut outliers = Vec::from_iter(links.iter().filter_map(badness));
        outliers.sort_by(|a, b| b.1.total_cmp(&a.1));
        let outliers = Vec::from_iter(outliers.into_iter().map(|it| it.0));
        let bad_hosts = blame(count, &outliers);
        Self { names, carriers, links, typical, outliers, bad_hosts }
    }

    /// The link between two hosts, which is none for a host and itself.
    pub fn between(&self, a: usize, b: usize) -> Option<&Link> {
        self.links.get(&(a.min(b), a.max(b)))
    }

    pub fn dead_links(&self) -> usize {
        self.links.values().filter(|it| matches!(it, Link::Dead(_))).count()
    }
}

/// Takes the hosts with the most outliers first. A link that one of them explains counts against
/// no other, or a few bad hosts would make all the rest look bad.
fn blame(hosts: usize, outliers: &[Pair]) -> BTreeMap<usize, usize> {
    let mut partners = vec![Vec::new(); hosts];
    for &(a, b) in outliers {
        partners[a].push(b);
        partners[b].push(a);
    }
    let (mut order, mut bad) = (Vec::from_iter(0..hosts), BTreeMap::new());
    order.sort_by_key(|&host| std::cmp::Reverse(partners[host].len()));
    for host in order {
        let own = partners[host].iter().filter(|it| !bad.contains_key(*it)).count();
        if own >= 2 && 2 * own > hosts - 1 - bad.len() {
            bad.insert(host, partners[host].len());
        }
    }
    bad
}

impl Link {
    pub fn timing(&self) -> Option<&Timing> {
        if let Self::Timed(timing) = self { Some(timing) } else { None }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Hosts whose links vary a little, and take as many times as long as `slow` says for each way.
    pub fn fabric(hosts: usize, slow: impl Fn(usize, usize) -> f64) -> Fabric {
        let noise = |a: usize, b: usize| 1.0 + ((a + b) * 7 % 10) as f64 / 50.0;
        let timing = |a, b| Timing {
            latency_us: 1.5 * noise(a, b) * slow(a, b).min(slow(b, a)),
            p99_us: 9.0,
            mb_s: [slow(a, b), slow(b, a)].map(|it| 12_000.0 / noise(a, b) / it),
            transport: "rc".into(),
        };
        let row = |me| {
            let timings = (0..hosts).map(|other| (other != me).then(|| timing(me, other)));
            Some(Row {
                timings: timings.collect(),
                failures: Vec::new(),
                carriers: Carriers::default(),
            })
        };
        Fabric::new(
            (0..hosts).map(|it| format!("n{it:03}")).collect(),
            (0..hosts).map(row).collect(),
        )
    }

    #[test]
    fn a_link_at_half_speed_one_way_is_the_only_outlier() {
        for hosts in [3, 4, 40] {
            assert_eq!(fabric(hosts, |_, _| 1.0).outliers, []);
            let found = fabric(hosts, |a, b| if (a, b) == (2, 1) { 2.0 } else { 1.0 });
            assert_eq!((&found.outliers[..], found.bad_hosts.len()), (&[(1, 2)][..], 0));
            let [there, back] = found.between(2, 1).unwrap().timing().unwrap().mb_s;
            assert_eq!(there, 2.0 * back);
        }
    }

    #[test]
    fn slow_hosts_are_blamed_and_their_partners_are_not() {
        for (hosts, bad) in [(3, &[1][..]), (4, &[0]), (5, &[1, 4]), (40, &[7, 8, 30])] {
            let mut slow =
                fabric(hosts, |a, b| if bad.contains(&a) || bad.contains(&b) { 5.0 } else { 1.0 });
            assert!(slow.outliers.iter().all(|(a, b)| bad.contains(a) || bad.contains(b)));
            assert!(slow.bad_hosts.keys().eq(bad), "{hosts}: {:?}", slow.bad_hosts);
            assert_eq!(slow.bad_hosts.pop_first().unwrap().1, hosts - 1);
        }
    }

    #[test]
    fn a_host_that_cannot_report_is_known_by_its_partners() {
        let timing =
            Timing { latency_us: 1.0, p99_us: 2.0, mb_s: [3.0, 4.0], transport: "ud".into() };
        let row = |timings, failures| {
            let row = Row { timings, failures, carriers: Carriers::default() };
            Row::from_bytes(&row.to_bytes()).ok()
        };
        let first = row(vec![None, None, Some(timing.clone())], vec![(1, "silent".into())]);
        let last = row(vec![Some(timing.clone()), Some(timing), None], vec![]);
        let found = Fabric::new(["a", "b", "c"].map(String::from).into(), vec![first, None, last]);
        assert_eq!(found.between(0, 1), Some(&Link::Dead("at a, silent".into())));
        assert_eq!(found.between(1, 2).unwrap().timing().unwrap().mb_s, [4.0, 3.0]);
        assert_eq!((found.dead_links(), &found.outliers[..]), (1, &[(0, 1)][..]));
    }
}
