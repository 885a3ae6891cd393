//! The conformance suite's rig for several ports, on the simulated fabric.

use std::time::Duration;

use tagwire_rendezvous::registration::{Cache, ManualWatcher};
use tagwire_transports::rdma::device::sim::{Fabric, NodeConfig, NodeId};
use tagwire_transports::rdma::rails::{PortParts, Rdma};
use tagwire_transports::{Header, Lane};

use crate::conformance::{Rig, World};
use crate::{PIN_BUDGET, RC, Simulated, UD, config};

/// The first endpoint has `FIRST` ports of its own, and all the others share `OTHERS`.
pub struct Railed<const QP_TYPE: usize, const FIRST: usize, const OTHERS: usize> {
    fabric: Fabric,
    hosts: [Vec<NodeId>; 2],
    opened: u64,
    idle_rounds: u32,
}

impl<const C: usize, const F: usize, const O: usize> Default for Railed<C, F, O> {
    fn default() -> Self {
        let fabric = Fabric::new(1);
        let hosts = [F, O]
            .map(|ports| (0..ports).map(|_| fabric.add_node(NodeConfig::default())).collect());
        Self { fabric, hosts, opened: 0, idle_rounds: 0 }
    }
}

impl<const C: usize, const F: usize, const O: usize> Rig for Railed<C, F, O> {
    type Transport = Rdma;

    fn open(&mut self, credits: u32) -> (Rdma, Vec<u8>) {
        let port = |&node: &NodeId| {
            let fabric = self.fabric.clone();
            PortParts {
                device: Box::new(fabric.open(node)),
                pins: Box::new(Cache::with_watcher(PIN_BUDGET, ManualWatcher::new().0)),
                pause: Some(Box::new(move || _ = fabric.step())),
            }
        };
        let ports = self.hosts[usize::from(self.opened > 0)].iter().map(port).collect();
        self.opened += 1;
        let rails = Rdma::open(ports, &config(C, self.opened, credits)).unwrap();
        let address = rails.address().to_vec();
        (rails, address)
    }

    fn step(&mut self, idle: bool) {
        self.idle_rounds = if idle { (self.idle_rounds + 1).min(40) } else { 0 };
        self.fabric.advance(Duration::from_micros(1 << (self.idle_rounds / 4)));
    }

    fn kill(&mut self, transport: Rdma) {
        transport.abort();
    }

    fn audit(&mut self) {
        assert_eq!(self.fabric.violations(), []);
    }
}

#[test]
fn one_port_sends_no_more_packets_than_that_port_alone() {
    fn packets<R: Rig>(fabric: fn(&R) -> &Fabric) -> [u64; 3] {
        let mut world = World::<R>::new(2, 8);
        (0..300)
            .for_each(|len| _ = world.send((0, 1), Lane::Data, Header::default(), &vec![7; len]));
        (0..1000).for_each(|_| world.round());
        let counters = fabric(&world.rig).counters();
        [counters.ud.sent, counters.rc.sent, counters.rc.received_bytes]
    }
    let alone = packets::<Simulated<{ RC | UD }>>(|rig| &rig.fabric);
    assert_eq!(packets::<Railed<{ RC | UD }, 1, 1>>(|rig| &rig.fabric), alone);
    assert_ne!(packets::<Railed<{ RC | UD }, 1, 2>>(|rig| &rig.fabric), alone);
}
