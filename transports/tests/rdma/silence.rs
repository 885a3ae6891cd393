//! Peers that are stopped and links that are out, with no peer timeout.

use std::time::Duration;

use tagwire_transports::rdma::device::sim::RankConfig;
use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::{Fault, Lane, Transport};

use crate::job::*;

const SETS: [&[QpType]; 5] = [&[Ud], &[Rc], &[Xrc], &[Rc, Ud], &QpType::ALL];

fn pair(seed: u64, qp_types: &[QpType], timeout: Duration) -> Job {
    let setup =
        Setup::only(qp_types.iter().copied().collect::<tagwire_transports::rdma::port::QpTypes>());
    Job::new(seed, &[1, 1], &setup.with(|it| it.config.peer_timeout = timeout))
}

fn pass(job: &mut Job, seconds: u64) {
    for _ in 0..seconds * 4 {
        (0..3).for_each(|_| job.step());
        job.fabric.advance(Duration::from_millis(250));
    }
}

fn resumes_soon(job: &mut Job) {
    let start = job.fabric.now();
    job.drain();
    assert!(job.fabric.now() - start < Duration::from_secs(10));
    assert!(job.ranks.iter().all(|rank| rank.log.lost.is_empty()));
}

#[test]
fn a_link_may_be_out_for_minutes_at_any_moment() {
    for (seed, qp_types) in (0..40).zip(SETS.into_iter().cycle()) {
        println!("seed {seed} over {qp_types:?}");
        let mut job = pair(seed, qp_types, Duration::MAX);
        for _ in 0..2 {
            job.queue_all_to_all(600);
            (0..seed * seed / 8).for_each(|_| job.step());
            job.fabric.set_port_up(job.node(0), false);
            job.queue_all_to_all(50);
            pass(&mut job, 120);
            job.fabric.set_port_up(job.node(0), true);
            resumes_soon(&mut job);
        }
        job.exchange(0, 1, 600);
        assert_eq!(job.peer(0, 1).qp_type, Some(qp_types[0]));
    }
}

#[test]
fn a_peer_may_be_stopped_for_an_hour_and_is_reported_silent_after_a_minute() {
    for qp_types in SETS {
        let mut job = pair(1, qp_types, Duration::MAX);
        job.exchange(0, 1, 100);
        job.ranks[1].polls = false;
        // More would fill its buffers, and an hour of the adapter's retries is slow to simulate.
        job.queue(0, 1, 40);
        pass(&mut job, 55);
        assert!(job.ranks[0].log.silences.is_empty());
        pass(&mut job, 15);
        assert!(job.ranks[0].log.silences[&1].is_owed);
        pass(&mut job, 3600);
        job.ranks[1].polls = true;
        resumes_soon(&mut job);
    }
}

#[test]
fn a_first_contact_is_reported_silent_after_ten_seconds_and_is_owed_nothing() {
    let mut job = pair(1, &[Ud], Duration::MAX);
    job.shut_down(1);
    job.link(0, 1);
    pass(&mut job, 9);
    assert!(job.ranks[0].log.silences.is_empty());
    pass(&mut job, 3);
    assert!(!job.ranks[0].log.silences[&1].is_owed);
    job.close(0);
}

#[test]
fn an_address_that_does_not_resolve_is_asked_for_again() {
    for rank in [0, 1] {
        let mut job = pair(1, &[Ud], Duration::MAX);
        let id = job.ranks[rank].id;
        job.fabric.configure(id, RankConfig { lookups_fail: true, ..RankConfig::default() });
        job.queue(0, 1, 1000);
        pass(&mut job, 120);
        assert_eq!(job.ranks[0].log.silences[&1].description.contains("ARP"), rank == 0);
        job.fabric.configure(id, RankConfig::default());
        job.drain();
    }
}

#[test]
fn a_timeout_is_used_up_and_no_more_on_a_connection_that_was_idle() {
    for qp_types in SETS {
        let mut job = pair(1, qp_types, Duration::from_secs(600));
        job.exchange(0, 1, 100);
        pass(&mut job, 1000);
        job.fabric.set_port_up(job.node(0), false);
        pass(&mut job, 520);
        assert!(job.ranks[0].log.lost.is_empty(), "{qp_types:?}");
        pass(&mut job, 80);
        assert!(job.ranks[0].log.lost.contains_key(&1), "{qp_types:?}");
    }
}

#[test]
fn a_close_waits_over_an_hour_for_a_peer_that_lacks_frames_but_not_for_ever() {
    let mut job = pair(1, &[Ud], Duration::MAX);
    job.exchange(0, 1, 1);
    job.kill(1);
    assert!(job.try_send(0, 1, Lane::Data, 8));
    job.ranks[0].rdma.limit_patience();
    pass(&mut job, 3700);
    assert!(!job.ranks[0].rdma.finish());
    pass(&mut job, 3600);
    job.close(0);
}

#[test]
fn a_close_ends_once_a_peer_that_never_answered_is_known_to_be_gone() {
    for (qp_types, has_answered) in SETS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut job = pair(1, qp_types, Duration::MAX);
        job.exchange(0, 1, has_answered.into());
        pass(&mut job, 1);
        job.kill(1);
        job.ranks[0].log.refusing.push(1);
        job.queue(0, 1, 1);
        pass(&mut job, if has_answered { 120 } else { 12 });
        assert_eq!(job.ranks[0].log.lost.get(&1), (!has_answered).then_some(&Fault::Gone));
        assert_eq!(job.ranks[0].rdma.finish(), !has_answered);
    }
}

#[test]
fn a_peer_that_is_known_to_have_ended_is_lost_after_all_that_it_had_sent() {
    for (qp_types, is_killed) in SETS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut job = pair(1, qp_types, Duration::MAX);
        job.sizes = vec![8];
        job.exchange(1, 0, 12);
        pass(&mut job, 20);
        job.ranks[0].polls = false;
        job.queue(1, 0, 40);
        pass(&mut job, 60);
        if is_killed {
            job.kill(1)
        } else {
            job.shut_down(1)
        }
        job.ranks[0].polls = true;
        job.ranks[0].log.ended.push(1);
        pass(&mut job, 60);
        let fault = if is_killed { Fault::Died } else { Fault::Closed };
        assert_eq!(
            (job.ranks[0].log.lost.get(&1), job.received(0, 1)),
            (Some(&fault), job.sent(1, 0))
        );
    }
}

#[test]
fn an_idle_port_sleeps_for_seconds() {
    for qp_types in SETS {
        let mut job = pair(1, qp_types, Duration::MAX);
        job.exchange(0, 1, 100);
        pass(&mut job, 5);
        assert!(job.ranks[0].rdma.arm() > Duration::from_secs(1), "{qp_types:?}");
    }
}
