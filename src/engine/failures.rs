//! Lost peers and failed operations, as errors that name the peer.

use tagwire_rendezvous::{Completion, Outcome};
use tagwire_transports::{Fault, PeerId};

use super::Engine;
use crate::routes::Route;
use crate::{Error, Peer, Result, Status};

impl Engine {
    /// Whether the peer with this number is lost.
    pub fn has_lost(&self, peer: PeerId) -> bool {
        self.arrivals.directory.fault(peer).is_some()
    }

    /// Whether it is lost, but not known to have failed: it closed, or it was gone before any message.
    /// On a network, that looks like a peer that has never answered.
    pub fn has_left(&self, peer: PeerId) -> bool {
        match self.arrivals.directory.fault(peer) {
            Some(Fault::Closed | Fault::Removed | Fault::Gone) => true,
            Some(Fault::Unanswered(_)) => self.arrivals.protocol.has_had_no_message(peer),
            Some(Fault::Died | Fault::Corrupt(_) | Fault::Other(_)) | None => false,
        }
    }

    /// Whether a peer that it knows is reached over shared memory.
    pub fn shares_host(&self, peer: PeerId) -> bool {
        let address = self.arrivals.directory.address(peer);
        matches!(self.routes.route(&address.view()), Some(Route::Shm { .. }))
    }

    /// What carries a peer that it knows.
    pub(crate) fn path(&self, peer: PeerId) -> Option<crate::routes::Path> {
        self.arrivals.directory.check(peer).ok()?;
        self.routes.path(peer, &self.arrivals.directory.address(peer).view())
    }

    /// What a completion means, for an operation whose buffer had this capacity.
    #[inline]
    pub fn result(&self, completion: &Completion, capacity: usize) -> Result<Status> {
        match *completion {
            Completion { outcome: Outcome::Done, peer, bits, len, word, .. } => {
                Ok(Status::new(peer, bits, len, word))
            }
            _ => self.any_result(completion, capacity),
        }
    }

    #[inline(never)]
    fn any_result(&self, completion: &Completion, capacity: usize) -> Result<Status> {
        let &Completion { peer, bits, len, word, outcome, .. } = completion;
        let status = Status::new(peer, bits, len.min(capacity), word);
        Err(match outcome {
            Outcome::Done => return Ok(status),
            Outcome::Truncated => Error::Truncated { status, len },
            Outcome::Cancelled => Error::Cancelled,
            Outcome::PeerLost => self.lost(PeerId(peer)),
            Outcome::Declined => {
                self.lost_for(PeerId(peer), "it closed its endpoint without receiving the message")
            }
            Outcome::CallbackFailed => Error::Callback,
            Outcome::SenderFailed => Error::SenderFailed(status.source),
        })
    }

    #[cold]
    pub(super) fn lost(&self, peer: PeerId) -> Error {
        let fault = self.arrivals.directory.fault(peer);
        self.lost_for(peer, &fault.map(ToString::to_string).unwrap_or_default())
    }

    fn lost_for(&self, peer: PeerId, cause: &str) -> Error {
        let address = self.arrivals.directory.address(peer);
        let route = self.routes.route_in_use(peer, &address.view());
        let route = route.map(|it| format!(" ({}, over {})", it.place(&address.view()), it.name()));
        let name = self.arrivals.directory.name_of(peer);
        let description = format!("{name}{} is lost: {cause}", route.unwrap_or_default());
        Error::PeerLost { peer: Peer(peer), description }
    }
}
