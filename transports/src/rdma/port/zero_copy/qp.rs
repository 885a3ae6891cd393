//! A UD queue pair that lands packets straight in a user's buffer, a round of slices at a time.
//!
//! The device fills places in the order of arrival, so after one loss, repeat or stray packet the
//! slices land in the wrong places. Each packet's header lands in a separate buffer and says which
//! slice it is. Misplaced ones are set aside and put right when the round closes and the device has
//! let go. Only whole slices within the buffer are ever posted, so no packet can write outside it.

use std::ops::Range;

use smallvec::SmallVec;
use zerocopy::FromBytes;

use crate::rdma::device::{
    self, GRH_LEN, LocalKey, Polled, QpNum, QpSpec, QueuePair, RecvQueue, RecvRequest, SendQueue,
    Sge,
};
use crate::rdma::pins::{Pin, Span};
use crate::rdma::port::nic::{Block, CqMark, Nic, Request};
use crate::rdma::port::outbox::BATCH;
use crate::rdma::port::wire::{QKEY, SliceHead};
use crate::reliable::{NEVER, Nanos};

/// What lands apart from each slice.
pub const HEAD_LEN: usize = GRH_LEN + size_of::<SliceHead>();
/// How long to wait for stragglers once the sender has finished: if its last slice has come, and
/// if not. Too short a wait only costs copies.
const STRAGGLERS: [Nanos; 2] = [50_000, 2_000_000];

/// The slices that one round expects.
pub struct Plan {
    pub tag: u64,
    pub transfer: u32,
    pub slices: Range<u32>,
    pub slice_len: usize,
    /// Exactly the bytes of those slices.
    pub into: Span,
    pub pin: Pin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slice {
    Missing,
    InPlace,
    /// At this offset in `aside`.
    Aside(usize),
}

struct Round {
    plan: Plan,
    filled: usize,
    broken: bool,
    last_arrival: Nanos,
    /// When the sender said that it had finished.
    streamed: Option<(Nanos, CqMark)>,
}

pub struct ZeroCopyQp {
    number: u8,
    /// Made on first use, and again if the device would not reset it.
    pair: Option<QueuePair>,
    heads: Block,
    /// Counts rounds, so that a completion from before a reset is known for what it is.
    serial: u32,
    /// Such completions must be out of the queue before there is room for another round's.
    reusable_after: Option<CqMark>,
    round: Option<Round>,
    slices: Vec<Slice>,
    aside: Vec<u8>,
}

impl ZeroCopyQp {
    pub fn new(number: u8, heads: Block) -> Self {
        let (slices, aside) = (Vec::new(), Vec::new());
        Self {
            number,
            pair: None,
            heads,
            serial: 0,
            reusable_after: None,
            round: None,
            slices,
            aside,
        }
    }

    /// The most slices in a round. `None` if the device has no queue pair that can take them.
    pub fn capacity(&mut self, nic: &mut Nic) -> Option<u32> {
        let granted = self.pair(nic).ok()?.recv;
        (granted.sges >= 2).then_some(granted.depth)
    }

    pub fn is_ready(&self, nic: &Nic) -> bool {
        self.round.is_none() && self.reusable_after.is_none_or(|cq_mark| nic.has_passed(cq_mark))
    }

    /// Whether it waits only for the completion queue to be polled empty.
    pub fn awaits_cq_mark(&self, nic: &Nic) -> bool {
        let streamed = |round: &Round| round.streamed.map(|(_, cq_mark)| cq_mark);
        let cq_mark = self.round.as_ref().map_or(self.reusable_after, streamed);
        cq_mark.is_some_and(|cq_mark| !nic.has_passed(cq_mark))
    }

    pub fn is_open(&self) -> bool {
        self.round.is_some()
    }

    /// Posts a round within the `capacity`, and gives the queue pair to stream to. Pairs with
    /// `close`, even if it fails.
    ///
    /// # Safety
    /// The plan's bytes are pinned by its pin, and stay writable and unused until `close`.
    pub unsafe fn open(&mut self, nic: &mut Nic, plan: Plan) -> Option<QpNum> {
        let (count, len, start) = (plan.slices.len(), plan.slice_len, plan.into.start);
        let lkey = LocalKey(plan.pin.keys.local);
        self.serial = self.serial.wrapping_add(1);
        self.slices.clear();
        self.slices.resize(count, Slice::Missing);
        self.aside.clear();
        self.round =
            Some(Round { plan, filled: 0, broken: false, last_arrival: 0, streamed: None });
        let pair = self.pair(nic).ok()?;
        for first in (0..count).step_by(BATCH) {
            let places = first..count.min(first + BATCH);
            let sges: SmallVec<[_; BATCH]> = (places.clone())
                .map(|place| {
                    let slice = Sge { addr: (start + place * len) as u64, len: len as u32, lkey };
                    [self.heads.sge(place as u32, HEAD_LEN), slice]
                })
                .collect();
            let (zero_copy_qp, round) = (self.number, self.serial);
            let id = |place| Request::Slice { zero_copy_qp, round, place: place as u16 }.id();
            let requests: SmallVec<[_; BATCH]> = places
                .zip(&sges)
                .map(|(place, sges)| RecvRequest { id: id(place), sges })
                .collect();
            // SAFETY: each place is touched only after its completion, or after `close` has reset
            // the queue.
            unsafe { nic.device.post_recv(pair.qp, &requests) }.ok()?;
        }
        Some(pair.number)
    }

