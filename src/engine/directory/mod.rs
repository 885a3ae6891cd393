//! Who the peers are: their numbers, their addresses, and why some are lost.
//!
//! A peer that is only known costs the bytes in which its address differs from its neighbours',
//! and a slot in the index.

mod index;
mod rows;

use hashbrown::HashMap;
use tagwire_transports::{Fault, PeerId};

use self::index::Index;
use self::rows::Rows;
use crate::address::{Address, OwnedAddress};
use crate::{Error, Result};

pub(super) struct Directory {
    /// By peer, without their checksums.
    addresses: Rows,
    by_id: Index,
    faults: HashMap<PeerId, Fault>,
}

fn id_of(addresses: &Rows, peer: u32) -> u64 {
    u64::from_le_bytes(addresses.field(peer as usize, Address::ID_OFFSET))
}

impl Directory {
    /// One whose index is not rebuilt until it has more than this many peers.
    pub fn with_capacity(peers: usize) -> Self {
        let (addresses, by_id) = (Rows::with_capacity(peers), Index::with_capacity(peers));
        Self { addresses, by_id, faults: HashMap::new() }
    }

    /// The peer with this identity.
    pub fn find(&self, id: u64) -> Option<PeerId> {
        self.by_id.find(id, |peer| id_of(&self.addresses, peer)).map(PeerId)
    }

    /// The peer with this address, which is added if it is new and `admit` agrees.
    pub fn add(
        &mut self,
        bytes: &[u8],
        admit: impl FnOnce(&Address) -> Result<()>,
    ) -> Result<PeerId> {
        let address = Address::parse(bytes)?;
        if let Some(peer) = self.find(address.id) {
            return Ok(peer);
        }
        admit(&address)?;
        if bytes.len() > rows::MAX_LEN {
            let (len, most) = (bytes.len(), rows::MAX_LEN);
            return Err(Error::Address(format!("it has {len} bytes, and the limit is {most}")));
        }
        if self.addresses.len() == index::CAPACITY {
            let most = index::CAPACITY;
            return Err(Error::Unreachable(format!("an endpoint knows at most {most} peers")));
        }
        let peer = self.addresses.len() as u32;
        self.addresses.push(address.body());
        self.by_id.push(peer, |peer| id_of(&self.addresses, peer));
        Ok(PeerId(peer))
    }

    /// Refuses a number that is no peer's.
    pub fn check(&self, peer: PeerId) -> Result<()> {
        let (index, count) = (peer.0 as usize, self.addresses.len());
        if index < count { Ok(()) } else { Err(Error::NoSuchPeer { index, count }) }
    }

    /// The address of a peer that `check` accepts.
    pub fn address(&self, peer: PeerId) -> OwnedAddress {
        OwnedAddress::from_body(self.addresses.get(peer.0 as usize))
    }

    pub fn set_fault(&mut self, peer: PeerId, fault: Fault) {
        self.faults.insert(peer, fault);
    }

    pub fn fault(&self, peer: PeerId) -> Option<&Fault> {
        self.faults.get(&peer)
    }
}
