//! Credits, coalescing and memory: what traffic costs, and that no setting changes a result.

pub mod common;

use common::ranks::{self, reported};
use common::{Changes, Pair, data, heap, open};
use tagwire::{ANY_SOURCE, Error, Request, wait_all};

#[test]
fn fast_senders_cannot_push_unexpected_payload_past_the_limit() {
    const LIMIT: usize = 1 << 20;
    const EACH: usize = 500;
    let len = |id: usize| [3000, 20_000, 700][id % 3];
    let logs = ranks::run(5, |rank| {
        // What a helper thread allocates would not be measured.
        let changes = [("unexpected-limit", "1M"), ("report", "on"), ("progress", "calls")];
        let (endpoint, peers) = rank.connect(&changes);
        let world = endpoint.context(0);
        if rank.index > 0 {
            let send = |id| world.isend(peers[0], 1, data(id, len(id))).unwrap();
            let mut sends: Vec<_> = (0..EACH).map(send).collect();
            world.send(peers[0], 2, b"").unwrap();
            return wait_all(&mut sends).unwrap();
        }
        let usage = heap::measure(|| {
            (1..5).for_each(|_| assert!(world.recv(ANY_SOURCE, 2, &mut [0u8]).is_ok()));
        });
        // The senders have 15 times the limit. Envelopes, and first contacts, come on top.
        let most = LIMIT + 4 * EACH * 128 + (64 << 10);
        assert!((LIMIT / 4..most).contains(&(usage.peak as usize)), "{usage:?}");
        for (id, &peer) in (0..EACH).flat_map(|id| peers[1..].iter().map(move |it| (id, it))) {
            let mut room = vec![0u8; len(id)];
            world.recv(peer, 1, &mut room).unwrap();
            assert!(room == data(id, len(id)));
        }
    });
    assert!(reported(&logs[0], "unexpected_peak")[0] <= LIMIT as u64);
}

/// Whether the offer comes before the room does, or from a sender that has not heard of the room.
#[test]
fn send_that_lacked_credit_ends_without_a_receive_once_there_is_room() {
    for (len, sends_late) in [(0, false), (1000, false), (1000, true), (9000, false), (9000, true)]
    {
        let pair = Pair::new(&[("unexpected-limit", "64K")]);
        let mut flood: Vec<_> = (0..200).map(|id| pair.send(1, data(id, 1000))).collect();
        let send = || pair.send(2, data(7, len));
        let early = (!sends_late).then(send);
        pair.settle();
        assert!(flood[199].test().unwrap().is_none());
        let mut receives: Vec<_> = (0..200).map(|_| pair.post(1, 1000)).collect();
        let mut last = early.unwrap_or_else(send);
        pair.finish(&mut last).unwrap();
        for (id, receive) in receives.drain(..).enumerate() {
            assert!(pair.bytes(receive) == data(id, 1000));
        }
        flood.iter_mut().for_each(|send| assert!(pair.finish(send).is_ok()));
        assert!(pair.bytes(pair.post(2, len)) == data(7, len));
        assert!(pair.b.stats().unexpected_peak <= 64 << 10);
    }
}

/// Receives the last of `count` pending sends first; gives the receiver's heap per waiting message.
fn last_first(changes: Changes, count: u32) -> usize {
    let pair = Pair::new(changes);
    let (at_a, at_b) = (pair.a.context(0), pair.b.context(0));
    let numbers: Vec<u32> = (0..count).collect();
    at_a.scope(|at_a| {
        let send = |id: u32| at_a.isend(pair.to_b, id as i32, &numbers[id as usize..][..1]);
        let mut sends: Vec<_> = (0..count).map(|id| send(id).unwrap()).collect();
        let (mut last, mut held) = (at_b.irecv(None, count as i32 - 1, vec![0u32]).unwrap(), 0);
        let mut ended = false;
        while !ended {
            pair.a.progress();
            held += heap::measure(|| ended = last.test().unwrap().is_some()).held;
        }
        assert_eq!(last.into_buffer(), [count - 1]);
        for chunk in numbers[..count as usize - 1].chunks(1000) {
            let post = |_| at_b.irecv(None, None, vec![0u32]).unwrap();
            for (mut receive, &id) in
                chunk.iter().map(post).collect::<Vec<_>>().into_iter().zip(chunk)
            {
                pair.finish(&mut receive).unwrap();
                assert_eq!(receive.into_buffer(), [id]);
            }
        }
        sends.iter_mut().for_each(|send| assert!(pair.finish(send).is_ok()));
        held as usize / count as usize
    })
}

