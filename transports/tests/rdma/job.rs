//! Ranks on a simulated fabric that check every frame they get. Dropping a job checks for leaks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use tagwire_rendezvous::registration::{Cache, ManualWatcher};
use tagwire_transports::rdma::device::sim::{
    Fabric, Faults, NodeConfig, NodeId, RankConfig, RankId,
};
use tagwire_transports::rdma::device::{PortAddress, QpNum};
use tagwire_transports::rdma::port::{
    Config, ConnectionStats, Counts, OpenError, PeerStats, Port, QpType, QpTypes,
};
use tagwire_transports::{Fault, Header, Lane, LinkId, PeerId, Silence, Sink, Transport};

pub const TIMEOUT: Duration = Duration::from_secs(8);
pub const MIB: usize = 1 << 20;

pub fn bad_network(loss: f64) -> Faults {
    Faults { loss, duplication: 0.03, reordering: 0.05, ..Faults::default() }
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[derive(Clone)]
pub struct Setup {
    pub config: Config,
    pub rank: RankConfig,
    pub pin_budget: usize,
}

impl Setup {
    pub fn only(qp_types: impl Into<QpTypes>) -> Self {
        let qp_types = qp_types.into();
        let config = Config { qp_types, peer_timeout: TIMEOUT, ..Config::new(0, 77) };
        Self { config, rank: RankConfig::default(), pin_budget: 64 * MIB }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

/// What a rank's sink has seen. A peer's number is its rank's.
#[derive(Default)]
pub struct Log {
    pub received: BTreeMap<usize, u32>,
    pub introduced: Vec<usize>,
    pub fetched: BTreeMap<u32, bool>,
    pub lost: BTreeMap<usize, Fault>,
    /// The first that was reported of each peer.
    pub silences: BTreeMap<usize, Silence>,
    /// The peers that it knows to have ended, and those that it would if they were strangers.
    pub ended: Vec<usize>,
    pub refusing: Vec<usize>,
    /// For tests that send nonsense on purpose.
    pub unchecked: bool,
}

impl Sink for Log {
    fn introduce(&mut self, address: &[u8]) -> Option<PeerId> {
        let rank = u32::from_le_bytes(address.try_into().ok()?);
        self.introduced.push(rank as usize);
        Some(PeerId(rank))
    }

    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        let count = self.received.entry(from.0 as usize).or_default();
        if !self.unchecked {
            assert!(!self.lost.contains_key(&(from.0 as usize)), "a frame after the loss");
            assert_eq!(header, Header { kind: 1, word: *count, bits: payload.len() as u64 });
            assert!(payload == pattern((*count).into(), payload.len()));
        }
        *count += 1;
        ControlFlow::Continue(())
    }

    fn fetched(&mut self, token: u32, complete: bool) {
        assert_eq!(self.fetched.insert(token, complete), None);
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        assert!(self.lost.insert(peer.0 as usize, fault).is_none() || self.unchecked);
    }

    fn silent(&mut self, peer: PeerId, silence: Silence) -> bool {
        self.silences.entry(peer.0 as usize).or_insert(silence).is_owed
    }

    fn has_ended(&mut self, peer: PeerId, stranger: bool) -> bool {
        let peer = peer.0 as usize;
        self.ended.contains(&peer) || (stranger && self.refusing.contains(&peer))
    }
}

pub struct Rank {
    pub rdma: Port,
    pub id: RankId,
    node: NodeId,
    pub log: Log,
    pub polls: bool,
    links: BTreeMap<usize, LinkId>,
    sent: BTreeMap<usize, u32>,
    /// Frames that `step` sends as room allows.
    queued: BTreeMap<usize, u32>,
}

pub struct Job {
    pub fabric: Fabric,
    pub ranks: Vec<Rank>,
    /// The sizes that queued frames take in turn.
    pub sizes: Vec<usize>,
    idle_steps: u32,
}

impl Job {
    pub fn empty(seed: u64) -> Self {
        let sizes = vec![8, 0, 9000, 200, 229, 3000, 1, 228];
        Self { fabric: Fabric::new(seed), ranks: Vec::new(), sizes, idle_steps: 0 }
    }

    /// A node for each entry of `layout`, with that many ranks.
    pub fn new(seed: u64, layout: &[usize], setup: &Setup) -> Self {
        let mut job = Self::empty(seed);
        for &ranks in layout {
            let node = job.fabric.add_node(NodeConfig::default());
            (0..ranks).for_each(|_| job.add(node, setup).unwrap());
        }
        job
    }

    pub fn pair(qp_type: QpType) -> Self {
        Self::new(1, &[1, 1], &Setup::only(qp_type))
    }

    pub fn add(&mut self, node: NodeId, setup: &Setup) -> Result<(), OpenError> {
        let (device, number) = (self.fabric.open(node), self.ranks.len() as u32);
        let id = device.rank();
        self.fabric.configure(id, setup.rank);
        let pins = Cache::with_watcher(setup.pin_budget, ManualWatcher::new().0);
        let identity = fastrand::Rng::with_seed(number.into()).u64(..);
        let config = Config { id: identity, ..setup.config.clone() };
        let mut rdma = Port::open(Box::new(device), Box::new(pins), config)?;
        rdma.set_introduction(&number.to_le_bytes());
        let fabric = self.fabric.clone();
        rdma.set_pause(move || _ = fabric.step());
        let (log, links, sent, queued) = Default::default();
        self.ranks.push(Rank { rdma, id, node, log, polls: true, links, sent, queued });
        Ok(())
    }

    pub fn link(&mut self, from: usize, to: usize) -> LinkId {
        let address = self.ranks[to].rdma.address().to_vec();
        let Rank { rdma, links, .. } = &mut self.ranks[from];
        *links.entry(to).or_insert_with(|| rdma.connect(PeerId(to as u32), &address).id)
    }

    pub fn try_send(&mut self, from: usize, to: usize, lane: Lane, want: usize) -> bool {
        let link = self.link(from, to);
        let Rank { rdma, sent, .. } = &mut self.ranks[from];
        let count = sent.entry(to).or_default();
        rdma.send_with(link, lane, want, |room| {
            room.copy_from_slice(&pattern((*count).into(), room.len()));
            *count += 1;
            (Header { kind: 1, word: *count - 1, bits: room.len() as u64 }, room.len())
        })
    }

    pub fn queue(&mut self, from: usize, to: usize, frames: u32) {
        *self.ranks[from].queued.entry(to).or_default() += frames;
    }

    pub fn sent(&self, from: usize, to: usize) -> u32 {
        self.ranks[from].sent.get(&to).copied().unwrap_or(0)
    }

    pub fn received(&self, at: usize, from: usize) -> u32 {
        self.ranks[at].log.received.get(&from).copied().unwrap_or(0)
    }

    pub fn node(&self, rank: usize) -> NodeId {
        self.ranks[rank].node
    }

    /// The number of a rank's main UD queue pair, from its address.
    pub fn ud_qp(&self, rank: usize) -> QpNum {
        let address = &self.ranks[rank].rdma.address()[4 + PortAddress::WIRE_LEN..];
        QpNum(u32::from_le_bytes(*address.first_chunk().unwrap()))
    }

    pub fn counts(&self, rank: usize) -> Counts {
        self.ranks[rank].rdma.total_stats()
    }

    pub fn cache(&self, rank: usize) -> ConnectionStats {
        self.ranks[rank].rdma.connection_stats()
    }

    pub fn peer(&self, at: usize, peer: usize) -> PeerStats {
        self.ranks[at].rdma.peer_stats().find(|stats| stats.peer.0 as usize == peer).unwrap()
    }

    fn send_queued(&mut self, from: usize) -> bool {
        let mut any = false;
        for (to, mut left) in self.ranks[from].queued.clone() {
            let size = |job: &Self| job.sizes[job.sent(from, to) as usize % job.sizes.len()];
            while left > 0 && self.try_send(from, to, Lane::Data, size(self)) {
                (left, any) = (left - 1, true);
            }
            self.ranks[from].queued.insert(to, left);
        }
        any
    }

    /// Polls each rank once, and lets time pass: more of it, the longer nothing has happened.
    pub fn step(&mut self) {
        let mut worked = false;
        for number in 0..self.ranks.len() {
            let Rank { rdma, log, polls: true, .. } = &mut self.ranks[number] else { continue };
            worked |= rdma.poll(log);
            worked |= self.send_queued(number);
        }
        self.idle_steps = if worked { 0 } else { (self.idle_steps + 1).min(50) };
        self.fabric.advance(Duration::from_nanos(500 << (self.idle_steps / 4)));
    }

    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.fabric.now() + 3 * TIMEOUT;
        while !done(self) {
            assert!(self.fabric.now() < deadline, "stalled: {}", self.describe());
            self.step();
        }
    }

    fn describe(&self) -> String {
        let line = |rank: &Rank| {
            let Log { received, lost, .. } = &rank.log;
            format!("\n{:?} queued, {:?} sent, {received:?} got, {lost:?}", rank.queued, rank.sent)
        };
        format!("{:?}{}", self.fabric.violations(), self.ranks.iter().map(line).collect::<String>())
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.fabric.now() + time;
        self.run_until(|job| job.fabric.now() >= end);
    }

    /// Runs until every frame queued between ranks that poll has arrived.
    #[track_caller]
    pub fn drain(&mut self) {
        self.run_until(|job| {
            job.ranks.iter().enumerate().filter(|(_, rank)| rank.polls).all(|(from, rank)| {
                rank.queued
                    .iter()
                    .filter(|(to, _)| job.ranks[**to].polls)
                    .all(|(&to, &left)| left == 0 && job.received(to, from) == job.sent(from, to))
            })
        });
    }

    #[track_caller]
    pub fn exchange(&mut self, from: usize, to: usize, frames: u32) {
        self.queue(from, to, frames);
        self.drain();
    }

    pub fn queue_all_to_all(&mut self, frames: u32) {
        for from in 0..self.ranks.len() {
            for to in (0..self.ranks.len()).filter(|&to| to != from) {
                self.queue(from, to, frames);
            }
        }
    }

    pub fn kill(&mut self, rank: usize) {
        self.fabric.kill(self.ranks[rank].id);
        self.ranks[rank].polls = false;
    }

    pub fn shut_down(&mut self, rank: usize) {
        self.ranks[rank].rdma.shut_down();
        self.ranks[rank].polls = false;
    }

    #[track_caller]
    pub fn close(&mut self, rank: usize) {
        self.run_until(|job| job.ranks[rank].rdma.finish());
        self.shut_down(rank);
    }

    #[track_caller]
    pub fn await_loss(&mut self, at: usize, of: usize) -> Fault {
        self.run_until(|job| job.ranks[at].log.lost.contains_key(&of));
        self.ranks[at].log.lost[&of].clone()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // The test's buffers may be gone, so nothing more may move.
        self.ranks.iter_mut().for_each(|rank| rank.rdma.set_pause(|| ()));
        self.ranks.iter_mut().for_each(|rank| rank.rdma.shut_down());
        if !std::thread::panicking() {
            assert_eq!(self.fabric.violations(), []);
            for rank in &self.ranks {
                let usage = self.fabric.usage(rank.id);
                let held = [usage.qps, usage.mrs, usage.cqs, usage.srqs, usage.ahs];
                assert_eq!(held.map(|gauge| gauge.live), [0; 5]);
            }
        }
    }
}
