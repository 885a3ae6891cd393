//! Sends eager messages on RC straight from a user's buffer that is registered already.
//!
//! The buffer is on loan until the peer's adapter has the message. That takes a receive buffer
//! there, which a peer that makes no call may lack. So a loan that lasts too long ends as a failure
//! of its connection does: its frames are copied and go by UD. That peer is lent nothing again.

use hashbrown::HashSet;
use slab::Slab;

use super::connected::MAX_FRAME;
use super::hub::Hub;
use super::nic::{CqMark, Nic};
use super::outbox::QueueId;
use super::peer::{Connected, Route, Slot};
use crate::rdma::device::{LocalKey, Sge};
use crate::rdma::pins::{Access, Pin, Span};
use crate::reliable::{NEVER, Nanos};
use crate::{Framing, LEAST_LENT};

const LONGEST_LOAN: Nanos = 50_000_000;

struct Loan {
    peer: Slot,
    pin: Pin,
    token: u32,
    /// When it is overdue, once a look at the loans has found it.
    due: Option<Nanos>,
    /// Taken at that time, since its completion may be waiting to be polled.
    last_chance: Option<CqMark>,
}

#[derive(Default)]
pub struct Loans {
    all: Slab<Loan>,
    too_slow: HashSet<Slot>,
    /// The tokens that the sink has yet to hear of.
    pub ended: Vec<u32>,
}

impl Loans {
    /// The peer's connection, if it is likely to take this buffer.
    #[inline]
    pub fn route_for(&self, hub: &Hub, slot: Slot, data: &[u8]) -> Option<Connected> {
        let is_suited = hub.peers[slot].short_queue != QueueId::NONE
            && data.len() >= LEAST_LENT
            && hub.config.single_copy
            && hub.nic.pins.may_hit(Span::new(data.as_ptr(), data.len()), Access::LocalRead)
            && !self.too_slow.contains(&slot);
        match is_suited.then(|| hub.peers.route(slot))? {
            Route::Connected(route) => Some(route),
            _ => None,
        }
    }

    /// See [`Transport::lend`](crate::Transport::lend). Gives the number of frames.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn lend(
        &mut self,
        hub: &mut Hub,
        (peer, token): (Slot, u32),
        framing: Framing,
        data: &[u8],
    ) -> Option<usize> {
        let (route, credits) = (self.route_for(hub, peer, data)?, hub.config.credits);
        let pieces = data.chunks(MAX_FRAME);
        let is_whole = pieces.len() == 1;
        let frames = pieces.len() + usize::from(!is_whole);
        // Behind a read it would wait for as long as that takes.
        if hub.outbox.is_reading(route.queues[1])
            || !hub.peers[peer].order.has_credit_for(credits, frames)
            || !hub.outbox.has_room_to_gather(route.queues[1], frames)
        {
            return None;
        }
        let pin = hub.nic.pin_if_cached(Span::new(data.as_ptr(), data.len()), Access::LocalRead)?;
        let lkey = LocalKey(pin.keys.local);
        let loan = self.all.insert(Loan { peer, pin, token, due: None, last_chance: None }) as u32;
        let mut sender = hub.sender(peer, route);
        if !is_whole {
            // SAFETY: it has no piece.
            unsafe { sender.gather(credits, framing.opening, None) };
        }
        let header = if is_whole { framing.whole } else { framing.piece };
        for (left, piece) in (0..pieces.len()).rev().zip(pieces) {
            let piece = Sge::new(piece.as_ptr(), piece.len() as u32, lkey);
            // SAFETY: the pin and the caller's buffer last until the notice for the last piece.
            unsafe {
                sender.gather(credits, (header, &[]), Some((piece, (left == 0).then_some(loan))))
            };
        }
        hub.has_news = true;
        Some(frames)
    }

    /// Takes the outbox's word that the device is done with a buffer.
    pub fn end(&mut self, nic: &mut Nic, loan: u32) {
        let Loan { pin, token, .. } = self.all.remove(loan as usize);
        nic.unpin([pin]);
        self.ended.push(token);
    }

    /// The peers whose connections have to be broken off, each given once.
    pub fn overdue(&mut self, nic: &Nic, now: Nanos) -> Vec<Slot> {
        let is_overdue = |loan: &mut Loan| {
            *loan.due.get_or_insert(now + LONGEST_LOAN) <= now
                && nic.has_passed(*loan.last_chance.get_or_insert_with(|| nic.cq_mark()))
        };
        let late = self.all.iter_mut().filter_map(|(_, it)| is_overdue(it).then_some(it.peer));
        late.filter(|&peer| self.too_slow.insert(peer)).collect()
    }

    /// When `overdue` is next worth calling.
    pub fn deadline(&self) -> Nanos {
        self.all.iter().map(|(_, loan)| loan.due.unwrap_or(0)).min().unwrap_or(NEVER)
    }

    /// Releases every pin, once the queue pairs are destroyed.
    pub fn abandon(self, nic: &mut Nic) {
        nic.unpin(self.all.into_iter().map(|(_, loan)| loan.pin));
    }
}
