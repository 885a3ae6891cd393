//! Addresses, pairs and records, against arbitrary bytes and arbitrary hosts.

use std::net::Ipv6Addr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::MAX_PORTS;
use super::address::{Introduction, Pair, Ports, cover, port_id};
use super::record::Record;
use super::stream::Incoming;
use super::stripes::Fetches;
use crate::Header;
use crate::rdma::device::{Gid, LinkLayer, Mtu, PKey, PortAddress, QpNum, XrcDomain};
use crate::rdma::port::address::Address;
use crate::rdma::port::{QpType, QpTypes};

const GIDS: [&str; 6] =
    ["fe80::1", "fec0::2", "::ffff:10.1.0.1", "::ffff:10.1.7.2", "::ffff:10.2.0.3", "fd00::4"];

/// Each port has one of [`GIDS`], of which the first two are on InfiniBand, and a set of QP types.
fn host(id: u64, ports: &[(usize, u8)]) -> Ports {
    let port = |(nth, &(gid, qp_types)): (usize, &(usize, u8))| {
        let (link, lid) =
            if gid < 2 { (LinkLayer::InfiniBand, nth as u16) } else { (LinkLayer::Ethernet, 0) };
        let (gid, qp_types) =
            (Gid(GIDS[gid].parse::<Ipv6Addr>().unwrap().octets()), QpTypes(qp_types));
        Address {
            id: port_id(id, nth),
            job: 3,
            port: PortAddress { link, lid, gid, pkey: PKey::DEFAULT },
            qp: QpNum(0xab_cd00 + nth as u32),
            mtu: Mtu::B1024,
            reads: 4,
            qp_types,
            domain: XrcDomain(if qp_types.contains(QpType::Xrc) { 77 } else { 0 }),
        }
    };
    Ports(ports.iter().enumerate().map(port).collect())
}

fn any_ports() -> impl Strategy<Value = Vec<(usize, u8)>> {
    prop::collection::vec((0..GIDS.len(), 1..8u8), 1..=MAX_PORTS)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn an_address_gives_back_its_ports_and_damage_causes_no_panic(
        ports in any_ports(), at in 0..131usize, byte in any::<u8>(),
    ) {
        let ours = host(9, &ports);
        let mut bytes = ours.to_bytes();
        prop_assert_eq!(bytes.len(), [48, 81, 106, 131][ports.len() - 1]);
        prop_assert_eq!(&Ports::parse(&bytes).unwrap().0, &ours.0);
        prop_assert!(Ports::parse(&bytes[1..]).is_none() && Ports::parse(&[&bytes[..], &[0]].concat()).is_none());
        let at = at % bytes.len();
        bytes[at] = byte;
        _ = Ports::parse(&bytes).map(|damaged| ours.meet(&damaged));
    }

    #[test]
    fn both_sides_find_the_same_pairs_in_the_same_order(one in any_ports(), other in any_ports()) {
        let (one, other) = (host(1, &one), host(2, &other));
        let turn = |pair: &Pair| Pair { local: pair.remote, remote: pair.local };
        let turned = other.meet(&one).map(|(best, pairs)| (best, pairs.iter().map(turn).collect()));
        prop_assert_eq!(one.meet(&other).ok(), turned.ok());
    }

    #[test]
    fn an_introduction_gives_back_its_parts(
        before in prop::collection::vec(any::<u8>(), 0..110), is_within: bool, cut in 1..50usize,
    ) {
        let ports = host(1, &[(0, 7); 4]).to_bytes();
        let endpoint = [&before[..], if is_within { &ports } else { &[] }].concat();
        let bytes = Introduction { port: 2, ports: &ports, endpoint: &endpoint }.to_bytes();
        prop_assert_eq!(bytes.len(), 4 + before.len() + ports.len());
        let read = Introduction::parse(&bytes).unwrap();
        prop_assert_eq!((read.port, read.ports, read.endpoint), (2, &ports[..], &endpoint[..]));
        prop_assert!(Introduction::parse(&bytes[..bytes.len() - cut]).is_none());
    }
}

#[test]
fn ports_on_one_subnet_are_paired_whatever_their_order_and_every_port_is_used() {
    let first_used = |ours: &[usize], theirs: &[usize]| {
        let with_all = |gids: &[usize]| gids.iter().map(|&gid| (gid, 7)).collect::<Vec<_>>();
        let (_, pairs) = host(1, &with_all(ours)).meet(&host(2, &with_all(theirs))).unwrap();
        let used = cover(pairs.iter().copied().enumerate());
        used.iter().map(|&nth| (pairs[nth].local, pairs[nth].remote)).collect::<Vec<_>>()
    };
    assert_eq!(first_used(&[0, 0], &[0, 0]), [(0, 0), (1, 1)]);
    assert_eq!(first_used(&[0, 1], &[1, 0]), [(0, 1), (1, 0)]);
    assert_eq!(first_used(&[2, 4], &[4, 3]), [(1, 0), (0, 1)]);
    assert_eq!(first_used(&[4], &[2, 4]), [(0, 1)]);
    assert_eq!(first_used(&[2], &[4, 3]), [(0, 1), (0, 0)]);
    let roce = |id, gids: [usize; 2]| host(id, &gids.map(|gid| (gid, 7)));
    assert_eq!(roce(1, [2, 4]).meet(&roce(2, [4, 3])).unwrap().1.len(), 2);
    assert_eq!(first_used(&[0, 2, 5], &[2]), [(1, 0)]);
}

#[test]
fn records_that_no_peer_sends_are_refused() {
    assert!(Record::parse(Header { kind: Header::RAILS, word: 6, bits: 0 }).is_err());
    let mut incoming = Incoming::default();
    assert!(incoming.resume(u32::MAX, 2).is_ok() && incoming.resume(3, 2).is_err());
    assert!(incoming.piece(&[0; 9000]).is_ok() && incoming.piece(&[0; 9000]).is_err());
    let mut fetches = Fetches::default();
    assert!(fetches.on_list(0, &[1; 25], 2).is_ok());
    assert!(fetches.on_list(0, &[2; 25], 2).is_err() && fetches.on_list(0, &[1; 24], 2).is_err());
}
