//! `fi_cancel`.
//!
//! MPICH follows it with one read of the queue, and takes a receive from any source for cancelled
//! unless that read ends it. The message would be lost. So a tagged receive that has matched already
//! is given time to end, and its entry goes to the front.

use std::collections::HashMap;
use std::ffi::c_int;

use slab::Slab;
use tagwire::raw::Engine;

use super::Handle;
use super::ledger::{Direction, Ledger, Operation, Queues};
use crate::abi::*;
use crate::domain::{Member, State};
use crate::handle::{counted, require};

/// How long a call waits for the rest of a message.
const LONGEST_WAIT_MS: c_int = 1000;
const SEARCHES_PER_INDEX: usize = 8;
const TAGGED_RECV: u64 = FI_TAGGED | FI_RECV;

/// Finds operations by context at no cost to one that is never cancelled: searches leave an index.
#[derive(Default)]
pub struct Contexts {
    /// It may be out of date.
    keys: HashMap<Context, usize>,
    searches: usize,
}

impl Contexts {
    fn guess(&mut self, operations: &Slab<Operation>, context: Context) -> Option<usize> {
        self.keys.remove(&context).filter(|&key| has(operations, key, context))
    }

    fn search(&mut self, operations: &Slab<Operation>, context: Context) -> Vec<usize> {
        self.searches += 1;
        if self.searches.is_multiple_of(SEARCHES_PER_INDEX) {
            self.keys = operations.iter().map(|(key, it)| (it.context, key)).collect();
        }
        operations.iter().filter(|(_, it)| it.context == context).map(|(key, _)| key).collect()
    }
}

fn has(operations: &Slab<Operation>, key: usize, context: Context) -> bool {
    operations.get(key).is_some_and(|it| it.context == context)
}

/// What a request to cancel has found.
enum Attempt {
    Cancelled,
    /// With the key of a tagged receive whose message is still coming.
    TooLate(Option<usize>),
}

impl Ledger {
    fn cancel(&mut self, engine: &mut Engine, queues: &mut Queues, context: Context) -> Attempt {
        if self.cancel_plain(queues, context) {
            return Attempt::Cancelled;
        }
        let Self { operations, contexts, .. } = self;
        let mut cancels = |key: usize| engine.cancel_operation(operations[key].cancel, key as u64);
        if contexts.guess(operations, context).is_some_and(&mut cancels) {
            return Attempt::Cancelled;
        }
        let keys = contexts.search(operations, context);
        if keys.iter().copied().any(cancels) {
            return Attempt::Cancelled;
        }
        let is_awaited = |&key: &usize| operations[key].flags & TAGGED_RECV == TAGGED_RECV;
        Attempt::TooLate(keys.into_iter().find(is_awaited))
    }
}

pub unsafe extern "C" fn cancel(fid: *mut Fid, context: Context) -> isize {
    // SAFETY: libfabric's contract.
    counted(|| unsafe {
        require(context != 0, libc::EINVAL)?;
        let &Member { ref domain, key } = Handle::of(fid);
        let attempt = domain.enter(|State { endpoints, queues, .. }| {
            let attempt = endpoints[key].with(|engine, it| it.cancel(engine, queues, context));
            endpoints[key].notify();
            attempt
        });
        let Attempt::TooLate(coming) = attempt? else { return Ok(0) };
        let look = |State { endpoints, queues, .. }: &mut State| {
            endpoints[key].poll(queues);
            let Ledger { operations, queues: bound, .. } = &endpoints[key].ledger;
            require(!coming.is_some_and(|it| has(operations, it, context)), libc::EAGAIN)?;
            if let Some(queue) = bound[Direction::Recv as usize] {
                queues[queue]
                    .put_first(|it| it.context == context && it.flags & TAGGED_RECV == TAGGED_RECV);
            }
            Ok(())
        };
        // If the sender takes longer, the receive ends as any other does.
        let _ = domain.block(LONGEST_WAIT_MS, |_| vec![key], look);
        Ok(0)
    })
}
