//! The RDMA transport as the routes hold it: out of line, and polled at its own pace.

use tagwire_transports::rdma::Rdma;
use tagwire_transports::{Header, Lane, Link, LinkId, PeerId, Sink, Transport};

use super::gate::Gate;
use super::pace::{Pace, Turns};
use crate::address::Address;

pub(super) struct Network {
    pub rdma: Box<Rdma>,
    pub turns: Turns,
}

impl Network {
    pub fn new(rdma: Rdma, pace: Pace) -> Self {
        Self { rdma: Box::new(rdma), turns: Turns::new(pace) }
    }

    /// `admits` says whether a stranger may come this way.
    #[inline(never)]
    pub fn poll(&mut self, sink: &mut impl Sink, admits: impl Fn(&Address) -> bool) -> bool {
        self.turns.take();
        self.rdma.poll(&mut Gate { sink, admits })
    }

    pub fn connect(&mut self, peer: PeerId, address: &[u8]) -> Link {
        self.turns.quicken(Pace::Used);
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
