//! The wire parsers against arbitrary bytes, and the counters at their edges.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::IntoBytes;

use super::address::Address;
use super::order::{Order, SeqOrder};
use super::wire::{self, Datagram, Record};
use super::{QpTypes, ud};
use crate::rdma::device::{Mtu, PortAddress};
use crate::reliable::Seq;
use crate::{Header, Lane, MAX_ADDRESS, MIN_FRAME};

fn any_bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..80)
}

/// Bytes that are an address more often than chance would have it.
fn near_address() -> impl Strategy<Value = Vec<u8>> {
    let pkey = prop::sample::select(&[0xffu8, 0x7f, 0x80]);
    (0..9u8, 0..7u8, (0xfd..=0xffu8, pkey), 0..2u8, any::<[u8; Address::LEN]>()).prop_map(
        |(qp_types, mtu, (link, pkey), job, mut bytes)| {
            bytes[..3].copy_from_slice(&[1, qp_types, mtu]);
            bytes[4..8].copy_from_slice(&[link, 0xff, 0xff, pkey]);
            let job_at = 8 + PortAddress::WIRE_LEN;
            bytes[job_at - 1..job_at + 4].copy_from_slice(&[0, job, 0, 0, 0]);
            bytes.to_vec()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(5000)
    })]

    #[test]
    fn a_record_is_refused_or_says_what_its_bytes_say(kind in 0x70..0xa0u8, rest in any_bytes()) {
        let bytes = [&[kind], &rest[..]].concat();
        if let Some((record, tail)) = Record::parse(&bytes) {
            prop_assert_eq!([&record.to_bytes(), tail].concat(), bytes);
        }
    }

    #[test]
    fn a_frame_is_refused_or_has_a_kind_that_a_sink_may_see(bytes in any_bytes()) {
        if let Some((head, payload)) = wire::frame(&bytes) {
            prop_assert!(head.kind < Header::RESERVED || head.kind == Header::RAILS);
            prop_assert_eq!([head.as_bytes(), payload].concat(), bytes);
        }
    }

    #[test]
    fn a_datagram_is_refused_or_used_whole(kind in 0..5u8, bytes in any_bytes()) {
        match Datagram::parse(kind, &bytes) {
            Some(Datagram::Stream(header, body)) => {
                prop_assert_eq!([header.as_bytes(), body].concat(), bytes);
            }
            Some(Datagram::Goodbye { next_frame, .. }) => {
                prop_assert_eq!(&next_frame.0.to_le_bytes()[..], bytes);
            }
            None => {}
        }
    }

    #[test]
    fn an_address_is_refused_or_says_what_its_bytes_say(
        bytes in prop_oneof![any_bytes(), near_address()],
    ) {
        if let Some(address) = Address::parse(&bytes) {
            prop_assert!(address.qp_types.0 <= QpTypes::ALL.0);
            prop_assert_eq!(&address.to_bytes()[..], bytes);
        }
    }

    #[test]
    fn both_sides_reach_the_same_verdict(one in near_address(), other in near_address()) {
        let verdict = |ours: &[u8], theirs: &[u8]| {
            let (qp_type, met) = Address::parse(ours)?.meet(theirs).ok()?;
            Some((qp_type, met.qp_types, met.mtu, met.reads))
        };
        prop_assert_eq!(verdict(&one, &other), verdict(&other, &one));
    }
}

#[test]
fn the_smallest_mtu_takes_a_hello_a_patch_and_the_smallest_frame() {
    let body = Mtu::B256.bytes() - wire::DATAGRAM_HEAD;
    assert_eq!(Record::Hello {}.to_bytes().len() + wire::max_greeting(Mtu::B256), body);
    assert!(Address::LEN + 2 * MAX_ADDRESS / 3 <= wire::max_greeting(Mtu::B256));
    assert!(Address::LEN + 3 * MAX_ADDRESS / 2 <= wire::max_greeting(Mtu::B512));
    let patch = Record::Patch { transfer: 0, offset: 0 };
    assert!(patch.to_bytes().len() + wire::slice_len(Mtu::B256) <= body);
    assert!(ud::max_frame(Mtu::B256) >= MIN_FRAME);
}

#[test]
fn credit_that_is_stale_or_from_the_future_changes_nothing() {
    let mut order = Order::default();
    for _ in 0..200 {
        let stale = order.credited.previous();
        assert_eq!(order.stamp(Header::default(), 1).wants_credit, 1);
        order.credit(stale);
        order.credit(Seq(order.next_sent.0.wrapping_add(1)));
        assert!(!order.has_credit(1, Lane::Data) && order.has_credit(1, Lane::Control));
        order.credit(order.next_sent);
        assert!(order.has_credit(1, Lane::Data));
    }
    assert!(order.check_seq(Seq(order.expected.0.wrapping_add(1 << 20))) == SeqOrder::Impossible);
}
