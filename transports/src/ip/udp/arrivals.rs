//! What becomes of a datagram: it is dropped and counted, or it goes to its peer's stream, whose
//! records are delivered in order.

use super::assembly::{Assembly, Partial, Verdict};
use super::congestion::Load;
use super::congestion::room::Room;
use super::fetching::{Fetches, Pulls};
use super::hub::Hub;
use super::peer::{Slot, State};
use super::signals::Sign;
use super::wire::{BodyHeader, Datagram, DatagramHeader, MIN_PIECE, Reject, Sequel};
use crate::ip::address::Address;
use crate::reliable::close::LEAVING_PATIENCE;
use crate::{Fault, Header, Sink};

/// The transfers under way, which records begin and advance.
#[derive(Default)]
pub struct Transfers {
    pub fetches: Fetches,
    pub pulls: Pulls,
}

pub struct Arrivals {
    pub local: Address,
    pub room: Room,
    pub transfers: Transfers,
    /// Datagrams without the key, or from an endpoint that has not been introduced.
    pub foreign: u64,
    pub malformed: u64,
    assembly: Assembly,
}

impl Arrivals {
    pub fn new(local: Address, room: Room) -> Self {
        let (assembly, transfers) = Default::default();
        Self { local, room, transfers, foreign: 0, malformed: 0, assembly }
    }

    /// Takes the datagrams that the kernel gave as one message.
    #[inline]
    pub fn message(&mut self, hub: &mut Hub, mut message: &[u8], sink: &mut impl Sink) {
        loop {
            let taken = Datagram::parse(message, self.local.id)
                .and_then(|(datagram, rest)| self.datagram(hub, datagram, rest, sink));
            match taken {
                Ok([]) => return,
                Ok(rest) => message = rest,
                // Where one that makes no sense ends is unknown, so the rest goes with it.
                Err(Reject::Foreign) => return self.foreign += 1,
                Err(Reject::Malformed) => return self.malformed += 1,
            }
        }
    }

