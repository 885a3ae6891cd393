//! What the RDMA transport allocates: nothing for a small message, and little for a peer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Duration;

use tagwire_rendezvous::registration::{Cache, ManualWatcher};
use tagwire_transports::rdma::device::sim::{Fabric, NodeConfig, NodeId, RankId};
use tagwire_transports::rdma::port::{Config, Pools, Port, QpType, QpTypes};
use tagwire_transports::{Fault, Header, PeerId, Sink, Transport};

thread_local! {
    /// This thread's calls to allocate, and the bytes that it holds.
    static HEAP: Cell<(u64, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (calls, bytes) = HEAP.get();
        HEAP.set((calls + 1, bytes + layout.size() as isize));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (calls, bytes) = HEAP.get();
        HEAP.set((calls, bytes - layout.size() as isize));
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Frames(u32);

impl Sink for Frames {
    fn introduce(&mut self, _: &[u8]) -> Option<PeerId> {
        Some(PeerId(0))
    }

    fn frame(&mut self, _: PeerId, _: Header, _: &[u8]) -> ControlFlow<()> {
        self.0 += 1;
        ControlFlow::Continue(())
    }

    fn fetched(&mut self, _: u32, _: bool) {
        panic!("nothing was being fetched");
    }

    fn lost(&mut self, _: PeerId, fault: Fault) {
        panic!("{fault}");
    }
}

fn open(fabric: &Fabric, node: NodeId, id: u64, qp_types: QpTypes, pools: Pools) -> Port {
    let config = Config { qp_types, pools, ..Config::new(id, 1) };
    let pins = Cache::with_watcher(0, ManualWatcher::new().0);
    Port::open(Box::new(fabric.open(node)), Box::new(pins), config).unwrap()
}

#[test]
fn small_messages_allocate_nothing_once_under_way() {
    for qp_type in QpType::ALL.map(QpTypes::from).into_iter().chain([QpTypes::ALL]) {
        let fabric = Fabric::new(1);
        let node = fabric.add_node(NodeConfig::default());
        let mut ends = [1, 2].map(|id| open(&fabric, node, id, qp_type, Pools::default()));
        let addresses = ends.each_ref().map(|end| end.address().to_vec());
        let links = [0, 1].map(|side| ends[side].connect(PeerId(0), &addresses[1 - side]).id);
        let mut run = || {
            let (mut frames, mut calls) = (Frames(0), 0);
            for _ in 0..5000 {
                let before = HEAP.get().0;
                for (end, link) in ends.iter_mut().zip(links) {
                    end.poll(&mut frames);
                    end.send(link, Header::default(), &[7; 8]);
                }
                calls += HEAP.get().0 - before;
                fabric.advance(Duration::from_micros(1));
            }
            (frames.0, calls)
        };
        run();
        assert_eq!(run(), (10_000, 0), "{qp_type}");
    }
}

/// What dropping an endpoint frees once it has exchanged frames with this many peers, all at once.
fn heap_with(peers: u32, per_node: u32) -> isize {
    let fabric = Fabric::new(1);
    let mut node = fabric.add_node(NodeConfig::default());
    let mut hub = open(&fabric, node, 0, QpTypes::ALL, Pools::SMALL);
    let mut ends: Vec<_> = (1..=peers)
        .map(|number| {
            if number % per_node == 0 {
                node = fabric.add_node(NodeConfig::default());
            }
            let mut peer = open(&fabric, node, number.into(), QpType::Ud.into(), Pools::SMALL);
            let links = [
                hub.connect(PeerId(number), peer.address()).id,
                peer.connect(PeerId(0), hub.address()).id,
            ];
            (peer, links, [false; 2])
        })
        .collect();
    let (mut frames, mut quiet) = (Frames(0), 0);
    for _ in 0..10_000 {
        let mut worked = false;
        for (peer, links, sent) in &mut ends {
            for (side, end) in [&mut hub, peer].into_iter().enumerate() {
                worked |= end.poll(&mut frames);
                sent[side] = sent[side] || end.send(links[side], Header::default(), &[7; 8]);
            }
            fabric.advance(Duration::from_micros(2));
        }
        quiet = if worked || frames.0 < 2 * peers { 0 } else { quiet + 1 };
        if quiet == 4 {
            break;
        }
        fabric.advance(Duration::from_millis(10));
    }
    assert_eq!((frames.0, quiet), (2 * peers, 4));
    // This frees the simulator's own memory for it, which has an address handle for each node.
    fabric.kill(RankId(0));
    let before = HEAP.get().1;
    hub.abort();
    before - HEAP.get().1
}

#[test]
fn a_ud_peer_with_nothing_in_flight_costs_at_most_256_bytes() {
    for per_node in [1, 64] {
        let fixed = heap_with(100, per_node);
        // Each of these is just past a size at which some table doubles.
        for peers in [897, 1025] {
            let each = (heap_with(peers, per_node) - fixed) / (peers as isize - 100);
            println!("{each} bytes for each of {peers} peers, {per_node} to a node");
            assert!((128..=256).contains(&each));
        }
    }
}
