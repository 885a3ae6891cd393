//! Setting up RC and XRC.

use std::time::Duration;

use tagwire_transports::rdma::device::sim::{Faults, NodeConfig};
use tagwire_transports::rdma::port::QpType::{Rc, Ud, Xrc};
use tagwire_transports::rdma::port::QpTypes;

use crate::job::*;

#[test]
fn a_connection_is_made_on_first_use_and_takes_no_more_buffers() {
    let mut job = Job::new(1, &[1; 9], &Setup::only(Rc));
    let usage = |job: &Job| job.fabric.usage(job.ranks[0].id);
    let pinned = usage(&job).pinned_bytes.live;
    (1..9).for_each(|peer| _ = job.link(0, peer));
    job.run_for(Duration::from_millis(10));
    assert_eq!(usage(&job).reliable_qps.peak, 0);
    (1..9).for_each(|peer| job.exchange(peer, 0, 100));
    assert_eq!(usage(&job).reliable_qps.peak, 2 * 8);
    assert_eq!((usage(&job).pinned_bytes.peak, usage(&job).srqs.peak), (pinned, 2));
}

#[test]
fn crossing_lost_and_repeated_handshakes_make_one_connection() {
    for seed in 0..200 {
        let mut job = Job::new(seed, &[1, 1], &Setup::only([Rc, Xrc][seed as usize % 2]));
        let faults = Faults { loss: 0.3, duplication: 0.3, reordering: 0.5, ..Faults::default() };
        job.fabric.set_faults(faults);
        job.queue(0, 1, 5);
        (0..seed % 11).for_each(|_| job.step());
        job.exchange(1, 0, 5);
        assert!(job.ranks.iter().all(|rank| job.fabric.usage(rank.id).reliable_qps.peak == 2));
        // Neither side sent before the other could take it.
        assert_eq!(job.fabric.counters().rc.refused + job.fabric.counters().xrc.refused, 0);
    }
}

#[test]
fn a_refused_queue_pair_means_the_next_qp_type() {
    for (granted, refuser) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
        let mut job = Job::empty(1);
        for rank in 0..2 {
            let mut setup = Setup::only(QpTypes::from_iter([Rc, Ud]));
            setup.rank.granted_qps = if rank == refuser { granted } else { u32::MAX };
            job.add(job.fabric.add_node(NodeConfig::default()), &setup).unwrap();
        }
        job.exchange(0, 1, 500);
        job.exchange(1, 0, 500);
        job.run_for(Duration::from_millis(1));
        for rank in &job.ranks {
            let stats = rank.rdma.peer_stats().next().unwrap();
            assert_eq!((stats.qp_type, stats.demoted), (Some(Ud), true));
            assert_eq!(job.fabric.usage(rank.id).reliable_qps.live, 0);
        }
    }
}

#[test]
fn random_refusals_lose_no_frame() {
    for seed in 0..100 {
        let mut job = Job::new(seed, &[2, 2], &Setup::only(QpTypes::ALL));
        let refusing = Setup::only(Ud).with(|setup| setup.rank.qp_refusal = 0.4).rank;
        job.ranks.iter().for_each(|rank| job.fabric.configure(rank.id, refusing));
        job.fabric.set_faults(bad_network(0.1));
        job.queue_all_to_all(40);
        job.drain();
        assert!(job.ranks.iter().all(|rank| rank.log.lost.is_empty()));
    }
}

#[test]
fn a_refused_queue_pair_with_no_other_qp_type_is_an_error_that_says_so() {
    for qp_type in [Rc, Xrc] {
        let mut job = Job::new(1, &[1, 1], &Setup::only(qp_type).with(|s| s.rank.granted_qps = 1));
        job.queue(0, 1, 1);
        let fault = job.await_loss(0, 1).to_string();
        assert!(fault.contains("adapter") && fault.contains("allow ud"), "{fault}");
    }
}
