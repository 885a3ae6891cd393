//! Which transport a peer gets, and what is said when there is none or the peer is lost.

use std::sync::mpsc;

use tagwire::Error;
use tagwire::raw::rdma::device::LinkLayer;
use tagwire::raw::rdma::device::sim::{NodeConfig, RankConfig};

use crate::world::{Letter, MIB, QP_TYPES, Setup, World};

fn two(sides: [(&str, NodeConfig); 2]) -> World {
    let mut world = World::empty(1);
    for (transports, node) in sides {
        world.add(world.fabric.add_node(node), &Setup::over(transports)).unwrap();
    }
    world
}

fn full(transports: &str) -> (&str, NodeConfig) {
    (transports, NodeConfig::default())
}

fn no_xrc(transports: &str) -> (&str, NodeConfig) {
    (transports, NodeConfig::default().without_xrc())
}

fn talk(world: &mut World) -> [String; 2] {
    for (from, to) in [(0, 1), (1, 0)] {
        [8, 5000, MIB].into_iter().for_each(|len| world.transfer(Letter::plain(from, to, len)));
    }
    [0, 1].map(|rank| world.ranks[rank].engine.report())
}

#[test]
fn both_sides_take_the_best_transport_that_both_have_and_no_other_carries_a_message() {
    // Where both sides allow UD, it carries a peer until that has earned a connection.
    for (sides, best, ud_allowed) in [
        ([full("all"), full("all")], "rc", true),
        ([full("^rc"), full("all")], "xrc", true),
        ([full("all"), no_xrc("all")], "rc", true),
        ([full("^xrc"), full("all")], "rc", true),
        ([full("xrc,ud"), full("rc,ud")], "ud", true),
        ([full("xrc,ud"), no_xrc("all")], "ud", true),
        ([full("^ud"), full("all")], "rc", false),
        ([full("rc"), full("rc")], "rc", false),
        ([full("xrc"), full("xrc")], "xrc", false),
    ] {
        let mut world = two(sides);
        for report in talk(&mut world) {
            assert!(report.contains(&format!(" transport={best} ")), "{report}");
        }
        let seen = world.fabric.counters();
        assert_eq!((seen.xrc.sent > 0, seen.rc.sent > 0), (best == "xrc", best == "rc"));
        // Set-up alone is less than one of the middle messages.
        assert_eq!(seen.ud.received_bytes > 5000, ud_allowed, "{seen:?}");
    }
}

#[test]
fn the_report_says_why_each_better_transport_was_passed_over() {
    let [here, there] = talk(&mut two([no_xrc("^shm"), full("xrc,ud")]));
    let why = "why=\"not shm: TAGWIRE_TRANSPORTS is rc,xrc,ud,udp here; \
               not rc: TAGWIRE_TRANSPORTS is xrc,ud there; not xrc: on ";
    let rest = "the simulated adapter has no XRC\"";
    assert!(here.contains(why) && here.contains(rest), "{here}");
    assert!(there.contains("not xrc: the peer's adapter lacks it\""), "{there}");
}

#[test]
fn the_report_names_the_transport_in_use_after_an_adapter_refused_a_better_one() {
    let mut world = two([no_xrc("all"), no_xrc("all")]);
    let refusing = RankConfig { qp_refusal: 1.0, ..RankConfig::default() };
    world.fabric.configure(world.ranks[1].id, refusing);
    for report in talk(&mut world) {
        assert!(report.contains("transport=ud"), "{report}");
        assert!(report.contains("not rc: an adapter refused a queue pair"), "{report}");
    }
}

#[test]
fn the_report_blames_no_adapter_for_a_peer_that_is_quiet_or_has_left() {
    let mut world = two([no_xrc("all"), no_xrc("all")]);
    world.transfer(Letter::plain(0, 1, 8));
    let report = world.ranks[0].engine.report();
    assert!(report.contains("not rc: the peer has had too little recent traffic"), "{report}");

    talk(&mut world);
    let leaver = world.peer(1, 0).unwrap();
    world.ranks[1].engine.remove_peer(leaver).unwrap();
    world.idle(std::time::Duration::from_millis(100));
    assert!(world.ranks[0].engine.take_lost_peer().is_some());
    let report = world.ranks[0].engine.report();
    assert!(report.contains(" transport=rc "), "{report}");
}