#[test]
fn the_last_of_100_000_pending_sends_can_be_received_first() {
    for limit in ["0", "64K", "16M"] {
        last_first(&[("unexpected-limit", limit)], 100_000);
    }
}

#[test]
fn a_million_waiting_envelopes_take_a_few_dozen_bytes_each() {
    let each = last_first(&[("unexpected-limit", "0")], 1_000_000);
    println!("{each} bytes for each envelope");
    assert!((16..=128).contains(&each), "{each} bytes each");
}

#[test]
fn messages_that_wait_for_credit_share_frames() {
    const BURST: u64 = 5000;
    let logs = ranks::run(2, |rank| {
        for coalesce in ["on", "off"] {
            let count = if coalesce == "on" { BURST } else { 100 };
            let changes =
                [("credits", "2"), ("coalesce", coalesce), ("report", "on"), ("progress", "calls")];
            let (endpoint, peers) = rank.connect(&changes);
            let world = endpoint.context(0);
            if rank.index == 0 {
                let send = |id| world.isend(peers[1], 1, vec![id]).unwrap();
                let mut sends: Vec<_> = (0..count).map(send).collect();
                rank.barrier();
                wait_all(&mut sends).unwrap();
                continue;
            }
            rank.barrier();
            for id in 0..count {
                let mut room = [u64::MAX];
                world.recv(peers[0], 1, &mut room).unwrap();
                assert_eq!(room, [id]);
            }
        }
    });
    let frames = reported(&logs[0], "frames");
    assert_eq!(reported(&logs[0], "sent"), [BURST, 100]);
    assert!(frames[0] <= BURST / 10 && frames[1] == 100, "{frames:?}");
}

#[test]
fn a_lone_message_needs_no_further_call_by_its_sender() {
    let pair = Pair::new(&[("credits", "2"), ("coalesce", "on")]);
    for len in [0, 8, 1024] {
        let _send = pair.send(1, data(1, len));
        let mut room = vec![0u8; len];
        pair.b.context(0).recv(pair.to_a, 1, &mut room).unwrap();
        assert_eq!(room, data(1, len));
        pair.settle();
    }
}

/// One call of a random program. A receive with no tag takes any.
#[derive(Clone, Copy)]
struct Call {
    id: usize,
    from: usize,
    to: usize,
    is_send: bool,
    tag: Option<i32>,
    len: usize,
}

/// The calls of three endpoints, and for each receive the send that MPI's rules give it.
fn random_program() -> (Vec<Call>, Vec<Option<Call>>) {
    let mut random = fastrand::Rng::with_seed(7);
    let call = |id| {
        let (from, to, is_send) = (random.usize(..3), random.usize(..3), random.bool());
        let tag = (is_send || random.bool()).then(|| random.i32(0..3));
        let bits = if is_send { random.u32(..18) } else { random.u32(10..19) };
        Call { id, from, to, is_send, tag, len: random.usize(..1 << bits) }
    };
    let mut calls: Vec<Call> = (0..600).map(call).collect();
    let mut sends: Vec<Call> = calls.iter().copied().filter(|call| call.is_send).collect();
    let mut take = |receive: &Call| {
        let same_pair = |send: &Call| (send.from, send.to) == (receive.from, receive.to);
        let matches =
            |send: &Call| same_pair(send) && receive.tag.is_none_or(|it| Some(it) == send.tag);
        sends.iter().position(|send| !receive.is_send && matches(send)).map(|at| sends.remove(at))
    };
    let mut matched: Vec<_> = calls.iter().map(&mut take).collect();
    for send in sends {
        calls.push(Call { is_send: false, ..send });
        matched.push(Some(send));
    }
    (calls, matched)
}

