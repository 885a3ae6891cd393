//! What `MPI_Alloc_mem` gives: any number of buffers, cut from a few large blocks and used again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::DerefMut;

/// Buffers start at multiples of this.
pub(crate) const PAGE: usize = 4096;
/// The least size of a block.
const ARENA: usize = 32 << 20;
/// Blocks with no buffer are kept up to this total, and so are the pages of freed buffers. A loop
/// then need not fault them in anew.
const MOST_SPARE: usize = 2 * ARENA;

/// All by address.
pub(crate) struct Arenas<B> {
    blocks: BTreeMap<usize, B>,
    /// The lengths of the buffers, and of the gaps between them. No gap spans two blocks.
    buffers: HashMap<usize, usize>,
    gaps: BTreeMap<usize, usize>,
    gaps_by_length: BTreeSet<(usize, usize)>,
    spare: usize,
    /// About how many bytes of the gaps have pages.
    idle: usize,
}

impl<B> Default for Arenas<B> {
    fn default() -> Self {
        let (blocks, buffers, gaps, gaps_by_length) = Default::default();
        Self { blocks, buffers, gaps, gaps_by_length, spare: 0, idle: 0 }
    }
}

impl<B: DerefMut<Target = [u8]>> Arenas<B> {
    /// The address of a buffer, from the tightest gap or else a `new_block` of the length asked for.
    pub fn take(
        &mut self,
        len: usize,
        new_block: impl FnOnce(usize) -> Option<B>,
    ) -> Option<usize> {
        let len = len.max(1).checked_next_multiple_of(PAGE)?;
        let (room, at) = match self.gaps_by_length.range((len, 0)..).next() {
            Some(&(room, at)) => {
                self.remove_gap(at);
                self.idle = self.idle.saturating_sub(len);
                self.spare -= if self.is_whole_block(at, room) { room } else { 0 };
                (room, at)
            }
            None => {
                let mut block = new_block(len.max(ARENA))?;
                let (room, at) = (block.len(), block.as_mut_ptr().expose_provenance());
                self.blocks.insert(at, block);
                (room, at)
            }
        };
        if room > len {
            self.add_gap(at + len, room - len);
        }
        self.buffers.insert(at, len);
        Some(at)
    }

    /// Frees the buffer at this address, if there is one. `release` may be told to drop its pages.
    pub fn give_back(&mut self, mut at: usize, release: impl FnOnce(usize, usize)) {
        let Some(mut len) = self.buffers.remove(&at) else { return };
        match self.idle + len {
            idle @ ..=MOST_SPARE => self.idle = idle,
            _ => release(at, len),
        }
        if !self.blocks.contains_key(&(at + len)) {
            len += self.remove_gap(at + len);
        }
        if let Some((&before, &room)) = self.gaps.range(..at).next_back()
            && before + room == at
            && !self.blocks.contains_key(&at)
        {
            (at, len) = (before, len + self.remove_gap(before));
        }
        if self.is_whole_block(at, len) {
            if self.spare + len > MOST_SPARE {
                self.blocks.remove(&at);
                return;
            }
            self.spare += len;
        }
        self.add_gap(at, len);
    }

    /// Frees the blocks that hold no buffer, and leaves the others for as long as the process lasts.
    pub fn abandon(mut self) {
        self.blocks.retain(|at, block| self.gaps.get(at) != Some(&block.len()));
        self.blocks.into_values().for_each(std::mem::forget);
    }

    fn is_whole_block(&self, at: usize, len: usize) -> bool {
        self.blocks.get(&at).is_some_and(|block| block.len() == len)
    }

    fn add_gap(&mut self, at: usize, len: usize) {
        self.gaps.insert(at, len);
        self.gaps_by_length.insert((len, at));
    }

    /// Gives its length, or zero if no gap starts there.
    fn remove_gap(&mut self, at: usize) -> usize {
        self.gaps
            .remove(&at)
            .inspect(|&len| _ = self.gaps_by_length.remove(&(len, at)))
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_pages_go_back_though_their_blocks_are_in_use() {
        let (mut arenas, mut released) = (Arenas::default(), 0);
        let mut take = |len| arenas.take(len, |size| Some(vec![0; size])).unwrap();
        let large = [(); 20].map(|()| [ARENA - PAGE, PAGE].map(&mut take)[0]);
        large.into_iter().for_each(|at| arenas.give_back(at, |_, len| released += len));
        assert_eq!(released, 18 * (ARENA - PAGE));
    }

    #[test]
    fn buffers_never_overlap_or_span_adjacent_blocks_and_all_but_the_spare_is_freed() {
        let mut space = vec![0; 4 << 30];
        let (mut rest, mut arenas) = (&mut space[..], Arenas::default());
        let mut live = BTreeMap::new();
        for step in 1..4000usize {
            let noise = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
            if noise % 5 < 2
                && let Some(&at) = live.keys().nth(noise / 5 % live.len().max(1))
            {
                live.remove(&at);
                arenas.give_back(at, |_, _| ());
                continue;
            }
            let len = 1 + noise % if step % 200 == 0 { 3 * ARENA } else { 1 << 20 };
            let at = arenas.take(len, |size| rest.split_off_mut(..size)).unwrap();
            let (start, block) = arenas.blocks.range(..=at).next_back().unwrap();
            assert!(at + len <= start + block.len());
            assert!(
                live.range(..at + len).next_back().is_none_or(|(other, len)| other + len <= at)
            );
            live.insert(at, len);
        }
        assert!(arenas.blocks.len() > 4);
        live.keys().for_each(|&at| arenas.give_back(at, |_, _| ()));
        let kept: usize = arenas.blocks.values().map(|block| block.len()).sum();
        assert!((1..=MOST_SPARE).contains(&kept) && kept == arenas.spare);
    }
}
