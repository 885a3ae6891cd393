//! Posts requests of any kind, and those whose WQEs wrap round the ring's end.

use std::ptr;

use super::{Kind, SendRing};
use crate::rdma::device::mlx5::layout::*;
use crate::rdma::device::{Op, Post, PostError, SendRequest};

impl SendRing {
    /// # Safety
    /// As for `Device::post_send`; see also the type.
    pub unsafe fn post(&self, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        let result = requests.iter().enumerate().try_for_each(|(posted, request)| {
            // SAFETY: the caller guarantees the request.
            unsafe { self.write(request, posted + 1 < requests.len()) }
                .ok_or(PostError { posted, errno: libc::EINVAL })
        });
        // SAFETY: the caller guarantees the queue.
        unsafe { self.flush() };
        result
    }

    /// Posts any request, unless it breaks the queue pair's limits.
    unsafe fn write(&self, request: &SendRequest<'_>, more: bool) -> Option<()> {
        let &SendRequest { id, op, target, sges, signalled, inline } = request;
        let (opcode, immediate, remote) = match op {
            Op::Send => (MLX5_OPCODE_SEND, 0, None),
            Op::SendWithImmediate(word) => (MLX5_OPCODE_SEND_IMM, word, None),
            Op::Read(_) if inline => return None,
            Op::Read(remote) => (MLX5_OPCODE_RDMA_READ, 0, Some(remote)),
            Op::Write(remote) => (MLX5_OPCODE_RDMA_WRITE, 0, Some(remote)),
        };
        let inline_len = if inline { sges.iter().map(|it| it.len as usize).sum() } else { 0 };
        if !self.suits(target)
            || (remote.is_some() && self.kind == Kind::Ud)
            || sges.len() > self.pair.send.sges as usize
            || inline_len > self.pair.max_inline as usize
        {
            return None;
        }
        // SAFETY: the caller guarantees a slot and the pieces, and the slot holds this much.
        unsafe {
            let wqe = self.start(target, None)?;
            let mut end = wqe.offset + wqe.head;
            if let Some(remote) = remote {
                let segment = [remote.addr.to_be(), (u64::from(remote.rkey.0) << 32).to_be()];
                self.at(end).cast::<[u64; 2]>().write(segment);
                end += SEGMENT;
            }
            if inline_len > 0 {
                self.at(end).cast::<u32>().write((inline_len as u32 | MLX5_INLINE_SEG).to_be());
                end += INLINE_HEAD;
            }
            for &piece in sges.iter().filter(|piece| piece.len > 0) {
                if inline {
                    let mut from = ptr::with_exposed_provenance::<u8>(piece.addr as usize);
                    for (to, len) in self.runs(end, piece.len as usize) {
                        ptr::copy_nonoverlapping(from, to, len);
                        from = from.add(len);
                    }
                } else {
                    self.at(end).cast::<DataSegment>().write(DataSegment::new(piece));
                }
                end += if inline { piece.len as usize } else { SEGMENT };
            }
            let len = end - wqe.offset;
            wqe.finish(Post { id, target, signalled, more }, (opcode, immediate), len);
        }
        Some(())
    }
}
