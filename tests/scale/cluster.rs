//! Simulated endpoints, and the addresses that the ranks of a large real cluster would have.

use fastrand::Rng;
use tagwire::Settings;
use tagwire::raw::rdma::device::sim::{Fabric, NodeConfig};
use tagwire::raw::rdma::port::Pools;
use tagwire::raw::registration::{Cache, ManualWatcher};
use tagwire::raw::{Engine, Pattern, PeerId, Simulated};

/// An endpoint on a node of its own.
pub fn open(fabric: &Fabric, id: u64) -> Engine {
    let stepper = fabric.clone();
    let host = Simulated {
        id,
        device: Box::new(fabric.open(fabric.add_node(NodeConfig::default()))),
        pins: Box::new(Cache::with_watcher(0, ManualWatcher::new().0)),
        pools: Pools::SMALL,
        pause: Box::new(move || _ = stepper.step()),
    };
    Engine::open_simulated(&Settings::default().set("transports", "ud").unwrap(), [host]).unwrap()
}

/// How unlike each other the hosts are.
#[derive(Clone, Copy, Debug)]
pub struct Hosts {
    pub ranks_on_each: usize,
    /// How many bytes of an adapter's GID are its own.
    pub gid_bytes: usize,
    /// Whether each has its own PID and network namespace numbers.
    pub containers: bool,
}

impl Hosts {
    /// InfiniBand adapters of any makers, and a rank on each: the costliest of the usual jobs.
    pub const SPARSE: Self = Self { ranks_on_each: 1, gid_bytes: 8, containers: false };

    /// A rank's address with all four parts. Its RDMA part is that of `like`, a simulated
    /// endpoint; unless `keep_rdma`, with what differs between real ranks drawn at random.
    pub fn address(self, rank: usize, like: &[u8], keep_rdma: bool) -> Vec<u8> {
        let host = rank / self.ranks_on_each;
        let (mut of_host, mut of_rank) =
            (Rng::with_seed(!host as u64), Rng::with_seed(rank as u64));
        let (mut head, mut rdma) = (like[..20].to_vec(), like[22..like.len() - 2].to_vec());
        assert_eq!(rdma.len(), 48, "the layout has changed");
        if !keep_rdma {
            of_rank.fill(&mut head[4..12]);
            rdma[32..40].copy_from_slice(&head[4..12]);
            // The LID, the GID, the queue pair and the inode of the XRC domain.
            rdma[4..6].copy_from_slice(&of_host.u16(1..0xc000).to_le_bytes());
            of_host.fill(&mut rdma[24 - self.gid_bytes..24]);
            of_rank.fill(&mut rdma[24..27]);
            of_host.fill(&mut rdma[40..44]);
        }
        let mut namespace =
            || 0xf000_0000 + if self.containers { of_host.u32(..1 << 16) } else { 0 };
        let (namespaces, pid) = ([namespace(), namespace()], of_rank.u32(..1 << 22));
        let boot = [of_host.u32(..), of_host.u32(..)];
        let segment = [pid, of_rank.u32(3..200), of_rank.u32(..)];
        let shm = boot.into_iter().chain(namespaces).chain(segment).flat_map(u32::to_le_bytes);
        // Ranks that share a host may find the port of their choice taken.
        let is_taken = of_rank.usize(..256) < rank % self.ranks_on_each;
        let port = if is_taken { of_rank.u16(32768..61000) } else { 0xef00 + u16::from(head[4]) };
        let ip = 0x0a00_0000 + host as u32;
        let stack = [boot[0], boot[1], namespaces[1]].map(u32::to_le_bytes).concat();
        let places = [&[2, 16, 220, 5], &ip.to_be_bytes()[..], &[0, 8, 255, 255, 127, 0, 0, 1]];
        let udp = [&head[4..12], &stack, &port.to_le_bytes(), &places.concat()].concat();
        let origin = [&pid.to_le_bytes(), format!("node{host:07}").as_bytes()].concat();

        let mut bytes = head;
        for (kind, part) in [(1, shm.collect()), (2, rdma), (4, udp), (3, origin)] {
            bytes.extend([kind, part.len() as u8].into_iter().chain(part));
        }
        let sum = bytes.iter().fold(1u16, |sum, &it| sum.wrapping_mul(251).wrapping_add(it.into()));
        bytes.extend(sum.to_le_bytes());
        bytes
    }
}

/// Waits for a peer's messages, which makes every table by peer number reach that far.
pub fn await_peer(engine: &mut Engine, peer: PeerId) {
    engine.probe(Pattern { source: Some(peer.0), bits: 0, ignore: 0 }).unwrap();
}

/// An endpoint that knows so many peers and has a link to the last, with that peer.
pub fn knowing(peers: usize) -> [Engine; 2] {
    let fabric = Fabric::new(1);
    let [mut engine, mut partner] = [1, 2].map(|id| open(&fabric, id));
    for rank in 1..peers {
        engine.add_peer(&Hosts::SPARSE.address(rank, partner.address(), false)).unwrap();
    }
    let last = engine.add_peer(partner.address()).unwrap();
    assert_eq!(last.0 as usize, peers - 1);
    await_peer(&mut engine, last);
    settle(&fabric, [&mut engine, &mut partner]);
    [engine, partner]
}

/// Lets two endpoints finish what they have begun. Each acknowledgement may wait for 15 polls.
pub fn settle(fabric: &Fabric, mut engines: [&mut Engine; 2]) {
    for _ in 0..100 {
        for engine in &mut engines {
            engine.progress();
        }
        fabric.advance(std::time::Duration::from_micros(20));
    }
}
