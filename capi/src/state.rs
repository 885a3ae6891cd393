//! What an endpoint keeps under its lock.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tagwire::raw::{Claim, Core, Engine, Launcher, PeerId};

use crate::handles::Handles;
use crate::ledger::Ledger;
use crate::ranks::UNMET;
use crate::status::Result;

/// An engine, which it dereferences to, and what the C interface adds.
pub(crate) struct State {
    // It drops first, and so lets go of the iovecs in the ledger.
    pub engine: Engine,
    pub ledger: Ledger,
    /// The engine uses a claim's number again, so a stale one would take another message.
    pub claims: Handles<Claim>,
    pub launcher: Option<Arc<Launcher>>,
}

impl State {
    pub fn new(engine: Engine) -> Self {
        Self { engine, ledger: Ledger::default(), claims: Handles::default(), launcher: None }
    }

    /// In a job, gives [`UNMET`] if the rank with this number is not a peer yet.
    #[inline(always)]
    pub fn check_met(&self, peer: u32) -> Result<()> {
        if self.launcher.is_some() && self.lacks(peer) { Err(UNMET) } else { Ok(()) }
    }

    #[inline(never)]
    fn lacks(&self, rank: u32) -> bool {
        self.launcher.as_ref().is_some_and(|it| (rank as usize) < it.size())
            && !self.engine.knows(PeerId(rank))
    }

    /// Makes progress. While the ledger is idle, completions stay in the engine. Says whether
    /// it [is behind](Engine::is_behind).
    pub fn poll(&mut self) -> bool {
        let is_behind = self.engine.progress() && self.engine.is_behind();
        if self.ledger.is_in_use() {
            self.ledger.collect(&mut self.engine);
        }
        is_behind
    }
}

impl Core for State {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl Deref for State {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for State {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}
