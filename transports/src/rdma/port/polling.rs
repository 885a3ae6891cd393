//! A port's poll: takes a few completions, and now and then looks for slow work.

use std::ops::ControlFlow::{self, Continue};

use super::nic::Request;
use super::{Port, QpType, in_order};
use crate::Sink;
use crate::rdma::device::{Front, Polled, Status};
use crate::reliable::NEVER;

pub(crate) const COMPLETIONS_PER_POLL: usize = 16;

impl Port {
    /// Counts a poll and says what it would find, unless it is time to look for slow work.
    #[inline(always)]
    pub(crate) fn glance(&mut self) -> Option<Front> {
        if self.hub.pace.is_due() {
            return None;
        }
        self.hub.pace.pass();
        Some(self.hub.nic.front())
    }

    /// Takes a short frame, if it is [in order](super::in_order). Otherwise it does nothing.
    ///
    /// # Safety
    /// `glance` has just found one.
    #[inline(always)]
    pub(crate) unsafe fn take_short(&mut self, sink: &mut impl Sink) -> Option<ControlFlow<()>> {
        let Self { hub, slow_path, .. } = self;
        // SAFETY: the caller guarantees the front, and nothing here uses a queue of the device.
        unsafe {
            let receipt = hub.nic.peek_short()?;
            let (from, header, payload) =
                in_order::short_frame(hub, slow_path, receipt.qp(), receipt.bytes())?;
            hub.nic.count_consumed();
            receipt.consume();
            Some(sink.frame(from, header, payload))
        }
    }

    /// Whether a timer is running or slow work is under way, so that no poll should be left out.
    pub(crate) fn is_active(&self) -> bool {
        self.hub.ud.reliable.deadline() != NEVER || self.slow_path.is_busy(&self.hub)
    }

    /// Says whether there were any.
    #[inline(always)]
    pub(super) fn take_completions(&mut self, sink: &mut impl Sink) -> bool {
        for nth in 0..COMPLETIONS_PER_POLL {
            let Some(flow) = self.take_next(sink) else { return nth > 0 };
            if flow.is_break() || !self.hub.nic.has_more() {
                break;
            }
        }
        true
    }

    /// Takes the oldest completion, if it is of a frame that is [in order](super::in_order) and can
    /// be read in the adapter's own queue. With any other it does nothing.
    #[inline(always)]
    pub(crate) fn take_directly(&mut self, sink: &mut impl Sink) -> Option<ControlFlow<()>> {
        let Self { hub, inbox, arrivals, slow_path, .. } = self;
        // SAFETY: nothing here uses a queue of the device, and the pool's receiver is direct.
        unsafe {
            let receipt = hub.nic.peek()?;
            let on = (inbox.direct_type(receipt.id())?, receipt.qp());
            let (from, header, payload) = arrivals.in_order(hub, slow_path, on, receipt.bytes())?;
            hub.nic.count_consumed();
            receipt.consume();
            let flow = sink.frame(from, header, payload);
            receipt.post_again();
            Some(flow)
        }
    }

    /// The same for a completion that the driver has given already.
    #[inline(always)]
    pub(crate) fn take_polled(&mut self, sink: &mut impl Sink) -> Option<ControlFlow<()>> {
        let Self { hub, inbox, arrivals, slow_path, .. } = self;
        let done = hub.nic.peek_polled()?;
        // SAFETY: its buffer is given back only once it is taken, and no other is polled meanwhile.
        let filled = unsafe { inbox.take(done) }?;
        let on = (filled.pool.qp_type, done.qp());
        let (from, header, payload) = arrivals.in_order(hub, slow_path, on, filled.bytes())?;
        hub.nic.skip_polled();
        let flow = sink.frame(from, header, payload);
        if let Err(error) = filled.give_back(&mut hub.nic) {
            self.fail(&error);
        }
        Some(flow)
    }

    /// Takes any completion.
    #[inline(never)]
    pub(crate) fn take_next(&mut self, sink: &mut impl Sink) -> Option<ControlFlow<()>> {
        let done = self.hub.nic.poll().unwrap_or_else(|error| {
            self.fail(&error);
            None
        })?;
        if let Request::Receive { .. } = Request::of(done.id()) {
            return Some(self.take_arrival(done, sink));
        }
        self.take_other(done);
        Some(Continue(()))
    }

    #[inline(never)]
    fn take_arrival(&mut self, done: Polled, sink: &mut impl Sink) -> ControlFlow<()> {
        let Self { hub, inbox, arrivals, slow_path, .. } = self;
        // SAFETY: it was just polled, and this function polls no other.
        let Some(filled) = (unsafe { inbox.take(done) }) else { return Continue(()) };
        let (on, bytes) = ((filled.pool.qp_type, done.qp()), filled.bytes());
        let plain = arrivals.in_order(hub, slow_path, on, bytes);
        let mut flow = Continue(());
        match (plain, on.0, done.status()) {
            (Some((from, header, payload)), ..) => flow = sink.frame(from, header, payload),
            (_, QpType::Ud, Err(cause @ Status::Flushed)) => {
                self.fail(&cause);
                return flow;
            }
            (.., Err(Status::Flushed)) => {}
            (_, QpType::Ud, _) => {
                hub.time_poll();
                arrivals.datagram(hub, slow_path, bytes, sink);
            }
            _ => {
                arrivals.connected(hub, slow_path, on, bytes, sink);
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
        flow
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
    pub(crate) fn count_poll(&mut self, sink: &mut impl Sink) -> bool {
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
        let timer = hub.ud.reliable.deadline();
        if timer > hub.now && !((is_due || flushed) && slow_path.is_busy(hub)) {
            hub.pace.rest(hub.now, timer != NEVER);
        }
        advanced || flushed
    }
}
