//! Opening the transport, and which QP type reaches whom.

use tagwire_transports::rdma::device::sim::NodeConfig;
use tagwire_transports::rdma::device::{LinkLayer, Mtu, PKey};
use tagwire_transports::rdma::port::QpType::{Rc, Ud, Xrc};
use tagwire_transports::rdma::port::{OpenError, QpTypes, Unreachable};
use tagwire_transports::{MAX_ADDRESS, PeerId, Transport};

use crate::job::*;

fn job_of(ranks: [(NodeConfig, Setup); 2]) -> Job {
    let mut job = Job::empty(1);
    for (node, setup) in ranks {
        job.add(job.fabric.add_node(node), &setup).unwrap();
    }
    job
}

#[test]
fn a_device_without_xrc_says_so_and_rc_is_used() {
    let (all, node) = (Setup::only(QpTypes::ALL), NodeConfig::default());
    let mut job = job_of([(node.clone(), all.clone()), (node.without_xrc(), all)]);
    assert_eq!(job.ranks[0].rdma.unusable(Xrc), None);
    assert_eq!(job.ranks[1].rdma.unusable(Xrc), Some("the simulated adapter has no XRC"));
    assert_eq!(job.ranks[0].rdma.reach(job.ranks[1].rdma.address()), Ok(Rc));
    assert!(job.ranks[0].rdma.address().len() <= 64);
    job.exchange(0, 1, 500);
    assert!(job.fabric.counters().rc.received > 250);
    let stats = job.ranks[1].rdma.peer_stats().next().unwrap();
    assert_eq!((stats.peer, stats.qp_type, stats.demoted), (PeerId(0), Some(Rc), false));
}

fn member(pkey: u16) -> NodeConfig {
    NodeConfig { pkey: PKey(pkey), ..NodeConfig::default() }
}

#[test]
fn a_limited_member_reaches_only_a_full_one() {
    for (other, reach) in [(0x8003, Ok(Rc)), (3, Err(Unreachable::LimitedMembers(PKey(3))))] {
        let job = job_of([3, other].map(|pkey| (member(pkey), Setup::only(Rc))));
        for (from, to) in [(0, 1), (1, 0)] {
            assert_eq!(job.ranks[from].rdma.reach(job.ranks[to].rdma.address()), reach);
        }
    }
}

#[test]
fn an_unreachable_peer_is_reported_with_the_reason() {
    let (node, rc) = (NodeConfig::default(), Setup::only(Rc));
    let roce = NodeConfig { link: LinkLayer::Ethernet, ..node.clone() };
    let disjoint = Unreachable::NoCommonQpType { ours: Rc.into(), theirs: Ud.into() };
    for (other, why) in [
        ((node.clone(), Setup::only(Ud)), disjoint),
        ((roce, rc.clone()), Unreachable::OtherNetwork("InfiniBand", "RoCE over IPv4")),
        ((NodeConfig::efa(), Setup::only(Ud)), Unreachable::OtherNetwork("InfiniBand", "EFA")),
        ((member(0x8003), rc.clone()), Unreachable::OtherPartition(PKey::DEFAULT, PKey(0x8003))),
        ((node.clone(), rc.clone().with(|setup| setup.config.job_key = 1)), Unreachable::OtherJob),
    ] {
        let mut job = job_of([(node.clone(), rc.clone()), other]);
        assert_eq!(job.ranks[0].rdma.reach(job.ranks[1].rdma.address()), Err(why.clone()));
        assert!(job.ranks[1].rdma.reach(job.ranks[0].rdma.address()).is_err());
        job.queue(0, 1, 1);
        assert_eq!(job.await_loss(0, 1).to_string(), why.to_string());
        job.ranks[0].rdma.connect(PeerId(9), b"nonsense");
        assert_eq!(job.await_loss(0, 9).to_string(), Unreachable::Malformed.to_string());
        assert_eq!((job.sent(0, 1), job.fabric.counters().ud.sent), (0, 0));
    }
}

#[test]
fn a_memlock_limit_too_low_to_start_gives_the_limit_the_need_and_the_remedy() {
    let mut job = Job::empty(1);
    let node = job.fabric.add_node(NodeConfig::default());
    let limited = |limit| Setup::only(QpTypes::ALL).with(|setup| setup.rank.memlock = limit);
    let error = job.add(node, &limited(65536)).unwrap_err();
    let OpenError::Memlock { limit: 65536, need, .. } = error else { panic!("{error}") };
    let text = error.to_string();
    assert!(["65536", &need.to_string(), "ulimit -l"].iter().all(|part| text.contains(part)));
    assert!(need < 3 * MIB as u64);
    assert!(job.add(node, &limited(need - 1)).is_err());
    job.add(node, &limited(need)).unwrap();
}

#[test]
fn settings_that_cannot_work_are_refused_at_once() {
    let mut job = Job::empty(1);
    let node = job.fabric.add_node(NodeConfig::default().without_xrc());
    let error = job.add(node, &Setup::only(Xrc)).unwrap_err().to_string();
    assert!(error.contains("rc: it is not allowed; xrc: the simulated adapter has no XRC"));
    let error = job.add(node, &Setup::only(Rc).with(|setup| setup.config.credits = 0));
    assert!(matches!(error, Err(OpenError::Setting(_))));
    let error = job.add(node, &Setup::only(Rc).with(|setup| setup.config.max_connections = 0));
    assert!(matches!(error, Err(OpenError::Setting(_))));
}

#[test]
fn an_address_that_does_not_fit_the_first_packet_is_refused_with_the_remedy() {
    for (mtu, fits) in [(Mtu::B256, false), (Mtu::B512, true)] {
        let mut node = NodeConfig::default();
        node.limits.mtu = mtu;
        let mut job = job_of([(NodeConfig::default(), Setup::only(Ud)), (node, Setup::only(Ud))]);
        job.ranks[0].rdma.set_introduction(&[0; MAX_ADDRESS + 4]);
        job.link(0, 1);
        job.fabric.advance(std::time::Duration::from_millis(1));
        assert_eq!(job.fabric.counters().ud.received, u64::from(fits));
        if fits {
            job.kill(1);
        }
        let fault = job.await_loss(0, 1).to_string();
        assert_eq!(
            fault.ends_with("too small for this endpoint's address; raise it to 512"),
            !fits
        );
    }
}
