//! Receive queues.
//!
//! A queue pair's own queue is a ring, whose WQEs complete in order. A shared queue is a list that
//! is linked through its WQEs: they are posted at its head, complete in any order, and then go to
//! its tail. The last WQE of the list is never posted, so the adapter never reads a stale link.

use std::cell::Cell;

use super::dv::{mlx5dv_qp, mlx5dv_srq};
use super::layout::{DataSegment, MLX5_RCV_DBR, NEXT_WQE_INDEX, SEGMENT};
use super::mmio;
use crate::rdma::device::{PostError, RecvRequest, Sge};

/// The size of a shared queue's WQE of one piece.
const LIST_STRIDE: usize = 2 * SEGMENT;

/// A receive queue. Its `unsafe` methods need it to exist, and the caller to have its device.
pub struct ReceiveRing {
    wqes: *mut u8,
    stride: usize,
    /// The number of WQEs, less one.
    mask: usize,
    record: *mut u32,
    is_shared: bool,
    is_plain_list: bool,
    /// The WQE that is posted next.
    head: Cell<usize>,
    /// In a list the last WQE, and in a ring how many have completed.
    tail: Cell<usize>,
    posted: Cell<u16>,
    ids: Box<[Cell<u64>]>,
}

// SAFETY: it is used only by the thread that has its device.
unsafe impl Send for ReceiveRing {}
// SAFETY: as above.
unsafe impl Sync for ReceiveRing {}

impl ReceiveRing {
    pub(super) fn own(qp: &mlx5dv_qp) -> Self {
        Self::new(qp.rq.buf, qp.rq.wqe_cnt, qp.rq.stride, qp.dbrec.wrapping_add(MLX5_RCV_DBR))
    }

    /// libmlx5 has linked the WQEs from `head` to `tail` in order.
    pub(super) fn shared(srq: &mlx5dv_srq) -> Self {
        let (head, tail) = (Cell::new(srq.head as usize), Cell::new(srq.tail as usize));
        let ring = Self::new(srq.buf, srq.tail + 1, srq.stride, srq.dbrec);
        Self { is_shared: true, is_plain_list: ring.stride == LIST_STRIDE, head, tail, ..ring }
    }

    fn new(wqes: *mut u8, count: u32, stride: u32, record: *mut u32) -> Self {
        let (count, stride) = (count.next_power_of_two() as usize, stride as usize);
        let (head, tail, posted) = Default::default();
        let ids = vec![Cell::new(0); count].into();
        let (mask, is_shared, is_plain_list) = (count - 1, false, false);
        Self { wqes, stride, mask, record, is_shared, is_plain_list, head, tail, posted, ids }
    }

