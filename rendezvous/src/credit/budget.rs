//! The receiver's side of eager credit.
//!
//! Each sender has a window, which is topped up when half is spent. Windows double while little of
//! the budget is lent and halve when much is; beyond that, the oldest loans are recalled. A sender
//! whose unmatched messages hold most of the budget is refused before the others are.

use std::collections::VecDeque;

use super::{Cost, ENVELOPE, Notice, Request, first_credit, reserve};
use tagwire_transports::PeerId;

const MIN_WINDOW: u64 = 4 << 10;
/// How many loans one shortage recalls.
const RECALLS: usize = 4;

/// One sender's account.
#[derive(Debug, Default)]
pub struct Share {
    /// Granted, and not yet seen spent.
    lent: u64,
    /// The window is topped up when `lent` falls below this.
    low: u64,
    held: u64,
    window: u64,
    granted: u64,
    /// It is in the budget's `borrowers`.
    listed: bool,
    /// It is in the budget's `refused`.
    refused: bool,
}

impl Share {
    /// Whether the sender has this much credit.
    #[inline(always)]
    pub fn covers(&self, cost: Cost) -> bool {
        self.lent >= cost.0
    }

    /// Takes credit that it has. Pairs with [`Budget::consume`] or [`Budget::hold`].
    #[inline(always)]
    pub fn charge(&mut self, cost: Cost) {
        self.lent -= cost.0;
    }

    /// How much can be charged without making a top-up due.
    #[inline(always)]
    pub fn ample(&self) -> u64 {
        self.lent.saturating_sub(self.low)
    }

    /// Whether this cost can.
    #[inline(always)]
    pub fn is_ample(&self, cost: Cost) -> bool {
        self.lent >= self.low + cost.0
    }

    /// Whether [`Budget::top_up`] is due.
    #[inline(always)]
    pub fn is_low(&self) -> bool {
        self.lent < self.low
    }
}

