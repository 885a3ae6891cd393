//! Who the peers are: their numbers, their addresses, and why some are lost.

use hashbrown::HashMap;
use tagwire_transports::{Fault, PeerId};

use crate::address::Address;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Directory {
    /// Every address, end to end.
    addresses: Vec<u8>,
    /// By peer: where its address ends.
    ends: Vec<usize>,
    by_id: HashMap<u64, PeerId>,
    faults: HashMap<PeerId, Fault>,
}

impl Directory {
    /// The peer with this address, which is added if it is new and `admit` agrees.
    pub fn add(
        &mut self,
        bytes: &[u8],
        admit: impl FnOnce(&Address) -> Result<()>,
    ) -> Result<PeerId> {
        let address = Address::parse(bytes)?;
        if let Some(&peer) = self.by_id.get(&address.id) {
            return Ok(peer);
        }
        admit(&address)?;
        let peer = PeerId(self.ends.len() as u32);
        self.addresses.extend_from_slice(bytes);
        self.ends.push(self.addresses.len());
        self.by_id.insert(address.id, peer);
        Ok(peer)
    }

    /// Refuses a number that is no peer's.
    pub fn check(&self, peer: PeerId) -> Result<()> {
        let (index, count) = (peer.0 as usize, self.ends.len());
        if index < count { Ok(()) } else { Err(Error::NoSuchPeer { index, count }) }
    }

    /// The address of a peer that `check` accepts.
    pub fn address(&self, peer: PeerId) -> Address<'_> {
        let index = peer.0 as usize;
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        Address::parse(&self.addresses[start..self.ends[index]]).expect("`add` checked it")
    }

    pub fn set_fault(&mut self, peer: PeerId, fault: Fault) {
        self.faults.insert(peer, fault);
    }

    pub fn fault(&self, peer: PeerId) -> Option<&Fault> {
        self.faults.get(&peer)
    }
}
