//! The older posted receives, found by hashing.
//!
//! A receive is in exactly one chain: in the table of its class or, if every table was serving
//! another class when it came, in the overflow chain. Chains are in posting order, so the oldest
//! match is the lowest-numbered of each table's candidate and the overflow chain's first match.

use hashbrown::HashTable;
use slab::Slab;

use super::Receive;
use crate::chain::{Links, Slot};
use crate::class::{Class, MAX_CLASSES, Mask, mix};
use crate::{Envelope, work};

#[derive(Clone, Copy, Debug)]
enum Home {
    Class(u8),
    Overflow,
}

#[derive(Debug)]
struct Node<T> {
    receive: Receive<T>,
    home: Home,
}

#[derive(Debug)]
pub(super) struct Index<T> {
    nodes: Slab<Node<T>>,
    links: Links,
    classes: Vec<Class>,
    overflow: Option<Slot>,
    /// Empty, or holding every node. Most programs never cancel, so the first cancel fills it.
    by_number: HashTable<Slot>,
}

impl<T> Index<T> {
    pub(super) fn new() -> Self {
        Self {
            nodes: Slab::new(),
            links: Links::default(),
            classes: Vec::new(),
            overflow: None,
            by_number: HashTable::new(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Adds a receive that is newer than all the others here.
    #[inline]
    pub(super) fn push(&mut self, receive: Receive<T>) {
        let key = receive.pattern.example();
        let home = self.home_for(Mask::of(&receive.pattern));
        let slot = Slot::new(self.nodes.insert(Node { receive, home }));
        match home {
            Home::Class(class) => {
                self.classes[usize::from(class)].push(&mut self.links, key, slot, keys(&self.nodes))
            }
            Home::Overflow => {
                self.links.append(self.overflow, slot);
                self.overflow.get_or_insert(slot);
            }
        }
        if !self.by_number.is_empty() {
            insert_by_number(&mut self.by_number, &self.nodes, slot);
        }
    }

    #[inline]
    pub(super) fn take(&mut self, envelope: Envelope) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let slot = if let ([only], None) = (&mut self.classes[..], self.overflow) {
            only.pop(&mut self.links, envelope, keys(&self.nodes))?
        } else {
            let slot = self.oldest(envelope)?;
            self.unlink(slot);
            slot
        };
        Some(self.release(slot))
    }

    pub(super) fn cancel(&mut self, number: u64) -> Option<T> {
        if self.by_number.is_empty() {
            for (key, _) in &self.nodes {
                insert_by_number(&mut self.by_number, &self.nodes, Slot::new(key));
            }
        }
        let is_it = |&slot: &Slot| number_of(&self.nodes, slot) == number;
        let slot = *self.by_number.find(hash_number(number), is_it)?;
        self.unlink(slot);
        Some(self.release(slot))
    }

    pub(super) fn take_where(&mut self, mut wanted: impl FnMut(&Receive<T>) -> bool) -> Vec<T> {
        let mut slots: Vec<_> = self.nodes.iter().map(|(key, _)| Slot::new(key)).collect();
        slots.sort_by_key(|&slot| number_of(&self.nodes, slot));
        slots.retain(|slot| wanted(&self.nodes[slot.key()].receive));
        let take = |slot| {
            self.unlink(slot);
            self.release(slot)
        };
        slots.into_iter().map(take).collect()
    }

    #[inline]
    fn home_for(&mut self, mask: Mask) -> Home {
        match self.classes.iter().position(|class| class.mask() == mask) {
            Some(class) => Home::Class(class as u8),
            None => self.open_class(mask),
        }
    }

    #[cold]
    fn open_class(&mut self, mask: Mask) -> Home {
        if let Some(idle) = self.classes.iter().position(Class::is_empty) {
            self.classes[idle].reset(mask);
            Home::Class(idle as u8)
        } else if self.classes.len() < MAX_CLASSES {
            self.classes.push(Class::new(mask));
            Home::Class(self.classes.len() as u8 - 1)
        } else {
            Home::Overflow
        }
    }

    #[inline]
    fn oldest(&self, envelope: Envelope) -> Option<Slot> {
        let accepts = |slot: &Slot| self.nodes[slot.key()].receive.pattern.matches(envelope);
        let mut oldest = self.links.walk(self.overflow).find(accepts);
        for class in self.classes.iter().filter(|class| !class.is_empty()) {
            let Some(slot) = class.oldest(envelope, keys(&self.nodes)) else { continue };
            let number = |slot| number_of(&self.nodes, slot);
            if oldest.is_none_or(|other| number(slot) < number(other)) {
                oldest = Some(slot);
            }
        }
        oldest
    }

    #[inline]
    fn unlink(&mut self, slot: Slot) {
        match self.nodes[slot.key()].home {
            Home::Class(class) => {
                self.classes[usize::from(class)].remove(&mut self.links, slot, keys(&self.nodes))
            }
            Home::Overflow => {
                self.overflow = self.overflow.and_then(|head| self.links.remove(head, slot));
            }
        }
    }

    /// Frees a node that is in no chain.
    #[inline]
    fn release(&mut self, slot: Slot) -> T {
        if !self.by_number.is_empty() {
            let hash = hash_number(number_of(&self.nodes, slot));
            if let Ok(entry) = self.by_number.find_entry(hash, |&other| other == slot) {
                entry.remove();
            }
        }
        let node = self.nodes.remove(slot.key());
        if self.nodes.is_empty() {
            // The next burst then fills memory in order, and a walk of the slab costs no more than
            // that burst did.
            self.nodes.clear();
        }
        node.receive.value
    }
}

#[inline]
fn keys<T>(nodes: &Slab<Node<T>>) -> impl Fn(Slot) -> Envelope {
    |slot| nodes[slot.key()].receive.pattern.example()
}

#[inline]
fn number_of<T>(nodes: &Slab<Node<T>>, slot: Slot) -> u64 {
    work::step();
    nodes[slot.key()].receive.number
}

#[inline]
fn hash_number(number: u64) -> u64 {
    mix(mix(number))
}

fn insert_by_number<T>(table: &mut HashTable<Slot>, nodes: &Slab<Node<T>>, slot: Slot) {
    let hash = |&slot: &Slot| hash_number(number_of(nodes, slot));
    table.insert_unique(hash(&slot), slot, hash);
}
