//! Posts sends one at a time.
//!
//! A send that can be written into the adapter's queue in one run of bytes goes there at once. Any
//! other goes through the device, and if it is inline, through a buffer here first.

use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;

use super::BATCH;
use crate::rdma::device::mlx5::SendRing;
use crate::rdma::device::{Device, LocalKey, Post, PostError, Qp, QueuePair, Sge, Target};

/// Posts a queue pair's sends.
///
/// # Safety
/// Its methods are called while the queue pair exists, with the device that it was made from, and
/// under the rules of [`Device::post_send`]: the target suits it, and a slot is free. Whatever
/// else is done to the queue pair comes after a [`flush`](Self::flush).
pub struct Sender {
    ring: Option<Arc<SendRing>>,
    qp: Qp,
    staging: Staging,
    /// The sends that wait for one without [`Post::more`].
    deferred: Vec<Deferred>,
}

struct Deferred {
    post: Post,
    pieces: SmallVec<[Sge; 2]>,
    inline: bool,
}

/// The latest inline sends that went through the device. Their number is a power of two.
struct Staging {
    bytes: Vec<u8>,
    stride: usize,
    /// The id and length of each.
    sent: Box<[(u64, usize)]>,
    next: usize,
}

impl Post {
    /// A copy that is made field by field, so that the original can stay in registers.
    #[inline(always)]
    fn copied(self) -> Self {
        let target = match self.target {
            Target::Connected => Target::Connected,
            Target::Datagram { ah, qp, qkey } => Target::Datagram { ah, qp, qkey },
            Target::Xrc(srq) => Target::Xrc(srq),
        };
        Self { id: self.id, target, signalled: self.signalled, more: self.more }
    }
}

impl Staging {
    #[inline(always)]
    fn buffer(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_add(self.next * self.stride)
    }

    fn find(&self, id: u64) -> Option<&[u8]> {
        let mut newest_first = (0..self.next).rev().chain((self.next..self.sent.len()).rev());
        let nth = newest_first.find(|&nth| self.sent[nth].0 == id && self.sent[nth].1 > 0)?;
        Some(&self.bytes[nth * self.stride..][..self.sent[nth].1])
    }
}

impl Sender {
    /// The sender for `pair`. Only one that `keeps` can answer [`kept`](Self::kept).
    pub fn new(device: &mut dyn Device, pair: &QueuePair, keeps: bool) -> Self {
        let ring = device.direct().and_then(|direct| direct.send_ring(pair.qp)).cloned();
        let (depth, stride) = (pair.send.depth as usize, pair.max_inline as usize);
        let (count, deferred) = match ring {
            Some(_) => (1, 0),
            None if keeps => (depth, BATCH),
            None => (depth.min(BATCH), BATCH),
        };
        let count = if stride == 0 { 1 } else { count.next_power_of_two() };
        let (bytes, sent) = (vec![0; count * stride], vec![(0, 0); count].into());
        let staging = Staging { bytes, stride, sent, next: 0 };
        Self { ring, qp: pair.qp, staging, deferred: Vec::with_capacity(deferred) }
    }

