//! The adapters that peers sit behind. Each has one address handle, which is kept to the end.

use std::hash::BuildHasher;
use std::ops::Index;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::nic::{Nic, note};
use crate::rdma::device::{self, Ah, PortAddress, XrcDomain};
use crate::reliable::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeId(pub u32);

/// Ranks that share a port but not an XRC domain count as separate nodes.
pub struct Node {
    pub port: PortAddress,
    domain: XrcDomain,
    /// `None` while its address is unresolved.
    pub ah: Option<Ah>,
}

#[derive(Default)]
pub struct Nodes {
    table: Vec<Node>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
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
        let Self { table, index, hasher, .. } = self;
        let key = |table: &[Node], at: u32| (table[at as usize].port, table[at as usize].domain);
        let hash = hasher.hash_one((port, domain));
        if let Some(&at) = index.find(hash, |&at| key(table, at) == (port, domain)) {
            return Ok(NodeId(at));
        }
        let ah = match nic.device.create_ah(&port) {
            Err(device::Error::Unresolved { .. }) => None,
            made => Some(made?),
        };
        let at = table.len() as u32;
        super::peer::push_sparingly(table, Node { port, domain, ah });
        index.insert_unique(hash, at, |&at| hasher.hash_one(key(table, at)));
        Ok(NodeId(at))
    }

    /// Tries once more to resolve a node's address.
    pub fn look_up(&mut self, nic: &mut Nic, id: NodeId) {
        let node = &mut self.table[id.0 as usize];
        nic.device.limit_lookups(Some(1));
        node.ah = nic.device.create_ah(&node.port).ok();
        nic.device.limit_lookups(None);
    }

    /// Destroys the address handles, once the UD queue pair is gone.
    pub fn close(&mut self, nic: &mut Nic) {
        self.index.clear();
        self.table
            .drain(..)
            .filter_map(|node| node.ah)
            .for_each(|ah| note(nic.device.destroy_ah(ah)));
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.table[id.0 as usize]
    }
}
