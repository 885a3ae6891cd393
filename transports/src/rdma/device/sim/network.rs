//! The clock, the agenda, the dice, and the paths between ports.
//!
//! Tasks due at the same time run in the order in which they were scheduled. Times are nanoseconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use slab::Slab;

use super::qp::{Epoch, QpAt};
use super::{Datagram, Faults, NodeId};

/// The headers and checksums of a packet.
const PACKET_OVERHEAD: u64 = 34;
const MAX_SPARE_BUFFERS: usize = 1024;

/// Something for an adapter to do. It is void once its queue pair has left the epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    /// The oldest request of a UD queue pair leaves its port.
    Transmit(QpAt, Epoch),
    /// The datagram in this slot of `in_flight` reaches its port.
    Arrive(usize),
    /// The first unanswered request of a reliable queue pair reaches the far port, or fails to.
    Attempt(QpAt, Epoch),
    /// The answer to its oldest request is back.
    Answer(QpAt, Epoch),
    /// A failed queue pair gives its requests back.
    Flush(QpAt, Epoch),
}

pub(super) type Filter = Box<dyn FnMut(&Datagram) -> bool + Send>;

struct Port {
    up: bool,
    megabits: u32,
    free_at: u64,
}

pub(super) struct Network {
    pub faults: Faults,
    pub filter: Option<Filter>,
    pub in_flight: Slab<Datagram>,
    now: u64,
    agenda: BinaryHeap<Reverse<(u64, u64, Task)>>,
    scheduled: u64,
    epochs: u32,
    dice: fastrand::Rng,
    ports: Vec<Port>,
    path_faults: HashMap<(NodeId, NodeId), Faults>,
    cuts: HashSet<(NodeId, NodeId)>,
    spare: Vec<Vec<u8>>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            faults: Faults::default(),
            filter: None,
            in_flight: Slab::new(),
            now: 0,
            agenda: BinaryHeap::new(),
            scheduled: 0,
            epochs: 0,
            dice: fastrand::Rng::with_seed(seed),
            ports: Vec::new(),
            path_faults: HashMap::new(),
            cuts: HashSet::new(),
            spare: Vec::new(),
        }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn schedule(&mut self, at: u64, task: Task) {
        self.scheduled += 1;
        self.agenda.push(Reverse((at.max(self.now), self.scheduled, task)));
    }

    pub fn next_due(&self) -> Option<u64> {
        self.agenda.peek().map(|next| next.0.0)
    }

    /// Moves the clock to the next task and returns it, or moves it to `end`.
    pub fn pop_until(&mut self, end: u64) -> Option<Task> {
        if self.next_due().is_none_or(|due| due > end) {
            self.now = end;
            return None;
        }
        let Reverse((due, _, task)) = self.agenda.pop()?;
        self.now = due;
        Some(task)
    }

    pub fn new_epoch(&mut self) -> Epoch {
        self.epochs = self.epochs.wrapping_add(1);
        Epoch(self.epochs)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.dice.f64() < probability
    }

    pub fn some_of(&mut self, longest: Duration) -> u64 {
        self.dice.u64(0..=nanos(longest))
    }

    pub fn add_port(&mut self, megabits: u32) {
        self.ports.push(Port { up: true, megabits, free_at: 0 });
    }

    /// Returns the former state.
    pub fn set_port_up(&mut self, node: NodeId, up: bool) -> bool {
        std::mem::replace(&mut self.ports[node.0 as usize].up, up)
    }

    /// Books a port's next free time for a message, and returns when its last byte has left.
    pub fn book(&mut self, node: NodeId, bytes: u64, packets: u32) -> u64 {
        let port = &mut self.ports[node.0 as usize];
        let bits = 8 * (bytes + PACKET_OVERHEAD * u64::from(packets));
        let busy = (bits * 1000).checked_div(port.megabits.into()).unwrap_or(0);
        port.free_at = port.free_at.max(self.now) + busy;
        port.free_at
    }

    pub fn set_cut(&mut self, a: NodeId, b: NodeId, cut: bool) {
        let path = (a.min(b), a.max(b));
        if cut {
            self.cuts.insert(path);
        } else {
            self.cuts.remove(&path);
        }
    }

    pub fn connects(&self, a: NodeId, b: NodeId) -> bool {
        self.ports[a.0 as usize].up
            && self.ports[b.0 as usize].up
            && (self.cuts.is_empty() || !self.cuts.contains(&(a.min(b), a.max(b))))
    }

    pub fn set_path_faults(&mut self, from: NodeId, to: NodeId, faults: Option<Faults>) {
        match faults {
            Some(faults) => self.path_faults.insert((from, to), faults),
            None => self.path_faults.remove(&(from, to)),
        };
    }

    pub fn path(&self, from: NodeId, to: NodeId) -> Faults {
        *self.path_faults.get(&(from, to)).unwrap_or(&self.faults)
    }

    /// An empty buffer. Buffers are recycled, so that steady traffic allocates nothing.
    pub fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() < MAX_SPARE_BUFFERS && buffer.capacity() <= 1 << 16 {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}

pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
