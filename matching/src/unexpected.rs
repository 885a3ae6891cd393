//! The queue of messages that wait for a receive.
//!
//! Every message in the index is older than every message in the FIFO, so a search tries the index
//! first.

mod index;

use std::collections::VecDeque;

use self::index::Index;
use crate::{Envelope, Pattern, fifo};

/// Messages that wait for a receive, in the order that they arrived.
#[derive(Debug)]
pub struct UnexpectedQueue<T> {
    fifo: VecDeque<(Envelope, T)>,
    index: Index<T>,
}

impl<T> Default for UnexpectedQueue<T> {
    fn default() -> Self {
        Self { fifo: VecDeque::new(), index: Index::new() }
    }
}

impl<T> UnexpectedQueue<T> {
    /// Adds a message behind all the others.
    #[inline]
    pub fn push(&mut self, envelope: Envelope, value: T) {
        self.fifo.push_back((envelope, value));
    }

    /// Removes the oldest message that `pattern` accepts.
    #[inline]
    pub fn take(&mut self, pattern: &Pattern) -> Option<(Envelope, T)> {
        if self.index.is_empty() && pattern.matches(self.fifo.front()?.0) {
            return self.fifo.pop_front();
        }
        self.search_and_take(pattern)
    }

    #[inline(never)]
    fn search_and_take(&mut self, pattern: &Pattern) -> Option<(Envelope, T)> {
        if let Some(message) = self.index.take(pattern) {
            return Some(message);
        }
        let position = self.search_fifo(pattern)?;
        self.fifo.remove(position)
    }

    /// The message that [`take`](Self::take) would remove. The search may index messages, which is
    /// what keeps a repeated probe cheap.
    pub fn peek(&mut self, pattern: &Pattern) -> Option<(Envelope, &T)> {
        let (envelope, value) = match self.index.find(pattern) {
            Some(slot) => self.index.get(slot),
            None => {
                let position = self.search_fifo(pattern)?;
                &self.fifo[position]
            }
        };
        Some((*envelope, value))
    }

    /// Removes the messages that `wanted` picks, oldest first. It visits every message.
    pub fn take_where(
        &mut self,
        mut wanted: impl FnMut(&Envelope, &T) -> bool,
    ) -> Vec<(Envelope, T)> {
        let mut wanted = |(envelope, value): &(Envelope, T)| wanted(envelope, value);
        let mut taken = self.index.take_where(&mut wanted);
        fifo::take_where(&mut self.fifo, wanted, |message| taken.push(message));
        taken
    }

    /// How many messages are waiting.
    #[inline]
    pub fn len(&self) -> usize {
        self.fifo.len() + self.index.len()
    }

    /// Whether no message is waiting.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fifo.is_empty() && self.index.is_empty()
    }

    #[inline]
    fn search_fifo(&mut self, pattern: &Pattern) -> Option<usize> {
        let wanted = |(envelope, _): &(Envelope, T)| pattern.matches(*envelope);
        fifo::search(&mut self.fifo, wanted, |message| self.index.push(message))
    }
}
