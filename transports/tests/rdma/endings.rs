//! Closing, giving up, and dying.

use std::time::Duration;

use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::{Fault, Lane, Transport};

use crate::job::*;

#[test]
fn a_close_delivers_every_frame_first_and_is_seen_as_a_close() {
    for seed in 0..150 {
        let mut job = Job::new(seed, &[1, 1], &Setup::only(QpType::ALL[seed as usize % 3]));
        job.fabric.set_faults(bad_network(0.2));
        job.queue(0, 1, 100);
        job.run_until(|job| job.sent(0, 1) == 100);
        job.close(0);
        assert_eq!((job.await_loss(1, 0), job.received(1, 0)), (Fault::Closed, 100));
    }
}

#[test]
fn every_close_returns_in_any_order_on_a_bad_network() {
    for seed in 0..150 {
        let mut job = Job::new(seed, &[2, 2], &Setup::only(QpType::ALL[seed as usize % 3]));
        job.fabric.set_faults(bad_network(0.1));
        job.queue_all_to_all(20);
        job.drain();
        let mut rng = fastrand::Rng::with_seed(seed);
        let starts = [0; 4].map(|_| job.fabric.now() + Duration::from_micros(rng.u64(..200)));
        job.run_until(|job| {
            for (rank, start) in starts.into_iter().enumerate() {
                if job.ranks[rank].polls
                    && job.fabric.now() >= start
                    && job.ranks[rank].rdma.finish()
                {
                    job.shut_down(rank);
                }
            }
            job.ranks.iter().all(|rank| !rank.polls)
        });
        let mut faults = job.ranks.iter().flat_map(|rank| rank.log.lost.values());
        assert!(faults.all(|fault| *fault == Fault::Closed), "seed {seed}");
    }
}

#[test]
fn a_close_returns_when_the_last_ack_and_every_goodbye_are_lost() {
    let mut job = Job::pair(Ud);
    job.exchange(0, 1, 1);
    job.run_until(|job| job.ranks[1].rdma.finish());
    let deaf = job.node(0);
    job.fabric.lose_if(move |datagram| datagram.to == deaf);
    job.exchange(0, 1, 1);
    job.shut_down(1);
    let start = job.fabric.now();
    assert!(!job.ranks[0].rdma.finish());
    job.run_until(|job| job.ranks[0].rdma.finish());
    assert!(job.fabric.now() - start < TIMEOUT / 2);
    assert_eq!(job.await_loss(0, 1), Fault::Closed);
}

#[test]
fn a_connected_close_does_not_wait_for_the_peer_to_poll() {
    for qp_type in [Rc, Xrc] {
        let mut job = Job::pair(qp_type);
        job.exchange(0, 1, 1);
        job.ranks[1].polls = false;
        assert!(job.try_send(0, 1, Lane::Data, 8));
        job.close(0);
        job.ranks[1].polls = true;
        assert_eq!((job.await_loss(1, 0), job.received(1, 0)), (Fault::Closed, 2));
    }
}

#[test]
fn a_dead_peer_is_reported_within_the_timeout_and_the_others_go_on() {
    for qp_type in QpType::ALL {
        for (before, after) in [(0, 0), (0, 1), (10, 0), (10, 1000)] {
            let mut job = Job::new(1, &[1, 1, 1], &Setup::only(qp_type));
            job.link(0, 1);
            job.exchange(0, 1, before);
            job.kill(1);
            let died = job.fabric.now();
            job.queue(0, 1, after);
            job.exchange(0, 2, 200);
            let fault = job.await_loss(0, 1).to_string();
            assert!(job.fabric.now() - died <= TIMEOUT, "{qp_type} {before} {after}");
            assert!(fault.contains("check that its process lives"), "{fault}");
            job.exchange(2, 0, 200);
            job.close(0);
        }
    }
}

#[test]
fn a_connected_peer_may_compute_for_longer_than_the_timeout() {
    for qp_type in [Rc, Xrc] {
        let mut job = Job::pair(qp_type);
        job.exchange(0, 1, 1);
        job.ranks[1].polls = false;
        job.queue(0, 1, 1000);
        job.run_for(2 * TIMEOUT);
        job.ranks[1].polls = true;
        job.drain();
        assert!(job.ranks.iter().all(|rank| rank.log.lost.is_empty()));
    }
}

#[test]
fn quiet_peers_that_poll_stay_alive() {
    for qp_type in QpType::ALL {
        let mut job = Job::pair(qp_type);
        job.exchange(0, 1, 1);
        job.run_for(2 * TIMEOUT);
        job.exchange(0, 1, 1);
        assert!(job.ranks.iter().all(|rank| rank.log.lost.is_empty()));
    }
}

#[test]
fn giving_up_on_a_peer_tells_it_and_returns_queue_pairs_and_buffers() {
    for qp_type in QpType::ALL {
        let mut job = Job::new(1, &[1, 1, 1], &Setup::only(qp_type));
        job.queue(1, 0, 5000);
        job.queue(0, 1, 5000);
        job.run_until(|job| job.received(0, 1) > 100);
        let (link, fault) = (job.link(0, 1), Fault::Corrupt("a test"));
        job.ranks[0].rdma.disconnect(link, fault.clone());
        assert_eq!(job.await_loss(0, 1), fault);
        assert!(job.await_loss(1, 0).to_string().contains("given up"));
        job.run_for(Duration::from_millis(1));
        for rank in &job.ranks {
            let usage = job.fabric.usage(rank.id);
            assert_eq!((usage.reliable_qps.live, usage.lost_buffers), (0, 0));
        }
        job.queue(2, 0, 1000);
        job.run_until(|job| job.received(0, 2) == 1000);
    }
}

#[test]
fn a_broken_ud_queue_pair_fails_every_peer_with_the_cause() {
    let mut job = Job::pair(Rc);
    job.exchange(0, 1, 1);
    assert!(job.fabric.break_qp(job.node(0), job.ud_qp(0)));
    assert!(job.await_loss(0, 1).to_string().contains("check the kernel log here"));
}

#[test]
fn a_link_that_comes_back_in_time_loses_nothing() {
    for qp_type in QpType::ALL {
        let mut job = Job::pair(qp_type);
        job.exchange(0, 1, 1);
        job.fabric.set_port_up(job.node(0), false);
        job.queue(0, 1, 300);
        job.run_for(Duration::from_millis(100));
        assert_eq!(job.received(1, 0), 1);
        job.fabric.set_port_up(job.node(0), true);
        job.drain();
    }
}
