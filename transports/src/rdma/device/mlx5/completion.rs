//! Completion queues.
//!
//! The adapter writes an entry's last byte last. Its lowest bit says which lap of the ring the
//! entry is from. The ring is longer than the queue's depth, so the entry that was polled last is
//! not written again before the next is polled.

use std::cell::{Cell, UnsafeCell};
use std::ptr::null;
use std::slice;
use std::sync::Arc;

use super::dv::mlx5dv_cq;
use super::layout::*;
use super::{ReceiveRing, SendRing, mmio};
use crate::rdma::device::verbs::sys::{IBV_WC_GENERAL_ERR, IBV_WC_LOC_LEN_ERR};
use crate::rdma::device::{Completion, Polled, QpNum};

/// The words of the doorbell record.
const CONSUMED: usize = 0;
const ARMED: usize = 1;

/// The queues that complete here under one user index.
#[derive(Clone, Default)]
pub(super) struct Source {
    pub send: Option<Arc<SendRing>>,
    pub receive: Option<Arc<ReceiveRing>>,
}

/// A completion queue. Its `unsafe` methods need it to exist, and the caller to have its device.
pub struct CompletionRing {
    next: Cell<*mut Cqe>,
    /// The owner bit of this lap's entries.
    lap: Cell<u8>,
    consumed: Cell<u32>,
    first: *mut Cqe,
    end: *mut Cqe,
    stride: usize,
    record: *mut u32,
    sources: UnsafeCell<Vec<Source>>,
    number: u32,
    register: *mut u8,
    /// The notices that were read. The adapter ignores a request for one with another count.
    notices: Cell<u32>,
}

// SAFETY: it is used only by the thread that has its device.
unsafe impl Send for CompletionRing {}
// SAFETY: as above.
unsafe impl Sync for CompletionRing {}

/// An entry that has been consumed.
struct Entry<'a> {
    cqe: *const Cqe,
    polled: Polled,
    /// For a receive, its queue and WQE.
    buffer: Option<(&'a ReceiveRing, usize)>,
}

impl CompletionRing {
    /// # Safety
    /// The queue is new, and nothing completes on it yet.
    pub(super) unsafe fn new(cq: &mlx5dv_cq) -> Self {
        let (count, stride) = (cq.cqe_cnt as usize, cq.cqe_size as usize);
        let first = cq.buf.wrapping_add(stride - size_of::<Cqe>()).cast::<Cqe>();
        for nth in 0..count {
            // SAFETY: the entry is in the ring. As one of the lap before the first, it takes no
            // check of its own.
            unsafe { (*first.byte_add(nth * stride)).op_own = MLX5_CQE_INVALID << 4 | 1 };
        }
        Self {
            next: Cell::new(first),
            lap: Cell::new(0),
            consumed: Cell::new(0),
            first,
            end: first.wrapping_byte_add(count * stride),
            stride,
            record: cq.dbrec,
            sources: UnsafeCell::default(),
            number: cq.cqn,
            register: cq.cq_uar.wrapping_add(MLX5_CQ_DOORBELL),
            notices: Cell::new(0),
        }
    }

    /// Changes what completes here under a user index.
    pub(super) unsafe fn change_source(&self, index: u32, change: impl FnOnce(&mut Source)) {
        // SAFETY: the caller has the device, so no poll is under way.
        let sources = unsafe { &mut *self.sources.get() };
        sources.resize(sources.len().max(index as usize + 1), Source::default());
        change(&mut sources[index as usize]);
    }

    #[inline(always)]
    unsafe fn is_written(cqe: *const Cqe, lap: u8) -> bool {
        // SAFETY: the caller guarantees the queue.
        (unsafe { (&raw const (*cqe).op_own).read_volatile() } ^ lap) & MLX5_CQE_OWNER_MASK == 0
    }

