//! What peers cost: in memory when they are idle or active, and in the work of a poll.

mod cluster;
#[path = "../common/heap.rs"]
mod heap;
mod instructions;

use tagwire::raw::rdma::device::sim::Fabric;
use tagwire::raw::{Outcome, Pattern, PeerId, Receive, Send, Source, Target};

use self::cluster::{Hosts, await_peer, knowing, open, settle};

/// The most bytes that a peer costs at any count from 100 up to `peers`.
fn worst_idle_cost(hosts: Hosts, peers: usize) -> isize {
    let mut engine = open(&Fabric::new(1), 1);
    let like = engine.address().to_vec();
    let (mut held, mut worst) = (0, 0);
    for count in 1..=peers {
        let address = hosts.address(count, &like, false);
        held += heap::measure(|| _ = engine.add_peer(&address).unwrap()).held;
        // Using the last peer adds a pointer for each, and a 32nd as slack.
        let each = (held + count as isize * 8 * 33 / 32 - 1) / count as isize + 1;
        worst = if count >= 100 { worst.max(each) } else { 0 };
    }
    let table = heap::measure(|| await_peer(&mut engine, PeerId(peers as u32 - 1))).held;
    assert!(table <= peers as isize * 8 * 33 / 32 + 512, "{table} bytes to use one peer");
    println!(
        "{hosts:?}: {} bytes at {peers} peers, {worst} at most",
        (held + table) / peers as isize
    );
    worst
}

#[test]
fn an_idle_peer_costs_at_most_64_bytes() {
    for ranks_on_each in [1, 16, 128] {
        for gid_bytes in [4, 8] {
            let hosts = Hosts { ranks_on_each, gid_bytes, containers: false };
            assert!(worst_idle_cost(hosts, 20_000) <= 64, "{hosts:?}");
        }
    }
}

#[test]
fn addresses_that_have_less_in_common_cost_only_their_differences_more() {
    let usual = worst_idle_cost(Hosts::SPARSE, 5000);
    for (gid_bytes, containers, more) in [(8, true, 4), (16, false, 8), (16, true, 12)] {
        let cost = worst_idle_cost(Hosts { gid_bytes, containers, ..Hosts::SPARSE }, 5000);
        assert!((more - 1..=more + 1).contains(&(cost - usual)), "{cost} against {usual}");
    }
}

/// What an endpoint frees in the end, having exchanged a message each way with so many peers.
fn heap_after_talking_to(peers: usize) -> isize {
    static DATA: [u8; 100] = [7; 100];
    let fabric = Fabric::new(1);
    let mut hub = open(&fabric, 0);
    let mut ids = fastrand::Rng::with_seed(1);
    let mut others: Vec<_> = (0..peers).map(|_| open(&fabric, ids.u64(..))).collect();
    for (rank, other) in others.iter_mut().enumerate() {
        let there = hub.add_peer(&Hosts::SPARSE.address(rank, other.address(), true)).unwrap();
        let back = other.add_peer(hub.address()).unwrap();
        for (engine, peer) in [(&mut hub, there), (&mut *other, back)] {
            // SAFETY: the data is static and never changes.
            let source = unsafe { Source::new(DATA.as_ptr(), DATA.len(), None) };
            let send = Send {
                source,
                bits: 0,
                token: 0,
                peer,
                word: 0,
                synchronous: true,
                awaited: false,
            };
            assert!(engine.start_send(send).unwrap().is_none());
            let pattern = Pattern { source: Some(peer.0), bits: 0, ignore: 0 };
            engine.recv(pattern, Receive { target: Target::empty(), token: 1 }).unwrap();
        }
        settle(&fabric, [&mut hub, other]);
        let ends = std::iter::from_fn(|| hub.pop_completion()).map(|it| it.outcome);
        assert_eq!(Vec::from_iter(ends), [Outcome::Truncated, Outcome::Done]);
    }
    // The simulator's record of each address handle is the adapter's memory, not the endpoint's.
    hub.shut_down();
    -heap::measure(|| drop(hub)).held
}

#[test]
fn an_active_ud_peer_costs_at_most_512_bytes() {
    let fixed = heap_after_talking_to(1);
    // Each of these is just past a size at which some table doubles.
    for peers in [129, 225, 257, 449, 513, 897, 1025] {
        let each = (heap_after_talking_to(peers) - fixed) / (peers as isize - 1);
        println!("{each} bytes for each of {peers} active peers");
        assert!((256..=512).contains(&each), "{each} bytes for each of {peers} peers");
    }
}

#[test]
fn a_poll_is_the_same_work_with_a_million_peers_as_with_two() {
    let [few, many] = [2, 1_000_000].map(|peers| {
        let [mut engine, _partner] = knowing(peers);
        let usage = heap::measure(|| _ = engine.progress());
        assert_eq!((usage.allocations, usage.peak), (0, 0));
        instructions::count(|| (0..10).for_each(|_| _ = engine.progress()))
    });
    println!("{few} and {many} instructions in ten polls");
    assert!(few > 100 && many == few, "{few} against {many} instructions");
}
