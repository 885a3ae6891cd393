//! The sending half of a channel.
//!
//! A send completes when its last byte is with the transport, or when the peer answers, and never
//! before. The queues are held only while the channel is due or something is in them.

mod backlog;
mod queues;

use crate::credit::{Allowance, Cost, Notice, Request};
use tagwire_transports::{Link, LinkId, PeerId, Transport};

pub(crate) use self::queues::Queues;
use crate::channel::Counts;
use crate::completion::Completions;
use crate::pooled::{BlockPool, Pooled};
use crate::wire::{Control, SendId, Violation};
use crate::{Completion, Outcome, Source, Unwanted};

/// A message to send.
#[derive(Clone, Copy, Debug)]
pub struct Send {
    /// Its data.
    pub source: Source,
    /// What receives match it by.
    pub bits: u64,
    /// Comes back in the completion.
    pub token: u64,
    /// Where it goes.
    pub peer: PeerId,
    /// Travels with it, for the runtime.
    pub word: u32,
    /// Whether it completes only once it is matched.
    pub synchronous: bool,
    /// Whether its sender polls until it completes.
    pub awaited: bool,
}

impl Send {
    /// Its end.
    #[inline]
    pub fn completion(&self, outcome: Outcome) -> Completion {
        let Self { token, bits, word, .. } = *self;
        Completion { token, bits, len: self.source.len(), peer: self.peer.0, word, outcome }
    }
}

/// What keeps a send from ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitingFor {
    /// Its envelope has gone, and the peer has not answered.
    Match,
    /// The peer has not drained its frames, or not answered a request for eager credit.
    Credit,
}

/// A send that has not ended.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    /// The send.
    pub send: Send,
    /// Its length in bytes.
    pub len: usize,
    /// What it waits for.
    pub waits_for: WaitingFor,
    /// The eager credit that is left toward its peer.
    pub credit: u64,
}

/// What an outbox waits for once it has written all that it can.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    /// A new send or a record from the peer, either of which wakes its channel.
    News,
    /// Room on its link, or the next poll, for more of its stream.
    Room,
    /// Room that its link [shares with others](Transport::is_congested).
    SharedRoom,
}

/// Where the peer's frames go, and what may go eagerly.
pub(crate) struct SendParams {
    link: LinkId,
    eager_limit: u32,
    allowance: Allowance,
}

impl SendParams {
    fn nothing_eager(link: LinkId) -> Self {
        Self { link, eager_limit: 0, allowance: Allowance::default() }
    }
}

/// All that changes it, but `pay`, comes between `wake` and `rest`.
pub(crate) struct Outbox {
    params: SendParams,
    queues: Pooled<Queues>,
}

impl Outbox {
    /// An outbox that can only queue, until it is linked.
    pub fn new() -> Self {
        Self { params: SendParams::nothing_eager(LinkId::NONE), queues: Pooled::default() }
    }

    #[inline]
    pub fn wake(&mut self, block_pool: &mut BlockPool<Queues>) {
        self.queues.borrow(block_pool);
    }

    #[inline]
    pub fn rest(&mut self, block_pool: &mut BlockPool<Queues>) {
        self.queues.give_back_if(block_pool, Queues::is_quiet);
    }

    /// Gives it a way to a peer whose limit on unexpected payload is `peer_limit`.
    pub fn set_link(&mut self, link: Link, peer_limit: u64) {
        (self.params.link, self.params.eager_limit) = (link.id, link.eager_limit);
        if let Some(arrival) = link.arrival {
            self.params.allowance = Allowance::first(peer_limit, arrival);
            self.tell(Control::Request(Request::Claim(arrival)));
        }
    }

    pub fn waiting(&self) -> impl Iterator<Item = Waiting> {
        let credit = self.params.allowance.unspent();
        let sends = self.queues.get().into_iter().flat_map(Queues::sends);
        sends.map(move |(send, waits_for)| Waiting {
            send,
            len: send.source.len(),
            waits_for,
            credit,
        })
    }

    pub fn link(&self) -> Option<LinkId> {
        (self.params.link != LinkId::NONE).then_some(self.params.link)
    }