/// A process's limit on unmatched payload, and where it has gone.
#[derive(Debug)]
pub struct Budget {
    free: u64,
    held: u64,
    peak: u64,
    limit: u64,
    /// What has been added to the limit at standstills.
    grown: u64,
    /// The most that was grown and held since memory was last given back; zero if nothing is to be.
    swollen: u64,
    /// What is left of the reserve for first credits.
    unclaimed: u64,
    /// Senders that hold credit, oldest loan first.
    borrowers: VecDeque<PeerId>,
    refused: VecDeque<PeerId>,
    /// How much must be free before the offers that found no room are looked at again.
    offers_need: Option<u64>,
    /// Whether there are such offers, refused senders or growth, in one flag for every receive.
    awaited: bool,
    notices: VecDeque<(PeerId, Notice)>,
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self {
            free: limit - reserve(limit),
            held: 0,
            peak: 0,
            limit,
            grown: 0,
            swollen: 0,
            unclaimed: reserve(limit),
            borrowers: VecDeque::with_capacity(RECALLS),
            refused: VecDeque::new(),
            offers_need: None,
            awaited: false,
            notices: VecDeque::with_capacity(RECALLS),
        }
    }

    /// The most that unmatched messages have held at once.
    pub fn peak(&self) -> u64 {
        self.peak
    }

    /// What unmatched messages hold now.
    pub fn held(&self) -> u64 {
        self.held
    }

    /// By how much it exceeds its limit.
    pub fn grown(&self) -> u64 {
        self.grown
    }

    /// Adds to the limit, until `shrink` takes that back. It gives the senders to `forgive`.
    pub fn grow(&mut self, step: u64) -> VecDeque<PeerId> {
        self.grown += step;
        self.free += step;
        self.swollen = self.swollen.max(self.grown + self.held);
        self.awaited = true;
        std::mem::take(&mut self.refused)
    }

    /// Follows a `release`, and takes back the growth that is free. It leaves too little to lift a
    /// refusal, so a receiver that is merely slow comes back to its limit. True if so much has gone
    /// that memory is worth giving back.
    pub fn shrink(&mut self) -> bool {
        if self.swollen == 0 {
            return false;
        }
        let spare = self.free.saturating_sub(self.limit / 16 * 3).min(self.grown);
        self.grown -= spare;
        self.free -= spare;
        let size = self.grown + self.held;
        let is_due = size <= self.swollen / 4;
        if is_due {
            self.swollen = if self.grown == 0 && size <= self.limit / 16 { 0 } else { size };
        }
        is_due
    }

    /// The next thing to tell a sender.
    #[inline]
    pub fn poll_notice(&mut self) -> Option<(PeerId, Notice)> {
        self.notices.pop_front()
    }

    /// Takes a sender's request; false if it speaks of credit that the sender cannot have.
    pub fn on_request(&mut self, peer: PeerId, share: &mut Share, request: Request) -> bool {
        match request {
            Request::Claim(arrival) => self.claim(share, arrival),
            Request::Repay(credit) => self.repay(share, credit),
            Request::Ask(need) => {
                self.ask(peer, share, need);
                true
            }
            Request::Wish(need) => {
                // The credit may lie idle, so it must leave room for the offers that it comes with.
                let total = need.0.saturating_mul(2).saturating_add(self.lent() + self.held);
                if share.lent < need.0 && total <= self.limit / 8 {
                    self.lend(peer, share, need.0);
                }
                true
            }
        }
    }

    fn claim(&mut self, share: &mut Share, arrival: u32) -> bool {
        let credit = first_credit(self.limit, arrival);
        let Some(unclaimed) = self.unclaimed.checked_sub(credit) else { return false };
        self.unclaimed = unclaimed;
        (share.lent, share.window, share.low) = (share.lent + credit, credit, credit / 2);
        true
    }

    /// A charged message met its receive at once.
    #[inline(always)]
    pub fn consume(&mut self, cost: Cost) {
        self.free += cost.0;
    }

    /// A charged message waits for its receive. Pairs with `release`.
    #[inline]
    pub fn hold(&mut self, share: &mut Share, cost: Cost) {
        share.held += cost.0;
        self.held += cost.0;
        self.peak = self.peak.max(self.held);
    }

    /// A held message is gone.
    #[inline]
    pub fn release(&mut self, share: &mut Share, cost: Cost) {
        share.held -= cost.0;
        self.held -= cost.0;
        self.free += cost.0;
    }

    fn repay(&mut self, share: &mut Share, credit: Cost) -> bool {
        (share.window, share.low) = (0, 0);
        let is_covered = share.covers(credit);
        if is_covered {
            share.charge(credit);
            self.consume(credit);
        }
        is_covered
    }

    /// Takes back the credit of a sender that is lost.
    pub fn write_off(&mut self, share: &mut Share) {
        self.repay(share, Cost(share.lent));
    }

    /// Refills a sender's window, as far as the budget allows.
    pub fn top_up(&mut self, peer: PeerId, share: &mut Share) {
        self.lend(peer, share, 0);
    }

    fn ask(&mut self, peer: PeerId, share: &mut Share, need: Cost) {
        // Otherwise a grant that covers it crossed the question.
        if share.lent < need.0 && !self.lend(peer, share, need.0) {
            self.notices.push_back((peer, Notice::Refuse));
            if !std::mem::replace(&mut share.refused, true) {
                self.refused.push_back(peer);
                self.awaited = true;
            }
            self.recall(peer);
        }
    }

    /// Whether a sender or an offer waits for some of the budget to come free.
    #[inline(always)]
    pub fn is_awaited(&self) -> bool {
        self.awaited
    }

    /// The next refused sender, once there is enough to go round. Pairs with `forgive`.
    #[inline]
    pub fn next_refused(&mut self) -> Option<PeerId> {
        self.awaited = !self.refused.is_empty() || self.offers_need.is_some() || self.swollen > 0;
        self.refused.pop_front_if(|_| self.free > self.limit / 4)
    }

    /// Whether [`hold_offer`](Self::hold_offer) can ever take a message of this length.
    pub fn could_hold(&self, len: usize) -> bool {
        (len as u64).saturating_add(ENVELOPE) <= self.limit / 2
    }

    /// Like `hold`, for the data of an offer, which no credit covers; false if that would take the
    /// last eighth of the budget, which is left to senders that ask.
    pub fn hold_offer(&mut self, share: &mut Share, cost: Cost) -> bool {
        let need = self.limit / 8 + cost.0;
        if self.free < need {
            // Looking again takes a search, so it waits until there is room for many.
            let need = need.max(self.limit / 4);
            self.offers_need = Some(self.offers_need.map_or(need, |other| other.min(need)));
            self.awaited = true;
            return false;
        }
        self.free -= cost.0;
        self.hold(share, cost);
        true
    }

    /// Whether `hold_offer` has turned down an offer, and there has been no room since.
    pub fn is_full(&self) -> bool {
        self.offers_need.is_some()
    }

    /// Forgets those offers, for a caller that is about to try them all again.
    pub fn forget_offers(&mut self) {
        self.offers_need = None;
    }

    /// Whether there is room again for the offers that `hold_offer` turned down.
    #[inline(always)]
    pub fn has_room_for_offers(&self) -> bool {
        self.offers_need.is_some_and(|need| self.free >= need)
    }

    /// The same, and if so the caller is to try them again.
    #[inline(always)]
    pub fn take_room_for_offers(&mut self) -> bool {
        self.has_room_for_offers() && self.offers_need.take().is_some()
    }

    /// Lifts a refusal, so that the sender asks again when it is in need.
    pub fn forgive(&mut self, peer: PeerId, share: &mut Share) {
        share.refused = false;
        self.notices.push_back((peer, Notice::Grant(share.granted)));
    }

    /// Notes that a [`Notice::Recall`] has gone to this sender.
    pub fn recalled(&mut self, share: &mut Share) {
        share.listed = false;
    }

    fn lent(&self) -> u64 {
        self.limit + self.grown - self.unclaimed - self.free - self.held
    }

    /// Grants a window of at least `need`, which is true, or nothing.
    fn lend(&mut self, peer: PeerId, share: &mut Share, need: u64) -> bool {
        let window = if self.lent() < self.limit / 4 { share.window * 2 } else { share.window / 2 };
        let wish = window.max(MIN_WINDOW).max(need.saturating_mul(2));
        // One that holds most of the budget gets only what its offers would be given, each at the
        // price of a round trip.
        let holds_most = share.held / 4 > self.free;
        let room = self.free.saturating_sub(if holds_most { self.limit / 8 } else { 0 });
        let window = wish.min(self.limit / 16).min(self.free / 4).min(room).max(need);
        let credit = window.saturating_sub(share.lent);
        if credit == 0 || credit > room {
            share.low = 0;
            return false;
        }
        self.free -= credit;
        (share.lent, share.window, share.low) = (window, window, window / 2);
        share.granted = share.granted.wrapping_add(credit);
        self.notices.push_back((peer, Notice::Grant(share.granted)));
        if self.lent() > self.limit / 2 {
            self.recall(peer);
        }
        if !std::mem::replace(&mut share.listed, true) {
            self.borrowers.push_back(peer);
        }
        true
    }

    fn recall(&mut self, except: PeerId) {
        for _ in 0..RECALLS.min(self.borrowers.len()) {
            match self.borrowers.pop_front() {
                Some(peer) if peer != except => self.notices.push_back((peer, Notice::Recall)),
                own => self.borrowers.extend(own),
            }
        }
    }
}