fn check_program(calls: &[Call], matched: &[Option<Call>], changes: Changes) {
    let endpoints = [(); 3].map(|()| open(changes));
    let add =
        |at: usize| endpoints.each_ref().map(|it| endpoints[at].add_peer(it.address()).unwrap());
    let peers = [0, 1, 2].map(add);
    let start = |&Call { id, from, to, is_send, tag, len }| {
        if id % 4 == 0 {
            endpoints[id % 3].progress();
        }
        let (world, peer) = (endpoints[from].context(0), peers[from][to]);
        match tag.filter(|_| is_send) {
            Some(tag) if id % 5 == 0 => world.issend(peer, tag, data(id, len)),
            Some(tag) => world.isend(peer, tag, data(id, len)),
            None => endpoints[to].context(0).irecv(peers[to][from], tag, vec![0; len]),
        }
    };
    let requests: Vec<Request<_>> = calls.iter().map(start).map(Result::unwrap).collect();
    let mut unmatched = Vec::new();
    for ((mut request, call), send) in requests.into_iter().zip(calls).zip(matched) {
        if !call.is_send && send.is_none() {
            unmatched.push(request);
            continue;
        }
        while request.test() == Ok(None) {
            endpoints.iter().for_each(|it| _ = it.progress());
        }
        let Some(send) = send else {
            request.wait().unwrap();
            continue;
        };
        let (status, len) = match request.wait() {
            Err(Error::Truncated { status, len, .. }) if len > call.len => (status, len),
            result => result.map(|status| (status, status.len)).unwrap(),
        };
        assert_eq!((Some(status.tag), len), (send.tag, send.len), "{changes:?}");
        let stored = len.min(call.len);
        assert!(request.into_buffer()[..stored] == data(send.id, stored), "{changes:?}");
    }
    assert!(unmatched.iter_mut().all(Request::cancel), "{changes:?}");
}

#[test]
fn a_random_program_gives_the_same_results_under_every_setting() {
    let (calls, matched) = random_program();
    let choices: [(&str, &[&str]); 5] = [
        ("credits", &["1", "2", "2000"]),
        ("coalesce", &["on", "off"]),
        ("single-copy", &["on", "off"]),
        ("unexpected-limit", &["0", "4K", ""]),
        ("eager-limit", &["0", "1M", "auto"]),
    ];
    for mut number in 0..choices.iter().map(|choice| choice.1.len()).product() {
        let changes = choices.map(|(name, values)| {
            let value = values[number % values.len()];
            number /= values.len();
            (name, value)
        });
        check_program(&calls, &matched, &changes);
    }
}

#[test]
fn small_messages_make_no_allocation() {
    let pair = Pair::new(&[]);
    let (at_a, at_b) = (pair.a.context(0), pair.b.context(0));
    let (out, mut back) = (data(1, 1024), [0u8; 1024]);
    let mut round = || {
        for len in [8, 26, 27, 64, 200, 1000, 1024] {
            let out = &out[..len];
            for unexpected in [false, true] {
                at_a.send(pair.to_b, 1, out).unwrap();
                if unexpected {
                    at_b.probe(pair.to_a, 1).unwrap();
                }
                assert_eq!(at_b.recv(pair.to_a, 1, &mut back).unwrap().len, len);
                let room = &mut back;
                let result = at_b.scope(|at_b| {
                    at_a.scope(|at_a| pair.finish(&mut at_a.isend(pair.to_b, 1, out)?))?;
                    if unexpected {
                        at_b.probe(ANY_SOURCE, 1)?;
                    }
                    at_b.irecv(ANY_SOURCE, 1, room)?.wait()
                });
                assert_eq!(result.unwrap().len, len);
                pair.a.progress();
            }
        }
    };
    (0..1000).for_each(|_| round());
    // An idle endpoint looks at whether its peers live, a few times a second.
    let idle = || {
        std::thread::sleep(std::time::Duration::from_millis(250));
        (0..100).for_each(|_| _ = pair.a.progress());
    };
    let usage = heap::measure(|| {
        idle();
        (0..1000).for_each(|_| round());
    });
    assert_eq!(usage.allocations, 0);
}

#[test]
fn forty_ranks_all_reach_each_other() {
    const RANKS: usize = 40;
    ranks::run(RANKS, |rank| {
        let (endpoint, peers) = rank.connect(&[]);
        let world = endpoint.context(0);
        for len in [8, 5000, 100_000, 8] {
            let post = |&peer| world.irecv(peer, 1, vec![0u8; len]).unwrap();
            let receives: Vec<_> = peers.iter().map(post).collect();
            let send = |to| world.isend(peers[to], 1, data(rank.index * RANKS + to, len)).unwrap();
            wait_all(&mut (0..RANKS).map(send).collect::<Vec<_>>()).unwrap();
            for (from, mut receive) in receives.into_iter().enumerate() {
                receive.wait().unwrap();
                assert!(receive.into_buffer() == data(from * RANKS + rank.index, len));
            }
        }
        endpoint.close().unwrap();
    });
}
