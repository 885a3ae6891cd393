//! Posts receive buffers one at a time.

use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;

use super::BATCH;
use crate::rdma::device::mlx5::ReceiveRing;
use crate::rdma::device::{Device, PostError, Qp, RecvRequest, Sge, Srq};

/// Where buffers are posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveQueue {
    /// To a queue pair's own queue.
    Own(Qp),
    /// To a shared queue.
    Shared(Srq),
}

/// Posts buffers of one piece each to a receive queue.
///
/// # Safety
/// Its methods are called while the queue exists, with the device that it was made from, and
/// under the rules of [`Device::post_recv`].
pub struct Receiver {
    ring: Option<Arc<ReceiveRing>>,
    queue: ReceiveQueue,
    batch: usize,
    collected: Vec<(u64, Sge)>,
}

impl Receiver {
    /// Where posting takes a call to the driver, it collects `batch` buffers, or 16, for each.
    pub fn new(device: &mut dyn Device, queue: ReceiveQueue, batch: usize) -> Self {
        let ring = device.direct().and_then(|direct| direct.receive_ring(queue)).cloned();
        let (ring, batch) = (ring.filter(|ring| ring.pieces() == 1), batch.clamp(1, BATCH));
        Self { ring, queue, batch, collected: Vec::with_capacity(batch) }
    }

    /// Whether a [`Receipt`](super::Receipt) can post its buffers again.
    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        self.ring.is_some()
    }

    /// Posts a buffer, now or with its batch.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        device: &mut dyn Device,
        id: u64,
        buffer: Sge,
    ) -> Result<(), PostError> {
        if let Some(ring) = &self.ring {
            // SAFETY: the caller guarantees the queue and its room, and a request has one piece.
            unsafe { ring.post_one(id, buffer) };
            return Ok(());
        }
        self.collected.push((id, buffer));
        // SAFETY: the caller's promise is passed on.
        if self.collected.len() < self.batch { Ok(()) } else { unsafe { self.flush(device) } }
    }

    /// Posts the buffers that wait for their batch.
    ///
    /// # Safety
    /// See the type.
    #[inline(never)]
    pub unsafe fn flush(&mut self, device: &mut dyn Device) -> Result<(), PostError> {
        let requests: SmallVec<[_; BATCH]> = (self.collected.iter())
            .map(|(id, buffer)| RecvRequest { id: *id, sges: slice::from_ref(buffer) })
            .collect();
        // SAFETY: the caller guarantees the buffers.
        let posted = unsafe {
            match self.queue {
                ReceiveQueue::Own(qp) => device.post_recv(qp, &requests),
                ReceiveQueue::Shared(srq) => device.post_srq_recv(srq, &requests),
            }
        };
        drop(requests);
        self.collected.clear();
        posted
    }
}
