//! Writes a WQE: first its target, then its data in place, and last its control segment.

use super::SendRing;
use crate::rdma::device::mlx5::layout::*;
use crate::rdma::device::{Post, Sge, Target};

/// A WQE that has its target, and is yet to be posted.
pub struct Wqe<'a> {
    ring: &'a SendRing,
    /// `posted`, as it was when this was started.
    position: u16,
    /// Where it starts in the ring.
    pub(super) offset: usize,
    start: *mut u8,
    /// The bytes before its data.
    pub(super) head: usize,
    /// Whether it is known not to wrap.
    is_unbroken: bool,
}

#[inline(always)]
fn head_len(target: Target) -> usize {
    match target {
        Target::Connected => SEGMENT,
        Target::Xrc(_) => 2 * SEGMENT,
        Target::Datagram { .. } => SEGMENT + size_of::<AddressVector>(),
    }
}

/// How many units of `N` bytes hold a WQE's `len`, which is at least one.
#[inline(always)]
fn units<const N: usize>(len: usize) -> usize {
    (len - 1) / N + 1
}

impl SendRing {
    /// Starts a send of up to `room` inline bytes, unless those would wrap.
    ///
    /// # Safety
    /// A slot is free, and the target suits the queue pair.
    #[inline(always)]
    pub unsafe fn start_inline(&self, target: Target, room: usize) -> Option<Wqe<'_>> {
        // SAFETY: the caller guarantees it.
        unsafe { self.start(target, Some(INLINE_HEAD + room)) }
    }

    /// The same for a send of so many pieces.
    ///
    /// # Safety
    /// As for `start_inline`.
    #[inline(always)]
    pub unsafe fn start_pieces(&self, target: Target, count: usize) -> Option<Wqe<'_>> {
        debug_assert!(count <= self.pair.send.sges as usize);
        // SAFETY: the caller guarantees it.
        unsafe { self.start(target, Some(count * SEGMENT)) }
    }

    /// Gives `None` for an unknown address handle, or if `unbroken` bytes of data would wrap.
    #[inline(always)]
    pub(super) unsafe fn start(&self, target: Target, unbroken: Option<usize>) -> Option<Wqe<'_>> {
        debug_assert!(self.suits(target));
        let (position, head) = (self.posted.get(), head_len(target));
        let offset = self.offset(position);
        if unbroken.is_some_and(|len| head + len > BLOCK && offset + head + len > self.len) {
            return None;
        }
        // SAFETY: the block is free and holds the whole head. A listed vector is live.
        unsafe {
            let start = self.blocks.add(offset);
            match target {
                Target::Connected => {}
                Target::Xrc(srq) => start.add(SEGMENT).cast::<u32>().write(srq.0.to_be()),
                Target::Datagram { ah, qp, qkey } => {
                    let addresses = &*self.addresses.0.get();
                    let vector = start.add(SEGMENT).cast::<AddressVector>();
                    vector.write(*addresses.get(ah.0 as usize)?.as_ref()?);
                    (*vector).key = qkey.get().to_be();
                    (*vector).dqp_dct = (qp.0 | MLX5_EXTENDED_UD_AV).to_be();
                }
            }
            Some(Wqe { ring: self, position, offset, start, head, is_unbroken: unbroken.is_some() })
        }
    }
}

impl Wqe<'_> {
    /// Where its inline bytes go.
    #[inline(always)]
    pub fn inline_bytes(&self) -> *mut u8 {
        self.start.wrapping_add(self.head + INLINE_HEAD)
    }

    /// # Safety
    /// It is from `start_inline`, and `len` of its bytes are written.
    #[inline(always)]
    pub unsafe fn send_inline(self, post: Post, len: usize) {
        let whole = self.head + INLINE_HEAD + len;
        // SAFETY: the caller guarantees the room.
        unsafe {
            self.start.add(self.head).cast::<u32>().write((len as u32 | MLX5_INLINE_SEG).to_be());
            self.finish(post, (MLX5_OPCODE_SEND, 0), whole);
        }
    }

    /// # Safety
    /// It is from `start_pieces`, and the pieces are the adapter's to read.
    #[inline(always)]
    pub unsafe fn send_pieces<const N: usize>(self, post: Post, pieces: [Sge; N]) {
        let whole = self.head + N * SEGMENT;
        // SAFETY: the caller guarantees the room.
        unsafe {
            let first = self.start.add(self.head).cast::<DataSegment>();
            for (nth, piece) in pieces.into_iter().enumerate() {
                debug_assert!(piece.len > 0);
                first.add(nth).write(DataSegment::new(piece));
            }
            self.finish(post, (MLX5_OPCODE_SEND, 0), whole);
        }
    }

    /// Writes the control segment of a WQE of `len` bytes, and posts it.
    #[inline(always)]
    pub(super) unsafe fn finish(self, post: Post, (opcode, immediate): (u8, u32), len: usize) {
        let Self { ring, position, offset, start, is_unbroken, .. } = self;
        let (segments, blocks) = (units::<SEGMENT>(len), units::<BLOCK>(len));
        let what = u64::from(position) << 40 | u64::from(opcode) << 32;
        let first = (what | u64::from(ring.pair.number.0) << 8 | segments as u64).to_be();
        let flags = if post.signalled { MLX5_WQE_CTRL_CQ_UPDATE } else { 0 };
        let second = (u64::from(flags) << 32 | u64::from(immediate)).to_be();
        let posted = position.wrapping_add(blocks as u16);
        ring.id_at(offset).set(post.id);
        ring.posted.set(posted);
        // SAFETY: the WQE is ours, and the context keeps the register mapped.
        unsafe {
            start.cast::<[u64; 2]>().write([first, second]);
            if post.more {
                ring.unrung.set(Some(first));
                ring.pushable.set(0);
            } else if segments > 1 && segments <= ring.pushable.get() {
                ring.publish(posted);
                let block = |nth| match is_unbroken {
                    true => start.add(nth * BLOCK),
                    false => ring.at(offset + nth * BLOCK),
                };
                ring.doorbell.push(blocks, |nth| block(nth).cast_const());
            } else {
                ring.ring(first);
            }
        }
    }
}
