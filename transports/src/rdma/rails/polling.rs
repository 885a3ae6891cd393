//! Polls the first port each time, and the others and the bonds only as often as they need it.
//!
//! They need every poll while they have work, and for a while after another port has had traffic.
//! Otherwise they go by a [`Pace`](crate::rdma::pace::Pace).

use std::ops::ControlFlow;

use super::Rdma;
use super::port_sink::PortSink;
use crate::rdma::device::Front;
use crate::reliable::Nanos;
use crate::{Sink, Transport};

/// How long after its traffic another port counts as in use.
const ATTENTION: Nanos = 100_000_000;

impl Rdma {
    /// Only the empty poll is inlined.
    #[inline(always)]
    pub(super) fn poll_ports(&mut self, sink: &mut impl Sink) -> bool {
        let Some(first) = self.ports.first_mut().filter(|_| !self.bonds.pace.is_due()) else {
            return self.poll_all(sink);
        };
        self.bonds.pace.pass();
        match first.glance() {
            Some(Front::Nothing) => false,
            // SAFETY: it has just been found.
            Some(Front::Short) => unsafe { self.take_short(sink) },
            Some(Front::Direct) => self.take_directly(sink),
            Some(Front::Polled) => self.take_polled(sink),
            None => self.poll_first(sink),
        }
    }

    /// The commonest polls that find anything: one frame, which the first port takes directly.
    ///
    /// # Safety
    /// As for the port's.
    #[inline(never)]
    unsafe fn take_short(&mut self, sink: &mut impl Sink) -> bool {
        let Self { ports, name, ours, bonds, .. } = self;
        let Some(first) = ports.first_mut() else { return false };
        // SAFETY: the caller's promise is passed on.
        let taken = unsafe { first.take_short(&mut PortSink { port: 0, ours, name, bonds, sink }) };
        self.end_poll(taken, sink)
    }

    #[inline(never)]
    fn take_directly(&mut self, sink: &mut impl Sink) -> bool {
        let Self { ports, name, ours, bonds, .. } = self;
        let Some(first) = ports.first_mut() else { return false };
        let taken = first.take_directly(&mut PortSink { port: 0, ours, name, bonds, sink });
        self.end_poll(taken, sink)
    }

    #[inline(never)]
    fn take_polled(&mut self, sink: &mut impl Sink) -> bool {
        let Self { ports, name, ours, bonds, .. } = self;
        let Some(first) = ports.first_mut() else { return false };
        let taken = first.take_polled(&mut PortSink { port: 0, ours, name, bonds, sink });
        self.end_poll(taken, sink)
    }

    #[inline(always)]
    fn end_poll(&mut self, taken: Option<ControlFlow<()>>, sink: &mut impl Sink) -> bool {
        match taken {
            Some(flow) if flow.is_break() || !self.ports[0].nic().has_more() => true,
            _ => self.poll_first(sink) | taken.is_some(),
        }
    }

    #[inline(never)]
    fn poll_first(&mut self, sink: &mut impl Sink) -> bool {
        let Self { ports, name, ours, bonds, .. } = self;
        let worked = ports[0].poll(&mut PortSink { port: 0, ours, name, bonds, sink });
        (self.bonds.any_due() && self.poll_rest(sink)) | worked
    }

    #[inline(never)]
    fn poll_all(&mut self, sink: &mut impl Sink) -> bool {
        self.poll_first(sink) | self.poll_rest(sink)
    }

    #[inline(never)]
    fn poll_rest(&mut self, sink: &mut impl Sink) -> bool {
        let Self { ports, name, ours, bonds, .. } = self;
        let (mut worked, mut is_active) = (false, false);
        for (nth, port) in (0..).zip(&mut *ports).skip(1) {
            worked |= port.poll(&mut PortSink { port: nth, ours, name, bonds, sink });
            is_active |= port.is_active();
        }
        worked |= self.multicast.is_open() && self.groups().poll(sink);
        let now = self.ports[0].nic().now();
        worked |= !self.bonds.table.is_empty()
            && self.bonds.advance(&mut self.ports, (now, self.grace), sink);
        if std::mem::take(&mut self.bonds.others_were_used) {
            self.attentive_until = now + ATTENTION;
        }
        is_active |= worked || self.multicast.is_open() || self.bonds.any_due();
        if is_active || now < self.attentive_until {
            self.bonds.pace.hasten();
        } else {
            self.bonds.pace.rest(now, false);
        }
        worked
    }
}
