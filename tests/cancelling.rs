//! Cancelling sends: each ends as cancelled and is never seen, or ends normally and is received.

pub mod common;

use common::{LARGE, Pair, SIZES, data, open};
use tagwire::{ANY_SOURCE, ANY_TAG, Error};

fn assert_nothing_waits(pair: &Pair) {
    pair.settle();
    assert_eq!(pair.b.context(0).iprobe(ANY_SOURCE, ANY_TAG), Ok(None));
}

#[test]
fn an_unmatched_send_is_cancelled_whether_or_not_it_has_arrived() {
    let pair = Pair::new(&[]);
    for (len, has_arrived) in SIZES.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        let mut send = pair.a.context(0).issend(pair.to_b, 1, data(1, len)).unwrap();
        if has_arrived {
            pair.until(|| pair.b.context(0).iprobe(pair.to_a, 1).unwrap());
        }
        assert!(send.cancel());
        assert_eq!(pair.finish(&mut send), Err(Error::Cancelled), "{len}");
        assert!(!send.cancel());
        assert_nothing_waits(&pair);
        pair.assert_works(1, len);
    }
}

#[test]
fn a_send_is_cancelled_after_any_number_of_its_pieces() {
    let pair = Pair::new(&[("credits", "1"), ("progress", "calls")]);
    for polls in 0..12 {
        let mut send = pair.a.context(0).issend(pair.to_b, 1, data(1, 30_000)).unwrap();
        (0..polls).for_each(|_| _ = (pair.b.poll_once(), pair.a.poll_once()));
        assert!(send.cancel());
        assert_eq!(pair.finish(&mut send), Err(Error::Cancelled), "{polls}");
        assert_nothing_waits(&pair);
    }
}

#[test]
fn a_send_that_is_matched_or_claimed_goes_on() {
    let pair = Pair::new(&[]);
    for len in SIZES {
        let receive = pair.post(1, len);
        let mut send = pair.a.context(0).issend(pair.to_b, 1, data(1, len)).unwrap();
        pair.settle();
        send.cancel();
        assert!(pair.bytes(receive) == data(1, len));
        pair.finish(&mut send).unwrap();

        let mut send = pair.a.context(0).issend(pair.to_b, 1, data(2, len)).unwrap();
        let message = pair.until(|| pair.b.context(0).improbe(pair.to_a, 1).unwrap());
        send.cancel();
        pair.settle();
        assert!(pair.bytes(message.irecv(vec![0; len]).unwrap()) == data(2, len));
        pair.finish(&mut send).unwrap();
    }
}

#[test]
fn a_queued_send_ends_with_no_help_from_its_receiver() {
    let pair = Pair::new(&[("credits", "4"), ("progress", "calls")]);
    let mut sends: Vec<_> = (0..200).map(|id| pair.send(1, data(id, 30_000))).collect();
    for send in &mut sends[100..] {
        assert!(send.cancel());
        assert_eq!(send.test(), Err(Error::Cancelled));
    }
    (0..100).for_each(|id| assert!(pair.bytes(pair.post(1, 30_000)) == data(id, 30_000)));
    assert_nothing_waits(&pair);
}

#[test]
fn a_dropped_send_is_not_cancelled() {
    let pair = Pair::new(&[]);
    drop(pair.send(1, data(1, LARGE)));
    pair.settle();
    assert!(pair.bytes(pair.post(1, LARGE)) == data(1, LARGE));
}

#[test]
fn a_send_to_oneself_is_cancelled() {
    let endpoint = open(&[]);
    let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
    for len in SIZES {
        let mut send = world.issend(me, 1, data(1, len)).unwrap();
        assert!(send.cancel());
        assert_eq!(send.wait(), Err(Error::Cancelled));
        assert_eq!(world.iprobe(me, 1), Ok(None));
    }
}

#[test]
fn a_cancel_that_crosses_the_receivers_close_succeeds() {
    let Pair { a, b, to_b, .. } = Pair::new(&[("progress", "calls")]);
    let mut send = a.context(0).isend(to_b, 1, data(1, LARGE)).unwrap();
    assert!(send.cancel());
    let closer = std::thread::spawn(|| b.close());
    assert_eq!(send.wait(), Err(Error::Cancelled));
    while !closer.is_finished() {
        a.poll_once();
    }
}

/// With a search for each, this would take 10¹⁰ steps on either side.
#[test]
fn many_sends_with_one_tag_are_cancelled_newest_first() {
    for have_arrived in [false, true] {
        let pair = Pair::new(&[]);
        let start = |_| pair.a.context(0).issend(pair.to_b, 1, b"").unwrap();
        let mut sends: Vec<_> = (0..150_000).map(start).collect();
        if have_arrived {
            pair.settle();
        }
        assert!(sends.iter_mut().rev().all(|send| send.cancel()));
        sends.iter_mut().for_each(|send| assert_eq!(pair.finish(send), Err(Error::Cancelled)));
        assert_nothing_waits(&pair);
    }
}

/// The small limit makes sends wait for credit, and be offered and prefetched.
#[test]
fn the_sends_that_are_received_are_exactly_those_that_are_not_cancelled() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limit = ["64 KiB", "256 KiB", "16 MiB"][seed as usize % 3];
        let pair = Pair::new(&[("unexpected-limit", limit), ("credits", "4")]);
        let (mut sends, mut lens, mut receives) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..600 {
            match random.u8(..10) {
                0..3 => {
                    let len = [8, 900, 9000, 30_000, 70_000][random.usize(..5)];
                    let (world, bytes) = (pair.a.context(0), data(sends.len(), len));
                    lens.push(len);
                    sends.push(match random.u8(..3) {
                        0 => world.issend(pair.to_b, 1, bytes).unwrap(),
                        _ => world.isend(pair.to_b, 1, bytes).unwrap(),
                    });
                }
                3..6 if !sends.is_empty() => {
                    let reach = sends.len().min([2, 30][random.usize(..2)]);
                    let at = sends.len() - 1 - random.usize(..reach);
                    sends[at].cancel();
                }
                6 => receives.push(pair.post(1, 70_000)),
                7 => _ = pair.a.poll_once(),
                _ => _ = pair.b.poll_once(),
            }
        }
        receives.extend(sends.iter().map(|_| pair.post(1, 70_000)));
        let mut receives = receives.into_iter();
        for (id, send) in sends.iter_mut().enumerate() {
            if let Err(error) = pair.finish(send) {
                assert_eq!(error, Error::Cancelled, "seed {seed}");
            } else {
                assert!(pair.bytes(receives.next().unwrap()) == data(id, lens[id]), "seed {seed}");
            }
        }
        pair.settle();
        assert!(receives.all(|mut receive| receive.cancel()), "seed {seed}");
    }
}
