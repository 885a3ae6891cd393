//! Telling the user which peers are lost, and removing peers.

use std::collections::VecDeque;
use std::time::Duration;

use tagwire_matching::Pattern;
use tagwire_rendezvous::{Completion, Outcome, Unwanted};
use tagwire_transports::{Fault, PeerId, Transport};

use super::Engine;
use super::arrivals::Arrivals;
use crate::{Error, Result};

/// The longest sleep while a removed peer's link waits for its frames to be delivered.
const REMOVAL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Losses {
    /// The lost peers that the user has not taken, oldest first.
    untaken: VecDeque<PeerId>,
    end_any_source: bool,
    /// Whether both of those hold, in one flag for a receive from any source to read.
    ends_any_source_now: bool,
}

impl Losses {
    #[inline(always)]
    pub fn allow_any_source(&self) -> bool {
        !self.ends_any_source_now
    }

    /// The peer whose loss keeps a receive or probe from any source from waiting.
    pub fn obstacle(&self) -> Option<PeerId> {
        self.untaken.front().copied().filter(|_| self.end_any_source)
    }
}

impl Arrivals {
    /// Takes a transport's report that a peer is gone.
    pub(super) fn on_lost(&mut self, peer: PeerId, fault: Fault) {
        self.protocol.on_lost(peer);
        if !self.directory.is_removed(peer) {
            self.directory.set_fault(peer, fault);
            if !self.is_stranger(peer) {
                self.fail_receives(Some(peer.0), peer);
                self.change_losses(|losses| losses.untaken.push_back(peer));
            }
        }
    }

    fn change_losses<T>(&mut self, change: impl FnOnce(&mut Losses) -> T) -> T {
        let result = change(&mut self.losses);
        let obstacle = self.losses.obstacle();
        let did = std::mem::replace(&mut self.losses.ends_any_source_now, obstacle.is_some());
        if let Some(peer) = obstacle.filter(|_| !did) {
            self.fail_receives(None, peer);
        }
        result
    }

    /// Ends the waiting receives from this source with the loss of `peer`.
    fn fail_receives(&mut self, source: Option<u32>, peer: PeerId) {
        for (pattern, receive) in self.queues.posted.take_where(|it, _| it.source == source) {
            let unmatched = Completion::unmatched(receive.token, peer.0, Outcome::PeerLost);
            self.protocol.complete(Completion { bits: pattern.bits, ..unmatched });
        }
    }
}

impl Engine {
    pub(super) fn longest_sleep_for_removals(&self) -> Duration {
        if self.arrivals.protocol.is_removing() { REMOVAL_INTERVAL } else { Duration::MAX }
    }

    /// See [`Endpoint::watch_peer`](crate::Endpoint::watch_peer).
    pub fn watch_peer(&mut self, peer: PeerId) -> Result<()> {
        self.arrivals.directory.check(peer)?;
        self.activity.advance();
        self.arrivals.strangers.any_watched = true;
        if self.arrivals.strangers.remove(peer) && self.has_lost(peer) {
            self.arrivals.change_losses(|losses| losses.untaken.push_back(peer));
        }
        self.arrivals.protocol.open(peer);
        self.flush();
        Ok(())
    }

    /// See [`Endpoint::take_lost_peer`](crate::Endpoint::take_lost_peer).
    pub fn take_lost_peer(&mut self) -> Option<(PeerId, Error)> {
        let peer = self.arrivals.change_losses(|losses| losses.untaken.pop_front())?;
        Some((peer, self.lost(peer)))
    }

    /// See [`Endpoint::fail_any_source_on_loss`](crate::Endpoint::fail_any_source_on_loss).
    pub fn fail_any_source_on_loss(&mut self, on: bool) {
        self.activity.advance();
        self.arrivals.change_losses(|losses| losses.end_any_source = on);
    }

    /// Loses a peer that the launcher knows to be dead. What it has sent can still be received.
    pub fn declare_dead(&mut self, peer: PeerId) {
        self.progress();
        if let Some(link) = self.arrivals.protocol.link_to(peer) {
            self.routes.disconnect(link, Fault::Died);
            self.progress();
        }
    }

    /// See [`Endpoint::remove_peer`](crate::Endpoint::remove_peer).
    pub fn remove_peer(&mut self, peer: PeerId) -> Result<()> {
        // Even a peer that was never used needs a link, on which to learn of the end.
        self.watch_peer(peer)?;
        self.remove_after_copies(peer);
        let arrivals = &mut self.arrivals;
        arrivals.directory.set_fault(peer, Fault::Removed);
        arrivals.change_losses(|losses| losses.untaken.retain(|&it| it != peer));
        arrivals.fail_receives(Some(peer.0), peer);
        let all = Pattern { source: Some(peer.0), bits: 0, ignore: u64::MAX };
        while let Some((_, message)) = arrivals.queues.unexpected.take(&all) {
            arrivals.protocol.decline(peer, message, Unwanted::Closing);
        }
        self.flush();
        self.progress();
        Ok(())
    }
}