    /// Sends the bytes that `fill` writes into `room` bytes and counts.
    ///
    /// # Safety
    /// See the type. `room` is within [`QueuePair::max_inline`], and `fill` counts from one byte up
    /// to `room`.
    #[inline(always)]
    pub unsafe fn send_inline(
        &mut self,
        device: &mut dyn Device,
        post: Post,
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), PostError> {
        debug_assert!(room <= self.staging.stride);
        let wqe = match &self.ring {
            // SAFETY: the caller guarantees the queue pair, the target and a slot.
            Some(ring) => unsafe { ring.start_inline(post.target, room) },
            None => None,
        };
        let bytes = wqe.as_ref().map_or_else(|| self.staging.buffer(), |wqe| wqe.inline_bytes());
        // SAFETY: either place has so many initialised bytes, and no request uses them.
        let len = fill(unsafe { slice::from_raw_parts_mut(bytes, room) });
        debug_assert!((1..=room).contains(&len));
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match wqe {
                Some(wqe) => wqe.send_inline(post, len),
                None => return self.send_staged_apart(device, post, len),
            }
        }
        Ok(())
    }

    /// As `send_inline`, for just `len` bytes. It is quicker, but has two copies of `fill`.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub unsafe fn send_exactly(
        &mut self,
        device: &mut Box<dyn Device>,
        post: Post,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), PostError> {
        debug_assert!((1..=self.staging.stride).contains(&len));
        // SAFETY: the caller's promise is passed on. Either place has so many initialised bytes, and
        // no request uses them.
        unsafe {
            if let Some(ring) = &self.ring
                && let Some(wqe) = ring.start_inline(post.target, len)
            {
                fill(slice::from_raw_parts_mut(wqe.inline_bytes(), len));
                wqe.send_inline(post, len);
                return Ok(());
            }
            fill(slice::from_raw_parts_mut(self.staging.buffer(), len));
            self.send_staged(&mut **device, post.copied(), len)
        }
    }

    /// Sends one or two registered pieces as one message.
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn send<const N: usize>(
        &mut self,
        device: &mut dyn Device,
        post: Post,
        pieces: [Sge; N],
    ) -> Result<(), PostError> {
        const { assert!(N == 1 || N == 2) };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match self.ring.as_ref().and_then(|ring| ring.start_pieces(post.target, N)) {
                Some(wqe) => wqe.send_pieces(post, pieces),
                None => return self.send_pieces(device, post.copied(), pieces.map(|it| it)),
            }
        }
        Ok(())
    }

    /// Has the adapter start on the sends that were posted with [`Post::more`].
    ///
    /// # Safety
    /// See the type.
    #[inline(always)]
    pub unsafe fn flush(&mut self, device: &mut dyn Device) -> Result<(), PostError> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match &self.ring {
                Some(ring) => ring.flush(),
                None if self.deferred.is_empty() => {}
                None => return self.post_deferred(device),
            }
        }
        Ok(())
    }

    /// The bytes of the inline send with this id, at least until a successful completion frees
    /// its slot.
    ///
    /// # Safety
    /// The queue pair exists, and no other thread is using its device.
    #[cold]
    pub unsafe fn kept(&self, id: u64) -> Option<Vec<u8>> {
        match &self.ring {
            // SAFETY: the caller guarantees the queue pair.
            Some(ring) => unsafe { ring.unconfirmed(id) },
            None => self.staging.find(id).map(<[u8]>::to_vec),
        }
    }

    #[inline(never)]
    unsafe fn send_staged_apart(
        &mut self,
        device: &mut dyn Device,
        post: Post,
        len: usize,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.send_staged(device, post, len) }
    }

    #[inline(always)]
    unsafe fn send_staged(
        &mut self,
        device: &mut dyn Device,
        post: Post,
        len: usize,
    ) -> Result<(), PostError> {
        let staging = &mut self.staging;
        let piece = Sge::new(staging.buffer(), len as u32, LocalKey::default());
        // SAFETY: `next` is below their number.
        *unsafe { staging.sent.get_unchecked_mut(staging.next) } = (post.id, len);
        staging.next = (staging.next + 1) & (staging.sent.len() - 1);
        // SAFETY: the buffer is not used again before a whole batch has been posted.
        unsafe { self.pass_on(device, &post, &[piece], true) }
    }

    #[inline(never)]
    unsafe fn send_pieces<const N: usize>(
        &mut self,
        device: &mut dyn Device,
        post: Post,
        pieces: [Sge; N],
    ) -> Result<(), PostError> {
        // SAFETY: the caller guarantees the pieces.
        unsafe { self.pass_on(device, &post, &pieces, false) }
    }

    #[inline(always)]
    unsafe fn pass_on(
        &mut self,
        device: &mut dyn Device,
        post: &Post,
        pieces: &[Sge],
        inline: bool,
    ) -> Result<(), PostError> {
        // SAFETY: the caller guarantees the pieces.
        unsafe {
            if self.deferred.is_empty() && (!post.more || self.ring.is_some()) {
                device.send(self.qp, post, pieces, inline)
            } else {
                self.defer(device, post, pieces, inline)
            }
        }
    }

    #[inline(never)]
    unsafe fn defer(
        &mut self,
        device: &mut dyn Device,
        post: &Post,
        pieces: &[Sge],
        inline: bool,
    ) -> Result<(), PostError> {
        self.deferred.push(Deferred { post: *post, pieces: SmallVec::from_slice(pieces), inline });
        let waits = post.more && self.deferred.len() < BATCH;
        // SAFETY: the caller guarantees the pieces.
        if waits { Ok(()) } else { unsafe { self.post_deferred(device) } }
    }

    #[inline(never)]
    unsafe fn post_deferred(&mut self, device: &mut dyn Device) -> Result<(), PostError> {
        let requests: SmallVec<[_; BATCH]> =
            self.deferred.iter().map(|it| it.post.request(&it.pieces, it.inline)).collect();
        // SAFETY: the callers have guaranteed the pieces.
        let posted = unsafe { device.post_send(self.qp, &requests) };
        drop(requests);
        self.deferred.clear();
        posted
    }
}
