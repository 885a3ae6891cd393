//! The commonest arrival: a live peer's next frame, which asks for nothing.
//!
//! It is checked and counted here, and goes straight to the sink. Anything else is left, as if it had
//! not been looked at, to the rest of [`arrivals`](super::arrivals).

use zerocopy::FromBytes;

use super::arrivals::Arrivals;
use super::hub::Hub;
use super::peer::{Peer, Slot};
use super::short::Head;
use super::slow_path::SlowPath;
use super::wire::{DatagramHead, Envelope, FrameHead, LongHead, Prefix};
use super::{QpType, connected};
use crate::rdma::device::{GRH_LEN, QpNum};
use crate::reliable::Seq;
use crate::{Header, PeerId};

/// What the sink is given.
type Frame<'a> = (PeerId, Header, &'a [u8]);

impl Arrivals {
    /// Takes a message that came on a queue pair, if it is such a frame.
    #[inline(always)]
    pub fn in_order<'a>(
        &mut self,
        hub: &mut Hub,
        slow_path: &mut SlowPath,
        (qp_type, qp): (QpType, QpNum),
        bytes: &'a [u8],
    ) -> Option<Frame<'a>> {
        match qp_type {
            QpType::Ud => self.datagram_in_order(hub, slow_path, bytes),
            QpType::Rc if bytes.first() != Some(&Prefix::FORM) => {
                short_frame(hub, slow_path, qp, bytes)
            }
            _ => long_frame(hub, slow_path, qp_type, bytes),
        }
    }

    #[inline(always)]
    fn datagram_in_order<'a>(
        &mut self,
        hub: &mut Hub,
        slow_path: &mut SlowPath,
        bytes: &'a [u8],
    ) -> Option<Frame<'a>> {
        let (DatagramHead { envelope, packet, frame }, payload) =
            DatagramHead::ref_from_prefix(bytes.get(GRH_LEN..)?).ok()?;
        if envelope.tag != hub.ud.tag(hub.local.id) || envelope.kind != Envelope::STREAM {
            return None;
        }
        let slot = match self.latest {
            Some((id, slot)) if id == envelope.from.get() => slot,
            _ => self.find(hub, envelope.from.get())?,
        };
        let peer = hub.peers.get_mut(slot).filter(|peer| expects_plain(peer, frame))?;
        if !hub.early.is_empty() || !hub.ud.reliable.receive_steadily(slot.channel(), packet) {
            return None;
        }
        let from = count(peer, Seq(envelope.drained.get()));
        if peer.qp_type != Some(QpType::Ud) {
            slow_path.connections.cache.count_received(slot.0, 1);
        }
        Some((from, frame.header(), payload))
    }

    #[inline(never)]
    fn find(&mut self, hub: &Hub, id: u64) -> Option<Slot> {
        hub.peers.find(id).inspect(|&slot| self.latest = Some((id, slot)))
    }
}

/// The same for a message that may be a short frame.
#[inline(always)]
pub fn short_frame<'a>(
    hub: &mut Hub,
    slow_path: &mut SlowPath,
    qp: QpNum,
    bytes: &'a [u8],
) -> Option<Frame<'a>> {
    let (head, payload) = Head::read(bytes)?;
    let source = hub.outbox.sources.find(qp).filter(|it| head.is_plain_with(it.check))?;
    let (slot, position) = (source.slot, source.position.moved(head.plain_steps()));
    let peer = hub.peers.get_mut(slot).filter(|peer| expects(peer, position.seq))?;
    if !hub.early.is_empty() {
        return None;
    }
    source.position = position;
    let from = count(peer, position.drained);
    slow_path.connections.count_connected(peer, slot, 1);
    Some((from, head.header(), payload))
}

#[inline(always)]
fn long_frame<'a>(
    hub: &mut Hub,
    slow_path: &mut SlowPath,
    qp_type: QpType,
    bytes: &'a [u8],
) -> Option<Frame<'a>> {
    let (LongHead { prefix, frame }, payload) = LongHead::ref_from_prefix(bytes).ok()?;
    let slot = Slot(prefix.slot.get());
    let peer = hub.peers.get_mut(slot).filter(|peer| expects_plain(peer, frame))?;
    let is_theirs = prefix.form == Prefix::FORM
        && prefix.check == connected::check(hub.local.id, peer.address.id)
        && peer.address.qp_types.contains(qp_type);
    if !is_theirs || !hub.early.is_empty() {
        return None;
    }
    let from = count(peer, Seq(prefix.drained.get()));
    slow_path.connections.count_connected(peer, slot, 1);
    Some((from, frame.header(), payload))
}

#[inline(always)]
fn expects(peer: &Peer, seq: Seq) -> bool {
    seq == peer.order.expected && peer.is_live()
}

#[inline(always)]
fn expects_plain(peer: &Peer, frame: &FrameHead) -> bool {
    frame.kind < Header::RESERVED && frame.wants_credit == 0 && expects(peer, Seq(frame.seq.get()))
}

/// Counts a frame as delivered, and gives its sender's name.
#[inline(always)]
fn count(peer: &mut Peer, drained: Seq) -> PeerId {
    peer.heard = true;
    peer.order.credit(drained);
    peer.order.expected.advance();
    peer.peer_counts.frames_received += 1;
    peer.name
}
