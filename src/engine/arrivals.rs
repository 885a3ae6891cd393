//! What a poll finds, on its way to the protocol and the matching queues.

use std::ops::ControlFlow;

use tagwire_matching::{Envelope, Pattern, PostedQueue, UnexpectedQueue};
use tagwire_rendezvous::{Matcher, Message, Protocol, Receive};
use tagwire_transports::{Burst, Fault, Header, PeerId, Silence, Sink};

use super::directory::Directory;
use super::inquiry::Strangers;
use super::losses::Losses;
use super::retired::Retired;
use crate::address::{Address, Part};
use crate::routes::Evidence;

#[derive(Default)]
pub(super) struct Queues {
    pub posted: PostedQueue<Receive>,
    pub unexpected: UnexpectedQueue<Message>,
    pub retired: Retired,
}

impl Queues {
    #[inline(never)]
    pub fn has_message_for(&mut self, pattern: Pattern) -> bool {
        self.unexpected.peek(&pattern).is_some()
    }
}

impl Matcher for Queues {
    #[inline(always)]
    fn take_oldest(&mut self, from: PeerId, bits: u64) -> Option<Receive> {
        self.posted.take_oldest(Envelope { source: from.0, bits })
    }

    #[inline(always)]
    fn consume<R>(
        &mut self,
        from: PeerId,
        bits: u64,
        fill: impl FnOnce(&mut Receive) -> Option<R>,
    ) -> Option<Option<R>> {
        self.posted.consume(Envelope { source: from.0, bits }, fill)
    }

    #[inline(always)]
    fn oldest(&mut self) -> impl Iterator<Item = (impl Fn(PeerId, u64) -> bool, &mut Receive)> {
        self.posted.oldest().map(|(is_for, receive)| {
            (move |from: PeerId, bits| is_for(Envelope { source: from.0, bits }), receive)
        })
    }

    #[inline(always)]
    fn remove_oldest(&mut self, count: usize) {
        self.posted.remove_oldest(count);
    }

    #[inline(always)]
    fn is_awaiting(&self) -> bool {
        !self.posted.is_empty()
    }

    #[inline(always)]
    fn take(&mut self, from: PeerId, bits: u64) -> Option<Receive> {
        self.posted.take(Envelope { source: from.0, bits })
    }

    #[inline(always)]
    fn is_retired(&mut self, bits: u64) -> bool {
        self.retired.covers(bits)
    }

    fn take_back(&mut self, from: PeerId, send_id: u32) -> Option<Message> {
        self.unexpected.take_named(from.0, send_id, Message::send_id)
    }

    #[inline(always)]
    fn keep(
        &mut self,
        from: PeerId,
        bits: u64,
        make: impl FnOnce() -> Message,
        fill: impl FnOnce(&mut Message),
    ) {
        self.unexpected.push_with(Envelope { source: from.0, bits }, make, fill);
    }
}

/// All of an engine but its transports, which call into this while they poll.
pub(super) struct Arrivals {
    pub protocol: Protocol,
    pub queues: Queues,
    pub directory: Directory,
    pub losses: Losses,
    /// Whether the present poll is a wait's, which polls again if it has to.
    pub is_waiting: bool,
    pub evidence: Box<Evidence>,
    pub strangers: Strangers,
}

impl Arrivals {
    #[inline(always)]
    fn wants_more(&self) -> ControlFlow<()> {
        // Looking further would delay a completion by a cache miss, only to find a message that
        // has no receive yet.
        let posted = &self.queues.posted;
        if posted.are_all_standing()
            && self.protocol.has_completions()
            && (self.is_waiting || posted.is_empty())
        {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl Sink for Arrivals {
    fn introduce(&mut self, address: &[u8]) -> Option<PeerId> {
        let peer = self.directory.add(address, |_| Ok(())).ok()?;
        self.protocol.open(peer);
        self.protocol.connect_again(peer);
        self.protocol.is_open(peer).then_some(peer)
    }

    fn learned(&mut self, peer: PeerId, address: &[u8]) {
        let is_its_own = Address::parse(address).is_ok_and(|it| {
            self.directory.find(it.id) == Some(peer) && it.part(Part::Brief).is_none()
        });
        if is_its_own {
            self.introduce(address);
        } else {
            self.on_lost(peer, Fault::Corrupt("an address that is not its own"));
        }
    }

    #[inline(always)]
    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        self.protocol.on_frame(from, header, payload, &mut self.queues);
        self.wants_more()
    }

    #[inline(always)]
    fn burst<'a>(&mut self, from: PeerId, frames: impl Burst<'a>) -> (usize, ControlFlow<()>) {
        (self.protocol.on_burst(from, frames, &mut self.queues), self.wants_more())
    }

    fn fetched(&mut self, token: u32, complete: bool) {
        self.protocol.on_fetched(token, complete);
    }

    fn returned(&mut self, token: u32) {
        self.protocol.on_returned(token);
    }

    fn identify(&mut self, id: u64) -> Option<PeerId> {
        self.directory.find(id).filter(|&peer| !self.directory.is_removed(peer))
    }

    fn datagram(&mut self, from: PeerId, header: Header, payload: &[u8]) -> bool {
        self.protocol.on_datagram(from, header, payload, &mut self.queues)
    }

    fn silent(&mut self, peer: PeerId, silence: Silence) -> bool {
        self.on_silence(peer, &silence)
    }

    fn has_ended(&mut self, peer: PeerId, stranger: bool) -> bool {
        self.evidence.has_ended(peer, &self.directory.address(peer).view(), stranger)
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        log::debug!("{} is lost: {fault}", self.directory.name_of(peer));
        self.on_lost(peer, fault);
    }
}
