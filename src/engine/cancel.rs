//! Cancelling sends and receives.

use tagwire_matching::Ticket;
use tagwire_rendezvous::{Completion, Outcome, Receive};
use tagwire_transports::PeerId;

use super::Engine;

/// What a front end keeps in order to cancel an operation, besides its token.
#[derive(Clone, Copy, Debug)]
pub enum Cancel {
    /// A receive that had its message at its start.
    Never,
    /// A receive that was posted.
    Receive(Ticket),
    /// A send to this peer.
    Send(PeerId),
}

impl From<Option<Ticket>> for Cancel {
    #[inline(always)]
    fn from(ticket: Option<Ticket>) -> Self {
        ticket.map_or(Self::Never, Self::Receive)
    }
}

impl Engine {
    /// Does `cancel` or `cancel_send`.
    pub fn cancel_operation(&mut self, how: Cancel, token: u64) -> bool {
        match how {
            Cancel::Never => false,
            Cancel::Receive(ticket) => self.cancel(ticket),
            Cancel::Send(peer) => self.cancel_send(peer, token),
        }
    }

    /// Ends a receive that has not matched; false if it has.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let cancelled =
            |receive: Receive| Completion::unmatched(receive.token, 0, Outcome::Cancelled);
        let completion = self.withdraw(ticket).map(cancelled);
        completion.map(|completion| self.arrivals.protocol.complete(completion)).is_some()
    }

    /// Ends each such receive whose context, the upper half of the match bits, is this one.
    pub fn cancel_context(&mut self, context: u32) {
        self.activity.advance();
        let posted = &mut self.arrivals.queues.posted;
        for (_, receive) in posted.take_where(|it, _| it.bits >> 32 == u64::from(context)) {
            let cancelled = Completion::unmatched(receive.token, 0, Outcome::Cancelled);
            self.arrivals.protocol.complete(cancelled);
        }
    }

    /// Cancels the send to this peer that alone has this token, or asks the peer to; its completion
    /// says which way it went. False if it is too late for that.
    pub fn cancel_send(&mut self, peer: PeerId, token: u64) -> bool {
        self.activity.advance();
        let is_in_time = self.arrivals.protocol.cancel_send(peer, token);
        self.flush();
        is_in_time
    }

    /// Takes back a receive that has not matched. It gets no completion.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<Receive> {
        self.activity.advance();
        self.arrivals.queues.posted.cancel(ticket)
    }
}