    /// Whether an entry waits. It may be one that `next` drops.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn has_entry(&self) -> bool {
        // SAFETY: the caller guarantees the queue.
        unsafe { Self::is_written(self.next.get(), self.lap.get()) }
    }

    /// The oldest completion.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn next(&self) -> Option<Polled> {
        // SAFETY: the caller guarantees the queue.
        unsafe { self.take() }.map(|entry| entry.polled)
    }

    #[inline(always)]
    unsafe fn take(&self) -> Option<Entry<'_>> {
        // SAFETY: the caller guarantees the queue, and an entry is read only once it is written.
        unsafe {
            while self.has_entry() {
                mmio::from_device();
                let cqe = self.next.get();
                self.consume();
                if let Some(entry) = self.decode(cqe) {
                    return Some(entry);
                }
            }
        }
        None
    }

    /// Steps past the next entry, which is written.
    #[inline(always)]
    pub(super) unsafe fn consume(&self) {
        let consumed = self.consumed.get().wrapping_add(1);
        self.next.set(self.next.get().wrapping_byte_add(self.stride));
        if self.next.get() == self.end {
            self.start_lap();
        }
        self.consumed.set(consumed);
        // SAFETY: the caller guarantees the queue.
        unsafe { self.record.add(CONSUMED).write_volatile((consumed & LOW_24).to_be()) };
    }

    /// Whether the next entry is written, and is of a plain receive with just these scatter flags of
    /// those in `mask`.
    #[inline(always)]
    unsafe fn is_receive(&self, mask: u8, scatter: u8) -> bool {
        // SAFETY: the caller guarantees the queue.
        let op_own = unsafe { (&raw const (*self.next.get()).op_own).read_volatile() };
        let mask = 0xf0 | MLX5_INLINE_SCATTER_64 | MLX5_CQE_OWNER_MASK | mask;
        (op_own ^ self.lap.get()) & mask == MLX5_CQE_RESP_SEND << 4 | scatter
    }

    /// Whether the next entry is of a receive whose message is inside it.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn has_message_inside(&self) -> bool {
        // SAFETY: the caller guarantees the queue.
        unsafe { self.is_receive(MLX5_INLINE_SCATTER_32, MLX5_INLINE_SCATTER_32) }
    }

    /// The next entry and its queue, if it is of a plain receive. It is not consumed. With
    /// `IS_KNOWN`, it `has_message_inside`.
    #[inline(always)]
    pub(super) unsafe fn next_receive<const IS_KNOWN: bool>(
        &self,
    ) -> Option<(*const Cqe, &ReceiveRing)> {
        // SAFETY: the caller guarantees the queue, and an entry is read only once it is written.
        unsafe {
            if !IS_KNOWN && !self.is_receive(0, 0) {
                return None;
            }
            mmio::from_device();
            let (cqe, sources) = (self.next.get(), &*self.sources.get());
            let source = sources.get((u32::from_be((*cqe).srqn_uidx) & LOW_24) as usize)?;
            Some((cqe, source.receive.as_deref()?))
        }
    }

    #[cold]
    #[inline(always)]
    fn start_lap(&self) {
        self.next.set(self.first);
        self.lap.set(self.lap.get() ^ 1);
    }

    /// Frees the WQE that an entry names. Gives `None` if its queue is gone.
    #[inline(always)]
    unsafe fn decode(&self, cqe: *const Cqe) -> Option<Entry<'_>> {
        // SAFETY: the caller guarantees the entry, and a listed queue exists.
        unsafe {
            let &Cqe { srqn_uidx, byte_cnt, wqe_counter, op_own, .. } = &*cqe;
            let sources = &*self.sources.get();
            let source = sources.get((u32::from_be(srqn_uidx) & LOW_24) as usize)?;
            let (counter, len) = (u16::from_be(wqe_counter), u32::from_be(byte_cnt));
            let inside = if op_own & MLX5_INLINE_SCATTER_32 != 0 {
                cqe.cast::<u8>()
            } else if op_own & MLX5_INLINE_SCATTER_64 != 0 {
                cqe.wrapping_sub(1).cast()
            } else {
                null()
            };
            let (opcode, qp) = (op_own >> 4, (*cqe).qp());
            if matches!(opcode, MLX5_CQE_RESP_SEND | MLX5_CQE_RESP_SEND_IMM) {
                let ring = source.receive.as_deref()?;
                let index = ring.complete(counter);
                let polled = Polled { id: ring.id(index).get(), status: 0, len, qp, inside };
                return Some(Entry { cqe, polled, buffer: Some((ring, index)) });
            }
            let (id, status) = if opcode == MLX5_CQE_REQ {
                let ring = source.send.as_deref()?;
                let fits = inside.is_null()
                    || ring.scatter(counter, slice::from_raw_parts(inside, len as usize));
                ring.confirm(counter);
                (ring.id(counter), if fits { 0 } else { IBV_WC_LOC_LEN_ERR })
            } else {
                (Self::failed(source, opcode, counter)?, status_of((*cqe).syndrome))
            };
            Some(Entry {
                cqe,
                polled: Polled { id, status, len, qp, inside: null() },
                buffer: None,
            })
        }
    }

    /// The id of a request that has failed.
    #[cold]
    unsafe fn failed(source: &Source, opcode: u8, counter: u16) -> Option<u64> {
        if opcode == MLX5_CQE_REQ_ERR {
            return Some(source.send.as_ref()?.id(counter));
        }
        let ring = source.receive.as_ref()?;
        // SAFETY: a listed queue exists.
        Some(ring.id(unsafe { ring.complete(counter) }).get())
    }

    /// As `Device::poll`.
    pub(super) unsafe fn poll(&self, into: &mut [Completion]) -> usize {
        for (count, place) in into.iter_mut().enumerate() {
            // SAFETY: the caller guarantees the queue.
            match unsafe { self.take() } {
                // SAFETY: the entry was just taken.
                Some(entry) => *place = unsafe { entry.in_full() },
                None => return count,
            }
        }
        into.len()
    }

    /// Makes void the waiting entries of a queue that was reset or destroyed, since its index and
    /// its WQEs will be used again. libmlx5 leaves that to us.
    pub(super) unsafe fn discard(&self, index: u32) {
        let (mut cqe, mut lap) = (self.next.get(), self.lap.get());
        // SAFETY: the caller guarantees the queue, and an entry is ours once it is written. The
        // walk ends within a lap, at an entry from the one before.
        unsafe {
            let sources = &*self.sources.get();
            let receive = sources.get(index as usize).and_then(|it| it.receive.as_ref());
            while Self::is_written(cqe, lap) {
                mmio::from_device();
                if u32::from_be((*cqe).srqn_uidx) & LOW_24 == index {
                    (*cqe).srqn_uidx = LOW_24.to_be();
                    let is_receive = !matches!((*cqe).op_own >> 4, MLX5_CQE_REQ | MLX5_CQE_REQ_ERR);
                    if let Some(ring) = receive.filter(|ring| is_receive && ring.is_shared()) {
                        ring.complete(u16::from_be((*cqe).wqe_counter));
                    }
                }
                cqe = cqe.wrapping_byte_add(self.stride);
                if cqe == self.end {
                    (cqe, lap) = (self.first, lap ^ 1);
                }
            }
        }
    }

    pub(super) fn count_notice(&self) {
        self.notices.set(self.notices.get().wrapping_add(1));
    }

    /// Asks for a notice of the next entry, solicited or not.
    pub(super) unsafe fn arm(&self) {
        let request = (self.notices.get() & 3) << 28 | self.consumed.get() & LOW_24;
        // SAFETY: the caller guarantees the queue, whose context keeps the register mapped.
        unsafe {
            self.record.add(ARMED).write_volatile(request.to_be());
            mmio::write(self.register, (u64::from(request) << 32 | u64::from(self.number)).to_be());
        }
    }
}

