//! A port fails, and its traffic moves to another with nothing lost or repeated.

use std::time::Duration;

use tagwire::raw::Outcome;
use tagwire::raw::rdma::device::sim::{Faults, NodeId};
use tagwire::raw::rdma::device::{Mtu, QpNum};

use crate::rails::{acquaint, hosts, port, stripes};
use crate::world::*;

const TRANSPORTS: [&str; 4] = [HYBRID, "rc", "xrc", "ud"];

#[derive(Clone, Copy, Debug)]
enum Failure {
    /// The link goes down, and the port says so.
    Down,
    /// Nothing gets through, and nobody is told.
    Cut,
    /// The adapter breaks the port's UD queue pair.
    Broken,
    /// The device refuses every call.
    Gone,
}

const FAILURES: [Failure; 4] = [Failure::Down, Failure::Cut, Failure::Broken, Failure::Gone];

fn fail(world: &World, nodes: &[Vec<NodeId>], (host, nth): (usize, usize), failure: Failure) {
    let node = nodes[host][nth];
    match failure {
        Failure::Down => world.fabric.set_port_up(node, false),
        Failure::Cut => nodes[1 - host].iter().for_each(|&far| world.fabric.cut(node, far)),
        Failure::Broken => assert!(world.fabric.break_qp(node, QpNum(0x20))),
        Failure::Gone => world.fabric.kill(world.ranks[host].ports[nth]),
    }
}

fn two_by_two(seed: u64, setup: &Setup) -> (World, Vec<Vec<NodeId>>) {
    // A frame that the first port took whole needs several on the second.
    let mut narrow = port(100);
    narrow.limits.mtu = Mtu::B1024;
    hosts(seed, &[&[port(100), narrow][..]; 2], setup)
}

/// Starts letters both ways. Each receive takes any tag, so a loss, a repeat or a swap shows.
pub fn start(world: &mut World, sizes: &[usize], count: u32) -> Vec<(Letter, Op, Op)> {
    let letter = |(id, &len): (u32, &usize)| {
        let from = usize::from(id % 3 == 2);
        Letter { id, any_tag: true, packed: id % 7 == 6, ..Letter::plain(from, 1 - from, len) }
    };
    let letters = (0..count).zip(sizes.iter().cycle()).map(letter);
    letters.map(|it| (it, world.send(it), world.recv(it))).collect()
}

pub fn finish(world: &mut World, letters: Vec<(Letter, Op, Op)>) {
    letters.into_iter().for_each(|(letter, send, recv)| world.check(letter, send, recv));
}

/// Fails each port in each way, some steps into a batch of letters.
fn survives(sizes: &[usize], count: u32, most_steps: usize) {
    let mut random = fastrand::Rng::with_seed(count.into());
    let seeds = std::env::var("FAILOVER_SEEDS").map_or(1, |it| it.parse().unwrap());
    let (mut runs, mut interrupted) = (0, 0);
    for transports in TRANSPORTS.repeat(seeds) {
        for (failure, place) in
            FAILURES.into_iter().flat_map(|it| [(0, 0), (1, 0), (0, 1), (1, 1)].map(|at| (it, at)))
        {
            let (seed, steps) = (random.u64(..), random.usize(..=most_steps));
            println!("{transports}: {failure:?} at {place:?} after {steps} steps, seed {seed}");
            let (mut world, nodes) = two_by_two(seed, &Setup::over(transports));
            world.rest = [Rest::Never, Rest::Sleep]
                [usize::from(random.bool() && !matches!(failure, Failure::Gone))];
            acquaint(&mut world, 0, 1);
            world.fabric.set_faults(Faults { loss: 0.01, reordering: 0.05, ..Faults::default() });
            let letters = start(&mut world, sizes, count);
            (0..steps).for_each(|_| world.step());
            runs += 1;
            interrupted += usize::from(letters.iter().any(|it| !world.has_ended(it.2)));
            fail(&world, &nodes, place, failure);
            finish(&mut world, letters);
            for _ in 0..2 {
                let later = start(&mut world, &[8, 300_000, 9000], 6);
                finish(&mut world, later);
            }
            // Single copies go on, on the port that is left.
            let before = stripes(&world, 1 - place.0).iter().sum::<u64>();
            world.transfer(Letter::plain(place.0, 1 - place.0, 300_000));
            assert!(stripes(&world, 1 - place.0).iter().sum::<u64>() > before);
            assert!(world.fabric.now() < Duration::from_secs(12), "{:?}", world.fabric.now());
        }
    }
    assert!(count == 0 || 4 * interrupted > 3 * runs, "{interrupted} of {runs}");
}

#[test]
fn a_port_fails_while_idle() {
    survives(&[], 0, 0);
}

