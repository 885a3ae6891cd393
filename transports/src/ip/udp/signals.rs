//! What [`Ip`](crate::ip::Ip) needs of this transport to find the way to a peer: lone datagrams
//! outside any stream, word of those that fail, and a say in where a stream goes.

use std::net::SocketAddr;

use zerocopy::IntoBytes;

use super::Udp;
use super::hub::Hub;
use super::path::Path;
use super::peer::{Slot, State};
use super::wire::{BodyHeader, DatagramHeader};
use crate::ip::address::Destination;
use crate::reliable::Nanos;
use crate::{Fault, Header, LinkId, PeerId};

/// The kernel fails one call for each report of an earlier datagram.
const ATTEMPTS: usize = 3;

pub enum Sign {
    /// A signal from the endpoint with this identity.
    Signal { from: u64, body: Vec<u8> },
    /// The signal with this label did not arrive, for this error.
    Failed { to: u64, label: u32, code: i32 },
    /// The stream to a peer that has not been settled was refused.
    Refused(PeerId),
}

impl Hub {
    pub fn note(&mut self, sign: impl FnOnce() -> Sign) {
        if let Some(signs) = &mut self.signs {
            signs.push(sign());
        }
    }

    /// Whether a refusal may only mean that the way to a peer is wrong.
    pub fn is_on_trial(&self, slot: Slot) -> bool {
        self.signs.is_some()
            && !self.peers[slot].is_settled
            && self.peers[slot].state != State::Leaving
    }
}

impl Udp {
    /// From now on it gathers signs, and no refusal loses a peer until that is settled.
    pub(in crate::ip) fn hold_trials(&mut self) {
        self.hub.signs = Some(Vec::new());
    }

    #[inline]
    pub(in crate::ip) fn take_sign(&mut self) -> Option<Sign> {
        self.hub.signs.as_mut()?.pop()
    }

    /// The time as of the last poll.
    #[inline]
    pub(in crate::ip) fn last_time(&self) -> Nanos {
        self.hub.now
    }

    pub(in crate::ip) fn time(&self) -> Nanos {
        self.hub.send_queue.socket.now()
    }

    /// Sends a datagram that nothing acknowledges or repeats. The `label` comes back if it fails.
    pub(in crate::ip) fn signal(&mut self, id: u64, to: SocketAddr, label: u32, body: &[u8]) {
        let queue = &mut self.hub.send_queue;
        let mut head = queue.head(id, DatagramHeader::SIGNAL);
        (head.len, head.offset) = ((body.len() as u16).into(), label.into());
        let bytes = [head.as_bytes(), body].concat();
        let mut code = None;
        for _ in 0..ATTEMPTS {
            let Err(error) = queue.socket.send_one(to, &bytes) else { return };
            (queue.has_reports, code) = (true, error.raw_os_error());
        }
        // A refusal never comes from the call itself, so that one was of an earlier datagram.
        if let Some(code) = code.filter(|&code| code != libc::ECONNREFUSED) {
            self.hub.note(|| Sign::Failed { to: id, label, code });
        }
    }

    pub(in crate::ip) fn peer_with(&self, id: u64) -> Option<(PeerId, LinkId)> {
        self.hub.peers.find(id).map(|slot| (self.hub.peers[slot].name, LinkId(slot.0)))
    }

    pub(in crate::ip) fn has_heard(&self, link: LinkId) -> bool {
        self.hub.peers[Slot(link.0)].state != State::Called
    }

    /// Whether the peer has acknowledged anything, so that datagrams get through both ways.
    #[inline]
    pub(in crate::ip) fn has_round_trip(&self, link: LinkId) -> bool {
        self.hub.peers[Slot(link.0)].stream.has_delivered()
    }

    pub(in crate::ip) fn destination(&self, link: LinkId) -> SocketAddr {
        self.hub.peers[Slot(link.0)].path.to
    }

    /// The error of the stream's latest datagram that failed, unless the peer has been heard since.
    pub(in crate::ip) fn last_error(&self, link: LinkId) -> Option<i32> {
        self.hub.peers[Slot(link.0)].path.last_error()?.raw_os_error()
    }

    pub(in crate::ip) fn redirect(&mut self, link: LinkId, destination: Destination) {
        let path = &mut self.hub.peers[Slot(link.0)].path;
        if path.to != destination.to {
            *path = Path::new(destination, &*self.hub.send_queue.socket);
        }
    }

    /// Has the next poll send the peer something to acknowledge.
    pub(in crate::ip) fn prod(&mut self, link: LinkId) {
        let (hub, slot) = (&mut self.hub, Slot(link.0));
        if !hub.peers.is_live(slot) {
            return;
        }
        if hub.peers[slot].stream.is_flushed() {
            let word = self.address.len() as u32;
            hub.tell(slot, Header { kind: BodyHeader::HELLO, word, bits: 0 }, &self.greeting);
        } else {
            hub.peers[slot].stream.prober.due = hub.now;
            hub.schedule(slot);
        }
    }

    /// Ends a peer's trial: from here on a refusal means that it is gone.
    pub(in crate::ip) fn settle(&mut self, link: LinkId) {
        self.hub.peers[Slot(link.0)].is_settled = true;
    }

    /// Takes the refusals that a peer has had for its end.
    pub(in crate::ip) fn believe_refusal(&mut self, link: LinkId) {
        self.settle(link);
        self.hub.refused(Slot(link.0));
    }

    pub(in crate::ip) fn is_abandoned(&self, link: LinkId) -> bool {
        self.hub.peers[Slot(link.0)].is_abandoned
    }

    /// Ends a peer that another transport takes over, without a word to it now or later. Says how
    /// many of its frames have been delivered.
    pub(in crate::ip) fn abandon(&mut self, link: LinkId) -> u32 {
        self.hub.end(Slot(link.0), Fault::Removed);
        let peer = &mut self.hub.peers[Slot(link.0)];
        peer.is_abandoned = true;
        peer.delivered
    }
}
