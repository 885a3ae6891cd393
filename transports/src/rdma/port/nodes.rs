//! The adapters that peers sit behind. Each has one address handle, which is kept to the end.

use std::hash::BuildHasher;
use std::ops::Index;

use hashbrown::{DefaultHashBuilder, HashSet, HashTable};

use super::nic::{Nic, note};
use crate::rdma::device::{self, Ah, PortAddress, XrcDomain};
use crate::reliable::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// Ranks that share a port but not an XRC domain count as separate nodes.
#[repr(Rust, packed(2))]
pub struct Node {
    pub port: PortAddress,
    domain: XrcDomain,
    ah: Ah,
}

#[derive(Default)]
pub struct Nodes {
    table: Vec<Node>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The nodes whose `ah` is not made yet. An `Option` there would add to what a peer costs.
    unresolved: HashSet<NodeId>,
    /// Those that have several peers, likewise.
    pub shared: HashSet<NodeId>,
    /// When an unresolved address may next be asked for.
    pub next_lookup: Nanos,
}

impl Nodes {
    pub fn find_or_add(
        &mut self,
        nic: &mut Nic,
        port: PortAddress,
        domain: XrcDomain,
    ) -> device::Result<NodeId> {
        let Self { table, index, hasher, unresolved, .. } = self;
        let key = |table: &[Node], at: u32| (table[at as usize].port, table[at as usize].domain);
        let hash = hasher.hash_one((port, domain));
        if let Some(&at) = index.find(hash, |&at| key(table, at) == (port, domain)) {
            self.shared.insert(NodeId(at));
            return Ok(NodeId(at));
        }
        let at = table.len() as u32;
        let ah = match nic.device.create_ah(&port) {
            Err(device::Error::Unresolved { .. }) => {
                unresolved.insert(NodeId(at));
                Ah::UNMADE
            }
            made => made?,
        };
        super::peer::push_sparingly(table, Node { port, domain, ah });
        index.insert_unique(hash, at, |&at| hasher.hash_one(key(table, at)));
        Ok(NodeId(at))
    }

    /// `None` while the node's address is unresolved.
    pub fn ah(&self, id: NodeId) -> Option<Ah> {
        (!self.unresolved.contains(&id)).then(|| self[id].ah)
    }

    /// Tries once more to resolve a node's address.
    pub fn look_up(&mut self, nic: &mut Nic, id: NodeId) {
        let node = &mut self.table[id.0 as usize];
        nic.device.limit_lookups(Some(1));
        if let Ok(ah) = nic.device.create_ah(&node.port) {
            node.ah = ah;
            self.unresolved.remove(&id);
        }
        nic.device.limit_lookups(None);
    }

    /// Destroys the address handles, once the UD queue pair is gone.
    pub fn close(&mut self, nic: &mut Nic) {
        self.index.clear();
        let made = (0..self.table.len() as u32).filter_map(|at| self.ah(NodeId(at)));
        made.for_each(|ah| note(nic.device.destroy_ah(ah)));
        self.table.clear();
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.table[id.0 as usize]
    }
}
