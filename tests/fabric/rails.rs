//! Endpoints with several ports: who reaches whom, how large messages divide, and what is shared.

use std::time::Duration;

use tagwire::raw::rdma::device::sim::{Grants, NodeConfig, NodeId};
use tagwire::raw::rdma::device::{LinkLayer, Mtu};

use crate::world::*;

pub fn port(gigabits: u32) -> NodeConfig {
    let mut config = NodeConfig::default();
    config.limits.megabits = gigabits * 1000;
    config
}

/// A port that grants far less than it advertises.
pub fn port_with_small_queues() -> NodeConfig {
    let grants =
        Grants { inline: 0, send_depth: 3, recv_depth: 5, srq_depth: 2, cq_depth: 40, sges: 2 };
    NodeConfig { grants, ..port(100) }
}

/// A rank on each host, with all of that host's ports.
pub fn hosts(seed: u64, hosts: &[&[NodeConfig]], setup: &Setup) -> (World, Vec<Vec<NodeId>>) {
    let mut world = World::empty(seed);
    let add = |ports: &&[NodeConfig]| {
        let nodes: Vec<_> = ports.iter().map(|it| world.fabric.add_node(it.clone())).collect();
        world.add_with_ports(&nodes, setup).unwrap();
        nodes
    };
    let nodes = hosts.iter().map(add).collect();
    (world, nodes)
}

/// Lets two ranks find out which of their paths work.
pub fn acquaint(world: &mut World, a: usize, b: usize) {
    world.transfer(Letter::plain(a, b, 8));
    world.transfer(Letter::plain(b, a, 8));
    world.idle(Duration::from_secs(2));
}

/// The stripes that each of a rank's ports has fetched.
pub fn stripes(world: &World, rank: usize) -> Vec<u64> {
    let ports = world.ranks[rank].engine.routes().rdma().unwrap().ports().iter();
    ports.map(|it| it.total_stats()).map(|it| it.read_fetches + it.zero_copy_fetches).collect()
}

/// Gigabits a second of virtual time, for so many messages at once.
fn bandwidth(ports: [&[NodeConfig]; 2], transports: &str, count: u32, len: usize) -> f64 {
    let (mut world, _) = hosts(1, &ports, &Setup::over(transports));
    acquaint(&mut world, 0, 1);
    world.transfer(Letter::plain(0, 1, 4 * MIB));
    world.idle(Duration::from_millis(1));
    world.longest_step = 0;
    let start = world.fabric.now();
    let letters = (0..count).map(|id| Letter { id, ..Letter::plain(0, 1, len) });
    let ops: Vec<_> = letters.map(|it| (it, world.recv(it), world.send(it))).collect();
    ops.into_iter().for_each(|(letter, recv, send)| world.check(letter, send, recv));
    let time = world.fabric.now() - start;
    world.longest_step = 12;
    f64::from(count) * len as f64 * 8.0 / time.as_nanos() as f64
}

#[test]
fn two_equal_rails_give_at_least_1_9_times_the_bandwidth_of_one() {
    let (one, two) = ([port(100)], [port(100), port(100)]);
    for transports in [HYBRID, "rc", "xrc", "ud"] {
        for (count, len) in [(16, MIB), (1, 16 * MIB)] {
            let [single, double] =
                [&one[..], &two].map(|it| bandwidth([it; 2], transports, count, len));
            println!("{transports}, {count} of {len}: {single:.1} and {double:.1} Gb/s");
            assert!(single > 70.0 && double >= 1.9 * single, "{single} and {double}");
        }
    }
}

#[test]
fn stripes_are_in_proportion_to_the_slower_end_of_each_path() {
    let (fast, mixed) = ([port(100), port(100)], [port(100), port(25)]);
    // Equal halves would give 50.
    for ports in [[&mixed[..], &mixed], [&mixed, &fast]] {
        let got = bandwidth(ports, "rc", 4, 4 * MIB);
        assert!((118.0..125.0).contains(&got), "{got}");
    }
    // The fabric does not limit what a port receives, so the receiver's share shows in its pins.
    let (mut world, _) = hosts(1, &[&fast, &mixed], &Setup::over("rc"));
    acquaint(&mut world, 0, 1);
    world.transfer(Letter::plain(0, 1, 5 * MIB));
    let ports = world.ranks[1].engine.routes().rdma().unwrap().ports();
    assert_eq!([0, 1].map(|nth| ports[nth].pin_stats().pinned_bytes / MIB), [4, 1]);
}

