//! The registrations that a cache holds, their use counts, and the order in which they went idle.
//!
//! An entry is on the idle list exactly while it has no user. Only `insert` allocates.

use std::ops::Range;

use slab::Slab;
use tagwire_transports::rdma::pins::{Access, Region};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// In the index, where look-ups find it.
    Cached,
    /// Never found again, and deregistered at its last release.
    Retired,
    /// Made before a fork, and left for the parent to deregister.
    Inherited,
}

#[derive(Debug)]
pub struct Entry {
    pub bytes: Range<usize>,
    pub access: Access,
    pub region: Region,
    /// The size of the pages under `bytes`.
    pub cost: usize,
    pub state: State,
}

#[derive(Debug)]
struct Node {
    entry: Entry,
    users: usize,
    older: Option<EntryId>,
    newer: Option<EntryId>,
}

#[derive(Debug, Default)]
pub struct Entries {
    nodes: Slab<Node>,
    oldest: Option<EntryId>,
    newest: Option<EntryId>,
    pinned: usize,
    idle: usize,
}

impl Entries {
    /// The cost of all entries.
    pub fn pinned_bytes(&self) -> usize {
        self.pinned
    }

    /// The cost of the entries that have a user.
    pub fn busy_bytes(&self) -> usize {
        self.pinned - self.idle
    }

    pub fn longest_idle(&self) -> Option<EntryId> {
        self.oldest
    }

    pub fn ids(&self) -> Vec<EntryId> {
        self.nodes.iter().map(|(key, _)| EntryId(key as u32)).collect()
    }

    pub fn get(&mut self, id: EntryId) -> &mut Entry {
        &mut self.node(id).entry
    }

    /// Adds an entry with one user.
    pub fn insert(&mut self, entry: Entry) -> EntryId {
        self.pinned += entry.cost;
        EntryId(self.nodes.insert(Node { entry, users: 1, older: None, newer: None }) as u32)
    }

    /// Adds a user. Pairs with `release`.
    pub fn hold(&mut self, id: EntryId) {
        if self.node(id).users == 0 {
            self.unlink(id);
        }
        self.node(id).users += 1;
    }

    pub fn release(&mut self, id: EntryId) {
        self.node(id).users -= 1;
        if self.node(id).users == 0 {
            self.link(id);
        }
    }

    pub fn remove_if_idle(&mut self, id: EntryId) -> Option<Entry> {
        if self.node(id).users > 0 {
            return None;
        }
        self.unlink(id);
        let entry = self.nodes.remove(id.0 as usize).entry;
        self.pinned -= entry.cost;
        Some(entry)
    }

    fn node(&mut self, id: EntryId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }

    fn link(&mut self, id: EntryId) {
        let older = self.newest.replace(id);
        match older {
            Some(older) => self.node(older).newer = Some(id),
            None => self.oldest = Some(id),
        }
        self.node(id).older = older;
        self.idle += self.get(id).cost;
    }

    fn unlink(&mut self, id: EntryId) {
        let (older, newer) = (self.node(id).older.take(), self.node(id).newer.take());
        match older {
            Some(older) => self.node(older).newer = newer,
            None => self.oldest = newer,
        }
        match newer {
            Some(newer) => self.node(newer).older = older,
            None => self.newest = older,
        }
        self.idle -= self.get(id).cost;
    }
}
