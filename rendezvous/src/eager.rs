//! The delivery of eager messages, with their credit. Every path that takes one, however short,
//! books it here.
//!
//! A message's cost leaves its sender's credit. It returns to the budget at once if the message has
//! a receive, and is held for as long as the message waits for one.

use crate::channel::Channel;
use crate::completion::Completions;
use crate::credit::{Budget, Cost};
use crate::message::{MessageInfo, Pool};
use crate::wire::Violation;
use crate::{Matcher, Message, Receive};

/// One sender's channel and the receiver's budget. Each booking follows a `check` or an `is_ample`.
pub(crate) struct EagerAccount<'a> {
    pub channel: &'a mut Channel,
    pub budget: &'a mut Budget,
}

impl EagerAccount<'_> {
    /// Whether the sender may send a message of this length now.
    #[inline(always)]
    pub fn check(&self, len: usize) -> Result<(), Violation> {
        self.channel.check_order()?;
        let covered = self.channel.share.covers(Cost::of(len));
        covered.then_some(()).ok_or("a message that it had no credit for")
    }

    /// Whether it has credit for such a message, and is not due more afterwards.
    #[inline(always)]
    pub fn is_ample(&self, len: usize) -> bool {
        self.channel.share.is_ample(Cost::of(len))
    }

    #[inline(always)]
    fn charge(&mut self, messages: usize, bytes: u64) -> Cost {
        let cost = Cost::of_many(messages, bytes);
        self.channel.share.charge(cost);
        self.channel.count_received(messages as u64, bytes);
        cost
    }

    /// Books messages that need no room, with so many bytes together.
    #[inline(always)]
    pub fn consume(&mut self, messages: usize, bytes: u64) {
        let cost = self.charge(messages, bytes);
        self.budget.consume(cost);
    }

    /// Books a message that has to wait for its receive.
    #[inline(always)]
    pub fn hold(&mut self, len: usize) {
        let cost = self.charge(1, len as u64);
        self.budget.hold(&mut self.channel.share, cost);
    }

    /// Books a whole message, and gives it to its receive.
    #[inline(always)]
    pub fn fill(
        &mut self,
        receive: Receive,
        info: MessageInfo,
        data: &[u8],
        done: &mut Completions,
    ) {
        self.consume(1, data.len() as u64);
        done.push(receive.fill(info, data));
    }

    /// The same for whichever receive matches, if any does.
    #[inline(always)]
    pub fn deliver(
        &mut self,
        info: MessageInfo,
        data: &[u8],
        matcher: &mut impl Matcher,
        pool: &mut Pool,
        done: &mut Completions,
    ) {
        match matcher.take(info.peer, info.bits) {
            Some(receive) => self.fill(receive, info, data, done),
            None => self.keep(info, data, matcher, pool),
        }
    }

    /// Books a whole message that has no receive, and keeps it or drops it.
    #[inline(always)]
    pub fn keep(
        &mut self,
        info: MessageInfo,
        data: &[u8],
        matcher: &mut impl Matcher,
        pool: &mut Pool,
    ) {
        if matcher.is_retired(info.bits) {
            return self.consume(1, data.len() as u64);
        }
        self.hold(data.len());
        Message::keep(info, data, pool, matcher);
    }
}
