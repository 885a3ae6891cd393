//! RC where the cap has room for it, and XRC where it has not.

use std::time::Duration;

use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::rdma::port::QpTypes;

use crate::job::*;

const SETS: [&[QpType]; 2] = [&[Rc, Xrc, Ud], &[Rc, Xrc]];

fn job(qp_types: &[QpType], layout: &[usize], cap: u32) -> Job {
    let setup = Setup::only(QpTypes::from_iter(qp_types.iter().copied()));
    let mut job = Job::new(1, layout, &setup.with(|it| it.config.max_connections = cap));
    job.sizes = vec![8];
    job
}

/// How many of these pairs use RC, XRC and UD.
fn census(job: &Job, pairs: impl Iterator<Item = (usize, usize)> + Clone) -> [usize; 3] {
    let count = |it| pairs.clone().filter(|&(at, to)| job.peer(at, to).qp_type == Some(it)).count();
    QpType::ALL.map(count)
}

#[test]
fn peers_that_fit_the_cap_all_get_rc() {
    for qp_types in SETS {
        let mut job = job(qp_types, &[3, 3, 3], 8);
        job.queue_all_to_all(300);
        job.drain();
        assert!((0..9).all(|rank| job.cache(rank).connections == 8));
        assert_eq!(job.fabric.counters().xrc.sent, 0);
    }
}

#[test]
fn xrc_is_not_used_where_it_saves_nothing() {
    for qp_types in SETS {
        let mut job = job(qp_types, &[1; 6], 2);
        job.queue_all_to_all(20);
        (1..6).for_each(|to| job.exchange(0, to, 500 << to));
        assert!(job.cache(0).evictions > 0);
        assert_eq!(job.fabric.counters().xrc.sent, 0);
    }
}

#[test]
fn xrc_serves_the_peers_that_the_cap_lacks_room_for_whichever_side_sends() {
    for (qp_types, is_incast) in SETS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut job = job(qp_types, &[1, 6, 6], 5);
        let pairs = (1..13).map(|other| if is_incast { (other, 0) } else { (0, other) });
        for _ in 0..6 {
            pairs.clone().for_each(|(from, to)| job.exchange(from, to, 100));
        }
        assert_eq!(census(&job, pairs.clone()), [3, 9, 0], "{qp_types:?}, incast: {is_incast}");
        let evictions = job.cache(0).evictions;
        pairs.for_each(|(from, to)| job.exchange(from, to, 100));
        assert_eq!((job.cache(0).evictions, job.cache(0).peak_connections), (evictions, 5));
    }
}

#[test]
fn a_peer_on_xrc_that_becomes_the_busiest_moves_to_rc() {
    for qp_types in SETS {
        let mut job = job(qp_types, &[1, 6], 3);
        (0..18).for_each(|visit| job.exchange(0, 1 + visit % 6, 100));
        let busy = (1..7).find(|&peer| job.peer(0, peer).qp_type == Some(Xrc)).unwrap();
        for _ in 0..10 {
            job.exchange(0, busy, 400);
            job.run_for(Duration::from_millis(100));
        }
        assert_eq!(job.peer(0, busy).qp_type, Some(Rc), "{qp_types:?}");
        (0..18).for_each(|visit| job.exchange(0, 1 + visit % 6, 100));
        assert_eq!(census(&job, (1..7).map(|peer| (0, peer))), [2, 4, 0], "{qp_types:?}");
    }
}
