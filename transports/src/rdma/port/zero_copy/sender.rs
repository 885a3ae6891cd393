//! The sender's side of a zero-copy receive on UD: streams slices, and patches what was missed.

use std::collections::VecDeque;

use zerocopy::IntoBytes;

use crate::rdma::device::{LocalKey, QpNum, Sge};
use crate::rdma::pins::{Access, Pin};
use crate::rdma::port::exposures::Exposures;
use crate::rdma::port::hub::Hub;
use crate::rdma::port::nic::Nic;
use crate::rdma::port::outbox::BATCH;
use crate::rdma::port::peer::Slot;
use crate::rdma::port::wire::{self, Record, SliceHead};
use crate::rdma::port::{QpType, ud};

/// More than any receiver asks for at once.
const MAX_REQUEST: usize = 16 << 20;

/// Names a peer's transfer, and the buffer that it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub peer: Slot,
    pub exposure: u32,
    pub id: u32,
}

struct Round {
    transfer: Transfer,
    qp: QpNum,
    first: u32,
    next: u32,
    end: u32,
    /// Without one, the slices are copied.
    pin: Option<Pin>,
    /// The number of its latest request on the UD queue.
    last_request: Option<u32>,
}

#[derive(Default)]
pub struct ZeroCopySender {
    rounds: VecDeque<Round>,
    /// Pins that requests up to this number still use.
    reusable_after: Vec<(u32, Pin)>,
}

impl ZeroCopySender {
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.rounds.is_empty() || !self.reusable_after.is_empty()
    }

    pub fn on_stream(
        &mut self,
        hub: &mut Hub,
        exposures: &Exposures,
        transfer: Transfer,
        (qp, first, count): (QpNum, u32, u32),
    ) {
        self.cancel(hub, |round| round.transfer == transfer);
        let slice = wire::slice_len(hub.peers[transfer.peer].address.mtu);
        let (offset, len) =
            (u64::from(first) * slice as u64, (count as usize).saturating_mul(slice));
        let span = exposures.part(transfer.peer, transfer.exposure, offset, len);
        match (span.filter(|_| may_serve(hub, transfer, len)), first.checked_add(count)) {
            (Some(span), Some(end)) => {
                let pin = hub.nic.pin(span, Access::LocalRead).ok();
                let (next, last_request) = (first, None);
                self.rounds.push_back(Round { transfer, qp, first, next, end, pin, last_request });
            }
            _ => hub.tell(transfer.peer, Record::Withdrawn { transfer: transfer.id }),
        }
    }

    pub fn on_repair(
        &mut self,
        hub: &mut Hub,
        exposures: &Exposures,
        transfer: Transfer,
        (offset, len): (u64, usize),
    ) {
        let slice = wire::slice_len(hub.peers[transfer.peer].address.mtu);
        // Stray packets can end a round early, and what is left of it would spoil the next.
        let index = offset / slice as u64;
        self.cancel(hub, |round| {
            round.transfer == transfer && (round.first.into()..round.end.into()).contains(&index)
        });
        let bytes = exposures.bytes(transfer.peer, transfer.exposure, offset, len);
        let Some(bytes) = bytes.filter(|_| may_serve(hub, transfer, len)) else {
            return hub.tell(transfer.peer, Record::Withdrawn { transfer: transfer.id });
        };
        for (patch, offset) in bytes.chunks(slice).zip((offset..).step_by(slice)) {
            hub.tell_with(transfer.peer, Record::Patch { transfer: transfer.id, offset }, patch);
        }
    }

    fn cancel(&mut self, hub: &mut Hub, chosen: impl Fn(&Round) -> bool) {
        if let Some(round) =
            self.rounds.iter().position(chosen).and_then(|at| self.rounds.remove(at))
        {
            self.finish(hub, round);
        }
    }

    fn finish(&mut self, hub: &mut Hub, round: Round) {
        match round.last_request {
            Some(number) => self.reusable_after.extend(round.pin.map(|pin| (number, pin))),
            None => hub.nic.unpin(round.pin),
        }
    }

    /// Streams as far as the queue has room, serving the rounds round-robin. Says whether it sent
    /// any.
    pub fn advance(&mut self, hub: &mut Hub, exposures: &Exposures) -> bool {
        let queue = hub.ud.queue();
        let passed =
            self.reusable_after.extract_if(.., |(number, _)| hub.outbox.has_passed(queue, *number));
        hub.nic.unpin(passed.map(|(_, pin)| pin));
        // A quarter of the queue is left for frames and acknowledgements.
        let reserve = hub.outbox.pair(queue).send.depth as usize / 4;
        let mut sent = false;
        while hub.outbox.slots(queue) > reserve
            && let Some(mut round) = self.rounds.pop_front()
        {
            let room = (hub.outbox.slots(queue) - reserve).min(BATCH);
            let Transfer { peer, id: transfer, .. } = round.transfer;
            sent = true;
            match round.send(hub, exposures, room) {
                Some(()) if round.next < round.end => {
                    self.rounds.push_back(round);
                    continue;
                }
                Some(()) => hub.tell(peer, Record::Streamed { transfer, first: round.first }),
                None => hub.tell(peer, Record::Withdrawn { transfer }),
            }
            self.finish(hub, round);
        }
        sent
    }

    /// Releases every pin, once the queue pair is destroyed.
    pub fn abandon(self, nic: &mut Nic) {
        nic.unpin(self.rounds.into_iter().filter_map(|round| round.pin));
        nic.unpin(self.reusable_after.into_iter().map(|(_, pin)| pin));
    }
}

fn may_serve(hub: &Hub, transfer: Transfer, len: usize) -> bool {
    len <= MAX_REQUEST && hub.peers[transfer.peer].address.qp_types.contains(QpType::Ud)
}

impl Round {
    /// Posts up to `room` slices. `None` if the buffer is no longer exposed.
    fn send(&mut self, hub: &mut Hub, exposures: &Exposures, room: usize) -> Option<()> {
        let Transfer { peer: slot, exposure, id } = self.transfer;
        let peer = &hub.peers[slot];
        let slice = wire::slice_len(peer.address.mtu);
        let count = room.min((self.end - self.next) as usize);
        let offset = u64::from(self.next) * slice as u64;
        let mut slices = exposures.bytes(slot, exposure, offset, count * slice)?.chunks(slice);
        let (tag, to) = (hub.ud.tag(peer.address.id), (slot, ud::target(peer, self.qp)?));
        let gathers = hub.outbox.pair(hub.ud.queue()).send.sges > 1;
        let lkey = self.pin.as_ref().filter(|_| gathers).map(|pin| LocalKey(pin.keys.local));
        let fill = |room: &mut [u8]| {
            let (head, payload) = room.split_at_mut(size_of::<SliceHead>());
            let (transfer, index) = (id.into(), self.next.into());
            head.copy_from_slice(SliceHead { tag: tag.into(), transfer, index }.as_bytes());
            self.next += 1;
            let bytes = slices.next().expect("there is a slice for each request");
            match lkey {
                Some(lkey) => (head.len(), Some(Sge::new(bytes.as_ptr(), slice as u32, lkey))),
                None => {
                    payload.copy_from_slice(bytes);
                    (head.len() + slice, None)
                }
            }
        };
        let (queue, size) = (hub.ud.queue(), (count, size_of::<SliceHead>() + slice));
        // SAFETY: `finish` keeps the pin until the number has passed.
        let number = unsafe { hub.outbox.send_batch(&mut hub.nic, queue, to, size, fill) };
        self.last_request = Some(number);
        Some(())
    }
}
