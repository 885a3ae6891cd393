//! Joins the peers, the reliability layer and the send queue: all that a packet needs on its way
//! out, and what becomes of a peer that stops answering.

use std::time::Duration;

use zerocopy::FromZeros;

use super::exposures::Exposures;
use super::path::Path;
use super::peer::{CloseProgress, News, Peers, Slot, State};
use super::send_queue::SendQueue;
use super::wire::{BodyHeader, DatagramHeader};
use crate::ip::address::Destination;
use crate::reliable::silence::{self, CLOSING_PATIENCE, ENDLESS};
use crate::reliable::{Arrival, Nanos, Output, PacketHeader, Reliable, Transmit};
use crate::{Fault, Header, Lane, PeerId, Silence};

/// The most calls into the kernel for what the reliability layer has due, in one poll.
const FLUSHES: usize = 4;
/// What the socket refuses for this long is dropped, so that peers behind a stuck link time out.
const LONGEST_STALL: Nanos = 1_000_000_000;

pub struct Hub {
    pub peers: Peers,
    pub reliable: Reliable,
    pub send_queue: SendQueue,
    pub exposures: Exposures,
    /// As of the last `tick`.
    pub now: Nanos,
    pub patience: Nanos,
    stalled_since: Option<Nanos>,
    credits: u32,
}

impl Hub {
    pub fn new(send_queue: SendQueue, credits: u32, patience: Duration) -> Self {
        let (peers, reliable, exposures) = Default::default();
        let patience = silence::patience(patience);
        Self {
            peers,
            reliable,
            send_queue,
            exposures,
            now: 0,
            patience,
            stalled_since: None,
            credits,
        }
    }

    #[inline]
    pub fn tick(&mut self) {
        self.now = self.send_queue.socket.now();
    }

    pub fn add_peer(&mut self, name: PeerId, id: u64, destination: Destination) -> Slot {
        self.reliable.open(self.patience, self.now);
        self.peers.add(name, id, Path::new(destination, &*self.send_queue.socket))
    }

    /// Whether `launch` may be called.
    #[inline]
    pub fn has_room(&self, slot: Slot, lane: Lane) -> bool {
        self.peers.is_live(slot)
            && self.send_queue.is_empty()
            && self.reliable.has_room(slot.channel(), lane == Lane::Control)
            && (lane == Lane::Control
                || self.reliable.in_flight(slot.channel()) < self.credits
                    && self.peers[slot].path.has_room())
    }

    /// Sends a packet at once, whose payload `fill` writes into `room` bytes.
    #[inline]
    pub fn launch(
        &mut self,
        slot: Slot,
        room: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) {
        let takes_last_credit = self.reliable.in_flight(slot.channel()) + 1 >= self.credits;
        let write = |body: &mut [u8]| {
            let (header, used) = fill(&mut body[BodyHeader::LEN..]);
            body[..BodyHeader::LEN].copy_from_slice(&BodyHeader::encode(header));
            BodyHeader::LEN + used
        };
        let now = || self.send_queue.socket.now();
        let Transmit { mut header, body, .. } =
            self.reliable.send(slot.channel(), BodyHeader::LEN + room, write, now);
        let (peer, body) = (&mut self.peers[slot], self.exposures.expand(slot, body));
        if peer.path.sent(body[0].len() + body[1].len()) || takes_last_credit {
            header.ask_for_ack();
        }
        self.send_queue.push((slot, peer), DatagramHeader::PACKET, header, body);
        self.send_queue.flush();
    }

    /// Adds one of the transport's own records to the stream, whatever the room. `drive` sends it.
    pub fn tell(&mut self, slot: Slot, header: Header, payload: &[u8]) {
        self.reliable.enqueue(slot.channel(), &[&BodyHeader::encode(header), payload]);
    }

    /// Takes a whole packet. Its body is looked at only if it has come early.
    #[inline]
    pub fn receive(&mut self, slot: Slot, head: &DatagramHeader, body: &[u8]) -> Arrival {
        let before = self.reliable.in_flight(slot.channel());
        let arrival = self.reliable.receive(slot.channel(), &head.packet, body, self.now);
        if arrival != Arrival::Malformed {
            let peer = &mut self.peers[slot];
            peer.path.heard(head.room, before, self.reliable.in_flight(slot.channel()));
            peer.was_heard = true;
            if peer.state == State::Called {
                peer.state = State::Open;
            }
        }
        arrival
    }

    /// Sends acknowledgements, resends and probes that are due, and says whether there were any.
    #[inline]
    pub fn drive(&mut self) -> bool {
        let is_due = self.reliable.deadline() <= self.now
            || !(self.send_queue.is_empty() && self.send_queue.failures.is_empty());
        is_due && self.drive_due()
    }

