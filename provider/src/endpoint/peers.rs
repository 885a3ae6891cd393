//! An endpoint's view of its address vector: which peer each address is, and the reverse.

use std::collections::HashSet;
use std::ffi::c_int;
use std::sync::Arc;

use tagwire::Error;
use tagwire::raw::{Engine, PeerId};

use crate::abi::*;
use crate::handle::{Result, complain};
use crate::table::Table;

const NOBODY: u32 = u32::MAX;

#[derive(Default)]
pub struct Peers {
    /// Empty until one is bound.
    pub table: Arc<Table>,
    version: usize,
    by_addr: Vec<u32>,
    /// With `FI_SOURCE`, each peer's first address.
    by_peer: Option<Vec<Addr>>,
    /// The failures that have been printed.
    complaints: HashSet<String>,
}

impl Peers {
    pub fn new(tells_sources: bool) -> Self {
        Self { by_peer: tells_sources.then(Vec::new), ..Self::default() }
    }

    /// The peer, unless that takes a `find`.
    #[inline(always)]
    pub fn get(&self, addr: Addr) -> Option<PeerId> {
        let &peer = self.by_addr.get(addr as usize)?;
        (peer != NOBODY && self.version == self.table.version()).then_some(PeerId(peer))
    }

    #[cold]
    pub fn find(&mut self, engine: &mut Engine, addr: Addr) -> Result<PeerId> {
        self.catch_up(engine);
        let name = self.table.name(addr).ok_or(libc::EINVAL)?;
        engine.add_peer(&name).map_err(|error| self.refuse(&error))
    }

    /// The address for a completion. The peer may have sent before it was inserted.
    #[inline(always)]
    pub fn source(&mut self, engine: &mut Engine, peer: u32) -> Addr {
        if self.by_peer.is_some() && self.version != self.table.version() {
            self.catch_up(engine);
        }
        let known = self.by_peer.as_ref().and_then(|all| all.get(peer as usize));
        known.copied().unwrap_or(FI_ADDR_UNSPEC)
    }

    #[cold]
    fn catch_up(&mut self, engine: &mut Engine) {
        let Self { table, version, by_addr, by_peer, .. } = self;
        *version = table.replay(*version, |index, name| {
            by_addr.resize(by_addr.len().max(index + 1), NOBODY);
            // `find` says why, if one that cannot be reached is ever used.
            let peer = name.and_then(|it| engine.add_peer(it).ok()).map_or(NOBODY, |it| it.0);
            let before = std::mem::replace(&mut by_addr[index], peer);
            let Some(by_peer) = by_peer else { return };
            if let Some(addr) = by_peer.get_mut(before as usize).filter(|it| **it == index as Addr)
            {
                let other = by_addr.iter().position(|&it| it == before);
                *addr = other.map_or(FI_ADDR_UNSPEC, |it| it as Addr);
            }
            if peer != NOBODY {
                by_peer.resize(by_peer.len().max(peer as usize + 1), FI_ADDR_UNSPEC);
                by_peer[peer as usize] = by_peer[peer as usize].min(index as Addr);
            }
        });
    }

    /// libfabric's number for one of the engine's errors, whose text is printed once.
    #[cold]
    pub fn refuse(&mut self, error: &Error) -> c_int {
        if self.complaints.insert(error.to_string()) {
            complain(error);
        }
        match error {
            Error::Unreachable(_) => libc::EHOSTUNREACH,
            Error::PeerLost { .. } => libc::ECONNRESET,
            Error::Closed => FI_EOPBADSTATE,
            _ => libc::EIO,
        }
    }
}
