//! How an operation ended.

use std::collections::VecDeque;

/// Whether an operation did what was asked, or why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Outcome {
    /// The message was sent, or received whole.
    Done,
    /// The message was longer than the receive's room, which holds its start.
    Truncated,
    /// The receive was cancelled before it matched.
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
}

pub(crate) type Completions = VecDeque<Completion>;

const _: () = assert!(size_of::<Completion>() <= 40);
