//! Sends [short](crate::rdma::port::short) frames, and finds them again after a failure.
//!
//! Nothing is recorded of one. Its sender keeps its bytes, and its position follows from the steps
//! of those that came after it.

use zerocopy::IntoBytes;

use super::queue::{Holds, Queue, Record};
use super::{Outbox, QueueId};
use crate::Header;
use crate::rdma::device::{Post, PostError, Sge, Target};
use crate::rdma::port::nic::{Nic, Request};
use crate::rdma::port::peer::Slot;
use crate::rdma::port::short::{self, Check, Head, Position};
use crate::rdma::port::wire::Prefix;

/// A slot that has been taken for a short frame.
#[must_use]
pub struct Claim<'a> {
    queue: &'a mut Queue,
    id: QueueId,
    steps: [u32; 2],
}

impl Claim<'_> {
    /// Its result has to be given to [`Outbox::check`].
    #[inline(always)]
    pub fn send(self, nic: &mut Nic, header: Header, payload: &[u8]) -> Result<(), PostError> {
        let Self { queue, id, steps } = self;
        let request = Request::Send { queue: id.0, number: queue.next_number };
        let head = Head::frame(queue.check, header, steps, false);
        // SAFETY: `claim_quickly` has taken the slot.
        unsafe { post(queue, nic, (request.id(), false), head, payload) }
    }
}

/// # Safety
/// The request has a slot of this queue, which is open, is of RC, and takes short frames in place.
#[inline(always)]
unsafe fn post(
    queue: &mut Queue,
    nic: &mut Nic,
    (id, signalled): (u64, bool),
    head: Head,
    payload: &[u8],
) -> Result<(), PostError> {
    let post = Post { id, target: Target::Connected, signalled, more: false };
    // SAFETY: the caller guarantees it.
    unsafe {
        queue.sender.send_exactly(
            &mut nic.device,
            post,
            short::HEAD + payload.len(),
            #[inline(always)]
            |room| head.write(payload, room),
        )
    }
}

impl Outbox {
    /// Lets short frames go both ways on a new RC queue pair.
    pub fn allow_short(&mut self, id: QueueId, peer: Slot, check: Check) {
        let queue = &mut self.queues[id.0 as usize];
        queue.check = check;
        self.sources.add(queue.pair.number, peer, check);
    }

    /// Takes a slot for the frame at this position, if it needs no signal and no leap.
    #[inline(always)]
    pub fn claim_quickly(&mut self, id: QueueId, position: Position) -> Option<Claim<'_>> {
        let queue = self.queues.get_mut(id.0 as usize)?;
        let steps = position.steps_from(queue.position);
        if queue.next_number == queue.quick_until || !short::are_small(steps) {
            return None;
        }
        self.budget.take_if_ample().then_some(())?;
        (queue.next_number, queue.position) = (queue.next_number.wrapping_add(1), position);
        Some(Claim { queue, id, steps })
    }

    /// Sends a frame that may ask for credit, or returns false if the queue cannot take it so.
    #[inline(always)]
    pub fn send_short(
        &mut self,
        nic: &mut Nic,
        id: QueueId,
        position: Position,
        (header, wants_credit, payload): (Header, bool, &[u8]),
    ) -> bool {
        let Some(queue) = self.queues.get(id.0 as usize) else { return false };
        let (check, mut steps) = (queue.check, position.steps_from(queue.position));
        if queue.in_place < short::LONGEST || self.slots(id) == 0 {
            return false;
        }
        if !short::are_small(steps) {
            self.leap(nic, id, position);
            if self.slots(id) == 0 {
                return false;
            }
            steps = [0; 2];
        }
        let queue = &mut self.queues[id.0 as usize];
        let request = queue.enter(&mut self.budget, id, false);
        queue.position = position;
        queue.allow_quick_sends(&self.budget);
        self.post_short(nic, id, request, Head::frame(check, header, steps, wants_credit), payload);
        true
    }

    #[cold]
    fn leap(&mut self, nic: &mut Nic, id: QueueId, to: Position) {
        let queue = &mut self.queues[id.0 as usize];
        let head = Head::leap(queue.check, to.steps_from(queue.position));
        let request = queue.enter(&mut self.budget, id, false);
        queue.position = to;
        self.post_short(nic, id, request, head, &[]);
    }

    #[inline(always)]
    fn post_short(
        &mut self,
        nic: &mut Nic,
        id: QueueId,
        request: (u64, bool),
        head: Head,
        payload: &[u8],
    ) {
        // SAFETY: each caller has just taken a slot, of a queue that `send_short` has checked.
        let posted = unsafe { post(&mut self.queues[id.0 as usize], nic, request, head, payload) };
        self.check(nic, id, posted);
    }

    /// The frames that may not have arrived, in the long form, and whom they were for. An empty one
    /// stands for a message that only returned credit.
    pub fn unconfirmed(&self, id: QueueId) -> Vec<(Slot, Vec<u8>)> {
        let queue = &self.queues[id.0 as usize];
        let (mut records, mut position) = (queue.records.iter().rev().peekable(), queue.position);
        let newest_first = (0..queue.outstanding() as u32).filter_map(|age| {
            let number = queue.next_number.wrapping_sub(age);
            let mut record = records.next_if(|record| record.number == number);
            let mut rest: &[u8] = &[];
            if let Some(&Record { holds: Holds::Lent(key), .. }) = record {
                let Sge { addr, len, .. } = self.lent[key as usize].0;
                let start = std::ptr::with_exposed_provenance(addr as usize);
                // SAFETY: the buffer is on loan for as long as it has a record.
                (rest, record) =
                    (unsafe { std::slice::from_raw_parts(start, len as usize) }, records.next());
            }
            let peer = record.map(|record| record.peer).or(queue.owner.peer())?;
            let message = match record.map_or(Holds::Nothing, |record| record.holds) {
                Holds::Buffer { pool, index, len } => {
                    // SAFETY: the device only reads send buffers.
                    unsafe { self.pools[usize::from(pool)].block.get(index, len.into()) }.to_vec()
                }
                Holds::Read { .. } | Holds::Lent(_) => return None,
                // SAFETY: a queue pair is destroyed only after it has been retired.
                Holds::Nothing => unsafe {
                    queue.sender.kept(Request::Send { queue: id.0, number }.id())?
                },
            };
            if message[0] == Prefix::FORM {
                return Some((peer, [&message[size_of::<Prefix>()..], rest].concat()));
            }
            let (head, payload) = Head::read(&message)?;
            let frame = head.expand(position.seq);
            position = position.moved(head.steps().map(u32::wrapping_neg));
            Some((peer, [frame?.as_bytes(), payload].concat()))
        });
        let mut frames: Vec<_> = newest_first.collect();
        frames.reverse();
        frames
    }
}
