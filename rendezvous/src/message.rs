//! The two things that wait to be matched: a receive, and a message that came before its receive.

use tagwire_transports::{PeerId, bytes};

use crate::wire::{Offer, SendId};
use crate::{Completion, Matcher, Outcome, Target};

/// A receive that has not met its message.
#[derive(Debug)]
pub struct Receive {
    /// Where the message goes.
    pub target: Target,
    /// Comes back in the completion.
    pub token: u64,
}

/// All that a receiver learns of a message besides its data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MessageInfo {
    pub peer: PeerId,
    pub word: u32,
    pub bits: u64,
    pub len: usize,
}

impl MessageInfo {
    #[inline(always)]
    pub fn completion(self, token: u64, outcome: Outcome) -> Completion {
        let Self { peer, word, bits, len } = self;
        Completion { token, bits, len, peer: peer.0, word, outcome }
    }
}

impl Receive {
    /// Stores a whole message.
    #[inline(always)]
    pub(crate) fn fill(mut self, info: MessageInfo, data: &[u8]) -> Completion {
        let stored = self.target.write(0, data, || info.completion(self.token, Outcome::Done));
        self.finish(info, stored)
    }

    /// Ends a receive that was given all of its message that fits.
    #[inline(always)]
    pub(crate) fn finish(self, info: MessageInfo, stored: bool) -> Completion {
        let outcome = match stored {
            false => Outcome::CallbackFailed,
            true if info.len > self.target.capacity() => Outcome::Truncated,
            true => Outcome::Done,
        };
        info.completion(self.token, outcome)
    }
}

/// Why a message will never be received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unwanted {
    /// The endpoint is closing. A send that waits for an answer is declined.
    Closing,
    /// Nothing is received with its match bits any more. Only a synchronous send is declined; any
    /// other ends as if its message had been buffered.
    Retired,
    /// Its sender has cancelled it.
    Cancelled,
}

const INLINE: usize = 26;

#[derive(Debug)]
pub(crate) enum Body {
    Inline { word: u32, len: u8, bytes: [u8; INLINE] },
    Buffered { word: u32, data: Vec<u8>, confirm: Option<SendId> },
    // If it `is_counted`, it is among those that the receiver is to buffer.
    Offered { word: u32, offer: Offer, is_counted: bool },
    Prefetched { word: u32, len: usize, key: u32 },
    // Sent to a group, so it holds no credit.
    Datagram { word: u32, data: Box<[u8]> },
}

/// A message that has not met its receive. It holds eager credit or a sender until it is given to
/// [`Protocol::deliver`](crate::Protocol::deliver) or
/// [`Protocol::decline`](crate::Protocol::decline).
#[derive(Debug)]
#[must_use]
pub struct Message(pub(crate) Body);

impl Message {
    /// Has the matcher keep a copy of a whole message.
    #[inline(always)]
    pub(crate) fn keep(
        info: MessageInfo,
        data: &[u8],
        pool: &mut Pool,
        matcher: &mut impl Matcher,
    ) {
        let MessageInfo { peer, word, bits, .. } = info;
        if data.len() > INLINE {
            let mut buffer = pool.take(data.len());
            buffer.extend_from_slice(data);
            let message = Self(Body::Buffered { word, data: buffer, confirm: None });
            return matcher.keep(peer, bits, || message, |_| ());
        }
        // Filled in place: moving bytes that have just been stored would stall the processor.
        let blank = || Self(Body::Inline { word, len: data.len() as u8, bytes: [0; INLINE] });
        matcher.keep(
            peer,
            bits,
            blank,
            #[inline(always)]
            |message| {
                if let Body::Inline { bytes, .. } = &mut message.0 {
                    bytes::copy_short(bytes, data);
                }
            },
        );
    }

    /// The word that its sender gave with it.
    #[inline(always)]
    pub fn word(&self) -> u32 {
        let (Body::Inline { word, .. }
        | Body::Buffered { word, .. }
        | Body::Offered { word, .. }
        | Body::Prefetched { word, .. }
        | Body::Datagram { word, .. }) = self.0;
        word
    }

    /// Its sender's number for it, for as long as that waits for an answer and so can cancel it.
    pub fn send_id(&self) -> Option<u32> {
        match self.0 {
            Body::Offered { offer, .. } => Some(offer.id.0),
            Body::Buffered { confirm, .. } => confirm.map(|id| id.0),
            _ => None,
        }
    }

    /// Its length in bytes.
    #[inline(always)]
    pub fn size(&self) -> usize {
        match &self.0 {
            Body::Inline { len, .. } => (*len).into(),
            Body::Buffered { data, .. } => data.len(),
            Body::Offered { offer, .. } => offer.len,
            Body::Prefetched { len, .. } => *len,
            Body::Datagram { data, .. } => data.len(),
        }
    }
}

/// Buffers for unexpected payload. Small ones are kept for reuse, up to a total.
pub(crate) struct Pool {
    /// By capacity, in steps.
    spare: Vec<Vec<Vec<u8>>>,
    room: usize,
}

impl Pool {
    const STEP: usize = 64;
    const LARGEST: usize = 4096;

    pub fn new(total: usize) -> Self {
        Self { spare: Vec::new(), room: total }
    }

    /// An empty buffer for `len` bytes. Pairs with `give`.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let class = len.div_ceil(Self::STEP);
        let spare = self.spare.get_mut(class).and_then(Vec::pop);
        spare
            .inspect(|buffer| self.room += buffer.capacity())
            .unwrap_or_else(|| Vec::with_capacity(class * Self::STEP))
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if (1..=Self::LARGEST.min(self.room)).contains(&buffer.capacity()) {
            let class = buffer.capacity() / Self::STEP;
            self.spare.resize_with(self.spare.len().max(class + 1), Vec::new);
            self.room -= buffer.capacity();
            buffer.clear();
            self.spare[class].push(buffer);
        }
    }
}

// An envelope that waits costs a few dozen bytes.
const _: () = assert!(size_of::<Message>() <= 40 && size_of::<Receive>() <= 32);
