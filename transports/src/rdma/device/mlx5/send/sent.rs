//! Reads back WQEs that were posted. The adapter never writes them.

use std::slice;

use super::{Kind, SendRing};
use crate::rdma::device::mlx5::layout::*;

impl SendRing {
    /// The id of the request that a completion with this counter names.
    #[inline(always)]
    pub fn id(&self, counter: u16) -> u64 {
        self.id_at(self.offset(counter)).get()
    }

    /// The opcode and the number of segments of a WQE whose slot has not been used again.
    #[inline(always)]
    unsafe fn control(&self, position: u16) -> (u8, usize) {
        // SAFETY: the caller guarantees the queue.
        let start = unsafe { self.blocks.add(self.offset(position)).cast::<[u8; 8]>().read() };
        (start[3], start[7].into())
    }

    #[inline(always)]
    unsafe fn after(&self, position: u16) -> u16 {
        // SAFETY: the caller guarantees the queue.
        let (_, segments) = unsafe { self.control(position) };
        position.wrapping_add(segments.div_ceil(BLOCK / SEGMENT) as u16)
    }

    /// Takes the success of the WQE with this counter, and so of all before it.
    #[inline(always)]
    pub unsafe fn confirm(&self, counter: u16) {
        // SAFETY: the caller guarantees the queue.
        self.confirmed.set(unsafe { self.after(counter) });
    }

    /// Where a WQE's data starts, and where the WQE ends.
    unsafe fn data(&self, position: u16) -> std::ops::Range<usize> {
        // SAFETY: the caller guarantees the queue.
        let (opcode, segments) = unsafe { self.control(position) };
        let is_rdma = matches!(opcode, MLX5_OPCODE_RDMA_READ | MLX5_OPCODE_RDMA_WRITE);
        let head = match self.kind {
            Kind::Rc => 1,
            Kind::Xrc => 2,
            Kind::Ud => 4,
        };
        let offset = self.offset(position);
        offset + (head + usize::from(is_rdma)) * SEGMENT..offset + segments * SEGMENT
    }

    /// Copies a read's answer that came inside its CQE to the read's pieces.
    #[cold]
    pub unsafe fn scatter(&self, counter: u16, bytes: &[u8]) -> bool {
        // SAFETY: the pieces are the read's, which were the adapter's to write until now.
        unsafe {
            let piece = |offset| self.at(offset).cast::<DataSegment>().read();
            DataSegment::scatter(bytes, self.data(counter).step_by(SEGMENT).map(piece))
        }
    }

    /// The bytes of the inline request with this id, if no success has covered it.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn unconfirmed(&self, id: u64) -> Option<Vec<u8>> {
        let mut position = self.confirmed.get();
        // SAFETY: the caller guarantees the queue, and every read is within the ring.
        unsafe {
            for _ in 0..self.pair.send.depth {
                if position == self.posted.get() || self.id(position) == id {
                    break;
                }
                position = self.after(position);
            }
            let data = self.data(position);
            let head = u32::from_be(self.at(data.start).cast::<u32>().read());
            let len = head.checked_sub(MLX5_INLINE_SEG)? as usize;
            let is_it = position != self.posted.get() && self.id(position) == id;
            (is_it && INLINE_HEAD + len <= data.len()).then(|| {
                let runs = self.runs(data.start + INLINE_HEAD, len);
                runs.map(|(from, len)| slice::from_raw_parts(from, len)).concat()
            })
        }
    }
}
