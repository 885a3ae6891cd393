//! The operations that need more than a token, and the completions that wait for their takers.
//!
//! Such an operation runs in the engine with its handle here as its token. So does one whose own
//! token is 0 or looks like a handle. While there is any, every completion passes through `collect`.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use tagwire::raw::{Cancel, Completion, Engine, Outcome, Ticket};

use crate::buffer::Pieces;
use crate::completion;
use crate::guard::Endpoint;
use crate::handles::{Handles, is_handle};
use crate::status::*;

pub(crate) type Callback = unsafe extern "C" fn(*mut Endpoint, *const completion::Completion);

/// Who is given an operation's completion.
#[derive(Clone, Copy)]
pub(crate) enum Taker {
    Progress,
    Callback(Callback),
    Request,
}

impl Taker {
    /// That of an operation with this callback, for which no request is wanted.
    pub fn of(callback: Option<Callback>) -> Self {
        callback.map_or(Self::Progress, Self::Callback)
    }

    /// That of an operation that is to be waited for.
    pub fn request(callback: Option<Callback>) -> Result<Self> {
        let why = "`callback` is only for tagwire_start_send and tagwire_start_recv";
        callback.map_or(Ok(Self::Request), |_| Err(fail(TAGWIRE_ERR_ARGUMENT, why)))
    }
}

/// An operation as its caller sees it.
pub(crate) struct Operation {
    pub token: u64,
    pub taker: Taker,
    pub pieces: Option<Pieces>,
    /// It is a send that needs a number to be cancelled by.
    pub needs_ticket: bool,
}

/// Whether the engine can know an operation by its caller's token. Zero is what a caller leaves
/// there who needs none, so many may have it.
#[inline(always)]
pub(crate) fn is_own(token: u64) -> bool {
    token != 0 && !is_handle(token)
}

impl Operation {
    fn needs_entry(&self) -> bool {
        !matches!(self.taker, Taker::Progress)
            || self.pieces.is_some()
            || self.needs_ticket
            || !is_own(self.token)
    }
}

enum Entry {
    Running(Operation, Cancel),
    /// A request that has yet to be waited for.
    Ended(Completion),
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: Handles<Entry>,
    for_progress: VecDeque<Completion>,
    for_callbacks: VecDeque<(Callback, Completion)>,
    /// False only if all of those are empty. It is all that a plain `tagwire_progress` looks at.
    in_use: bool,
}

impl Ledger {
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.in_use
    }

    /// The engine's token for an operation that is about to start. If it goes on, `started` follows.
    pub fn token_for(&self, operation: &Operation) -> u64 {
        if operation.needs_entry() { self.entries.upcoming() } else { operation.token }
    }

    /// Gives the number that cancels the operation, and that is its request if it has one.
    pub fn started(&mut self, operation: Operation, cancel: Cancel) -> u64 {
        if !operation.needs_entry() {
            return if let Cancel::Receive(ticket) = cancel { ticket.to_bits() } else { 0 };
        }
        self.in_use = true;
        self.entries.insert(Entry::Running(operation, cancel))
    }

    /// Files an operation that ended at its start, and gives its request if it has one.
    pub fn ended(&mut self, taker: Taker, completion: Completion) -> u64 {
        self.in_use = true;
        match taker {
            Taker::Progress => self.for_progress.push_back(completion),
            Taker::Callback(callback) => self.for_callbacks.push_back((callback, completion)),
            Taker::Request => return self.entries.insert(Entry::Ended(completion)),
        }
        0
    }

    /// Files all of the engine's completions.
    pub fn collect(&mut self, engine: &mut Engine) {
        while let Some(completion) = engine.pop_completion() {
            let Some(entry @ &mut Entry::Running(Operation { token, taker, .. }, _)) =
                self.entries.get(completion.token)
            else {
                self.ended(Taker::Progress, completion);
                continue;
            };
            *entry = Entry::Ended(Completion { token, ..completion });
            if !matches!(taker, Taker::Request) {
                self.entries.remove(completion.token);
                self.ended(taker, Completion { token, ..completion });
            }
        }
    }

    /// How to cancel the operation that `started` gave this number.
    pub fn cancel_of(&mut self, number: u64) -> Cancel {
        match self.entries.get(number) {
            Some(Entry::Running(_, cancel)) => *cancel,
            _ => (!is_handle(number)).then(|| Ticket::from_bits(number)).into(),
        }
    }

    /// A request's completion, if that has come.
    pub fn peek(&mut self, request: u64) -> Result<Option<Completion>> {
        match self.entries.get(request) {
            Some(Entry::Ended(completion)) => Ok(Some(*completion)),
            Some(Entry::Running(Operation { taker: Taker::Request, .. }, _)) => Ok(None),
            _ => Err(fail(
                TAGWIRE_ERR_STALE,
                "the request is not from tagwire_isend or tagwire_irecv on this endpoint, or its \
                 result has been given already",
            )),
        }
    }

    /// The same, which then ends the request.
    pub fn take(&mut self, request: u64) -> Result<Option<Completion>> {
        Ok(self.peek(request)?.inspect(|_| drop(self.entries.remove(request))))
    }

    /// Takes the oldest completions for `tagwire_progress`, as many as fit, and says how many.
    pub fn take_for_progress(&mut self, into: &mut [MaybeUninit<Completion>]) -> usize {
        let count = into.len().min(self.for_progress.len());
        for (slot, completion) in into.iter_mut().zip(self.for_progress.drain(..count)) {
            slot.write(completion);
        }
        self.in_use = !self.entries.is_empty() || self.has_news();
        count
    }

    pub fn callbacks_due(&self) -> usize {
        self.for_callbacks.len()
    }

    /// Whether the end of some operation would run the program's code.
    pub fn may_call_back(&self) -> bool {
        let has_callback = |it: &Entry| {
            matches!(it, Entry::Running(Operation { taker: Taker::Callback(_), .. }, _))
        };
        self.callbacks_due() > 0 || self.entries.values().any(has_callback)
    }

    pub fn next_callback(&mut self) -> Option<(Callback, Completion)> {
        self.for_callbacks.pop_front()
    }

    /// Whether `tagwire_progress` has anything to give or to call.
    pub fn has_news(&self) -> bool {
        !(self.for_progress.is_empty() && self.for_callbacks.is_empty())
    }

    /// A request that nobody has waited for, and whose message was not delivered.
    pub fn unseen_failure(&self) -> Option<Completion> {
        use Outcome::{CallbackFailed, Declined, PeerLost};
        self.entries.values().find_map(|entry| match *entry {
            Entry::Ended(it @ Completion { outcome: PeerLost | Declined | CallbackFailed, .. }) => {
                Some(it)
            }
            _ => None,
        })
    }
}
