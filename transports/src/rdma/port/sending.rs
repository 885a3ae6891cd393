//! The ways in which a port sends a payload that is at hand, from the quickest to the most general.

use super::peer::Slot;
use super::{Port, connected, short, ud};
use crate::{Header, Lane, LinkId, Transport, bytes};

impl Port {
    /// The commonest send: a short frame on RC that needs no signal, leap or request for credit.
    /// With any other it returns false, having done nothing.
    #[inline(always)]
    pub(crate) fn send_quickly(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        let hub = &mut self.hub;
        let Some(peer) = hub.peers.get_mut(Slot(link.0)) else { return false };
        if !short::fits(header, payload.len()) || peer.order.wants_credit(hub.config.credits) {
            return false;
        }
        let position = peer.order.position();
        let Some(claim) = hub.outbox.claim_quickly(peer.short_queue, position) else {
            return false;
        };
        peer.order.next_sent.advance();
        peer.peer_counts.frames_sent += 1;
        // Few such frames follow each other, and the next of another kind has them counted.
        peer.uncounted += 1;
        hub.has_news = true;
        claim.send(&mut hub.nic, header, payload);
        true
    }

    /// Sends any payload that fits a frame.
    #[inline(always)]
    pub(crate) fn send_any(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        let (Header { kind, word, bits }, peer) = (header, &self.hub.peers[Slot(link.0)]);
        match peer.is_on_ud() {
            true if payload.len() <= bytes::SHORT => {
                self.send_short_datagram(link, kind, word, bits, payload)
            }
            false if short::fits(header, payload.len()) => self.send_short(link, header, payload),
            _ => self.send_long(link, kind, word, bits, payload),
        }
    }

    /// Such a payload fits a frame at any MTU.
    #[inline(never)]
    fn send_short_datagram(
        &mut self,
        link: LinkId,
        kind: u8,
        word: u32,
        bits: u64,
        payload: &[u8],
    ) -> bool {
        self.hub.peers[Slot(link.0)].is_on_ud()
            && payload.len() <= bytes::SHORT
            && self.send_copy(link, Header { kind, word, bits }, payload)
    }

    #[inline(never)]
    fn send_short(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        let (hub, slot) = (&mut self.hub, Slot(link.0));
        let (peer, credits) = (&mut hub.peers[slot], hub.config.credits);
        if !peer.order.has_credit(credits, Lane::Data) {
            return false;
        }
        let frame = (header, peer.order.wants_credit(credits), payload);
        if !hub.outbox.send_short(&mut hub.nic, peer.short_queue, peer.order.position(), frame) {
            return self.send_long(link, header.kind, header.word, header.bits, payload);
        }
        peer.order.next_sent.advance();
        peer.peer_counts.frames_sent += 1;
        hub.has_news = true;
        self.slow_path.connections.count_connected(hub, slot, 1);
        true
    }

    #[inline(never)]
    fn send_long(&mut self, link: LinkId, kind: u8, word: u32, bits: u64, payload: &[u8]) -> bool {
        let peer = &self.hub.peers[Slot(link.0)];
        let most =
            if peer.is_on_ud() { ud::max_frame(peer.address.mtu) } else { connected::MAX_FRAME };
        payload.len() <= most && self.send_copy(link, Header { kind, word, bits }, payload)
    }

    /// The size of a frame, if the peer is on UD and has room now for `len` bytes of full ones.
    #[inline(always)]
    pub(super) fn room_for_pieces(&self, link: LinkId, len: usize) -> Option<usize> {
        let (hub, slot) = (&self.hub, Slot(link.0));
        let peer = Some(&hub.peers[slot]).filter(|peer| peer.is_on_ud())?;
        let most = ud::max_frame(peer.address.mtu);
        let frames = (u32::try_from(len).ok()?.div_ceil(most as u32)) as usize;
        let has_room = peer.order.has_credit_for(hub.config.credits, frames)
            && hub.ud.has_room_for(&hub.outbox, slot, frames);
        has_room.then_some(most)
    }

    #[inline(always)]
    fn send_copy(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        self.send_with(
            link,
            Lane::Data,
            payload.len(),
            #[inline(always)]
            |room| {
                bytes::copy(room, payload);
                (header, payload.len())
            },
        )
    }
}