    /// Gives what is left of the `rest` of its message.
    #[inline]
    fn datagram<'a>(
        &mut self,
        hub: &mut Hub,
        datagram: Datagram<'a>,
        mut rest: &'a [u8],
        sink: &mut impl Sink,
    ) -> Result<&'a [u8], Reject> {
        let head = datagram.head;
        if head.kind == DatagramHeader::SIGNAL {
            hub.note(|| Sign::Signal { from: head.from.get(), body: datagram.data.into() });
            return Ok(rest);
        }
        let known = hub.peers.find(head.from.get());
        let slot = known.or_else(|| self.introduce(hub, datagram, sink)).ok_or(Reject::Foreign)?;
        if head.is_last_word() || !hub.peers[slot].is_live() {
            on_last_word(hub, slot, head);
            return Ok(rest);
        }
        let next = hub.receive(slot, datagram)?;
        let mut load = Load { datagrams: 1, bytes: datagram.data.len() };
        if !next.is_empty() {
            self.deliver(hub, slot, [next].into_iter(), sink);
            while let Some((bytes, known)) = hub.peers[slot].stream.receiver.release() {
                self.deliver(hub, slot, [&bytes[known..]].into_iter(), sink);
            }
            let peer = &hub.peers[slot];
            if !rest.is_empty() && peer.is_live() && peer.stream.receiver.ends_with(datagram) {
                let sequel;
                (sequel, rest) = datagram.sequel(rest);
                load.add(Load { datagrams: sequel.pieces().len(), bytes: sequel.data_len() });
                self.follow(hub, slot, sequel, sink);
            }
        }
        let waits = head.flags & DatagramHeader::ACK_NOW != 0;
        if head.kind == DatagramHeader::DATA && (load.bytes >= MIN_PIECE || waits) {
            self.room.count(&mut hub.peers[slot].counted, load, hub.now);
        }
        Ok(rest)
    }

    #[inline(never)]
    fn follow(&mut self, hub: &mut Hub, slot: Slot, sequel: Sequel, sink: &mut impl Sink) {
        if sequel.data_len() == 0 {
            return;
        }
        let now = hub.now;
        hub.peers[slot].stream.receiver.follow(sequel, now);
        hub.schedule(slot);
        match Partial::take_chunk(&mut hub.peers[slot].partial, sequel.data_len()) {
            Some(header) => {
                let taken = self.transfers.fetches.on_chunk(slot, header, sequel.pieces(), sink);
                taken.unwrap_or_else(|what| hub.end(slot, Fault::Corrupt(what)));
            }
            None => self.deliver(hub, slot, sequel.pieces(), sink),
        }
    }

    /// Takes the next bytes of a peer's stream.
    #[inline]
    fn deliver<'a>(
        &mut self,
        hub: &mut Hub,
        slot: Slot,
        mut pieces: impl Iterator<Item = &'a [u8]>,
        sink: &mut impl Sink,
    ) {
        let mut partial = hub.peers[slot].partial.take();
        let mut record =
            |header, payload: &[u8]| self.transfers.deliver(hub, slot, header, payload, sink);
        match pieces.try_for_each(|bytes| self.assembly.add(&mut partial, bytes, &mut record)) {
            Ok(()) => hub.peers[slot].partial = partial,
            Err(what) => hub.end(slot, Fault::Corrupt(what)),
        }
    }

    /// Adds the unknown peer whose first datagram this is, if the sink will have it.
    #[cold]
    fn introduce(&self, hub: &mut Hub, datagram: Datagram, sink: &mut impl Sink) -> Option<Slot> {
        let Datagram { head, data, .. } = datagram;
        let (body_header, len, payload) = BodyHeader::split(data)?;
        if !datagram.opens_stream() || body_header.kind != BodyHeader::HELLO || len != payload.len()
        {
            return None;
        }
        let (own, whole) = payload.split_at_checked(body_header.word as usize)?;
        let address = Address::parse(own).filter(|it| it.id == head.from.get())?;
        let destination = self.local.destination_of(&address).ok()?;
        Some(hub.add_peer(sink.introduce(whole)?, address.id, destination))
    }
}

/// Takes a peer's goodbye, or answers one that does not know that it is lost.
#[cold]
fn on_last_word(hub: &mut Hub, slot: Slot, head: &DatagramHeader) {
    const DROPPED: &str = "it has given up on this endpoint; its own error says why";
    match head.kind {
        DatagramHeader::CLOSED => hub.end(slot, Fault::Closed),
        DatagramHeader::DROPPED => hub.end(slot, Fault::Other(DROPPED.into())),
        _ if hub.peers[slot].is_abandoned => {}
        _ if hub.send_queue.is_empty() => hub.say(slot, DatagramHeader::DROPPED),
        _ => {}
    }
}

impl Transfers {
    #[inline]
    fn deliver(
        &mut self,
        hub: &mut Hub,
        slot: Slot,
        header: Header,
        payload: &[u8],
        sink: &mut impl Sink,
    ) -> Verdict {
        let peer = &mut hub.peers[slot];
        match header.kind {
            // What has left the socket has nowhere to wait, so a `Break` changes nothing.
            ..Header::RESERVED => {
                peer.delivered = peer.delivered.wrapping_add(1);
                let _ = sink.frame(peer.name, header, payload);
            }
            BodyHeader::CHUNK => {
                self.fetches.on_chunk(slot, header, [payload].into_iter(), sink)?
            }
            BodyHeader::PULL => self.pulls.add(slot, header, payload)?,
            BodyHeader::HELLO => {}
            BodyHeader::LEAVING => {
                peer.state = State::Leaving;
                peer.stream.prober.limit_patience(LEAVING_PATIENCE);
                peer.stream.receiver.ack_at = 0;
                hub.schedule(slot);
            }
            _ => return Err("a record of no known kind"),
        }
        Ok(())
    }
}