#[test]
fn hosts_with_one_to_four_ports_all_talk_and_use_every_port() {
    let all = [port(100), port(100), port(100), port(100)];
    for transports in [HYBRID, "rc", "ud"] {
        let (mut world, _) =
            hosts(1, &[&all[..1], &all[..2], &all[..3], &all], &Setup::over(transports));
        world.rest = Rest::Audit;
        for (from, to) in (0..16).map(|n| (n / 4, n % 4)).filter(|(from, to)| from != to) {
            acquaint(&mut world, from, to);
            let before = stripes(&world, to);
            world.transfer(Letter::plain(from, to, MIB + 1));
            let after = stripes(&world, to);
            assert!(before.iter().zip(&after).all(|(a, b)| a < b), "{before:?} {after:?}");
            assert_eq!(
                after.iter().sum::<u64>() - before.iter().sum::<u64>(),
                from.max(to) as u64 + 1
            );
        }
    }
}

#[test]
fn striped_and_small_messages_match_in_the_order_sent_whole_or_truncated() {
    let (mut world, _) = hosts(1, &[&[port(100), port(10)][..]; 2], &Setup::over(HYBRID));
    acquaint(&mut world, 0, 1);
    let sizes =
        [(MIB, MIB), (8, 8), (MIB, 1000), (70_000, 70_000), (MIB, MIB - 1), (0, 0), (MIB, 0)];
    let letter =
        |(id, &(len, room))| Letter { id, room, any_tag: true, ..Letter::plain(0, 1, len) };
    let letters: Vec<_> = (0..21).zip(sizes.iter().cycle()).map(letter).collect();
    let sends: Vec<_> = letters.iter().map(|&it| world.send(it)).collect();
    let recvs: Vec<_> = letters.iter().map(|&it| world.recv(it)).collect();
    (0..letters.len()).for_each(|nth| world.check(letters[nth], sends[nth], recvs[nth]));
    assert!(stripes(&world, 1)[1] >= 6);
}

#[test]
fn ports_that_look_alike_but_are_on_separate_networks_find_their_partners() {
    for transports in [HYBRID, "rc", "ud"] {
        let two = [port(100), port(100)];
        let (mut world, nodes) = hosts(1, &[&two, &two, &two[..1]], &Setup::over(transports));
        // The second host has its ports the other way round, and the third has only one network.
        let networks = [(0, 0, 'a'), (0, 1, 'b'), (1, 0, 'b'), (1, 1, 'a'), (2, 0, 'b')];
        for (one, other) in networks.iter().flat_map(|one| networks.map(|other| (*one, other))) {
            if one.2 != other.2 {
                world.fabric.cut(nodes[one.0][one.1], nodes[other.0][other.1]);
            }
        }
        for (a, b) in [(0, 1), (2, 0), (1, 2)] {
            acquaint(&mut world, a, b);
        }
        world.transfer(Letter::plain(0, 1, MIB));
        assert_eq!(stripes(&world, 1), [1, 1]);
        world.transfer(Letter::plain(2, 0, MIB));
        assert_eq!(stripes(&world, 0), [0, 1]);
        // The pairs that never answered time out, which harms nothing.
        world.rest = Rest::Sleep;
        world.longest_step = 20;
        world.idle(Duration::from_secs(700));
        world.longest_step = 12;
        world.transfer(Letter::plain(0, 1, MIB));
        assert_eq!(stripes(&world, 1), [2, 2]);
    }
}

