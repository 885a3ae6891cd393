//! A registrar that pins nothing, but has a memlock limit and checks each deregistration.

use std::collections::BTreeMap;
use std::io;

use tagwire_rendezvous::registration::page_size;
use tagwire_transports::rdma::pins::{Access, Keys, Region, Registrar, Span};

/// An address that cannot be registered.
pub const UNMAPPED: usize = 1 << 30;

pub fn cost(span: Span) -> usize {
    ((span.start + span.len).div_ceil(page_size()) - span.start / page_size()) * page_size()
}

pub struct Ledger {
    /// By key. Keys count up from one.
    pub regions: BTreeMap<u32, (Span, Access)>,
    made: u32,
    memlock: usize,
}

impl Ledger {
    pub fn new(memlock: usize) -> Self {
        Self { regions: BTreeMap::new(), made: 0, memlock }
    }

    pub fn live(&self) -> Vec<(Span, Access)> {
        self.regions.values().copied().collect()
    }

    pub fn pinned(&self) -> usize {
        self.regions.values().map(|&(span, _)| cost(span)).sum()
    }
}

impl Registrar for Ledger {
    fn register(&mut self, span: Span, access: Access) -> io::Result<Region> {
        if span.start == UNMAPPED {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        if self.pinned() + cost(span) > self.memlock {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        self.made += 1;
        self.regions.insert(self.made, (span, access));
        Ok(Region { id: self.made.into(), keys: Keys { local: self.made, remote: !self.made } })
    }

    fn deregister(&mut self, region: Region) {
        self.regions.remove(&region.keys.local).expect("deregistered twice");
    }
}
