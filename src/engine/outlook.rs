//! Whether more is about to arrive, for a call that [catches up](crate::driver::Driver::catch_up).

use super::Engine;

/// The strongest reason to expect more traffic.
#[derive(Clone, Copy)]
pub(crate) enum Outlook {
    /// A message has begun to arrive, or frames wait for room.
    Transfer,
    /// Sends wait for an answer.
    Sends,
    /// Receives are posted.
    Receives,
    Nothing,
}

impl Engine {
    /// After a poll that found work: whether another might serve the caller. It would not if that
    /// poll has ended the last operation.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        let protocol = &self.arrivals.protocol;
        !(self.arrivals.queues.posted.is_empty()
            && protocol.has_completions()
            && protocol.is_at_rest())
    }

    /// Polls, and gives the outlook if nothing happened.
    pub(crate) fn poll_ahead(&mut self) -> Option<Outlook> {
        if !self.is_open() {
            return Some(Outlook::Nothing);
        }
        let before = self.activity;
        self.progress();
        let protocol = &self.arrivals.protocol;
        (self.activity == before).then(|| match () {
            () if protocol.is_mid_transfer() => Outlook::Transfer,
            () if !protocol.holds_nothing() => Outlook::Sends,
            () if !self.arrivals.queues.posted.is_empty() => Outlook::Receives,
            () => Outlook::Nothing,
        })
    }
}
