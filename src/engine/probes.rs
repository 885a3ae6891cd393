//! What probes find, and the messages that matched probes have taken.

use slab::Slab;
use tagwire_matching::{Envelope, Pattern};
use tagwire_rendezvous::Message;

use super::arrivals::Queues;

/// A message that a probe found.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Found {
    /// Its match bits.
    pub bits: u64,
    /// Its length in bytes.
    pub len: usize,
    /// Its sender's number.
    pub peer: u32,
    /// The word that its sender gave with it.
    pub word: u32,
}

impl Found {
    #[inline(always)]
    pub(super) fn new(envelope: Envelope, message: &Message) -> Self {
        Self {
            bits: envelope.bits,
            len: message.size(),
            peer: envelope.source,
            word: message.word(),
        }
    }
}

/// A message that a matched probe has taken out of the queue.
#[derive(Clone, Copy, Debug)]
pub struct Claim(pub usize);

#[derive(Default)]
pub(super) struct Probes {
    claimed: Slab<(Envelope, Message)>,
    /// The latest probe that found nothing, since the last question.
    failed: Option<Pattern>,
}

impl Probes {
    /// Takes a message out of matching. Pairs with `redeem`.
    pub fn claim(&mut self, queues: &mut Queues, pattern: Pattern) -> Option<(Found, Claim)> {
        let (envelope, message) = queues.unexpected.take(&pattern)?;
        Some((Found::new(envelope, &message), Claim(self.claimed.insert((envelope, message)))))
    }

    pub fn redeem(&mut self, claim: Claim) -> Option<(Envelope, Message)> {
        self.claimed.try_remove(claim.0)
    }

    pub fn redeem_all(&mut self) -> impl Iterator<Item = (Envelope, Message)> {
        self.claimed.drain()
    }

    pub fn claimed(&mut self) -> impl Iterator<Item = (&Envelope, &mut Message)> {
        self.claimed.iter_mut().map(|(_, (envelope, message))| (&*envelope, message))
    }

    pub fn each_claimed(&self) -> impl Iterator<Item = (&Envelope, &Message)> {
        self.claimed.iter().map(|(_, (envelope, message))| (envelope, message))
    }

    pub fn note_failure(&mut self, pattern: Pattern) {
        self.failed = Some(pattern);
    }

    pub fn take_failed(&mut self) -> Option<Pattern> {
        self.failed.take()
    }
}
