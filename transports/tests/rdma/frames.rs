//! Frames and credits, on each QP type.

use std::time::Duration;

use tagwire_transports::Lane;
use tagwire_transports::rdma::device::sim::{Faults, NodeConfig};
use tagwire_transports::rdma::device::{LinkLayer, Mtu};
use tagwire_transports::rdma::port::{Pools, QpType, QpTypes};

use crate::job::*;

#[test]
fn frames_go_by_the_one_allowed_qp_type() {
    for qp_type in QpType::ALL {
        let mut job = Job::pair(qp_type);
        job.exchange(0, 1, 2000);
        let counters = job.fabric.counters();
        let carried = [counters.rc, counters.xrc, counters.ud].map(|kind| kind.received_bytes);
        for (other, bytes) in QpType::ALL.into_iter().zip(carried) {
            assert!(
                if other == qp_type { bytes > 1 << 20 } else { bytes < 16 << 10 },
                "{carried:?}"
            );
        }
        assert_eq!((job.counts(0).frames_sent, job.counts(1).frames_received), (2000, 2000));
        assert_eq!(job.ranks[1].log.introduced, [0]);
    }
}

#[test]
fn all_to_all_survives_bad_networks_small_pools_and_few_credits() {
    for seed in 0..60 {
        let setup = Setup::only(QpType::ALL[seed as usize % 3]).with(|setup| {
            setup.config.credits = [1, 2, 7, 64, 1000][seed as usize % 5];
            let least = Pools {
                datagram_receives: 0,
                datagram_sends: 0,
                shared_receives: [0; 3],
                connected_sends: [0; 3],
                requests: 0,
                ..Pools::SMALL
            };
            setup.config.pools = [least, Pools::SMALL, Pools::default()][seed as usize / 20];
        });
        let mut job = Job::new(seed, &[2, 3], &setup);
        job.fabric.set_faults(Faults { reliable_loss: 0.001, ..bad_network(0.1) });
        job.queue_all_to_all(150);
        job.drain();
        assert!(job.ranks.iter().all(|rank| rank.log.lost.is_empty()));
        assert_eq!((job.counts(0).malformed, job.counts(0).frames_received), (0, 600));
    }
}

#[test]
fn unequal_and_modest_adapters_work_together() {
    for qp_type in QpType::ALL {
        let mut job = Job::empty(2);
        let roce = NodeConfig { link: LinkLayer::Ethernet, ..NodeConfig::default() };
        let mut modest = roce.clone();
        let limits = &mut modest.limits;
        (limits.mtu, limits.max_inline, limits.max_qp_depth) = (Mtu::B256, 0, 8);
        (limits.max_sges, limits.max_srq_depth, limits.max_reads) = (1, 8, 1);
        for node in [roce, modest] {
            job.add(job.fabric.add_node(node), &Setup::only(qp_type)).unwrap();
        }
        job.queue_all_to_all(500);
        job.drain();
    }
}

#[test]
fn credits_bound_the_frames_in_flight_and_leave_room_for_control() {
    for qp_type in QpType::ALL {
        let setup = Setup::only(qp_type).with(|setup| setup.config.credits = 4);
        let mut job = Job::new(1, &[1, 1], &setup);
        job.exchange(0, 1, 1);
        job.exchange(1, 0, 1);
        job.ranks[1].polls = false;
        job.queue(0, 1, 10);
        job.run_for(Duration::from_millis(100));
        assert_eq!(job.sent(0, 1), 1 + 4);
        assert!(job.try_send(0, 1, Lane::Control, 0));
        job.ranks[1].polls = true;
        job.drain();
    }
}

#[test]
fn an_accepted_frame_arrives_without_another_call() {
    for qp_type in QpType::ALL {
        let mut job = Job::pair(qp_type);
        job.run_until(|job| job.try_send(0, 1, Lane::Data, 8));
        job.ranks[0].polls = false;
        job.run_until(|job| job.received(1, 0) == 1);
    }
}

