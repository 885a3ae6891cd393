//! A rank's message buffers.
//!
//! One that may be pinned has its pages to itself, so that a registration cache behaves the same
//! wherever the allocator puts it. The last such buffer is kept, so that the cache has hits too.

use std::ops::{Deref, DerefMut, Range};

const PAGE: usize = 4096;
/// No transport pins a buffer up to this size.
const NEVER_PINNED: usize = 8 << 10;

/// Its bytes stay where they are when it is moved.
pub struct Buffer {
    memory: Vec<u8>,
    used: Range<usize>,
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.used.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.used.clone()]
    }
}

/// Is told of the addresses of pages that are about to be freed.
pub type OnFree = Box<dyn FnMut(Range<usize>)>;

pub struct Buffers {
    spare: Option<Buffer>,
    on_free: OnFree,
}

impl Buffers {
    pub fn new(on_free: OnFree) -> Self {
        Self { spare: None, on_free }
    }

    /// A buffer of zeros. Pairs with `give`.
    pub fn take(&mut self, len: usize) -> Buffer {
        if len <= NEVER_PINNED {
            return Buffer { memory: vec![0; len], used: 0..len };
        }
        if let Some(mut buffer) = self.spare.take_if(|it| len <= it.memory.len() - 2 * PAGE) {
            buffer.used.end = buffer.used.start + len;
            buffer.fill(0);
            return buffer;
        }
        let memory = vec![0; len.next_multiple_of(PAGE) + 2 * PAGE];
        let start = PAGE - memory.as_ptr().addr() % PAGE;
        Buffer { memory, used: start..start + len }
    }

    pub fn give(&mut self, buffer: Buffer) {
        if buffer.len() > NEVER_PINNED
            && let Some(old) = self.spare.replace(buffer)
        {
            let start = old.as_ptr().addr();
            (self.on_free)(start..start + old.memory.len() - 2 * PAGE);
        }
    }
}
