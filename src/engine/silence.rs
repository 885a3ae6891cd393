//! Warns, once for each peer, of a silence that holds something up.

use std::io::Write;

use tagwire_transports::{PeerId, Silence};

use super::arrivals::Arrivals;
use crate::address::Origin;
use crate::report::words;

impl Arrivals {
    /// Says whether anything waits for the peer. If not it may well have ended, which is no fault.
    #[cold]
    pub(super) fn on_silence(&mut self, peer: PeerId, silence: &Silence) -> bool {
        let is_awaited = (silence.is_owed && !self.is_stranger(peer))
            || self.protocol.is_receiving_from(peer)
            || self.protocol.waiting_sends().any(|it| it.send.peer == peer)
            || self.queues.posted.iter().any(|(pattern, _)| pattern.source == Some(peer.0));
        if is_awaited && self.directory.warned.insert(peer) {
            let address = self.directory.address(peer);
            let Origin { pid, host } = Origin::here();
            let line = format!(
                "tagwire: warning: {} is still waiting for {} ({}): {}\n",
                words::rank_and_process(self.directory.own_rank, pid, &host),
                self.directory.name_of(peer),
                address.view().place(),
                silence.description
            );
            // One write keeps the lines of different ranks apart.
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
        is_awaited
    }
}
