//! What is particular to XRC: queue pairs shared by a node's ranks.

use std::time::Duration;

use tagwire_transports::rdma::device::QpNum;
use tagwire_transports::rdma::device::sim::{Faults, NodeConfig};
use tagwire_transports::rdma::port::QpType::{self, Ud, Xrc};
use tagwire_transports::rdma::port::QpTypes;
use tagwire_transports::{Fault, Transport};

use crate::fetching::Transfer;
use crate::job::*;

#[test]
fn one_send_queue_pair_serves_a_whole_node() {
    let mut job = Job::new(1, &[1, 8, 8], &Setup::only(Xrc));
    (1..17).for_each(|to| job.queue(0, to, 100));
    job.drain();
    assert_eq!(job.fabric.usage(job.ranks[0].id).reliable_qps.peak, 2);
    // Each rank's UD queue pair, and the one that they share.
    assert_eq!(job.fabric.node_qps(job.node(1)), 8 + 1);
}

#[test]
fn ranks_in_separate_containers_count_as_separate_nodes() {
    let mut job = Job::new(1, &[1], &Setup::only(Xrc));
    let node = job.fabric.add_node(NodeConfig::default());
    for container in [1, 2] {
        job.add(node, &Setup::only(Xrc).with(|setup| setup.rank.container = container)).unwrap();
        job.exchange(0, container as usize, 100);
    }
    assert_eq!(job.fabric.usage(job.ranks[0].id).reliable_qps.peak, 2);
}

#[test]
fn a_rank_that_does_not_answer_keeps_no_neighbour_from_joining() {
    let mut job = Job::new(1, &[1, 2], &Setup::only(Xrc));
    job.ranks[1].polls = false;
    job.queue(0, 1, 10);
    job.exchange(0, 2, 10);
    job.ranks[1].polls = true;
    job.drain();
}

#[test]
fn a_rank_that_leaves_or_dies_mid_stream_costs_its_neighbours_nothing() {
    for seed in 0..60 {
        let mut job = Job::new(seed, &[2, 3], &Setup::only(Xrc));
        job.fabric.set_faults(bad_network(0.05 * (seed % 2) as f64));
        // The first to be asked makes the receive queue pair.
        let (gone, killed) = (2 + seed as usize % 3, seed % 4 < 2);
        job.exchange(0, 2, 1);
        job.queue_all_to_all(400);
        (0..seed * 3).for_each(|_| job.step());
        if killed {
            job.kill(gone)
        } else {
            job.shut_down(gone)
        }
        job.drain();
        job.await_loss(0, gone);
        assert!(job.ranks.iter().all(|rank| rank.log.lost.keys().all(|&lost| lost == gone)));
    }
}

#[test]
fn a_far_end_whose_owner_died_is_replaced() {
    let mut job = Job::new(1, &[1, 2], &Setup::only(Xrc));
    job.exchange(0, 1, 1);
    job.kill(1);
    job.exchange(0, 2, 100);
    assert!(matches!(job.await_loss(0, 1), Fault::Unanswered(_)));
}

#[test]
fn an_owner_that_closes_costs_its_neighbour_no_timeout() {
    let mut job = Job::new(1, &[1, 2], &Setup::only(Xrc));
    job.exchange(0, 1, 1);
    job.exchange(0, 2, 1);
    job.close(1);
    let start = job.fabric.now();
    job.exchange(0, 2, 1000);
    assert!(job.fabric.now() - start < Duration::from_millis(50));
    assert!(job.counts(0).xrc_frames > 1000 && !job.ranks[0].log.lost.contains_key(&2));
}

#[test]
fn an_owner_that_evicts_waits_for_a_read_from_its_neighbour() {
    // Rank 1 reads from rank 0, through a far end that rank 2 owns and gives up for rank 3.
    let setup = Setup::only(Xrc).with(|setup| setup.config.max_connections = 1);
    let mut job = Job::empty(1);
    let nodes = [(); 3].map(|()| job.fabric.add_node(NodeConfig::default()));
    [0, 1, 0, 2].into_iter().for_each(|node| job.add(nodes[node], &setup).unwrap());
    job.exchange(1, 2, 1);
    job.exchange(1, 0, 1);
    let mut transfer = Transfer::new(1, 16 * MIB);
    let handle = transfer.expose(&mut job);
    assert!(transfer.start(&mut job, handle, 16 * MIB, 0));
    job.queue(2, 3, 1);
    job.run_until(|job| job.cache(2).evictions == 1);
    assert!(job.ranks[1].log.fetched.is_empty());
    assert!(transfer.wait(&mut job, 16 * MIB, 0));
    job.drain();
    job.exchange(1, 0, 100);
    assert_eq!(job.fabric.counters().xrc.refused, 0);
}

