//! The sender's side of eager credit.

use super::{Cost, first_credit};

/// Where the next message stands. It asks at most once, whatever else the receiver says meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Next {
    #[default]
    Unasked,
    /// For this cost, which is an eager message's and so is small.
    Asked(u32),
    Denied,
}

/// What to do with a message that could go eagerly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spend {
    /// Send it; its cost is paid.
    Paid,
    /// Ask the receiver for its cost, and hold it.
    Ask,
    /// Hold it; the answer is on its way.
    Wait,
    /// Offer its envelope (RTS).
    Offer,
}

/// The credit that one receiver has given this sender.
#[derive(Debug, Default)]
pub struct Allowance {
    unspent: u64,
    granted: u64,
    next: Next,
    /// There has been a refusal and no grant since, so asking is of no use.
    refused: bool,
    /// Nonblocking sends above the eager limit have wanted some.
    pub pays_for_long: bool,
}

impl Allowance {
    /// The allowance of the sender that was number `arrival` to reach a receiver with this `limit`.
    /// The receiver must be told that number before the first message.
    pub fn first(limit: u64, arrival: u32) -> Self {
        Self { unspent: first_credit(limit, arrival), ..Self::default() }
    }

    /// How much is left.
    pub fn unspent(&self) -> u64 {
        self.unspent
    }

    /// Whether `pay` may be called with this cost.
    #[inline(always)]
    pub fn covers(&self, cost: Cost) -> bool {
        self.unspent >= cost.0
    }

    /// Spends credit that is known to be there.
    #[inline(always)]
    pub fn pay(&mut self, cost: Cost) {
        self.unspent -= cost.0;
    }

    /// Pays for the next message, or says what to do instead.
    #[inline]
    pub fn spend(&mut self, cost: Cost) -> Spend {
        let spend = match self.next {
            _ if self.covers(cost) => Spend::Paid,
            Next::Asked(_) => return Spend::Wait,
            Next::Unasked if !self.refused => {
                self.next = Next::Asked(cost.0.try_into().unwrap_or(u32::MAX));
                return Spend::Ask;
            }
            Next::Unasked | Next::Denied => Spend::Offer,
        };
        if spend == Spend::Paid {
            self.pay(cost);
        }
        self.next = Next::Unasked;
        spend
    }

    /// The next message will not be sent, so the one after it asks for itself.
    pub fn skip_message(&mut self) {
        self.next = Next::Unasked;
    }

    /// Takes a [`Notice::Grant`](super::Notice::Grant).
    pub fn grant(&mut self, total: u64) {
        self.unspent = self.unspent.saturating_add(total.wrapping_sub(self.granted));
        (self.granted, self.refused) = (total, false);
    }

    /// Takes a [`Notice::Refuse`](super::Notice::Refuse).
    pub fn refuse(&mut self) {
        self.refused = true;
        if let Next::Asked(_) = self.next {
            self.next = Next::Denied;
        }
    }

    /// Takes a [`Notice::Recall`](super::Notice::Recall), and returns the credit to give back: all
    /// but what a message has asked for.
    pub fn recall(&mut self) -> Cost {
        let kept =
            if let Next::Asked(cost) = self.next { self.unspent.min(cost.into()) } else { 0 };
        Cost(std::mem::replace(&mut self.unspent, kept) - kept)
    }
}