#[test]
fn ud_takes_the_first_frame_before_the_peer_has_polled() {
    assert!(Job::pair(QpType::Ud).try_send(0, 1, Lane::Data, 8));
}

#[test]
fn a_slow_receiver_stalls_its_senders_but_no_one_else() {
    for qp_type in QpType::ALL {
        let setup = Setup::only(qp_type).with(|setup| setup.config.pools = Pools::SMALL);
        let mut job = Job::new(3, &[1; 5], &setup);
        job.queue_all_to_all(1);
        job.drain();
        job.ranks[0].polls = false;
        (1..5).for_each(|from| job.queue(from, 0, 200));
        job.run_for(Duration::from_millis(500));
        let counters = job.fabric.counters();
        assert!(counters.rc.no_buffer + counters.xrc.no_buffer + counters.ud.no_buffer > 0);
        job.exchange(1, 2, 300);
        job.ranks[0].polls = true;
        job.drain();
        assert!(job.ranks.iter().all(|rank| rank.log.lost.is_empty()));
    }
}

/// Whether a receiver that does not poll has a buffer for each of a sender's 256 credits.
fn takes_all_credits(qp_type: QpType, pools: Pools, len: usize) -> bool {
    let mut job = Job::new(1, &[1, 1], &Setup::only(qp_type).with(|s| s.config.pools = pools));
    job.sizes = vec![len];
    job.exchange(0, 1, 1);
    job.ranks[1].polls = false;
    job.queue(0, 1, 255);
    job.run_for(Duration::from_millis(5));
    let counters = job.fabric.counters();
    job.ranks[1].polls = true;
    job.drain();
    counters.rc.no_buffer + counters.xrc.no_buffer == 0
}

#[test]
fn middle_frames_take_no_large_buffer_and_the_pools_grow_with_the_memlock_limit() {
    assert_eq!(Pools::for_memlock(8 << 20), Pools::default());
    for qp_type in [QpType::Rc, QpType::Xrc] {
        let few_large = Pools { shared_receives: [256, 256, 1], ..Pools::default() };
        assert!(takes_all_credits(qp_type, few_large, 1024));
        assert!(!takes_all_credits(qp_type, Pools::default(), 8192));
        for len in [8, 1024, 8192] {
            assert!(takes_all_credits(qp_type, Pools::for_memlock(u64::MAX), len));
        }
    }
    for memlock in [32, 64, 128, 1024].map(|mebibytes| mebibytes << 20) {
        let setup = Setup::only(QpTypes::ALL);
        let job = Job::new(1, &[1], &setup.with(|s| s.config.pools = Pools::for_memlock(memlock)));
        println!("{} of {memlock}", job.cache(0).pinned_bytes);
        assert!(job.cache(0).pinned_bytes < (memlock / 5).min(18 << 20));
    }
}

#[test]
fn ud_resends_at_most_one_and_a_half_times_what_is_lost_and_counts_it() {
    for loss in [0.01, 0.1] {
        let mut job = Job::pair(QpType::Ud);
        let (from, to) = (job.node(0), job.node(1));
        job.fabric.set_path_faults(from, to, Some(bad_network(loss)));
        job.exchange(0, 1, 10_000);
        let (lost, sender, receiver) =
            (job.fabric.counters().ud.lost, job.counts(0), job.counts(1));
        assert!(lost > 50 && 2 * sender.resends <= 3 * lost, "{sender:?} for {lost}");
        assert!(receiver.drops.abs_diff(lost) <= lost / 10, "{receiver:?} for {lost}");
        assert!(receiver.duplicates > 100 && sender.drops == 0 && sender.duplicates == 0);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for qp_type in QpType::ALL {
        let run = || {
            let mut job = Job::new(5, &[2, 2], &Setup::only(qp_type));
            job.fabric.set_faults(bad_network(0.1));
            job.queue_all_to_all(100);
            job.drain();
            (0..4).for_each(|rank| job.close(rank));
            (job.fabric.now(), job.fabric.counters())
        };
        assert_eq!(run(), run());
    }
}
