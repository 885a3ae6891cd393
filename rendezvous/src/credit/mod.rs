//! Eager credit: the bound on payload that arrives before its receive.
//!
//! A receiver has one [`Budget`] for all its peers, and lends from it to those that send. A sender
//! spends its [`Allowance`] on each eager message; the bytes return to the budget when the message
//! is matched. Every byte is always in one place: free, lent, or held by an unmatched message.
//!
//! A sender that runs out asks, and is answered at once with more or with a refusal. Refused, it
//! offers envelopes only, so the stream never stops; the receiver asks for their data when it has
//! room again. At a standstill the budget can grow, and it shrinks as messages are received.

mod allowance;
mod budget;
#[cfg(test)]
mod tests;

pub use allowance::{Allowance, Spend};
pub use budget::{Budget, Share};

/// What a message costs besides its payload: its envelope, and the rounding of its buffer.
const ENVELOPE: u64 = 128;

/// An amount of eager credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost(pub u64);

impl Cost {
    /// The cost of an eager message of `len` bytes.
    #[inline(always)]
    pub fn of(len: usize) -> Self {
        Self(len as u64 + ENVELOPE)
    }

    /// The cost of so many messages that have so many bytes together.
    #[inline(always)]
    pub fn of_many(messages: usize, bytes: u64) -> Self {
        Self(bytes + messages as u64 * ENVELOPE)
    }
}

/// What a sender tells a receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// It takes the first credit that goes with this place in the order of arrival.
    Claim(u32),
    /// It lacks credit for a message of this cost.
    Ask(Cost),
    /// It could use this much, and needs no answer.
    Wish(Cost),
    /// It gives this much back.
    Repay(Cost),
}

/// What a receiver tells a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The total of all credit granted so far.
    Grant(u64),
    /// There is none to give; a grant follows when there is.
    Refuse,
    /// Give back what is unspent.
    Recall,
}

/// The part of the limit that is set aside for first credits.
fn reserve(limit: u64) -> u64 {
    limit / 8
}

/// The credit that a sender has without asking, given its place in the order of arrival. These sum
/// to at most the reserve, and let a first message go while its receiver is busy.
fn first_credit(limit: u64, arrival: u32) -> u64 {
    match arrival {
        0..8 => reserve(limit) / 16,
        8..40 => reserve(limit) / 128,
        40..296 => reserve(limit) / 1024,
        _ => 0,
    }
}