    /// Whether a new message would overtake nothing that it has to follow.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.queues.get().is_none_or(Queues::is_clear)
    }

    /// The link for a message that may go in one frame now. Pairs with `pay`, if it does.
    #[inline(always)]
    pub fn link_for_now(&self, len: usize) -> Option<LinkId> {
        let may_go = self.is_clear()
            && len <= self.params.eager_limit as usize
            && self.params.allowance.covers(Cost::of(len));
        may_go.then_some(self.params.link)
    }

    /// Whether a long message of this length would go at once only with more credit.
    pub fn lacks_credit(&self, len: usize) -> bool {
        self.params.allowance.pays_for_long && !self.params.allowance.covers(Cost::of(len))
    }

    #[inline(always)]
    pub fn pay(&mut self, len: usize) {
        self.params.allowance.pay(Cost::of(len));
    }

    #[inline]
    pub fn push(&mut self, send: Send) {
        self.queues.held().push(send);
    }

    /// See [`Protocol::cancel_send`](crate::Protocol::cancel_send).
    pub fn cancel(&mut self, token: u64, done: &mut Completions) -> bool {
        self.queues.held().cancel(token, &mut self.params.allowance, done)
    }

    /// The sends that have not left, in order.
    pub fn queued(&mut self) -> impl Iterator<Item = &mut Send> {
        let has_work = self.has_work();
        has_work.then(|| self.queues.held().queued()).into_iter().flatten()
    }

    pub fn tell(&mut self, control: Control) {
        self.queues.held().tell(control);
    }

    pub fn on_credit(&mut self, notice: Notice) {
        match notice {
            Notice::Grant(total) => self.params.allowance.grant(total),
            Notice::Refuse => self.params.allowance.refuse(),
            Notice::Recall => {
                let unspent = self.params.allowance.recall();
                self.tell(Control::Request(Request::Repay(unspent)));
            }
        }
    }

    /// Takes a CTS: the peer wants `len` bytes of an offer in frames.
    pub fn on_accept(&mut self, id: SendId, len: usize) -> Result<(), Violation> {
        self.queues.held().on_accept(id, len)
    }

    /// The peer has finished with a send.
    pub fn on_done(
        &mut self,
        id: SendId,
        declined: Option<Unwanted>,
        done: &mut Completions,
    ) -> Result<(), Violation> {
        self.queues.held().on_done(id, declined, done)
    }

    /// Whether anything has yet to be written.
    pub fn has_work(&self) -> bool {
        self.queues.get().is_some_and(Queues::has_work)
    }

    pub fn is_quiet(&self) -> bool {
        self.queues.get().is_none_or(Queues::is_quiet)
    }

    /// Writes as much as the transport takes.
    #[inline]
    pub fn flush(
        &mut self,
        via: &mut impl Transport,
        coalesce: bool,
        is_paused: bool,
        counts: &mut Counts,
        done: &mut Completions,
    ) -> Next {
        let queues = self.queues.held();
        via.begin_burst(self.params.link);
        let caught_up = queues.flush(&mut self.params, via, coalesce, counts, done);
        let has_streamed = is_paused || queues.flush_streams(self.params.link, via, counts, done);
        via.end_burst(self.params.link);
        match caught_up && has_streamed {
            true => Next::News,
            false if via.is_congested(self.params.link) => Next::SharedRoom,
            false => Next::Room,
        }
    }

    /// Refuses `link_for_now` from here on. What is queued can go on `with` the result.
    pub fn take_params(&mut self) -> SendParams {
        let nothing = SendParams::nothing_eager(self.params.link);
        std::mem::replace(&mut self.params, nothing)
    }

    /// Acts as if `take_params` had not given `params`.
    pub fn with<T>(&mut self, params: &mut SendParams, act: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.params, params);
        let result = act(self);
        std::mem::swap(&mut self.params, params);
        result
    }

    /// Refuses `link_for_now` from here on, for a peer whose answers will be ignored.
    pub fn stop(&mut self) {
        self.queues.held().forget_cancels();
        self.params = SendParams::nothing_eager(self.params.link);
    }

    /// Fails every send, for a peer that is lost, and refuses `link_for_now` from here on.
    pub fn fail(&mut self, via: &mut impl Transport, done: &mut Completions) {
        self.queues.held().fail(self.params.link, via, done);
        self.params = SendParams::nothing_eager(self.params.link);
    }
}
