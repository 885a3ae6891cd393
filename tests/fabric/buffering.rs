//! Sends that end without their receives, in virtual time.

use std::time::Duration;

use tagwire::raw::Outcome;

use crate::world::{Letter, MIB, Op, QP_TYPES, Rest, Setup, World};

const LIMIT: usize = 256 << 10;

#[test]
fn a_standard_send_ends_without_its_receive_exactly_if_it_is_below_the_limit() {
    for (transport, rest) in QP_TYPES.into_iter().zip([Rest::Never, Rest::Sleep, Rest::Audit]) {
        let mut world = World::new(1, &[1, 1], &Setup::over(transport));
        world.rest = rest;
        for (to, packed) in [(1, false), (1, true), (0, false), (0, true)] {
            for (len, synchronous) in
                [(64 << 10, false), (LIMIT - 1, false), (LIMIT, false), (40_000, true)]
            {
                let letter = Letter { packed, synchronous, ..Letter::plain(0, to, len) };
                let send = world.send(letter);
                world.idle(Duration::from_millis(100));
                let is_buffered = len < LIMIT && !synchronous;
                assert_eq!(world.has_ended(send), is_buffered, "{transport} {letter:?}");
                let recv = world.recv(letter);
                world.check(letter, send, recv);
            }
        }
    }
}

#[test]
fn a_send_that_is_buffered_needs_no_call_by_its_sender_if_its_receive_would_not() {
    let mut world = World::new(1, &[1, 1], &Setup::over("rc"));
    world.transfer(Letter::plain(0, 1, MIB));
    let letter = Letter::plain(0, 1, 100_000);
    let send = world.send(letter);
    world.ranks[0].computing = true;
    world.idle(Duration::from_millis(100));
    assert!(world.reported(1, "unexpected_peak") >= 100_000);
    let recv = world.recv(letter);
    world.check_received(letter, recv);
    world.ranks[0].computing = false;
    assert_eq!(world.wait(send).outcome, Outcome::Done);
}

/// Starts sends of so many MiB together, from rank 0 to rank 1.
fn flood(setup: &Setup, rest: Rest, mib: usize) -> (World, Vec<(Letter, Op)>) {
    let mut world = World::new(2, &[1, 1], setup);
    world.rest = rest;
    let letters = (0..mib as u32 * 16).map(|id| Letter { id, ..Letter::plain(0, 1, 64 << 10) });
    let sends = letters.map(|letter| (letter, world.send(letter))).collect();
    (world, sends)
}

fn ended_bytes(world: &World, sends: &[(Letter, Op)]) -> usize {
    sends.iter().filter(|it| world.has_ended(it.1)).map(|it| it.0.len).sum()
}

fn receive_all(world: &mut World, sends: &[(Letter, Op)]) {
    for &(letter, send) in sends {
        let recv = world.recv(letter);
        world.check(letter, send, recv);
    }
}

#[test]
fn a_blocked_receiver_holds_up_to_its_share_unless_the_user_has_set_a_limit() {
    for (limit, held) in [("auto", 56..64), ("16M", 8..16)] {
        let setup = Setup::over("rc").set("unexpected-limit", limit);
        let (mut world, sends) = flood(&setup, Rest::Sleep, 72);
        world.idle(Duration::from_millis(400));
        let ended = ended_bytes(&world, &sends) / MIB;
        assert!(held.contains(&ended), "{ended} MiB with {limit}");
        receive_all(&mut world, &sends);
    }
}

#[test]
fn a_receiver_that_only_polls_is_given_time_and_then_room() {
    let (mut world, sends) = flood(&Setup::over("rc"), Rest::Never, 32);
    world.idle(Duration::from_secs(2));
    assert!(ended_bytes(&world, &sends) < 16 * MIB);
    world.idle(Duration::from_secs(3));
    assert_eq!(ended_bytes(&world, &sends), 32 * MIB);
    receive_all(&mut world, &sends);
}

#[test]
fn other_traffic_does_not_hide_a_standstill() {
    let (mut world, sends) = flood(&Setup::over("rc"), Rest::Never, 17);
    let last = sends[sends.len() - 1].1;
    while !world.has_ended(last) {
        assert!(world.fabric.now() < Duration::from_secs(30));
        world.transfer(Letter { id: u32::MAX, ..Letter::plain(0, 1, 8) });
        world.fabric.advance(Duration::from_millis(10));
    }
    assert_eq!(world.wait(last).outcome, Outcome::Done);
    receive_all(&mut world, &sends);
}
