//! Connections that fail while both peers live.

use std::time::Duration;

use tagwire_transports::Lane;
use tagwire_transports::rdma::device::sim::Faults;
use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::rdma::port::QpTypes;

use crate::job::*;

const SETS: [&[QpType]; 5] = [&[Rc], &[Xrc], &[Rc, Ud], &[Xrc, Ud], &QpType::ALL];

fn connected(qp_types: &[QpType]) -> Job {
    let setup = Setup::only(QpTypes::from_iter(qp_types.iter().copied()));
    let mut job = Job::new(1, &[1, 1], &setup.with(|it| it.config.peer_timeout = Duration::MAX));
    job.queue_all_to_all(200);
    job.drain();
    job
}

#[test]
fn a_connection_outlasts_an_outage_of_seven_seconds() {
    for qp_types in SETS {
        let mut job = connected(qp_types);
        job.fabric.cut(job.node(0), job.node(1));
        job.queue_all_to_all(300);
        job.run_for(Duration::from_secs(7));
        job.fabric.mend(job.node(0), job.node(1));
        job.drain();
        assert_eq!(job.cache(0).promotions, 1, "{qp_types:?}");
        assert!(!job.peer(0, 1).has_failed_over);
    }
}

#[test]
fn while_only_ud_gets_through_frames_wait_once_and_later_the_connection_is_back() {
    for qp_types in SETS {
        let mut job = connected(qp_types);
        job.fabric.set_faults(Faults { reliable_loss: 1.0, ..Faults::default() });
        job.queue_all_to_all(600);
        job.drain();
        // Several more connections fail meanwhile.
        for _ in 0..12 {
            let start = job.fabric.now();
            job.queue_all_to_all(300);
            job.drain();
            assert!(job.fabric.now() - start < Duration::from_millis(50), "{qp_types:?}");
            assert_eq!(job.peer(0, 1).qp_type, Some(Ud));
            job.run_for(Duration::from_secs(6));
        }
        job.fabric.set_faults(Faults::default());
        for _ in 0..3 {
            job.queue_all_to_all(100);
            job.run_for(Duration::from_secs(2));
        }
        let in_use = [job.peer(0, 1).qp_type, job.peer(1, 0).qp_type];
        assert_eq!(in_use, [Some(qp_types[0]); 2]);
        assert!(job.try_send(0, 1, Lane::Data, 8));
        job.drain();
    }
}
