//! How an operation ended.

use std::mem::MaybeUninit;

/// Whether an operation did what was asked, or why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Outcome {
    /// The message was sent, or received whole.
    Done,
    /// The message was longer than the receive's room, which holds its start.
    Truncated,
    /// The send or receive was cancelled before it matched.
    Cancelled,
    /// The peer can no longer be reached.
    PeerLost,
    /// The peer closed its endpoint without receiving the message.
    Declined,
    /// This operation's own pack or unpack callback failed.
    CallbackFailed,
    /// The sender's pack callback failed.
    SenderFailed,
}

/// The end of one send or receive. Every operation that is accepted gets exactly one.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Completion {
    /// The value that the operation was started with.
    pub token: u64,
    /// The message's match bits.
    pub bits: u64,
    /// The length of the message as it was sent.
    pub len: usize,
    /// The other side's number.
    pub peer: u32,
    /// The word that the sender gave with the message.
    pub word: u32,
    /// How it ended.
    pub outcome: Outcome,
}

impl Completion {
    /// The end of a receive that met no message.
    pub fn unmatched(token: u64, peer: u32, outcome: Outcome) -> Self {
        Self { token, bits: 0, len: 0, peer, word: 0, outcome }
    }

    /// Whether the two differ in their outcome at most.
    pub(crate) fn is_of(&self, other: &Self) -> bool {
        let name = |it: &Self| (it.token, it.bits, it.len, it.peer, it.word);
        name(self) == name(other)
    }
}

/// Completions that have not been taken, oldest first. Takers empty it, which resets it, so it
/// needs none of a ring's arithmetic.
pub(crate) struct Completions {
    items: Vec<Completion>,
    /// Less than the length of `items`, or both are zero.
    taken: usize,
}

impl Completions {
    pub fn new() -> Self {
        Self { items: Vec::with_capacity(128), taken: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Adds at most `most`, and no more than need no allocation. Says how many.
    #[inline(always)]
    pub fn fill(&mut self, most: usize, mut from: impl Iterator<Item = Completion>) -> usize {
        let (spare, mut count) = (self.items.spare_capacity_mut(), 0);
        let most = most.min(spare.len());
        for slot in &mut spare[..most] {
            let Some(completion) = from.next() else { break };
            slot.write(completion);
            count += 1;
        }
        // SAFETY: so many more have just been written.
        unsafe { self.items.set_len(self.items.len() + count) };
        count
    }

    #[inline(always)]
    pub fn push(&mut self, completion: Completion) {
        self.items.push(completion);
    }

    /// Fails the completion of a receive whose callback has failed; false if it has none yet.
    pub fn spoil(&mut self, receive: &Completion) -> bool {
        let is_good = |it: &Completion| matches!(it.outcome, Outcome::Done | Outcome::Truncated);
        let found =
            self.items[self.taken..].iter_mut().rfind(|it| it.is_of(receive) && is_good(it));
        found.map(|it| it.outcome = Outcome::CallbackFailed).is_some()
    }

    pub fn extend(&mut self, completions: impl IntoIterator<Item = Completion>) {
        self.items.extend(completions);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        let oldest = *self.items.get(self.taken)?;
        self.advance(1);
        Some(oldest)
    }

    pub fn remove(&mut self, mut unwanted: impl FnMut(&Completion) -> bool) {
        self.items.extract_if(self.taken.., |it| unwanted(it)).for_each(drop);
        self.advance(0);
    }

    pub fn pop_newest_of(&mut self, token: u64) -> Option<Completion> {
        let newest = self.items.pop_if(|completion| completion.token == token);
        self.advance(0);
        newest
    }

    #[inline(always)]
    pub fn take(&mut self, into: &mut [MaybeUninit<Completion>]) -> usize {
        if self.is_empty() {
            return 0;
        }
        if let ([only], [slot, ..]) = (&self.items[..], &mut *into) {
            slot.write(*only);
            self.items.clear();
            return 1;
        }
        let count = into.len().min(self.items.len() - self.taken);
        for (slot, &completion) in into.iter_mut().zip(&self.items[self.taken..]) {
            slot.write(completion);
        }
        self.advance(count);
        count
    }

    #[inline(always)]
    fn advance(&mut self, count: usize) {
        self.taken += count;
        if self.taken == self.items.len() {
            self.items.clear();
            self.taken = 0;
        }
    }
}

const _: () = assert!(size_of::<Completion>() <= 40);
