//! Adapters that grant less than they advertise, and than was asked for.

use std::time::Duration;

use tagwire_transports::rdma::device::sim::{Grants, NodeConfig};
use tagwire_transports::rdma::port::QpType::{self, Ud};
use tagwire_transports::rdma::port::QpTypes;

use crate::fetching::Transfer;
use crate::job::*;

/// Frames and a fetch to and from such an adapter. Dropping the job checks for misuse.
fn works_with(grants: Grants) {
    for (qp_type, side) in QpType::ALL.into_iter().flat_map(|qp_type| [(qp_type, 0), (qp_type, 1)])
    {
        let mut job = Job::empty(1);
        for rank in 0..2 {
            let grants = if rank == side { grants } else { Grants::default() };
            let node = job.fabric.add_node(NodeConfig { grants, ..NodeConfig::default() });
            job.add(node, &Setup::only(qp_type)).unwrap();
        }
        job.queue_all_to_all(600);
        job.drain();
        // Whatever is posted completes while nobody polls.
        job.ranks[side].polls = false;
        job.queue(1 - side, side, 600);
        job.run_for(Duration::from_millis(1));
        job.ranks[side].polls = true;
        job.drain();
        // A zero-copy receive takes two pieces. Without them the message is left to frames.
        let can_fetch = (qp_type, side, grants.sges) != (Ud, 1, 1);
        assert_eq!(Transfer::new(1, MIB).run(&mut job), can_fetch, "{qp_type}, side {side}");
        assert!(job.ranks.iter().all(|rank| rank.log.lost.is_empty()));
    }
}

#[test]
fn fewer_inline_bytes() {
    for inline in [0, 40] {
        works_with(Grants { inline, ..Grants::default() });
    }
}

#[test]
fn a_shorter_send_queue() {
    for send_depth in [2, 7] {
        works_with(Grants { send_depth, ..Grants::default() });
    }
}

#[test]
fn shorter_receive_queues() {
    works_with(Grants { recv_depth: 3, ..Grants::default() });
    works_with(Grants { srq_depth: 1, ..Grants::default() });
}

#[test]
fn a_shorter_completion_queue() {
    for cq_depth in [16, 300] {
        works_with(Grants { cq_depth, ..Grants::default() });
    }
}

#[test]
fn one_piece_in_a_request() {
    works_with(Grants { sges: 1, ..Grants::default() });
}

#[test]
fn only_signalled_datagrams_that_complete_in_any_order() {
    for (seed, send_depth) in [(1, 2), (2, 7), (3, 64)] {
        let (mut job, grants) = (Job::empty(seed), Grants { send_depth, ..Grants::default() });
        for _ in 0..3 {
            let node = job.fabric.add_node(NodeConfig { grants, ..NodeConfig::efa() });
            job.add(node, &Setup::only(QpTypes::ALL)).unwrap();
        }
        job.fabric.set_faults(bad_network(0.02));
        job.queue_all_to_all(1000);
        job.drain();
        assert_eq!(job.peer(0, 1).qp_type, Some(Ud));
        // A buffer that was reused too early would show as a packet for another rank.
        assert!((0..3).all(|rank| job.counts(rank).foreign + job.counts(rank).malformed == 0));
    }
}

#[test]
fn too_little_to_work_with_is_an_error_that_says_what() {
    let all = Grants::default();
    for (grants, expected) in [
        (Grants { cq_depth: 8, ..all }, "a completion queue of 8 entries, and 14 are needed"),
        (Grants { send_depth: 1, ..all }, "a send queue of one entry, and two are needed"),
    ] {
        let mut job = Job::empty(1);
        let node = job.fabric.add_node(NodeConfig { grants, ..NodeConfig::default() });
        let error = job.add(node, &Setup::only(QpType::Rc)).unwrap_err().to_string();
        assert!(error.ends_with(expected), "{error}");
    }
}
