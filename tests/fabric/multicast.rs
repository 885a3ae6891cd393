//! Groups on the simulated fabric.

use std::time::Duration;

use tagwire::raw::rdma::device::sim::{Faults, RankConfig};
use tagwire::raw::{Pattern, Receive, Source, Target};
use tagwire::{GroupCounts, Result};

use crate::rails::{hosts, port, port_with_small_queues};
use crate::world::*;

const GROUP: u16 = 0x1234;

/// Ranks that all know each other, of which the first `members` have joined.
fn job(layout: &[usize], members: usize, setup: &Setup) -> World {
    let mut world = World::new(1, layout, setup);
    let count = world.ranks.len();
    (0..count * count).for_each(|n| _ = world.peer(n / count, n % count).unwrap());
    (0..members).for_each(|rank| join(&mut world, rank, GROUP).unwrap());
    world
}

fn join(world: &mut World, rank: usize, group: u16) -> Result<()> {
    world.ranks[rank].engine.groups()?.join(group)
}

fn leave(world: &mut World, rank: usize) -> Result<()> {
    world.ranks[rank].engine.groups()?.leave(GROUP)
}

fn counts(world: &mut World, rank: usize) -> GroupCounts {
    world.ranks[rank].engine.groups().unwrap().counts(GROUP)
}

fn send_to(world: &mut World, group: u16, letter: Letter) -> Result<()> {
    let data = letter.contents();
    // SAFETY: the engine keeps nothing of it.
    let source = unsafe { Source::new(data.as_ptr(), data.len(), None) };
    while !world.ranks[letter.from].engine.groups()?.send(
        group,
        letter.id.into(),
        letter.id,
        source,
    )? {
        world.step();
    }
    Ok(())
}

fn send(world: &mut World, from: usize, ids: std::ops::Range<u32>, len: usize) {
    for id in ids {
        send_to(world, GROUP, Letter { id, ..Letter::plain(from, 0, len) }).unwrap();
        world.step();
    }
}

