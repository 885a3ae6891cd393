//! Finds out whom a received packet is from, and passes on what is in it.
//!
//! Nothing in a packet is trusted before its tag or check has matched, and a packet that fails is
//! counted and dropped.

use zerocopy::FromBytes;

use super::address::Address;
use super::hub::Hub;
use super::peer::{Change, Slot, State};
use super::short::{Head, Position};
use super::slow_path::SlowPath;
use super::wire::{CLASS_BYTES, Datagram, Envelope, LARGE, Prefix, Record};
use super::{QpType, connected};
use crate::rdma::device::{GRH_LEN, QpNum};
use crate::reliable::{Arrival, PacketHeader, Seq};
use crate::{Fault, Header, MAX_ADDRESS, Sink};

#[derive(Default)]
pub struct Arrivals {
    /// Packets that belong to no peer.
    pub foreign: u64,
    pub malformed: u64,
    /// Takes each body that the reliability layer had held back.
    released: Vec<u8>,
    /// The identity and the slot of the latest datagram's sender.
    pub latest: Option<(u64, Slot)>,
}

impl Arrivals {
    /// Takes a message that came by RC or XRC, on the queue pair of this number.
    #[inline(never)]
    pub fn connected(
        &mut self,
        hub: &mut Hub,
        slow_path: &mut SlowPath,
        (qp_type, qp): (QpType, QpNum),
        bytes: &[u8],
        sink: &mut impl Sink,
    ) {
        let long = Prefix::ref_from_prefix(bytes).ok().filter(|(it, _)| it.form == Prefix::FORM);
        let Some((prefix, frame)) = long else {
            return self.short(hub, slow_path, qp, bytes, sink);
        };
        let slot = Slot(prefix.slot.get());
        let check = hub.peers.get(slot).map(|peer| connected::check(hub.local.id, peer.address.id));
        if check != Some(prefix.check.get()) {
            self.foreign += 1;
            return;
        }
        let peer = &mut hub.peers[slot];
        peer.heard = true;
        peer.order.credit(Seq(prefix.drained.get()));
        if !frame.is_empty() && peer.state != State::Deaf {
            hub.receive(slot, qp_type, frame, sink);
            slow_path.connections.count_connected(&mut hub.peers[slot], slot, 1);
        }
    }

    /// A short frame that is not [in order](super::in_order).
    #[inline(never)]
    fn short(
        &mut self,
        hub: &mut Hub,
        slow_path: &mut SlowPath,
        qp: QpNum,
        bytes: &[u8],
        sink: &mut impl Sink,
    ) {
        let Some((head, payload)) = Head::read(bytes).filter(|_| bytes[0] != Prefix::FORM) else {
            self.malformed += 1;
            return;
        };
        let Some(source) = hub.outbox.sources.find(qp).filter(|it| head.has(it.check)) else {
            self.foreign += 1;
            return;
        };
        source.position = source.position.moved(head.steps());
        let (slot, Position { seq, drained }) = (source.slot, source.position);
        let peer = &mut hub.peers[slot];
        peer.heard = true;
        peer.order.credit(drained);
        if let Some(head) = head.expand(seq).filter(|_| peer.state != State::Deaf) {
            hub.receive_parsed(slot, QpType::Rc, (&head, payload), sink);
            slow_path.connections.count_connected(&mut hub.peers[slot], slot, 1);
        }
    }

    #[inline(never)]
    pub fn datagram(
        &mut self,
        hub: &mut Hub,
        slow_path: &mut SlowPath,
        bytes: &[u8],
        sink: &mut impl Sink,
    ) {
        let Some(Ok((envelope, rest))) = bytes.get(GRH_LEN..).map(Envelope::ref_from_prefix) else {
            self.malformed += 1;
            return;
        };
        if envelope.tag != hub.ud.tag(hub.local.id) {
            self.foreign += 1;
            return;
        }
        let Some(datagram) = Datagram::parse(envelope.kind, rest) else {
            self.malformed += 1;
            return;
        };
        let from = envelope.from.get();
        let slot = match self.latest {
            Some((id, slot)) if id == from => slot,
            _ => {
                let known = hub.peers.find(from);
                let Some(slot) = known.or_else(|| welcome(hub, slow_path, from, datagram, sink))
                else {
                    self.foreign += 1;
                    return;
                };
                self.latest = Some((from, slot));
                slot
            }
        };
        match (datagram, hub.peers[slot].state) {
            (Datagram::Stream(header, body), State::Live | State::Leaving) => {
                self.packet(
                    hub,
                    slow_path,
                    (slot, Seq(envelope.drained.get())),
                    header,
                    body,
                    sink,
                );
            }
            (Datagram::Stream(..), State::Ending | State::Deaf) => {
                let to = (slot, &hub.peers[slot]);
                hub.ud.goodbye(&mut hub.nic, &mut hub.outbox, to, Envelope::GAVE_UP);
            }
            (Datagram::Goodbye { gave_up, next_frame }, State::Live) => {
                hub.peers[slot].state = State::Leaving;
                hub.peers.reset_route(slot);
                let why = "it has given up on this endpoint; look for the error there";
                let fault = if gave_up { Fault::Other(why.into()) } else { Fault::Closed };
                hub.peers.changes.push_back((slot, Change::Leaving(fault, next_frame)));
            }
            (Datagram::Goodbye { .. }, _) => {}
        }
    }