#[test]
fn a_host_on_infiniband_and_roce_reaches_hosts_that_do_not_reach_each_other() {
    let both = [port(100), NodeConfig { link: LinkLayer::Ethernet, ..port(100).without_xrc() }];
    let (mut world, _) = hosts(1, &[&both, &both[..1], &both[1..], &both], &Setup::over(HYBRID));
    for (other, expected) in [(1, [1, 0]), (2, [1, 1]), (3, [2, 2])] {
        acquaint(&mut world, other, 0);
        world.transfer(Letter::plain(other, 0, MIB));
        assert_eq!(stripes(&world, 0), expected);
    }
    for (at, other) in [(1, 2), (2, 1)] {
        assert!(
            world.peer(at, other).unwrap_err().to_string().contains("choose ports on one network")
        );
    }
}

#[test]
fn the_cap_on_connections_is_for_all_ports_together() {
    for (transports, cap) in [("rc", 2), ("rc", 3), ("rc,ud", 1), ("rc,ud", 4)] {
        let setup = Setup::over(transports).set("max-connections", &cap.to_string());
        let (mut world, _) = hosts(1, &[&[port(100), port(100)][..]; 6], &setup);
        for other in (1..6).cycle().take(15) {
            world.transfer(Letter::plain(other, 0, MIB));
        }
        let ports = world.ranks[0].ports.iter();
        let pairs: u64 = ports.map(|&it| world.fabric.usage(it).reliable_qps.peak).sum();
        assert_eq!((pairs, world.reported(0, "peak_connections")), (2 * cap, cap));
        assert!(stripes(&world, 0).iter().all(|&count| count > 0));
    }
}

#[test]
fn too_many_ports_are_refused_with_the_limit() {
    let mut world = World::empty(1);
    let nodes = [(); 5].map(|()| world.fabric.add_node(port(100)));
    let mut refusal = |nodes, setup| world.add_with_ports(nodes, &setup).unwrap_err().to_string();
    assert!(refusal(&nodes[..], Setup::over("ud")).contains("from 1 to 4 ports"));
    let tight = Setup::over("rc").set("max-connections", "1");
    assert!(refusal(&nodes[..2], tight).contains("more ports than connections"));
}

#[test]
fn at_the_smallest_mtu_the_address_of_four_ports_fits_the_first_packet() {
    let mut narrow = port(100);
    narrow.limits.mtu = Mtu::B256;
    let all = vec![narrow; 4];
    let (mut world, _) = hosts(1, &[&all, &all], &Setup::over("ud"));
    acquaint(&mut world, 0, 1);
}

#[test]
fn the_report_has_a_line_for_each_port() {
    let (mut world, nodes) = hosts(1, &[&[port(100), port(25)][..]; 2], &Setup::over("rc"));
    acquaint(&mut world, 0, 1);
    world.transfer(Letter::plain(1, 0, MIB));
    world.fabric.set_port_up(nodes[0][0], false);
    world.transfer(Letter::plain(0, 1, 8));
    let report = world.ranks[0].engine.report();
    let lines: Vec<_> = report.lines().collect();
    let expected = [
        " peer=0 transport=rc ",
        " device=sim0:1,sim1:1 ",
        " port=sim0:1 state=down megabits=100000 ",
        " port=sim1:1 state=up megabits=25000 ",
        " failovers=1",
    ];
    assert!(
        lines.len() == 5 && lines.iter().zip(expected).all(|(line, part)| line.contains(part)),
        "{report}"
    );
    assert_eq!(report.matches(" stripes=1 max_connections=32 ").count(), 2, "{report}");
}

#[test]
fn each_port_keeps_to_what_it_was_granted() {
    let (mixed, mirrored) =
        ([port(100), port_with_small_queues()], [port_with_small_queues(), port(100)]);
    for transports in [HYBRID, "rc", "xrc", "ud"] {
        let (mut world, _) = hosts(1, &[&mixed, &mirrored], &Setup::over(transports));
        acquaint(&mut world, 0, 1);
        for (from, len) in [(0, 8), (1, 8), (0, MIB), (1, MIB)] {
            (0..4).for_each(|_| world.transfer(Letter::plain(from, 1 - from, len)));
        }
        assert!((0..2).all(|rank| stripes(&world, rank).iter().all(|&count| count > 0)));
    }
}
