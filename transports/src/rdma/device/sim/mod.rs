//! A simulated fabric: many adapters in one process, on a virtual clock, replayable from a seed.
//!
//! Nothing moves until the test advances the clock. The model keeps to the contract of
//! [`Device`](super::Device) and gives no more, and records as a [`Violation`] each misuse that an
//! adapter would punish. A packet costs O(log n) in the packets under way; queues grow on use.
//!
//! It does not model switches or congestion: only the sending port limits bandwidth. A reliable
//! message lands whole at one instant, and its loss holds up those behind it.
//!
//! ```
//! use tagwire_transports::rdma::device::sim::{Fabric, Faults, NodeConfig};
//! use tagwire_transports::rdma::device::Device;
//! use std::time::Duration;
//!
//! let fabric = Fabric::new(7);
//! let node = fabric.add_node(NodeConfig::default());
//! let device: Box<dyn Device> = Box::new(fabric.open(node));
//! fabric.set_faults(Faults { loss: 0.01, ..Faults::default() });
//! fabric.advance(Duration::from_millis(3));
//! assert_eq!(device.now(), Duration::from_millis(3));
//! assert_eq!(fabric.violations(), []);
//! ```

mod config;
mod control;
mod datagram;
mod device;
mod groups;
mod memory;
mod network;
mod post;
mod qp;
mod queues;
mod record;
mod reliable;
mod table;
mod world;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use config::{Faults, Grants, NodeConfig, NodeId, RankConfig, RankId};
pub use datagram::Datagram;
pub use device::SimDevice;
pub use record::{Counters, Gauge, Misuse, Registration, Traffic, Usage, Violation};

use super::{Event, QpNum};
use network::{Task, nanos};
use world::World;

/// The test's handle on a fabric. Clones share it. Ids from another fabric cause a panic.
#[derive(Clone)]
pub struct Fabric(Arc<Mutex<World>>);

