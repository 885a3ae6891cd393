//! The RDMA transport as the routes hold it: out of line, and seldom polled until a peer uses it,
//! so that a job within one host does not pay for the adapter.

use tagwire_transports::rails::Rails;
use tagwire_transports::{Header, Lane, Link, LinkId, PeerId, Sink, Transport};

use super::gate::Gate;
use crate::address::Address;

/// How many of the engine's polls go to one of the device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    /// A peer uses it, or there is nothing else to poll.
    Used = 1,
    /// A known peer would, so its first message may come at any time.
    Expected = 8,
    /// Only a stranger could.
    Unused = 256,
}

pub(super) struct Network {
    pub rdma: Box<Rails>,
    pace: Pace,
    /// Polls left until the device's turn; at least one.
    countdown: u32,
}

impl Network {
    pub fn new(rdma: Rails, pace: Pace) -> Self {
        Self { rdma: Box::new(rdma), pace, countdown: 1 }
    }

    pub fn quicken(&mut self, pace: Pace) {
        self.pace = self.pace.min(pace);
        self.countdown = self.countdown.min(pace as u32);
    }

    pub fn is_used(&self) -> bool {
        self.pace == Pace::Used
    }

    /// Gives the device the next poll, whatever the pace.
    pub fn poll_next(&mut self) {
        self.countdown = 1;
    }

    /// Counts a poll of the engine. If this is true, `poll` has to follow.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        self.countdown -= 1;
        self.countdown == 0
    }

    /// `admits` says whether a stranger may come this way.
    #[inline(never)]
    pub fn poll(&mut self, sink: &mut impl Sink, admits: impl Fn(&Address) -> bool) -> bool {
        self.countdown = self.pace as u32;
        self.rdma.poll(&mut Gate { sink, admits })
    }

    pub fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        self.quicken(Pace::Used);
        self.rdma.connect(peer, address)
    }

    #[inline(never)]
    pub fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        self.rdma.send_with(link, lane, want, fill)
    }

    /// Takes the header in parts, so that the caller need not put it in memory for any transport.
    #[inline(never)]
    pub fn send(&mut self, link: LinkId, kind: u8, word: u32, bits: u64, payload: &[u8]) -> bool {
        self.rdma.send(link, Header { kind, word, bits }, payload)
    }
}