#[test]
fn a_broken_shared_queue_pair_is_rebuilt_with_nothing_lost_or_repeated() {
    let mut job = Job::new(1, &[1, 3], &Setup::only(Xrc));
    let first_ranks_ud = job.fabric.node_qps(job.node(0));
    (1..4).for_each(|to| job.queue(0, to, 3000));
    let mut broken = 0;
    for round in 1..=5 {
        job.run_until(|job| job.received(3, 0) > round * 300);
        // Numbers are given out from the bottom, so the send queue pair is one of the next few.
        let mut numbers = (0..1024).map(QpNum).filter(|&number| number != job.ud_qp(0));
        broken += u32::from(numbers.any(|number| job.fabric.break_qp(job.node(0), number)));
    }
    job.drain();
    assert_eq!((broken, job.fabric.node_qps(job.node(0))), (5, first_ranks_ud + 1));
}

/// Rank 0 has XRC to three ranks of a node, of which rank 1 owns the far end.
fn neighbours(qp_types: &[QpType]) -> Job {
    let setup = Setup::only(QpTypes::from_iter(qp_types.iter().copied()));
    let mut job = Job::new(1, &[1, 3], &setup.with(|it| it.config.peer_timeout = Duration::MAX));
    job.sizes = vec![4000];
    (1..4).for_each(|to| job.exchange(0, to, 100));
    job
}

/// Frames reach rank 3 soon, and then go by XRC again.
#[track_caller]
fn assert_unhindered(job: &mut Job) {
    let start = job.fabric.now();
    job.exchange(0, 3, 100);
    assert!(job.fabric.now() - start < Duration::from_millis(70), "{:?}", job.fabric.now() - start);
    job.exchange(0, 3, 100);
    job.run_for(Duration::from_millis(30));
    let (before, start) = (job.peer(0, 3).counts.xrc_frames, job.fabric.now());
    job.exchange(0, 3, 100);
    assert_eq!(job.peer(0, 3).counts.xrc_frames - before, 100);
    assert!(job.fabric.now() - start < Duration::from_millis(1));
}

#[test]
fn a_rank_that_is_out_of_buffers_does_not_hold_up_its_neighbours() {
    for (qp_types, stopped) in
        [&[Xrc][..], &[Xrc, Ud]].into_iter().flat_map(|it| [(it, 1), (it, 2)])
    {
        let mut job = neighbours(qp_types);
        for _ in 0..3 {
            job.ranks[stopped].polls = false;
            let refused = job.fabric.counters().xrc.no_buffer;
            job.queue(0, stopped, 200);
            job.run_until(|job| job.fabric.counters().xrc.no_buffer > refused);
            assert_unhindered(&mut job);
            job.ranks[stopped].polls = true;
            job.drain();
            job.exchange(0, stopped, 100);
            job.run_for(Duration::from_millis(30));
        }
    }
}

#[test]
fn a_killed_rank_does_not_hold_up_its_neighbours() {
    for (qp_types, killed) in [&[Xrc][..], &[Xrc, Ud]].into_iter().flat_map(|it| [(it, 1), (it, 2)])
    {
        let mut job = neighbours(qp_types);
        job.kill(killed);
        job.queue(0, killed, 1);
        job.step();
        assert_unhindered(&mut job);
    }
}

#[test]
fn a_queue_pair_that_is_only_slow_or_idle_is_kept() {
    let mut job = neighbours(&[Xrc]);
    // Each loss holds the queue up for a second.
    job.fabric.set_faults(Faults { reliable_loss: 0.02, ..Faults::default() });
    job.exchange(0, 2, 200);
    assert!(job.fabric.counters().xrc.lost > 0);
    job.fabric.set_faults(Faults::default());
    job.run_for(Duration::from_secs(3));
    (1..4).for_each(|rank| job.ranks[rank].polls = false);
    (1..4).for_each(|to| job.queue(0, to, 3));
    job.run_for(Duration::from_secs(1));
    assert!((1..4).all(|peer| !job.peer(0, peer).has_failed_over) && job.cache(0).promotions == 1);
    assert!(job.ranks[0].rdma.arm() > Duration::from_secs(1));
}
