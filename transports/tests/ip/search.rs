//! Networks on which the first guess is wrong.

use tagwire_transports::{Fault, PeerId};

use super::hosts::{self, OnHost, TwoHosts, filter, on_both};
use super::*;
use crate::conformance::cases;
use crate::udp::namespaces::isolated;

const BOTH_WAYS: &[(usize, usize)] = &[(0, 1), (1, 0)];

/// The protocol and the address by which each of two endpoints sends to the other.
fn ways<R: Rig<Transport = OnHost>>(world: &mut World<R>) -> [String; 2] {
    [0, 1].map(|node| {
        let ip = &world.transport(node).0;
        match ip.is_on_tcp(PeerId(1 - node as u32)) {
            true => {
                format!("tcp {}", ip.tcp().unwrap().peer_stats().next().unwrap().to.unwrap().ip())
            }
            false => format!("udp {}", ip.udp().unwrap().peer_stats().next().unwrap().to.ip()),
        }
    })
}

/// Checks how two endpoints come to reach each other, whether one starts, the other, or both.
#[track_caller]
fn check<R: Rig<Transport = OnHost>>(expected: [&str; 2]) {
    for pairs in [&BOTH_WAYS[..1], &BOTH_WAYS[1..], BOTH_WAYS] {
        let mut world = World::<R>::new(2, 64);
        exchange(&mut world, pairs, 200);
        exchange(&mut world, BOTH_WAYS, 200);
        fetch_all(&mut world, BOTH_WAYS, 300_000, |_| ());
        assert_eq!(ways(&mut world), expected, "{pairs:?}");
        world.end();
    }
}

const DATA: [&str; 2] = ["udp 10.1.0.2", "udp 10.1.0.1"];
const DATA_BY_TCP: [&str; 2] = ["tcp 10.1.0.2", "tcp 10.1.0.1"];
const DEAD_END: &str = "ip link add fast0 mtu 9000 type veth peer name stub0
    ip address add 10.9.0.$n/24 dev fast0; ip link set fast0 up; ip link set stub0 up";

/// The first frame of a peer that has to fall needs further calls, as a lost datagram does.
fn conforms<R: Rig>() {
    cases::frames_of_every_size_arrive_once_whole_and_in_order::<R>();
    cases::a_peer_that_was_never_added_is_introduced::<R>();
    cases::both_lanes_share_one_order::<R>();
    cases::no_more_frames_are_in_flight_than_there_are_credits::<R>();
    cases::a_sink_that_breaks_loses_nothing::<R>();
    cases::many_senders_each_keep_their_order::<R>();
    cases::two_blocked_senders_do_not_deadlock::<R>();
    cases::a_fetch_moves_exactly_the_bytes_asked_for::<R>();
    cases::many_fetches_at_once_all_end::<R>();
    cases::frames_sent_before_a_close_arrive_before_the_loss::<R>();
    cases::a_killed_peer_is_reported_once_and_others_go_on::<R>();
    cases::a_peer_killed_during_a_fetch_ends_it::<R>();
    cases::a_disconnected_peer_is_reported_with_the_fault_given::<R>();
}

#[test]
fn a_good_network_conforms_and_keeps_the_first_guess() {
    isolated(|| {
        hosts::make();
        conforms::<TwoHosts>();
        cases::a_peer_that_was_gone_before_the_first_contact_is_reported::<TwoHosts>();
        cases::a_lone_frame_needs_no_further_call_of_its_sender::<TwoHosts>();
        check::<TwoHosts>(DATA);
    });
}

/// A peer that was gone before the first contact would take too long here. It is silent on udp and
/// refuses tcp, like a stopped peer behind a firewall, so the search runs to its end.
#[test]
fn the_fall_to_tcp_conforms() {
    isolated(|| {
        hosts::make();
        filter(None, "iifname != lo meta l4proto udp drop");
        conforms::<TwoHosts>();
        check::<TwoHosts>(DATA_BY_TCP);
    });
}

#[test]
fn the_fall_conforms_where_udp_passes_one_way_and_so_has_delivered_frames() {
    for rule in [
        || filter(Some(0), "iifname != lo meta l4proto udp drop"),
        || filter(Some(1), "iifname != lo meta l4proto udp reject"),
    ] as [fn(); 2]
    {
        isolated(move || {
            hosts::make();
            rule();
            conforms::<TwoHosts>();
            cases::a_peer_that_was_gone_before_the_first_contact_is_reported::<TwoHosts>();
            check::<TwoHosts>(DATA_BY_TCP);
        });
    }
}

#[test]
fn a_fetch_that_a_fall_cuts_off_ends_and_leaves_the_peer() {
    isolated(|| {
        hosts::make();
        filter(Some(0), "meta l4proto udp drop");
        let (data, mut room) = ([1; 5000], [0; 5000]);
        let mut world = World::<TwoHosts>::new(2, 64);
        let (sender, link) = world.link(0, 1);
        // SAFETY: it outlives the world.
        let handle = unsafe { sender.expose(link, data.as_ptr(), data.len()) }.unwrap();
        let (receiver, link) = world.link(1, 0);
        // SAFETY: it outlives the world.
        assert!(unsafe { receiver.fetch(link, handle, room.as_mut_ptr(), room.len(), 7) });
        world.until("the fetch ends", |world| !world.nodes[1].fetched.is_empty());
        assert_eq!(world.nodes[1].fetched, [(7, false)]);
        exchange(&mut world, BOTH_WAYS, 10);
        world.end();
    });
}