#[test]
fn an_unreachable_peer_is_refused_with_the_reason_for_each_transport() {
    let mut world = two([no_xrc("xrc,rc,udp"), full("xrc,ud")]);
    let device = world.ranks[0].engine.routes().rdma().unwrap().device_name().to_owned();
    assert_eq!(
        world.peer(0, 1).unwrap_err().to_string(),
        format!(
            "no transport reaches the peer: shm: TAGWIRE_TRANSPORTS is rc,xrc,udp here; \
             rc: TAGWIRE_TRANSPORTS is xrc,ud there; \
             xrc: on {device}, the simulated adapter has no XRC; ud: TAGWIRE_TRANSPORTS is rc,xrc,udp here; \
             udp: a simulated host has no sockets"
        )
    );
    assert!(matches!(world.peer(1, 0), Err(Error::Unreachable(_))));
    world.transfer(Letter::plain(0, 0, MIB));

    let roce = NodeConfig { link: LinkLayer::Ethernet, ..NodeConfig::default() };
    let why = two([full("all"), ("all", roce)]).peer(0, 1).unwrap_err().to_string();
    assert!(
        why.contains("rc, xrc, ud: this port is on InfiniBand and the peer's on RoCE"),
        "{why}"
    );
}

#[test]
fn a_peer_is_heard_before_its_address_is_known() {
    for qp_type in QP_TYPES {
        let mut world = two([full(qp_type), full(qp_type)]);
        let letter = Letter::plain(0, 1, 100);
        let send = world.send(letter);
        world.until(|world| world.ranks[1].engine.stats().received == 1);
        let recv = world.recv(letter);
        world.check(letter, send, recv);
    }
}

#[test]
fn a_packet_for_another_endpoint_or_cut_short_is_counted_and_dropped() {
    let mut world = World::new(1, &[1, 1], &Setup::over("ud"));
    let (copies, copied) = mpsc::channel();
    world.fabric.lose_if(move |datagram| copies.send(datagram.clone()).is_err());
    world.transfer(Letter::plain(0, 1, 8));
    let mut stray = copied.recv().unwrap();
    stray.payload[0] ^= 1;
    world.fabric.inject(&stray);
    stray.payload.truncate(3);
    world.fabric.inject(&stray);
    world.transfer(Letter { id: 1, any_tag: true, ..Letter::plain(0, 1, 8) });
    assert_eq!((world.reported(1, "foreign"), world.reported(1, "malformed")), (1, 1));
    world.fabric.lose_if(|_| false);
}

#[test]
fn a_lost_peer_is_named_with_its_place_and_transport_and_the_others_go_on() {
    for qp_type in QP_TYPES {
        let mut world = World::new(1, &[1, 2], &Setup::over(qp_type).set("peer-timeout", "4 s"));
        world.transfer(Letter::plain(0, 1, 8));
        world.transfer(Letter::plain(0, 2, 8));
        let waiting = [world.recv(Letter::plain(2, 0, 8)), world.send(Letter::plain(0, 2, MIB))];
        let victim = world.ranks.pop().unwrap();
        world.fabric.kill(victim.id);
        for op in waiting {
            let end = world.wait(op);
            let error = world.ranks[0].engine.result(&end, 8).unwrap_err().to_string();
            let start = format!("peer 1 (endpoint 0x102, over {qp_type}) is lost: ");
            assert!(error.starts_with(&start), "{error}");
        }
        assert!(world.fabric.now().as_secs() < 5, "{qp_type}: {:?}", world.fabric.now());
        world.transfer(Letter::plain(0, 1, MIB));
    }
}
