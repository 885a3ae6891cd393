//! Orders a host's RDMA adapters by how near they are to the calling thread.

use std::collections::BTreeSet;
use std::fs;

use tagwire_transports::rdma::device::LinkLayer;
use tagwire_transports::rdma::device::verbs::DeviceInfo;

const NODES: &str = "/sys/devices/system/node";

/// Where an adapter is, and the link of its first usable port.
type Place = (Option<u32>, Option<LinkLayer>);

pub(super) fn sort(devices: &mut [DeviceInfo]) {
    let place = |device: &DeviceInfo| {
        let usable = device.ports.iter().flatten().find(|port| port.usable.is_ok());
        (device.numa_node, usable.map(|port| port.link))
    };
    nearest_first(devices, place, &distances().unwrap_or_default());
}

/// Equals keep their order. Only adapters with the link of the first usable one move ahead, so
/// that ranks on different NUMA nodes do not end up one on InfiniBand and one on Ethernet.
fn nearest_first<T>(devices: &mut [T], place: impl Fn(&T) -> Place, distances: &[(u32, u32)]) {
    let common = devices.iter().find_map(|device| place(device).1);
    devices.sort_by_key(|device| {
        let (node, link) = place(device);
        let known = distances.iter().find(|&&(to, _)| Some(to) == node);
        (link != common, known.map_or(u32::MAX, |&(_, distance)| distance))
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
    use super::*;

    const IB: Option<LinkLayer> = Some(LinkLayer::InfiniBand);
    const ETHERNET: Option<LinkLayer> = Some(LinkLayer::Ethernet);
    const FROM_NODE_8: &[(u32, u32)] = &[(0, 32), (1, 12), (8, 10)];

    fn order(places: &[Place], distances: &[(u32, u32)]) -> Vec<usize> {
        let mut order: Vec<_> = (0..places.len()).collect();
        nearest_first(&mut order, |&index| places[index], distances);
        order
    }

    #[test]
    fn the_nearest_adapter_comes_first_and_equals_keep_their_order() {
        let places = [(None, IB), (Some(0), IB), (Some(8), IB), (Some(1), IB), (Some(8), IB)];
        assert_eq!(order(&places, FROM_NODE_8), [2, 4, 3, 1, 0]);
        assert_eq!(order(&places, &[]), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn nearness_never_picks_another_kind_of_link_or_an_unusable_adapter() {
        let places = [(Some(8), None), (Some(0), IB), (Some(8), ETHERNET), (Some(1), IB)];
        assert_eq!(order(&places, FROM_NODE_8)[..2], [3, 1]);
    }
}
