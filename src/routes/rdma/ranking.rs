//! Orders a host's RDMA ports by speed, and then by how near they are to the calling thread.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::{fmt, fs};

use tagwire_transports::rdma::device::LinkLayer;

const NODES: &str = "/sys/devices/system/node";

/// A port that looks usable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Usable<'a> {
    pub device: &'a str,
    pub number: u8,
    pub link: LinkLayer,
    /// Zero if it does not tell.
    pub megabits: u32,
    pub numa_node: Option<u32>,
}

impl fmt::Display for Usable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

impl Usable<'_> {
    /// Why it is not worth using beside `best`. It would add little, and is usually on a network
    /// that is there for other traffic.
    pub fn is_outrun_by(&self, best: &Self) -> Option<String> {
        let [ours, theirs] = [self, best].map(|it| f64::from(it.megabits) / 1000.0);
        (self.megabits > 0 && 2 * self.megabits < best.megabits)
            .then(|| format!("it has {ours} Gb/s, under half of the {theirs} of {best}"))
    }
}

pub(super) fn sort(ports: &mut [Usable]) {
    best_first(ports, &distances().unwrap_or_default());
}

/// Equals keep their order. Nearness counts only among ports with the link of the first fastest
/// one, so that ranks on different NUMA nodes do not end up one on InfiniBand and one on Ethernet.
fn best_first(ports: &mut [Usable], distances: &[(u32, u32)]) {
    let common = ports.iter().min_by_key(|port| Reverse(port.megabits)).map(|port| port.link);
    ports.sort_by_key(|port| {
        let known = distances.iter().find(|&&(to, _)| Some(to) == port.numa_node);
        let distance = known.map_or(u32::MAX, |&(_, distance)| distance);
        (Reverse(port.megabits), Some(port.link) != common, distance)
    });
}

/// Each NUMA node, with its distance from the one that this thread runs on.
fn distances() -> Option<Vec<(u32, u32)>> {
    let (mut cpu, mut here) = (0u32, 0u32);
    // SAFETY: the call only writes the two integers.
    unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut here, 0usize) };
    let row = fs::read_to_string(format!("{NODES}/node{here}/distance")).ok()?;
    // The row has one number for each node that exists, and their numbers may have gaps.
    let nodes: BTreeSet<u32> = (fs::read_dir(NODES).ok()?.flatten())
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
        .collect();
    let row = row.split_whitespace().map(|distance| distance.parse().ok());
    nodes.into_iter().zip(row).map(|(node, distance)| Some((node, distance?))).collect()
}

#[cfg(test)]
mod tests {
    use LinkLayer::{Ethernet, InfiniBand};

    use super::*;

    const FROM_NODE_8: &[(u32, u32)] = &[(0, 32), (1, 12), (8, 10)];

    fn order(places: &[(Option<u32>, LinkLayer, u32)], distances: &[(u32, u32)]) -> Vec<u8> {
        let port = |(number, &(numa_node, link, megabits))| Usable {
            device: "",
            number,
            link,
            megabits,
            numa_node,
        };
        let mut ports: Vec<_> = (0..).zip(places).map(port).collect();
        best_first(&mut ports, distances);
        ports.iter().map(|port| port.number).collect()
    }

    #[test]
    fn the_nearest_adapter_comes_first_and_equals_keep_their_order() {
        let places = [None, Some(0), Some(8), Some(1), Some(8)].map(|node| (node, InfiniBand, 1));
        assert_eq!(order(&places, FROM_NODE_8), [2, 4, 3, 1, 0]);
        assert_eq!(order(&places, &[]), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn nearness_never_picks_another_kind_of_link_or_a_slower_port() {
        let places = [
            (Some(8), Ethernet, 25),
            (Some(0), InfiniBand, 200),
            (Some(8), Ethernet, 200),
            (Some(1), InfiniBand, 200),
            (Some(8), InfiniBand, 100),
        ];
        assert_eq!(order(&places, FROM_NODE_8), [3, 1, 2, 4, 0]);
    }
}
