//! The fixed receive buffers: one pool for UD, and one for each shared queue of RC and of XRC.
//!
//! A buffer belongs to the device from when it is posted until its completion is polled, and goes
//! back in a batch soon after. No frame keeps one, so a receiver that polls always drains.

use super::QpType;
use super::nic::{Block, Nic, Request, note};
use crate::rdma::device::{self, Completion, PostError, Qp, RecvRequest, Sge, Srq};

const BATCH: usize = 16;

/// Where a pool's buffers are posted.
#[derive(Clone, Copy)]
pub enum Queue {
    Own(Qp),
    Shared(Srq),
}

struct Pool {
    qp_type: QpType,
    queue: Queue,
    block: Block,
    len: usize,
    spent: Vec<u32>,
    /// How many spent buffers are worth a call.
    threshold: usize,
}

#[derive(Default)]
pub struct Inbox {
    pools: Vec<Pool>,
    needs_refill: bool,
}

impl Inbox {
    /// Adds a pool, whose buffers the next `refill` posts.
    pub fn add(
        &mut self,
        nic: &mut Nic,
        qp_type: QpType,
        queue: Queue,
        (count, len): (u32, usize),
    ) -> device::Result<()> {
        let block = nic.block(count, len)?;
        let threshold = (count as usize / 8).clamp(1, BATCH);
        let spent = (0..count).collect();
        self.pools.push(Pool { qp_type, queue, block, len, spent, threshold });
        self.needs_refill = true;
        Ok(())
    }

    /// Takes back the buffer of a completed receive, and gives what it holds.
    ///
    /// # Safety
    /// `pool` and `buffer` are from the id of `done`, which was just polled.
    #[inline]
    pub unsafe fn take(&mut self, pool: u8, buffer: u32, done: &Completion) -> (QpType, &[u8]) {
        let pool = &mut self.pools[usize::from(pool)];
        pool.spent.push(buffer);
        self.needs_refill |= pool.spent.len() >= pool.threshold;
        let len = if done.status().is_ok() { done.byte_len().min(pool.len) } else { 0 };
        // SAFETY: the request has completed, and the borrow keeps `refill` from posting it again.
        (pool.qp_type, unsafe { pool.block.get(buffer, len) })
    }

    #[inline]
    pub fn needs_refill(&self) -> bool {
        self.needs_refill
    }

    #[inline(never)]
    pub fn refill(&mut self, nic: &mut Nic) -> Result<(), PostError> {
        self.needs_refill = false;
        self.pools.iter_mut().zip(0..).try_for_each(|(pool, number)| pool.post(number, nic))
    }

    /// Destroys the shared queues, once no queue pair uses them.
    pub fn close(&mut self, nic: &mut Nic) {
        for pool in self.pools.drain(..) {
            if let Queue::Shared(srq) = pool.queue {
                note(nic.device.destroy_srq(srq));
            }
        }
    }
}

impl Pool {
    fn post(&mut self, pool: u8, nic: &mut Nic) -> Result<(), PostError> {
        while self.spent.len() >= self.threshold {
            let rest = self.spent.len().saturating_sub(BATCH);
            let buffers = &self.spent[rest..];
            let mut sges = [Sge::default(); BATCH];
            let mut requests = [RecvRequest { id: 0, sges: &[] }; BATCH];
            for ((&buffer, sge), request) in buffers.iter().zip(&mut sges).zip(&mut requests) {
                *sge = self.block.sge(buffer, self.len);
                let id = Request::Receive { pool, buffer }.id();
                *request = RecvRequest { id, sges: std::slice::from_ref(sge) };
            }
            let requests = &requests[..buffers.len()];
            // SAFETY: the buffers outlive the device, and only `take` reads them, once completed.
            let posted = unsafe {
                match self.queue {
                    Queue::Own(qp) => nic.device.post_recv(qp, requests),
                    Queue::Shared(srq) => nic.device.post_srq_recv(srq, requests),
                }
            };
            self.spent.truncate(rest);
            posted?;
        }
        Ok(())
    }
}
