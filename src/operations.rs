//! The safe API's table of operations that the engine has not finished, or whose result has not
//! been taken. An operation's key here is its token in the engine.

use std::task::Waker;

use slab::Slab;
use tagwire_matching::Pattern;
use tagwire_rendezvous::{Completion, Outcome, Receive, Send, Target};

use crate::driver::Core;
use crate::engine::{Cancel, Engine};
use crate::request::Progress;
use crate::tasks::Tasks;
use crate::{Error, Result};

/// A set of operations that all end before their buffers do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scope(u32);

impl Scope {
    /// The endpoint's own, which ends at its close.
    pub const STATIC: Self = Self(0);
}

enum State {
    Running,
    /// Running, and a task waits for it.
    Awaited,
    /// Its request was dropped, and has left the buffer here.
    Orphaned {
        _buffer: Box<dyn std::marker::Send>,
    },
    Done(Completion),
}

struct Operation {
    state: State,
    cancel: Cancel,
    scope: Scope,
}

pub(crate) struct Operations {
    pub engine: Engine,
    table: Slab<Operation>,
    /// Per open scope: how many entries of the table are its.
    scopes: Slab<usize>,
    /// The first failure that no request was left to report.
    unreported: Option<Error>,
    pub tasks: Box<Tasks>,
}

impl Core for Operations {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl Operations {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            table: Slab::with_capacity(64),
            scopes: Slab::from_iter([(0, 0)]),
            unreported: None,
            tasks: Box::default(),
        }
    }

    /// The token for an operation that is about to start. If that goes on, `started` follows.
    #[inline]
    pub fn next_token(&self) -> u64 {
        self.table.vacant_key() as u64
    }

    /// Pairs with `take` or `orphan`.
    #[inline]
    pub fn started(&mut self, cancel: impl Into<Cancel>, scope: Scope) -> usize {
        self.scopes[scope.0 as usize] += 1;
        self.table.insert(Operation { state: State::Running, cancel: cancel.into(), scope })
    }

    #[inline]
    fn remove(&mut self, key: usize) -> Operation {
        let operation = self.table.remove(key);
        self.scopes[operation.scope.0 as usize] -= 1;
        operation
    }

    /// Starts a send, whose token is the next.
    pub fn send(&mut self, send: &Send, scope: Scope) -> Result<Progress> {
        let completion = self.engine.start_borrowed(send)?;
        let running = || Progress::Running(self.started(Cancel::Send(send.peer), scope));
        Ok(completion.map_or_else(running, Progress::Done))
    }

    /// Starts a receive, and gives its key.
    #[inline(always)]
    pub fn recv(&mut self, pattern: Pattern, target: Target, scope: Scope) -> Result<usize> {
        let ticket = self.engine.recv(pattern, Receive { target, token: self.next_token() })?;
        Ok(self.started(ticket, scope))
    }

    /// Polls, and files the completions; true if anything happened.
    pub fn progress(&mut self) -> bool {
        let worked = self.engine.progress();
        self.collect();
        worked
    }

    #[inline(always)]
    pub fn collect(&mut self) {
        while let Some(completion) = self.engine.pop_completion() {
            let state = &mut self.table[completion.token as usize].state;
            match state {
                State::Running => *state = State::Done(completion),
                // The tuple is a copy made here alone, so the arm above moves it only once.
                _ => self.file_rare((completion,)),
            }
        }
    }

    #[cold]
    fn file_rare(&mut self, (completion,): (Completion,)) {
        let key = completion.token as usize;
        match &mut self.table[key].state {
            state @ State::Awaited => {
                *state = State::Done(completion);
                self.tasks.end(key);
            }
            _ => self.discard(completion),
        }
    }

    /// Has this task woken when a running operation ends, and gives the one that was to be.
    pub fn await_end(&mut self, key: usize, waker: Waker) -> Option<Waker> {
        self.table[key].state = State::Awaited;
        self.tasks.of_operations.insert(key, waker)
    }

    /// Takes back what `await_end` was given.
    pub fn stop_awaiting(&mut self, key: usize) -> Option<Waker> {
        let waker = self.tasks.of_operations.remove(&key)?;
        self.table[key].state = State::Running;
        Some(waker)
    }

    /// Ends an operation whose result nobody will ask for.
    #[cold]
    fn discard(&mut self, completion: Completion) {
        if matches!(
            completion.outcome,
            Outcome::PeerLost | Outcome::Declined | Outcome::CallbackFailed
        ) && self.unreported.is_none()
        {
            self.unreported = self.engine.result(&completion, 0).err();
        }
        self.remove(completion.token as usize);
    }

    /// Ends an operation if it has completed.
    #[inline]
    pub fn take(&mut self, key: usize) -> Option<Completion> {
        self.collect();
        let State::Done(completion) = self.table[key].state else { return None };
        self.remove(key);
        Some(completion)
    }

    pub fn cancel(&mut self, key: usize) -> bool {
        self.engine.cancel_operation(self.table[key].cancel, key as u64)
    }

    /// Cancels a receive if it can, and lets anything else run on, keeping its buffer until it ends.
    pub fn orphan(&mut self, key: usize, buffer: Box<dyn std::marker::Send>) {
        if let Cancel::Receive(ticket) = self.table[key].cancel {
            self.engine.cancel(ticket);
        }
        self.collect();
        if let State::Awaited = self.table[key].state {
            // Its waker cannot be dropped here.
            self.tasks.end(key);
            self.engine.stir();
        }
        match self.table[key].state {
            State::Done(completion) => self.discard(completion),
            _ => self.table[key].state = State::Orphaned { _buffer: buffer },
        }
    }

    /// Pairs with `leave_scope`.
    pub fn enter_scope(&mut self) -> Scope {
        Scope(self.scopes.insert(0) as u32)
    }

    /// Orphans the operations of a scope whose requests were forgotten.
    pub fn orphan_forgotten(&mut self, scope: Scope) {
        if self.scope_is_busy(scope) {
            let keys: Vec<_> =
                self.table.iter().filter(|it| it.1.scope == scope).map(|it| it.0).collect();
            for key in keys {
                if self.table.get(key).is_some_and(|it| !matches!(it.state, State::Orphaned { .. }))
                {
                    self.orphan(key, Box::new(()));
                }
            }
        }
    }

    pub fn scope_is_busy(&self, scope: Scope) -> bool {
        self.scopes[scope.0 as usize] > 0
    }

    /// Ends a scope. If it is still busy, that takes a shutdown of the engine.
    pub fn leave_scope(&mut self, scope: Scope) {
        if self.scope_is_busy(scope) {
            self.engine.shut_down();
            self.table.retain(|_, operation| operation.scope != scope);
        }
        self.scopes.remove(scope.0 as usize);
    }

    /// Comes before the engine's close.
    pub fn begin_close(&mut self) -> Result<()> {
        if !self.engine.is_open() {
            return Err(Error::Closed);
        }
        self.orphan_forgotten(Scope::STATIC);
        Ok(())
    }

    /// Follows it, and gives the first failure that nobody has seen.
    pub fn end_close(&mut self) -> Result<()> {
        self.collect();
        self.unreported.take().map_or(Ok(()), Err)
    }
}
