//! Sends whose payload stays where it is, behind a head in a send buffer.

use super::queue::{Holds, State};
use super::{DATAGRAMS, Outbox, QueueId};
use crate::rdma::device::{Post, Sge, Target};
use crate::rdma::port::nic::Nic;
use crate::rdma::port::peer::Slot;

/// A part of a lent buffer, with the number of its loan if it is the last.
pub type Lent = (Sge, Option<u32>);

impl Outbox {
    /// Whether `gather` may be called so many times. It leaves half of what queues share.
    pub fn has_room_to_gather(&self, id: QueueId, count: usize) -> bool {
        let (queue, heads) = (&self.queues[id.0 as usize], &self.pools[0]);
        queue.state == State::Open
            && queue.pair.send.sges > 1
            && queue.outstanding() + count <= queue.depth.min(self.budget.spare / 2)
            && count + heads.block.count() as usize / 2 <= heads.free.len()
    }

    /// Sends on RC the `len` bytes that `fill` writes, followed by the piece if there is one. The
    /// last piece of a loan is reported by a notice.
    ///
    /// # Safety
    /// The piece stays pinned and unchanged until that notice.
    pub unsafe fn gather(
        &mut self,
        nic: &mut Nic,
        (id, peer): (QueueId, Slot),
        (len, fill): (usize, impl FnOnce(&mut [u8])),
        lent: Option<Lent>,
    ) {
        let (queue, heads) = (&mut self.queues[id.0 as usize], &mut self.pools[0]);
        let index = heads.free.pop().expect("the caller has checked for room");
        // SAFETY: a free buffer is in no request.
        fill(unsafe { heads.block.get_mut(index, len) });
        let is_last = matches!(lent, Some((_, Some(_))));
        let (request, signalled) = queue.enter(&mut self.budget, id, is_last);
        queue.hold(peer, 0, index, len);
        if let Some(lent) = lent {
            queue.record(peer, Holds::Lent(self.lent.insert(lent) as u32));
        }
        let post = Post { id: request, target: Target::Connected, signalled, more: !is_last };
        let pieces = (heads.block.sge(index, len), lent.map(|it| it.0));
        // SAFETY: the buffer stays out of the pool, and the caller keeps the piece.
        unsafe { self.post_gathered(nic, id, post, pieces) };
    }

    /// Sends at most [`BATCH`](super::BATCH) datagrams under one doorbell. Each is what `fill` writes into a buffer of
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
        for nth in 1..=count {
            let (queue, buffers) = (&mut self.queues[id.0 as usize], &mut self.pools[DATAGRAMS]);
            let index = buffers.free.pop().expect("the caller has counted the slots");
            // SAFETY: a free buffer is in no request.
            let (len, piece) = fill(unsafe { buffers.block.get_mut(index, room) });
            let (request, signalled) = queue.enter(&mut self.budget, id, nth == count);
            queue.hold(peer, DATAGRAMS, index, len);
            let post = Post { id: request, target, signalled, more: nth < count };
            let head = buffers.block.sge(index, len);
            // SAFETY: the buffer stays out of the pool, and the caller keeps the piece.
            unsafe { self.post_gathered(nic, id, post, (head, piece)) };
        }
        self.queues[id.0 as usize].next_number
    }

    unsafe fn post_gathered(
        &mut self,
        nic: &mut Nic,
        id: QueueId,
        post: Post,
        (head, piece): (Sge, Option<Sge>),
    ) {
        let (sender, device) = (&mut self.queues[id.0 as usize].sender, &mut *nic.device);
        // SAFETY: the callers have taken a slot, and keep both pieces.
        let posted = unsafe {
            match piece {
                Some(piece) => sender.send(device, post, [head, piece]),
                None => sender.send(device, post, [head]),
            }
        };
        self.check(nic, id, posted);
    }
}
