//! UD for everyone, and connections for the peers with enough recent traffic.

use std::time::Duration;

use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::rdma::port::QpTypes;
use tagwire_transports::{Lane, Transport};

use crate::fetching::Transfer;
use crate::job::*;

fn hybrid(qp_type: QpType, ranks: usize, cap: u32) -> Job {
    let setup = Setup::only(QpTypes::from_iter([qp_type, Ud]));
    let mut job = Job::new(1, &vec![1; ranks], &setup.with(|s| s.config.max_connections = cap));
    job.sizes = vec![8];
    job
}

fn settle(job: &mut Job) {
    job.run_for(Duration::from_micros(200));
}

#[track_caller]
fn promote(job: &mut Job, from: usize, to: usize) {
    for _ in 0..100 {
        job.exchange(from, to, 50);
        if job.peer(from, to).qp_type != Some(Ud) {
            return;
        }
    }
    panic!("{from} has no connection to {to}");
}

#[test]
fn the_default_sends_at_once_on_ud_and_promotes_in_the_background() {
    let mut job = Job::new(1, &[1, 1], &Setup::only(QpTypes::ALL));
    job.ranks[1].polls = false;
    assert!(job.try_send(0, 1, Lane::Data, 8));
    job.queue(0, 1, 24);
    settle(&mut job);
    assert_eq!((job.peer(0, 1).counts.ud_frames, job.cache(0).promotions), (25, 0));
    job.ranks[1].polls = true;
    job.exchange(0, 1, 1000);
    let peer = job.peer(0, 1);
    assert!(peer.qp_type == Some(Rc) && peer.counts.rc_frames > 800, "{peer:?}");
    // The rest of what RC has carried is credit, which is asked for when half is spent.
    let credits = job.fabric.counters().rc.received - peer.counts.rc_frames;
    assert!(credits <= peer.counts.rc_frames.div_ceil(128), "{credits}");
    assert_eq!((job.cache(0).connections, job.cache(1).connections), (1, 1));
}

#[test]
fn a_few_frames_open_no_connection() {
    let mut job = hybrid(Rc, 9, 64);
    job.queue_all_to_all(5);
    job.drain();
    settle(&mut job);
    assert!((0..9).all(|rank| job.cache(rank).peak_queue_pairs == 1));
}

#[test]
fn cycling_over_one_peer_more_than_the_cap_does_not_thrash() {
    for (qp_type, cap, burst) in [(Rc, 1, 1), (Rc, 1, 100), (Xrc, 2, 20), (Rc, 4, 200)] {
        let mut job = hybrid(qp_type, cap + 2, cap as u32);
        for visit in 0..6000 / burst {
            job.exchange(0, 1 + visit as usize % (cap + 1), burst);
        }
        let (cache, counts) = (job.cache(0), job.counts(0));
        assert_eq!((cache.promotions, cache.evictions), (cap as u64, 0), "{cap} {burst}");
        assert!(counts.ud_frames < 6000 / (cap as u64 + 1) + 600, "{counts:?}");
    }
}

#[test]
fn a_shifting_working_set_is_followed() {
    for qp_type in [Rc, Xrc] {
        let mut job = hybrid(qp_type, 7, 2);
        for set in [[1, 2], [3, 4], [5, 6], [1, 4]] {
            (0..200).for_each(|visit| job.exchange(0, set[visit % 2], 20));
            for peer in 1..7 {
                let expected = if set.contains(&peer) { qp_type } else { Ud };
                assert!(job.sent(0, peer) == 0 || job.peer(0, peer).qp_type == Some(expected));
            }
        }
        assert_eq!((job.cache(0).evictions, job.cache(0).peak_connections), (6, 2));
    }
}

#[test]
fn the_least_recently_used_connection_is_the_one_evicted() {
    let mut job = hybrid(Rc, 5, 3);
    (1..4).for_each(|peer| promote(&mut job, 0, peer));
    // The cache hears of every 32nd frame.
    job.exchange(1, 0, 32);
    promote(&mut job, 0, 4);
    assert_eq!([1, 2, 3].map(|peer| job.peer(0, peer).qp_type), [Rc, Ud, Rc].map(Some));
}

#[test]
fn a_full_peer_refuses_and_is_asked_less_and_less_often() {
    let mut job = hybrid(Rc, 3, 1);
    promote(&mut job, 0, 1);
    let before = job.counts(2).packets;
    for _ in 0..400 {
        job.queue(0, 1, 10);
        job.exchange(2, 1, 10);
    }
    let counts = job.counts(2);
    assert_eq!((counts.ud_frames, job.cache(1).evictions), (4000, 0));
    // An attempt is two records, and one at every chance would be 250 attempts.
    assert!((4..30).contains(&(counts.packets - before - 4000)), "{counts:?}");
}

