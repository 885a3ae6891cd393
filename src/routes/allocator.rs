//! An engine's buffers: made in its heap, and made known to each transport that gains by it.

use std::sync::Arc;

use tagwire_transports::shm::{Heap, HeapError};

use super::routes::Routes;
use crate::{Error, Memory, Result};

/// Has no heap, and so no descriptor, until it is first used.
#[derive(Default)]
pub(super) struct Allocator(Option<Arc<Heap>>);

impl Allocator {
    pub fn alloc(&mut self, routes: &mut Routes, len: usize) -> Result<Memory> {
        let block = self.heap(routes).and_then(|heap| heap.alloc(len));
        let block = block.map_err(|why| Error::Alloc(format!("{len} bytes: {why}")))?;
        if let Ok(network) = routes.network() {
            network.rdma.register(&block);
        }
        Ok(Memory(block))
    }

    fn heap(&mut self, routes: &mut Routes) -> Result<&Arc<Heap>, HeapError> {
        match &mut self.0 {
            Some(heap) => Ok(heap),
            none => {
                let heap = none.insert(Heap::new()?);
                routes.shm().into_iter().for_each(|shm| shm.share(heap));
                Ok(heap)
            }
        }
    }
}
