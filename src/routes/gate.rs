//! Keeps out an unknown peer that comes by another transport than the one that would be chosen for it.
//! Its messages would arrive one way and be answered another, with no order between the two.

use std::ops::ControlFlow;

use tagwire_transports::{Burst, Fault, Header, PeerId, Silence, Sink};

use crate::address::Address;

/// A sink that is introduced only to those whom `admits` accepts.
pub(super) struct Gate<'a, S, F> {
    pub sink: &'a mut S,
    pub admits: F,
}

impl<S: Sink, F: Fn(&Address) -> bool> Sink for Gate<'_, S, F> {
    fn introduce(&mut self, address: &[u8]) -> Option<PeerId> {
        Address::parse(address).ok().filter(&self.admits)?;
        self.sink.introduce(address)
    }

    fn learned(&mut self, peer: PeerId, address: &[u8]) {
        self.sink.learned(peer, address);
    }

    #[inline(always)]
    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        self.sink.frame(from, header, payload)
    }

    #[inline(always)]
    fn burst<'a>(&mut self, from: PeerId, frames: impl Burst<'a>) -> (usize, ControlFlow<()>) {
        self.sink.burst(from, frames)
    }

    fn fetched(&mut self, token: u32, complete: bool) {
        self.sink.fetched(token, complete);
    }

    fn returned(&mut self, token: u32) {
        self.sink.returned(token);
    }

    fn identify(&mut self, id: u64) -> Option<PeerId> {
        self.sink.identify(id)
    }

    fn datagram(&mut self, from: PeerId, header: Header, payload: &[u8]) -> bool {
        self.sink.datagram(from, header, payload)
    }

    fn silent(&mut self, peer: PeerId, silence: Silence) -> bool {
        self.sink.silent(peer, silence)
    }

    fn has_ended(&mut self, peer: PeerId, stranger: bool) -> bool {
        self.sink.has_ended(peer, stranger)
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        self.sink.lost(peer, fault);
    }
}
