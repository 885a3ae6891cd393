//! Lets the sends of a burst share a doorbell.
//!
//! The first goes at once, so a lone one is never held and the adapter has work while the rest are
//! written. Those wait only for each other, and no longer than the call that makes them.

use super::{Outbox, QueueId};
use crate::rdma::port::nic::Nic;

/// The doorbell is rung once so many bytes wait for it.
const CHAIN_BYTES: usize = 16 << 10;
/// What a smaller send counts for.
const LEAST_BYTES: usize = 1 << 10;

#[derive(Clone, Copy, Default)]
pub struct Chain {
    is_open: bool,
    /// The queue that has had the latest send, and the bytes that wait there.
    latest: Option<(QueueId, usize)>,
}

impl Outbox {
    /// Pairs with `end_chain`.
    #[inline(always)]
    pub fn begin_chain(&mut self) {
        self.chain.is_open = true;
    }

    #[inline(always)]
    pub fn end_chain(&mut self, nic: &mut Nic) {
        self.ring(nic);
        self.chain = Chain::default();
    }

    /// Whether a send of so many bytes leaves the doorbell to a later one.
    #[inline(always)]
    pub(super) fn may_wait(&mut self, nic: &mut Nic, id: QueueId, len: usize) -> bool {
        self.chain.is_open && self.extend_chain(nic, id, len)
    }

    #[inline(never)]
    fn extend_chain(&mut self, nic: &mut Nic, id: QueueId, len: usize) -> bool {
        let waiting = match self.chain.latest {
            Some((latest, waiting)) if latest == id => waiting + len.max(LEAST_BYTES),
            _ => {
                self.ring(nic);
                CHAIN_BYTES
            }
        };
        self.chain.latest = Some((id, if waiting < CHAIN_BYTES { waiting } else { 0 }));
        waiting < CHAIN_BYTES
    }

    /// Has the adapter start on all that waits. It comes before any other use of the queue pair.
    #[inline(always)]
    pub(super) fn ring(&mut self, nic: &mut Nic) {
        if let Some((id, 1..)) = self.chain.latest {
            self.ring_now(nic, id);
        }
    }

    #[inline(never)]
    fn ring_now(&mut self, nic: &mut Nic, id: QueueId) {
        self.chain.latest = Some((id, 0));
        // SAFETY: the queue pair has just taken a send, and `retire` rings before it stops one.
        let rung = unsafe { self.queues[id.0 as usize].sender.flush(&mut *nic.device) };
        self.check(nic, id, rung);
    }
}
