//! The reliability layer over real sockets: the conformance suite on loopback, and what is
//! particular to UDP.

mod congestion;
pub mod namespaces;
mod sim;
mod simulated;
mod strays;
mod traffic;

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tagwire_transports::ip::IfAddr;
use tagwire_transports::ip::udp::{Config, Udp};
use tagwire_transports::{Fault, Header, Lane, Transport};

use crate::conformance::{Rig, World};

/// What Linux grants an ordinary user unless it is tuned.
const USUAL_BUFFER: usize = 212_992;

/// Each endpoint has a loopback address of its own, so none takes over the port of a killed one.
pub fn config(credits: u32, mtu: u16) -> Config {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let ip = Ipv4Addr::from_bits(0x7f07_0000 + number).into();
    let id = u64::from(std::process::id()) << 32 | u64::from(number);
    Config { credits, ..Config::new(id, vec![IfAddr { ip, prefix: 8, mtu, routed: false }]) }
}

/// Makes a rig whose endpoints have this configuration.
macro_rules! rig {
    ($name:ident, |$credits:ident| $config:expr) => {
        #[derive(Default)]
        struct $name;

        impl Rig for $name {
            type Transport = Udp;

            fn open(&mut self, $credits: u32) -> (Udp, Vec<u8>) {
                let udp = Udp::open($config).unwrap();
                let address = udp.address().to_vec();
                (udp, address)
            }

            fn step(&mut self, idle: bool) {
                if idle {
                    std::thread::yield_now();
                }
            }
        }
    };
}
use rig;

rig!(Loopback, |credits| config(credits, u16::MAX));
rig!(Ethernet, |credits| Config { buffer: USUAL_BUFFER, ..config(credits, 1500) });
rig!(Hasty, |credits| Config { peer_timeout: Duration::from_millis(50), ..config(credits, 1500) });

mod on_loopback {
    crate::conformance!(super::Loopback);
}

mod with_the_mtu_of_ethernet_and_the_usual_buffer {
    crate::conformance!(super::Ethernet);
}

/// Has node `to` fetch `len` bytes from each of the others at once, and checks them.
fn gather<R: Rig>(world: &mut World<R>, to: usize, len: usize) {
    let mut transfers = Vec::new();
    for from in (0..world.nodes.len()).filter(|&from| from != to) {
        let (mut data, mut room) = (vec![0; len], vec![0; len]);
        fastrand::Rng::with_seed(from as u64).fill(&mut data);
        let (sender, link) = world.link(from, to);
        // SAFETY: it lives until after the retraction.
        let handle = unsafe { sender.expose(link, data.as_ptr(), len) }.unwrap();
        let (receiver, link) = world.link(to, from);
        // SAFETY: it lives until after the report.
        assert!(unsafe { receiver.fetch(link, handle, room.as_mut_ptr(), len, from as u32) });
        transfers.push((from, handle, data, room));
    }
    world.until("the fetches end", |world| world.nodes[to].fetched.len() == transfers.len());
    assert!(world.nodes[to].fetched.drain(..).all(|(_, complete)| complete));
    for (from, handle, data, room) in transfers {
        let (sender, link) = world.link(from, to);
        sender.retract(link, handle);
        assert!(room == data);
    }
}

#[test]
fn many_senders_get_through_one_small_buffer() {
    let mut world = World::<Ethernet>::new(25, 64);
    gather(&mut world, 0, 1 << 20);
    world.end();
}

#[test]
fn a_fetch_of_a_retracted_buffer_fails_and_leaves_the_peer() {
    let (data, mut room) = ([1; 5000], [0; 5000]);
    let mut world = World::<Ethernet>::new(2, 64);
    let (sender, link) = world.link(0, 1);
    // SAFETY: it outlives the world.
    let handle = unsafe { sender.expose(link, data.as_ptr(), data.len()) }.unwrap();
    sender.retract(link, handle);
    let (receiver, link) = world.link(1, 0);
    // SAFETY: it outlives the world.
    assert!(unsafe { receiver.fetch(link, handle, room.as_mut_ptr(), room.len(), 7) });
    world.until("the fetch ends", |world| !world.nodes[1].fetched.is_empty());
    assert_eq!((&world.nodes[1].fetched[..], room), (&[(7, false)][..], [0; 5000]));
    world.greet(0, 1);
    world.end();
}

/// Sleeps as a waiter would, on the only node that is polled; `None` once that has lost a peer.
fn sleep<R: Rig>(world: &mut World<R>, node: usize) -> Option<()> {
    let timeout = world.transport(node).arm();
    world.round();
    world.nodes[node].lost.is_empty().then(|| {
        let fd = world.transport(node).descriptors()[0].as_raw_fd();
        let mut wanted = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        let millis = timeout.as_micros().div_ceil(1000).try_into().expect("a timer is running");
        // SAFETY: the pointer is to one local.
        unsafe { libc::poll(&mut wanted, 1, millis) };
    })
}

#[test]
fn a_sleeper_wakes_to_find_that_a_silent_peer_is_lost() {
    let mut world = World::<Hasty>::new(2, 64);
    world.paused = vec![1];
    world.link(0, 1);
    let sleeps = std::iter::from_fn(|| sleep(&mut world, 0)).take(1000).count();
    let to = world.transport(0).peer_stats().next().unwrap().to;
    let [(1, Fault::Unanswered(why))] = &world.nodes[0].lost[..] else {
        panic!("after {sleeps} sleeps")
    };
    assert!(why.contains(&to.to_string()) && why.contains("TAGWIRE_PEER_TIMEOUT"), "{why}");
}

#[test]
fn a_frame_makes_the_descriptor_readable() {
    let mut world = World::<Loopback>::new(2, 64);
    let fd = world.transport(1).descriptors()[0].as_raw_fd();
    let is_readable = |millis| {
        let mut wanted = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one local.
        unsafe { libc::poll(&mut wanted, 1, millis) == 1 }
    };
    assert_eq!(world.transport(1).arm(), Duration::MAX);
    assert!(!is_readable(0));
    world.try_send((0, 1), Lane::Data, Header::default(), b"wake up").unwrap();
    assert!(is_readable(60_000));
}

#[test]
fn an_endpoint_that_is_shut_down_but_not_dropped_refuses_a_first_contact() {
    let mut world = World::<Loopback>::new(2, 64);
    world.transport(1).shut_down();
    world.paused = vec![1];
    world.link(0, 1);
    world.until("the loss is reported", |world| !world.nodes[0].lost.is_empty());
    assert!(world.nodes[0].lost[0].1.to_string().contains("before the first contact"));
}