#[cold]
fn status_of(syndrome: u8) -> u32 {
    SYNDROMES.iter().find(|known| known.0 == syndrome).map_or(IBV_WC_GENERAL_ERR, |known| known.1)
}

impl Entry<'_> {
    /// All that verbs would report, with a message that came inside the entry put in its buffer.
    unsafe fn in_full(self) -> Completion {
        // SAFETY: the caller guarantees that the entry is the last one taken.
        let (cqe, Polled { id, status, len, qp, inside }) = (unsafe { &*self.cqe }, self.polled);
        let mut done = Completion { id, status, qp, ..Completion::default() };
        let Some((ring, index)) = self.buffer else {
            done.vendor_error = if status == 0 { 0 } else { cqe.vendor_err_synd.into() };
            return done;
        };
        (done.opcode, done.byte_len) = (Completion::RECEIVE, len);
        if cqe.op_own >> 4 == MLX5_CQE_RESP_SEND_IMM {
            (done.immediate, done.flags) = (cqe.imm_inval_pkey, Completion::HAS_IMMEDIATE);
        }
        if inside.is_null() {
            // Bytes inside the entry would lie over these fields.
            let source = u32::from_be(cqe.flags_rqpn);
            (done.source_qp, done.source_lid) = (QpNum(source & LOW_24), u16::from_be(cqe.slid));
            done.flags |= if source >> 28 & 3 == 0 { 0 } else { Completion::HAS_GRH };
            return done;
        }
        // SAFETY: the entry holds so many bytes, and the WQE has not been posted again.
        if !unsafe { ring.scatter(index, slice::from_raw_parts(inside, len as usize)) } {
            done.status = IBV_WC_LOC_LEN_ERR;
        }
        done
    }
}
