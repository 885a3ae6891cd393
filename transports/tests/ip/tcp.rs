//! The conformance suite on tcp, and what is particular to connections.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use tagwire_transports::Fault;
use tagwire_transports::ip::Config;
use tagwire_transports::ip::tcp::Tcp;

use super::*;
use crate::udp::config;
use crate::udp::namespaces::{isolated, sh};

/// Endpoints that keep so many connections, and wait so many milliseconds for a peer.
#[derive(Default)]
struct Capped<const CAP: u32, const TIMEOUT: u64 = 600_000>;

impl<const CAP: u32, const TIMEOUT: u64> Rig for Capped<CAP, TIMEOUT> {
    type Transport = Tcp;

    fn open(&mut self, credits: u32) -> (Tcp, Vec<u8>) {
        let peer_timeout = Duration::from_millis(TIMEOUT);
        let config = Config { max_connections: CAP, peer_timeout, ..config(credits, 1500) };
        let tcp = Tcp::open(&config).unwrap();
        let address = tcp.address().to_vec();
        (tcp, address)
    }

    fn step(&mut self, idle: bool) {
        step(idle);
    }
}

type Usual = Capped<64>;

mod on_loopback {
    crate::conformance!(super::Usual);
}

mod with_one_connection {
    crate::conformance!(super::Capped<1>);
}

#[test]
fn crossed_connects_leave_one_connection() {
    let mut world = World::<Usual>::new(2, 64);
    exchange(&mut world, &[(0, 1), (1, 0)], 500);
    world.until("one is left", |world| (0..2).all(|it| world.transport(it).stats().sockets == 1));
    assert!(world.transport(0).peer_stats().all(|it| it.connects <= 2));
    world.end();
}

#[test]
fn all_to_all_among_more_peers_than_connections_keeps_to_the_bound() {
    const NODES: usize = 24;
    let mut world = World::<Capped<2>>::new(NODES, 64);
    let all = (0..NODES).flat_map(|from| (0..NODES).map(move |to| (from, to)));
    let pairs: Vec<_> = all.filter(|(from, to)| from != to).collect();
    exchange(&mut world, &pairs, 100);
    // Besides the two, eight that it has dialled and eight that have not spoken.
    fetch_all(&mut world, &pairs, 100_000, |world| {
        assert!((0..NODES).all(|node| world.transport(node).stats().sockets <= 2 + 8 + 8));
    });
    assert!(world.transport(0).stats().evictions > 20);
    world.close(0);
    let all_know = |world: &mut World<_>| world.nodes[1..].iter().all(|it| !it.lost.is_empty());
    world.until("the close is reported", all_know);
    assert!(world.nodes[1..].iter().all(|node| node.lost == [(0, Fault::Closed)]));
}

#[test]
fn a_connection_that_the_network_resets_loses_nothing() {
    isolated(|| {
        sh("ip link set lo mtu 1500 gso_max_segs 8; nft 'add table inet t; \
            add chain inet t c { type filter hook input priority 0; }; \
            add rule inet t c tcp flags & (syn | rst) == 0 numgen inc mod 97 == 0 reject with tcp reset'");
        let mut world = World::<Usual>::new(2, 64);
        exchange(&mut world, &[(0, 1), (1, 0)], 1000);
        fetch_all(&mut world, &[(0, 1), (1, 0)], 3 << 20, |_| ());
        assert!(world.transport(0).peer_stats().all(|it| it.connects > 5));
        assert!(world.nodes.iter().all(|node| node.lost.is_empty()));
    });
}

#[test]
fn strangers_are_closed_and_silent_ones_hold_nothing_up() {
    let mut world = World::<Capped<1>>::new(3, 64);
    world.greet(1, 0);
    let to: SocketAddr = world.transport(1).peer_stats().next().unwrap().to.unwrap();
    let connect = |bytes: &[u8]| {
        let mut stranger = TcpStream::connect(to).unwrap();
        stranger.write_all(bytes).map(|()| stranger).unwrap()
    };
    let silent: Vec<_> = (0..40).map(|nth| connect(&b"tagwire"[..nth % 8])).collect();
    world.greet(2, 0);
    assert!(world.transport(0).stats().sockets <= 1 + 8 + 8);
    // A hello that opens, with every number but its kind zero, and so with the wrong key.
    let hello = [&b"tagwire\x01"[..], &[0; 37], &[1, 0, 0]].concat();
    for bytes in [&b"GET / HTTP/1.0\r\n"[..], &hello] {
        let (before, mut stranger) = (world.transport(0).stats().foreign, connect(bytes));
        world.until("it is counted", |world| world.transport(0).stats().foreign > before);
        stranger.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
        let mut answer = Vec::new();
        let _ = stranger.read_to_end(&mut answer);
        assert!(answer.iter().skip(8).take(36).all(|&byte| byte == 0), "{answer:?}");
    }
    drop(silent);
    world.greet(1, 0);
    world.end();
}

#[test]
fn a_silent_peer_is_lost_only_by_a_timeout_and_an_idle_one_never() {
    let mut world = World::<Capped<1, 200>>::new(2, 64);
    world.paused = vec![1];
    world.link(0, 1);
    world.until("the loss is reported", |world| !world.nodes[0].lost.is_empty());
    let [(1, Fault::Unanswered(why))] = &world.nodes[0].lost[..] else { panic!() };
    assert!(why.contains("(accepted, but no answer)") && why.contains("PEER_TIMEOUT"), "{why}");

    // The endpoints share a thread, so none is stopped for long while another is not.
    let mut world = World::<Capped<1, 800>>::new(3, 64);
    (1..3).for_each(|node| world.greet(0, node));
    pass(&mut world, 1200);
    assert!(world.nodes.iter().all(|node| node.lost.is_empty()));
    world.kill(1);
    world.until("the loss is reported", |world| !world.nodes[0].lost.is_empty());
    assert_eq!(world.nodes[0].lost, [(1, Fault::Died)]);
}
