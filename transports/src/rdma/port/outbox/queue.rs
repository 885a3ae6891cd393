//! One send queue: what its outstanding requests hold, and the steps by which it ends.

use std::collections::VecDeque;

use super::unordered::Unordered;
use super::{BATCH, QueueId};
use crate::rdma::device::{QueuePair, Sender};
use crate::rdma::port::nic::{CqMark, Nic, Request, note};
use crate::rdma::port::nodes::NodeId;
use crate::rdma::port::peer::Slot;
use crate::rdma::port::short::{self, Check, Position};
use crate::reliable::Nanos;

/// How long a failed queue pair may take to say that it has let go of its shared queue.
const LAST_WQE_WAIT: Nanos = 1_000_000_000;

/// A run of sends that should find slots with no poll between them.
const BURST: usize = 66;

/// Who answers for a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Ud,
    Rc(Slot),
    Xrc(NodeId),
}

impl Owner {
    /// The peer, if all requests go to one.
    pub fn peer(self) -> Option<Slot> {
        if let Self::Rc(slot) = self { Some(slot) } else { None }
    }
}

#[derive(Clone, Copy)]
pub enum Holds {
    Nothing,
    Buffer {
        pool: u8,
        index: u32,
        len: u16,
    },
    /// The rest of the message whose buffer is recorded just before, by its key in the outbox.
    Lent(u32),
    Read {
        piece: u32,
    },
}

/// An outstanding request that holds something, or whose queue does not say whom it is for.
pub struct Record {
    pub number: u32,
    pub peer: Slot,
    pub holds: Holds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    Failed,
    /// In the error state, until it has let go of its shared queue or this time has come.
    Flushing(Nanos),
    /// Until the receive buffers that it took have been polled.
    Draining(CqMark),
    /// Until no completion can name it.
    Destroyed(CqMark),
}

/// The requests that all connected queues together may have, and how many of them are free.
pub struct Budget {
    half: usize,
    three_quarters: usize,
    pub spare: usize,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { half: total / 2, three_quarters: total / 4 * 3, spare: total }
    }

    /// Takes a request, if over half are then still free.
    #[inline(always)]
    pub fn take_if_ample(&mut self) -> bool {
        let left = self.spare.wrapping_sub(1);
        let is_ample = left as isize > self.half as isize;
        if is_ample {
            self.spare = left;
        }
        is_ample
    }
}

/// Its requests are numbered from one, and the numbers wrap.
pub struct Queue {
    pub pair: QueuePair,
    pub sender: Sender,
    pub owner: Owner,
    pub state: State,
    pub uses_shared_queue: bool,
    pub depth: usize,
    /// The longest message that needs no buffer. On a connection, `sender` then keeps it.
    pub in_place: usize,
    /// Oldest first.
    pub records: VecDeque<Record>,
    /// The newest request, the newest that was signalled, and the newest that has completed.
    pub next_number: u32,
    pub signalled: u32,
    pub completed: u32,
    /// The most requests from one signalled to the next, while the budget is short, and while not.
    pub signal_every: [usize; 2],
    pub unordered: Option<Unordered>,
    pub buffers: [usize; 4],
    /// Its outstanding reads of any bytes.
    pub reads: u32,
    /// Short frames up to this number have a slot, and need no signal.
    pub quick_until: u32,
    pub check: Check,
    /// That of the latest short frame.
    pub position: Position,
}

impl Queue {
    pub fn new(nic: &mut Nic, pair: QueuePair, owner: Owner) -> Self {
        let depth = pair.send.depth as usize;
        // Only a queue that is written directly keeps messages at no cost in memory.
        let max_inline = match owner {
            _ if nic.device.direct().is_some() => pair.max_inline,
            Owner::Ud => pair.max_inline,
            Owner::Rc(_) => pair.max_inline.min(short::LONGEST as u32),
            Owner::Xrc(_) => 0,
        };
        let (keeps, is_ordered) = (owner != Owner::Ud, nic.device.limits().ordered_sends);
        // Unsignalled requests must leave room for a burst. A stall on XRC is found by completions.
        let longest = if let Owner::Xrc(_) = owner {
            BATCH
        } else {
            depth.saturating_sub(BURST).clamp(BATCH, 4 * BATCH)
        };
        Self {
            sender: Sender::new(&mut *nic.device, &QueuePair { max_inline, ..pair }, keeps),
            pair,
            owner,
            state: State::Open,
            uses_shared_queue: owner.peer().is_some(),
            depth,
            in_place: max_inline as usize,
            records: VecDeque::with_capacity(depth),
            next_number: 0,
            signalled: 0,
            completed: 0,
            signal_every: [BATCH, longest].map(|it| if is_ordered { it.min(depth / 2) } else { 1 }),
            unordered: (!is_ordered).then(|| Unordered::new(depth)),
            buffers: [0; 4],
            reads: 0,
            quick_until: 0,
            check: Check::default(),
            position: Position::FIRST,
        }
    }