#[test]
fn a_port_fails_amid_eager_messages() {
    survives(&[8, 16_000, 0, 700, 8000], 200, 30);
}

#[test]
fn a_port_fails_amid_rendezvous() {
    survives(&[MIB, 8, 200_000, 40_000], 12, 60);
}

#[test]
fn a_port_that_is_down_before_the_first_contact_is_passed_over() {
    for transports in TRANSPORTS {
        for (place, failure) in
            [(0, 0), (1, 0)].into_iter().flat_map(|at| FAILURES.map(|it| (at, it)))
        {
            let (mut world, nodes) = two_by_two(1, &Setup::over(transports));
            fail(&world, &nodes, place, failure);
            let letters = start(&mut world, &[8, 300_000], 6);
            finish(&mut world, letters);
        }
    }
}

#[test]
fn different_ports_fail_at_the_two_ends_and_a_host_with_one_port_follows_its_peer() {
    for transports in TRANSPORTS {
        for (ports, places) in [(2, &[(0, 0), (1, 1)][..]), (1, &[(1, 0)])] {
            let two = [port(100), port(100)];
            let (mut world, nodes) = hosts(1, &[&two[..ports], &two], &Setup::over(transports));
            acquaint(&mut world, 0, 1);
            let letters = start(&mut world, &[8, MIB, 9000], 12);
            (0..20).for_each(|_| world.step());
            places.iter().for_each(|&place| fail(&world, &nodes, place, Failure::Cut));
            finish(&mut world, letters);
        }
    }
}

#[test]
fn ports_that_go_down_in_turn_are_used_again_when_they_return() {
    for transports in TRANSPORTS {
        let (mut world, nodes) = two_by_two(1, &Setup::over(transports));
        acquaint(&mut world, 0, 1);
        for node in nodes[0].repeat(2) {
            world.fabric.set_port_up(node, false);
            let letters = start(&mut world, &[8, 9000], 30);
            finish(&mut world, letters);
            world.fabric.set_port_up(node, true);
            world.idle(Duration::from_secs(3));
        }
        world.transfer(Letter::plain(1, 0, MIB));
        assert_eq!(stripes(&world, 0), [1, 1], "{transports}");
        assert!(world.reported(0, "failovers") >= 4);
    }
}

#[test]
fn a_path_that_was_cut_amid_a_transfer_is_used_again_when_it_returns() {
    for (transports, steps) in
        TRANSPORTS.into_iter().flat_map(|it| (0..12).map(move |n| (it, 3 * n)))
    {
        println!("{transports} after {steps} steps");
        let (mut world, nodes) = two_by_two(1, &Setup::over(transports));
        world.rest = Rest::Sleep;
        acquaint(&mut world, 0, 1);
        world.transfer(Letter::plain(0, 1, 300_000));
        let letters = start(&mut world, &[4 * MIB], 1);
        (0..steps).for_each(|_| world.step());
        let cut = world.fabric.now();
        fail(&world, &nodes, (0, 1), Failure::Cut);
        finish(&mut world, letters);
        assert!(world.fabric.now() - cut < Duration::from_millis(2500));
        world.idle(Duration::from_secs(3));
        nodes[1].iter().for_each(|&far| world.fabric.mend(nodes[0][1], far));
        world.idle(Duration::from_secs(3));
        let before = stripes(&world, 0)[1];
        for _ in 0..2 {
            world.transfer(Letter::plain(1, 0, 300_000));
            world.idle(Duration::from_millis(100));
        }
        assert!(stripes(&world, 0)[1] > before);
    }
}

#[test]
fn a_close_delivers_what_a_failed_port_had_taken() {
    for transports in TRANSPORTS {
        let (mut world, nodes) = two_by_two(1, &Setup::over(transports));
        acquaint(&mut world, 0, 1);
        world.transfer(Letter::plain(0, 1, 8));
        fail(&world, &nodes, (0, 0), Failure::Cut);
        let letter = Letter { id: 1, ..Letter::plain(0, 1, 100) };
        let (send, recv, never) = (world.send(letter), world.recv(letter), world.recv(letter));
        assert!(world.has_ended(send));
        world.ranks[0].close();
        world.check(letter, send, recv);
        let end = world.wait(never);
        let error = world.ranks[1].engine.result(&end, 0).unwrap_err().to_string();
        assert!(error.ends_with("it has closed its endpoint"), "{error}");
        assert!(world.fabric.now() < Duration::from_secs(3), "{:?}", world.fabric.now());
    }
}

