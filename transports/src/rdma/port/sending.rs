//! The ways in which a port sends a payload that is at hand.
//!
//! Each kind of frame has a quick way, which does nothing unless all is plain, and then falls back
//! on the general one. Headers are passed in parts, so that they stay in registers.

use zerocopy::IntoBytes;

use super::connected::{self, MAX_FRAME};
use super::peer::Slot;
use super::wire::{CLASS_BYTES, CONNECTED_HEAD, FrameHead, LARGE};
use super::{Port, QpType, short, ud};
use crate::bytes::{self, SHORT};
use crate::{Header, Label, Lane, LinkId, Transport};

impl Port {
    /// Sends any payload that fits a frame.
    #[inline(always)]
    pub(crate) fn send_payload(
        &mut self,
        link: LinkId,
        label: Label,
        bits: u64,
        payload: &[u8],
    ) -> bool {
        let Some(peer) = self.hub.peers.get(Slot(link.0)) else { return false };
        match (peer.is_on_ud(), payload.len() <= SHORT) {
            (false, true) => self.send_short(link, label, bits, payload),
            (false, false) => self.send_large(link, label, bits, payload),
            (true, true) => self.send_short_datagram(link, label, bits, payload),
            (true, false) => self.send_datagram(link, label, bits, payload),
        }
    }

    #[inline(never)]
    fn send_short(&mut self, link: LinkId, label: Label, bits: u64, payload: &[u8]) -> bool {
        self.send_short_quickly(link, label.with(bits), payload, || ())
            || self.send_any_short(link, label, bits, payload)
    }

    /// Sends a short frame on RC that needs no signal, leap or request for credit, having first
    /// called `keep`. With any other it does nothing.
    #[inline(always)]
    pub(crate) fn send_short_quickly(
        &mut self,
        link: LinkId,
        header: Header,
        payload: &[u8],
        keep: impl FnOnce(),
    ) -> bool {
        let hub = &mut self.hub;
        if let Some(peer) = hub.peers.get_mut(Slot(link.0))
            && short::fits(header, payload.len())
            && !peer.order.wants_credit(hub.config.credits)
            && let Some(claim) = hub.outbox.claim_quickly(peer.short_queue, peer.order.position())
        {
            peer.order.next_sent.advance();
            peer.peer_counts.frames_sent += 1;
            // Few such frames follow each other, and the next of another kind has them counted.
            peer.uncounted += 1;
            hub.has_news = true;
            keep();
            let posted = claim.send(&mut hub.nic, header, payload);
            hub.outbox.check(&hub.nic, peer.short_queue, posted);
            return true;
        }
        false
    }

    #[inline(never)]
    fn send_any_short(&mut self, link: LinkId, label: Label, bits: u64, payload: &[u8]) -> bool {
        let (hub, slot, header) = (&mut self.hub, Slot(link.0), label.with(bits));
        let (peer, credits) = (&mut hub.peers[slot], hub.config.credits);
        let frame = (header, peer.order.wants_credit(credits), payload);
        if !short::fits(header, payload.len())
            || !peer.order.has_credit(credits, Lane::Data)
            || !hub.outbox.send_short(&mut hub.nic, peer.short_queue, peer.order.position(), frame)
        {
            return self.send_any(link, label, bits, payload);
        }
        peer.order.next_sent.advance();
        peer.peer_counts.frames_sent += 1;
        hub.has_news = true;
        self.slow_path.connections.count_connected(&mut hub.peers[slot], slot, 1);
        true
    }

    /// A frame of the largest class on RC, that asks for no credit.
    #[inline(never)]
    fn send_large(&mut self, link: LinkId, label: Label, bits: u64, payload: &[u8]) -> bool {
        let (hub, slot, len) = (&mut self.hub, Slot(link.0), CONNECTED_HEAD + payload.len());
        if (CLASS_BYTES[LARGE - 1] + 1..=CLASS_BYTES[LARGE]).contains(&len)
            && let Some((peer, route)) = hub.peers.on_rc(slot)
            && !peer.order.wants_credit(hub.config.credits)
            && let Some(mut claim) = hub.outbox.claim_large(route.queues[1], slot, len)
        {
            let (head, rest) = claim.room().split_at_mut(CONNECTED_HEAD);
            let frame = FrameHead::new(label.with(bits), peer.order.next_sent.advance(), false);
            head.copy_from_slice(connected::head(hub.local.id, peer, route, frame).as_bytes());
            peer.peer_counts.frames_sent += 1;
            bytes::copy(rest, payload);
            let (id, posted) = (route.queues[1], claim.send(&mut hub.nic));
            hub.outbox.check(&hub.nic, id, posted);
            hub.has_news = true;
            self.slow_path.connections.count_connected(peer, slot, 1);
            return true;
        }
        self.send_any(link, label, bits, payload)
    }