    fn pair(&mut self, nic: &mut Nic) -> device::Result<QueuePair> {
        let send = SendQueue { cq: nic.cq, depth: 1, sges: 1, inline: 0 };
        let recv = RecvQueue::Own { cq: nic.cq, depth: self.heads.count(), sges: 2 };
        let spec = QpSpec::Ud { send, recv, qkey: QKEY };
        let pair = self.pair.map_or_else(|| nic.create_qp(&spec), Ok)?;
        Ok(*self.pair.insert(pair))
    }

    /// Takes the completion of one place.
    pub fn landed(&mut self, serial: u32, place: usize, done: Polled, now: Nanos) {
        let Some(round) = self.round.as_mut().filter(|_| serial == self.serial) else { return };
        let Plan { tag, transfer, ref slices, slice_len, into, .. } = round.plan;
        (round.filled, round.last_arrival) = (round.filled + 1, now);
        round.broken |= done.status().is_err();
        if done.status().is_err() || done.byte_len() != HEAD_LEN + slice_len {
            return;
        }
        // SAFETY: the place has completed, and is not posted again before the next round.
        let head = unsafe { self.heads.get(place as u32, HEAD_LEN) };
        let Ok(head) = SliceHead::ref_from_bytes(&head[GRH_LEN..]) else { return };
        let index = head.index.get();
        if head.tag != tag || head.transfer != transfer || !slices.contains(&index) {
            return;
        }
        let home = (index - slices.start) as usize;
        if home == place {
            self.slices[home] = Slice::InPlace;
        } else if self.slices[home] == Slice::Missing {
            self.slices[home] = Slice::Aside(self.aside.len());
            let landed = std::ptr::with_exposed_provenance(into.start + place * slice_len);
            // SAFETY: the place lies in the lent buffer, and the device has finished with it.
            self.aside.extend_from_slice(unsafe { std::slice::from_raw_parts(landed, slice_len) });
        }
    }

    /// The sender has posted the round that starts with this slice.
    pub fn streamed(&mut self, nic: &Nic, first: u32, now: Nanos) {
        if let Some(round) = self.round.as_mut().filter(|round| round.plan.slices.start == first) {
            round.streamed = Some((now, nic.cq_mark()));
        }
    }

    /// When to close the open round, as far as is known now.
    pub fn closes_at(&self, nic: &Nic) -> Nanos {
        match &self.round {
            Some(round) if round.broken || round.filled == self.slices.len() => 0,
            Some(Round { streamed: Some((at, cq_mark)), last_arrival, .. })
                if nic.has_passed(*cq_mark) =>
            {
                let last_is_missing = self.slices.last() == Some(&Slice::Missing);
                *at.max(last_arrival) + STRAGGLERS[usize::from(last_is_missing)]
            }
            _ => NEVER,
        }
    }

    /// Takes the buffer back from the device, puts misplaced slices right, and tells `missing` each
    /// run of slices that never came. Gives the number that were not in place.
    pub fn close(&mut self, nic: &mut Nic, mut missing: impl FnMut(Range<u32>)) -> u64 {
        let Some(Round { plan, filled, broken, .. }) = self.round.take() else { return 0 };
        if let Some(pair) = self.pair.filter(|_| broken || filled < self.slices.len()) {
            if nic.device.reset_ud(pair.qp, QKEY).is_err() {
                self.destroy(nic);
            }
            self.reusable_after = Some(nic.cq_mark());
        }
        nic.unpin([plan.pin]);
        let mut home = 0;
        for run in self.slices.chunk_by(|one, next| one == next) {
            let first = plan.slices.start + home as u32;
            match run[0] {
                Slice::InPlace => {}
                Slice::Missing => missing(first..first + run.len() as u32),
                Slice::Aside(at) => {
                    let slice = &self.aside[at..at + plan.slice_len];
                    let place = plan.into.start + home * plan.slice_len;
                    let place = std::ptr::with_exposed_provenance_mut(place);
                    // SAFETY: the place lies in the lent buffer, which the device has let go of.
                    unsafe { std::ptr::copy_nonoverlapping(slice.as_ptr(), place, slice.len()) };
                }
            }
            home += run.len();
        }
        self.slices.iter().filter(|&&slice| slice != Slice::InPlace).count() as u64
    }

    pub fn destroy(&mut self, nic: &mut Nic) {
        if let Some(pair) = self.pair.take() {
            nic.destroy_qp(pair.qp);
        }
    }
}
