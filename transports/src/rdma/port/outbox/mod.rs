//! Every send queue and send buffer: counts slots, signals selectively, and retires queue pairs.
//!
//! Requests on all connected queues together are bounded, because a failure completes every one of
//! them into the one completion queue. A queue takes only a share of what is free, so a stalled
//! peer cannot starve the others; and once half is taken every request is signalled, so what idle
//! queues hold unsignalled is never the last of it.

mod chain;
mod claims;
mod gather;
mod queue;
mod short;
mod unordered;

use std::collections::VecDeque;

use slab::Slab;

use self::chain::Chain;
pub use self::gather::Lent;
pub use self::queue::Owner;
use self::queue::{Budget, Holds, Queue, State};
use super::nic::{Block, Nic};
use super::peer::Slot;
use super::short::Sources;
use super::wire::{CLASS_BYTES, LARGE};
use crate::rdma::device::{
    self, Op, Post, PostError, QpNum, QpSpec, QueuePair, Remote, SendRequest, Sge, Status, Target,
};
use crate::reliable::Nanos;

/// The most bytes that are sent inline.
pub const MAX_INLINE: usize = CLASS_BYTES[0];
/// The most requests in one call to the device, and between two signalled ones that hold buffers.
pub const BATCH: usize = 16;
/// The pool of UD's buffers. Those before it are the size classes.
pub const DATAGRAMS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId(u32);

impl QueueId {
    /// What no queue has.
    pub const NONE: Self = Self(u32::MAX);
}

/// What the outbox has to tell.
pub enum Notice {
    /// A read has ended, and the device is done with its buffer.
    Read { piece: u32, complete: bool },
    /// The device is done with a lent buffer.
    Returned { loan: u32 },
    /// A queue has failed and takes nothing more. Its owner must `retire` it.
    Failed { owner: Owner, queue: QueueId, cause: Option<Status> },
}

struct Pool {
    block: Block,
    free: Vec<u32>,
}

impl Pool {
    /// Whether the request that has just taken one of its buffers should bring some back.
    #[inline(always)]
    fn wants_signal(&self, nth: usize, queue: &Queue) -> bool {
        let (free, count) = (self.free.len(), self.block.count() as usize);
        match nth {
            LARGE => queue.unsignalled() + 1 >= BATCH.min(count / 6) || 4 * free <= 3 * count,
            _ => queue.unsignalled() + 1 >= BATCH || 2 * free <= count,
        }
    }
}

pub struct Outbox {
    queues: Slab<Queue>,
    pools: [Pool; 4],
    budget: Budget,
    retiring: Vec<QueueId>,
    chain: Chain,
    lent: Slab<Lent>,
    pub notices: VecDeque<Notice>,
    /// Kept here because each lasts as long as its queue.
    pub sources: Sources,
}

impl Outbox {
    pub fn new(blocks: [Block; 4], budget: u32) -> Self {
        let pools = blocks.map(|block| Pool { free: (0..block.count()).collect(), block });
        let (queues, retiring, chain, lent, notices, sources) = Default::default();
        let budget = Budget::new(budget as usize);
        Self { queues, pools, budget, retiring, chain, lent, notices, sources }
    }

    /// Makes a queue pair that can send. Pairs with `retire`.
    pub fn create(&mut self, nic: &mut Nic, owner: Owner, spec: QpSpec) -> device::Result<QueueId> {
        let pair = nic.create_qp(&spec)?;
        Ok(QueueId(self.queues.insert(Queue::new(nic, pair, owner)) as u32))
    }

    pub fn pair(&self, id: QueueId) -> QueuePair {
        self.queues[id.0 as usize].pair
    }

