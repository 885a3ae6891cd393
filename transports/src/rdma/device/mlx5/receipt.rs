//! A receive's CQE, read where it is before it is taken.

use std::ptr::with_exposed_provenance;
use std::slice;

use super::layout::{Cqe, DataSegment, MLX5_INLINE_SCATTER_32};
use super::{CompletionRing, ReceiveRing};
use crate::rdma::device::QpNum;

/// The most bytes inside an entry of 64.
const MOST_INSIDE: u32 = 32;

/// A successful receive at the front of a completion queue. Dropping it leaves it there.
///
/// # Safety
/// While it lives, its device is not used in any other way.
pub struct Receipt {
    cq: *const CompletionRing,
    ring: *const ReceiveRing,
    cqe: *const Cqe,
    index: usize,
    id: u64,
    piece: *const DataSegment,
}

impl Receipt {
    /// # Safety
    /// The queue exists; see also the type.
    #[inline(always)]
    pub(in crate::rdma::device) unsafe fn next(cq: &CompletionRing) -> Option<Self> {
        // SAFETY: the caller guarantees the queue, and the entry is written.
        unsafe {
            let (cqe, ring) = cq.next_receive::<false>()?;
            let index = ring.index_of(u16::from_be((*cqe).wqe_counter));
            Some(Self { cq, ring, cqe, index, id: ring.id(index).get(), piece: ring.piece(index) })
        }
    }

    /// The request's id.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The local queue pair, on RC.
    #[inline(always)]
    pub fn qp(&self) -> QpNum {
        // SAFETY: the entry stays as it is until the next is taken.
        unsafe { (*self.cqe).qp() }
    }

    /// The message, with a datagram's [`GRH_LEN`](crate::rdma::device::GRH_LEN) before it.
    ///
    /// # Safety
    /// The request had one piece.
    #[inline(always)]
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the adapter has put so many bytes in the entry or in the piece.
        unsafe {
            let start = match (*self.cqe).op_own & MLX5_INLINE_SCATTER_32 {
                0 => with_exposed_provenance(u64::from_be((*self.piece).addr) as usize),
                _ => self.cqe.cast(),
            };
            slice::from_raw_parts(start, u32::from_be((*self.cqe).byte_cnt) as usize)
        }
    }

    /// Takes it out of the completion queue. Its bytes stay until `post_again`, which has to follow.
    ///
    /// # Safety
    /// It is called once.
    #[inline(always)]
    pub unsafe fn consume(&self) {
        // SAFETY: the queue exists, and this is its next entry.
        unsafe { (*self.cq).consume() };
    }

    /// Gives the same buffer to the adapter again, under the same id.
    ///
    /// # Safety
    /// It has been consumed, and its [`Receiver`](crate::rdma::device::Receiver) is direct.
    #[inline(always)]
    pub unsafe fn post_again(self) {
        // SAFETY: the caller guarantees it, and a listed queue exists.
        unsafe { (*self.ring).repeat(self.index, self.id, self.piece) };
    }
}

/// The same for a message that is inside its entry, from a shared queue of buffers of one piece.
///
/// # Safety
/// As for [`Receipt`].
pub struct ShortReceipt {
    cq: *const CompletionRing,
    ring: *const ReceiveRing,
    cqe: *const Cqe,
}

impl ShortReceipt {
    /// # Safety
    /// The queue exists, and has just been found to have a message inside its next entry.
    #[inline(always)]
    pub(in crate::rdma::device) unsafe fn next(cq: &CompletionRing) -> Option<Self> {
        // SAFETY: the caller guarantees the queue and the entry.
        let (cqe, ring) = unsafe { cq.next_receive::<true>() }?;
        ring.is_plain_list().then_some(Self { cq, ring, cqe })
    }

    /// The local queue pair.
    #[inline(always)]
    pub fn qp(&self) -> QpNum {
        // SAFETY: the entry stays as it is until the next is taken.
        unsafe { (*self.cqe).qp() }
    }

    /// The message.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: as in `qp`, and an entry starts with so many bytes of a message at most.
        unsafe {
            let len = u32::from_be((*self.cqe).byte_cnt).min(MOST_INSIDE);
            slice::from_raw_parts(self.cqe.cast(), len as usize)
        }
    }

    /// Takes it out of the completion queue, and posts its unused buffer again. Its bytes stay.
    ///
    /// # Safety
    /// It is called once.
    #[inline(always)]
    pub unsafe fn consume(&self) {
        // SAFETY: both queues exist, and this is the next entry.
        unsafe {
            (*self.ring).repeat_in_list(u16::from_be((*self.cqe).wqe_counter));
            (*self.cq).consume();
        }
    }
}
