//! Every send queue and send buffer: counts slots, signals selectively, and retires queue pairs.
//!
//! Requests on all connected queues together are bounded, because a failure completes every one of
//! them into the one completion queue. A queue takes only a share of what is free, so a stalled
//! peer cannot starve the others; and once half is taken every request is signalled, so what idle
//! queues hold unsignalled is never the last of it.

mod queue;

use std::collections::VecDeque;

use slab::Slab;
use smallvec::SmallVec;

pub use self::queue::Owner;
use self::queue::{Budget, Holds, Queue, State};
use super::nic::{Block, Nic};
use super::peer::Slot;
use super::wire::{CLASS_BYTES, LARGE};
use crate::rdma::device::{
    self, Op, Qp, QpNum, QpSpec, QueuePair, Remote, SendRequest, Sge, Status, Target,
};
use crate::reliable::Nanos;

/// The most bytes that are sent inline.
pub const MAX_INLINE: usize = CLASS_BYTES[0];
/// The most requests in one call to the device, and between two signalled ones.
pub const BATCH: usize = 16;
/// The pool of UD's buffers. Those before it are the size classes.
pub const DATAGRAMS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId(u32);

/// What the outbox has to tell.
pub enum Notice {
    /// A read has ended, and the device is done with its buffer.
    Read { piece: u32, complete: bool },
    /// A queue has failed and takes nothing more. Its owner must `retire` it.
    Failed { owner: Owner, queue: QueueId, cause: Option<Status> },
}

struct Pool {
    block: Block,
    free: Vec<u32>,
}

pub struct Outbox {
    queues: Slab<Queue>,
    pools: [Pool; 4],
    budget: Budget,
    retiring: Vec<QueueId>,
    pub notices: VecDeque<Notice>,
}

impl Outbox {
    pub fn new(blocks: [Block; 4], budget: u32) -> Self {
        let pools = blocks.map(|block| Pool { free: (0..block.count()).collect(), block });
        let (budget, notices) =
            (Budget { total: budget as usize, spare: budget as usize }, VecDeque::new());
        Self { queues: Slab::new(), pools, budget, retiring: Vec::new(), notices }
    }

    /// Makes a queue pair that can send. Pairs with `retire`.
    pub fn create(&mut self, nic: &mut Nic, owner: Owner, spec: QpSpec) -> device::Result<QueueId> {
        let queue = Queue::new(nic.create_qp(&spec)?, owner);
        Ok(QueueId(self.queues.insert(queue) as u32))
    }

    pub fn pair(&self, id: QueueId) -> QueuePair {
        self.queues[id.0 as usize].pair
    }

    /// How many requests the queue could take, buffers aside.
    #[inline(always)]
    pub fn slots(&self, id: QueueId) -> usize {
        let queue = &self.queues[id.0 as usize];
        let in_budget =
            queue.owner == Owner::Ud || queue.may_take(queue.requests.len(), self.budget.spare);
        if queue.state == State::Open && in_budget { queue.depth - queue.requests.len() } else { 0 }
    }

    /// Whether `send` may be called. On UD a slot is enough, since each has a buffer.
    #[inline(always)]
    pub fn has_room(&self, id: QueueId, pool: usize) -> bool {
        let queue = &self.queues[id.0 as usize];
        self.slots(id) > 0 && queue.may_take(queue.buffers[pool], self.pools[pool].free.len())
    }

    /// Sends the bytes, at least one, that `fill` writes into `room` bytes and measures.
    #[inline(always)]
    pub fn send(
        &mut self,
        nic: &mut Nic,
        (id, pool): (QueueId, usize),
        (peer, target): (Slot, Target),
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) {
        let (queue, buffers) = (&mut self.queues[id.0 as usize], &mut self.pools[pool]);
        let is_copied = pool == 0 && room <= queue.copied;
        let (bytes, index, whole) = if is_copied {
            let bytes = &mut queue.copies[queue.copy_index(queue.next_number)][..room];
            let addr = bytes.as_mut_ptr().expose_provenance() as u64;
            (bytes, 0, Sge { addr, ..Sge::default() })
        } else {
            let index = *buffers.free.last().expect("the caller has checked for room");
            let whole = buffers.block.sge(index, room);
            // SAFETY: a free buffer is in no request.
            (unsafe { buffers.block.get_mut(index, room) }, index, whole)
        };
        let len = fill(bytes);
        assert!(len <= room);
        let sges = &[Sge { len: len as u32, ..whole }];
        let inline = is_copied || len <= queue.inline;
        let (mut holds, mut signalled) = (Holds::Nothing, false);
        // A frame on a connection is kept even if inline: a failure may make us send it again.
        if is_copied {
            holds = Holds::Copy { len: len as u16 };
        } else if !inline || pool != DATAGRAMS {
            buffers.free.pop();
            queue.buffers[pool] += 1;
            holds = Holds::Buffer { pool: pool as u8, index, len: len as u16 };
            signalled = pool == LARGE || 2 * buffers.free.len() <= buffers.block.count() as usize;
        }
        let (number, signalled) = queue.enter(&mut self.budget, id, peer, holds, signalled);
        let qp = queue.pair.qp;
        let request = SendRequest { id: number, op: Op::Send, target, sges, signalled, inline };
        // SAFETY: the buffer is copied inline, or stays out of the pool until the slot is free.
        unsafe { self.post(nic, (id, qp), &[request]) };
    }