    #[inline(always)]
    fn packet(
        &mut self,
        hub: &mut Hub,
        slow_path: &mut SlowPath,
        (slot, drained): (Slot, Seq),
        header: &PacketHeader,
        body: &[u8],
        sink: &mut impl Sink,
    ) {
        let arrival = hub.ud.reliable.receive(slot.channel(), header, body, hub.now);
        let peer = &mut hub.peers[slot];
        if arrival == Arrival::Malformed {
            peer.peer_counts.rare_counts().malformed += 1;
            return;
        }
        peer.heard = true;
        peer.order.credit(drained);
        if arrival == Arrival::Next {
            deliver(hub, slow_path, slot, body, sink);
            while hub.ud.reliable.release(slot.channel(), &mut self.released) {
                deliver_released(hub, slow_path, slot, &self.released, sink);
            }
        }
    }
}

#[cold]
#[inline(never)]
fn deliver_released(
    hub: &mut Hub,
    slow_path: &mut SlowPath,
    slot: Slot,
    body: &[u8],
    sink: &mut impl Sink,
) {
    deliver(hub, slow_path, slot, body, sink);
}

#[inline(always)]
fn deliver(hub: &mut Hub, slow_path: &mut SlowPath, slot: Slot, body: &[u8], sink: &mut impl Sink) {
    match body.first() {
        _ if hub.peers[slot].state == State::Deaf => {}
        Some(..Header::RESERVED | &Header::RAILS) => {
            hub.receive(slot, QpType::Ud, body, sink);
            if hub.peers[slot].qp_type != Some(QpType::Ud) {
                slow_path.connections.cache.count_received(slot.0, 1);
            }
        }
        _ => deliver_record(hub, slow_path, slot, body, sink),
    }
}

#[inline(never)]
fn deliver_record(
    hub: &mut Hub,
    slow_path: &mut SlowPath,
    slot: Slot,
    body: &[u8],
    sink: &mut impl Sink,
) {
    match Record::parse(body) {
        Some((Record::Salvaged { left }, part)) => {
            match hub.early.assemble(slot, part, left == 0) {
                Some(frame) if frame.len() > CLASS_BYTES[LARGE] => {
                    hub.peers.reject(slot, "a frame that is too long")
                }
                Some(frame) => {
                    let best = hub.peers[slot].address.qp_types.iter().next();
                    hub.receive(slot, best.unwrap_or(QpType::Rc), &frame, sink);
                }
                None => {}
            }
        }
        Some((Record::Aside { word, bits }, _)) => {
            let header = Header { kind: Header::RAILS, word, bits };
            _ = sink.frame(hub.peers[slot].name, header, &[]);
        }
        Some((record, tail)) => slow_path.on_record(hub, slot, record, tail),
        None => hub.peers.reject(slot, "an unknown or truncated record"),
    }
}

/// Adds the sender of a `Hello`, if it is reachable and the sink will have it.
#[cold]
fn welcome(
    hub: &mut Hub,
    slow_path: &mut SlowPath,
    from: u64,
    datagram: Datagram,
    sink: &mut impl Sink,
) -> Option<Slot> {
    let Datagram::Stream(header, body) = datagram else { return None };
    let (Record::Hello {}, addresses) = Record::parse(body)? else { return None };
    let (address, introduction) = addresses.split_at_checked(Address::LEN)?;
    let met = hub.local.meet(address).ok()?;
    if !header.opens_stream() || met.1.id != from || introduction.len() > 2 * MAX_ADDRESS {
        return None;
    }
    let slot = hub.add_peer(sink.introduce(introduction)?, met);
    slow_path.connections.cache.add_peer(slot.0);
    Some(slot)
}
