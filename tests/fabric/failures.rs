//! Peers that are killed, that compute for long, and that leave in any order. Every rank sleeps
//! whenever it may, so a failure has to wake it.

use std::time::Duration;

use fastrand::Rng;
use tagwire::raw::Outcome;
use tagwire::raw::rdma::device::sim::{Datagram, Faults, NodeId};
use tagwire::raw::rdma::port::Pools;

use crate::world::{HYBRID, Letter, MIB, Op, Rest, Setup, World};

const ALL: [&str; 4] = ["rc", "xrc", "ud", HYBRID];
const TIMEOUT: Duration = Duration::from_secs(4);
/// More than the longest step of a world's clock.
const SLACK: Duration = Duration::from_millis(10);
/// It shares its node with rank 1.
const VICTIM: usize = 2;

fn setup(transports: &str) -> Setup {
    Setup::over(transports).set("peer-timeout", "4 s")
}

/// Kills the victim at each of several steps after `start`, whose operations cannot end by then.
fn kill_during(start: impl Fn(&mut World) -> Vec<Op>) {
    for (transports, steps) in ALL.into_iter().flat_map(|it| (0..12).map(move |steps| (it, steps)))
    {
        println!("over {transports} after {steps} steps");
        let mut world = World::new(steps, &[1, 2], &setup(transports));
        world.rest = Rest::Sleep;
        world.transfer(Letter::plain(0, 1, 8));
        let doomed = start(&mut world);
        (0..steps).for_each(|_| world.step());
        let victim = world.ranks.pop().unwrap();
        world.fabric.kill(victim.id);
        let killed = world.fabric.now();

        world.transfer(Letter::plain(0, 1, 100_000));
        for op in doomed {
            let end = world.wait(op);
            let error = world.ranks[0].engine.result(&end, 0).unwrap_err().to_string();
            let over = error.strip_prefix("peer 1 (endpoint 0x102, over ").expect(&error);
            let (qp_type, cause) = over.split_once(") is lost: ").expect(&error);
            assert!(transports.split(',').any(|it| it == qp_type), "{error}");
            assert!(cause.contains("check that its process lives"), "{error}");
        }
        let took = world.fabric.now() - killed;
        assert!(took <= TIMEOUT + SLACK, "{took:?}");
        world.transfer(Letter::plain(1, 0, 100_000));
    }
}

/// Enough traffic both ways to earn a connection.
fn acquaint(world: &mut World) {
    for _ in 0..40 {
        world.transfer(Letter::plain(0, VICTIM, 8));
        world.transfer(Letter::plain(VICTIM, 0, 8));
    }
}

fn unanswered(world: &mut World) -> Vec<Op> {
    let letter = Letter { synchronous: true, id: 9, ..Letter::plain(0, VICTIM, 8) };
    vec![world.send(letter), world.recv(Letter { from: VICTIM, to: 0, ..letter })]
}

#[test]
fn a_peer_killed_while_idle_fails_a_receive_in_time() {
    kill_during(|world| {
        acquaint(world);
        vec![world.recv(Letter::plain(VICTIM, 0, 8))]
    });
}

#[test]
fn a_peer_killed_while_connecting_fails_its_requests_in_time() {
    kill_during(unanswered);
}

#[test]
fn a_peer_killed_amid_eager_messages_fails_its_requests_in_time() {
    kill_during(|world| {
        acquaint(world);
        for _ in 0..200 {
            world.send(Letter::plain(0, VICTIM, 3000));
            world.send(Letter::plain(VICTIM, 0, 3000));
        }
        unanswered(world)
    });
}

#[test]
fn a_receiver_killed_amid_a_rendezvous_fails_the_send_in_time() {
    kill_during(|world| {
        acquaint(world);
        world.recv(Letter::plain(0, VICTIM, 4 * MIB));
        vec![world.send(Letter::plain(0, VICTIM, 4 * MIB))]
    });
}

#[test]
fn a_sender_killed_amid_a_rendezvous_fails_the_receive_in_time() {
    kill_during(|world| {
        acquaint(world);
        world.send(Letter::plain(VICTIM, 0, 4 * MIB));
        vec![world.recv(Letter::plain(VICTIM, 0, 4 * MIB))]
    });
}

#[test]
fn a_peer_that_makes_no_call_for_a_minute_is_slept_on_and_not_declared_dead() {
    for (transports, acquainted) in ALL.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut world = World::new(1, &[1, 2], &Setup::over(transports));
        world.rest = Rest::Sleep;
        if acquainted {
            acquaint(&mut world);
        }
        world.until(|world| world.fabric.now().as_secs() >= 30);
        let letters = [(0, VICTIM, 8), (0, VICTIM, MIB), (VICTIM, 0, MIB)]
            .map(|(from, to, len)| Letter::plain(from, to, len));
        let ops = letters.map(|letter| (world.send(letter), world.recv(letter)));
        world.ranks[VICTIM].computing = true;
        let polls = world.ranks[0].polls;
        world.until(|world| world.fabric.now().as_secs() >= 91);
        // A rank that never slept would have polled 15,000 times.
        let polls = world.ranks[0].polls - polls;
        assert!(polls < 500, "{polls} polls over {transports}");
        world.ranks[VICTIM].computing = false;
        for (letter, (send, recv)) in letters.into_iter().zip(ops) {
            world.check(letter, send, recv);
        }
    }
}