    /// Sends at most [`BATCH`] datagrams in one call. Each is what `fill` writes into a buffer of
    /// `room` bytes and measures, followed by the piece that it names, if any.
    ///
    /// # Safety
    /// The pieces stay pinned until the number that this returns [`has_passed`](Self::has_passed).
    pub unsafe fn send_batch(
        &mut self,
        nic: &mut Nic,
        id: QueueId,
        (peer, target): (Slot, Target),
        (count, room): (usize, usize),
        mut fill: impl FnMut(&mut [u8]) -> (usize, Option<Sge>),
    ) -> u32 {
        let mut parts = SmallVec::<[_; BATCH]>::new();
        for nth in 1..=count {
            let buffers = &mut self.pools[DATAGRAMS];
            let index = buffers.free.pop().expect("the caller has counted the slots");
            // SAFETY: a free buffer is in no request.
            let (len, piece) = fill(unsafe { buffers.block.get_mut(index, room) });
            let sges = [buffers.block.sge(index, len), piece.unwrap_or_default()];
            self.queues[id.0 as usize].buffers[DATAGRAMS] += 1;
            let holds = Holds::Buffer { pool: DATAGRAMS as u8, index, len: len as u16 };
            let used = 1 + usize::from(piece.is_some());
            parts.push((self.enter(id, peer, holds, nth == count), sges, used));
        }
        let requests: SmallVec<[_; BATCH]> = (parts.iter())
            .map(|&((id, signalled), ref sges, used)| {
                let sges = &sges[..used];
                SendRequest { id, op: Op::Send, target, sges, signalled, inline: false }
            })
            .collect();
        // SAFETY: the buffers stay out of the pool, and the caller keeps the pieces.
        unsafe { self.post(nic, (id, self.pair(id).qp), &requests) };
        self.queues[id.0 as usize].next_number
    }

    /// Reads into `local`, and reports that by a notice. With no `local` it reads nothing: that
    /// shows that the peer's adapter still answers, and completes all earlier requests.
    ///
    /// # Safety
    /// The piece stays pinned and unused until its notice.
    pub unsafe fn read(
        &mut self,
        nic: &mut Nic,
        id: QueueId,
        (peer, target): (Slot, Target),
        from: Remote,
        local: Option<(u32, Sge)>,
    ) {
        let holds = local.map_or(Holds::Nothing, |(piece, _)| Holds::Read { piece });
        let (number, signalled) = self.enter(id, peer, holds, true);
        let sge = local.map(|(_, sge)| sge);
        let (op, sges) = (Op::Read(from), sge.as_slice());
        let request = SendRequest { id: number, op, target, sges, signalled, inline: false };
        // SAFETY: the caller keeps the piece.
        unsafe { self.post(nic, (id, self.pair(id).qp), &[request]) };
    }

    fn enter(&mut self, id: QueueId, peer: Slot, holds: Holds, signalled: bool) -> (u64, bool) {
        self.queues[id.0 as usize].enter(&mut self.budget, id, peer, holds, signalled)
    }

    #[inline(always)]
    unsafe fn post(&mut self, nic: &mut Nic, (id, qp): (QueueId, Qp), requests: &[SendRequest]) {
        // SAFETY: the callers keep the pieces valid.
        if let Err(error) = unsafe { nic.device.post_send(qp, requests) } {
            self.refused(nic, id, error);
        }
    }

    #[cold]
    fn refused(&mut self, nic: &Nic, id: QueueId, error: device::PostError) {
        log::error!("{}: {error}", nic.device.name());
        self.fail(id, Some(Status::LocalOperation));
    }

    /// Takes a completion, which also stands for the unsignalled requests before it.
    #[inline(never)]
    pub fn complete(&mut self, queue: u32, number: u32, status: Result<(), Status>) {
        let id = QueueId(queue);
        let Some(queue) = self.queues.get(id.0 as usize).filter(|q| q.state == State::Open) else {
            return;
        };
        let later = queue.next_number.wrapping_sub(number) as usize;
        let through = queue.requests.len().saturating_sub(later);
        let Err(cause) = status else {
            return self.release(id, through, true);
        };
        self.fail(id, Some(cause));
    }

    #[inline]
    fn release(&mut self, id: QueueId, count: usize, complete: bool) {
        let queue = &mut self.queues[id.0 as usize];
        self.budget.spare += if queue.owner == Owner::Ud { 0 } else { count };
        let released = queue.requests.drain(..count);
        if queue.holding == 0 {
            return;
        }
        for (_, holds) in released {
            queue.holding -= usize::from(holds.is_borrowed());
            match holds {
                Holds::Nothing | Holds::Copy { .. } => {}
                Holds::Buffer { pool, index, .. } => {
                    self.pools[usize::from(pool)].free.push(index);
                    queue.buffers[usize::from(pool)] -= 1;
                }
                Holds::Read { piece } => self.notices.push_back(Notice::Read { piece, complete }),
            }
        }
    }