#[test]
fn a_peer_that_only_computes_loses_no_path() {
    for transports in TRANSPORTS {
        let (mut world, _) = two_by_two(1, &Setup::over(transports));
        acquaint(&mut world, 0, 1);
        world.ranks[1].computing = true;
        let letters = start(&mut world, &[8, MIB], 6);
        world.idle(Duration::from_secs(20));
        world.ranks[1].computing = false;
        finish(&mut world, letters);
        assert_eq!([0, 1].map(|rank| world.reported(rank, "failovers")), [0, 0]);
        assert!(stripes(&world, 1).iter().all(|&count| count > 0));
    }
}

#[test]
fn with_no_timeout_every_link_may_be_out_for_minutes_and_a_peer_stopped_for_an_hour() {
    for (transports, ports) in TRANSPORTS.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
        for (is_stopped, steps) in [(false, 3), (false, 25), (true, 10)] {
            println!("{transports} on {ports} ports, stopped: {is_stopped}, after {steps} steps");
            let (two, setup) = ([port(100), port(100)], Setup::over(transports));
            let (mut world, nodes) =
                hosts(1, &[&two[..ports]; 2], &setup.set("peer-timeout", "off"));
            (world.rest, world.longest_step) = (Rest::Sleep, 17);
            acquaint(&mut world, 0, 1);
            let letters = start(&mut world, &[8, MIB, 9000], 12);
            (0..steps).for_each(|_| world.step());
            for is_back in [false, true] {
                world.ranks[1].computing = is_stopped && !is_back;
                nodes[0].iter().for_each(|&it| world.fabric.set_port_up(it, is_stopped || is_back));
                let seconds = if is_back {
                    15
                } else if is_stopped {
                    3600
                } else {
                    700
                };
                world.idle(Duration::from_secs(seconds));
            }
            assert!(letters.iter().all(|it| world.has_ended(it.1) && world.has_ended(it.2)));
            finish(&mut world, letters);
        }
    }
}

#[test]
fn with_every_port_gone_the_peer_is_lost_in_time_and_the_error_names_a_port() {
    for transports in TRANSPORTS {
        let (mut world, nodes) = two_by_two(1, &Setup::over(transports).set("peer-timeout", "8 s"));
        acquaint(&mut world, 0, 1);
        let letters = start(&mut world, &[MIB], 3);
        (0..10).for_each(|_| world.step());
        let start = world.fabric.now();
        (0..2).for_each(|nth| fail(&world, &nodes, (1, nth), Failure::Cut));
        for (letter, send, recv) in letters {
            assert_eq!(world.wait(recv).outcome, Outcome::PeerLost);
            let end = world.wait(send);
            let error = world.ranks[letter.from].engine.result(&end, 0).unwrap_err().to_string();
            assert!(error.contains("is lost: no port reaches it; on sim"), "{error}");
        }
        assert!(
            world.fabric.now() - start < Duration::from_millis(9200),
            "{:?}",
            world.fabric.now()
        );
    }
}

#[test]
fn ranks_that_share_their_ports_and_evict_each_other_all_move() {
    let seeds = std::env::var("FAILOVER_SEEDS").map_or(6, |it| it.parse().unwrap());
    for (seed, transports) in (0..).zip(TRANSPORTS.repeat(seeds)) {
        println!("{transports}, seed {seed}");
        let (mut world, mut random) = (World::empty(seed), fastrand::Rng::with_seed(seed));
        let nodes = [(); 3].map(|()| [(); 2].map(|()| world.fabric.add_node(port(100))));
        let setup = Setup::over(transports).set("max-connections", ["2", "4"][random.usize(..2)]);
        (0..6).for_each(|rank| world.add_with_ports(&nodes[rank / 2], &setup).unwrap());
        world.rest = Rest::Sleep;
        let mut letters = Vec::new();
        let fails_at = random.u32(..120);
        for id in 0..120 {
            let (from, len) = (random.usize(..6), [8, 9000, 150_000][random.usize(..3)]);
            let to = (from + random.usize(1..6)) % 6;
            let letter = Letter { id, any_tag: true, ..Letter::plain(from, to, len) };
            letters.push((letter, world.send(letter), world.recv(letter)));
            (0..random.usize(..6)).for_each(|_| world.step());
            if id == fails_at {
                let node = nodes[0][random.usize(..2)];
                match random.bool() {
                    true => world.fabric.set_port_up(node, false),
                    false => nodes.iter().flatten().for_each(|&far| world.fabric.cut(node, far)),
                }
            }
        }
        finish(&mut world, letters);
        world.ranks.iter_mut().for_each(|rank| rank.close());
        world.until(|world| world.ranks.iter().all(|rank| !rank.engine.is_open()));
        // Nothing has waited for the peer timeout.
        assert!(world.fabric.now() < Duration::from_secs(30), "{:?}", world.fabric.now());
    }
}
