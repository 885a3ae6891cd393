//! The engine in words: errors that name their peer, and the report at close.

use std::fmt::Write;

use tagwire_rendezvous::{Completion, Counts, Outcome};
use tagwire_transports::PeerId;

use super::arrivals::Arrivals;
use super::routes::{Route, Routes};
use crate::{Error, Peer, Result, Status};

/// A view of an engine, for describing it.
pub(super) struct Explainer<'a> {
    pub routes: &'a Routes,
    pub arrivals: &'a Arrivals,
}

impl Explainer<'_> {
    fn route(&self, peer: PeerId) -> Option<Route> {
        self.routes.choose(&self.arrivals.directory.address(peer).view()).ok()
    }

    fn lost_for(&self, peer: PeerId, cause: &str) -> Error {
        let route = self.route(peer).map(|it| format!(" ({}, over {})", it.place(), it.name()));
        let description = format!("peer {}{} is lost: {cause}", peer.0, route.unwrap_or_default());
        Error::PeerLost { peer: Peer(peer), description }
    }

    pub fn lost(&self, peer: PeerId) -> Error {
        let fault = self.arrivals.directory.fault(peer);
        self.lost_for(peer, &fault.map(ToString::to_string).unwrap_or_default())
    }

    /// The result of an operation whose buffer had this capacity.
    pub fn result(&self, completion: &Completion, capacity: usize) -> Result<Status> {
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

    /// One line for each peer that was used, and one for the endpoint.
    pub fn report(&self) -> String {
        let (pid, mut text) = (std::process::id(), String::new());
        for (peer, counts) in self.arrivals.protocol.counts() {
            let Counts { sent, sent_bytes, frames, coalesced, .. } = counts;
            let Counts { received, received_bytes, offered, fetched, .. } = counts;
            let route = self.route(peer);
            let (name, why) = route.map_or(("none", "unreachable"), |it| (it.name(), it.reason()));
            let _ = writeln!(
                text,
                "tagwire: pid={pid} peer={} transport={name} why=\"{why}\" sent={sent} \
                 sent_bytes={sent_bytes} received={received} received_bytes={received_bytes} \
                 frames={frames} coalesced={coalesced} offered={offered} fetched={fetched}",
                peer.0
            );
        }
        let peak = self.arrivals.protocol.unexpected_peak();
        text + &format!("tagwire: pid={pid} unexpected_peak={peak}\n")
    }
}
