//! Bad networks, each made of the loopback interface of a namespace of its own.

use std::io::Write;
use std::process::Command;

use super::*;
use crate::conformance::cases;

pub fn sh(script: &str) -> String {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    let output = Command::new("sh").args(["-ec", &script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `test` on a thread with a network of its own, or says that it was skipped.
pub fn isolated(test: impl FnOnce() + Send + 'static) {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let run = move || {
        // SAFETY: a system call with no pointer.
        if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
            let line = format!("{name}: skipped: it needs the right to make a network namespace\n");
            return std::io::stderr().write_all(line.as_bytes()).unwrap();
        }
        sh("ip link set lo up");
        test();
    };
    std::thread::spawn(run).join().unwrap();
}

/// Has nftables drop the datagrams that match, one by one.
fn drop_if(condition: &str) {
    sh(&format!(
        "ip link set lo gso_max_segs 1; nft 'add table inet t; \
         add chain inet t c {{ type filter hook input priority 0; }}; \
         add rule inet t c meta l4proto udp {condition} drop'"
    ));
}

fn mtu_of<R: Rig<Transport = Udp>>(world: &mut World<R>, node: usize) -> u16 {
    world.transport(node).peer_stats().next().unwrap().mtu
}

fn at(ips: &[&str], credits: u32) -> Config {
    let if_addr =
        |ip: &&str| IfAddr { ip: ip.parse().unwrap(), prefix: 8, mtu: 1500, routed: false };
    Config { if_addrs: ips.iter().map(if_addr).collect(), ..config(credits, 0) }
}

rig!(V6, |credits| at(&["::1"], credits));
rig!(Dual, |credits| at(&["127.0.0.1", "::1"], credits));

fn carries_all_and_finds_a_kill<R: Rig>() {
    cases::a_fetch_moves_exactly_the_bytes_asked_for::<R>();
    cases::a_killed_peer_is_reported_once_and_others_go_on::<R>();
}

#[test]
fn ipv6_works_and_so_does_ipv4_on_a_socket_for_both() {
    isolated(|| {
        carries_all_and_finds_a_kill::<V6>();
        carries_all_and_finds_a_kill::<Dual>();
    });
}

#[test]
fn nothing_is_lost_when_one_datagram_in_eleven_is() {
    isolated(|| {
        drop_if("numgen random mod 11 == 0");
        cases::frames_of_every_size_arrive_once_whole_and_in_order::<Ethernet>();
        cases::frames_sent_before_a_close_arrive_before_the_loss::<Ethernet>();
        let mut world = World::<Ethernet>::new(4, 64);
        gather(&mut world, 0, 1 << 20);
        assert!(world.transport(1).peer_stats().all(|it| it.counts.resends > 0));
    });
}

#[test]
fn with_no_timeout_a_link_that_is_out_loses_no_peer_and_no_frame() {
    rig!(Patient, |credits| Config { peer_timeout: Duration::MAX, ..config(credits, 1500) });
    isolated(|| {
        let mut world = World::<Patient>::new(2, 64);
        world.greet(0, 1);
        let before = world.nodes[1].frames.len();
        sh("ip link set lo down");
        world.send((0, 1), Lane::Data, Header::default(), b"late");
        world.until("probes have failed", |world| {
            world.transport(0).peer_stats().all(|it| it.counts.probes >= 8)
        });
        sh("ip link set lo up");
        world.await_frames(1, before + 1);
        assert!(world.nodes.iter().all(|node| node.lost.is_empty()));
    });
}

#[test]
fn a_path_whose_mtu_falls_is_followed() {
    isolated(|| {
        let mut world = World::<Loopback>::new(2, 64);
        for mtu in [9000, 1400, 576] {
            world.greet(0, 1);
            sh(&format!("ip link set lo mtu {mtu}"));
            gather(&mut world, 0, 1 << 20);
            assert_eq!(mtu_of(&mut world, 1), mtu);
        }
    });
}

#[test]
fn a_path_that_drops_long_datagrams_in_silence_gets_the_longest_that_it_takes() {
    isolated(|| {
        drop_if("meta length gt 1300");
        let mut world = World::<Ethernet>::new(2, 64);
        gather(&mut world, 0, 8 << 20);
        assert_eq!(mtu_of(&mut world, 1), 1300);
    });
}

#[test]
fn a_slow_link_fills_the_socket_and_loses_nothing() {
    rig!(Slow, |credits| Config { buffer: 16 << 10, ..config(credits, 1500) });
    isolated(|| {
        sh("tc qdisc add dev lo root tbf rate 200mbit burst 70k limit 64m");
        // Each receiver allows what half the sender's buffer holds.
        let mut world = World::<Slow>::new(9, 64);
        let payload = [7; 60_000];
        for to in 1..9 {
            world.greet(0, to);
        }
        for to in (1..9).cycle().take(8 * 12) {
            world.send((0, to), Lane::Data, Header::default(), &payload);
        }
        (1..9).for_each(|node| world.await_frames(node, 12));
        assert!(world.transport(0).peer_stats().all(|it| it.counts.resends == 0));
        let counts = sh("grep Udp: /proc/net/snmp | cut -d ' ' -f 7");
        assert!(counts.starts_with("SndbufErrors\n") && !counts.ends_with("\n0\n"), "{counts}");
    });
}
