//! What all parts of the transport work on, and the two ends of a frame's way through it.

use super::address::Address;
use super::nic::Nic;
use super::nodes::{NodeId, Nodes};
use super::order::{EarlyFrames, SeqOrder};
use super::outbox::{Outbox, QueueId};
use super::peer::{Change, Connected, PeerAddress, Peers, Route, Slot, State};
use super::short::Check;
use super::ud::Ud;
use super::wire::{self, FrameHead, Record};
use super::{Config, QpType, connected};
use crate::rdma::device::{Connection, QpNum, Retry, SendQueue};
use crate::rdma::pace::Pace;
use crate::reliable::{Nanos, Seq, silence};
use crate::{Fault, Header, Lane, PeerId, Sink};

/// The most inline bytes on a connection. An mlx5 WQE then has 256, which is what BlueFlame takes.
const CONNECTED_INLINE: u32 = 220;

pub struct Hub {
    pub nic: Nic,
    pub outbox: Outbox,
    pub ud: Ud,
    pub peers: Peers,
    pub nodes: Nodes,
    pub early: EarlyFrames,
    pub config: Config,
    pub local: Address,
    /// When the clock was last read, and whether a completion of this poll has had it read.
    pub now: Nanos,
    pub is_timed: bool,
    /// Whatever starts a timer, or leaves work for `slow_path`, hastens this.
    pub pace: Pace,
    /// Whether a frame was sent or a peer added since a close last looked at them all.
    pub has_news: bool,
}

impl Hub {
    /// The peer timeout, cut to a span that sums of times cannot overflow.
    pub fn patience(&self) -> Nanos {
        silence::patience(self.config.peer_timeout)
    }

    /// The slot of the peer at `address`, which is greeted unless it has called first. It is
    /// reported lost if it is out of reach, or the device has had a `failure`.
    pub fn call(
        &mut self,
        name: PeerId,
        address: &[u8],
        greeting: &[u8],
        failure: Option<&str>,
    ) -> Slot {
        match (self.local.meet(address), failure) {
            (Ok(met), failure) => match (self.peers.find(met.1.id), failure) {
                (Some(introduced), _) => introduced,
                (None, Some(failure)) => self.add_unreachable(name, failure.into()),
                (None, None) if greeting.len() > wire::max_greeting(met.1.mtu) => {
                    let why = format!(
                        "the MTU of the path to it, {} bytes, is too small for this endpoint's \
                         address; raise it to 512",
                        met.1.mtu.bytes()
                    );
                    self.add_unreachable(name, why)
                }
                (None, None) => {
                    let slot = self.add_peer(name, met);
                    self.tell_with(slot, Record::Hello {}, greeting);
                    self.peers.changes.push_back((slot, Change::Quiet));
                    self.flush_now();
                    slot
                }
            },
            (Err(why), _) => self.add_unreachable(name, why.to_string()),
        }
    }

    /// Adds a peer that no packet will reach, to be reported lost.
    fn add_unreachable(&mut self, name: PeerId, why: String) -> Slot {
        let slot = self.add(name, self.local, NodeId::default());
        self.peers.end(slot, State::Deaf, Fault::Other(why));
        slot
    }

    /// Adds a peer, given what [`Address::meet`] made of its address.
    pub fn add_peer(&mut self, name: PeerId, (qp_type, address): (QpType, Address)) -> Slot {
        let node = self.nodes.find_or_add(&mut self.nic, address.port, address.domain);
        let slot = self.add(name, address, node.as_ref().copied().unwrap_or_default());
        self.peers.index_by_id(slot);
        match node {
            Ok(node) => self.peers.admit(slot, self.nodes.ah(node), qp_type),
            Err(error) => {
                let (device, port) = (self.nic.device.name(), address.port);
                let why = format!("{device} has no way to its port, {port}: {error}");
                self.peers.end(slot, State::Deaf, Fault::Other(why));
            }
        }
        slot
    }

    fn add(&mut self, name: PeerId, address: Address, node: NodeId) -> Slot {
        let slot = self.peers.add(name, PeerAddress::new(address, node));
        self.has_news = true;
        self.pace.hasten();
        let channel = self.ud.reliable.open(self.patience(), self.nic.now());
        debug_assert_eq!(channel, slot.channel());
        slot
    }

