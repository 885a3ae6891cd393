//! A rank that calls only now and then. Each test counts calls, and takes the best of some tries,
//! since a busy host may cut a call short.

use std::thread;
use std::time::Duration;

use tagwire::{Endpoint, Peer, Request};

use crate::common::host::SHM;
use crate::common::{Changes, Pair, data, open};

const UDP: Changes = &[("transports", "udp"), ("devices", "lo")];
const CALLS: (&str, &str) = ("progress", "calls");
const TRIES: usize = 20;
const ABSENCE: Duration = Duration::from_millis(5);

fn count_calls(request: &mut Request<Vec<u8>>) -> usize {
    let ends = |_: &usize| {
        thread::sleep(ABSENCE);
        request.test().unwrap().is_some()
    };
    (1..).find(ends).unwrap()
}

/// On a network, each needs the other's calls.
fn close_both(one: Endpoint, other: Endpoint) {
    thread::scope(|threads| {
        threads.spawn(move || one.close().unwrap());
        other.close().unwrap();
    });
}

#[test]
fn one_call_takes_all_the_messages_that_wait() {
    one_call_takes_all(&[(SHM, 500), (UDP, 20)]);
}

fn one_call_takes_all(cases: &[(Changes, usize)]) {
    for &(transport, count) in cases {
        let pair = Pair::new(&[transport, &[CALLS]].concat());
        let takes_one_call = |_| {
            let mut receives: Vec<_> = (0..count).map(|_| pair.post(1, 8)).collect();
            let mut sends: Vec<_> = (0..count).map(|id| pair.send(1, data(id, 8))).collect();
            thread::sleep(ABSENCE);
            let has_all = receives[count - 1].test().unwrap().is_some();
            sends.iter_mut().chain(&mut receives).for_each(|it| _ = pair.finish(it).unwrap());
            has_all
        };
        assert!((0..TRIES).any(takes_one_call), "{transport:?}");
        close_both(pair.a, pair.b);
    }
}

fn start(side: usize, endpoint: &Endpoint, other: Peer, len: usize) -> Request<'_, Vec<u8>> {
    match side {
        0 => endpoint.context(0).isend(other, 1, data(1, len)).unwrap(),
        _ => endpoint.context(0).irecv(other, 1, vec![0; len]).unwrap(),
    }
}

#[test]
fn large_message_takes_few_calls_of_either_side() {
    large_message_takes_few_calls(&[UDP, &[SHM[0], ("single-copy", "off")]]);
}

fn large_message_takes_few_calls(transports: &[Changes]) {
    const LEN: usize = 8 << 20;
    for (transport, rare) in transports.iter().flat_map(|&it| [(it, 0), (it, 1)]) {
        let calls = |_| {
            let [ours, theirs] = [0, 1].map(|_| open(&[transport, &[CALLS]].concat()));
            let peer = ours.add_peer(theirs.address()).unwrap();
            let us = theirs.add_peer(ours.address()).unwrap();
            thread::scope(|threads| {
                threads.spawn(move || _ = start(1 - rare, &theirs, us, LEN).wait().unwrap());
                let mut request = start(rare, &ours, peer, LEN);
                let calls = count_calls(&mut request);
                assert!(request.into_buffer() == data(1, LEN));
                drop(ours);
                println!("{transport:?}, side {rare}: {calls} calls");
                calls
            })
        };
        assert!((0..TRIES).map(calls).any(|calls| calls <= 12), "{transport:?}, side {rare}");
    }
}

#[test]
fn the_same_holds_on_rdma() {
    crate::mock::run(&[], &["rare_calls::on_rdma"]);
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn on_rdma() {
    let [rc, xrc, ud] = ["rc", "xrc", "ud"].map(|it| [("transports", it), ("devices", "mlx5_0")]);
    // A poll takes 16 completions, and packing would hide that.
    let unpacked =
        [rc, xrc, ud].map(|[transports, devices]| [transports, devices, ("coalesce", "off")]);
    one_call_takes_all(&[(&unpacked[0], 60), (&unpacked[1], 60), (&unpacked[2], 40)]);
    large_message_takes_few_calls(&[&rc, &xrc, &ud]);
}

/// The receiver makes no call until the last send has returned, so a send that waits hangs.
#[test]
fn hundred_small_sends_do_not_wait_for_the_receiver() {
    for (transport, len) in [(SHM, 8), (SHM, 1024), (UDP, 0), (UDP, 8), (UDP, 1024)] {
        let sender = open(&[transport, &[("progress", "auto")]].concat());
        let receiver = open(&[transport, &[CALLS, ("unexpected-limit", "256K")]].concat());
        let peer = sender.add_peer(receiver.address()).unwrap();
        for _first_contact_and_later in 0..2 {
            (0..100).for_each(|id| sender.context(0).send(peer, 1, data(id, len)).unwrap());
            for id in 0..100 {
                let mut room = vec![0u8; len];
                receiver.context(0).recv(None, 1, &mut room).unwrap();
                assert_eq!(room, data(id, len));
            }
        }
        close_both(sender, receiver);
    }
}
