//! The short cut of a blocking receive while RDMA is in use: it polls as usual, and takes its message
//! on the way to the queues.

use std::ops::ControlFlow;

use tagwire_matching::{Envelope, Pattern};
use tagwire_transports::{Fault, Header, PeerId, Silence, Sink, Transport, bytes};

use super::arrivals::Arrivals;
use super::shortcuts::RECEIVES_PER_POLL;
use super::{Engine, Found};

/// A longer message may come in pieces, which would be copied twice for lack of a posted receive.
const LARGEST_ROOM: usize = 960;

impl Engine {
    /// See [`recv_now`](Self::recv_now).
    #[inline(never)]
    pub(super) fn recv_by_polls(
        &mut self,
        source: u32,
        (bits, ignore): (u64, u64),
        room: &mut [u8],
        mut keep_looking: impl FnMut() -> bool,
    ) -> Option<Found> {
        // The general way also turns the front end's other work.
        self.shortcuts = self.shortcuts.wrapping_add(1);
        let may_go = room.len() <= LARGEST_ROOM
            && self.routes.polls_adapter()
            && !self.shortcuts.is_multiple_of(RECEIVES_PER_POLL);
        if !(may_go && self.life.is_open() && self.arrivals.queues.posted.are_all_standing()) {
            return None;
        }
        let pattern = Pattern { source: Some(source), bits, ignore };
        let mut sink = Awaiting { arrivals: &mut self.arrivals, pattern, room, found: None };
        while sink.arrivals.queues.unexpected.is_empty()
            && sink.arrivals.protocol.bypass(PeerId(source)).is_some()
        {
            if self.routes.poll(&mut sink) {
                self.activity.advance();
            }
            if sink.found.is_some() || !keep_looking() {
                break;
            }
        }
        let found = sink.found;
        self.flush();
        found
    }
}

/// The engine's sink, with one receive that only standing ones come before.
struct Awaiting<'a> {
    arrivals: &'a mut Arrivals,
    pattern: Pattern,
    room: &'a mut [u8],
    found: Option<Found>,
}

impl Awaiting<'_> {
    #[inline(never)]
    fn pass_on(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        self.arrivals.frame(from, header, payload)
    }
}

impl Sink for Awaiting<'_> {
    #[inline(always)]
    fn frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        let (Header { word, bits, .. }, len) = (header, payload.len());
        let Arrivals { protocol, queues, .. } = self.arrivals;
        let is_taken = self.found.is_none()
            && self.pattern.matches(Envelope { source: from.0, bits })
            && len <= self.room.len()
            && queues.unexpected.is_empty()
            && !queues.posted.stands_for(Envelope { source: from.0, bits })
            && protocol.bypass(from).is_some_and(|is_whole| is_whole(header, len));
        if !is_taken {
            return self.pass_on(from, header, payload);
        }
        self.found = Some(Found { bits, len, peer: from.0, word });
        bytes::copy(self.room, payload);
        ControlFlow::Break(())
    }

    fn introduce(&mut self, address: &[u8]) -> Option<PeerId> {
        self.arrivals.introduce(address)
    }

    fn has_ended(&mut self, peer: PeerId, stranger: bool) -> bool {
        self.arrivals.has_ended(peer, stranger)
    }

    fn lost(&mut self, peer: PeerId, fault: Fault) {
        self.arrivals.lost(peer, fault);
    }

    fn silent(&mut self, peer: PeerId, silence: Silence) -> bool {
        self.arrivals.silent(peer, silence) || self.pattern.source == Some(peer.0)
    }

    fn fetched(&mut self, token: u32, complete: bool) {
        self.arrivals.fetched(token, complete);
    }

    fn returned(&mut self, token: u32) {
        self.arrivals.returned(token);
    }

    fn identify(&mut self, id: u64) -> Option<PeerId> {
        self.arrivals.identify(id)
    }

    fn datagram(&mut self, from: PeerId, header: Header, payload: &[u8]) -> bool {
        self.arrivals.datagram(from, header, payload)
    }
}