    /// Sends a frame by the peer's route, if there is credit and room.
    #[inline(always)]
    pub fn send(
        &mut self,
        slot: Slot,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        let (credits, peer) = (self.config.credits, &mut self.peers[slot]);
        // A peer that takes nothing may be one that the timers have to find.
        if !peer.order.has_credit(credits, lane) {
            self.pace.hasten();
            return false;
        }
        let sent = if peer.is_on_ud() {
            self.pace.hasten();
            self.ud.send(&mut self.nic, &mut self.outbox, (slot, peer), (lane, credits, want), fill)
        } else if let Some(route) = self.peers.connection(slot) {
            self.sender(slot, route).frame(credits, want, fill)
        } else {
            false
        };
        if !sent {
            self.pace.hasten();
        }
        self.has_news = true;
        sent
    }

    /// Sends, in the UD stream, what a failed queue pair may not have delivered.
    pub fn salvage_and_retire(&mut self, queue: QueueId) {
        for (slot, frame) in self.outbox.unconfirmed(queue) {
            self.salvage(slot, &frame);
        }
        self.outbox.retire(&mut self.nic, queue);
    }

    fn salvage(&mut self, slot: Slot, frame: &[u8]) {
        let peer = &mut self.peers[slot];
        let Some((head, _)) = wire::frame(frame) else { return self.tell(slot, Record::Credit {}) };
        if Seq(head.seq.get()).since(peer.order.credited) >= 0 {
            (peer.has_streamed, self.has_news) = (true, true);
            let parts = frame.chunks(wire::slice_len(peer.address.mtu));
            for (left, part) in (0..parts.len() as u8).rev().zip(parts) {
                self.tell_with(slot, Record::Salvaged { left }, part);
            }
        }
    }

    /// Lets short frames go both ways on a new RC queue pair.
    pub fn allow_short(&mut self, slot: Slot, queue: QueueId) {
        let check = connected::check(self.local.id, self.peers[slot].address.id);
        self.outbox.allow_short(queue, slot, Check::new(check));
    }

