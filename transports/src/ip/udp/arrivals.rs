//! What becomes of a datagram: it is dropped and counted, or it is a piece of a packet, whose body
//! is delivered in sequence.

use super::assembly::Assembly;
use super::fetching::{Fetches, Pulls};
use super::hub::Hub;
use super::peer::{Slot, State};
use super::wire::{self, BodyHeader, Datagram, DatagramHeader, Reject};
use crate::ip::address::Address;
use crate::reliable::Arrival;
use crate::reliable::close::LEAVING_PATIENCE;
use crate::{Fault, Header, Sink};

/// The transfers under way, which bodies begin and advance.
#[derive(Default)]
pub struct Transfers {
    pub fetches: Fetches,
    pub pulls: Pulls,
}

pub struct Arrivals {
    pub local: Address,
    pub assembly: Assembly,
    pub transfers: Transfers,
    /// Datagrams without the key, or from an endpoint that has not been introduced.
    pub foreign: u64,
    pub malformed: u64,
    /// A body that had come early.
    released: Vec<u8>,
}

impl Arrivals {
    pub fn new(local: Address) -> Self {
        let (assembly, transfers, released) = Default::default();
        Self { local, assembly, transfers, foreign: 0, malformed: 0, released }
    }

    /// Takes the datagrams that the kernel gave as one message.
    #[inline]
    pub fn message(&mut self, hub: &mut Hub, message: &[u8], sink: &mut impl Sink) {
        let mut datagrams = wire::split(message);
        while let Some(bytes) = datagrams.next() {
            let taken = Datagram::parse(bytes, self.local.id)
                .and_then(|datagram| self.datagram(hub, datagram, &mut datagrams, sink));
            match taken {
                Ok(()) => {}
                // Where one that makes no sense ends is unknown, so the rest goes with it.
                Err(Reject::Foreign) => return self.foreign += 1,
                Err(Reject::Malformed) => return self.malformed += 1,
            }
        }
    }

    /// May take the other pieces of its packet from `rest`.
    #[inline]
    fn datagram<'a>(
        &mut self,
        hub: &mut Hub,
        datagram: Datagram<'a>,
        rest: &mut (impl Iterator<Item = &'a [u8]> + Clone),
        sink: &mut impl Sink,
    ) -> Result<(), Reject> {
        let head = datagram.head;
        let known = hub.peers.find(head.from.get());
        let slot = known.or_else(|| self.introduce(hub, datagram, sink)).ok_or(Reject::Foreign)?;
        if head.kind != DatagramHeader::PACKET || !hub.peers[slot].is_live() {
            on_last_word(hub, slot, head);
            return Ok(());
        }
        let arrival = if let Some((body_header, first)) =
            self.chunk_in_place(hub, slot, datagram, rest)
        {
            let arrival = hub.receive(slot, head, datagram.data);
            if arrival == Arrival::Next {
                let others =
                    rest.take(head.pieces() - 1).map(|bytes| &bytes[DatagramHeader::LEN..]);
                let parts = std::iter::once(first).chain(others);
                let result = self.transfers.fetches.on_chunk(slot, body_header, parts, sink);
                result.unwrap_or_else(|what| hub.end(slot, Fault::Corrupt(what)));
            }
            arrival
        } else {
            let whole = datagram.is_whole().then_some(datagram.data);
            let Some(body) = whole.or_else(|| self.assembly.add(slot, datagram, hub.now)) else {
                return Ok(());
            };
            let arrival = hub.receive(slot, head, body);
            if arrival == Arrival::Next {
                self.transfers.deliver(hub, slot, body, sink);
            }
            arrival
        };
        while arrival == Arrival::Next && hub.reliable.release(slot.channel(), &mut self.released) {
            self.transfers.deliver(hub, slot, &self.released, sink);
        }
        if arrival == Arrival::Malformed { Err(Reject::Malformed) } else { Ok(()) }
    }

    /// The body header and the first data of a chunk that need not be put together: it is next in
    /// sequence, and all its other pieces are next in `rest`.
    #[inline]
    fn chunk_in_place<'a>(
        &self,
        hub: &Hub,
        slot: Slot,
        Datagram { head, offset, data }: Datagram<'a>,
        rest: &(impl Iterator<Item = &'a [u8]> + Clone),
    ) -> Option<(Header, &'a [u8])> {
        let chunk =
            BodyHeader::split(data).filter(|it| offset == 0 && it.0.kind == BodyHeader::CHUNK)?;
        let cut = |it: &DatagramHeader| (it.from, it.kind, it.packet.seq(), it.piece, it.len);
        let mut rest = rest.clone().map(|bytes| Datagram::parse(bytes, self.local.id));
        let follows = |index| {
            matches!(rest.next(), Some(Ok(Datagram { head: it, .. }))
                if cut(it) == cut(head) && usize::from(it.index) == index)
        };
        (hub.reliable.is_next(slot.channel(), &head.packet) && (1..head.pieces()).all(follows))
            .then_some(chunk)
    }

    /// Adds the unknown peer whose first packet this is, if the sink will have it.
    #[cold]
    fn introduce(&self, hub: &mut Hub, datagram: Datagram, sink: &mut impl Sink) -> Option<Slot> {
        let Datagram { head, data, .. } = datagram;
        let opens = head.kind == DatagramHeader::PACKET
            && head.packet.opens_stream()
            && datagram.is_whole();
        let (body_header, payload) =
            BodyHeader::split(data).filter(|it| opens && it.0.kind == BodyHeader::HELLO)?;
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
        _ if head.index == 0 && !hub.send_queue.is_full() => hub.say(slot, DatagramHeader::DROPPED),
        _ => {}
    }
}

impl Transfers {
    #[inline]
    fn deliver(&mut self, hub: &mut Hub, slot: Slot, body: &[u8], sink: &mut impl Sink) {
        let result = match BodyHeader::split(body) {
            Some((header, payload)) if header.kind < Header::RESERVED => {
                // What has left the socket has nowhere to wait, so a `Break` changes nothing.
                let _ = sink.frame(hub.peers[slot].name, header, payload);
                Ok(())
            }
            Some((body_header, payload)) => match body_header.kind {
                BodyHeader::CHUNK => {
                    self.fetches.on_chunk(slot, body_header, [payload].into_iter(), sink)
                }
                BodyHeader::PULL => self.pulls.add(slot, body_header, payload),
                BodyHeader::HELLO => Ok(()),
                BodyHeader::LEAVING => {
                    hub.peers[slot].state = State::Leaving;
                    hub.reliable.limit_patience(slot.channel(), LEAVING_PATIENCE);
                    hub.reliable.hasten_ack(slot.channel());
                    Ok(())
                }
                _ => Err("a record of no known kind"),
            },
            None => Err("a record that is cut short"),
        };
        result.unwrap_or_else(|what| hub.end(slot, Fault::Corrupt(what)));
    }
}
