//! The parts that need no socket: the parsers, assembly, and the choice of a network.

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::{FromZeros, IntoBytes};

use super::assembly::Assembly;
use super::path::Path;
use super::wire::{Datagram, MAX_BODY, MAX_PIECES, MIN_PIECE, Reject};
use super::*;
use crate::MAX_ADDRESS;
use crate::ip::IfAddr;

const KEY: u64 = 0x1234_5678_9abc_def0;

fn datagram(index: u8, piece: u16, len: u16, data: &[u8]) -> Vec<u8> {
    let (to, piece, len) = (KEY.into(), piece.into(), len.into());
    let head = DatagramHeader {
        to,
        kind: DatagramHeader::PACKET,
        index,
        piece,
        len,
        ..DatagramHeader::new_zeroed()
    };
    [head.as_bytes(), data].concat()
}

fn cut(body: &[u8], piece: u16) -> Vec<Vec<u8>> {
    let pieces = (0..).zip(body.chunks(piece.into()));
    pieces.map(|(index, data)| datagram(index, piece, body.len() as u16, data)).collect()
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// An address is written as `10.0.0.1/24`, with `*` after it if it is routed.
fn host(number: u64, if_addrs: &str) -> Address {
    let if_addr = |text: &str| {
        let (ip, prefix) = text.trim_end_matches('*').split_once('/').unwrap();
        let (ip, prefix) = (ip.parse().unwrap(), prefix.parse().unwrap());
        IfAddr { ip, prefix, mtu: 1500, routed: text.ends_with('*') }
    };
    let netns = NetNamespace { boot: number.into(), namespace: 0.into() };
    Address { id: number, netns, port: 9, if_addrs: if_addrs.split(' ').map(if_addr).collect() }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_datagram_is_refused_or_lies_within_its_packet(
        (piece, len) in (MIN_PIECE as u16..9000, 1..=MAX_BODY),
        which: prop::sample::Index,
        damage in prop::collection::vec((0..DatagramHeader::LEN, any::<u8>()), 0..4),
        kept in prop::option::weighted(0.2, 0..600usize),
    ) {
        let sound = which.get(&cut(&vec![0; len], piece)).clone();
        let mut bytes = sound.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes.truncate(kept.unwrap_or(usize::MAX));
        prop_assert_eq!(wire::split(&bytes).collect::<Vec<_>>().concat(), &bytes[..]);
        let has_key = bytes.starts_with(&KEY.to_le_bytes());
        match Datagram::parse(&bytes, KEY) {
            Ok(it) => {
                prop_assert!(has_key && it.offset + it.data.len() <= it.head.len.get().into());
                prop_assert!((usize::from(it.head.index) + 1..=MAX_PIECES).contains(&it.head.pieces()));
                prop_assert_eq!(Assembly::default().add(Slot(0), it, 0).is_some(), it.is_whole());
            }
            Err(why) => prop_assert!(bytes != sound && (why == Reject::Malformed) == has_key),
        }
    }

    #[test]
    fn any_bytes_are_no_address_or_one_that_reads_the_same_again(seed: u64, len in 0..120usize) {
        if let Some(address) = Address::parse(&noise(seed, len)) {
            prop_assert_eq!(address.encode().len(), len);
            prop_assert_eq!(Address::parse(&address.encode()), Some(address));
        }
    }

    #[test]
    fn both_sides_agree_on_whether_and_where_they_meet(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let [a, b] = [1, 2].map(|number| {
            let count = random.usize(1..=Address::MAX_IF_ADDRS);
            let mut if_addr = |_| {
                let (net, mark) = (random.u8(..3), ["", "*"][random.usize(..2)]);
                match random.u8(..5) {
                    0 => "127.0.0.1/8".into(),
                    1 => "172.17.0.1/16".into(),
                    2 => format!("fd00:{net}::{number}/64{mark}"),
                    _ => format!("10.{net}.0.{number}/24{mark}"),
                }
            };
            host(number, &(0..count).map(&mut if_addr).collect::<Vec<_>>().join(" "))
        });
        let (there, back) = (a.destination_of(&b), b.destination_of(&a));
        prop_assert_eq!(there.map(|it| it.to.is_ipv4()), back.map(|it| it.to.is_ipv4()));
        for (destination, from) in [(there, a), (back, b)] {
            let is_own =
                |ip: IpAddr| ip.is_loopback() || from.if_addrs.iter().any(|it| it.ip == ip);
            prop_assert!(!destination.is_ok_and(|destination| is_own(destination.to.ip())));
        }
    }
}

#[test]
fn datagrams_that_the_kernel_has_joined_come_apart() {
    let datagrams = [cut(&noise(1, 1500), 500), cut(&noise(2, 1100), 500)].concat();
    assert!(wire::split(&datagrams.concat()).eq(&datagrams));
    assert!(wire::split(&[]).eq([&[]]));
}

#[test]
fn a_peer_is_reached_on_the_network_that_makes_sense() {
    let destination = |ours, theirs| {
        host(1, ours).destination_of(&host(2, theirs)).map(|it| it.to.ip().to_string())
    };
    for (ours, theirs, to) in [
        ("172.17.0.1/16 10.0.0.1/24", "172.17.0.1/16 10.0.0.2/24", "10.0.0.2"),
        ("10.1.0.1/24* 10.9.0.1/24", "10.2.0.2/24* 10.9.0.2/24", "10.9.0.2"),
        ("10.8.0.1/24 10.1.0.1/24*", "172.17.0.1/16 10.2.0.2/24*", "10.2.0.2"),
        ("10.1.0.1/24 10.2.0.1/24", "10.1.0.2/24 10.2.0.2/24", "10.1.0.2"),
        ("10.1.0.1/24* fd00:1::1/64", "fd00:2::2/64", "fd00:2::2"),
    ] {
        assert_eq!(destination(ours, theirs), Ok(to.into()), "from {ours}");
    }
    assert_eq!(destination("127.0.0.1/8", "10.0.0.2/24 127.0.0.1/8"), Err(Unreachable::HostOnly));
    assert_eq!(destination("172.17.0.1/16", "172.17.0.1/16"), Err(Unreachable::HostOnly));
    assert_eq!(destination("10.0.0.1/24", "fd00::2/64"), Err(Unreachable::Families));
    let near = host(1, "10.0.0.1/24* 127.0.0.1/8");
    assert!(near.destination_of(&near).unwrap().to.ip().is_loopback());
}

#[test]
fn resends_that_each_lose_pieces_add_up_to_the_body_and_other_cuts_do_not_mix_in() {
    let (mut random, mut assembly) = (fastrand::Rng::with_seed(1), Assembly::default());
    let body = noise(1, MAX_BODY);
    let mut add = |slot, bytes: &[u8]| {
        assembly.add(Slot(slot), Datagram::parse(bytes, KEY).unwrap(), 0).map(<[u8]>::to_vec)
    };
    let other = noise(2, MAX_BODY);
    cut(&other, 1424)[1..].iter().for_each(|bytes| assert_eq!(add(0, bytes), None));
    cut(&other, 500)[1..].iter().for_each(|bytes| assert_eq!(add(1, bytes), None));
    let resends = (0..20).flat_map(|_| cut(&body, 500));
    let whole = resends.filter(|_| random.bool()).find_map(|bytes| add(0, &bytes));
    assert!(whole == Some(body));
}

#[test]
fn a_refusal_to_segment_leaves_one_datagram_to_a_message() {
    let mut path = Path::new(Destination { to: (Ipv4Addr::LOCALHOST, 9).into(), mtu: 1500 }, true);
    assert_eq!(path.datagrams_at_once(), 44);
    path.failed(libc::EIO);
    assert_eq!(path.datagrams_at_once(), 1);
}

// An unknown peer is introduced by a single datagram.
const _: () = assert!(BodyHeader::LEN + Address::FIXED_LEN + 8 * 20 + MAX_ADDRESS <= MIN_PIECE);
