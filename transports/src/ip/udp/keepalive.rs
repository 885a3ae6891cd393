//! Finds out that a peer is gone: probes quiet ones, and reads what the network reports of
//! datagrams that did not arrive.

use zerocopy::FromBytes;
use zerocopy::little_endian::U64;

use super::hub::Hub;
use super::peer::Slot;
use super::signals::Sign;
use super::wire::DatagramHeader;
use crate::reliable::keepalive::Rounds;
use crate::reliable::{NEVER, Nanos};

/// The most reports looked at in one poll.
const BATCH: usize = 16;
/// A probe is what draws a report, so this bounds how long a dead process goes unnoticed.
const LONGEST_ROUND: Nanos = 5_000_000_000;

#[derive(Default)]
pub struct Keepalive {
    rounds: Rounds,
    /// Peers whose ports are closed. What they sent before may still be in the socket.
    refusing: Vec<Slot>,
}

impl Keepalive {
    #[inline]
    pub fn deadline(&self, hub: &Hub) -> Nanos {
        if hub.peers.count() == 0 { NEVER } else { self.rounds.due }
    }

    /// Goes on with the round, and says whether that has ended.
    pub fn advance(&mut self, hub: &mut Hub) -> bool {
        for slot in self.rounds.advance(hub.peers.count(), hub.now, hub.patience, LONGEST_ROUND) {
            let peer = &mut hub.peers[slot];
            if peer.is_live() && !std::mem::take(&mut peer.was_heard) {
                peer.stream.trim();
                peer.stream.prober.ping(hub.now);
                hub.schedule(slot);
            }
        }
        self.rounds.is_between()
    }

    /// A report counts only if it quotes both identities, so no third party can forge one.
    #[cold]
    pub fn read_reports(&mut self, hub: &mut Hub) {
        for _ in 0..BATCH {
            let mut quote = [0; DatagramHeader::LEN];
            let Some((code, len)) = hub.send_queue.socket.take_report(&mut quote) else {
                hub.send_queue.has_reports = false;
                return;
            };
            let ids = <[U64; 2]>::read_from_prefix(&quote[..len]).ok().map(|(ids, _)| ids);
            let ours = ids.filter(|[_, from]| from.get() == hub.send_queue.id);
            let head: DatagramHeader = zerocopy::transmute!(quote);
            if ours.is_some() && head.kind == DatagramHeader::SIGNAL {
                hub.note(|| Sign::Failed { to: head.to.get(), label: head.offset.get(), code });
                continue;
            }
            match (ours.and_then(|[to, _]| hub.peers.find(to.get())), code) {
                (Some(slot), libc::ECONNREFUSED) if self.refusing.contains(&slot) => {}
                (Some(slot), libc::ECONNREFUSED) => self.refusing.push(slot),
                (Some(slot), _) => hub.failed(slot, code),
                (None, _) => {}
            }
        }
    }

    /// Whether a further poll is needed, even if nothing comes.
    pub fn is_busy(&self, hub: &Hub) -> bool {
        hub.send_queue.has_reports || !self.refusing.is_empty()
    }

    /// The socket has been found empty since the reports were read.
    #[inline]
    pub fn on_drained(&mut self, hub: &mut Hub) {
        while let Some(slot) = self.refusing.pop() {
            hub.refused(slot);
        }
    }
}
