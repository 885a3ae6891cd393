//! Engines on one fabric, with buffers that outlive them. Dropping a world closes every engine,
//! and checks that none misused its device or left anything on it.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::time::Duration;

use tagwire::raw::rdma::device::sim::{Fabric, NodeConfig, NodeId};
use tagwire::raw::rdma::port::Pools;
use tagwire::raw::registration::{Cache, ManualWatcher};
use tagwire::raw::*;
use tagwire::{Result, Settings};

use crate::rank::Rank;
pub use crate::rank::Rest;

pub const QP_TYPES: [&str; 3] = ["rc", "xrc", "ud"];
pub const HYBRID: &str = "rc,xrc,ud";
pub const MIB: usize = 1 << 20;

#[derive(Clone)]
pub struct Setup {
    pub settings: Settings,
    pub pools: Pools,
    pub pin_budget: usize,
}

impl Setup {
    pub fn over(transports: &str) -> Self {
        let settings = Settings::default();
        Self { settings, pools: Pools::default(), pin_budget: 64 * MIB }
            .set("transports", transports)
    }

    pub fn set(self, name: &str, value: &str) -> Self {
        Self { settings: self.settings.set(name, value).unwrap(), ..self }
    }
}

/// A send or a receive. Its number is its token, and the index of its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op(pub u64);

/// A message, and the way in which it is sent and received.
#[derive(Clone, Copy, Debug, Default)]
pub struct Letter {
    pub from: usize,
    pub to: usize,
    /// Its match bits, its word and the seed of its contents.
    pub id: u32,
    pub len: usize,
    pub room: usize,
    pub synchronous: bool,
    pub packed: bool,
    pub unpacked: bool,
    pub any_tag: bool,
}

impl Letter {
    pub fn plain(from: usize, to: usize, len: usize) -> Self {
        Self { from, to, len, room: len, ..Self::default() }
    }

    pub fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        fastrand::Rng::with_seed(self.id.into()).fill(&mut bytes);
        bytes
    }
}

unsafe extern "C" fn pack(start: *mut c_void, offset: usize, out: *mut u8, len: usize) -> c_int {
    // SAFETY: the context is the start of the message's buffer.
    unsafe { out.copy_from(start.cast::<u8>().add(offset), len) };
    0
}

unsafe extern "C" fn unpack(start: *mut c_void, at: usize, data: *const u8, len: usize) -> c_int {
    // SAFETY: the context is the start of the receive's buffer.
    unsafe { start.cast::<u8>().add(at).copy_from(data, len) };
    0
}

pub struct World {
    pub rest: Rest,
    pub fabric: Fabric,
    pub ranks: Vec<Rank>,
    /// A step takes up to two to this power of microseconds.
    pub longest_step: u32,
    buffers: Vec<Vec<u8>>,
    ended: HashMap<Op, Completion>,
    idle_steps: u32,
}

impl World {
    pub fn empty(seed: u64) -> Self {
        let (ranks, buffers, ended) = Default::default();
        Self {
            rest: Rest::Never,
            fabric: Fabric::new(seed),
            ranks,
            longest_step: 12,
            buffers,
            ended,
            idle_steps: 0,
        }
    }

    /// A node for each entry of `layout`, with that many ranks.
    pub fn new(seed: u64, layout: &[usize], setup: &Setup) -> Self {
        let mut world = Self::empty(seed);
        for &ranks in layout {
            let node = world.fabric.add_node(NodeConfig::default());
            (0..ranks).for_each(|_| world.add(node, setup).unwrap());
        }
        world
    }

    pub fn add(&mut self, node: NodeId, setup: &Setup) -> Result<()> {
        self.add_with_ports(&[node], setup)
    }

    pub fn add_with_ports(&mut self, nodes: &[NodeId], setup: &Setup) -> Result<()> {
        let port = |&node: &NodeId| {
            let (device, fabric) = (self.fabric.open(node), self.fabric.clone());
            let id = device.rank();
            let host = Simulated {
                id: 0x100 + u64::from(id.0),
                device: Box::new(device),
                pins: Box::new(Cache::with_watcher(setup.pin_budget, ManualWatcher::new().0)),
                pools: setup.pools,
                pause: Box::new(move || _ = fabric.step()),
            };
            (id, host)
        };
        let (ids, ports): (_, Vec<_>) = nodes.iter().map(port).unzip();
        let engine = Engine::open_simulated(&setup.settings, ports)?;
        self.ranks.push(Rank::new(engine, ids));
        Ok(())
    }

    /// Rank `other`, as rank `at` knows it.
    pub fn peer(&mut self, at: usize, other: usize) -> Result<PeerId> {
        let address = self.ranks[other].engine.address().to_vec();
        self.ranks[at].engine.add_peer(&address)
    }

    fn keep(&mut self, mut buffer: Vec<u8>) -> (Op, *mut u8) {
        let kept = (Op(self.buffers.len() as u64), buffer.as_mut_ptr());
        self.buffers.push(buffer);
        kept
    }

    pub fn send(&mut self, letter: Letter) -> Op {
        let (op, data) = self.keep(letter.contents());
        self.send_from(letter, op, data)
    }

    /// Sends a letter from the start of an earlier send's buffer, which is at least as long.
    pub fn send_again(&mut self, letter: Letter, earlier: Op) -> Op {
        let buffer = &mut self.buffers[earlier.0 as usize][..letter.len];
        buffer.copy_from_slice(&letter.contents());
        let (data, op) = (buffer.as_mut_ptr(), self.keep(Vec::new()).0);
        self.send_from(letter, op, data)
    }