    /// How many pieces a WQE holds.
    pub fn pieces(&self) -> usize {
        self.stride / SEGMENT - usize::from(self.is_shared)
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    #[inline(always)]
    fn wqe(&self, index: usize) -> *mut u8 {
        self.wqes.wrapping_add(index * self.stride)
    }

    #[inline(always)]
    fn link(&self, index: usize) -> *mut u16 {
        self.wqe(index).wrapping_add(NEXT_WQE_INDEX).cast()
    }

    #[inline(always)]
    pub(super) fn id(&self, index: usize) -> &Cell<u64> {
        // SAFETY: there is an id for each index up to the mask.
        unsafe { self.ids.get_unchecked(index & self.mask) }
    }

    /// Takes the next WQE for a request, and gives the place of its pieces.
    #[inline(always)]
    unsafe fn take(&self, id: u64) -> *mut DataSegment {
        let index = self.head.get();
        self.id(index).set(id);
        self.posted.set(self.posted.get().wrapping_add(1));
        if self.is_shared {
            // SAFETY: the caller guarantees the queue.
            self.head.set(u16::from_be(unsafe { self.link(index).read() }).into());
            self.wqe(index).wrapping_add(SEGMENT).cast()
        } else {
            self.head.set((index + 1) & self.mask);
            self.wqe(index).cast()
        }
    }

    #[inline(always)]
    unsafe fn publish(&self) {
        let count = u32::from(self.posted.get()).to_be();
        mmio::to_device();
        // SAFETY: the caller guarantees the queue.
        unsafe { self.record.write_volatile(count) };
    }

    /// # Safety
    /// The queue has room, its WQEs hold one piece, and the buffer is the adapter's to write.
    #[inline(always)]
    pub unsafe fn post_one(&self, id: u64, buffer: Sge) {
        // SAFETY: the caller guarantees it.
        unsafe {
            self.take(id).write(DataSegment::new(buffer));
            self.publish();
        }
    }

    /// The WQE that a completion with this counter would name.
    #[inline(always)]
    pub(super) fn index_of(&self, counter: u16) -> usize {
        self.mask & if self.is_shared { counter.into() } else { self.tail.get() }
    }

    /// A WQE's first piece.
    #[inline(always)]
    pub(super) fn piece(&self, index: usize) -> *mut DataSegment {
        self.wqe(index).cast::<DataSegment>().wrapping_add(self.is_shared.into())
    }

    /// Frees a WQE of one piece that has completed, and posts its request again.
    #[inline(always)]
    pub(super) unsafe fn repeat(&self, index: usize, id: u64, piece: *const DataSegment) {
        // SAFETY: the caller guarantees the queue, in which this makes room.
        unsafe {
            if self.is_shared {
                return self.repeat_in_list(index as u16);
            }
            self.complete(index as u16);
            self.take(id).write(piece.read());
            self.publish();
        }
    }

    /// Whether it is shared, and each WQE has one piece.
    #[inline(always)]
    pub(super) fn is_plain_list(&self) -> bool {
        self.is_plain_list
    }

    /// As `repeat`, for the WQE with this counter of such a queue.
    #[inline(always)]
    pub(super) unsafe fn repeat_in_list(&self, counter: u16) {
        let wqe = |index: usize| self.wqes.wrapping_add(index * LIST_STRIDE);
        let link = |index| wqe(index).wrapping_add(NEXT_WQE_INDEX).cast::<u16>();
        let piece = |index| wqe(index).wrapping_add(SEGMENT).cast::<DataSegment>();
        let (index, head) = (usize::from(counter), self.head.get());
        // SAFETY: the caller guarantees the queue, and the adapter names one of its WQEs.
        unsafe {
            link(self.tail.replace(index)).write(counter.to_be());
            self.head.set(u16::from_be(link(head).read()).into());
            self.ids.get_unchecked(head).set(self.ids.get_unchecked(index).get());
            piece(head).write(piece(index).read());
            self.posted.set(self.posted.get().wrapping_add(1));
            self.publish();
        }
    }

    fn is_full(&self) -> bool {
        if self.is_shared {
            self.head == self.tail
        } else {
            usize::from(self.posted.get().wrapping_sub(self.tail.get() as u16)) > self.mask
        }
    }

    /// # Safety
    /// As for `Device::post_recv`; see also the type.
    pub unsafe fn post(&self, requests: &[RecvRequest<'_>]) -> Result<(), PostError> {
        let result = requests.iter().enumerate().try_for_each(|(posted, request)| {
            if request.sges.len() > self.pieces() || self.is_full() {
                let errno = if self.is_full() { libc::ENOMEM } else { libc::EINVAL };
                return Err(PostError { posted, errno });
            }
            let pieces = request.sges.iter().map(|&piece| DataSegment::new(piece));
            // SAFETY: the WQE is free, and no more pieces are written than it holds.
            unsafe {
                let first = self.take(request.id);
                for (nth, piece) in (0..self.pieces()).zip(pieces.chain([DataSegment::END])) {
                    first.add(nth).write(piece);
                }
            }
            Ok(())
        });
        // SAFETY: the caller guarantees the queue.
        unsafe { self.publish() };
        result
    }

    /// Frees the WQE of a completion with this counter, and gives its index.
    #[inline(always)]
    pub(super) unsafe fn complete(&self, counter: u16) -> usize {
        let tail = self.tail.get();
        if !self.is_shared {
            self.tail.set(tail.wrapping_add(1));
            return tail & self.mask;
        }
        // SAFETY: the caller guarantees the queue.
        unsafe { self.link(tail).write(counter.to_be()) };
        self.tail.set(counter.into());
        counter.into()
    }

    /// Copies a message that came inside its CQE to the buffer of the WQE that has just completed,
    /// and says whether it fitted.
    pub(super) unsafe fn scatter(&self, index: usize, bytes: &[u8]) -> bool {
        let first = self.piece(index);
        // SAFETY: the pieces are the request's, which was the adapter's to write until now.
        unsafe { DataSegment::scatter(bytes, (0..self.pieces()).map(|nth| first.add(nth).read())) }
    }

    /// Follows a queue pair's reset, which leaves a shared queue as it is.
    pub(super) fn reset(&self) {
        if !self.is_shared {
            self.head.set(0);
            self.tail.set(0);
            self.posted.set(0);
        }
    }
}
