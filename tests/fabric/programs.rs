//! Seeded random programs on a bad network. Each rank closes as soon as it has all its messages,
//! whatever it still has to send.

use std::time::Duration;

use fastrand::Rng;
use tagwire::raw::rdma::device::sim::{Counters, Faults};
use tagwire::raw::rdma::port::Pools;

use crate::world::{HYBRID, Letter, MIB, Rest, Setup, World};

const RANKS: usize = 4;
const LETTERS: u32 = 160;
const SEEDS: u64 = 24;

fn setup(rng: &mut Rng, transports: &str) -> Setup {
    let mut setup = Setup::over(transports);
    let choices: [(_, &[_]); 4] = [
        ("credits", &["auto", "auto", "1", "4", "2000"]),
        ("coalesce", &["on", "on", "off"]),
        ("single-copy", &["on", "on", "on", "off"]),
        ("unexpected-limit", &["16M", "16M", "64K", "0"]),
    ];
    for (name, values) in choices {
        setup = setup.set(name, rng.choice(values).unwrap());
    }
    setup.pools = if rng.bool() { Pools::SMALL } else { Pools::default() };
    setup.pin_budget = rng.choice([64 * MIB, 64 * MIB, MIB, 0]).unwrap();
    setup
}

fn letter(rng: &mut Rng, id: u32) -> Letter {
    let power = 1usize << rng.u32(..=20);
    let len = if rng.bool() { power + rng.usize(..3) - 1 } else { rng.usize(..power) };
    Letter {
        from: rng.usize(..RANKS),
        to: rng.usize(..RANKS),
        id,
        len,
        room: if rng.u8(..8) == 0 { rng.usize(..=len) } else { len + rng.usize(..2) * 100 },
        synchronous: rng.u8(..5) == 0,
        packed: rng.u8(..5) == 0,
        unpacked: rng.u8(..5) == 0,
        any_tag: rng.bool(),
    }
}

fn run(seed: u64, transports: &str) -> (Counters, Duration) {
    run_with(seed, transports, Rest::Never, "64")
}

fn run_with(seed: u64, transports: &str, rest: Rest, connections: &str) -> (Counters, Duration) {
    println!("seed {seed} over {transports}");
    let rng = &mut Rng::with_seed(seed);
    let setup = setup(rng, transports).set("max-connections", connections);
    let mut world = World::new(seed, &[2, 2], &setup);
    world.rest = rest;
    let loss = [0.0, 0.01, 0.1][seed as usize % 3];
    let (duplication, reordering, reliable_loss) = (0.02, 0.05, loss / 10.0);
    let faults = Faults { loss, duplication, reordering, reliable_loss, ..Faults::default() };
    world.fabric.set_faults(faults);

    // Sends and receives start in one order, so each receive has one right message.
    let letters: Vec<_> = (0..LETTERS).map(|id| letter(rng, id)).collect();
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    while sends.len() + receives.len() < 2 * letters.len() {
        let sending = rng.bool();
        for _ in 0..rng.usize(..20) {
            match sending {
                true => sends.extend(letters.get(sends.len()).map(|&it| world.send(it))),
                false => receives.extend(letters.get(receives.len()).map(|&it| world.recv(it))),
            }
        }
        (0..rng.usize(..30)).for_each(|_| world.step());
    }
    for rank in 0..RANKS {
        for (letter, &receive) in letters.iter().zip(&receives) {
            if letter.to == rank {
                world.wait(receive);
            }
        }
        world.ranks[rank].close();
    }
    for ((letter, send), receive) in letters.into_iter().zip(sends).zip(receives) {
        world.check(letter, send, receive);
    }
    (world.fabric.counters(), world.fabric.now())
}

#[test]
fn random_programs_are_exact_over_rc() {
    for seed in 0..SEEDS {
        let (Counters { rc, xrc, .. }, _) = run(seed, "rc");
        assert!(rc.received > 0 && xrc.sent == 0);
    }
}

#[test]
fn random_programs_are_exact_over_xrc() {
    for seed in 0..SEEDS {
        let (Counters { rc, xrc, .. }, _) = run(seed, "xrc");
        assert!(xrc.received > 0 && rc.sent == 0);
    }
}

#[test]
fn random_programs_are_exact_over_ud() {
    for seed in 0..SEEDS {
        let (Counters { rc, xrc, ud }, _) = run(seed, "ud");
        assert_eq!((rc.sent, xrc.sent, ud.lost > 0), (0, 0, seed % 3 > 0));
    }
}

fn run_resting(rest: Rest) {
    for transports in ["rc", "xrc", "ud", HYBRID] {
        for seed in 0..SEEDS {
            let (_, took) = run_with(seed, transports, rest, ["64", "1"][seed as usize % 2]);
            // The check on quiet peers, after 75 s, would make up for a lost wake-up.
            assert!(took.as_secs() < 60, "{took:?}");
        }
    }
}

#[test]
fn ranks_that_poll_only_when_woken_finish_their_programs() {
    run_resting(Rest::Sleep);
}

#[test]
fn a_rank_that_may_sleep_has_nothing_to_do() {
    run_resting(Rest::Audit);
}

#[test]
fn a_seed_replays_its_run() {
    for transports in crate::world::QP_TYPES {
        assert_eq!(run(2, transports), run(2, transports));
        assert_ne!(run(2, transports), run(5, transports));
    }
}
