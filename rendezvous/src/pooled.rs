//! State that a channel holds only while it uses it, so that a quiet peer pays for one pointer.
//!
//! A block comes back empty but with its queues' capacity, so steady traffic allocates nothing
//! unless more than [`KEPT`] peers need a block at once.

/// Keeping every block would make each peer of one past burst pay for it for good.
const KEPT: usize = 64;

/// Blocks that no channel holds.
#[derive(Default)]
pub(crate) struct BlockPool<T> {
    blocks: Vec<Box<T>>,
    in_use: usize,
}

impl<T> BlockPool<T> {
    #[inline(always)]
    pub fn none_in_use(&self) -> bool {
        self.in_use == 0
    }
}

/// A block, if one is held.
#[derive(Default)]
pub(crate) struct Pooled<T>(Option<Box<T>>);

impl<T: Default> Pooled<T> {
    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }

    /// The block, which is a spare one if none is held. Pairs with `give_back_if`.
    #[inline]
    pub fn borrow(&mut self, block_pool: &mut BlockPool<T>) -> &mut T {
        self.0.get_or_insert_with(|| {
            block_pool.in_use += 1;
            block_pool.blocks.pop().unwrap_or_default()
        })
    }

    /// The block, for a caller that follows a `borrow`.
    #[inline]
    pub fn held(&mut self) -> &mut T {
        self.0.as_deref_mut().expect("the block was borrowed")
    }

    #[inline]
    pub fn give_back_if(
        &mut self,
        block_pool: &mut BlockPool<T>,
        is_empty: impl FnOnce(&T) -> bool,
    ) {
        if let Some(block) = self.0.take_if(|block| is_empty(block)) {
            block_pool.in_use -= 1;
            if block_pool.blocks.len() < KEPT {
                block_pool.blocks.push(block);
            }
        }
    }
}
