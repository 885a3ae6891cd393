//! What an endpoint keeps under its lock.

use std::ops::{Deref, DerefMut};

use tagwire::raw::{Claim, Core, Engine, Launcher, PeerId};

use crate::handles::Handles;
use crate::ledger::Ledger;
use crate::status::Result;

/// An engine, which it dereferences to, and what the C interface adds.
pub(crate) struct State {
    // It drops first, and so lets go of the iovecs in the ledger.
    pub engine: Engine,
    pub ledger: Ledger,
    /// The engine uses a claim's number again, so a stale one would take another message.
    pub claims: Handles<Claim>,
    pub launcher: Option<Launcher>,
}

impl State {
    pub fn new(engine: Engine) -> Self {
        Self { engine, ledger: Ledger::default(), claims: Handles::default(), launcher: None }
    }

    /// In a job, makes a peer of the rank with this number if it is not one yet.
    #[inline(always)]
    pub fn meet(&mut self, peer: u32) -> Result<()> {
        if self.launcher.is_some() { self.meet_rank(peer) } else { Ok(()) }
    }

    #[inline(never)]
    fn meet_rank(&mut self, rank: u32) -> Result<()> {
        if let Some(launcher) = &self.launcher
            && (rank as usize) < launcher.size()
            && !self.engine.knows(PeerId(rank))
        {
            launcher.introduce(rank as usize, |address| self.engine.add_peer(address))?;
        }
        Ok(())
    }

    /// Makes progress. While the ledger is idle, completions stay in the engine.
    pub fn poll(&mut self) {
        self.engine.progress();
        if self.ledger.is_in_use() {
            self.ledger.collect(&mut self.engine);
        }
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
