//! One send queue: what its outstanding requests hold, and the steps by which it ends.

use std::collections::VecDeque;

use super::{BATCH, MAX_INLINE, QueueId};
use crate::rdma::device::QueuePair;
use crate::rdma::port::nic::{CqMark, Nic, Request, note};
use crate::rdma::port::nodes::NodeId;
use crate::rdma::port::peer::Slot;
use crate::reliable::Nanos;

/// How long a failed queue pair may take to say that it has let go of its shared queue.
const LAST_WQE_WAIT: Nanos = 1_000_000_000;

/// Who answers for a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Ud,
    Rc(Slot),
    Xrc(NodeId),
}

#[derive(Clone, Copy)]
pub enum Holds {
    Nothing,
    /// A message in the queue's own `copies`, which needs no giving back.
    Copy {
        len: u16,
    },
    Buffer {
        pool: u8,
        index: u32,
        len: u16,
    },
    Read {
        piece: u32,
    },
}

impl Holds {
    #[inline(always)]
    pub fn is_borrowed(self) -> bool {
        matches!(self, Self::Buffer { .. } | Self::Read { .. })
    }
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
    pub total: usize,
    pub spare: usize,
}

pub struct Queue {
    pub pair: QueuePair,
    pub owner: Owner,
    pub state: State,
    pub uses_shared_queue: bool,
    pub depth: usize,
    pub inline: usize,
    /// On RC, inline messages are written here, each at its request's number modulo the length,
    /// which is a power of two. So they can be sent again after a failure, at no cost before.
    pub copies: Box<[[u8; MAX_INLINE]]>,
    /// The longest message that goes there.
    pub copied: usize,
    /// Outstanding requests, oldest first.
    pub requests: VecDeque<(Slot, Holds)>,
    /// How many of them hold something.
    pub holding: usize,
    pub next_number: u32,
    pub unsignalled: usize,
    pub signal_every: usize,
    pub buffers: [usize; 4],
}

impl Queue {
    pub fn new(pair: QueuePair, owner: Owner) -> Self {
        let depth = pair.send.depth as usize;
        let is_rc = matches!(owner, Owner::Rc(_));
        let copied = if is_rc { MAX_INLINE.min(pair.max_inline as usize) } else { 0 };
        let copies = if copied > 0 { depth.next_power_of_two() } else { 0 };
        Self {
            copies: vec![[0; MAX_INLINE]; copies].into(),
            copied,
            pair,
            owner,
            state: State::Open,
            uses_shared_queue: is_rc,
            depth,
            inline: pair.max_inline as usize,
            requests: VecDeque::with_capacity(depth),
            holding: 0,
            next_number: 0,
            unsignalled: 0,
            signal_every: BATCH.min(depth / 2),
            buffers: [0; 4],
        }
    }

    /// Takes a slot. Gives the request's id, and whether to signal it.
    #[inline(always)]
    pub fn enter(
        &mut self,
        budget: &mut Budget,
        id: QueueId,
        peer: Slot,
        holds: Holds,
        signalled: bool,
    ) -> (u64, bool) {
        let connected = self.owner != Owner::Ud;
        budget.spare -= usize::from(connected);
        let signalled = signalled
            || self.unsignalled + 1 >= self.signal_every
            || (connected && 2 * budget.spare <= budget.total);
        self.unsignalled = if signalled { 0 } else { self.unsignalled + 1 };
        self.holding += usize::from(holds.is_borrowed());
        self.requests.push_back((peer, holds));
        self.next_number = self.next_number.wrapping_add(1);
        (Request::Send { queue: id.0, number: self.next_number }.id(), signalled)
    }

    /// The index in `copies` for the request that was entered when `next_number` was this.
    #[inline(always)]
    pub fn copy_index(&self, number: u32) -> usize {
        number as usize & self.copies.len().wrapping_sub(1)
    }

    pub fn awaits_completion(&self) -> bool {
        self.requests.len() > self.unsignalled
    }

    #[inline]
    pub fn may_take(&self, held: usize, free: usize) -> bool {
        held < free || (free > 0 && (self.owner == Owner::Ud || !self.awaits_completion()))
    }

    pub fn stop(&mut self, nic: &mut Nic) {
        note(nic.device.set_error(self.pair.qp));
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
            self.state = State::Destroyed(nic.cq_mark());
        }
    }
}