    /// How many requests came after the one with this number.
    #[inline(always)]
    pub fn since(&self, number: u32) -> usize {
        self.next_number.wrapping_sub(number) as usize
    }

    #[inline(always)]
    pub fn outstanding(&self) -> usize {
        self.since(self.completed)
    }

    #[inline(always)]
    pub fn unsignalled(&self) -> usize {
        self.since(self.signalled)
    }

    /// Takes a slot. Gives the request's id, and whether to signal it.
    #[inline(always)]
    pub fn enter(&mut self, budget: &mut Budget, id: QueueId, signalled: bool) -> (u64, bool) {
        let connected = self.owner != Owner::Ud;
        budget.spare -= usize::from(connected);
        self.count(budget, id, signalled || (connected && budget.spare <= budget.half))
    }

    /// The same, for a request that the budget has been charged with if it has to be.
    #[inline(always)]
    pub fn count(&mut self, budget: &Budget, id: QueueId, signalled: bool) -> (u64, bool) {
        self.next_number = self.next_number.wrapping_add(1);
        self.quick_until = self.next_number;
        let signalled = signalled || self.unsignalled() >= self.signal_every(budget);
        if signalled {
            self.signalled = self.next_number;
        }
        (Request::Send { queue: id.0, number: self.next_number }.id(), signalled)
    }

    #[inline(always)]
    fn signal_every(&self, budget: &Budget) -> usize {
        self.signal_every[usize::from(budget.spare > budget.three_quarters)]
    }

    /// Notes the buffer of the request that was just entered.
    #[inline(always)]
    pub fn hold(&mut self, peer: Slot, pool: usize, index: u32, len: usize) {
        self.buffers[pool] += 1;
        self.record(peer, Holds::Buffer { pool: pool as u8, index, len: len as u16 });
    }

    /// Notes what the request that was just entered holds.
    #[inline(always)]
    pub fn record(&mut self, peer: Slot, holds: Holds) {
        self.records.push_back(Record { number: self.next_number, peer, holds });
    }

    /// Works out how many short frames may follow with no further look at the queue.
    #[inline(always)]
    pub fn allow_quick_sends(&mut self, budget: &Budget) {
        let before_signal = self.signal_every(budget).saturating_sub(self.unsignalled() + 1);
        let share = budget.spare.saturating_sub(self.outstanding()) / 2;
        let count = before_signal.min(share).min(self.depth - self.outstanding());
        self.quick_until = self.next_number.wrapping_add(count as u32);
    }

    pub fn awaits_completion(&self) -> bool {
        self.outstanding() > self.unsignalled()
    }

    #[inline]
    pub fn may_take(&self, held: usize, free: usize) -> bool {
        held < free || (free > 0 && (self.owner == Owner::Ud || !self.awaits_completion()))
    }

    pub fn stop(&mut self, nic: &mut Nic) {
        note(nic.device.set_error(self.pair.qp));
        self.quick_until = self.next_number;
        self.state = State::Flushing(nic.now() + LAST_WQE_WAIT);
    }

    /// Takes a stopped queue one step on, if it can go. True once nothing refers to it.
    pub fn wind_down(&mut self, nic: &mut Nic, now: Nanos) -> bool {
        match self.state {
            State::Flushing(until) if !self.uses_shared_queue || now >= until => {
                self.state = State::Draining(nic.cq_mark());
            }
            State::Draining(cq_mark) if nic.has_passed(cq_mark) => self.destroy(nic),
            State::Destroyed(cq_mark) => return nic.has_passed(cq_mark),
            _ => {}
        }
        false
    }

    pub fn destroy(&mut self, nic: &mut Nic) {
        if !matches!(self.state, State::Destroyed(_)) {
            nic.destroy_qp(self.pair.qp);
            self.quick_until = self.next_number;
            self.state = State::Destroyed(nic.cq_mark());
        }
    }
}