/// A datagram's envelope ends in its kind, which is not zero in a goodbye.
const KIND: usize = 20;
/// The length of an acknowledgement or a probe.
const BARE: usize = 46;

fn leave_in_any_order(seed: u64) {
    let (rng, transports) = (&mut Rng::with_seed(seed), ALL[seed as usize % 4]);
    println!("seed {seed} over {transports}");
    let mut world = World::new(seed, &[1, 2], &Setup { pools: Pools::SMALL, ..setup(transports) });
    world.rest = if seed % 8 < 4 { Rest::Sleep } else { Rest::Audit };
    let loss = rng.choice([0.0, 0.1, 0.3]).unwrap();
    world.fabric.set_faults(Faults { loss, reordering: 0.05, ..Faults::default() });
    let mut ops = Vec::new();
    for id in 0..rng.u32(1..40) {
        let len = rng.choice([8, 8, 3000, 40_000]).unwrap();
        let letter = Letter { id, ..Letter::plain(rng.usize(..3), rng.usize(..3), len) };
        ops.push(world.send(letter));
        ops.extend((rng.u8(..4) > 0).then(|| world.recv(letter)));
    }
    (0..rng.usize(..100)).for_each(|_| world.step());

    let (goodbyes, acks_of) = (rng.bool(), rng.bool().then(|| NodeId(rng.u32(..2))));
    let lose = |acks_of: Option<NodeId>| {
        move |it: &Datagram| {
            (goodbyes && it.payload[KIND] != 0 && it.payload.len() < BARE)
                || (acks_of == Some(it.from) && it.payload.len() == BARE)
        }
    };
    world.fabric.lose_if(lose(acks_of));
    let mut order = [0, 1, 2];
    rng.shuffle(&mut order);
    for rank in order {
        world.ranks[rank].close();
        (0..rng.usize(..120)).for_each(|_| world.step());
    }
    let last = world.fabric.now();
    let all_closed = |world: &World| world.ranks.iter().all(|rank| !rank.engine.is_open());
    // Those that can leave do so unacknowledged. Two that both live need an ack in the end.
    world.until(|world| all_closed(world) || world.fabric.now() - last > TIMEOUT / 4);
    world.fabric.lose_if(lose(None));
    world.until(all_closed);
    // A rank may wait out one peer that was itself waiting out another.
    let took = world.fabric.now() - last;
    assert!(took <= 3 * TIMEOUT, "{took:?}");
    for op in ops {
        assert!(world.has_ended(op));
        assert_ne!(world.wait(op).outcome, Outcome::Truncated);
    }
}

#[test]
fn every_close_returns_whatever_the_order_and_whichever_acks_and_goodbyes_are_lost() {
    (0..1000).for_each(leave_in_any_order);
}

#[test]
fn a_silent_peer_that_is_waited_for_gets_one_warning() {
    let name = "failures::a_silent_peer_that_is_waited_for_gets_one_warning";
    if std::env::var_os("WARNS").is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.args([name, "--exact"]).env("WARNS", "1").output().unwrap();
        let printed = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{printed}");
        let warning = " is still waiting for peer 0 (endpoint 0x101): it has not";
        assert!(printed.lines().all(|line| line.contains(warning)), "{printed}");
        return assert_eq!(printed.lines().count(), 2 * ALL.len(), "{printed}");
    }
    for (transports, acquainted) in ALL.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut world = World::new(1, &[1, 2], &Setup::over(transports).set("peer-timeout", "off"));
        (world.rest, world.longest_step) = (Rest::Sleep, 17);
        let letter = Letter::plain(0, 1, 8);
        world.peer(0, 1).unwrap();
        // It is as silent, but nothing waits for it.
        world.transfer(Letter::plain(0, VICTIM, 8));
        world.idle(Duration::from_secs(1));
        world.ranks[VICTIM].computing = true;
        acquainted.then(|| world.transfer(letter));
        for _ in 0..2 {
            let letter = Letter { synchronous: true, ..letter };
            let (send, recv) = (world.send(letter), world.recv(letter));
            world.ranks[1].computing = true;
            world.idle(Duration::from_secs(200));
            world.ranks[1].computing = false;
            world.check(letter, send, recv);
        }
        world.ranks[VICTIM].computing = false;
    }
}