/// Receives all that waits, and gives each message's sender and number.
fn drain(world: &mut World, rank: usize) -> Vec<(u32, u32)> {
    let (engine, any) =
        (&mut world.ranks[rank].engine, Pattern { source: None, bits: 0, ignore: !0 });
    let next = || {
        let found = engine.probe(any).unwrap()?;
        let mut room = vec![0; found.len];
        // SAFETY: a message that waits is copied at once.
        let target = unsafe { Target::new(room.as_mut_ptr(), room.len(), None) };
        engine.recv(any, Receive { target, token: 0 }).unwrap();
        engine.pop_completion().unwrap();
        assert_eq!(room, Letter { id: found.word, ..Letter::plain(0, 0, found.len) }.contents());
        Some((found.peer, found.word))
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn one_datagram_reaches_every_other_member_through_matching_and_nobody_else() {
    let mut world = job(&[2, 1, 1, 1], 4, &Setup::over(HYBRID));
    join(&mut world, 4, GROUP + 1).unwrap();
    let most = world.ranks[0].engine.groups().unwrap().max_len();
    assert_eq!(most, 4096 - 40);
    let letter = |to| Letter { id: 9, ..Letter::plain(0, to, most) };
    // One receive is posted before, one is for another tag, and the others come after.
    let (early, other) = (world.recv(letter(1)), world.recv(Letter { id: 8, ..letter(2) }));
    world.idle(Duration::from_millis(5));
    let before = world.fabric.counters().ud.sent;
    send_to(&mut world, GROUP, letter(0)).unwrap();
    world.idle(Duration::from_millis(1));
    assert_eq!(world.fabric.counters().ud.sent, before + 1);
    world.check_received(letter(1), early);
    assert!(!world.has_ended(other));
    let short = Letter { room: 10, ..letter(2) };
    let late = world.recv(short);
    world.check_received(short, late);
    assert_eq!([0, 3, 4].map(|rank| drain(&mut world, rank)), [vec![], vec![(0, 9)], vec![]]);
    assert_eq!((counts(&mut world, 0).sent, counts(&mut world, 3).received), (1, 1));
}

#[test]
fn under_loss_repeats_and_reordering_each_message_comes_once_in_order_or_is_counted() {
    let mut world = job(&[1; 4], 4, &Setup::over("ud"));
    world.rest = Rest::Audit;
    world.fabric.set_faults(Faults {
        loss: 0.1,
        duplication: 0.3,
        reordering: 0.1,
        ..Faults::default()
    });
    for batch in 0..50 {
        (0..2).for_each(|from| send(&mut world, from, 10 * batch..10 * batch + 10, 100));
    }
    world.idle(Duration::from_secs(2));
    assert!(world.fabric.counters().ud.duplicated > 500);
    for rank in 2..4 {
        let (got, GroupCounts { received, missed, .. }) =
            (drain(&mut world, rank), counts(&mut world, rank));
        assert_eq!((received, received + missed), (got.len() as u64, 1000));
        assert!((50..300).contains(&missed), "{missed}");
        for from in 0..2 {
            assert!(got.iter().filter(|it| it.0 == from).is_sorted_by(|a, b| a.1 < b.1));
        }
    }
}

#[test]
fn the_loss_of_the_first_and_last_messages_is_counted_too() {
    for closes in [false, true] {
        let mut world = job(&[1, 1], 2, &Setup::over("ud"));
        world.rest = Rest::Sleep;
        world.fabric.lose_if(|datagram| datagram.payload.len() == 40 + 7);
        [7, 8, 7, 7].into_iter().for_each(|len| send(&mut world, 0, 0..1, len));
        closes.then(|| world.ranks[0].close());
        world.idle(Duration::from_millis(if closes { 1 } else { 20 }));
        let GroupCounts { received, missed, .. } = counts(&mut world, 1);
        assert_eq!((received, missed, world.ranks[0].engine.is_open()), (1, 3, !closes));
    }
}

#[test]
fn leaving_stops_delivery_sends_what_was_sent_and_joining_again_repeats_nothing() {
    let mut world = job(&[1, 1], 2, &Setup::over("ud"));
    let (copies, copied) = std::sync::mpsc::channel();
    world.fabric.lose_if(move |datagram| copies.send(datagram.clone()).is_err());
    send(&mut world, 0, 0..1, 8);
    world.idle(Duration::from_millis(1));
    leave(&mut world, 1).unwrap();
    assert_eq!(world.fabric.usage(world.ranks[1].id).ahs.live, 0);
    send(&mut world, 0, 1..3, 8);
    world.idle(Duration::from_millis(1));
    join(&mut world, 1, GROUP).unwrap();
    copied.try_iter().for_each(|datagram| world.fabric.inject(&datagram));
    for id in 3..5 {
        send_to(&mut world, GROUP, Letter { id, ..Letter::plain(0, 0, 8) }).unwrap();
        leave(&mut world, 0).unwrap();
        (id == 3).then(|| join(&mut world, 0, GROUP).unwrap());
    }
    world.idle(Duration::from_millis(1));
    assert_eq!(drain(&mut world, 1), [(0, 0), (0, 3), (0, 4)]);
    assert_eq!(
        (counts(&mut world, 1).missed, world.fabric.usage(world.ranks[0].id).ahs.live),
        (2, 0)
    );
    world.fabric.lose_if(|_| false);
}

#[test]
fn unmatched_datagrams_hold_a_quarter_of_the_limit_and_take_no_credit() {
    let mut world = job(&[1, 1], 2, &Setup::over("ud").set("unexpected-limit", "1M"));
    for round in 1..=2 {
        send(&mut world, 0, 0..200, 4096 - 256);
        world.idle(Duration::from_millis(1));
        let GroupCounts { received, missed, overflowed, .. } = counts(&mut world, 1);
        assert_eq!((received, missed, overflowed), (64 * round, 136 * round, 136 * round));
        world.transfer(Letter { id: 1000, ..Letter::plain(0, 1, 20_000) });
        assert_eq!(drain(&mut world, 1).len(), 64);
    }
    // These are still there at the close.
    send(&mut world, 0, 0..10, 8);
    world.idle(Duration::from_millis(1));
}

#[test]
fn a_sender_that_is_no_peer_and_damaged_datagrams_are_dropped() {
    let mut world = World::new(1, &[1, 1], &Setup::over("ud"));
    (0..2).for_each(|rank| join(&mut world, rank, GROUP).unwrap());
    let (copies, copied) = std::sync::mpsc::channel();
    world.fabric.lose_if(move |datagram| copies.send(datagram.clone()).is_err());
    send(&mut world, 0, 0..1, 8);
    world.idle(Duration::from_millis(1));
    assert_eq!((counts(&mut world, 1).strangers, drain(&mut world, 1)), (1, vec![]));
    world.peer(1, 0).unwrap();
    for whole in copied.try_iter() {
        let (mut foreign, mut short) = (whole.clone(), whole);
        foreign.payload[0] ^= 1;
        short.payload.truncate(39);
        [foreign, short].iter().for_each(|datagram| world.fabric.inject(datagram));
    }
    send(&mut world, 0, 1..2, 8);
    world.idle(Duration::from_millis(1));
    assert_eq!(drain(&mut world, 1), [(0, 1)]);
    world.fabric.lose_if(|_| false);
}

#[test]
fn mistakes_and_refusals_say_what_is_wrong_and_spare_point_to_point() {
    let mut world = job(&[1, 1], 1, &Setup::over("ud"));
    let says = |result: Result<()>, part| {
        let error = result.unwrap_err().to_string();
        assert!(
            error.starts_with("multicast failed: group 4660: ") && error.contains(part),
            "{error}"
        );
    };
    says(join(&mut world, 0, GROUP), "a member already");
    says(leave(&mut world, 1), "not a member");
    says(send_to(&mut world, GROUP, Letter::plain(1, 0, 8)), "join it first");
    says(
        send_to(&mut world, GROUP, Letter::plain(0, 0, 4057)),
        "4057 bytes does not fit one datagram, which holds 4056",
    );
    world
        .fabric
        .configure(world.ranks[1].id, RankConfig { qp_refusal: 1.0, ..RankConfig::default() });
    says(join(&mut world, 1, GROUP), "sim1:1 cannot join it: the adapter has no room");
    assert!(world.fabric.break_qp(
        tagwire::raw::rdma::device::sim::NodeId(0),
        tagwire::raw::rdma::device::QpNum(0x21)
    ));
    world.idle(Duration::from_millis(1));
    says(send_to(&mut world, GROUP, Letter::plain(0, 0, 8)), "multicast on sim0:1 has failed");
    world.transfer(Letter::plain(0, 1, 8));
}

#[test]
fn nothing_is_held_before_a_join_and_several_ports_share_one_membership() {
    let (mut world, _) = hosts(1, &[&[port(100), port(100)][..]; 2], &Setup::over("ud"));
    world.transfer(Letter::plain(0, 1, 8));
    let queues = |world: &World| {
        Vec::from_iter(world.ranks[0].ports.iter().map(|&it| world.fabric.usage(it).cqs.live))
    };
    assert_eq!(queues(&world), [1, 1]);
    for (rank, group) in [(0, GROUP), (0, 1), (1, GROUP), (1, 1)] {
        join(&mut world, rank, group).unwrap();
    }
    assert_eq!(queues(&world), [2, 1]);
    for (id, group) in [(1, GROUP), (2, 1)] {
        send_to(&mut world, group, Letter { id, ..Letter::plain(0, 1, 8) }).unwrap();
    }
    world.idle(Duration::from_millis(1));
    assert_eq!(drain(&mut world, 1), [(0, 1), (0, 2)]);
}

#[test]
fn a_group_keeps_to_the_queues_that_the_adapter_advertises_and_grants() {
    let mut modest = port(100);
    (modest.limits.max_qp_depth, modest.limits.max_cq_depth) = (8, 64);
    for config in [modest, port_with_small_queues()] {
        let ports = [config];
        let (mut world, _) = hosts(1, &[&ports, &ports], &Setup::over("ud"));
        for rank in 0..2 {
            world.peer(rank, 1 - rank).unwrap();
            join(&mut world, rank, GROUP).unwrap();
        }
        send(&mut world, 0, 0..50, 100);
        world.idle(Duration::from_millis(1));
        assert_eq!(drain(&mut world, 1), Vec::from_iter((0..50).map(|id| (0, id))));
    }
}
