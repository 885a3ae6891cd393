//! Datagrams that no peer sent.

use std::net::UdpSocket;

use super::*;

/// Sends a datagram to node 0, and waits until that has counted it.
fn stray(world: &mut World<Ethernet>, socket: &UdpSocket, bytes: &[u8]) {
    let dropped = |udp: &mut Udp| udp.stats().foreign + udp.stats().malformed;
    let (address, before) = (world.transport(0).address().to_vec(), dropped(world.transport(0)));
    socket.send_to(bytes, world.transport(0).reach(&address).unwrap()).unwrap();
    world.until("the stray is counted", |world| dropped(world.transport(0)) > before);
}

#[test]
fn strays_are_counted_and_answered_with_nothing_and_disturb_no_peer() {
    let mut world = World::<Ethernet>::new(2, 64);
    world.greet(0, 1);
    let [key, peer] = [0, 1].map(|node| world.transport(node).address()[..8].to_vec());
    let (socket, mut random) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), fastrand::Rng::with_seed(1));
    let mut noise = |len| std::iter::repeat_with(|| random.u8(..)).take(len).collect::<Vec<_>>();
    // A goodbye: its kind, and zeros for the rest of the header.
    let goodbye = [&[2][..], &[0; 23]].concat();
    for len in 0..100 {
        stray(&mut world, &socket, &noise(len * len));
        stray(&mut world, &socket, &[&noise(8)[..], &peer, &goodbye].concat());
        stray(&mut world, &socket, &[&key[..], &noise(8), &goodbye].concat());
        stray(&mut world, &socket, &[&key[..], &peer, &noise(len * 10)].concat());
        stray(&mut world, &socket, &[&key[..], &peer, &[1, 0, 9, 0], &noise(29)].concat());
    }
    let stats = world.transport(0).stats();
    assert_eq!((stats.foreign, stats.malformed), (300, 200));
    socket.set_nonblocking(true).unwrap();
    socket.recv(&mut [0]).unwrap_err();
    world.greet(0, 1);

    // With both identities it would have been believed.
    let address = world.transport(0).address().to_vec();
    let to = world.transport(0).reach(&address).unwrap();
    socket.send_to(&[key, peer, goodbye].concat(), to).unwrap();
    world.until("the loss is reported", |world| !world.nodes[0].lost.is_empty());
    assert_eq!(world.nodes[0].lost, [(1, Fault::Closed)]);
}
