//! Finds an XRC send queue that one peer keeps from moving.
//!
//! A queue's requests go in order. So all wait behind one for a rank that is out of buffers, because
//! it computes or is stopped, and behind any once the owner of the far end has died. The adapter says
//! nothing of the first, and of the second only after seconds. A queue that is merely slow is told
//! from these by asking over UD: a peer that answers is alive, and posts buffers.

use smallvec::SmallVec;

use super::hub::Hub;
use super::nic::CqMark;
use super::outbox::{BATCH, QueueId};
use super::peer::{Connected, Slot};
use super::reads::Reads;
use crate::reliable::{NEVER, Nanos};

/// How long a queue may stand still before its peers are asked, and how long they have to answer.
const PATIENCE: Nanos = 10_000_000;
/// More time for each byte that is being read, which needs no answer from anyone.
const PER_BYTE: Nanos = 4;

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Waiting,
    /// The peers were asked at this time.
    Asked(Nanos),
    /// Their time is up, but answers may wait in the completion queue.
    Overdue(Nanos, CqMark),
}

#[derive(Default)]
pub struct Stall {
    /// The queue's oldest request at the last check.
    oldest: Option<u32>,
    stage: Stage,
    due: Nanos,
}

impl Stall {
    /// When `check` is next worth calling.
    pub fn deadline(&self, hub: &Hub, queue: QueueId) -> Nanos {
        match hub.outbox.oldest(queue) {
            None => NEVER,
            oldest if oldest == self.oldest => self.due,
            _ => hub.now + PATIENCE,
        }
    }

    /// Whether the queue is to be given up. `owner` is the way to the owner of its far end.
    pub fn check(&mut self, hub: &mut Hub, owner: Connected, reads: &Reads) -> bool {
        let oldest = hub.outbox.oldest(owner.queues[0]);
        if oldest != self.oldest {
            *self = Self { oldest, stage: Stage::Waiting, due: hub.now + PATIENCE };
        }
        if oldest.is_none() || hub.now < self.due {
            return false;
        }
        // The request that is stuck comes no later than the first that is signalled.
        let first = hub.outbox.addressees(owner.queues[0]).take(BATCH);
        let suspects: SmallVec<[Slot; BATCH + 1]> = first.chain([Slot::of(owner.conn)]).collect();
        let is_silent = |slot: &Slot, since| hub.ud.reliable.last_heard(slot.channel()) < since;
        match self.stage {
            Stage::Asked(at) => self.stage = Stage::Overdue(at, hub.nic.cq_mark()),
            Stage::Overdue(_, cq_mark) if !hub.nic.has_passed(cq_mark) => {}
            Stage::Overdue(at, _) if suspects.iter().any(|slot| is_silent(slot, at)) => {
                return true;
            }
            // Requests that are not signalled may have arrived long ago.
            _ if !hub.outbox.awaits_completion(owner.queues[0]) => {
                hub.sender(Slot::of(owner.conn), owner).probe(0);
                self.due = hub.now + PATIENCE / 4;
            }
            _ => {
                for slot in suspects.into_iter().filter(|&slot| hub.peers[slot].is_live()) {
                    hub.ud.reliable.ping(slot.channel(), hub.now);
                }
                self.stage = Stage::Asked(hub.now);
                self.due = hub.now + PATIENCE + PER_BYTE * reads.bytes_on_the_wire();
            }
        }
        false
    }
}