    fn send_from(&mut self, letter: Letter, op: Op, data: *mut u8) -> Op {
        let Letter { from, id, len, synchronous, .. } = letter;
        let peer = self.peer(from, letter.to).unwrap();
        // SAFETY: the buffer outlives the engine, and does not change before the send has ended.
        let source = unsafe { Source::new(data, len, letter.packed.then_some(pack)) };
        let send = Send {
            source,
            bits: id.into(),
            token: op.0,
            peer,
            word: id,
            synchronous,
            awaited: false,
        };
        self.ended.extend(self.ranks[from].engine.start_send(send).unwrap().map(|end| (op, end)));
        op
    }

    pub fn recv(&mut self, letter: Letter) -> Op {
        let peer = self.peer(letter.to, letter.from).unwrap();
        // The last byte is beyond the room, and has to stay as it is.
        let (op, data) = self.keep(vec![0xee; letter.room + 1]);
        // SAFETY: the buffer outlives the engine, and is read only once the receive has ended.
        let target = unsafe { Target::new(data, letter.room, letter.unpacked.then_some(unpack)) };
        let ignore = if letter.any_tag { u32::MAX.into() } else { 0 };
        let pattern = Pattern { source: Some(peer.0), bits: letter.id.into(), ignore };
        self.ranks[letter.to].engine.recv(pattern, Receive { target, token: op.0 }).unwrap();
        op
    }

    /// Polls each rank once, and lets time pass: more of it, the longer nothing has happened.
    pub fn step(&mut self) {
        let mut worked = false;
        for rank in &mut self.ranks {
            worked |= rank.step(&self.fabric, self.rest);
            while let Some(end) = rank.engine.pop_completion() {
                assert!(self.ended.insert(Op(end.token), end).is_none(), "it ended twice");
            }
        }
        self.idle_steps = if worked { 0 } else { self.idle_steps + 1 };
        self.fabric
            .advance(Duration::from_micros(1 << (self.idle_steps / 8).min(self.longest_step)));
    }

    pub fn idle(&mut self, time: Duration) {
        let end = self.fabric.now() + time;
        self.idle_steps = 0;
        self.until(|world| world.fabric.now() >= end);
        self.idle_steps = 0;
    }

    #[track_caller]
    pub fn until(&mut self, done: impl Fn(&Self) -> bool) {
        for _ in 0..1_000_000 {
            if done(self) {
                return;
            }
            self.step();
        }
        panic!("stalled at {:?}", self.fabric.now());
    }

    pub fn has_ended(&self, op: Op) -> bool {
        self.ended.contains_key(&op)
    }

    #[track_caller]
    pub fn wait(&mut self, op: Op) -> Completion {
        self.until(|world| world.has_ended(op));
        self.ended[&op]
    }

    /// Waits for both ends of a letter, and checks all that the receiver got.
    #[track_caller]
    pub fn check(&mut self, letter: Letter, send: Op, recv: Op) {
        assert_eq!(self.wait(send).outcome, Outcome::Done, "{letter:?}");
        self.check_received(letter, recv);
    }

    #[track_caller]
    pub fn check_received(&mut self, letter: Letter, recv: Op) {
        let got = self.wait(recv);
        let outcome = if letter.len > letter.room { Outcome::Truncated } else { Outcome::Done };
        assert_eq!(
            (got.outcome, got.len, got.bits, got.word),
            (outcome, letter.len, letter.id.into(), letter.id),
            "{letter:?}"
        );
        let mut expected = letter.contents();
        expected.truncate(letter.room);
        expected.resize(letter.room + 1, 0xee);
        assert!(self.buffers[recv.0 as usize] == expected, "wrong bytes in {letter:?}");
    }

    #[track_caller]
    pub fn transfer(&mut self, letter: Letter) {
        let (send, recv) = (self.send(letter), self.recv(letter));
        self.check(letter, send, recv);
    }

    /// Moves a message between the caller's buffers, from rank 0 to rank 1.
    pub fn transfer_between(&mut self, from: &[u8], into: &mut [u8]) {
        let (peer, ops) = (self.peer(0, 1).unwrap(), [(); 2].map(|()| self.keep(Vec::new()).0));
        // SAFETY: both requests end within this call.
        let (source, target) = unsafe {
            (
                Source::new(from.as_ptr(), from.len(), None),
                Target::new(into.as_mut_ptr(), into.len(), None),
            )
        };
        let send = Send {
            source,
            bits: 0,
            token: ops[0].0,
            peer,
            word: 0,
            synchronous: true,
            awaited: false,
        };
        assert!(self.ranks[0].engine.start_send(send).unwrap().is_none());
        let pattern = Pattern { source: None, bits: 0, ignore: 0 };
        self.ranks[1].engine.recv(pattern, Receive { target, token: ops[1].0 }).unwrap();
        assert_eq!(ops.map(|op| self.wait(op).outcome), [Outcome::Done; 2]);
    }

    /// The value of a field in the first line of a rank's report that has it.
    #[track_caller]
    pub fn reported(&self, rank: usize, field: &str) -> u64 {
        let report = self.ranks[rank].engine.report();
        let value =
            report.split_whitespace().find_map(|it| it.strip_prefix(field)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("no {field} in {report}")).parse().unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.ranks.iter_mut().for_each(Rank::close);
        self.until(|world| world.ranks.iter().all(|rank| !rank.engine.is_open()));
        assert_eq!(self.fabric.violations(), []);
        for &port in self.ranks.iter().flat_map(|rank| &rank.ports) {
            let held = self.fabric.usage(port);
            let gauges = [held.qps, held.mrs, held.pinned_bytes, held.cqs, held.srqs, held.ahs];
            assert_eq!(gauges.map(|gauge| gauge.live), [0; 6], "{held:?}");
        }
    }
}