#[test]
fn a_dead_end_is_passed_over_for_the_best_that_answers() {
    isolated(|| {
        hosts::make();
        on_both(DEAD_END);
        check::<TwoHosts>(DATA);
        check::<TwoHosts<1>>(DATA);
        check::<TwoHosts<2>>(DATA_BY_TCP);
        // Each direction finds its own.
        filter(Some(1), "iifname data0 meta l4proto udp reject");
        check::<TwoHosts>(["udp 10.2.0.2", "udp 10.1.0.1"]);
    });
}

#[test]
fn container_bridges_that_only_look_like_one_network_are_passed_over() {
    isolated(|| {
        hosts::make();
        on_both(
            "ip link add docker0 type veth peer name container0; ip link set container0 up
             ip address add 172.17.$n.1/16 dev docker0; ip link set docker0 up
             ip route add default dev docker0",
        );
        check::<TwoHosts>(DATA);
    });
}

#[test]
fn a_second_address_or_ipv6_is_found_when_nothing_else_passes() {
    isolated(|| {
        hosts::make();
        on_both(
            "ip address add 10.3.0.$n/24 dev admin0; ip address add fd00::$n/64 dev admin0 nodad",
        );
        filter(None, "ip daddr { 10.1.0.0/24, 10.2.0.0/24 } drop");
        check::<TwoHosts>(["udp 10.3.0.2", "udp 10.3.0.1"]);
        filter(None, "ip daddr 10.3.0.0/24 drop");
        check::<TwoHosts>(["udp fd00::2", "udp fd00::1"]);
        filter(None, "meta l4proto udp drop");
        check::<TwoHosts>(["tcp fd00::2", "tcp fd00::1"]);
    });
}

#[test]
fn a_peer_that_is_only_slow_keeps_udp_and_is_not_lost_where_tcp_is_rejected() {
    isolated(|| {
        hosts::make();
        for millis in [600, 5500] {
            let mut world = World::<TwoHosts>::new(2, 64);
            world.paused = vec![1];
            world.send((0, 1), Lane::Data, Header::default(), b"early");
            pass(&mut world, millis);
            world.paused.clear();
            world.await_frames(1, 1);
            let is_closed = |world: &mut World<TwoHosts>, node| {
                world.transport(node).0.tcp().unwrap().stats().sockets == 0
            };
            pass(&mut world, 200);
            world.until("tcp is closed", |world| is_closed(world, 0) && is_closed(world, 1));
            assert_eq!(ways(&mut world), DATA);
            assert!(world.nodes.iter().all(|node| node.lost.is_empty()));
            filter(None, "meta l4proto tcp reject");
        }
    });
}

#[test]
fn a_refusal_at_the_address_that_a_peer_called_from_does_not_lose_it() {
    isolated(|| {
        hosts::make();
        let mut world = World::<TwoHosts<2>>::new(2, 64);
        exchange(&mut world, &[(1, 0)], 10);
        filter(Some(1), "iifname data0 meta l4proto tcp reject with tcp reset");
        world.paused = vec![1];
        world.send((0, 1), Lane::Data, Header::default(), b"by the other cable");
        pass(&mut world, 200);
        assert_eq!(world.nodes[0].lost, []);
        world.paused.clear();
        world.await_frames(1, 1);
    });
}

#[test]
fn a_peer_that_has_ended_is_found_by_one_who_polls_seldom() {
    isolated(|| {
        hosts::make();
        filter(Some(1), "meta l4proto udp reject");
        filter(Some(1), "meta l4proto tcp reject with tcp reset");
        let mut world = World::<TwoHosts>::new(2, 64);
        world.link(0, 1);
        for _ in 0..20 {
            // Every timer is due whenever it wakes.
            std::thread::sleep(std::time::Duration::from_millis(300));
            (0..2).for_each(|_| _ = world.poll(0));
            if !world.nodes[0].lost.is_empty() {
                return;
            }
        }
        panic!("it is not lost");
    });
}

#[test]
fn with_no_way_at_all_the_error_names_each_that_was_tried() {
    isolated(|| {
        hosts::make();
        filter(Some(1), "meta l4proto { udp, tcp } reject with icmpx admin-prohibited");
        let mut world = World::<TwoHosts>::new(2, 64);
        world.link(0, 1);
        world.until("the loss is reported", |world| !world.nodes[0].lost.is_empty());
        let [(1, Fault::Other(why))] = &world.nodes[0].lost[..] else { panic!() };
        for way in ["udp 10.1.0.2:", "udp 10.2.0.2:", "tcp 10.1.0.2:", "tcp 10.2.0.2:"] {
            assert!(why.contains(way), "{why}");
        }
        assert!(why.matches("(No route to host)").count() >= 2, "{why}");
    });
}

#[test]
fn a_brief_brings_the_whole_address_past_a_dead_end_and_a_firewall() {
    isolated(|| {
        hosts::make();
        on_both(DEAD_END);
        for blocked in ["tcp dport 1", "meta l4proto udp"] {
            filter(Some(0), &format!("{blocked} drop"));
            let mut world = World::<TwoHosts>::new(2, 64);
            let theirs = &world.transport(1).0;
            let (brief, id) = (theirs.brief(48), *theirs.address().first_chunk().unwrap());
            world.transport(0).ip().look_up(PeerId(1), u64::from_le_bytes(id), &brief);
            world.until("it is learned", |world| !world.nodes[0].learned.is_empty());
            exchange(&mut world, BOTH_WAYS, 10);
            assert_eq!(world.nodes[0].learned, [(1, b"node 1".to_vec())]);
            world.end();
        }
    });
}
