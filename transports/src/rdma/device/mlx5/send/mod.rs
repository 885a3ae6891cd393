//! Send queues.
//!
//! A WQE is a control segment, then what names its target, then its data, and may wrap round the
//! ring's end. libmlx5 has sized the ring for the largest WQE in every slot. The adapter learns of
//! WQEs from the doorbell record, which counts their blocks, and then from a write to its register.

mod request;
mod sent;
mod wqe;

use std::cell::{Cell, UnsafeCell};
use std::ptr::null;
use std::sync::Arc;

use super::dv::mlx5dv_qp;
use super::layout::*;
use super::mmio::{self, Doorbell};
use crate::rdma::device::{Ah, QueuePair, Target};

/// What a queue pair's requests name as their target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Rc,
    Xrc,
    Ud,
}

/// A device's address handles. Each is libmlx5's own vector, or null.
#[derive(Default)]
pub(super) struct Addresses(UnsafeCell<Vec<*const AddressVector>>);

// SAFETY: it is used only by the thread that has its device.
unsafe impl Send for Addresses {}
// SAFETY: as above.
unsafe impl Sync for Addresses {}

impl Addresses {
    /// # Safety
    /// The caller has the device, and the vector lasts until it is replaced.
    pub unsafe fn set(&self, ah: Ah, vector: *const AddressVector) {
        // SAFETY: the caller guarantees that no send is under way.
        let vectors = unsafe { &mut *self.0.get() };
        vectors.resize(vectors.len().max(ah.0 as usize + 1), null());
        vectors[ah.0 as usize] = vector;
    }
}

/// A send queue. Its `unsafe` methods need it to exist, and the caller to have its device.
pub struct SendRing {
    blocks: *mut u8,
    /// The ring's size in bytes, a power of two.
    len: usize,
    record: *mut u32,
    /// The blocks that were ever posted.
    posted: Cell<u16>,
    /// What `posted` was for the oldest WQE that no successful completion has covered.
    confirmed: Cell<u16>,
    /// The start of the last WQE, if the doorbell has not been rung for it.
    unrung: Cell<Option<u64>>,
    /// The most segments that BlueFlame takes: none while a WQE is unrung.
    pushable: Cell<usize>,
    blueflame_segments: usize,
    /// The id of the request that starts at each block.
    ids: Box<[Cell<u64>]>,
    doorbell: Arc<Doorbell>,
    addresses: Arc<Addresses>,
    kind: Kind,
    pair: QueuePair,
    /// The pair's number, at its place in a control segment.
    number_in_control: u64,
}

// SAFETY: it is used only by the thread that has its device.
unsafe impl Send for SendRing {}
// SAFETY: as above.
unsafe impl Sync for SendRing {}

impl SendRing {
    pub(super) fn new(
        (qp, pair, kind): (&mlx5dv_qp, QueuePair, Kind),
        (doorbell, blueflame_bytes): (Arc<Doorbell>, usize),
        addresses: Arc<Addresses>,
    ) -> Self {
        let blueflame_segments = blueflame_bytes / BLOCK * (BLOCK / SEGMENT);
        Self {
            blocks: qp.sq.buf,
            len: qp.sq.wqe_cnt as usize * BLOCK,
            record: qp.dbrec.wrapping_add(MLX5_SND_DBR),
            posted: Cell::new(0),
            confirmed: Cell::new(0),
            unrung: Cell::new(None),
            pushable: Cell::new(blueflame_segments),
            blueflame_segments,
            ids: vec![Cell::new(0); qp.sq.wqe_cnt as usize].into(),
            doorbell,
            addresses,
            kind,
            pair,
            number_in_control: u64::from(pair.number.0) << 8,
        }
    }

    #[inline(always)]
    fn offset(&self, position: u16) -> usize {
        (usize::from(position) * BLOCK) & (self.len - 1)
    }

    /// The address of a byte that may lie round the ring's end.
    #[inline(always)]
    fn at(&self, offset: usize) -> *mut u8 {
        self.blocks.wrapping_add(offset & (self.len - 1))
    }

    #[inline(always)]
    fn id_at(&self, offset: usize) -> &Cell<u64> {
        // SAFETY: there is an id for each block, and the callers' offsets are within the ring.
        unsafe { self.ids.get_unchecked(offset / BLOCK) }
    }

    fn suits(&self, target: Target) -> bool {
        self.kind
            == match target {
                Target::Connected => Kind::Rc,
                Target::Xrc(_) => Kind::Xrc,
                Target::Datagram { .. } => Kind::Ud,
            }
    }

    /// The parts of a range that lie before the ring's end and after it.
    fn runs(&self, offset: usize, len: usize) -> [(*mut u8, usize); 2] {
        let first = len.min(self.len - (offset & (self.len - 1)));
        [(self.at(offset), first), (self.blocks, len - first)]
    }

    #[inline(always)]
    unsafe fn publish(&self, posted: u16) {
        mmio::to_device();
        // SAFETY: the caller guarantees the queue.
        unsafe { self.record.write_volatile(u32::from(posted).to_be()) };
    }

    /// Rings the doorbell, if a WQE waits for that.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn flush(&self) {
        if let Some(last) = self.unrung.get() {
            // SAFETY: the caller guarantees the queue.
            unsafe { self.ring(last) };
        }
    }

    #[inline(always)]
    unsafe fn ring(&self, last: u64) {
        self.unrung.set(None);
        self.pushable.set(self.blueflame_segments);
        // SAFETY: the caller guarantees the queue, whose context keeps the register mapped.
        unsafe {
            self.publish(self.posted.get());
            self.doorbell.ring(last);
        }
    }

    /// Follows the queue pair's reset, in which libmlx5 has cleared the record.
    pub(super) fn reset(&self) {
        self.posted.set(0);
        self.confirmed.set(0);
        self.unrung.set(None);
        self.pushable.set(self.blueflame_segments);
    }
}
