//! `TAGWIRE_STALL_REPORT`.

use std::time::Duration;
use std::{fs, thread};

use tagwire::raw::why::size;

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
            until_printed(&["relies on buffering"]);
            rank.barrier();
            world.recv(other, 17, vec![0u8; LARGE]).unwrap();
        });
    });
    for log in logs {
        let send = format!(" waits in a send of {} to process ", size(LARGE as f64));
        assert!(log.starts_with("tagwire: stall: process ") && log.contains(&send), "{log}");
        assert!(log.contains(", tag 17, on context 3; no message for "), "{log}");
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
            until_printed(&["waits in a receive"]);
            rank.barrier();
            world.send(other, 5, b"").unwrap();
        });
        thread::scope(|threads| {
            threads.spawn(|| world.probe(None, 6).unwrap());
            until_printed(&["waits in a probe"]);
            rank.barrier();
            world.send(other, 6, b"").unwrap();
        });
    });
    for log in logs {
        assert!(log.contains(", tag 5, on context 0;"), "{log}");
        assert!(log.contains("for a message from any rank, tag 6, on context 0;"), "{log}");
        assert!(!log.contains("buffering"), "{log}");
    }
}

#[test]
fn keepalives_neither_put_a_report_off_nor_repeat_it() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(&[("transports", "udp"), ("devices", "lo"), REPORT]);
        let (endpoint, other) = (endpoint.into_shared(), peers[1 - rank.index]);
        let world = endpoint.context(0);
        thread::scope(|threads| {
            threads.spawn(|| world.recv(other, 5, &mut [0u8]).unwrap());
            // Like a keepalive, a watch stirs the engine and moves no message.
            let stir = || endpoint.watch_peer(other).unwrap();
            until(|| {
                stir();
                fs::read_to_string("/proc/self/fd/2").unwrap().contains("waits in a receive")
            });
            stir();
            thread::sleep(LONG);
            let log = fs::read_to_string("/proc/self/fd/2").unwrap();
            rank.barrier();
            world.send(other, 5, b"").unwrap();
            assert_eq!(log.matches("stall:").count(), 1, "{log}");
        });
    });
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
