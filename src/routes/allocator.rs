//! An endpoint's buffers: made in its heap, and made known to each transport that gains by it.

use std::sync::Arc;

use tagwire_transports::shm::Heap;

use super::table::Table;
use super::{Networks, Routes};
use crate::{Error, Memory, Result};

/// There is no heap, and so no descriptor, until the first buffer.
pub(super) type LazyHeap = Option<Arc<Heap>>;

impl Routes {
    pub(crate) fn alloc(&mut self, len: usize) -> Result<Memory> {
        let block = self.heap().alloc(len);
        let block = block.map_err(|why| Error::Alloc(format!("{len} bytes: {why}")))?;
        for nth in 0..Networks::LEN {
            self.networks.get_mut(nth).into_iter().for_each(|network| network.register(&block));
        }
        Ok(Memory(block))
    }

    pub(crate) fn alloc_ordinary(&mut self, len: usize) -> Option<Memory> {
        self.shm.as_ref()?;
        let block = self.heap().alloc_ordinary(len);
        block.inspect_err(|why| log::debug!("{len} bytes are not shared: {why}")).ok().map(Memory)
    }

    fn heap(&mut self) -> &Arc<Heap> {
        self.heap.get_or_insert_with(|| {
            let heap = Heap::new();
            self.shm.iter_mut().for_each(|shm| shm.share(&heap));
            heap
        })
    }
}
