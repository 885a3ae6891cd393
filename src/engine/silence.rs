//! Warns, once for each peer, of a silence that holds something up.

use tagwire_transports::{PeerId, Silence};

use super::arrivals::Arrivals;
use crate::report::warning::warn;

impl Arrivals {
    /// Says whether anything waits for the peer. If not it may well have ended, which is no fault.
    #[cold]
    pub(super) fn on_silence(&mut self, peer: PeerId, silence: &Silence) -> bool {
        let send =
            self.protocol.waiting_sends().find(|it| it.send.peer == peer).map(|it| it.send.bits);
        let receive = || self.queues.posted.iter().find(|(it, _)| it.source == Some(peer.0));
        let bits = send.or_else(|| receive().map(|(pattern, _)| pattern.bits));
        let is_awaited = (silence.is_owed && !self.is_stranger(peer))
            || self.protocol.is_receiving_from(peer)
            || bits.is_some();
        if is_awaited && self.directory.warned.insert(peer) {
            let (address, names) = (self.directory.address(peer), &self.directory.names);
            warn(format_args!(
                "{} is still waiting for {} ({}){}: {}",
                names.own(),
                self.directory.name_of(peer),
                address.view().place(),
                bits.map(|bits| names.occasion(bits)).unwrap_or_default(),
                silence.description
            ));
        }
        is_awaited
    }
}
