//! Learning that a peer is lost while waiting on any source, and removing a peer.

pub mod common;
#[path = "../transports/tests/mock/mod.rs"]
pub mod mock;

use std::fmt::Debug;

use common::{CHUNKS, LARGE, Pair, SIZES, data, open};
use tagwire::{ANY_SOURCE, ANY_TAG, Endpoint, Error, Peer, Result};

#[track_caller]
fn assert_lost(result: Result<impl Debug>, who: Peer, why: &str) {
    let fits = matches!(&result, Err(Error::PeerLost { peer, description, .. })
        if *peer == who && description.contains(why));
    assert!(fits, "{result:?}");
}

/// Has a new peer of `endpoint` be watched, and close.
fn lose_a_peer(endpoint: &Endpoint) -> Peer {
    let other = open(&[]);
    let peer = endpoint.add_peer(other.address()).unwrap();
    endpoint.watch_peer(peer).unwrap();
    other.close().unwrap();
    peer
}

#[test]
fn a_loss_is_given_once_and_leaves_any_source_waiting() {
    let pair = Pair::new(&[]);
    let mut receive = pair.b.context(0).irecv(ANY_SOURCE, 1, vec![0u8; 8]).unwrap();
    let peer = lose_a_peer(&pair.b);
    let (lost, error) = pair.until(|| pair.b.take_lost_peer());
    assert_eq!(lost, peer);
    assert_lost(Err::<(), _>(error), peer, "is lost");
    assert_eq!((pair.b.take_lost_peer(), receive.test()), (None, Ok(None)));
    let _send = pair.send(1, data(1, 8));
    assert_eq!(pair.bytes(receive), data(1, 8));
}

#[test]
fn on_request_a_loss_ends_any_source_until_it_is_taken() {
    let pair = Pair::new(&[]);
    let world = pair.b.context(0);
    pair.b.fail_any_source_on_loss(true);
    let (mut any, named) = (world.irecv(ANY_SOURCE, 1, vec![0u8]).unwrap(), pair.post(2, 8));
    let peer = lose_a_peer(&pair.b);
    assert_lost(any.wait(), peer, "is lost");
    assert_lost(world.recv(ANY_SOURCE, 1, &mut [0u8]), peer, "is lost");
    assert_lost(world.probe(ANY_SOURCE, 1), peer, "is lost");

    let _sends = [pair.send(2, data(2, 8)), pair.send(3, data(3, 8))];
    pair.until(|| world.iprobe(pair.to_a, 3).unwrap());
    assert_eq!(pair.bytes(named), data(2, 8));
    assert_eq!(world.recv(ANY_SOURCE, 3, &mut [0u8; 8]).unwrap().source, pair.to_a);

    assert_eq!(pair.b.take_lost_peer().unwrap().0, peer);
    assert_eq!(world.irecv(ANY_SOURCE, 1, vec![0u8]).unwrap().test(), Ok(None));
}

#[test]
fn asking_after_the_loss_ends_any_source_too_and_a_removal_takes_the_loss() {
    let endpoint = open(&[]);
    let world = endpoint.context(0);
    let mut any = world.irecv(ANY_SOURCE, 1, vec![0u8]).unwrap();
    let peer = lose_a_peer(&endpoint);
    assert_lost(world.probe(peer, 1), peer, "is lost");
    endpoint.fail_any_source_on_loss(true);
    assert_lost(any.wait(), peer, "is lost");
    endpoint.remove_peer(peer).unwrap();
    assert_eq!((endpoint.take_lost_peer(), world.iprobe(ANY_SOURCE, 1)), (None, Ok(None)));
}

#[test]
fn a_removal_fails_what_is_pending_on_both_sides() {
    let pair = Pair::new(&[]);
    let (at_a, at_b) = (pair.a.context(0), pair.b.context(0));
    let mut from_a: Vec<_> =
        SIZES.map(|len| at_a.issend(pair.to_b, 1, data(1, len)).unwrap()).into();
    let mut from_b: Vec<_> =
        SIZES.map(|len| at_b.issend(pair.to_a, 1, data(1, len)).unwrap()).into();
    from_a.push(at_a.irecv(pair.to_b, 2, vec![0]).unwrap());
    from_b.push(pair.post(2, 1));
    pair.settle();
    at_a.send(pair.to_b, 3, b"last words").unwrap();

    pair.a.remove_peer(pair.to_b).unwrap();
    from_a.iter_mut().for_each(|it| assert_lost(pair.finish(it), pair.to_b, "was removed"));
    from_b.iter_mut().for_each(|it| assert_lost(pair.finish(it), pair.to_a, "has closed"));
    assert_eq!(pair.bytes(pair.post(3, 16)), b"last words");
    assert_eq!(at_a.iprobe(ANY_SOURCE, ANY_TAG), Ok(None));
    assert_eq!(pair.a.take_lost_peer(), None);
    assert_eq!(pair.b.take_lost_peer().unwrap().0, pair.to_a);

    assert_eq!(pair.a.add_peer(pair.b.address()), Ok(pair.to_b));
    assert_lost(at_a.send(pair.to_b, 1, b""), pair.to_b, "was removed");
    assert_lost(at_a.probe(pair.to_b, 1), pair.to_b, "was removed");
    pair.a.remove_peer(pair.to_b).unwrap();
}

#[test]
fn a_removal_does_not_depend_on_a_peer_that_makes_no_call() {
    let pair = Pair::new(&[("progress", "calls")]);
    let mut send = pair.send(1, data(1, LARGE));
    pair.a.remove_peer(pair.to_b).unwrap();
    assert_lost(send.wait(), pair.to_b, "was removed");
}

