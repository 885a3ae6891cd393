//! What a transport between hosts must add to be a route, and how the routes hold one.

use tagwire_transports::{Header, Label, Lane, LinkId, PeerId, Sink, Transport};

use super::description::NetworkState;
use super::gate::Gate;
use super::opening::{Host, Missing};
use super::pace::{Pace, PollTimer};
use crate::address::{Address, Part};
use crate::settings::TransportName;
use crate::{Result, Stats};

/// What is known of a network whether or not it opens.
pub(super) struct Kind {
    /// Its name in a sentence.
    pub title: &'static str,
    /// Its names in `TAGWIRE_TRANSPORTS`, best first.
    pub transports: &'static [TransportName],
    pub part: Part,
    /// What a peer has none of if its address lacks that part.
    pub device: &'static str,
    /// If so, it is polled by the clock until a peer uses it.
    pub polls_by_system_call: bool,
}

/// A transport between hosts.
pub(super) trait Network: Transport {
    /// Its part of the endpoint's address.
    fn address(&self) -> &[u8];

    /// Its best transport to the peer whose part this is. The peer must find the same.
    fn reach(&self, theirs: &[u8]) -> Option<TransportName>;

    /// Why one of its transports cannot carry that peer, if so.
    fn obstacle(&self, name: TransportName, theirs: &[u8]) -> Option<String>;

    /// What one of its transports runs on, or why it carries nothing to any peer.
    fn runs_on(&self, name: TransportName) -> Result<String, String>;

    /// The transport that carries a peer now, if that can differ from what `reach` says.
    fn in_use(&self, _peer: PeerId) -> Option<TransportName> {
        None
    }

    /// Prepares for transfers to and from a buffer of the endpoint's allocator.
    fn register(&mut self, _buffer: &[u8]) {}

    /// Its counts, for a snapshot.
    fn describe(&self) -> NetworkState;

    /// Adds its share of the endpoint's statistics.
    fn count(&self, stats: &mut Stats);
}

/// The part of a network that cannot be called through `dyn`.
pub(super) trait OpenNetwork: Network + Sized {
    const KIND: &'static Kind;

    /// The outer error is a setting that is wrong, which fails the whole endpoint.
    fn open(host: &mut Host) -> Result<Result<Self, Missing>>;
}

/// A network that is polled at its own pace. Its sends are out of line, so that they take no
/// registers from those of shared memory.
pub(super) struct Paced<N> {
    pub network: Result<Box<N>, Missing>,
    pub timer: PollTimer,
}

impl<N: OpenNetwork> Paced<N> {
    pub fn open(host: &mut Host) -> Result<Self> {
        let network = N::open(host)?.map(Box::new);
        let is_first = network.is_ok() && host.parts.is_empty();
        host.parts.extend(network.iter().map(|it| (N::KIND.part, it.address().to_vec())));
        let pace = if is_first { Pace::Used } else { Pace::Unused };
        Ok(Self { network, timer: PollTimer::new(pace, N::KIND.polls_by_system_call) })
    }

    pub fn get(&self) -> Result<&N, &Missing> {
        self.network.as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> Result<&mut N, &Missing> {
        self.network.as_deref_mut().map_err(|missing| &*missing)
    }

    pub fn reaches(&self, peer: &Address) -> bool {
        self.get()
            .ok()
            .zip(peer.part(N::KIND.part))
            .is_some_and(|(it, part)| it.reach(part).is_some())
    }

    /// Follows a timer that is due.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink, has_better: impl Fn(&Address) -> bool) -> bool {
        match N::KIND.polls_by_system_call {
            true => self.poll_by_clock(sink, has_better),
            false => self.poll_now(sink, has_better),
        }
    }

    /// Out of line, since a call is nothing beside a system call.
    #[inline(never)]
    fn poll_by_clock(
        &mut self,
        sink: &mut impl Sink,
        has_better: impl Fn(&Address) -> bool,
    ) -> bool {
        if self.network.is_ok() && self.timer.is_resting() {
            self.timer.restart();
            return false;
        }
        let worked = self.poll_now(sink, has_better);
        if worked {
            // Stray packets may lie ahead of a peer's first.
            self.timer.wake();
        }
        worked
    }

    #[inline(always)]
    fn poll_now(&mut self, sink: &mut impl Sink, has_better: impl Fn(&Address) -> bool) -> bool {
        let Ok(network) = &mut self.network else {
            self.timer.stop();
            return false;
        };
        self.timer.restart();
        let admits = move |peer: &Address| peer.part(N::KIND.part).is_some() && !has_better(peer);
        network.poll(&mut Gate { sink, admits })
    }

    #[inline(never)]
    pub fn send_with(
        &mut self,
        link: LinkId,
        lane: Lane,
        want: usize,
        fill: impl FnOnce(&mut [u8]) -> (Header, usize),
    ) -> bool {
        self.get_mut().is_ok_and(|network| network.send_with(link, lane, want, fill))
    }

    #[inline(never)]
    pub fn send_pieces(
        &mut self,
        link: LinkId,
        len: usize,
        fill: impl FnMut(&mut [u8]) -> Header,
    ) -> bool {
        self.get_mut().is_ok_and(|network| network.send_pieces(link, len, fill))
    }

    #[inline(always)]
    pub fn send(&mut self, link: LinkId, header: Header, payload: &[u8]) -> bool {
        #[inline(never)]
        fn send_by(
            by: &mut impl Network,
            link: LinkId,
            label: Label,
            bits: u64,
            payload: &[u8],
        ) -> bool {
            by.send(link, label.with(bits), payload)
        }
        let Ok(network) = self.get_mut() else { return false };
        send_by(network, link, header.label(), header.bits, payload)
    }
}
