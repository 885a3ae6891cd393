//! The quick ways to send a datagram, and a large frame on RC: each finds its queue just once, and
//! rings the doorbell at once.

use super::queue::{Budget, Queue, State};
use super::{DATAGRAMS, Outbox, Pool, QueueId};
use crate::rdma::device::{Post, PostError, Sge, Target};
use crate::rdma::port::nic::Nic;
use crate::rdma::port::peer::Slot;
use crate::rdma::port::wire::LARGE;

/// UD's queue, while it has a slot for data.
pub struct DatagramSlot<'a> {
    queue: &'a mut Queue,
    id: QueueId,
    pool: &'a mut Pool,
    budget: &'a Budget,
}

impl DatagramSlot<'_> {
    /// Sends the `len` bytes that `fill` writes. Its result has to be given to [`Outbox::check`].
    #[inline(always)]
    pub fn send(
        self,
        nic: &mut Nic,
        (peer, target): (Slot, Target),
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        let Self { queue, id, pool, budget } = self;
        if len <= queue.in_place {
            let (request, signalled) = queue.count(budget, id, false);
            let post = Post { id: request, target, signalled, more: false };
            // SAFETY: the queue is open and has a slot, and the message fits.
            return unsafe { queue.sender.send_exactly(&mut nic.device, post, len, fill) };
        }
        let index = pool.free.pop().expect("each slot has a buffer");
        // SAFETY: a free buffer is in no request.
        fill(unsafe { pool.block.get_mut(index, len) });
        let (request, signalled) = queue.count(budget, id, pool.wants_signal(DATAGRAMS, queue));
        queue.hold(peer, DATAGRAMS, index, len);
        let post = Post { id: request, target, signalled, more: false };
        // SAFETY: as above, and the buffer stays out of the pool until the slot is free.
        unsafe { queue.sender.send(&mut *nic.device, post, [pool.block.sge(index, len)]) }
    }
}

/// A slot and a buffer that have been taken for a large frame.
#[must_use]
pub struct LargeClaim<'a> {
    queue: &'a mut Queue,
    request: (u64, bool),
    buffer: Sge,
}

impl LargeClaim<'_> {
    #[inline(always)]
    pub fn room(&mut self) -> &mut [u8] {
        let start = std::ptr::with_exposed_provenance_mut(self.buffer.addr as usize);
        // SAFETY: the buffer is this claim's, and is in no request yet.
        unsafe { std::slice::from_raw_parts_mut(start, self.buffer.len as usize) }
    }

    /// Its result has to be given to [`Outbox::check`].
    #[inline(always)]
    pub fn send(self, nic: &mut Nic) -> Result<(), PostError> {
        let (id, signalled) = self.request;
        let post = Post { id, target: Target::Connected, signalled, more: false };
        // SAFETY: the queue is open, and the buffer stays out of the pool until the slot is free.
        unsafe { self.queue.sender.send(&mut *nic.device, post, [self.buffer]) }
    }
}

impl Outbox {
    /// Data leaves a slot for acknowledgements and control.
    #[inline(always)]
    pub fn datagram_slot(&mut self, id: QueueId) -> Option<DatagramSlot<'_>> {
        let queue = self.queues.get_mut(id.0 as usize)?;
        let has_slot = queue.state == State::Open && queue.outstanding() + 1 < queue.depth;
        let (pool, budget) = (&mut self.pools[DATAGRAMS], &self.budget);
        has_slot.then_some(DatagramSlot { queue, id, pool, budget })
    }

    /// Takes what a message of `len` bytes needs on an RC queue, if none of that is short.
    #[inline(always)]
    pub fn claim_large(&mut self, id: QueueId, peer: Slot, len: usize) -> Option<LargeClaim<'_>> {
        let (queue, pool) = (self.queues.get_mut(id.0 as usize)?, &mut self.pools[LARGE]);
        let has_room = queue.state == State::Open
            && queue.outstanding() < queue.depth.min(self.budget.spare)
            && queue.buffers[LARGE] < pool.free.len();
        if !has_room || !self.budget.take_if_ample() {
            return None;
        }
        let index = pool.free.pop()?;
        let request = queue.count(&self.budget, id, pool.wants_signal(LARGE, queue));
        queue.hold(peer, LARGE, index, len);
        Some(LargeClaim { queue, request, buffer: pool.block.sge(index, len) })
    }
}
