//! A port's poll: takes a few completions, and now and then looks for slow work.

use std::ops::ControlFlow::{self, Continue};

use super::nic::Request;
use super::outbox::BATCH;
use super::peer::State;
use super::short::Head;
use super::{Port, QpType};
use crate::Sink;
use crate::rdma::device::{Polled, Status};
use crate::reliable::NEVER;

impl Port {
    /// Stands for a whole poll, if that would find nothing to do.
    #[inline(always)]
    pub(crate) fn poll_idly(&mut self) -> bool {
        let is_idle = !self.hub.pace.is_due() && self.hub.nic.is_idle();
        if is_idle {
            self.hub.pace.pass();
        }
        is_idle
    }

    /// Whether a timer is running or slow work is under way, so that no poll should be left out.
    pub(crate) fn is_active(&self) -> bool {
        self.hub.ud.reliable.deadline() != NEVER || self.slow_path.is_busy(&self.hub)
    }

    /// Says whether there were any. The first is kept out of the loop, which would spill for it.
    #[inline(always)]
    pub(super) fn take_completions(&mut self, sink: &mut impl Sink) -> bool {
        let Some(flow) = self.take_next(sink) else { return false };
        if flow.is_continue() && self.hub.nic.has_more() {
            self.take_more(sink);
        }
        true
    }

    #[inline(never)]
    fn take_more(&mut self, sink: &mut impl Sink) {
        for _ in 1..BATCH {
            if self.take_next(sink) != Some(Continue(())) || !self.hub.nic.has_more() {
                break;
            }
        }
    }

    #[inline(always)]
    fn take_next(&mut self, sink: &mut impl Sink) -> Option<ControlFlow<()>> {
        let done = self.hub.nic.poll().unwrap_or_else(|error| {
            self.fail(&error);
            None
        })?;
        self.take_short(done, sink).or_else(|| {
            self.take_any(done, sink);
            Some(Continue(()))
        })
    }

    /// The commonest completion: a short frame that is next in sequence, and asks for nothing. With
    /// any other it does nothing.
    #[inline(always)]
    pub(super) fn take_short(
        &mut self,
        done: Polled,
        sink: &mut impl Sink,
    ) -> Option<ControlFlow<()>> {
        let Self { hub, inbox, slow_path, .. } = self;
        // SAFETY: it was just polled, and this function polls no other.
        let filled = unsafe { inbox.take(done) }.filter(|it| it.pool.qp_type == QpType::Rc)?;
        let (head, payload) = Head::read(filled.bytes()).filter(|(head, _)| head.may_be_plain())?;
        let source = hub.outbox.sources.find(done.qp()).filter(|it| head.has(it.check))?;
        let (slot, position) = (source.slot, source.position.moved(head.steps()));
        let peer = hub.peers.get_mut(slot)?;
        if position.seq != peer.order.expected || peer.state != State::Live || !hub.early.is_empty()
        {
            return None;
        }
        (source.position, peer.heard) = (position, true);
        peer.order.credit(position.drained);
        peer.order.expected.advance();
        peer.peer_counts.frames_received += 1;
        let from = peer.name;
        slow_path.connections.count_connected(hub, slot, 1);
        let flow = sink.frame(from, head.header(), payload);
        if let Err(error) = filled.give_back(&mut hub.nic) {
            self.fail(&error);
        }
        Some(flow)
    }

    #[inline(never)]
    fn take_any(&mut self, done: Polled, sink: &mut impl Sink) {
        let Self { hub, inbox, arrivals, slow_path, .. } = self;
        // SAFETY: as in `take_short`.
        let Some(filled) = (unsafe { inbox.take(done) }) else { return self.take_other(done) };
        match (filled.pool.qp_type, done.status()) {
            (QpType::Ud, Err(cause @ Status::Flushed)) => return self.fail(&cause),
            (_, Err(Status::Flushed)) => {}
            (QpType::Ud, _) => {
                hub.time_poll();
                arrivals.datagram(hub, slow_path, filled.bytes(), sink);
            }
            (qp_type, _) => {
                arrivals.connected(hub, slow_path, (qp_type, done.qp()), filled.bytes(), sink);
                if !hub.peers.changes.is_empty() {
                    hub.pace.hasten();
                }
            }
        }
        if slow_path.failure.is_none()
            && let Err(error) = filled.give_back(&mut hub.nic)
        {
            self.fail(&error);
        }
    }

    #[inline(always)]
    fn take_other(&mut self, done: Polled) {
        let Self { hub, slow_path, .. } = self;
        match Request::of(done.id()) {
            Request::Receive { .. } => {}
            Request::Send { queue, number } => {
                hub.outbox.complete(queue, number, done.status());
                if !hub.outbox.notices.is_empty() {
                    hub.pace.hasten();
                }
            }
            Request::Slice { zero_copy_qp, round, place } => {
                hub.time_poll();
                slow_path.zero_copy_receiver.landed(zero_copy_qp, round, place, done, hub);
            }
        }
    }

    #[cold]
    fn fail(&mut self, cause: &dyn std::fmt::Display) {
        self.slow_path.fail(&mut self.hub, cause);
        self.hub.pace.hasten();
    }

    /// Ends a poll, and says whether that did any work.
    #[inline(always)]
    pub(super) fn count_poll(&mut self, sink: &mut impl Sink) -> bool {
        if self.hub.pace.is_due() {
            return self.look(sink);
        }
        self.hub.pace.pass();
        false
    }

    #[inline(never)]
    fn look(&mut self, sink: &mut impl Sink) -> bool {
        let Self { hub, slow_path, .. } = self;
        if !std::mem::take(&mut hub.is_timed) {
            hub.read_clock();
        }
        let is_due = slow_path.is_busy(hub) || slow_path.is_due(hub.now);
        let advanced = is_due && slow_path.advance(hub, sink);
        let flushed = hub.flush();
        if hub.ud.reliable.deadline() == NEVER && !((is_due || flushed) && slow_path.is_busy(hub)) {
            hub.pace.rest(hub.now);
        }
        advanced || flushed
    }
}