    /// Such a payload fits a frame at any MTU.
    #[inline(never)]
    fn send_short_datagram(
        &mut self,
        link: LinkId,
        label: Label,
        bits: u64,
        payload: &[u8],
    ) -> bool {
        payload.len() <= SHORT && self.copy_to_datagram(link, label.with(bits), payload)
            || self.send_any(link, label, bits, payload)
    }

    #[inline(never)]
    fn send_datagram(&mut self, link: LinkId, label: Label, bits: u64, payload: &[u8]) -> bool {
        payload.len() <= ud::max_frame(self.hub.peers[Slot(link.0)].address.mtu)
            && self.send_fitting_datagram(link, label, bits, payload)
    }

    #[inline(never)]
    fn send_fitting_datagram(
        &mut self,
        link: LinkId,
        label: Label,
        bits: u64,
        payload: &[u8],
    ) -> bool {
        self.copy_to_datagram(link, label.with(bits), payload)
            || self.send_any(link, label, bits, payload)
    }

    #[inline(always)]
    fn copy_to_datagram(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        self.send_steadily(
            Slot(link.0),
            payload.len(),
            #[inline(always)]
            |room| {
                bytes::copy(room, payload);
                header
            },
        )
    }

    /// A frame of `len` bytes to a peer on UD, if it asks for no credit and the channel is steady.
    #[inline(always)]
    pub(super) fn send_steadily(
        &mut self,
        slot: Slot,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Header,
    ) -> bool {
        let hub = &mut self.hub;
        let Some(peer) = hub.peers.get_mut(slot) else { return false };
        let may_move = peer.qp_type != Some(QpType::Ud);
        if peer.order.wants_credit(hub.config.credits)
            || !hub.ud.send_steadily(&mut hub.nic, &mut hub.outbox, (slot, peer), len, fill)
        {
            return false;
        }
        hub.has_news = true;
        if may_move {
            self.count_towards_connection(slot);
        }
        true
    }

    #[inline(never)]
    fn count_towards_connection(&mut self, slot: Slot) {
        self.slow_path.connections.count_sent(&mut self.hub, slot, 1);
        if !self.hub.peers.changes.is_empty() {
            self.hub.pace.hasten();
        }
    }

    #[inline(never)]
    fn send_any(&mut self, link: LinkId, label: Label, bits: u64, payload: &[u8]) -> bool {
        let peer = &self.hub.peers[Slot(link.0)];
        let most = if peer.is_on_ud() { ud::max_frame(peer.address.mtu) } else { MAX_FRAME };
        payload.len() <= most
            && self.send_with(
                link,
                Lane::Data,
                payload.len(),
                #[inline(always)]
                |room| {
                    bytes::copy(room, payload);
                    (label.with(bits), payload.len())
                },
            )
    }

    /// See [`Transport::send_pieces`].
    #[inline(always)]
    pub(super) fn send_datagrams(
        &mut self,
        link: LinkId,
        len: usize,
        mut fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool {
        let Some(most) = self.room_for_pieces(link, len) else { return false };
        let (is_burst, mut left) = (len > 2 * most, len);
        if is_burst {
            self.begin_burst(link);
        }
        while left > 0 {
            let len = most.min(left);
            left -= len;
            if is_burst
                || !self.send_steadily(
                    Slot(link.0),
                    len,
                    #[inline(always)]
                    |room| fill(room),
                )
            {
                self.send_piece(link, len, &mut fill);
            }
        }
        if is_burst {
            self.end_burst(link);
        }
        true
    }

    #[inline(never)]
    fn send_piece(&mut self, link: LinkId, len: usize, fill: &mut dyn FnMut(&mut [u8]) -> Header) {
        self.send_with(link, Lane::Data, len, |room| (fill(room), room.len()));
    }

    /// The size of a frame, if the peer is on UD and has room now for `len` bytes of full ones.
    #[inline(always)]
    fn room_for_pieces(&self, link: LinkId, len: usize) -> Option<usize> {
        let (hub, slot) = (&self.hub, Slot(link.0));
        let peer = Some(&hub.peers[slot]).filter(|peer| peer.is_on_ud())?;
        let most = ud::max_frame(peer.address.mtu);
        let frames = (u32::try_from(len).ok()?.div_ceil(most as u32)) as usize;
        let has_room = peer.order.has_credit_for(hub.config.credits, frames)
            && hub.ud.has_room_for(&hub.outbox, slot, frames);
        has_room.then_some(most)
    }
}
