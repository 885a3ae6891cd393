//! Eager messages that go on RC straight from a buffer that is registered already.

use std::time::Duration;

use tagwire::raw::Outcome;
use tagwire::raw::rdma::device::sim::Faults;
use tagwire::raw::rdma::port::Pools;

use crate::world::*;

/// Two ranks on RC, and a send of rank 0's whose buffer has stayed registered.
fn registered(setup: &Setup) -> (World, Op) {
    let mut world = World::new(1, &[1, 1], setup);
    let large = Letter::plain(0, 1, 100_000);
    world.transfer(large);
    world.idle(Duration::from_millis(10));
    let (send, recv) = (world.send(large), world.recv(large));
    world.check(large, send, recv);
    (world, send)
}

fn letter(id: u32, len: usize) -> Letter {
    Letter { id, any_tag: true, ..Letter::plain(0, 1, len) }
}

#[test]
fn only_a_registered_buffer_of_4_kib_or_more_is_lent() {
    let (mut world, buffer) = registered(&Setup::over("rc"));
    for (id, len) in (0..).zip([4095, 4096, 8000, 9000, 16 << 10]) {
        let (it, registrations) = (letter(id, len), world.reported(0, "cache_misses"));
        let (send, recv) = (world.send_again(it, buffer), world.recv(it));
        // A copied send ends at its start.
        assert_eq!(world.has_ended(send), len < 4096, "{len}");
        world.check(it, send, recv);
        let (send, recv) = (world.send(it), world.recv(it));
        assert!(world.has_ended(send), "{len}");
        world.check(it, send, recv);
        assert_eq!(world.reported(0, "cache_misses"), registrations);
    }
}

#[test]
fn a_lent_send_ends_without_its_receiver_even_once_that_is_out_of_buffers() {
    let pools = Pools { shared_receives: [16, 4, 4], ..Pools::default() };
    let (mut world, buffer) = registered(&Setup { pools, ..Setup::over("rc") });
    world.ranks[1].computing = true;
    let letters: Vec<_> = (0..12).map(|id| letter(id, 5000)).collect();
    for &it in &letters {
        // Each overwrites the one before.
        let send = world.send_again(it, buffer);
        assert_eq!(world.wait(send).outcome, Outcome::Done);
    }
    world.ranks[1].computing = false;
    for it in letters {
        let recv = world.recv(it);
        world.check_received(it, recv);
    }
}

#[test]
fn a_sender_that_is_away_for_long_keeps_its_connection() {
    let (mut world, buffer) = registered(&Setup::over("rc").set("progress", "calls"));
    for id in 0..3 {
        world.idle(Duration::from_secs(1));
        let send = world.send_again(letter(id, 5000), buffer);
        world.ranks[0].engine.arm();
        assert!(!world.has_ended(send));
        world.fabric.advance(Duration::from_secs(1));
        let recv = world.recv(letter(id, 5000));
        world.check(letter(id, 5000), send, recv);
    }
    assert_eq!(world.reported(0, "promotions"), 1);
}

#[test]
fn nothing_is_lent_behind_a_read() {
    let (mut world, buffer) = registered(&Setup::over("rc"));
    let (large, reads) = (Letter::plain(1, 0, 8 * MIB), world.fabric.counters().rc.reads);
    let ops = (world.send(large), world.recv(large));
    world.until(|world| world.fabric.counters().rc.reads > reads);
    let (send, recv) = (world.send_again(letter(1, 5000), buffer), world.recv(letter(1, 5000)));
    assert!(world.has_ended(send));
    world.check(letter(1, 5000), send, recv);
    world.check(large, ops.0, ops.1);
}

#[test]
fn a_lent_message_survives_its_connection() {
    for len in [4096, 16 << 10] {
        let (mut world, buffer) = registered(&Setup::over(HYBRID));
        world.fabric.set_faults(Faults { reliable_loss: 1.0, ..Faults::default() });
        let (it, send) = (letter(1, len), world.send_again(letter(1, len), buffer));
        assert!(!world.has_ended(send));
        world.wait(send);
        let (next, later) = (letter(2, len), world.send_again(letter(2, len), buffer));
        let recvs = [world.recv(it), world.recv(next)];
        world.check(it, send, recvs[0]);
        world.check(next, later, recvs[1]);
        world.fabric.set_faults(Faults::default());
    }
}
