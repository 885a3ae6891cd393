//! Endpoints that have both shared memory and a simulated adapter.

use std::ops::ControlFlow;
use std::time::Duration;

use tagwire_rendezvous::registration::{Cache, ManualWatcher};
use tagwire_transports::MAX_ADDRESS;
use tagwire_transports::rdma::device::sim::{Fabric, NodeConfig};
use tagwire_transports::rdma::port::Pools;

use super::devices::Devices;
use super::opening::open_shm;
use super::*;
use crate::Settings;

#[derive(Default)]
struct Introductions(u32);

impl Sink for Introductions {
    fn introduce(&mut self, _: &[u8]) -> Option<PeerId> {
        self.0 += 1;
        Some(PeerId(0))
    }

    fn frame(&mut self, _: PeerId, _: Header, _: &[u8]) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    fn fetched(&mut self, _: u32, _: bool) {}

    fn lost(&mut self, _: PeerId, _: Fault) {}
}

fn open(fabric: &Fabric, id: u64, transports: &str) -> (Routes, Box<[u8]>) {
    // Tests run side by side, and no two endpoints of a host may have one identity.
    let id = fastrand::u64(..) << 8 | id;
    let settings = Settings::default().set("transports", transports).unwrap();
    let settings = settings.set("devices", "lo").unwrap();
    let device = Box::new(fabric.open(fabric.add_node(NodeConfig::default())));
    let pins = Box::new(Cache::with_watcher(0, ManualWatcher::new().0));
    let host = Simulated { id, device, pins, pools: Pools::SMALL, pause: Box::new(|| ()) };
    let (shm, devices) = (open_shm(&settings, id).unwrap(), Devices::find(&settings));
    let routes = Routes::around(&settings, id, shm, Some(&devices), vec![host]).unwrap();
    let address = routes.address().into();
    (routes, address)
}

/// Connects by one network, whether or not it is the best.
fn greet(from: &mut Routes, nth: u32, to: &[u8]) {
    let part = Address::parse(to).unwrap().part(from.networks.get(nth).unwrap().kind.part);
    from.networks.get_mut(nth).unwrap().connect(PeerId(0), part.unwrap());
}

fn greet_over_rdma(fabric: &Fabric, from: &mut Routes, to: &[u8]) {
    greet(from, 0, to);
    fabric.advance(Duration::from_millis(1));
}

fn polls_until_introduced(routes: &mut Routes) -> Option<u32> {
    let mut sink = Introductions::default();
    (1..=1000).find(|_| routes.poll(&mut sink) && sink.0 > 0)
}

#[test]
fn shared_memory_comes_first_and_the_whole_address_fits() {
    let fabric = Fabric::new(1);
    let [(mut a, _), (mut b, address)] = [1, 2].map(|id| open(&fabric, id, "all"));
    assert!(address.len() <= MAX_ADDRESS && Address::parse(&address).unwrap().origin().is_some());
    let link = a.connect(PeerId(0), &address).id;
    assert!(a.send(link, Header::default(), &[]) && polls_until_introduced(&mut b).is_some());
    fabric.advance(Duration::from_millis(1));
    assert_eq!(fabric.counters().ud.sent, 0);
}

#[test]
fn a_neighbour_that_comes_over_rdma_is_refused() {
    let fabric = Fabric::new(1);
    let [(mut a, _), (mut b, address)] = [1, 2].map(|id| open(&fabric, id, "all"));
    greet_over_rdma(&fabric, &mut a, &address);
    assert_eq!(polls_until_introduced(&mut b), None);
    assert_eq!(b.rdma().unwrap().total_stats().foreign, 1);
}

#[test]
fn a_newcomer_that_comes_over_shared_memory_without_having_it_is_refused() {
    let fabric = Fabric::new(1);
    let [(mut a, _), (mut b, address)] = [1, 2].map(|id| open(&fabric, id, "all"));
    a.set_introduction(&open(&fabric, 3, "rc").1);
    let link = a.connect(PeerId(0), &address).id;
    assert!(a.send(link, Header::default(), &[]));
    assert_eq!(polls_until_introduced(&mut b), None);
}

#[test]
fn udp_is_chosen_last_and_a_peer_with_a_better_way_is_refused_on_it() {
    let fabric = Fabric::new(1);
    for (id, transports, best) in [(1, "all", "shm"), (2, "ud,udp", "ud"), (3, "rc,udp", "udp")] {
        let (mut near, address) = open(&fabric, 10 + id, "^rc");
        let (mut other, theirs) = open(&fabric, id, transports);
        assert_eq!(near.route(&Address::parse(&theirs).unwrap()).unwrap().name(), best);
        greet(&mut other, 1, &address);
        let mut sink = Introductions::default();
        // Nothing has told it to expect a peer there, so this takes the slowest pace.
        assert!((0..1 << 30).any(|_| near.poll(&mut sink)));
        let refused = near.udp().unwrap().stats().foreign;
        assert_eq!((sink.0, refused), if best == "udp" { (1, 0) } else { (0, 1) });
    }
}

#[test]
fn the_adapter_is_polled_as_often_as_its_peers_call_for() {
    for pace in [Pace::Unused, Pace::Expected, Pace::Used] {
        let fabric = Fabric::new(1);
        let (mut near, address) = open(&fabric, 1, "all");
        let [(mut newcomer, _), (_far, far)] = [2, 3].map(|id| open(&fabric, id, "rc"));
        match pace {
            Pace::Unused => {}
            Pace::Expected => near.admit(&Address::parse(&far).unwrap()).unwrap(),
            Pace::Used => _ = near.connect(PeerId(1), &far),
        }
        near.poll(&mut Introductions::default());
        greet_over_rdma(&fabric, &mut newcomer, &address);
        assert_eq!(polls_until_introduced(&mut near), Some(pace as u32));
    }
}
