//! Peers, and what is known of a message.

use tagwire_transports::PeerId;

use crate::engine::Found;

/// Another endpoint, or this one, as one endpoint knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer(pub(crate) PeerId);

impl Peer {
    /// Its number: peers count from 0 in the order in which the endpoint learnt of them, by
    /// [`add_peer`](crate::Endpoint::add_peer) or by a first message. In a [`Job`](crate::Job) it
    /// is the rank, and an endpoint from outside the job has a number above every rank's.
    pub fn index(self) -> usize {
        self.0.0 as usize
    }
}

/// A message that was received, probed or sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Who sent it; for a send, who it went to.
    pub source: Peer,
    /// Its tag.
    pub tag: i32,
    /// All its match bits, of which the tag is the lower half.
    pub bits: u64,
    /// Its length in bytes.
    pub len: usize,
    /// What its sender gave to [`Context::with_word`](crate::Context::with_word), or 0.
    pub word: u32,
}

impl Status {
    #[inline]
    pub(crate) fn found(found: Found) -> Self {
        Self::new(found.peer, found.bits, found.len, found.word)
    }

    #[inline]
    pub(crate) fn new(peer: u32, bits: u64, len: usize, word: u32) -> Self {
        Self { source: Peer(PeerId(peer)), tag: bits as i32, bits, len, word }
    }
}
