//! The parts that need no socket: the parsers, the order of a stream, and the choice of a network.

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::{FromZeros, IntoBytes};

use super::assembly::Assembly;
use super::path::Path;
use super::stream::Receiver;
use super::wire::{Datagram, FIRST_OFFSET, MAX_SPANS, MIN_PIECE, Reject};
use super::*;
use crate::MAX_ADDRESS;
use crate::ip::IfAddr;

const KEY: u64 = 0x1234_5678_9abc_def0;

fn datagram(serial: usize, at: usize, data: &[u8]) -> Vec<u8> {
    let head = DatagramHeader {
        to: KEY.into(),
        kind: DatagramHeader::DATA,
        len: (data.len() as u16).into(),
        serial: (serial as u32).into(),
        offset: ((FIRST_OFFSET + at as u64) as u32).into(),
        ..DatagramHeader::new_zeroed()
    };
    [head.as_bytes(), data].concat()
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
    fn a_damaged_datagram_is_refused_or_lies_within_its_message(
        len in 1..9000usize,
        damage in prop::collection::vec((0..DatagramHeader::LEN, any::<u8>()), 0..4),
        kept in prop::option::weighted(0.2, 0..600usize),
    ) {
        let sound = datagram(0, 0, &vec![0; len]);
        let mut bytes = sound.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes.truncate(kept.unwrap_or(usize::MAX));
        let has_key = bytes.starts_with(&KEY.to_le_bytes());
        match Datagram::parse(&bytes, KEY) {
            Ok((it, rest)) => {
                prop_assert!(has_key && it.spans().len() <= MAX_SPANS);
                prop_assert_eq!([it.head.as_bytes(), it.data, rest].concat(), &bytes[..]);
            }
            Err(why) => prop_assert!(bytes != sound && (why == Reject::Malformed) == has_key),
        }
    }

    #[test]
    fn pieces_that_overlap_and_come_in_any_order_add_up_to_the_stream(seed: u64) {
        let (stream, mut random) = (noise(seed, 2000), fastrand::Rng::with_seed(seed));
        let (mut receiver, mut delivered, mut serial) = (Receiver::default(), Vec::<u8>::new(), 0);
        let longest = random.usize(2..40);
        while delivered.len() < stream.len() {
            let start = if random.u8(..8) == 0 { delivered.len() } else { random.usize(..2000) };
            let end = stream.len().min(start + random.usize(1..longest));
            let bytes = datagram(serial, start, &stream[start..end]);
            delivered.extend(receiver.receive(Datagram::parse(&bytes, KEY).unwrap().0, 0));
            while let Some((bytes, known)) = receiver.release() {
                delivered.extend(&bytes[known..]);
            }
            prop_assert!(receiver.spans().count() <= MAX_SPANS);
            serial += 1;
        }
        prop_assert!(delivered == stream);
    }

    #[test]
    fn records_are_found_however_their_payloads_are_cut(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut assembly, mut partial) = (Assembly::default(), None);
        for kind in [1, BodyHeader::CHUNK, 2] {
            let (header, payload) = (Header { kind, word: 3, bits: 4 }, noise(seed, random.usize(..99)));
            let record = [&BodyHeader::encode(header, payload.len())[..], &payload].concat();
            let mut found = Vec::new();
            for piece in record.chunks(random.usize(BodyHeader::LEN..60)) {
                let deliver = |header, bytes: &[u8]| {
                    found.push((header, bytes.to_vec()));
                    Ok(())
                };
                prop_assert_eq!(assembly.add(&mut partial, piece, deliver), Ok(()));
            }
            prop_assert!(partial.is_none() && (found.len() == 1 || kind == BodyHeader::CHUNK));
            let mut joined = Vec::new();
            for (it, bytes) in found {
                prop_assert_eq!(it, Header { bits: 4 + joined.len() as u64, ..header });
                joined.extend(bytes);
            }
            prop_assert_eq!(joined, payload);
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
    let (first, second) = (datagram(0, 0, &[1; 500]), datagram(1, 500, &[2; 100]));
    let message = [first, second.clone()].concat();
    let (datagram, rest) = Datagram::parse(&message, KEY).unwrap();
    assert_eq!((datagram.data, rest), (&[1; 500][..], &second[..]));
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
fn a_refusal_to_segment_leaves_one_datagram_to_a_message() {
    let socket = Socket::open(Ipv4Addr::LOCALHOST.into(), 0, 1 << 16).unwrap();
    let destination = Destination { to: (Ipv4Addr::LOCALHOST, 9).into(), mtu: 1500 };
    let mut path = Path::new(destination, &socket);
    assert_eq!(path.datagrams_at_once(), 44);
    path.failed(libc::EIO, &socket);
    assert_eq!(path.datagrams_at_once(), 1);
}

// An unknown peer is introduced by a single datagram.
const _: () = assert!(BodyHeader::LEN + Address::FIXED_LEN + 8 * 20 + MAX_ADDRESS <= MIN_PIECE);
