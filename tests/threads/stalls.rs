//! `TAGWIRE_STALL_REPORT`.

use std::time::Duration;
use std::{fs, thread};

use crate::common::{LARGE, data, ranks};
use crate::tasks::until;

const REPORT: (&str, &str) = ("stall-report", "100 ms");
const LONG: Duration = Duration::from_millis(500);

/// Waits until this rank has printed all of these.
fn until_printed(texts: &[&str]) {
    until(|| {
        let log = fs::read_to_string("/proc/self/fd/2").unwrap();
        texts.iter().all(|text| log.contains(text))
    });
}

#[test]
fn head_to_head_sends_are_listed_and_blamed_on_buffering() {
    let logs = ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[REPORT]);
        let (endpoint, other) = (endpoint.into_shared(), peers[1 - rank.index]);
        let world = endpoint.context(3);
        thread::scope(|threads| {
            threads.spawn(|| world.send(other, 17, data(1, LARGE)).unwrap());
            until_printed(&["unmatched message", "relies on buffering"]);
            rank.barrier();
            world.recv(other, 17, vec![0u8; LARGE]).unwrap();
        });
    });
    for (log, other) in logs.iter().zip([1, 0]) {
        let message = format!("peer={other} context=3 tag=17 size={LARGE}");
        assert!(log.contains(&format!("stall: send {message} eager_credit=")), "{log}");
        assert!(log.contains(&format!("stall: unmatched message {message}")), "{log}");
    }
}

#[test]
fn blocked_receive_and_probe_are_listed() {
    let logs = ranks::run(2, |rank| {
        let progress = ("progress", ["calls", "thread"][rank.index]);
        let (endpoint, peers) = rank.connect(&[REPORT, progress]);
        let (endpoint, other) = (endpoint.into_shared(), peers[1 - rank.index]);
        let world = endpoint.context(0);
        thread::scope(|threads| {
            threads.spawn(|| world.recv(other, 5, &mut [0u8; 24]).unwrap());
            until_printed(&["stall: receive"]);
            rank.barrier();
            world.send(other, 5, b"").unwrap();
        });
        thread::scope(|threads| {
            threads.spawn(|| world.probe(None, 6).unwrap());
            until_printed(&["stall: probe"]);
            rank.barrier();
            world.send(other, 6, b"").unwrap();
        });
    });
    for (log, other) in logs.iter().zip([1, 0]) {
        assert!(log.contains(&format!("receive peer={other} context=0 tag=5 size=24")), "{log}");
        assert!(log.contains("probe peer=any context=0 tag=6"), "{log}");
        assert!(!log.contains("buffering"), "{log}");
    }
}

#[test]
fn nothing_is_printed_when_it_is_off_or_the_application_computes() {
    let logs = ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[[REPORT], [("progress", "thread")]][rank.index]);
        let world = endpoint.context(0);
        if rank.index == 1 {
            return assert_eq!(world.recv(peers[0], 1, &mut [0u8]).unwrap().len, 1);
        }
        let _posted = world.irecv(peers[1], 1, vec![0u8]).unwrap();
        thread::sleep(LONG);
        world.send(peers[1], 1, b"x").unwrap();
    });
    assert!(!logs.concat().contains("stall"), "{logs:?}");
}
