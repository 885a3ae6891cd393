//! The queue of receives that wait for a message.
//!
//! Receives are numbered as they are posted, and no number is used twice. Every receive in the
//! index is older than every receive in the FIFO, so a search tries the index first.

mod index;

use std::collections::VecDeque;

use self::index::Index;
use crate::{Envelope, Pattern, fifo};

/// Names one receive of the queue that gave it, for [`PostedQueue::cancel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(u64);

impl Ticket {
    /// The ticket as a number, which is never 0 for a ticket that a queue gave.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`to_bits`](Self::to_bits). Any number is safe: one that names no waiting
    /// receive cancels nothing.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

#[derive(Debug)]
struct Receive<T> {
    pattern: Pattern,
    number: u64,
    value: T,
}

/// Receives that wait for a message, in the order that they were posted.
#[derive(Debug)]
pub struct PostedQueue<T> {
    fifo: VecDeque<Receive<T>>,
    last_number: u64,
    index: Index<T>,
}

impl<T> Default for PostedQueue<T> {
    fn default() -> Self {
        Self { fifo: VecDeque::new(), last_number: 0, index: Index::new() }
    }
}

impl<T> PostedQueue<T> {
    /// Adds a receive behind all the others.
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, value: T) -> Ticket {
        let number = self.last_number + 1;
        self.last_number = number;
        self.fifo.push_back(Receive { pattern, number, value });
        Ticket(number)
    }

    /// Whether a push would allocate nothing.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.fifo.len() != self.fifo.capacity()
    }

    /// Removes the oldest receive that accepts `envelope`.
    #[inline]
    pub fn take(&mut self, envelope: Envelope) -> Option<T> {
        self.take_oldest(envelope).or_else(|| self.search_and_take(envelope))
    }

    /// The same, if that receive is the oldest of all and no search is needed to know it.
    #[inline(always)]
    pub fn take_oldest(&mut self, envelope: Envelope) -> Option<T> {
        let wanted =
            |receive: &mut Receive<T>| self.index.is_empty() && receive.pattern.matches(envelope);
        self.fifo.pop_front_if(wanted).map(|receive| receive.value)
    }

    /// Some of the oldest receives, in order: those that are at hand with no search.
    #[inline(always)]
    pub fn oldest(&mut self) -> impl Iterator<Item = (&Pattern, &mut T)> {
        let at_hand = if self.index.is_empty() { self.fifo.as_mut_slices().0 } else { &mut [] };
        at_hand.iter_mut().map(|receive| (&receive.pattern, &mut receive.value))
    }

    /// Removes the first `count` of those that [`oldest`](Self::oldest) gave.
    #[inline(always)]
    pub fn remove_oldest(&mut self, count: usize) {
        match count {
            0 => {}
            _ if count == self.fifo.len() => self.fifo.clear(),
            _ => drop(self.fifo.drain(..count)),
        }
    }

    #[inline(never)]
    fn search_and_take(&mut self, envelope: Envelope) -> Option<T> {
        if let Some(value) = self.index.take(envelope) {
            return Some(value);
        }
        let position = self.search_fifo(|receive| receive.pattern.matches(envelope))?;
        self.fifo.remove(position).map(|receive| receive.value)
    }

    /// Removes the receive that `ticket` names, if it is still waiting.
    pub fn cancel(&mut self, ticket: Ticket) -> Option<T> {
        let Ticket(number) = ticket;
        if self.fifo.front().is_none_or(|front| number < front.number) {
            return self.index.cancel(number);
        }
        let position = self.search_fifo(|receive| receive.number >= number)?;
        if self.fifo[position].number != number {
            return None;
        }
        self.fifo.remove(position).map(|receive| receive.value)
    }

    /// Removes the receives that `wanted` picks, oldest first. It visits every receive.
    pub fn take_where(&mut self, mut wanted: impl FnMut(&Pattern, &T) -> bool) -> Vec<T> {
        let mut wanted = |receive: &Receive<T>| wanted(&receive.pattern, &receive.value);
        let mut taken = self.index.take_where(&mut wanted);
        fifo::take_where(&mut self.fifo, wanted, |receive| taken.push(receive.value));
        taken
    }

    /// How many receives are waiting.
    #[inline]
    pub fn len(&self) -> usize {
        self.fifo.len() + self.index.len()
    }

    /// Whether no receive is waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fifo.is_empty() && self.index.is_empty()
    }

    #[inline]
    fn search_fifo(&mut self, wanted: impl Fn(&Receive<T>) -> bool) -> Option<usize> {
        fifo::search(&mut self.fifo, wanted, |receive| self.index.push(receive))
    }
}
