//! Cancelled sends and removed peers, on a fabric that loses packets.

use tagwire::raw::Outcome;
use tagwire::raw::rdma::device::sim::{Faults, NodeConfig};

use crate::world::{Letter, MIB, QP_TYPES, Setup, World};

#[test]
fn a_cancelled_send_leaves_its_receive_to_the_next() {
    for qp_type in QP_TYPES {
        let mut world = World::new(1, &[1, 1], &Setup::over(qp_type));
        world.transfer(Letter::plain(0, 1, 0));
        let peer = world.peer(0, 1).unwrap();
        for len in [0, 3000, 10_000, MIB] {
            let send = world.send(Letter { synchronous: true, ..Letter::plain(0, 1, len) });
            assert!(world.ranks[0].engine.cancel_send(peer, send.0));
            assert_eq!(world.wait(send).outcome, Outcome::Cancelled, "{qp_type}, {len}");
            world.transfer(Letter::plain(0, 1, len + 1));
        }
    }
}

#[test]
fn sends_that_completed_before_a_removal_arrive_and_the_peer_sees_a_close() {
    for (qp_type, seed) in QP_TYPES.into_iter().flat_map(|it| (0..6).map(move |seed| (it, seed))) {
        let (setup, mut world) = (Setup::over(qp_type), World::empty(seed));
        let nodes: Vec<_> =
            (0..2 + seed % 2 * 2).map(|_| world.fabric.add_node(NodeConfig::default())).collect();
        nodes.chunks(nodes.len() / 2).for_each(|it| world.add_with_ports(it, &setup).unwrap());
        world.transfer(Letter::plain(0, 1, 0));
        let lossy = Faults { loss: 0.1, ..Faults::default() };
        world.fabric.set_path_faults(nodes[0], nodes[nodes.len() / 2], Some(lossy));
        let unmatched = world.send(Letter { id: 99, ..Letter::plain(0, 1, MIB) });
        let letters: Vec<_> = (1..30).map(|id| Letter { id, ..Letter::plain(0, 1, 500) }).collect();
        let receives: Vec<_> = letters.iter().map(|&it| world.recv(it)).collect();
        let never = world.recv(Letter { id: 98, ..Letter::plain(0, 1, 8) });
        let sends: Vec<_> = letters.iter().map(|&it| world.send(it)).collect();
        sends.into_iter().for_each(|send| assert_eq!(world.wait(send).outcome, Outcome::Done));

        let (peer, remover) = (world.peer(0, 1).unwrap(), world.peer(1, 0).unwrap());
        world.ranks[0].engine.remove_peer(peer).unwrap();
        letters.into_iter().zip(receives).for_each(|(it, recv)| world.check_received(it, recv));
        assert_eq!(world.wait(unmatched).outcome, Outcome::PeerLost);
        assert_eq!(world.wait(never).outcome, Outcome::PeerLost);
        let (lost, error) = world.ranks[1].engine.take_lost_peer().unwrap();
        assert!(lost == remover && error.to_string().contains("closed"), "{qp_type}: {error}");
    }
}
