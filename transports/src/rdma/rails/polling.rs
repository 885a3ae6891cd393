//! Polls the first port each time, and the others and the bonds only as often as they need it.
//!
//! They need every poll while they have work, and for a while after another port has had traffic.
//! Otherwise they go by a [`Pace`](crate::rdma::pace::Pace).

use std::ops::ControlFlow;

use super::Rdma;
use super::port_sink::PortSink;
use crate::rdma::device::Front;
use crate::rdma::port::{COMPLETIONS_PER_POLL, Port};
use crate::reliable::Nanos;
use crate::{Sink, Transport};

/// How long after its traffic another port counts as in use.
const ATTENTION: Nanos = 100_000_000;

/// What came of trying to take one completion.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    Nothing,
    /// The sink has enough, or no other seems to wait.
    Last,
    OneOfMore,
}

impl Rdma {
    /// Only the empty poll is inlined.
    #[inline(always)]
    pub(super) fn poll_ports(&mut self, sink: &mut impl Sink) -> bool {
        let Some(first) = self.ports.first_mut().filter(|_| !self.bonds.pace.is_due()) else {
            return self.poll_all(sink);
        };
        self.bonds.pace.pass();
        let taken = match first.glance() {
            Some(Front::Nothing) => return false,
            // SAFETY: it has just been found.
            Some(front) => unsafe { self.take(front, sink) },
            None => Taken::Nothing,
        };
        taken == Taken::Last || self.poll_first(sink) || taken == Taken::OneOfMore
    }

    /// Has the first port take a frame that is in order. Each way is a function of its own, which
    /// keeps its values in registers.
    ///
    /// # Safety
    /// This is what the port has just found.
    #[inline(always)]
    unsafe fn take(&mut self, front: Front, sink: &mut impl Sink) -> Taken {
        match front {
            // SAFETY: the caller's promise is passed on.
            Front::Short => self.take_by(
                sink,
                #[inline(always)]
                |port, sink| unsafe { port.take_short(sink) },
            ),
            Front::Direct => self.take_by(
                sink,
                #[inline(always)]
                |port, sink| port.take_directly(sink),
            ),
            _ => self.take_by(
                sink,
                #[inline(always)]
                |port, sink| port.take_polled(sink),
            ),
        }
    }

    #[inline(never)]
    fn take_by<S: Sink>(
        &mut self,
        sink: &mut S,
        take: impl FnOnce(&mut Port, &mut PortSink<S>) -> Option<ControlFlow<()>>,
    ) -> Taken {
        let Self { ports, name, ours, bonds, .. } = self;
        let Some(first) = ports.first_mut() else { return Taken::Nothing };
        match take(first, &mut PortSink { port: 0, ours, name, bonds, sink }) {
            None => Taken::Nothing,
            Some(flow) if flow.is_break() || !first.nic().has_more() => Taken::Last,
            Some(_) => Taken::OneOfMore,
        }
    }

    /// The first port's whole poll.
    #[inline(never)]
    fn poll_first(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = false;
        for _ in 0..COMPLETIONS_PER_POLL {
            let front = self.ports[0].nic().front_of_many();
            if front == Front::Nothing {
                break;
            }
            // SAFETY: it has just been found.
            let taken = match unsafe { self.take(front, sink) } {
                Taken::Nothing => self.take_by(sink, |port, sink| port.take_next(sink)),
                taken => taken,
            };
            worked |= taken != Taken::Nothing;
            if taken != Taken::OneOfMore {
                break;
            }
        }
        let Self { ports, name, ours, bonds, .. } = self;
        worked |= ports[0].count_poll(&mut PortSink { port: 0, ours, name, bonds, sink });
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
