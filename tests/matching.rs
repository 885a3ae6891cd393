//! MPI's matching rules through the API, and who can be a peer.

pub mod common;

use common::{LARGE, Pair, SIZES, data, open};
use tagwire::{ANY_SOURCE, ANY_TAG, Error, Masked, wait_all};

#[test]
fn a_message_goes_to_the_oldest_receive_whatever_its_wildcards() {
    let pair = Pair::new(&[]);
    let from_a = Some(pair.to_a);
    let mut patterns = [(from_a, Some(5)), (None, Some(5)), (from_a, None), (None, None)];
    for _ in 0..patterns.len() {
        patterns.rotate_left(1);
        let post = |(from, tag)| pair.b.context(0).irecv(from, tag, vec![0u8]).unwrap();
        let receives = patterns.map(post);
        let _sends = [0, 1, 2, 3].map(|id| pair.send(5, vec![id]));
        assert_eq!(receives.map(|it| pair.bytes(it)[0]), [0, 1, 2, 3]);
    }
}

#[test]
fn messages_of_different_protocols_never_overtake() {
    let pair = Pair::new(&[("eager-limit", "32K")]);
    let sizes = SIZES.iter().flat_map(|&first| SIZES.iter().flat_map(move |&next| [first, next]));
    let messages: Vec<_> = sizes.enumerate().map(|(id, len)| data(id, len)).collect();
    let post = || messages.iter().map(|it| pair.post(ANY_TAG, it.len())).collect::<Vec<_>>();
    for expected in [true, false] {
        let early = expected.then(post);
        let mut sends: Vec<_> = messages.iter().map(|it| pair.send(1, it.clone())).collect();
        pair.settle();
        for (receive, message) in early.unwrap_or_else(post).into_iter().zip(&messages) {
            assert!(pair.bytes(receive) == *message);
        }
        sends.iter_mut().for_each(|send| assert!(pair.finish(send).is_ok()));
    }
}

#[test]
fn any_source_takes_the_oldest_message_and_names_its_sender() {
    let pair = Pair::new(&[]);
    let (world, itself) = (pair.b.context(0), pair.b.add_peer(pair.b.address()).unwrap());
    let _first = pair.a.context(0).with_word(77).isend(pair.to_b, 1, b"a").unwrap();
    pair.settle();
    let _second = world.with_word(u32::MAX).isend(itself, 1, b"b").unwrap();
    world.probe(itself, 1).unwrap();
    for expected in [(pair.to_a, 77), (itself, u32::MAX)] {
        let status = pair.finish(&mut world.irecv(ANY_SOURCE, 1, vec![0u8]).unwrap()).unwrap();
        assert_eq!((status.source, status.word), expected);
    }
}

#[test]
fn any_tag_takes_every_tag_up_to_the_largest_and_no_negative_one() {
    let pair = Pair::new(&[]);
    let early = pair.post(ANY_TAG, 4);
    let send = |tag: i32| pair.send(tag, tag.to_le_bytes().into());
    let _sends = [-1, i32::MIN, i32::MAX, -7, 0].map(send);
    pair.settle();
    assert_eq!(pair.bytes(early), i32::MAX.to_le_bytes());
    assert_eq!(pair.finish(&mut pair.post(ANY_TAG, 4)).unwrap().tag, 0);
    assert_eq!(pair.b.context(0).iprobe(ANY_SOURCE, ANY_TAG), Ok(None));
    for tag in [-7, i32::MIN, -1] {
        assert_eq!(pair.finish(&mut pair.post(tag, 4)).unwrap().tag, tag);
    }
}

#[test]
fn contexts_keep_their_messages_apart() {
    let pair = Pair::new(&[]);
    let ids = [0, 1, 1 << 31, u32::MAX - 1];
    for (tag, pattern) in [(i32::MAX, ANY_TAG), (-1, Some(-1))] {
        let send = |id| pair.a.context(id).isend(pair.to_b, tag, vec![id]).unwrap();
        let _sends = ids.map(send);
        for id in ids.into_iter().rev() {
            let mut receive = pair.b.context(id).irecv(ANY_SOURCE, pattern, vec![9u32]).unwrap();
            pair.finish(&mut receive).unwrap();
            assert_eq!(receive.into_buffer(), [id]);
        }
    }
}

