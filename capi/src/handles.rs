//! Numbers that name values, and that name nothing once the value is gone.
//!
//! A handle is a set top bit, a serial number and a slot. A stale one could pass for a live one only
//! if its slot were taken a multiple of 2³¹ insertions later.

use slab::Slab;

const MARK: u64 = 1 << 63;

/// Whether a number has the form of a handle, which no ticket and few tokens have.
#[inline(always)]
pub(crate) fn is_handle(number: u64) -> bool {
    number & MARK != 0
}

pub(crate) struct Handles<T> {
    slots: Slab<(u64, T)>,
    serial: u32,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { slots: Slab::new(), serial: 0 }
    }
}

fn slot(handle: u64) -> usize {
    handle as u32 as usize
}

impl<T> Handles<T> {
    /// What the next `insert` will give.
    pub fn upcoming(&self) -> u64 {
        let slot = u32::try_from(self.slots.vacant_key()).expect("memory ends before the slots do");
        MARK | u64::from(self.serial) << 32 | u64::from(slot)
    }

    pub fn insert(&mut self, value: T) -> u64 {
        let handle = self.upcoming();
        self.serial = self.serial.wrapping_add(1);
        self.slots.insert((handle, value));
        handle
    }

    pub fn get(&mut self, handle: u64) -> Option<&mut T> {
        self.slots.get_mut(slot(handle)).filter(|it| it.0 == handle).map(|it| &mut it.1)
    }

    pub fn remove(&mut self, handle: u64) -> Option<T> {
        self.get(handle)?;
        Some(self.slots.remove(slot(handle)).1)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map(|(_, (_, value))| value)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }
}
