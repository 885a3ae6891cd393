//! Chains of indexed entries, oldest first, with constant-time append and removal.
//!
//! A chain is known by its head. The head's `prev` is the tail, and the tail has no `next`.

use std::iter;
use std::num::NonZeroU32;

use crate::work;

/// Where an indexed entry is stored: its slab key plus one, so that `Option<Slot>` takes 4 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(NonZeroU32);

impl Slot {
    #[inline]
    pub(crate) fn new(key: usize) -> Self {
        let number = u32::try_from(key + 1).ok().and_then(NonZeroU32::new);
        Self(number.expect("a matching queue indexes at most 2^32 - 1 entries"))
    }

    #[inline]
    pub(crate) fn key(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone, Copy, Debug)]
struct Link {
    prev: Slot,
    next: Option<Slot>,
}

/// The links of any number of chains. A slot is in at most one of them.
#[derive(Debug, Default)]
pub(crate) struct Links(Vec<Link>);

impl Links {
    /// Adds `slot` to the end of the chain at `head`, or makes it a chain of its own.
    #[inline]
    pub(crate) fn append(&mut self, head: Option<Slot>, slot: Slot) {
        let mut link = Link { prev: slot, next: None };
        if let Some(head) = head {
            link.prev = std::mem::replace(&mut self.0[head.key()].prev, slot);
            self.0[link.prev.key()].next = Some(slot);
        }
        match self.0.get_mut(slot.key()) {
            Some(place) => *place = link,
            None => self.0.resize(slot.key() + 1, link),
        }
    }

    /// Takes `slot` out of the chain at `head`, and gives the head of what is left.
    #[inline]
    pub(crate) fn remove(&mut self, head: Slot, slot: Slot) -> Option<Slot> {
        let Link { prev, next } = self.0[slot.key()];
        if slot == head {
            self.0[next?.key()].prev = prev;
            return next;
        }
        self.0[prev.key()].next = next;
        self.0[next.unwrap_or(head).key()].prev = prev;
        Some(head)
    }

    /// The slots of the chain at `head`, oldest first.
    #[inline]
    pub(crate) fn walk(&self, head: Option<Slot>) -> impl Iterator<Item = Slot> {
        iter::successors(head, |slot| {
            work::step();
            self.0[slot.key()].next
        })
    }
}
