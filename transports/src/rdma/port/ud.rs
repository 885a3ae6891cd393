//! UD: the reliability layer on one queue pair, for frames and for all set-up.
//!
//! The layer keeps its own copy of what may need resending, so a send buffer is free as soon as the
//! adapter has read it, and a peer that does not answer holds none.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::nic::Nic;
use super::outbox::{BATCH, DATAGRAMS, Outbox, QueueId};
use super::peer::{Change, Peer, Peers, Slot};
use super::wire::{self, DATAGRAM_HEAD, Envelope, FrameHead, QKEY};
use super::{Config, silence};
use crate::rdma::device::{Mtu, QpNum, Target};
use crate::reliable::{Nanos, Output, Reliable, Transmit};
use crate::{Header, Lane, bytes};

/// The payload of the largest frame on a path.
pub fn max_frame(mtu: Mtu) -> usize {
    mtu.bytes() - DATAGRAM_HEAD - size_of::<FrameHead>()
}

/// The way to one of a peer's UD queue pairs.
pub fn target(peer: &Peer, qp: QpNum) -> Option<Target> {
    Some(Target::Datagram { ah: peer.ah()?, qp, qkey: QKEY })
}

/// Puts datagrams in envelopes and posts them.
#[derive(Clone, Copy)]
struct DatagramSender {
    queue: QueueId,
    id: u64,
    /// The tag of an endpoint whose identity is zero.
    job_tag: u64,
}

impl DatagramSender {
    #[inline(always)]
    fn envelope(&self, peer: &Peer, kind: u8) -> Envelope {
        Envelope {
            tag: (self.job_tag ^ peer.address.id).into(),
            from: self.id.into(),
            drained: peer.order.expected.0.into(),
            kind,
        }
    }

    #[inline(always)]
    fn post(
        &self,
        nic: &mut Nic,
        outbox: &mut Outbox,
        to: (Slot, &Peer),
        kind: u8,
        parts: [&[u8]; 2],
    ) {
        let (slot, peer) = to;
        let Some(target) = target(peer, peer.address.qp) else { return };
        let envelope = self.envelope(peer, kind);
        let len = size_of::<Envelope>() + parts[0].len() + parts[1].len();
        outbox.send(
            nic,
            (self.queue, DATAGRAMS),
            (slot, target),
            len,
            #[inline(always)]
            |room| {
                let (head, rest) = room.split_at_mut(size_of::<Envelope>());
                let (first, second) = rest.split_at_mut(parts[0].len());
                head.copy_from_slice(envelope.as_bytes());
                first.copy_from_slice(parts[0]);
                bytes::copy(second, parts[1]);
                len
            },
        );
    }

    #[inline(always)]
    fn transmit(&self, nic: &mut Nic, outbox: &mut Outbox, peer: &Peer, packet: Transmit) {
        let parts = [packet.header.as_bytes(), packet.body];
        self.post(nic, outbox, (Slot(packet.to.0), peer), Envelope::STREAM, parts);
    }
}

pub struct Ud {
    pub reliable: Reliable,
    datagram_sender: DatagramSender,
}

impl Ud {
    pub fn new(queue: QueueId, config: &Config) -> Self {
        let datagram_sender =
            DatagramSender { queue, id: config.id, job_tag: wire::tag(config.job_key, 0) };
        Self { reliable: Reliable::default(), datagram_sender }
    }

    pub fn queue(&self) -> QueueId {
        self.datagram_sender.queue
    }

    /// What opens every datagram for the endpoint with this identity.
    #[inline]
    pub fn tag(&self, id: u64) -> u64 {
        self.datagram_sender.job_tag ^ id
    }

    /// Whether the queue has room for a frame. Data leaves a slot for acknowledgements and control.
    #[inline(always)]
    pub fn has_slot(&self, outbox: &Outbox, lane: Lane) -> bool {
        outbox.slots(self.queue()) > usize::from(lane == Lane::Data)
    }

    /// Whether `send` would take so many data frames in a row.
    #[inline(always)]
    pub fn has_room_for(&self, outbox: &Outbox, slot: Slot, frames: usize) -> bool {
        outbox.slots(self.queue()) > frames && self.reliable.room(slot.channel()) >= frames
    }