#[test]
fn a_transfer_that_a_removal_cuts_short_is_never_taken_for_whole() {
    for sender_removes in [false, true] {
        let pair = Pair::new(&[]);
        let (mut send, mut receive) = (pair.send(1, data(1, CHUNKS)), pair.post(1, CHUNKS));
        (0..3).for_each(|_| _ = (pair.a.poll_once(), pair.b.poll_once()));
        match sender_removes {
            true => pair.a.remove_peer(pair.to_b).unwrap(),
            false => pair.b.remove_peer(pair.to_a).unwrap(),
        }
        let _ = pair.finish(&mut send);
        std::hint::black_box(&mut send.into_buffer()).fill(0);
        match pair.finish(&mut receive) {
            Ok(_) => assert!(receive.into_buffer() == data(1, CHUNKS)),
            failure => assert_lost(failure, pair.to_a, "is lost"),
        }
    }
}

#[test]
fn a_peer_that_was_removed_before_any_contact_is_refused() {
    let (a, b) = (open(&[]), open(&[]));
    let (to_b, to_a) = (a.add_peer(b.address()).unwrap(), b.add_peer(a.address()).unwrap());
    let pair = Pair { a, b, to_b, to_a };
    pair.b.remove_peer(to_a).unwrap();
    let send = pair.a.context(0).issend(to_b, 1, b"");
    assert_lost(pair.finish(&mut send.unwrap()), to_b, "is lost");
    assert_eq!(pair.b.context(0).iprobe(ANY_SOURCE, ANY_TAG), Ok(None));
}

#[test]
fn the_messages_of_removed_peers_do_not_add_up() {
    let limit = [("unexpected-limit", "256 KiB")];
    let mut server = open(&limit);
    for _ in 0..4 {
        let client = open(&limit);
        let to_b = client.add_peer(server.address()).unwrap();
        let to_a = server.add_peer(client.address()).unwrap();
        let pair = Pair { a: client, b: server, to_b, to_a };
        (0..8).for_each(|id| _ = pair.finish(&mut pair.send(1, data(id, 4000))).unwrap());
        pair.settle();
        pair.b.remove_peer(to_a).unwrap();
        pair.until(|| pair.a.take_lost_peer());
        server = pair.b;
    }
    assert!(server.stats().unexpected_peak < 64 << 10);
}

#[test]
fn small_sends_that_finished_as_copies_outlive_a_removal() {
    const COUNT: usize = 100;
    let (ours, theirs) = (open(&[]), open(&[("progress", "calls")]));
    let to = ours.add_peer(theirs.address()).unwrap();
    // They are more than a first ring holds, and nobody is taking any.
    (0..COUNT).for_each(|id| ours.context(0).send(to, 1, data(id, 1000)).unwrap());
    let from = theirs.add_peer(ours.address()).unwrap();
    // A removal that waited for this peer, which makes no call, would give up on the copies.
    ours.remove_peer(to).unwrap();
    assert_lost(ours.context(0).send(to, 1, b""), to, "was removed");
    let _unwanted = theirs.context(0).isend(from, 1, data(1, 8)).unwrap();
    for id in 0..COUNT {
        let mut room = vec![0u8; 1000];
        theirs.context(0).recv(from, 1, &mut room).unwrap();
        assert!(room == data(id, 1000));
    }
    assert_lost(theirs.context(0).probe(from, 1), from, "has closed");
    assert_eq!(ours.context(0).iprobe(ANY_SOURCE, ANY_TAG), Ok(None));
}

#[test]
fn copies_for_a_removed_peer_that_never_takes_them_do_not_hold_up_a_close() {
    let (ours, theirs) = (open(&[]), open(&[("progress", "calls")]));
    let to = ours.add_peer(theirs.address()).unwrap();
    (0..100).for_each(|id| ours.context(0).send(to, 1, data(id, 1000)).unwrap());
    let mut pending = ours.context(0).issend(to, 1, data(1, 8)).unwrap();
    ours.remove_peer(to).unwrap();
    assert_lost(pending.wait(), to, "was removed");
    drop(pending);
    ours.close().unwrap();
}

#[test]
fn a_peer_on_this_host_that_has_ended_is_found_on_rdma() {
    mock::run(
        &[],
        &["a_close_does_not_wait_for_one_that_ended_before_any_contact", "a_killed_one_is_lost"],
    );
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn a_close_does_not_wait_for_one_that_ended_before_any_contact() {
    for transports in ["ud", "rc", "^shm"] {
        let changes = [("transports", transports), ("peer-timeout", "off")];
        let (ours, theirs) = (open(&changes), open(&changes));
        let to = ours.add_peer(theirs.address()).unwrap();
        theirs.close().unwrap();
        let send = ours.context(0).isend(to, 1, data(1, 8)).unwrap();
        assert_lost(ours.context(0).probe(to, 1), to, "before the first contact");
        drop(send);
        // The send has failed, unless it was copied before the loss was known.
        if let Err(error) = ours.close() {
            assert_lost(Err::<(), _>(error), to, "before the first contact");
        }
    }
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn a_killed_one_is_lost() {
    common::ranks::run(2, |rank| {
        // The timeout only makes keepalives come sooner.
        let (endpoint, peers) = rank.connect(&[("transports", "rc,ud"), ("peer-timeout", "10 s")]);
        let world = endpoint.context(0);
        if rank.index == 1 {
            (0..100).for_each(|_| world.ssend(peers[0], 1, b"").unwrap());
            return rank.die();
        }
        (0..100).for_each(|_| _ = world.recv(peers[1], 1, &mut [0u8]).unwrap());
        assert_lost(world.probe(peers[1], 1), peers[1], "a crash or a kill");
    });
}
