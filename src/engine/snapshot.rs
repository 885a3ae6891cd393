//! An engine seen from outside, as plain data: its peers, and all that it waits for.

use hashbrown::HashMap;
use tagwire_matching::Pattern;
pub use tagwire_rendezvous::WaitingFor;
use tagwire_rendezvous::{Counts, Waiting};
use tagwire_transports::{Fault, PeerId};

use super::Engine;
use crate::routes::{Fields, NetworkState, Route};
use crate::{Stats, report};

/// An engine at one moment. Taking it costs time in proportion to its peers and queues.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The peers that were ever used.
    pub peers: Vec<PeerState>,
    /// The receives that have not matched, oldest first.
    pub receives: Vec<PostedReceive>,
    /// A probe that has found nothing, if nothing has happened since. It has no capacity.
    pub probe: Option<PostedReceive>,
    /// The messages that no receive has matched, oldest first.
    pub unmatched: Vec<UnmatchedMessage>,
    /// The sends that have not ended.
    pub sends: Vec<WaitingSend>,
    /// Whether a matched receive is still being filled.
    pub is_receiving: bool,
    /// The most bytes that unmatched messages have held at once.
    pub unexpected_peak: u64,
    /// The open networks, best first.
    pub networks: Vec<NetworkState>,
}

/// One peer, and the traffic with it.
#[derive(Clone, Debug)]
pub struct PeerState {
    /// Its number.
    pub peer: PeerId,
    /// The transport in use, if any reaches it.
    pub transport: Option<&'static str>,
    /// Why it is no better one.
    pub reason: String,
    /// Why the peer is lost, if it is.
    pub fault: Option<Fault>,
    /// The protocol's counts.
    pub counts: Counts,
    /// Those of its network.
    pub network: Fields,
}

/// A receive that waits for its message.
#[derive(Clone, Copy, Debug)]
pub struct PostedReceive {
    /// The peer, or `None` for any.
    pub source: Option<u32>,
    /// The match bits.
    pub bits: u64,
    /// Those that are not compared.
    pub ignore: u64,
    /// Its room in bytes.
    pub capacity: usize,
}

/// A message that waits for its receive.
#[derive(Clone, Copy, Debug)]
pub struct UnmatchedMessage {
    /// Its sender.
    pub peer: u32,
    /// Its match bits.
    pub bits: u64,
    /// Its length in bytes.
    pub len: usize,
}

/// A send that has not ended.
#[derive(Clone, Copy, Debug)]
pub struct WaitingSend {
    /// Where it goes.
    pub peer: u32,
    /// Its match bits.
    pub bits: u64,
    /// Its length in bytes.
    pub len: usize,
    /// Whether it ends only once it is matched.
    pub synchronous: bool,
    /// What holds it up.
    pub waits_for: WaitingFor,
    /// The eager credit that is left toward its peer.
    pub eager_credit: u64,
}

fn posted(Pattern { source, bits, ignore }: Pattern, capacity: usize) -> PostedReceive {
    PostedReceive { source, bits, ignore, capacity }
}

fn waiting(Waiting { send, len, waits_for, credit }: Waiting) -> WaitingSend {
    let (peer, bits, synchronous) = (send.peer.0, send.bits, send.synchronous);
    WaitingSend { peer, bits, len, synchronous, waits_for, eager_credit: credit }
}

impl Engine {
    /// Its state now.
    pub fn snapshot(&self) -> Snapshot {
        let mut networks = self.routes.describe();
        Snapshot { peers: self.peer_states(&mut networks), networks, ..self.queues_snapshot() }
    }

    /// The same without peers and networks, whose counters take system calls to read.
    pub(crate) fn queues_snapshot(&self) -> Snapshot {
        let (protocol, queues) = (&self.arrivals.protocol, &self.arrivals.queues);
        let receives = queues.posted.iter().map(|(&it, to)| posted(it, to.target.capacity()));
        let unmatched = queues.unexpected.iter().map(|(envelope, message)| UnmatchedMessage {
            peer: envelope.source,
            bits: envelope.bits,
            len: message.size(),
        });
        Snapshot {
            peers: Vec::new(),
            receives: receives.collect(),
            probe: self.probes.failing(self.activity).map(|pattern| posted(pattern, 0)),
            unmatched: unmatched.collect(),
            sends: protocol.waiting_sends().map(waiting).collect(),
            is_receiving: protocol.is_receiving(),
            unexpected_peak: protocol.unexpected_peak(),
            networks: Vec::new(),
        }
    }

    /// Joins what the protocol and the networks know of each peer.
    fn peer_states(&self, networks: &mut [NetworkState]) -> Vec<PeerState> {
        let all = networks.iter_mut().flat_map(|network| std::mem::take(&mut network.peers));
        let mut known: HashMap<_, _> = all.map(|(peer, name, it)| (peer, (name, it))).collect();
        let state = |(peer, counts)| {
            let (in_use, network) = known.remove(&peer).unwrap_or_default();
            let address = self.arrivals.directory.address(peer);
            let name = in_use.map(|it| it.name);
            let route = self.routes.route(&address.view()).map(|route| route.using(name));
            let reason = self.routes.reason(&address.view(), route, in_use);
            let fault = self.arrivals.directory.fault(peer).cloned();
            PeerState { peer, transport: route.map(Route::name), reason, fault, counts, network }
        };
        self.arrivals.protocol.counts().map(state).collect()
    }

    /// What `TAGWIRE_REPORT` prints.
    pub fn report(&self) -> String {
        report::close::write(&self.snapshot())
    }

    /// See [`Endpoint::stats`](crate::Endpoint::stats). It looks at no queue.
    pub fn stats(&self) -> Stats {
        let unexpected_peak = self.arrivals.protocol.unexpected_peak();
        let mut stats = Stats { unexpected_peak, adapter_retries: Some(0), ..Stats::default() };
        for (_, counts) in self.arrivals.protocol.counts() {
            stats.sent += counts.sent;
            stats.sent_bytes += counts.sent_bytes;
            stats.received += counts.received;
            stats.received_bytes += counts.received_bytes;
            stats.received_by_rendezvous += counts.offered;
        }
        self.routes.count(&mut stats);
        stats
    }
}
