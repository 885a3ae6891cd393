//! Coalescing, the ways in which a large message moves, and what is counted on the way.

use tagwire::raw::Outcome;
use tagwire::raw::rdma::device::sim::{Faults, RankConfig};
use tagwire::raw::rdma::port::Pools;

use crate::world::{Letter, MIB, QP_TYPES, Setup, World};

fn pair(setup: &Setup) -> World {
    let mut world = World::new(1, &[1, 1], setup);
    world.transfer(Letter::plain(0, 1, 0));
    world
}

fn burst(world: &mut World, count: u32, len: usize) {
    let letters = (1..=count).map(|id| Letter { id, any_tag: true, ..Letter::plain(0, 1, len) });
    let started: Vec<_> = letters.map(|it| (it, world.recv(it), world.send(it))).collect();
    started.into_iter().for_each(|(letter, recv, send)| world.check(letter, send, recv));
}

#[test]
fn with_few_credits_a_burst_takes_a_tenth_as_many_frames_as_messages() {
    for qp_type in QP_TYPES {
        for coalesce in ["on", "off"] {
            let mut world =
                pair(&Setup::over(qp_type).set("credits", "4").set("coalesce", coalesce));
            burst(&mut world, 2000, 8);
            let (frames, seen) = (world.reported(0, "frames"), world.fabric.counters());
            let arrived = seen.rc.received + seen.xrc.received + seen.ud.received;
            match coalesce {
                "on" => assert!(frames <= 200 && arrived <= 200, "{qp_type}: {frames}, {arrived}"),
                _ => assert!(frames > 2000 && arrived > 2000, "{qp_type}: {frames}, {arrived}"),
            }
        }
    }
}

#[test]
fn a_large_message_goes_straight_into_its_buffer() {
    for qp_type in QP_TYPES {
        let mut world = pair(&Setup::over(qp_type));
        world.transfer(Letter::plain(0, 1, 400_000));
        assert_eq!((world.reported(1, "offered"), world.reported(1, "fetched")), (1, 1));
        assert_eq!(world.reported(1, "reads"), u64::from(qp_type != "ud"));
        assert!(world.reported(0, "frames") < 5 && world.reported(1, "cache_misses") > 0);
    }
}

#[test]
fn a_buffer_from_the_allocator_is_registered_in_advance_if_the_budget_allows() {
    for qp_type in QP_TYPES {
        for (pin_budget, in_advance) in [(4 * MIB, true), (MIB, false)] {
            let mut world = pair(&Setup { pin_budget, ..Setup::over(qp_type) });
            let [mut from, mut into] = [0, 1].map(|it| world.ranks[it].engine.alloc(MIB).unwrap());
            from.copy_from_slice(&Letter::plain(0, 1, MIB).contents());
            let misses = |world: &World| [0, 1].map(|it| world.reported(it, "cache_misses"));
            let before = misses(&world);
            world.transfer_between(&from[5..], &mut into[5..]);
            assert!(from[5..] == into[5..] && world.reported(1, "fetched") == 1);
            assert_eq!(misses(&world) == before, in_advance, "{qp_type}, {pin_budget}");
        }
    }
}

#[test]
fn a_message_larger_than_the_pin_budget_moves_in_pieces() {
    for qp_type in QP_TYPES {
        let mut world = pair(&Setup { pin_budget: MIB, ..Setup::over(qp_type) });
        let fixed = world.fabric.usage(world.ranks[1].id).pinned_bytes.live;
        world.transfer(Letter::plain(0, 1, 16 * MIB + 1));
        assert_eq!(world.reported(1, "fetched"), 1);
        for rank in &world.ranks {
            assert!(world.fabric.usage(rank.id).pinned_bytes.peak <= fixed + MIB as u64);
        }
    }
}

#[test]
fn with_the_zero_copy_pool_empty_a_message_is_copied() {
    for queues in [0, 1] {
        let pools = Pools { zero_copy_queues: queues, ..Pools::default() };
        let mut world = pair(&Setup { pools, ..Setup::over("ud") });
        burst(&mut world, 3, MIB);
        assert_eq!(
            (world.reported(1, "offered"), world.reported(1, "fetched")),
            (3, queues.into())
        );
    }
}

#[test]
fn a_message_is_copied_when_registration_fails() {
    for qp_type in QP_TYPES {
        for side in [0, 1] {
            let mut world = pair(&Setup::over(qp_type));
            let failing = RankConfig { registration_failure: 1.0, ..RankConfig::default() };
            world.fabric.configure(world.ranks[side].id, failing);
            world.transfer(Letter::plain(0, 1, 2 * MIB));
            // A sender on UD copies into its own packets, which still land in the user's buffer.
            let fetched = u64::from(qp_type == "ud" && side == 0);
            assert_eq!(world.reported(1, "fetched"), fetched, "{qp_type}, side {side}");
        }
    }
}

#[test]
fn closing_declines_a_waiting_message_and_cancels_a_waiting_receive() {
    for qp_type in QP_TYPES {
        let mut world = pair(&Setup::over(qp_type));
        let send = world.send(Letter::plain(0, 1, MIB));
        let receive = world.recv(Letter { id: 1, ..Letter::plain(0, 1, 8) });
        world.until(|world| world.reported(1, "offered") == 1);
        world.ranks[1].close();
        assert_eq!(world.wait(send).outcome, Outcome::Declined);
        assert_eq!(world.wait(receive).outcome, Outcome::Cancelled);
    }
}

#[test]
fn the_report_shows_which_path_is_bad() {
    let mut world = World::new(1, &[1, 1, 1], &Setup::over("ud"));
    let bad = Faults { loss: 0.1, duplication: 0.1, ..Faults::default() };
    let node = tagwire::raw::rdma::device::sim::NodeId;
    world.fabric.set_path_faults(node(0), node(1), Some(bad));
    burst(&mut world, 500, 3000);
    (0..50).for_each(|_| world.transfer(Letter::plain(0, 2, 3000)));
    assert!(world.reported(0, "resends") > 20);
    assert!(world.reported(1, "drops") > 20 && world.reported(1, "duplicates") > 20);
    assert_eq!((world.reported(2, "drops"), world.reported(2, "duplicates")), (0, 0));
    assert_eq!((world.reported(1, "foreign"), world.reported(1, "malformed")), (0, 0));
}
