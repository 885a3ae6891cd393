//! The life of requests and endpoints: waiting, dropping, scopes, closing and dying.

pub mod common;

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use common::{LARGE, Pair, SIZES, data, open, ranks};
use tagwire::{ANY_SOURCE, Error, Peer, Result, Wait, wait_all, wait_any};

fn assert_lost<T: std::fmt::Debug>(result: Result<T>, lost: Peer) -> String {
    match result {
        Err(Error::PeerLost { peer, description, .. }) if peer == lost => description,
        other => panic!("{lost:?} is not lost: {other:?}"),
    }
}

#[test]
fn a_synchronous_send_completes_only_after_its_match() {
    let pair = Pair::new(&[]);
    for len in SIZES {
        let mut send = pair.a.context(0).issend(pair.to_b, 1, data(1, len)).unwrap();
        pair.settle();
        pair.b.context(0).probe(pair.to_a, 1).unwrap();
        pair.settle();
        assert_eq!(send.test(), Ok(None));
        assert!(pair.bytes(pair.post(1, len)) == data(1, len));
        let status = pair.finish(&mut send).unwrap();
        assert_eq!((status.source, status.tag, status.len), (pair.to_b, 1, len));
        assert_eq!(send.wait(), Ok(status), "a result is given again");
    }
}

#[test]
fn wait_any_gives_each_result_once_and_wait_all_the_first_error() {
    let endpoint = open(&[]);
    let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
    let mut receives = [0, 1, 2].map(|tag| world.irecv(me, tag, vec![0u8]).unwrap());
    for tag in [2, 0, 1] {
        assert_eq!(receives[tag].test(), Ok(None));
        world.send(me, tag as i32, b"x").unwrap();
        let (index, status) = wait_any(&mut receives).unwrap();
        assert_eq!((index, status.unwrap().tag), (tag, tag as i32));
    }
    assert!(wait_any(&mut receives).is_none());

    let mut short = world.irecv(me, 0, vec![0u16]).unwrap();
    let mut cancelled = world.irecv(me, 1, vec![0u8]).unwrap();
    let mut send = world.issend(me, 0, b"three").unwrap();
    cancelled.cancel();
    let result = wait_all(&mut [&mut short as &mut dyn Wait, &mut cancelled, &mut send]);
    assert!(matches!(result, Err(Error::Truncated { len: 5, .. })));
    assert_eq!(cancelled.wait(), Err(Error::Cancelled));
    assert!(send.wait().is_ok());
}

#[test]
fn a_dropped_send_arrives_and_then_frees_its_buffer() {
    let pair = Pair::new(&[]);
    for len in SIZES {
        let buffer: Arc<[u8]> = data(1, len).into();
        drop(pair.a.context(0).issend(pair.to_b, 1, buffer.clone()).unwrap());
        assert_eq!(Arc::strong_count(&buffer), 2);
        assert!(pair.bytes(pair.post(1, len)) == *buffer);
        pair.until(|| (Arc::strong_count(&buffer) == 1).then_some(()));
    }
}

#[test]
fn a_dropped_receive_is_cancelled_unless_it_has_matched() {
    let pair = Pair::new(&[]);
    for len in SIZES {
        drop(pair.post(1, len));
        pair.assert_works(1, len);
        let mut send = pair.send(1, data(1, len));
        pair.settle();
        drop(pair.post(1, len));
        pair.finish(&mut send).unwrap();
        pair.assert_works(1, len);
    }
}

#[test]
fn the_end_of_a_scope_finishes_or_cancels_forgotten_requests() {
    let endpoint = open(&[]);
    let (world, me) = (endpoint.context(0), endpoint.add_peer(endpoint.address()).unwrap());
    let (out, mut back, mut unused) = (data(1, LARGE), vec![0u8; LARGE], [0u8]);
    let mut outside = world.irecv(me, 3, vec![0u8]).unwrap();
    world.scope(|outer| {
        forget(outer.isend(me, 1, &out).unwrap());
        outer.scope(|inner| forget(inner.irecv(me, 2, &mut unused).unwrap()));
        forget(outer.mprobe(me, 1).unwrap().irecv(&mut back).unwrap());
    });
    assert!(back == out);
    world.send(me, 2, b"x").unwrap();
    world.send(me, 3, b"y").unwrap();
    assert!(outside.wait().is_ok());
    assert_eq!(world.recv(me, 2, vec![0u8]).unwrap().len, 1);
    assert_eq!(unused, [0]);
}

#[test]
fn a_panic_in_a_scope_with_no_transfer_leaves_the_endpoint_open() {
    let (pair, mut room) = (Pair::new(&[]), [0u8; 8]);
    let result = catch_unwind(AssertUnwindSafe(|| {
        pair.b.context(0).scope(|world| {
            let _receive = world.irecv(pair.to_a, 1, &mut room).unwrap();
            panic!("on purpose");
        })
    }));
    assert!(result.is_err());
    pair.assert_works(1, 8);
    assert_eq!(room, [0; 8]);
}

#[test]
fn a_panic_in_a_scope_ends_a_transfer_before_its_buffer_is_free() {
    let (pair, mut room) = (Pair::new(&[]), vec![0u8; LARGE]);
    let mut send = pair.send(1, data(1, LARGE));
    pair.settle();
    let result = catch_unwind(AssertUnwindSafe(|| {
        pair.b.context(0).scope(|world| {
            forget(world.irecv(pair.to_a, 1, &mut room).unwrap());
            panic!("on purpose");
        })
    }));
    assert!(result.is_err());
    room.fill(0);
    assert_lost(send.wait(), pair.to_b);
    assert!(room == vec![0; LARGE], "the sender wrote to a buffer that was given back");
    assert_eq!(pair.b.context(0).send(pair.to_a, 1, b"x"), Err(Error::Closed));
}

