//! Who the peers are: their numbers, their addresses, and why some are lost.
//!
//! A peer that is only known costs the bytes in which its address differs from its neighbours',
//! and a slot in the index. A peer's number is that of its row, except in a job: there the ranks have
//! the first numbers, known or not, and any other peer has its row's number plus the job's size.

mod index;
mod rows;

use hashbrown::HashMap;
use tagwire_transports::{Fault, PeerId};

use self::index::Index;
use self::rows::Rows;
use super::inquiry::Names;
use crate::address::{Address, OwnedAddress, Part, name};
use crate::roster::Roster;
use crate::{Error, Result};

pub(super) struct Directory {
    /// In the order of learning, without their checksums.
    addresses: Rows,
    /// By row, the whole addresses of peers that were added by their names.
    learned: HashMap<u32, Box<[u8]>>,
    by_id: Index,
    roster: Roster,
    pub names: Box<Names>,
    faults: HashMap<PeerId, Fault>,
    /// The peers whose silence has had its warning.
    pub warned: hashbrown::HashSet<PeerId>,
}

fn id_of(addresses: &Rows, row: u32) -> u64 {
    u64::from_le_bytes(addresses.field(row as usize, Address::ID_OFFSET))
}

impl Directory {
    /// One whose index is not rebuilt until it has more than this many peers.
    pub fn with_capacity(peers: usize) -> Self {
        let (addresses, by_id) = (Rows::with_capacity(peers), Index::with_capacity(peers));
        let (learned, roster, names, faults, warned) = Default::default();
        Self { addresses, learned, by_id, roster, names, faults, warned }
    }

    /// Keeps the first numbers for a job's ranks. It comes before any `add`.
    pub fn reserve(&mut self, roster: Roster) {
        self.roster = roster;
    }

    fn row_of(&self, id: u64) -> Option<u32> {
        self.by_id.find(id, |row| id_of(&self.addresses, row))
    }

    fn number(&self, row: u32, id: u64) -> PeerId {
        PeerId(self.roster.rank_of(id).unwrap_or(self.roster.size + row))
    }

    fn row(&self, peer: PeerId) -> Option<u32> {
        match peer.0.checked_sub(self.roster.size) {
            None => self.row_of(self.roster.id_of(peer.0)),
            Some(row) if row as usize >= self.addresses.len() => None,
            Some(row) => (self.number(row, id_of(&self.addresses, row)) == peer).then_some(row),
        }
    }

    /// The peer with this identity.
    pub fn find(&self, id: u64) -> Option<PeerId> {
        self.row_of(id).map(|row| self.number(row, id))
    }

    /// The peer with this address or name, which is added if it is new and `admit` agrees.
    pub fn add(
        &mut self,
        bytes: &[u8],
        admit: impl FnOnce(&Address) -> Result<()>,
    ) -> Result<PeerId> {
        let bytes = &*name::expand(bytes)?;
        let address = Address::parse(bytes)?;
        if let Some(row) = self.row_of(address.id) {
            let is_brief = |it: &Address| it.part(Part::Brief).is_some();
            if !is_brief(&address) && is_brief(&self.address_at(row).view()) {
                self.learned.insert(row, address.body().into());
            }
            return Ok(self.number(row, address.id));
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
        let row = self.addresses.len() as u32;
        self.addresses.push(address.body());
        self.by_id.push(row, |row| id_of(&self.addresses, row));
        Ok(self.number(row, address.id))
    }

    /// Refuses a number that is no peer's.
    pub fn check(&self, peer: PeerId) -> Result<()> {
        let (index, count) = (peer.0 as usize, self.addresses.len().max(self.roster.size as usize));
        self.row(peer).map(drop).ok_or(Error::NoSuchPeer { index, count })
    }

    /// The address of a peer that `check` accepts.
    pub fn address(&self, peer: PeerId) -> OwnedAddress {
        self.address_at(self.row(peer).expect("the peer was checked"))
    }

    fn address_at(&self, row: u32) -> OwnedAddress {
        let learned = self.learned.get(&row).map(|body| body.to_vec());
        OwnedAddress::from_body(learned.unwrap_or_else(|| self.addresses.get(row as usize)))
    }

    /// Whether a peer's number is its rank.
    pub fn is_rank(&self, peer: PeerId) -> bool {
        peer.0 < self.roster.size
    }

    pub fn set_fault(&mut self, peer: PeerId, fault: Fault) {
        self.faults.insert(peer, fault);
    }

    pub fn is_removed(&self, peer: PeerId) -> bool {
        matches!(self.fault(peer), Some(Fault::Removed))
    }

    pub fn fault(&self, peer: PeerId) -> Option<&Fault> {
        self.faults.get(&peer)
    }
}