    #[inline(always)]
    pub fn sender(&mut self, slot: Slot, route: Connected) -> connected::Sender<'_> {
        let (nic, outbox, peer) = (&mut self.nic, &mut self.outbox, &mut self.peers[slot]);
        connected::Sender { nic, outbox, our_id: self.local.id, slot, peer, route }
    }

    /// Takes a frame that came by `qp_type`, and delivers it and its successors in sequence.
    #[inline(always)]
    pub fn receive(&mut self, slot: Slot, qp_type: QpType, bytes: &[u8], sink: &mut impl Sink) {
        let allowed = qp_type == QpType::Ud || self.peers[slot].address.qp_types.contains(qp_type);
        match wire::frame(bytes).filter(|_| allowed) {
            Some(frame) => self.receive_parsed(slot, qp_type, frame, sink),
            None => self.peers.reject(slot, "a frame that is cut short or on the wrong transport"),
        }
    }

    #[inline(always)]
    pub fn receive_parsed(
        &mut self,
        slot: Slot,
        qp_type: QpType,
        (head, payload): (&FrameHead, &[u8]),
        sink: &mut impl Sink,
    ) {
        match self.peers[slot].order.check_seq(Seq(head.seq.get())) {
            SeqOrder::Now => self.deliver(slot, qp_type, head, payload, sink),
            SeqOrder::Early => return self.early.hold(slot, head, payload),
            SeqOrder::Past => return,
            SeqOrder::Impossible => return self.peers.reject(slot, "a frame beyond its credit"),
        }
        if !self.early.is_empty() {
            self.deliver_held(slot, sink);
        }
    }

    #[inline(never)]
    fn deliver_held(&mut self, slot: Slot, sink: &mut impl Sink) {
        while let Some(held) = self.early.take(slot, self.peers[slot].order.expected) {
            if let Some((head, payload)) = wire::frame(&held) {
                // Its own packet may have been acknowledged long ago, so an ack would not do.
                self.deliver(slot, QpType::Rc, head, payload, sink);
            }
            self.early.recycle(held);
        }
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        slot: Slot,
        qp_type: QpType,
        head: &FrameHead,
        payload: &[u8],
        sink: &mut impl Sink,
    ) {
        let peer = &mut self.peers[slot];
        peer.order.expected.advance();
        peer.peer_counts.frames_received += 1;
        let _ = sink.frame(peer.name, head.header(), payload);
        if head.wants_credit != 0 {
            self.peers.changes.push_back((slot, Change::OwedCredit(qp_type)));
        }
    }

    /// Tells a peer how far its frames have been drained, in a way that cannot get lost for good.
    pub fn return_credit(&mut self, slot: Slot, asked_by: QpType) {
        match self.peers.route(slot) {
            // If this acknowledgement is lost, the peer asks for another.
            _ if asked_by == QpType::Ud => self.ud.reliable.hasten_ack(slot.channel()),
            Route::Connected(route) if self.sender(slot, route).credit() => {}
            _ => self.tell(slot, Record::Credit {}),
        }
    }

    /// Queues a record for a live peer. The next `flush` sends it.
    pub fn tell(&mut self, slot: Slot, record: Record) {
        self.tell_with(slot, record, &[]);
    }

    pub fn tell_with(&mut self, slot: Slot, record: Record, tail: &[u8]) {
        if self.peers[slot].is_live() {
            self.ud.reliable.enqueue(slot.channel(), &[&record.to_bytes(), tail]);
            self.pace.hasten();
        }
    }

    /// Sends the datagrams that are due, and says whether there were any.
    #[inline(always)]
    pub fn flush(&mut self) -> bool {
        self.ud.reliable.deadline() <= self.now && self.flush_due()
    }

    #[inline(never)]
    fn flush_due(&mut self) -> bool {
        let timeout = self.config.peer_timeout;
        self.pace.hasten();
        self.ud.flush(&mut self.nic, &mut self.outbox, &mut self.peers, self.now, timeout)
    }

    /// Flushes from a call that is not a poll.
    pub fn flush_now(&mut self) {
        self.read_clock();
        self.flush();
    }

    #[inline(always)]
    pub fn read_clock(&mut self) {
        self.now = self.nic.now();
    }

    /// Reads the clock for a completion that needs the time, once in a poll.
    #[inline(always)]
    pub fn time_poll(&mut self) {
        if !std::mem::replace(&mut self.is_timed, true) {
            self.read_clock();
        }
        self.pace.hasten();
    }

    /// The sending half of a connected queue pair that takes this many frames at a time.
    pub fn send_queue(&self, frames: u32, inline: bool) -> SendQueue {
        let limits = self.nic.device.limits();
        let depth = (frames.min(240) + 16).min(self.config.pools.requests).min(limits.max_qp_depth);
        let inline = if inline { limits.max_inline.min(CONNECTED_INLINE) } else { 0 };
        // The queue for large frames gathers those of lent buffers.
        let sges = if inline == 0 { limits.max_sges.min(2) } else { 1 };
        SendQueue { cq: self.nic.cq, depth, sges, inline }
    }

    /// How to reach a peer's queue pair. Both ends derive the first packet number from `seed`,
    /// so that packets of an earlier connection under the same numbers are unlikely to fit.
    pub fn connection(&self, slot: Slot, qp: QpNum, seed: u64) -> Connection {
        let PeerAddress { node, mtu, reads, .. } = self.peers[slot].address;
        let port = self.nodes[node].port;
        let psn = wire::mix(seed) as u32 & 0xff_ffff;
        // Eight tries of a second outlast a re-route of the fabric. Each may take four times as
        // long as asked, and all must fit half of the peer timeout.
        let timeout = (self.patience() / 64 / 4096).max(1).ilog2().clamp(8, 18) as u8;
        let retry = Retry { timeout, retries: 7, rnr_retries: Retry::FOR_EVER, rnr_timer: 8 };
        Connection { port, qp, send_psn: psn, recv_psn: psn, mtu, reads, retry }
    }
}
