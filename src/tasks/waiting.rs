//! The tasks that wait on an endpoint, which are kept under its lock.
//!
//! A waker runs the executor's code when it is cloned, woken or dropped, and that may call the
//! endpoint. So here wakers are only ever moved.

use std::collections::BTreeMap;
use std::task::Waker;

use hashbrown::HashMap;
use slab::Slab;
use tagwire_matching::{Envelope, Pattern};

use crate::activity::Activity;
use crate::engine::Engine;

/// A message that `recv_async` has claimed, and the memory that it is received into.
pub(crate) struct Transfer {
    /// Its place among the endpoint's transfers.
    pub number: u64,
    pub envelope: Envelope,
    /// Its receive, in the endpoint's table.
    pub key: usize,
    pub data: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Tasks {
    /// Those that wait for an operation to end, by its key.
    pub of_operations: HashMap<usize, Waker>,
    /// Those that wait for a message to arrive. One that has been woken keeps its place.
    pub of_patterns: Slab<(Pattern, Option<Waker>)>,
    /// The engine as it was when those were last compared with its messages.
    seen: Activity,
    due: Vec<Waker>,
    /// The transfers whose futures were dropped, by number.
    abandoned: BTreeMap<u64, Transfer>,
    transfers: u64,
}

impl Tasks {
    /// Has the task that waits for this operation woken.
    pub fn end(&mut self, key: usize) {
        self.due.extend(self.of_operations.remove(&key));
    }

    pub fn any(&self) -> bool {
        !(self.of_operations.is_empty() && self.of_patterns.is_empty())
    }

    /// Takes the tasks that have something to see.
    pub fn take_due(&mut self, engine: &mut Engine) -> Vec<Waker> {
        let is_closed = !engine.is_open();
        if is_closed {
            self.due.extend(self.of_operations.drain().map(|it| it.1));
        }
        if std::mem::replace(&mut self.seen, engine.activity()) != engine.activity() {
            for (_, (pattern, waker)) in &mut self.of_patterns {
                self.due.extend(waker.take_if(|_| {
                    is_closed
                        || self.abandoned.values().any(|it| pattern.matches(it.envelope))
                        || !matches!(engine.probe(*pattern), Ok(None))
                }));
            }
        }
        std::mem::take(&mut self.due)
    }

    pub fn next_transfer(&mut self) -> u64 {
        self.transfers += 1;
        self.transfers
    }

    /// Pairs with `adopt`.
    pub fn abandon(&mut self, transfer: Transfer) {
        self.abandoned.insert(transfer.number, transfer);
    }

    /// The oldest abandoned transfer that this pattern accepts.
    pub fn adopt(&mut self, pattern: Pattern) -> Option<Transfer> {
        let number = self.abandoned.values().find(|it| pattern.matches(it.envelope))?.number;
        self.abandoned.remove(&number)
    }
}
