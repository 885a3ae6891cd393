//! The adapters that peers sit behind. Each has one address handle, which is kept to the end.

use std::hash::BuildHasher;
use std::ops::Index;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::nic::{Nic, note};
use crate::rdma::device::{self, Ah, PortAddress, XrcDomain};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeId(pub u32);

/// Ranks that share a port but not an XRC domain count as separate nodes.
pub struct Node {
    pub port: PortAddress,
    domain: XrcDomain,
    pub ah: Ah,
}

#[derive(Default)]
pub struct Nodes {
    table: Vec<Node>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Nodes {
    pub fn find_or_add(
        &mut self,
        nic: &mut Nic,
        port: PortAddress,
        domain: XrcDomain,
    ) -> device::Result<NodeId> {
        let Self { table, index, hasher } = self;
        let key = |table: &[Node], at: u32| (table[at as usize].port, table[at as usize].domain);
        let hash = hasher.hash_one((port, domain));
        if let Some(&at) = index.find(hash, |&at| key(table, at) == (port, domain)) {
            return Ok(NodeId(at));
        }
        let (at, ah) = (table.len() as u32, nic.device.create_ah(&port)?);
        super::peer::push_sparingly(table, Node { port, domain, ah });
        index.insert_unique(hash, at, |&at| hasher.hash_one(key(table, at)));
        Ok(NodeId(at))
    }

    /// Destroys the address handles, once the UD queue pair is gone.
    pub fn close(&mut self, nic: &mut Nic) {
        self.index.clear();
        self.table.drain(..).for_each(|node| note(nic.device.destroy_ah(node.ah)));
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.table[id.0 as usize]
    }
}
