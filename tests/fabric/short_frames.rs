//! The short form of a frame on RC, whose counts are steps from those of the one before.

use std::time::Duration;

use tagwire::raw::rdma::device::sim::Faults;

use crate::failover::{finish, start};
use crate::world::*;

fn connected() -> World {
    let mut world = World::new(1, &[1, 1], &Setup::over(HYBRID));
    let letters = start(&mut world, &[8], 200);
    finish(&mut world, letters);
    world.idle(Duration::from_millis(10));
    world
}

/// The bytes that RC carries for one letter.
fn bytes_for(world: &mut World, letter: Letter) -> u64 {
    let before = world.fabric.counters().rc.received_bytes;
    world.transfer(letter);
    world.fabric.counters().rc.received_bytes - before
}

#[test]
fn the_header_has_16_bytes_unless_the_payload_or_the_word_is_long() {
    let mut world = connected();
    for (len, id, head) in
        [(0, 1, 16), (8, 1, 16), (48, 0xff_ffff, 16), (49, 1, 29), (8, 1 << 24, 29)]
    {
        let letter = Letter { id, ..Letter::plain(0, 1, len) };
        assert_eq!(bytes_for(&mut world, letter), len as u64 + head, "{letter:?}");
    }
}

#[test]
fn hundreds_of_long_frames_either_way_may_lie_between_two_short_ones() {
    for from in [0, 1] {
        let mut world = connected();
        world.transfer(Letter::plain(0, 1, 8));
        (0..300).for_each(|_| world.transfer(Letter::plain(from, 1 - from, 100)));
        // The first is preceded by a leap.
        assert_eq!([(); 2].map(|()| bytes_for(&mut world, Letter::plain(0, 1, 8))), [16 + 24, 24]);
    }
}

#[test]
fn short_frames_that_a_failed_connection_held_arrive_once_and_in_order() {
    for delivered in [0, 1, 30, 70] {
        let mut world = connected();
        let mut letters = start(&mut world, &[8, 0, 48, 100, 17], delivered);
        world.idle(Duration::from_micros(100));
        world.fabric.set_faults(Faults { reliable_loss: 1.0, ..Faults::default() });
        letters.extend(start(&mut world, &[8, 3000, 16, 1], 50));
        finish(&mut world, letters);
        assert!(world.fabric.now() > Duration::from_secs(1), "the connection has not failed");
        world.fabric.set_faults(Faults::default());
    }
}
