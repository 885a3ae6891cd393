//! The receiving half of a channel: one peer's messages whose data is arriving in pieces.
//!
//! At most one eager message is in pieces at a time, and no envelope of that peer comes until it
//! ends. Accepted offers are streamed one after another, in the order of acceptance.

use std::collections::VecDeque;

use crate::message::MessageInfo;
use crate::prefetch::{self, Prefetches};
use crate::wire::{SendId, Violation};
use crate::{Completion, Outcome, Receive};

const TOO_MUCH: Violation = "more data than its message has";

/// A receive that is being filled piece by piece.
pub(crate) struct Filling {
    receive: Receive,
    info: MessageInfo,
    got: usize,
    /// How many bytes will come, which for a stream is no more than fit.
    due: usize,
    stored: bool,
}

impl Filling {
    pub fn new(receive: Receive, info: MessageInfo, due: usize) -> Self {
        Self { receive, info, got: 0, due, stored: true }
    }

    fn name(&self) -> Completion {
        self.info.completion(self.receive.token, Outcome::Done)
    }

    /// Takes the next piece; true if it was the last.
    #[inline(always)]
    fn add(&mut self, data: &[u8]) -> Result<bool, Violation> {
        if data.len() > self.due - self.got {
            return Err(TOO_MUCH);
        }
        // After a failure the rest is dropped, which keeps the next message intact.
        let name = self.name();
        self.stored = self.stored && self.receive.target.write(self.got, data, || name);
        self.got += data.len();
        Ok(self.got == self.due)
    }

    pub fn finish(self) -> Completion {
        self.receive.finish(self.info, self.stored)
    }

    pub fn fail(self, outcome: Outcome) -> Completion {
        self.info.completion(self.receive.token, outcome)
    }
}

/// Where the pieces of an eager message go.
pub(crate) enum Destination {
    Receive(Filling),
    /// It had no receive when it began, and is matched when it is whole.
    Buffer(MessageInfo, Vec<u8>),
}

impl Destination {
    /// Takes the next piece; true if it was the last.
    #[inline(always)]
    pub fn add(&mut self, data: &[u8]) -> Result<bool, Violation> {
        match self {
            Self::Receive(filling) => filling.add(data),
            Self::Buffer(info, buffer) if data.len() <= info.len - buffer.len() => {
                buffer.extend_from_slice(data);
                Ok(buffer.len() == info.len)
            }
            Self::Buffer(..) => Err(TOO_MUCH),
        }
    }
}

pub(crate) struct Assembly {
    pub into: Destination,
    pub confirm: Option<SendId>,
}

/// Where the data of an accepted offer goes.
pub(crate) enum Stream {
    Receive(Filling),
    /// To the [prefetch](crate::prefetch) with this key, which lacks so many bytes.
    Prefetch {
        key: u32,
        left: usize,
    },
}

#[derive(Default)]
pub(crate) struct Reception {
    assembly: Option<Assembly>,
    streams: VecDeque<(SendId, Stream)>,
    /// How many of those fill a receive.
    fillings: usize,
}

impl Reception {
    #[inline(always)]
    pub fn is_assembling(&self) -> bool {
        self.assembly.is_some()
    }

    #[inline(always)]
    pub fn begin(&mut self, assembly: Assembly) {
        self.assembly = Some(assembly);
    }

    /// Takes a piece of the eager message, and returns that if it is now whole.
    #[inline(always)]
    pub fn more(&mut self, data: &[u8]) -> Result<Option<Assembly>, Violation> {
        let whole = self.assembly.as_mut().ok_or("a piece of no message")?.into.add(data)?;
        Ok(self.assembly.take_if(|_| whole))
    }

    /// Ends the eager message before it is whole.
    pub fn abandon(&mut self) -> Option<Assembly> {
        self.assembly.take()
    }

    /// Awaits the stream of an offer that is being accepted.
    pub fn accept(&mut self, id: SendId, stream: Stream) {
        self.fillings += usize::from(matches!(stream, Stream::Receive(_)));
        self.streams.push_back((id, stream));
    }

    /// Takes a piece of the oldest stream, or the news that none will come. It returns the stream
    /// if that is its end.
    pub fn data(
        &mut self,
        id: SendId,
        data: Option<&[u8]>,
        prefetches: &mut Prefetches,
    ) -> Result<Option<Stream>, Violation> {
        let oldest = self.streams.front_mut().filter(|stream| stream.0 == id);
        let ended = match (&mut oldest.ok_or("data that was not asked for")?.1, data) {
            (_, None) => true,
            (Stream::Receive(filling), Some(data)) => filling.add(data)?,
            (Stream::Prefetch { key, left }, Some(data)) => {
                *left = left.checked_sub(data.len()).ok_or(TOO_MUCH)?;
                prefetches.add(*key, data);
                *left == 0
            }
        };
        Ok(if ended { self.take_stream() } else { None })
    }

    /// Notes that the callback of a receive that is being filled has failed.
    pub fn spoil(&mut self, receive: &Completion) {
        if let Some(Assembly { into: Destination::Receive(filling), .. }) = &mut self.assembly
            && filling.name().is_of(receive)
        {
            filling.stored = false;
        } else if let Some((_, Stream::Receive(filling))) = self.streams.front_mut()
            && filling.name().is_of(receive)
        {
            filling.stored = false;
        }
    }

    /// Removes the oldest stream.
    pub fn take_stream(&mut self) -> Option<Stream> {
        let (_, stream) = self.streams.pop_front()?;
        if self.streams.is_empty() {
            self.streams.shrink_to(prefetch::KEPT);
        }
        self.fillings -= usize::from(matches!(stream, Stream::Receive(_)));
        Some(stream)
    }

    pub fn is_empty(&self) -> bool {
        self.assembly.is_none() && self.streams.is_empty()
    }

    /// Whether no receive is being filled.
    pub fn is_quiet(&self) -> bool {
        let filling = |it: &Assembly| matches!(it.into, Destination::Receive(_));
        self.fillings == 0 && !self.assembly.as_ref().is_some_and(filling)
    }
}
