//! The table of channels. One with nothing in flight rests as the few numbers that it must keep,
//! and takes a block from a pool for as long as it is at work.

use slab::Slab;

use super::receiver::{self, Receiver};
use super::sender::{self, Sender};
use super::{ChannelId, NEVER, Nanos};

pub(super) struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
    /// For the [timers](super::timers).
    pub wake_at: Nanos,
    /// Whether it may take the [short cuts](super::steady), and whether one has heard the peer.
    pub is_steady: bool,
    pub was_heard: bool,
}

impl Channel {
    fn woken(sender: &sender::Resting, receiver: &receiver::Resting) -> Self {
        let (sender, receiver) = (sender.wake(), receiver.wake());
        Self { sender, receiver, wake_at: NEVER, is_steady: false, was_heard: false }
    }
}

enum Entry {
    Resting(sender::Resting, receiver::Resting),
    Working(u32),
}

#[derive(Default)]
pub(super) struct Channels {
    table: Vec<Entry>,
    pool: Slab<Channel>,
}

impl Channels {
    pub fn add(&mut self, patience: Nanos, now: Nanos) -> ChannelId {
        if self.table.len() == self.table.capacity() {
            // Doubling would double what a peer costs.
            self.table.reserve_exact(self.table.len() / 16 + 1);
        }
        self.table.push(Entry::Resting(sender::Resting::new(patience, now), <_>::default()));
        ChannelId(self.table.len() as u32 - 1)
    }

    /// The channel, unless it is resting.
    #[inline(always)]
    pub fn working(&self, id: ChannelId) -> Option<&Channel> {
        match self.table[id.0 as usize] {
            Entry::Working(block) => Some(&self.pool[block as usize]),
            Entry::Resting(..) => None,
        }
    }

    #[inline(always)]
    pub fn steady(&mut self, id: ChannelId) -> Option<&mut Channel> {
        let &Entry::Working(block) = self.table.get(id.0 as usize)? else { return None };
        self.pool.get_mut(block as usize).filter(|channel| channel.is_steady)
    }

    /// Looks at a channel without waking it.
    #[inline]
    pub fn inspect<T>(&self, id: ChannelId, look: impl FnOnce(&Channel) -> T) -> T {
        match &self.table[id.0 as usize] {
            Entry::Working(block) => look(&self.pool[*block as usize]),
            Entry::Resting(sender, receiver) => look(&Channel::woken(sender, receiver)),
        }
    }

    /// Pairs with `rest`.
    #[inline(always)]
    pub fn wake(&mut self, id: ChannelId) -> &mut Channel {
        let block = match self.table[id.0 as usize] {
            Entry::Working(block) => block,
            Entry::Resting(..) => self.take_block(id),
        };
        &mut self.pool[block as usize]
    }

    #[inline(never)]
    fn take_block(&mut self, id: ChannelId) -> u32 {
        let entry = &mut self.table[id.0 as usize];
        let block = match entry {
            Entry::Working(block) => *block,
            Entry::Resting(sender, receiver) => {
                self.pool.insert(Channel::woken(sender, receiver)) as u32
            }
        };
        *entry = Entry::Working(block);
        block
    }

    /// Gives back the block of a channel that waits for no time, if it also holds nothing.
    pub fn rest(&mut self, id: ChannelId) {
        let entry = &mut self.table[id.0 as usize];
        let Entry::Working(block) = *entry else { return };
        let Channel { sender, receiver, .. } = &self.pool[block as usize];
        if let Some((sender, receiver)) = sender.rest().zip(receiver.rest()) {
            *entry = Entry::Resting(sender, receiver);
            self.pool.remove(block as usize);
        }
    }

    pub fn all_rest(&self) -> bool {
        self.pool.is_empty()
    }

    /// Frees the pool, if all rest and it has grown past `kept` blocks.
    pub fn trim(&mut self, kept: usize) {
        if self.all_rest() && self.pool.capacity() > kept {
            self.pool = Slab::new();
        }
    }
}