    /// How many requests the queue could take, buffers aside.
    #[inline(always)]
    pub fn slots(&self, id: QueueId) -> usize {
        let queue = &self.queues[id.0 as usize];
        let in_budget =
            queue.owner == Owner::Ud || queue.may_take(queue.outstanding(), self.budget.spare);
        if queue.state == State::Open && in_budget { queue.depth - queue.outstanding() } else { 0 }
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
        let more = self.may_wait(nic, id, room);
        let (queue, buffers) = (&mut self.queues[id.0 as usize], &mut self.pools[pool]);
        let posted = if room <= queue.in_place {
            let (request, signalled) = queue.enter(&mut self.budget, id, false);
            if let Owner::Xrc(_) = queue.owner {
                queue.record(peer, Holds::Nothing);
            }
            let post = Post { id: request, target, signalled, more };
            // SAFETY: the caller has found the queue open, with a slot, and the message fits.
            unsafe { queue.sender.send_inline(&mut *nic.device, post, room, fill) }
        } else {
            let index = buffers.free.pop().expect("the caller has checked for room");
            // SAFETY: a free buffer is in no request.
            let len = fill(unsafe { buffers.block.get_mut(index, room) });
            let is_due = buffers.wants_signal(pool, queue);
            let (request, signalled) = queue.enter(&mut self.budget, id, is_due);
            queue.hold(peer, pool, index, len);
            let (post, sge) =
                (Post { id: request, target, signalled, more }, buffers.block.sge(index, len));
            // SAFETY: as above, and the buffer stays out of the pool until the slot is free.
            unsafe {
                if len <= queue.pair.max_inline as usize {
                    return self.post(nic, id, post, Op::Send, Some((sge, true)));
                }
                queue.sender.send(&mut *nic.device, post, [sge])
            }
        };
        self.check(nic, id, posted);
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
        let queue = &mut self.queues[id.0 as usize];
        let (request, signalled) = queue.enter(&mut self.budget, id, true);
        queue.record(peer, holds);
        queue.reads += u32::from(local.is_some());
        let post = Post { id: request, target, signalled, more: false };
        // SAFETY: the caller keeps the piece.
        unsafe { self.post(nic, id, post, Op::Read(from), local.map(|(_, sge)| (sge, false))) };
    }

    /// Posts what the queue's sender cannot. The piece, if any, comes with whether it is inline.
    #[inline(never)]
    unsafe fn post(
        &mut self,
        nic: &mut Nic,
        id: QueueId,
        Post { id: request, target, signalled, .. }: Post,
        op: Op,
        piece: Option<(Sge, bool)>,
    ) {
        self.ring(nic);
        // The chain leaves its doorbell to the send that fills it, which may be this one.
        // SAFETY: the queue pair is open.
        let rung = unsafe { self.queues[id.0 as usize].sender.flush(&mut *nic.device) };
        self.check(nic, id, rung);
        let (sge, inline) = (piece.map(|it| it.0), piece.is_some_and(|it| it.1));
        let requests =
            [SendRequest { id: request, op, target, sges: sge.as_slice(), signalled, inline }];
        // SAFETY: the callers keep the piece valid.
        let posted = unsafe { nic.device.post_send(self.pair(id).qp, &requests) };
        self.check(nic, id, posted);
    }

    /// Fails a queue whose device has refused a request.
    #[inline(always)]
    pub fn check(&mut self, nic: &Nic, id: QueueId, posted: Result<(), PostError>) {
        if let Err(error) = posted {
            self.refused(nic, id, error);
        }
    }

    #[cold]
    fn refused(&mut self, nic: &Nic, id: QueueId, error: PostError) {
        log::error!("{}: {error}", nic.device.name());
        self.fail(id, Some(Status::LocalOperation));
    }

    /// Takes a completion, which also stands for the unsignalled requests before it.
    #[inline(never)]
    pub fn complete(&mut self, queue: u32, number: u32, status: Result<(), Status>) {
        let id = QueueId(queue);
        let Some(queue) = self.queues.get_mut(id.0 as usize).filter(|q| q.state == State::Open)
        else {
            return;
        };
        match status {
            Ok(()) if queue.since(number) < queue.outstanding() => {
                let unordered = queue.unordered.as_mut();
                let number = unordered.map_or(number, |it| it.complete(number, queue.completed));
                self.release(id, number, true);
            }
            Ok(()) => {}
            Err(cause) => self.fail(id, Some(cause)),
        }
    }

