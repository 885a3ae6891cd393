//! What the protocol asks of the matching queues, which it does not own.

use tagwire_transports::PeerId;

use crate::{Message, Receive};

/// The queues of receives and of unexpected messages, as the protocol needs them.
pub trait Matcher {
    /// Takes the receive that a message with this envelope matches.
    fn take(&mut self, from: PeerId, bits: u64) -> Option<Receive>;
    /// The same, or `None` if finding that receive takes a search.
    fn take_oldest(&mut self, from: PeerId, bits: u64) -> Option<Receive>;
    /// Lets `fill` use that receive where it lies, and removes it if that gives something. `None` if
    /// there is no such receive, and `Some(None)` if it is left for `take`.
    fn consume<R>(
        &mut self,
        from: PeerId,
        bits: u64,
        fill: impl FnOnce(&mut Receive) -> Option<R>,
    ) -> Option<Option<R>>;
    /// Some of the oldest receives, in order, each with its test of an envelope.
    fn oldest(&mut self) -> impl Iterator<Item = (impl Fn(PeerId, u64) -> bool, &mut Receive)>;
    /// Removes the first so many of those.
    fn remove_oldest(&mut self, count: usize);
    /// Whether any receive waits.
    fn is_awaiting(&self) -> bool;
    /// Whether no receive will ever be posted for these match bits.
    fn is_retired(&mut self, bits: u64) -> bool;
    /// Takes back the kept message with this [`Message::send_id`], unless a probe has claimed it.
    fn take_back(&mut self, from: PeerId, send_id: u32) -> Option<Message>;
    /// Keeps a message that matched none, and lets `fill` finish it where it lies.
    fn keep(
        &mut self,
        from: PeerId,
        bits: u64,
        make: impl FnOnce() -> Message,
        fill: impl FnOnce(&mut Message),
    );
}
