//! The fixed receive buffers: one pool for UD, and one for each shared queue of RC and of XRC.
//!
//! A buffer belongs to the device from when it is posted until its completion is polled, and goes
//! back as soon as its message is taken. No frame keeps one, so a receiver that polls always drains.

use super::QpType;
use super::nic::{Block, Nic, Request, note};
pub use crate::rdma::device::ReceiveQueue as Queue;
use crate::rdma::device::{self, Polled, PostError, Receiver, Sge};

/// The most buffers that wait to go back, on a device that takes them in batches.
const BATCH: usize = 16;

pub struct Pool {
    pub qp_type: QpType,
    queue: Queue,
    receiver: Receiver,
    block: Block,
    len: usize,
}

#[derive(Default)]
pub struct Inbox {
    pools: Vec<Pool>,
}

/// A buffer whose receive has completed. Pairs with `give_back`.
pub struct Filled<'a> {
    pub pool: &'a mut Pool,
    done: Polled,
    buffer: Sge,
}

impl Inbox {
    /// Adds a pool, and posts its buffers.
    pub fn add(
        &mut self,
        nic: &mut Nic,
        qp_type: QpType,
        queue: Queue,
        (count, len): (u32, usize),
    ) -> device::Result<()> {
        let (block, pool) = (nic.block(count, len)?, self.pools.len() as u8);
        let device = &mut *nic.device;
        let mut receiver = Receiver::new(device, queue, (count as usize / 8).clamp(1, BATCH));
        // SAFETY: the queue is this device's, the buffers outlive it, and only `Filled` reads them.
        let posted = unsafe {
            (0..count)
                .try_for_each(|buffer| {
                    let id = Request::Receive { pool, buffer }.id();
                    receiver.post(device, id, block.sge(buffer, len))
                })
                .and_then(|()| receiver.flush(device))
        };
        self.pools.push(Pool { qp_type, queue, receiver, block, len });
        let call = "posting receive buffers";
        posted.map_err(|PostError { errno, .. }| device::Error::Os { call, errno })
    }

    /// The buffer of a completion, if that is of a [`Request::Receive`].
    ///
    /// # Safety
    /// `done` was just polled, and no other is until the result is gone.
    #[inline(always)]
    pub unsafe fn take(&mut self, done: Polled) -> Option<Filled<'_>> {
        // Any other request's id is beyond every pool.
        let pool = self.pools.get_mut((done.id() >> 32) as usize)?;
        Some(Filled { buffer: pool.block.sge(done.id() as u32, pool.len), pool, done })
    }

    /// What fills the buffer of this request, if it is one that is posted directly.
    #[inline(always)]
    pub fn direct_type(&self, id: u64) -> Option<QpType> {
        let pool = self.pools.get((id >> 32) as usize)?;
        pool.receiver.is_direct().then_some(pool.qp_type)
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

impl Filled<'_> {
    /// The message, which is empty if the receive has failed.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        if self.done.status().is_err() {
            return &[];
        }
        let start = self.done.data(std::ptr::with_exposed_provenance(self.buffer.addr as usize));
        // SAFETY: the receive has put so many bytes there, and the borrow keeps it from being posted.
        unsafe { std::slice::from_raw_parts(start, self.done.byte_len().min(self.pool.len)) }
    }

    #[inline(always)]
    pub fn give_back(self, nic: &mut Nic) -> Result<(), PostError> {
        // SAFETY: as in `Inbox::add`; the queue lasts as long as its pool.
        unsafe { self.pool.receiver.post(&mut *nic.device, self.done.id(), self.buffer) }
    }
}