    /// Frees the slots and buffers of the requests up to the one with this number.
    #[inline]
    fn release(&mut self, id: QueueId, number: u32, complete: bool) {
        let queue = &mut self.queues[id.0 as usize];
        let count = queue.outstanding() - queue.since(number);
        self.budget.spare += if queue.owner == Owner::Ud { 0 } else { count };
        queue.completed = number;
        while let Some(record) =
            queue.records.pop_front_if(|record| number.wrapping_sub(record.number) as i32 >= 0)
        {
            match record.holds {
                Holds::Nothing => {}
                Holds::Buffer { pool, index, .. } => {
                    self.pools[usize::from(pool)].free.push(index);
                    queue.buffers[usize::from(pool)] -= 1;
                }
                Holds::Lent(key) => {
                    let (_, last_of) = self.lent.remove(key as usize);
                    self.notices.extend(last_of.map(|loan| Notice::Returned { loan }));
                }
                Holds::Read { piece } => {
                    queue.reads -= 1;
                    self.notices.push_back(Notice::Read { piece, complete });
                }
            }
        }
    }

    #[cold]
    fn fail(&mut self, id: QueueId, cause: Option<Status>) {
        let queue = &mut self.queues[id.0 as usize];
        if queue.state == State::Open {
            (queue.state, queue.quick_until) = (State::Failed, queue.next_number);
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
        self.queues[id.0 as usize].signal_every = [1; 2];
    }

    pub fn is_reading(&self, id: QueueId) -> bool {
        self.queues[id.0 as usize].reads > 0
    }

    pub fn has_failed(&self, id: QueueId) -> bool {
        self.queues[id.0 as usize].state != State::Open
    }

    /// Whether a completion is on its way for all requests to a peer; `None` if there are none.
    pub fn will_complete(&self, id: QueueId, peer: Slot) -> Option<bool> {
        let queue = &self.queues[id.0 as usize];
        let later = match queue.owner {
            Owner::Rc(_) => (queue.outstanding() > 0).then_some(0)?,
            _ => queue.since(queue.records.iter().rfind(|record| record.peer == peer)?.number),
        };
        Some(later >= queue.unsignalled())
    }

    /// A number for the oldest outstanding request, which changes when that completes.
    pub fn oldest(&self, id: QueueId) -> Option<u32> {
        let queue = &self.queues[id.0 as usize];
        (queue.outstanding() > 0).then_some(queue.completed)
    }

    /// Whom the outstanding requests on XRC are for, oldest first.
    pub fn addressees(&self, id: QueueId) -> impl Iterator<Item = Slot> {
        self.queues[id.0 as usize].records.iter().map(|record| record.peer)
    }

    /// Whether any request has completed.
    pub fn has_worked(&self, id: QueueId) -> bool {
        self.queues[id.0 as usize].completed != 0
    }

    /// Whether a completion is on its way, which would also report a failure.
    pub fn awaits_completion(&self, id: QueueId) -> bool {
        self.queues[id.0 as usize].awaits_completion()
    }

    /// Whether the requests up to the one with this number have completed.
    pub fn has_passed(&self, id: QueueId, number: u32) -> bool {
        let queue = &self.queues[id.0 as usize];
        queue.since(number) >= queue.outstanding()
    }

    /// Stops a queue pair now, and destroys it once its shared receive buffers are back.
    pub fn retire(&mut self, nic: &mut Nic, id: QueueId) {
        self.ring(nic);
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
            let was_destroyed = matches!(queue.state, State::Destroyed(_));
            let (gone, newest) = (queue.wind_down(nic, now), queue.next_number);
            // From here on, another queue pair may have its number.
            if !was_destroyed && matches!(queue.state, State::Destroyed(_)) {
                self.sources.remove(queue.pair.number);
            }
            if gone {
                self.release(id, newest, false);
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