#[test]
fn a_send_whose_buffer_a_panic_took_back_is_not_received() {
    let (pair, mut out) = (Pair::new(&[]), data(1, LARGE));
    let result = catch_unwind(AssertUnwindSafe(|| {
        pair.a.context(0).scope(|world| {
            let _send = world.isend(pair.to_b, 1, &out).unwrap();
            pair.settle();
            panic!("on purpose");
        })
    }));
    assert!(result.is_err());
    out.fill(0);
    assert_lost(pair.b.context(0).recv(pair.to_a, 1, vec![0u8; LARGE]), pair.to_a);
}

#[test]
fn close_flushes_dropped_and_forgotten_sends() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[("credits", "2")]);
        let world = endpoint.context(0);
        let messages = (0..100).map(|id| (id, data(id, SIZES[id % SIZES.len()])));
        if rank.index == 0 {
            for (id, message) in messages {
                let send = world.isend(peers[1], 1, message).unwrap();
                if id % 2 == 0 { drop(send) } else { forget(send) }
            }
            rank.barrier();
        } else {
            rank.barrier();
            for (id, message) in messages {
                let mut room = vec![0u8; message.len()];
                world.recv(peers[0], 1, &mut room).unwrap();
                assert!(room == message, "message {id}");
            }
            assert!(assert_lost(world.probe(peers[0], 1), peers[0]).contains("closed"));
        }
        endpoint.close().unwrap();
    });
}

#[test]
fn small_messages_outlive_their_sender() {
    let Pair { a, b, to_a, to_b } = Pair::new(&[("unexpected-limit", "16M")]);
    for id in 0..20u64 {
        let mut send = a.context(0).isend(to_b, 1, vec![id]).unwrap();
        while send.test().unwrap().is_none() {
            b.progress();
        }
    }
    std::thread::scope(|threads| {
        threads.spawn(move || a.close().unwrap());
        assert_lost(b.context(0).probe(to_a, 2), to_a);
    });
    for id in 0..20u64 {
        let mut room = [99u64];
        b.context(0).recv(to_a, 1, &mut room).unwrap();
        assert_eq!(room, [id]);
    }
}

#[test]
fn two_sides_that_close_with_unreceived_sends_both_end_and_say_so() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[]);
        let other = peers[1 - rank.index];
        drop(endpoint.context(0).isend(other, 1, data(1, LARGE)).unwrap());
        drop(endpoint.context(0).issend(other, 1, data(1, 8)).unwrap());
        rank.barrier();
        assert!(assert_lost(endpoint.close(), other).contains("closed"));
    });
}

#[test]
fn a_peer_that_closed_before_the_first_contact_is_lost() {
    let (endpoint, gone) = (open(&[]), open(&[]));
    let peer = endpoint.add_peer(gone.address()).unwrap();
    gone.close().unwrap();
    assert_lost(endpoint.context(0).ssend(peer, 1, b"x"), peer);
    assert_lost(endpoint.context(0).recv(peer, 1, &mut [0u8]), peer);
}

#[test]
fn a_killed_peer_is_named_in_errors_while_the_others_go_on() {
    ranks::run(3, |rank| {
        let (endpoint, peers) = rank.connect(&[]);
        let (world, victim) = (endpoint.context(0), peers[2]);
        if rank.index == 2 {
            for &peer in &peers[..2] {
                forget(world.isend(peer, 1, data(1, LARGE)).unwrap());
                world.ssend(peer, 2, &[std::process::id()]).unwrap();
            }
            rank.barrier();
            return rank.die();
        }
        let mut anyone = world.irecv(ANY_SOURCE, 4, vec![0u8; LARGE]).unwrap();
        let mut receive = world.irecv(victim, 3, vec![0u8]).unwrap();
        let mut send = world.isend(victim, 3, data(1, LARGE)).unwrap();
        let mut pid = [0u32];
        world.recv(victim, 2, &mut pid).unwrap();
        rank.barrier();
        let text = assert_lost(receive.wait(), victim);
        assert!(text.contains("peer 2") && text.contains("kill"), "{text}");
        assert!(!text.contains("over shm") || text.contains(&pid[0].to_string()), "{text}");
        assert_lost(send.wait(), victim);
        assert_lost(world.recv(victim, 1, vec![0u8; LARGE]), victim);
        assert_lost(world.send(victim, 1, b"x"), victim);

        world.send(peers[1 - rank.index], 4, data(4, LARGE)).unwrap();
        anyone.wait().unwrap();
        assert!(anyone.into_buffer() == data(4, LARGE));
    });
}

#[test]
fn requests_of_two_endpoints_are_waited_for_together() {
    let pair = Pair::new(&[]);
    // The first waits for a message that is never sent.
    let mut requests = [pair.a.context(0).irecv(pair.to_b, 1, vec![0u8]).unwrap(), pair.post(2, 8)];
    pair.a.context(0).send(pair.to_b, 2, b"late").unwrap();
    assert_eq!(wait_any(&mut requests).map(|(index, it)| (index, it.unwrap().len)), Some((1, 4)));

    // The send cannot end unless the receiver's endpoint makes progress.
    let mut requests = [pair.send(3, data(3, LARGE)), pair.post(3, LARGE)];
    wait_all(&mut requests).unwrap();
    let [_, receive] = requests;
    assert!(receive.into_buffer() == data(3, LARGE));
}