    #[cold]
    fn fail(&mut self, id: QueueId, cause: Option<Status>) {
        let queue = &mut self.queues[id.0 as usize];
        if queue.state == State::Open {
            queue.state = State::Failed;
            self.notices.push_back(Notice::Failed { owner: queue.owner, queue: id, cause });
        }
    }

    /// Takes an event that says a queue pair is in the error state.
    pub fn stopped(&mut self, number: QpNum, last_wqe: bool) {
        let found = self.queues.iter_mut().find(|(_, queue)| {
            queue.pair.number == number && !matches!(queue.state, State::Destroyed(_))
        });
        if let Some((index, queue)) = found {
            queue.uses_shared_queue &= !last_wqe;
            self.fail(QueueId(index as u32), None);
        }
    }

    pub fn signal_all(&mut self, id: QueueId) {
        self.queues[id.0 as usize].signal_every = 1;
    }

    pub fn has_failed(&self, id: QueueId) -> bool {
        self.queues[id.0 as usize].state != State::Open
    }

    /// Whether a completion is on its way for all requests to a peer; `None` if there are none.
    pub fn will_complete(&self, id: QueueId, peer: Slot) -> Option<bool> {
        let queue = &self.queues[id.0 as usize];
        let later = queue.requests.iter().rev().position(|request| request.0 == peer)?;
        Some(later >= queue.unsignalled)
    }

    /// A number for the oldest outstanding request, which changes when that completes.
    pub fn oldest(&self, id: QueueId) -> Option<u32> {
        let queue = &self.queues[id.0 as usize];
        let outstanding = queue.requests.len() as u32;
        (outstanding > 0).then(|| queue.next_number.wrapping_sub(outstanding))
    }

    /// Whom the outstanding requests are for, oldest first.
    pub fn addressees(&self, id: QueueId) -> impl Iterator<Item = Slot> {
        self.queues[id.0 as usize].requests.iter().map(|request| request.0)
    }

    /// Whether any request has completed.
    pub fn has_worked(&self, id: QueueId) -> bool {
        let queue = &self.queues[id.0 as usize];
        queue.next_number as usize != queue.requests.len()
    }

    /// Whether a completion is on its way, which would also report a failure.
    pub fn awaits_completion(&self, id: QueueId) -> bool {
        self.queues[id.0 as usize].awaits_completion()
    }

    /// Whether the requests up to the one with this number have completed.
    pub fn has_passed(&self, id: QueueId, number: u32) -> bool {
        let queue = &self.queues[id.0 as usize];
        queue.next_number.wrapping_sub(number) as usize >= queue.requests.len()
    }

    /// The messages that may not have arrived, and whom they were for.
    pub fn unconfirmed(&self, id: QueueId) -> impl Iterator<Item = (Slot, &[u8])> {
        let queue = &self.queues[id.0 as usize];
        let oldest = queue.next_number.wrapping_sub(queue.requests.len() as u32);
        (0..).zip(&queue.requests).filter_map(move |(nth, &(peer, holds))| match holds {
            Holds::Copy { len } => Some((
                peer,
                &queue.copies[queue.copy_index(oldest.wrapping_add(nth))][..len.into()],
            )),
            Holds::Buffer { pool, index, len } => {
                // SAFETY: the device only reads send buffers.
                Some((peer, unsafe { self.pools[usize::from(pool)].block.get(index, len.into()) }))
            }
            Holds::Nothing | Holds::Read { .. } => None,
        })
    }

    /// Stops a queue pair now, and destroys it once its shared receive buffers are back.
    pub fn retire(&mut self, nic: &mut Nic, id: QueueId) {
        self.queues[id.0 as usize].stop(nic);
        self.retiring.push(id);
    }

    /// The owners of the queues that are being retired.
    pub fn retiring(&self) -> impl Iterator<Item = Owner> {
        self.retiring.iter().map(|id| self.queues[id.0 as usize].owner)
    }

    #[inline]
    pub fn is_retiring(&self) -> bool {
        !self.retiring.is_empty()
    }

    /// Takes each retiring queue one step on, if it can go.
    pub fn advance(&mut self, nic: &mut Nic, now: Nanos) {
        let mut retiring = std::mem::take(&mut self.retiring);
        retiring.retain(|&id| {
            let queue = &mut self.queues[id.0 as usize];
            let (gone, outstanding) = (queue.wind_down(nic, now), queue.requests.len());
            if gone {
                self.release(id, outstanding, false);
                self.queues.remove(id.0 as usize);
            }
            !gone
        });
        self.retiring = retiring;
    }

    /// Destroys at once every queue pair whose owner is `chosen`.
    pub fn destroy(&mut self, nic: &mut Nic, chosen: impl Fn(Owner) -> bool) {
        self.retiring.clear();
        for (_, queue) in self.queues.iter_mut().filter(|(_, queue)| chosen(queue.owner)) {
            queue.destroy(nic);
        }
    }
}