    fn drive_due(&mut self) -> bool {
        let was_stalled = !self.send_queue.is_empty();
        let mut worked = false;
        for _ in 0..FLUSHES {
            if !self.send_queue.flush() {
                if self.now - *self.stalled_since.get_or_insert(self.now) < LONGEST_STALL {
                    return worked;
                }
                self.send_queue.discard();
            }
            (self.stalled_since, worked) = (None, worked | was_stalled);
            while !self.send_queue.is_full() && self.queue_next() {
                worked = true;
            }
            if self.send_queue.is_empty() {
                break;
            }
        }
        self.send_queue.flush();
        while let Some((slot, code)) = self.send_queue.failures.pop() {
            self.failed(slot, code);
        }
        worked
    }

    fn queue_next(&mut self) -> bool {
        match self.reliable.poll(self.now) {
            None => return false,
            Some(Output::Silent(channel)) => self.give_up(Slot(channel.0)),
            Some(Output::Overdue(channel, waited)) => self.warn(Slot(channel.0), waited),
            Some(Output::Transmit(Transmit { to, header, body })) => {
                let (slot, peer) = (Slot(to.0), &mut self.peers[Slot(to.0)]);
                let body = self.exposures.expand(slot, body);
                // The transport's own records also come this way, and are short.
                if body[0].len() + body[1].len() > 2 * crate::MAX_ADDRESS {
                    peer.path.resent();
                }
                self.send_queue.push((slot, peer), DatagramHeader::PACKET, header, body);
            }
        }
        true
    }

    /// The kernel or the network could not deliver a datagram.
    pub fn failed(&mut self, slot: Slot, code: i32) {
        self.peers[slot].path.failed(code, &*self.send_queue.socket);
    }

    /// Keeps a close from waiting for ever.
    pub fn limit_patience(&mut self) {
        if self.patience == ENDLESS {
            self.patience = CLOSING_PATIENCE;
            for slot in self.peers.slots() {
                self.reliable.limit_patience(slot.channel(), CLOSING_PATIENCE);
            }
        }
    }

    #[cold]
    fn warn(&mut self, slot: Slot, waited: Duration) {
        let is_owed = self.peers[slot].close_progress == CloseProgress::Owed
            && !self.reliable.is_flushed(slot.channel());
        let silence = Silence { description: self.describe_silence(slot, waited), is_owed };
        self.peers.unreported.push((slot, News::Silent(silence)));
    }

    #[cold]
    fn give_up(&mut self, slot: Slot) {
        let why = self.describe_silence(slot, Duration::from_nanos(self.patience));
        let why = format!("{why}, or raise TAGWIRE_PEER_TIMEOUT");
        let fault = match (self.peers[slot].state, self.peers[slot].path.last_error()) {
            (State::Leaving, _) => Fault::Closed,
            (State::Called, None) => Fault::Unanswered(why),
            _ => Fault::Other(why),
        };
        self.end(slot, fault);
    }

    fn describe_silence(&self, slot: Slot, waited: Duration) -> String {
        let (peer, to) = (&self.peers[slot], self.peers[slot].path.to);
        match (peer.state, peer.path.last_error()) {
            (_, Some(error)) => format!(
                "it has not answered at {to} for {waited:?}, and sending there fails: {error}; \
                 check the link, the routes and TAGWIRE_DEVICES"
            ),
            (State::Called, None) => format!(
                "it has not answered at {to} in {waited:?} since the first contact; check that no \
                 firewall drops UDP and that TAGWIRE_DEVICES names a network that both hosts are on"
            ),
            (_, None) => format!(
                "it has not answered at {to} for {waited:?}; check whether its process is stopped, \
                 and its host and the link"
            ),
        }
    }

    /// The peer's host says that nothing listens on its port.
    pub fn refused(&mut self, slot: Slot) {
        let fault = match self.peers[slot].state {
            State::Called => Fault::Unanswered(format!(
                "{}, or else a firewall rejects UDP to {}",
                Fault::Gone,
                self.peers[slot].path.to
            )),
            State::Leaving => Fault::Closed,
            _ => Fault::Died,
        };
        self.end(slot, fault);
    }

    /// Stops all traffic with a peer, unless that has been done. A poll reports the loss.
    pub fn end(&mut self, slot: Slot, fault: Fault) {
        if std::mem::replace(&mut self.peers[slot].state, State::Lost) != State::Lost {
            self.reliable.close(slot.channel());
            self.exposures.forget(slot);
            self.peers.unreported.push((slot, News::Lost(fault)));
        }
    }

    /// Queues a last word, which nothing acknowledges or repeats.
    pub fn say(&mut self, slot: Slot, kind: u8) {
        self.send_queue.push((slot, &self.peers[slot]), kind, PacketHeader::new_zeroed(), [&[]; 2]);
    }
}