    /// Sends a frame of at most `want` bytes, if the window and the queue have room.
    #[inline(always)]
    pub fn send(
        &mut self,
        nic: &mut Nic,
        outbox: &mut Outbox,
        (slot, peer): (Slot, &mut Peer),
        (lane, credits, want): (Lane, u32, usize),
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let urgent = lane == Lane::Control;
        if !self.has_slot(outbox, lane) || !self.reliable.has_room(slot.channel(), urgent) {
            return false;
        }
        let room = size_of::<FrameHead>() + want.min(max_frame(peer.address.mtu));
        let packet = self.reliable.send(
            slot.channel(),
            room,
            #[inline(always)]
            |room| {
                let (head, payload) = room.split_at_mut(size_of::<FrameHead>());
                let (header, used) = fill(payload);
                head.copy_from_slice(peer.order.stamp(header, credits).as_bytes());
                head.len() + used
            },
            || nic.now(),
        );
        peer.peer_counts.count_ud_frame();
        peer.has_streamed = true;
        self.datagram_sender.transmit(nic, outbox, peer, packet);
        true
    }

    /// Sends a data frame of just `len` bytes that asks for no credit, if the channel is steady and
    /// has room. Otherwise it does nothing.
    #[inline(always)]
    pub fn send_steadily(
        &mut self,
        nic: &mut Nic,
        outbox: &mut Outbox,
        (slot, peer): (Slot, &mut Peer),
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Header,
    ) -> bool {
        let sender = &self.datagram_sender;
        let (Some(ah), Some(place)) = (peer.ah(), outbox.datagram_slot(sender.queue)) else {
            return false;
        };
        let len = size_of::<FrameHead>() + len;
        let Some((header, body)) = self.reliable.send_steadily(
            slot.channel(),
            len,
            #[inline(always)]
            |room| {
                let (head, payload) = room.split_at_mut(size_of::<FrameHead>());
                let frame = FrameHead::new(fill(payload), peer.order.next_sent.advance(), false);
                head.copy_from_slice(frame.as_bytes());
            },
        ) else {
            return false;
        };
        peer.peer_counts.count_ud_frame();
        peer.has_streamed = true;
        let posted = place.send(
            nic,
            (slot, Target::Datagram { ah, qp: peer.address.qp, qkey: QKEY }),
            DATAGRAM_HEAD + len,
            #[inline(always)]
            |room| {
                let (envelope, rest) = room.split_at_mut(size_of::<Envelope>());
                let (packet, rest) = rest.split_at_mut(size_of_val(&header));
                envelope.copy_from_slice(sender.envelope(peer, Envelope::STREAM).as_bytes());
                packet.copy_from_slice(header.as_bytes());
                bytes::copy(rest, &body[..len]);
            },
        );
        outbox.check(nic, sender.queue, posted);
        true
    }

    /// Sends what is due, within bounds, and says whether anything was. Peers that have used up
    /// the `timeout` are lost.
    #[inline]
    pub fn flush(
        &mut self,
        nic: &mut Nic,
        outbox: &mut Outbox,
        peers: &mut Peers,
        now: Nanos,
        timeout: Duration,
    ) -> bool {
        let mut done = 0;
        outbox.begin_chain();
        while self.reliable.deadline() <= now && done < 4 * BATCH && outbox.slots(self.queue()) > 0
        {
            match self.reliable.poll(now) {
                Some(Output::Transmit(packet)) => {
                    self.datagram_sender.transmit(nic, outbox, &peers[Slot(packet.to.0)], packet);
                }
                Some(Output::Silent(channel)) => silence::time_out(peers, Slot(channel.0), timeout),
                Some(Output::Overdue(channel, waited)) => {
                    peers.changes.push_back((Slot(channel.0), Change::Overdue(waited)));
                }
                None => break,
            }
            done += 1;
        }
        outbox.end_chain(nic);
        done > 0
    }

    /// Sends one unacknowledged goodbye of this kind, if the queue has room.
    pub fn goodbye(&self, nic: &mut Nic, outbox: &mut Outbox, to: (Slot, &Peer), kind: u8) -> bool {
        let has_room = outbox.slots(self.queue()) > 0;
        if has_room {
            self.datagram_sender.post(
                nic,
                outbox,
                to,
                kind,
                [&to.1.order.next_sent.0.to_le_bytes(), &[]],
            );
        }
        has_room
    }
}
