//! The data path that RC and XRC share, once `connections` has opened a route.

use zerocopy::IntoBytes;

use super::nic::Nic;
use super::outbox::{Lent, Outbox};
use super::peer::{Connected, Peer, Slot};
use super::wire::{CLASS_BYTES, CONNECTED_HEAD, FrameHead, LARGE, LongHead, Prefix};
use crate::Header;
use crate::rdma::device::{Remote, RemoteKey};

/// The payload of the largest frame.
pub const MAX_FRAME: usize = CLASS_BYTES[LARGE] - CONNECTED_HEAD;

/// The size class of a message of `len` bytes.
#[inline]
pub fn class(len: usize) -> usize {
    usize::from(len > CLASS_BYTES[0]) + usize::from(len > CLASS_BYTES[1])
}

/// What a prefix must carry between two endpoints, in either direction.
#[inline]
pub fn check(one: u64, other: u64) -> u16 {
    ((one ^ other).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

#[inline(always)]
fn prefix(our_id: u64, peer: &Peer, route: &Connected) -> Prefix {
    Prefix {
        form: Prefix::FORM,
        slot: route.our_slot.into(),
        check: check(our_id, peer.address.id).into(),
        drained: peer.order.expected.0.into(),
    }
}

/// What precedes the payload of a frame in the long form.
#[inline(always)]
pub fn head(our_id: u64, peer: &Peer, route: &Connected, frame: FrameHead) -> LongHead {
    LongHead { prefix: prefix(our_id, peer, route), frame }
}

/// An open route and what sending on it takes.
pub struct Sender<'a> {
    pub nic: &'a mut Nic,
    pub outbox: &'a mut Outbox,
    pub our_id: u64,
    pub slot: Slot,
    pub peer: &'a mut Peer,
    pub route: Connected,
}

impl Sender<'_> {
    #[inline(always)]
    fn prefix(&self) -> Prefix {
        prefix(self.our_id, self.peer, &self.route)
    }

    #[inline(always)]
    fn message(&mut self, room: usize, fill: impl FnOnce(&mut Peer, &mut [u8]) -> usize) -> bool {
        let class = class(room);
        let queue = self.route.queues[usize::from(class == LARGE)];
        let has_room = self.outbox.has_room(queue, class);
        if has_room {
            let to = (self.slot, self.route.target(class));
            self.outbox.send(
                self.nic,
                (queue, class),
                to,
                room,
                #[inline(always)]
                |room| fill(self.peer, room),
            );
        }
        has_room
    }

    /// Sends a frame of at most `want` bytes, if the queue has room.
    #[inline(always)]
    pub fn frame(
        &mut self,
        credits: u32,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let (prefix, is_xrc) = (self.prefix(), self.route.srqs.is_some());
        self.message(
            CONNECTED_HEAD + want.min(MAX_FRAME),
            #[inline(always)]
            |peer, room| {
                let (heads, payload) = room.split_at_mut(CONNECTED_HEAD);
                let (header, used) = fill(payload);
                let (first, second) = heads.split_at_mut(size_of::<Prefix>());
                first.copy_from_slice(prefix.as_bytes());
                second.copy_from_slice(peer.order.stamp(header, credits).as_bytes());
                peer.peer_counts.frames_sent += 1;
                if is_xrc {
                    peer.peer_counts.rare_counts().xrc_frames += 1;
                }
                CONNECTED_HEAD + used
            },
        )
    }

    /// Sends a frame on the large queue of RC: its header, some bytes, and a lent piece if any.
    ///
    /// # Safety
    /// As for [`Outbox::gather`], and there is room for that.
    pub unsafe fn gather(&mut self, credits: u32, frame: (Header, &[u8]), lent: Option<Lent>) {
        let (prefix, head) = (self.prefix(), self.peer.order.stamp(frame.0, credits));
        self.peer.peer_counts.frames_sent += 1;
        let fill = |room: &mut [u8]| {
            let (first, second) = room.split_at_mut(size_of::<Prefix>());
            let (second, bytes) = second.split_at_mut(size_of_val(&head));
            first.copy_from_slice(prefix.as_bytes());
            second.copy_from_slice(head.as_bytes());
            bytes.copy_from_slice(frame.1);
        };
        let (to, len) = ((self.route.queues[1], self.slot), CONNECTED_HEAD + frame.1.len());
        // SAFETY: the caller's promise is passed on.
        unsafe { self.outbox.gather(self.nic, to, (len, fill), lent) };
    }

    /// Returns credit in a bare prefix.
    pub fn credit(&mut self) -> bool {
        let prefix = self.prefix();
        self.message(size_of::<Prefix>(), |_, room| {
            room.copy_from_slice(prefix.as_bytes());
            room.len()
        })
    }

    /// Makes the peer's adapter answer on one class's queue, by a read of nothing. That takes no
    /// receive buffer, so it works on a peer that is not polling.
    pub fn probe(&mut self, class: usize) {
        let (queue, to) = (self.route.queues[class], (self.slot, self.route.target(class)));
        if self.outbox.slots(queue) > 0 {
            let nowhere = Remote { addr: 0, rkey: RemoteKey(0) };
            // SAFETY: the read has no local piece.
            unsafe { self.outbox.read(self.nic, queue, to, nowhere, None) };
        }
    }

    /// Whether the peer's adapter has confirmed everything. If not, asks it to.
    pub fn flush(&mut self) -> bool {
        let mut is_confirmed = true;
        for (class, queue) in self.route.queues.into_iter().enumerate() {
            let will_complete = self.outbox.will_complete(queue, self.slot);
            if will_complete == Some(false) {
                self.probe(class);
            }
            is_confirmed &= will_complete.is_none();
        }
        is_confirmed
    }
}