#[test]
fn no_frame_waits_for_an_eviction() {
    for qp_type in [Rc, Xrc] {
        let mut job = hybrid(qp_type, 3, 1);
        promote(&mut job, 0, 1);
        job.ranks[1].polls = false;
        job.exchange(0, 2, 2000);
        assert_eq!((job.cache(0).evictions, job.peer(0, 2).qp_type), (1, Some(Ud)));
        assert!(job.try_send(0, 1, Lane::Data, 8));
        job.ranks[1].polls = true;
        promote(&mut job, 0, 2);
        assert_eq!(job.cache(0).peak_connections, 1);
    }
}

#[test]
fn a_read_keeps_its_connection_although_its_target_evicts_it() {
    for qp_type in [Rc, Xrc] {
        let (mut job, mut transfer) = (hybrid(qp_type, 3, 1), Transfer::new(1, 32 * MIB));
        promote(&mut job, 1, 0);
        let handle = transfer.expose(&mut job);
        assert!(transfer.start(&mut job, handle, 32 * MIB, 0));
        job.queue(0, 2, 5000);
        job.run_until(|job| job.cache(0).evictions == 1);
        assert!(job.ranks[1].log.fetched.is_empty());
        assert!(transfer.wait(&mut job, 32 * MIB, 0));
        assert_eq!((job.counts(1).read_fetches, job.cache(0).peak_connections), (1, 1));
        promote(&mut job, 0, 2);
    }
}

#[test]
fn an_offer_pins_no_connection_and_is_fetched_on_whatever_qp_type_there_is() {
    for qp_type in [Rc, Xrc] {
        let (mut job, mut transfer) = (hybrid(qp_type, 3, 1), Transfer::new(1, 20_000));
        let made_on_ud = transfer.expose(&mut job);
        promote(&mut job, 1, 0);
        assert!(transfer.start(&mut job, made_on_ud, 20_000, 0));
        assert!(transfer.wait(&mut job, 20_000, 0));
        let made_connected = transfer.expose(&mut job);
        promote(&mut job, 0, 2);
        assert!(transfer.start(&mut job, made_connected, 20_000, 0));
        assert!(transfer.wait(&mut job, 20_000, 0));
        assert_eq!((job.counts(1).read_fetches, job.counts(1).zero_copy_fetches), (1, 1));
    }
}

#[test]
fn a_refused_queue_pair_lowers_the_cap_for_a_time() {
    for qp_types in [QpTypes::from(Rc), QpTypes::from_iter([Rc, Ud])] {
        let mut job =
            Job::new(1, &[1; 6], &Setup::only(qp_types).with(|s| s.config.max_connections = 4));
        job.sizes = vec![8];
        let limited = |qps| Setup::only(Ud).with(|setup| setup.rank.granted_qps = qps).rank;
        job.fabric.configure(job.ranks[0].id, limited(1 + 2 * 2 + 1));
        (0..20).for_each(|visit| job.exchange(0, 1 + visit % 5, 40));
        settle(&mut job);
        assert_eq!((job.cache(0).max_connections, job.cache(0).connections), (2, 2));
        job.fabric.configure(job.ranks[0].id, limited(u32::MAX));
        (0..70).for_each(|visit| job.exchange(0, 1 + visit % 5, 500));
        assert_eq!(job.cache(0).max_connections, 3);
    }
}

#[test]
fn a_peer_that_falls_back_to_ud_still_has_the_whole_timeout() {
    let mut job = hybrid(Rc, 3, 1);
    promote(&mut job, 0, 1);
    for _ in 0..32 {
        job.queue(0, 1, 1);
        job.exchange(1, 0, 1);
        job.run_for(TIMEOUT / 16);
    }
    job.ranks[1].polls = false;
    job.exchange(0, 2, 1000);
    assert_eq!(job.peer(0, 1).qp_type, Some(Ud));
    job.run_for(TIMEOUT * 5 / 8);
    assert!(job.ranks[0].log.lost.is_empty());
}

#[test]
fn a_close_in_the_middle_of_a_switch_delivers_every_frame() {
    for seed in 0..120 {
        let qp_types = QpTypes::from_iter([[Rc, Xrc][seed as usize % 2], Ud]);
        let (mut job, frames) = (Job::new(seed, &[1, 1], &Setup::only(qp_types)), 16 + seed as u32);
        job.fabric.set_faults(bad_network(0.1));
        job.queue(0, 1, frames);
        job.run_until(|job| job.sent(0, 1) == frames && job.ranks[0].rdma.finish());
        job.shut_down(0);
        let fault = job.await_loss(1, 0);
        assert_eq!((fault, job.received(1, 0)), (tagwire_transports::Fault::Closed, frames));
    }
}
