//! Takes completions one at a time.

use std::sync::Arc;

use super::BATCH;
use crate::rdma::device::mlx5::{CompletionRing, Receipt, ShortReceipt};
use crate::rdma::device::{Completion, Cq, Device, Polled, Result};

/// The only reader of a completion queue: it may hold completions that it has not yet given out.
///
/// # Safety
/// Its methods are called while the queue exists, and with the device that it was made from.
pub struct Poller {
    ring: Option<Arc<CompletionRing>>,
    cq: Cq,
    /// The part of `batch` that is yet to be given out.
    waiting: std::ops::Range<usize>,
    /// Whether the driver last gave all that it was asked for.
    was_full: bool,
    batch: [Completion; BATCH],
}

/// The oldest completion of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Front {
    /// The queue is empty.
    Nothing,
    /// A receive whose message is inside it.
    Short,
    /// Any other in the adapter's own queue.
    Direct,
    /// One that the driver has given, or an error.
    Polled,
}

impl Poller {
    /// The reader of `cq`.
    pub fn new(device: &mut dyn Device, cq: Cq) -> Self {
        let ring = device.direct().and_then(|direct| direct.completion_ring(cq)).cloned();
        Self { ring, cq, waiting: 0..0, was_full: false, batch: Default::default() }
    }

    /// What is at the front of the queue now. An error is left for [`next`](Self::next). The driver
    /// is asked for just one unless `many` are wanted, since a second costs as much as an empty poll.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn front(&mut self, device: &mut dyn Device, many: bool) -> Front {
        let Some(ring) = &self.ring else {
            let most = if many { BATCH } else { 1 };
            let is_empty = self.waiting.is_empty() && matches!(self.refill(device, most), Ok(0));
            return if is_empty { Front::Nothing } else { Front::Polled };
        };
        // SAFETY: the caller guarantees the queue.
        unsafe {
            match ring.has_entry() {
                false => Front::Nothing,
                true if ring.has_message_inside() => Front::Short,
                true => Front::Direct,
            }
        }
    }

    /// The oldest completion, without taking it.
    ///
    /// # Safety
    /// See the type, and [`ShortReceipt`]. The `front` has just been found to be short.
    #[inline(always)]
    pub unsafe fn peek_short(&self) -> Option<ShortReceipt> {
        // SAFETY: the caller's promise is passed on.
        unsafe { ShortReceipt::next(self.ring.as_ref()?) }
    }

    /// The oldest completion, or `None` if the queue is empty now.
    ///
    /// # Safety
    /// See the type. Its receive buffers have at least 64 bytes each.
    #[inline(always)]
    pub unsafe fn next(&mut self, device: &mut dyn Device) -> Result<Option<Polled>> {
        if let Some(ring) = &self.ring {
            // SAFETY: the caller guarantees the queue.
            return Ok(unsafe { ring.next() });
        }
        if self.waiting.is_empty() {
            self.refill(device, BATCH)?;
        }
        Ok(self.waiting.next().map(|nth| Polled::from(&self.batch[nth % BATCH])))
    }

    /// The oldest completion, if it is of a receive and can be seen without being taken.
    ///
    /// # Safety
    /// See the type, and [`Receipt`].
    #[inline(always)]
    pub unsafe fn peek(&self) -> Option<Receipt> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Receipt::next(self.ring.as_ref()?) }
    }

    /// The oldest completion that the driver has given, if it is a success. `skip` takes it.
    #[inline(always)]
    pub fn peek_polled(&self) -> Option<Polled> {
        let done = self.batch[..self.waiting.end.min(BATCH)].get(self.waiting.start)?;
        done.status().is_ok().then(|| Polled::from(done))
    }

    /// Takes the completion that `peek_polled` gave.
    #[inline(always)]
    pub fn skip(&mut self) {
        self.waiting.start += 1;
    }

    /// Whether another completion is there, or is likely to be.
    ///
    /// # Safety
    /// The queue exists, and no other thread is using its device.
    #[inline(always)]
    pub unsafe fn has_more(&self) -> bool {
        match &self.ring {
            // SAFETY: the caller guarantees the queue.
            Some(ring) => unsafe { ring.has_entry() },
            None => !self.waiting.is_empty() || self.was_full,
        }
    }

    #[inline(always)]
    fn refill(&mut self, device: &mut dyn Device, most: usize) -> Result<usize> {
        self.waiting = 0..device.poll_briefly(self.cq, &mut self.batch[..most])?;
        self.was_full = self.waiting.end == most;
        Ok(self.waiting.end)
    }
}
