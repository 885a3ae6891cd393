//! Finding a send by its token, and taking it out of the backlog.
//!
//! The index is made by the first cancel and brought up to date by later ones, so each send is
//! entered once, and a program that never cancels has none. A send that leaves the middle of the
//! queue leaves a hole, which keeps the others' positions. The first in the queue is never a hole.

use std::collections::HashMap;

use tagwire_transports::{Handle, PeerId};

use super::{Backlog, Stage};
use crate::Send;
use crate::credit::{Allowance, Cost};
use crate::wire::SendId;

/// In place of a send's peer, it marks a hole.
const NOBODY: PeerId = PeerId(u32::MAX);

pub(super) fn is_hole(send: &Send) -> bool {
    send.peer == NOBODY
}

#[derive(Default)]
pub(super) struct Index {
    awaiting: HashMap<u64, SendId>,
    /// Positions in the queue, plus `popped`.
    queued: HashMap<u64, usize>,
    popped: usize,
    /// How many of the queue's first places have been entered.
    entered: usize,
    holes: usize,
    /// A send that was cancelled while in pieces. Its receiver is asked once it has them all.
    unasked: Option<u64>,
}

impl Index {
    #[cold]
    pub fn add_awaiting(&mut self, token: u64, id: SendId) {
        self.awaiting.insert(token, id);
    }
}

/// What has become of a send that is to be cancelled.
pub(in crate::outbox) enum Cancellation {
    /// Nothing of it had gone, and it is out of the backlog. It may have been exposed or paid for.
    Unsent { send: Send, handle: Option<Handle>, paid: Option<Cost> },
    /// Its receiver has to be asked.
    Ask(SendId),
    /// The same, once [`Backlog::take_due_cancel`] says so.
    AskLater,
}

impl Backlog {
    /// `None` if it has no such send, or that will end with no answer from the peer.
    pub fn cancel(&mut self, token: u64, allowance: &mut Allowance) -> Option<Cancellation> {
        if self.queue.is_empty() && self.awaiting.is_empty() {
            return None;
        }
        let index = self.index.get_or_insert_with(|| {
            let ids = self.awaiting.iter().map(|(id, it)| (it.send.token, SendId(id as u32)));
            Box::new(Index { awaiting: ids.collect(), ..Index::default() })
        });
        if let Some(&id) = index.awaiting.get(&token) {
            self.awaiting[id.0 as usize].is_cancelled = true;
            if matches!(self.stage, Stage::Begun { confirm: Some(it), .. } if it == id) {
                index.unasked = Some(token);
                return Some(Cancellation::AskLater);
            }
            return Some(Cancellation::Ask(id));
        }
        let new = (index.popped + index.entered..).zip(self.queue.range(index.entered..));
        index.queued.extend(new.map(|(position, send)| (send.token, position)));
        index.entered = self.queue.len();

        let at = index.queued.remove(&token)?.checked_sub(index.popped)?;
        let send = *self.queue.get(at).filter(|send| send.token == token)?;
        if at == 0 {
            return self.cancel_first(allowance);
        }
        // As a synchronous send, it is not one that anything would end early.
        self.queue[at] = Send { peer: NOBODY, synchronous: true, ..send };
        index.holes += 1;
        if 2 * index.holes > self.queue.len() {
            self.queue.retain(|send| !is_hole(send));
            (index.entered, index.holes) = (0, 0);
            index.queued = HashMap::new();
        }
        Some(Cancellation::Unsent { send, handle: None, paid: None })
    }

    fn cancel_first(&mut self, allowance: &mut Allowance) -> Option<Cancellation> {
        let send = self.queue[0];
        let (handle, paid) = match self.stage {
            Stage::Begun { .. } => return None,
            Stage::Paid => (None, Some(Cost::of(send.source.len()))),
            Stage::Offer(handle) => (handle, None),
            Stage::Fresh | Stage::Unpaid | Stage::Unexposed => (None, None),
        };
        allowance.skip_message();
        self.lacks_credit = false;
        self.advance();
        Some(Cancellation::Unsent { send, handle, paid })
    }

    /// The send of an `AskLater`, if its last piece has gone and it still awaits its answer.
    #[inline]
    pub fn take_due_cancel(&mut self) -> Option<SendId> {
        let index = self.index.as_mut()?;
        let id = *index.awaiting.get(&index.unasked?)?;
        let is_whole = !matches!(self.stage, Stage::Begun { confirm: Some(it), .. } if it == id);
        index.unasked.take_if(|_| is_whole).map(|_| id)
    }

    /// Keeps the loss of the peer from ending any send as cancelled: it may have been received.
    pub fn forget_cancels(&mut self) {
        self.awaiting.iter_mut().for_each(|(_, it)| it.is_cancelled = false);
    }

    /// Removes the first of the queue, and the holes behind it.
    #[cold]
    pub(super) fn pop_indexed(&mut self) {
        let (Some(index), Some(first)) = (&mut self.index, self.queue.pop_front()) else { return };
        index.queued.remove(&first.token);
        let mut count = 1;
        while self.queue.pop_front_if(|send| is_hole(send)).is_some() {
            count += 1;
        }
        index.holes -= count - 1;
        index.popped += count;
        index.entered = index.entered.saturating_sub(count);
        self.drop_index_if_empty();
    }

    #[cold]
    pub(super) fn unindex_awaiting(&mut self, token: u64) {
        if let Some(index) = &mut self.index {
            index.awaiting.remove(&token);
            index.unasked.take_if(|it| *it == token);
        }
        self.drop_index_if_empty();
    }

    fn drop_index_if_empty(&mut self) {
        if self.queue.is_empty() && self.awaiting.is_empty() {
            self.index = None;
            // Making the next index visits every slot, used or not.
            self.awaiting.clear();
        }
    }
}