#[test]
fn a_probe_describes_a_message_and_leaves_it() {
    let pair = Pair::new(&[]);
    let world = pair.b.context(0);
    for len in SIZES {
        assert_eq!(world.iprobe(pair.to_a, ANY_TAG), Ok(None));
        let mut send = pair.send(3, data(1, len));
        let status = pair.until(|| world.iprobe(ANY_SOURCE, ANY_TAG).unwrap());
        assert_eq!((status.source, status.tag, status.len), (pair.to_a, 3, len));
        assert_eq!(world.probe(pair.to_a, 3), Ok(status));
        assert_eq!(world.iprobe(pair.to_a, 4), Ok(None));
        assert!(pair.bytes(pair.post(3, len)) == data(1, len));
        pair.finish(&mut send).unwrap();
    }
}

#[test]
fn a_matched_probe_hides_its_message_and_dropping_that_completes_the_send() {
    let pair = Pair::new(&[]);
    let world = pair.b.context(0);
    for len in SIZES {
        let send = |id| pair.a.context(0).issend(pair.to_b, 3, data(id, len)).unwrap();
        let mut sends = [0, 1, 2].map(send);
        pair.settle();
        let first = world.mprobe(ANY_SOURCE, 3).unwrap();
        let second = world.improbe(pair.to_a, ANY_TAG).unwrap().unwrap();
        assert_eq!(first.status().len, len);
        assert!(pair.bytes(pair.post(3, len)) == data(2, len));
        assert!(world.improbe(ANY_SOURCE, ANY_TAG).unwrap().is_none());
        drop(second);
        assert!(pair.bytes(first.irecv(vec![0; len]).unwrap()) == data(0, len));
        sends.iter_mut().for_each(|send| assert!(pair.finish(send).is_ok()));
    }
}

#[test]
fn only_a_receive_that_has_not_matched_can_be_cancelled() {
    let pair = Pair::new(&[]);
    for len in SIZES {
        let (mut cancelled, mut matched) = (pair.post(1, len), pair.post(1, len));
        assert!(cancelled.cancel());
        assert_eq!(cancelled.wait(), Err(Error::Cancelled));
        let mut send = pair.send(1, data(1, len));
        pair.settle();
        // This one may take the place in the queue that `matched` had.
        let mut later = pair.post(1, len);
        assert!(!matched.cancel());
        assert!(later.cancel());
        assert!(pair.bytes(matched) == data(1, len));
        pair.finish(&mut send).unwrap();
    }
}

#[test]
fn a_sender_that_was_never_added_is_the_same_peer_once_it_is() {
    let pair = Pair::new(&[]);
    let late = open(&[]);
    let to_b = late.add_peer(pair.b.address()).unwrap();
    let mut send = late.context(0).isend(to_b, 1, data(1, LARGE)).unwrap();
    let mut receive = pair.b.context(0).irecv(ANY_SOURCE, 1, vec![0u8; LARGE]).unwrap();
    let status = pair.until(|| send.test().unwrap().and(receive.test().unwrap()));
    assert!(receive.into_buffer() == data(1, LARGE));
    assert_eq!(status.source.index(), 1);
    assert_eq!(pair.b.add_peer(late.address()), Ok(status.source));

    let mut reply = pair.b.context(0).isend(status.source, 2, b"hi").unwrap();
    let mut receive = late.context(0).irecv(to_b, 2, vec![0u8; 2]).unwrap();
    pair.until(|| reply.test().unwrap().and(receive.test().unwrap()));
    assert_eq!(receive.into_buffer(), b"hi");
    pair.assert_works(1, 8);
}

#[test]
fn sends_to_oneself_work_at_every_size_even_without_shared_memory() {
    let powers = (7..22).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let sizes: Vec<usize> = (0..100).chain(powers).collect();
    for change in [("report", "off"), ("transports", "^shm"), ("eager-limit", "1M")] {
        let endpoint = open(&[change]);
        let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
        for &len in &sizes {
            let mut early = world.irecv(me, 1, vec![0u8; len]).unwrap();
            world.ssend(me, 1, data(1, len)).unwrap();
            assert_eq!(early.wait().unwrap().len, len);
            assert!(early.into_buffer() == data(1, len));

            let (send, mut room) = (world.isend(me, 2, data(2, len)).unwrap(), vec![0u8; len]);
            world.mprobe(me, 2).unwrap().recv(&mut room).unwrap();
            wait_all(&mut [send]).unwrap();
            assert!(room == data(2, len));
        }
        endpoint.close().unwrap();
    }
}

