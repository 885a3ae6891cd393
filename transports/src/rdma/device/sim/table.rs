//! Objects behind tagged handles, so that a handle or key that outlives its object is noticed.

use slab::Slab;

use super::Gauge;
use crate::rdma::device::{Error, Result};

const TAG_BITS: u32 = 12;

pub(super) struct Table<T> {
    slots: Slab<(u32, T)>,
    tag: u32,
    peak: u32,
}

impl<T> Table<T> {
    /// Tables with different salts are unlikely to accept each other's handles.
    pub fn new(salt: u32) -> Self {
        Self { slots: Slab::new(), tag: salt.wrapping_mul(0x9e37_79b9) >> 20, peak: 0 }
    }

    /// No handle is zero, so a default key is never valid.
    pub fn insert(&mut self, value: T) -> Result<u32> {
        let position = self.slots.vacant_key() as u32 + 1;
        if position >> (32 - TAG_BITS) != 0 {
            return Err(Error::Exhausted("handle"));
        }
        self.tag = (self.tag + 1) % (1 << TAG_BITS);
        let handle = position << TAG_BITS | self.tag;
        self.slots.insert((handle, value));
        self.peak = self.peak.max(self.slots.len() as u32);
        Ok(handle)
    }

    pub fn get(&self, handle: u32) -> Option<&T> {
        self.slots.get(index(handle)).filter(|slot| slot.0 == handle).map(|slot| &slot.1)
    }

    pub fn get_mut(&mut self, handle: u32) -> Option<&mut T> {
        self.slots.get_mut(index(handle)).filter(|slot| slot.0 == handle).map(|slot| &mut slot.1)
    }

    pub fn remove(&mut self, handle: u32) -> Option<T> {
        self.get(handle)?;
        Some(self.slots.remove(index(handle)).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.slots.iter().map(|(_, (handle, value))| (*handle, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().map(|(_, (_, value))| value)
    }

    pub fn clear(&mut self) {
        self.slots = Slab::new();
    }

    pub fn gauge(&self) -> Gauge {
        Gauge { live: self.slots.len() as u64, peak: self.peak.into() }
    }
}

fn index(handle: u32) -> usize {
    ((handle >> TAG_BITS) as usize).wrapping_sub(1)
}
