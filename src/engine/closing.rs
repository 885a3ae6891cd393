//! An engine's end: who may bring it about, and what becomes of the receives and messages left.

use std::io::Write;

use tagwire_rendezvous::{Completion, Outcome, Unwanted};
use tagwire_transports::PeerId;

use super::arrivals::Arrivals;
use super::probes::Probes;
use crate::Settings;

pub(super) struct Lifecycle {
    /// The process that may speak for the endpoint, until it is shut down. A forked child may not.
    owner: Option<u32>,
    reports: bool,
}

impl Lifecycle {
    pub fn begin(settings: &Settings) -> Self {
        Self { owner: Some(std::process::id()), reports: settings.report }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.owner.is_some()
    }

    /// Prints the report of an orderly close, if the settings ask for one.
    pub fn print_report(&self, report: impl FnOnce() -> String) {
        if self.reports {
            // One write for each line keeps those of different ranks apart.
            for line in report().split_inclusive('\n') {
                let _ = std::io::stderr().write_all(line.as_bytes());
            }
        }
    }

    /// Says whether the caller is the one to shut the transports down, which is so at most once.
    pub fn end(&mut self) -> bool {
        self.owner.take() == Some(std::process::id())
    }
}

pub(super) fn cancel_receives(Arrivals { protocol, queues, .. }: &mut Arrivals) {
    for (_, receive) in queues.posted.take_where(|_, _| true) {
        protocol.complete(Completion::unmatched(receive.token, 0, Outcome::Cancelled));
    }
}

/// Tells the senders of the messages that wait for a receive that none will come.
pub(super) fn decline_messages(
    Arrivals { protocol, queues, .. }: &mut Arrivals,
    probes: &mut Probes,
) {
    let unmatched = queues.unexpected.take_where(|_, _| true);
    for (envelope, message) in unmatched.into_iter().chain(probes.redeem_all()) {
        protocol.decline(PeerId(envelope.source), message, Unwanted::Closing);
    }
}
