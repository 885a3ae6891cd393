//! What the RDMA transport allocates: nothing for a small message, and little for a peer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Duration;

use tagwire_rendezvous::registration::{Cache, ManualWatcher};
use tagwire_transports::device::sim::{Fabric, NodeConfig, NodeId};
use tagwire_transports::rdma::{Carrier, Config, Pools, Rdma};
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

fn open(fabric: &Fabric, node: NodeId, id: u64, carrier: Carrier, pools: Pools) -> Rdma {
    let config = Config { carriers: carrier.into(), pools, ..Config::new(id, 1) };
    let pins = Cache::with_watcher(0, ManualWatcher::new().0);
    Rdma::open(Box::new(fabric.open(node)), Box::new(pins), config).unwrap()
}

#[test]
fn small_messages_allocate_nothing_once_under_way() {
    for carrier in Carrier::ALL {
        let fabric = Fabric::new(1);
        let node = fabric.add_node(NodeConfig::default());
        let mut ends = [1, 2].map(|id| open(&fabric, node, id, carrier, Pools::default()));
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
        assert_eq!(run(), (10_000, 0), "{carrier}");
    }
}

/// What dropping an endpoint frees once it has sent to this many peers.
fn heap_with(peers: u32) -> isize {
    let fabric = Fabric::new(1);
    let node = fabric.add_node(NodeConfig::default());
    let mut hub = open(&fabric, node, 0, Carrier::Ud, Pools::SMALL);
    let mut frames = Frames(0);
    for number in 1..=peers {
        let mut peer = open(&fabric, node, number.into(), Carrier::Ud, Pools::SMALL);
        let link = hub.connect(PeerId(number), peer.address()).id;
        assert!(hub.send(link, Header::default(), &[7; 8]));
        for _ in 0..4 {
            fabric.advance(Duration::from_micros(30));
            peer.poll(&mut frames);
            hub.poll(&mut frames);
        }
    }
    assert_eq!(frames.0, peers);
    let before = HEAP.get().1;
    // The simulator's own memory is freed as well, but is the same for any number of peers.
    drop(hub);
    before - HEAP.get().1
}

#[test]
fn an_active_ud_peer_costs_at_most_512_bytes() {
    let fixed = heap_with(20);
    // Each of these is just past a size at which some table doubles.
    for peers in [449, 513, 897, 1025] {
        let each = (heap_with(peers) - fixed) / (peers as isize - 20);
        assert!((256..=512).contains(&each), "{each} bytes for each of {peers} peers");
    }
}