#[test]
fn a_damaged_address_is_refused_and_adds_no_peer() {
    let (endpoint, other) = (open(&[]), open(&[]));
    let good = other.address();
    let refusal = |address: &[u8]| match endpoint.add_peer(address) {
        Err(Error::Address(why)) => why,
        other => panic!("{address:?} gave {other:?}"),
    };
    for at in 0..good.len() {
        refusal(&good[..at]);
        for bit in 0..8 {
            let mut flipped = good.to_vec();
            flipped[at] ^= 1 << bit;
            refusal(&flipped);
        }
    }
    assert!(refusal(&[good, &[0]].concat()).contains("damaged"));
    assert!(refusal(&[&good[..2], &[200], &good[3..]].concat()).contains("version 200"));
    assert!(refusal(b"node7:4000").contains("did not come from"));
    assert_eq!(endpoint.add_peer(good).unwrap().index(), 0);
}

#[test]
fn a_peer_with_no_common_transport_is_refused_with_the_setting_to_change() {
    let (with, without) = (open(&[("transports", "shm")]), open(&[("transports", "^shm")]));
    for (from, to, side) in [(&with, &without, " there"), (&without, &with, " here")] {
        let Err(Error::Unreachable(why)) = from.add_peer(to.address()) else { panic!("reached") };
        assert!(why.contains("TAGWIRE_TRANSPORTS") && why.contains(side), "{why}");
    }
}

#[test]
fn a_peer_of_another_endpoint_that_this_one_lacks_is_refused() {
    let (pair, lonely) = (Pair::new(&[]), open(&[]));
    let world = lonely.context(0);
    assert!(matches!(world.send(pair.to_b, 0, b"x"), Err(Error::NoSuchPeer { .. })));
    assert!(matches!(world.recv(pair.to_b, 0, &mut [0u8]), Err(Error::NoSuchPeer { .. })));
    assert!(matches!(world.probe(pair.to_b, 0), Err(Error::NoSuchPeer { .. })));
}

#[test]
fn an_ignore_mask_leaves_any_of_the_64_bits_open_in_every_kind_of_receive() {
    let (pair, mut random) = (Pair::new(&[]), fastrand::Rng::with_seed(2));
    let (from, to) = (pair.a.match_bits().with_word(9), pair.b.match_bits());
    for round in 0..64 * 4 {
        let (bits, compared) = (random.u64(..) >> 1, 1 << (round / 4));
        let ignore = random.u64(..) & !compared;
        let (wanted, len) = (Masked { bits: bits ^ ignore, ignore }, SIZES[round / 4 % 4]);
        let posted = (round % 4 == 0).then(|| to.irecv(None, wanted, vec![0; len]).unwrap());
        let send = |bits| from.isend(pair.to_b, bits, data(bits as u16 as usize, len)).unwrap();
        let _sends = [bits ^ compared, bits].map(send);
        pair.settle();
        let mut receive = posted.unwrap_or_else(|| match round % 4 {
            1 => to.irecv(pair.to_a, wanted, vec![0; len]).unwrap(),
            2 => to.improbe(None, wanted).unwrap().unwrap().irecv(vec![0; len]).unwrap(),
            _ => to.irecv(None, to.probe(None, wanted).unwrap().bits, vec![0; len]).unwrap(),
        });
        let status = pair.finish(&mut receive).unwrap();
        assert_eq!((status.bits, status.word), (bits, 9));
        assert!(receive.into_buffer() == data(bits as u16 as usize, len));
        // The one that differs is left, and is a context's message like any other.
        let other = bits ^ compared;
        let context = pair.b.context((other >> 32) as u32);
        let mut rest = context.irecv(None, other as i32, vec![0u8; len]).unwrap();
        assert_eq!(pair.finish(&mut rest).unwrap().bits, other);
    }
}