impl Fabric {
    /// An empty, faultless fabric. The same seed and calls give the same run.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(World::new(seed))))
    }

    /// A failed test still drops its devices, which must not panic in turn.
    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds an adapter with one port. A host with two rails is two nodes.
    ///
    /// # Panics
    /// On InfiniBand, past the 49,151 nodes that a subnet can address.
    pub fn add_node(&self, config: NodeConfig) -> NodeId {
        self.world().add_node(config)
    }

    /// Opens a node's port for a new rank, which has no limits of its own until `configure`.
    pub fn open(&self, node: NodeId) -> SimDevice {
        SimDevice::open(self, node)
    }

    /// Sets a rank's limits from now on.
    pub fn configure(&self, rank: RankId, config: RankConfig) {
        self.world().ranks[rank].config = config;
    }

    /// The virtual time, which starts at zero.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.world().net.now())
    }

    /// When the fabric next has something to do, on the clock of [`now`](Self::now).
    pub fn next_event(&self) -> Option<Duration> {
        self.world().net.next_due().map(Duration::from_nanos)
    }

    /// Whether nothing is under way. Completions may still wait to be polled. A sender that
    /// retries for ever keeps the fabric busy.
    pub fn is_idle(&self) -> bool {
        self.next_event().is_none()
    }

    /// Lets time pass, and does all that falls due.
    pub fn advance(&self, by: Duration) {
        let world = &mut *self.world();
        run_until(world, world.net.now().saturating_add(nanos(by)));
    }

    /// Advances to the next event; false if there is none.
    pub fn step(&self) -> bool {
        let world = &mut *self.world();
        world.net.next_due().map(|due| run_until(world, due)).is_some()
    }

    /// The ranks that got a completion or an event since the last call, each once, so that a large
    /// job need not poll the others.
    pub fn take_woken(&self) -> Vec<RankId> {
        self.world().record.take_woken()
    }

    /// Whether one of a rank's descriptors would be readable, which ends its sleep.
    pub fn is_readable(&self, rank: RankId) -> bool {
        let rank = &self.world().ranks[rank];
        !rank.notices.is_empty() || !rank.events.is_empty()
    }

    /// Sets the faults of every path, also within a node, that has none of its own.
    pub fn set_faults(&self, faults: Faults) {
        self.world().net.faults = faults;
    }

    /// Gives one direction of a path its own faults, or with `None` takes them away.
    pub fn set_path_faults(&self, from: NodeId, to: NodeId, faults: Option<Faults>) {
        self.world().net.set_path_faults(from, to, faults);
    }

    /// Silently loses everything between two nodes, in both directions.
    pub fn cut(&self, a: NodeId, b: NodeId) {
        self.world().net.set_cut(a, b, true);
    }

    /// Undoes a [`cut`](Self::cut).
    pub fn mend(&self, a: NodeId, b: NodeId) {
        self.world().net.set_cut(a, b, false);
    }

    /// Takes a node's link down or up, and tells its ranks by an event.
    pub fn set_port_up(&self, node: NodeId, up: bool) {
        let World { net, nodes, ranks, record } = &mut *self.world();
        if net.set_port_up(node, up) != up {
            for &rank in &nodes[node].ranks {
                ranks[rank].raise(if up { Event::PortUp } else { Event::PortDown }, record);
            }
        }
    }

    /// Shows `lose` each datagram as it leaves, and loses those for which it returns true. It
    /// replaces any earlier one, and must not call the fabric or its devices.
    pub fn lose_if(&self, lose: impl FnMut(&Datagram) -> bool + Send + 'static) {
        self.world().net.filter = Some(Box::new(lose));
    }

    /// Delivers a datagram at once, past every fault of the path.
    pub fn inject(&self, datagram: &Datagram) {
        datagram::deliver(&mut self.world(), datagram);
    }

    /// Fails a queue pair as a fault in the adapter would, with [`Event::QpFatal`]. Returns
    /// whether there was one of that number.
    pub fn break_qp(&self, node: NodeId, number: QpNum) -> bool {
        let world = &mut *self.world();
        world.nodes[node].find(number).map(|at| qp::fail_with_event(world, at)).is_some()
    }

    /// Frees all that a rank holds, as the kernel does after SIGKILL, and tells no peer. Its memory
    /// is not touched again, and its device refuses every call.
    pub fn kill(&self, rank: RankId) {
        control::close(&mut self.world(), rank);
    }

    /// Says that a rank unmapped or replaced the pages that a range touches. Its present
    /// registrations keep the old ones: using them there succeeds, but reads junk or writes
    /// nowhere, and is a [`Misuse::StaleRegistration`].
    pub fn remapped(&self, rank: RankId, data: *const u8, len: usize) {
        self.world().ranks[rank].memory.remapped(data.addr() as u64, len as u64);
    }

    /// The first 1,000 misuses, oldest first. A correct user leaves none.
    pub fn violations(&self) -> Vec<Violation> {
        self.world().record.violations.clone()
    }

    /// The traffic of the whole fabric so far.
    pub fn counters(&self) -> Counters {
        self.world().record.counters
    }

    /// What a rank holds, and has held at most. Dropping its device frees everything, so look for
    /// leaks before that.
    pub fn usage(&self, rank: RankId) -> Usage {
        self.world().ranks[rank].usage()
    }

    /// The queue pairs of all ranks on a node.
    pub fn node_qps(&self, node: NodeId) -> usize {
        self.world().nodes[node].qps.len()
    }

    /// A rank's live registrations.
    pub fn registrations(&self, rank: RankId) -> Vec<Registration> {
        self.world().ranks[rank].memory.registrations()
    }
}

fn run_until(world: &mut World, end: u64) {
    while let Some(task) = world.net.pop_until(end) {
        match task {
            Task::Arrive(slot) => datagram::arrive(world, slot),
            Task::Transmit(at, epoch) if world.is_current(at, epoch) => {
                datagram::transmit(world, at)
            }
            Task::Attempt(at, epoch) if world.is_current(at, epoch) => reliable::attempt(world, at),
            Task::Answer(at, epoch) if world.is_current(at, epoch) => reliable::answer(world, at),
            Task::Flush(at, epoch) if world.is_current(at, epoch) => qp::flush(world, at),
            _ => {}
        }
    }
}
