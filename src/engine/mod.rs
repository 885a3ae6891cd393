//! The engine: matching, protocol and transports, wired together for one thread at a time.
//!
//! Nothing here blocks. An operation is started with a token, and ends in exactly one
//! [`Completion`] with that token. The engine never calls back, except to pack and unpack, so the
//! taker of a completion may start new operations at once.

mod arrivals;
mod awaiting;
mod cancel;
mod closing;
mod copies;
mod directory;
mod failures;
mod helping;
mod inject;
mod inquiry;
mod losses;
mod outlook;
mod probes;
mod retired;
mod shortcuts;
mod silence;
mod snapshot;
mod standstill;

use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use tagwire_matching::{Envelope, Pattern, Ticket};
use tagwire_rendezvous::{
    Completion, Config, Message, Outcome, Protocol, Receive, Retry, Send, Unwanted,
};
use tagwire_transports::shm::RingSigns;
use tagwire_transports::{LARGE, PeerId, Transport};

use self::arrivals::{Arrivals, Queues};
pub use self::cancel::Cancel;
use self::closing::Lifecycle;
use self::copies::Copies;
use self::directory::Directory;
pub(crate) use self::inject::Injection;
use self::inject::Injections;
use self::inquiry::Inquiry;
pub(crate) use self::inquiry::mpi_call;
pub use self::inquiry::{Asked, Awaited};
use self::losses::Losses;
pub(crate) use self::outlook::Outlook;
use self::probes::Probes;
pub use self::probes::{Claim, Found};
pub use self::snapshot::{PeerState, Snapshot};
use self::standstill::Standstill;
pub(crate) use self::standstill::never_waits;
use crate::activity::Activity;
use crate::roster::Roster;
use crate::routes::{self, Groups, Routes, Simulated};
use crate::{Memory, Result, Settings};

/// One endpoint's state. Once it is closed or shut down, no operation may be started or polled.
pub struct Engine {
    routes: Routes,
    arrivals: Arrivals,
    probes: Probes,
    copies: Copies,
    activity: Activity,
    /// Counts the calls of `recv_now`, and wraps.
    shortcuts: u8,
    polls_to_look: u8,
    life: Lifecycle,
    standstill: Box<Standstill>,
    injections: Box<Injections>,
    inquiry: Box<Inquiry>,
}

impl Engine {
    /// Opens an endpoint.
    pub fn open(settings: &Settings) -> Result<Self> {
        Self::open_as(settings, routes::random_id()?)
    }

    /// Opens an endpoint with this identity, which no other may have.
    pub(crate) fn open_as(settings: &Settings, id: u64) -> Result<Self> {
        Ok(Self::new(settings, Routes::open(settings, id)?))
    }

    /// Has each rank's number be that rank. It comes before any peer is added.
    pub(crate) fn reserve(&mut self, roster: Roster) {
        self.arrivals.directory.reserve(roster);
    }

    /// Opens an endpoint that has only the given ports, and takes nothing from the host: no shared
    /// memory, descriptor, clock or randomness. The first port gives the identity and the buffer
    /// counts. The settings for finding a device and for the pin budget are not used.
    pub fn open_simulated(
        settings: &Settings,
        ports: impl IntoIterator<Item = Simulated>,
    ) -> Result<Self> {
        let routes = Routes::simulated(settings, ports.into_iter().collect())?;
        let mut engine = Self::new(settings, routes);
        engine.standstill.simulate();
        Ok(engine)
    }

    fn new(settings: &Settings, routes: Routes) -> Self {
        let protocol = Protocol::new(Config {
            unexpected_limit: settings.unexpected_budget(),
            buffers_below: if settings.eager_limit.is_none() { LARGE } else { 0 },
            coalesce: settings.coalesce,
        });
        let directory = Directory::with_capacity(settings.expected_peers.unwrap_or(0) as usize);
        Self {
            routes,
            arrivals: Arrivals {
                protocol,
                queues: Queues::default(),
                directory,
                losses: Losses::default(),
                is_waiting: false,
                evidence: Box::default(),
                strangers: Default::default(),
            },
            probes: Probes::default(),
            copies: Copies::default(),
            activity: Activity::default(),
            shortcuts: 0,
            polls_to_look: helping::POLLS_PER_LOOK,
            life: Lifecycle::begin(settings),
            standstill: Box::new(Standstill::new(settings)),
            injections: Box::new(Injections::new(settings)),
            inquiry: Box::default(),
        }
    }

    /// See [`Endpoint::alloc`](crate::Endpoint::alloc).
    pub fn alloc(&mut self, len: usize) -> Result<Memory> {
        self.routes.alloc(len)
    }

    /// Memory that peers on this host can map, if there is any to be had, and that is ordinary
    /// otherwise: a page takes room once it is used, and a forked child has its own copy.
    pub fn alloc_ordinary(&mut self, len: usize) -> Option<Memory> {
        self.routes.alloc_ordinary(len)
    }

    /// What peers need to reach this endpoint.
    pub fn address(&self) -> &[u8] {
        self.routes.address()
    }

    /// See [`Endpoint::name`](crate::Endpoint::name).
    pub fn name(&self) -> Result<[u8; crate::NAME_LEN]> {
        self.routes.name()
    }

    /// The peer with this address. Nothing is connected until it is used.
    pub fn add_peer(&mut self, address: &[u8]) -> Result<PeerId> {
        self.arrivals.directory.add(address, |address| self.routes.admit(address))
    }

    /// Whether it has the address of the peer with this number.
    pub fn knows(&self, peer: PeerId) -> bool {
        self.arrivals.protocol.is_open(peer) || self.arrivals.directory.check(peer).is_ok()
    }

    /// Sends a small message at once, with no completion; or returns false, having done nothing.
    #[inline(always)]
    pub(crate) fn send_now(&mut self, peer: PeerId, bits: u64, word: u32, data: &[u8]) -> bool {
        self.activity.advance();
        self.arrivals.protocol.send_now(
            #[inline(always)]
            |link, header, data: &[u8]| self.routes.send(link, header, data),
            peer,
            bits,
            word,
            data,
        ) || self.send_in_pieces(peer, bits, word, data)
    }

    /// Starts a send. If it ends at once, its completion is returned instead of queued.
    #[inline(always)]
    pub fn start_send(&mut self, send: Send) -> Result<Option<Completion>> {
        self.start_borrowed(&send)
    }

    /// The same, with no copy of a send that ends at once.
    #[inline(always)]
    pub(crate) fn start_borrowed(&mut self, send: &Send) -> Result<Option<Completion>> {
        if let Some(data) = send.source.bytes().filter(|_| !send.synchronous) {
            // One that is awaited ends sooner by a copy than by a round trip.
            if self.may_lend(send.peer, data)
                && !send.awaited
                && self.arrivals.protocol.lend(&mut self.routes, &{ *send })
            {
                self.activity.advance();
                return Ok(None);
            }
            if self.send_now(send.peer, send.bits, send.word, data) {
                return Ok(Some(send.completion(Outcome::Done)));
            }
        }
        self.queue_send(*send)
    }

    fn queue_send(&mut self, send: Send) -> Result<Option<Completion>> {
        // A run of sends would not see the credit that has come meanwhile, and turn to offers.
        if self.arrivals.protocol.is_offered_for_credit(&send) {
            self.poll();
        }
        if !self.arrivals.protocol.is_open(send.peer) {
            self.arrivals.directory.check(send.peer)?;
            if self.arrivals.directory.is_removed(send.peer) {
                return Ok(Some(send.completion(Outcome::PeerLost)));
            }
        }
        self.activity.advance();
        self.arrivals.protocol.send(send);
        self.flush();
        let completion = self.arrivals.protocol.pop_completion_of(send.token);
        if completion.is_none() && self.arrivals.protocol.is_held_up(send.peer) {
            self.copies.note(&send);
            // The credit that it waits for may have arrived already.
            self.poll();
            self.flush();
        }
        Ok(completion)
    }

    /// Starts a receive. The ticket, if it has to wait for its message, can cancel it.
    #[inline(always)]
    pub fn recv(&mut self, pattern: Pattern, receive: Receive) -> Result<Option<Ticket>> {
        if self.may_post(pattern.source) {
            return Ok(Some(self.post(pattern, receive)));
        }
        // The tuple is a copy made here alone, so the path above keeps its values in registers.
        self.recv_searching((pattern, receive))
    }

    #[inline(never)]
    fn recv_searching(&mut self, (pattern, receive): (Pattern, Receive)) -> Result<Option<Ticket>> {
        if let Some((envelope, message)) = self.arrivals.queues.unexpected.take(&pattern) {
            self.deliver(envelope, message, receive);
            return Ok(None);
        }
        self.await_source(pattern)?;
        Ok(Some(self.arrivals.queues.posted.push(pattern, receive)))
    }

    /// Makes sure that a wait for this pattern's source ends if that is lost.
    #[inline]
    fn await_source(&mut self, pattern: Pattern) -> Result<()> {
        let Some(peer) = pattern.source.map(PeerId) else {
            return self.arrivals.losses.obstacle().map_or(Ok(()), |peer| Err(self.lost(peer)));
        };
        if !self.arrivals.protocol.is_open(peer) {
            self.arrivals.directory.check(peer)?;
            self.arrivals.protocol.open(peer);
            self.activity.advance();
            if !self.arrivals.protocol.is_open(peer) {
                return Err(self.lost(peer));
            }
        }
        Ok(())
    }

    fn await_probe(&mut self, pattern: Pattern) -> Result<()> {
        self.await_source(pattern)?;
        self.probes.note_failure(pattern);
        Ok(())
    }

    #[inline]
    fn deliver(&mut self, envelope: Envelope, message: Message, receive: Receive) {
        self.activity.advance();
        self.arrivals.protocol.deliver(PeerId(envelope.source), envelope.bits, message, receive);
        self.flush();
    }

    /// Drops the unmatched messages that have this context as the upper half of their match bits,
    /// and those that come later. Their sends end as if they were buffered, unless synchronous.
    pub fn retire_context(&mut self, context: u32) {
        let Arrivals { protocol, queues, directory, .. } = &mut self.arrivals;
        queues.retired.insert(context);
        directory.names.contexts.remove(&context);
        let all = Pattern { source: None, bits: u64::from(context) << 32, ignore: u32::MAX.into() };
        while let Some((envelope, message)) = queues.unexpected.take(&all) {
            protocol.decline(PeerId(envelope.source), message, Unwanted::Retired);
        }
        self.flush();
    }

    /// Keeps a context's messages again, if it was retired.
    pub fn use_context(&mut self, context: u32) {
        self.arrivals.queues.retired.remove(context);
    }

    /// The message that a receive of this pattern would get now.
    pub fn probe(&mut self, pattern: Pattern) -> Result<Option<Found>> {
        match self.arrivals.queues.unexpected.peek(&pattern) {
            Some((envelope, message)) => Ok(Some(Found::new(envelope, message))),
            None => self.await_probe(pattern).map(|()| None),
        }
    }

    /// Takes that message out of matching. Pairs with `recv_claimed`.
    pub fn claim(&mut self, pattern: Pattern) -> Result<Option<(Found, Claim)>> {
        match self.probes.claim(&mut self.arrivals.queues, pattern) {
            None => self.await_probe(pattern).map(|()| None),
            claimed => Ok(claimed),
        }
    }

    /// Starts the receive of a claimed message; false if there is no such claim.
    pub fn recv_claimed(&mut self, claim: Claim, receive: Receive) -> bool {
        let claimed = self.probes.redeem(claim);
        claimed.map(|(envelope, message)| self.deliver(envelope, message, receive)).is_some()
    }

    /// Does a bounded amount of whatever is due, and says whether anything happened.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        self.progress_inline()
    }

    /// The same for a wait that polls until it ends. It may stop at a completion, though a standing
    /// receive's message has come too.
    #[inline(always)]
    pub fn progress_for_wait(&mut self) -> bool {
        self.arrivals.is_waiting = true;
        let worked = self.progress_inline();
        self.arrivals.is_waiting = false;
        worked
    }

    /// A `progress` for a caller that does little else. It is a lot of code.
    #[inline(always)]
    pub fn progress_inline(&mut self) -> bool {
        let mut worked = self.poll();
        if self.arrivals.protocol.wants_flush() {
            let before = self.activity;
            self.write(if worked { Retry::Few } else { Retry::All });
            worked |= self.activity != before;
        }
        if !worked && !self.arrivals.protocol.holds_nothing() {
            self.wait_on_peers();
        }
        worked || self.has_completions()
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        let worked = self.routes.poll(&mut self.arrivals);
        if worked {
            self.activity.advance();
        }
        worked
    }

    /// Changes whenever something happens that a waiter should look at.
    #[inline(always)]
    pub fn activity(&self) -> Activity {
        self.activity
    }

    /// Changes the activity, for something that has happened in a front end.
    pub fn stir(&mut self) {
        self.activity.advance();
    }

    /// A cheaper look than a poll, if nothing but a frame in shared memory can be awaited.
    pub(crate) fn ring_signs(&self) -> Option<RingSigns> {
        let busy = self.arrivals.protocol.wants_flush() || self.has_completions();
        let oldest = self.arrivals.queues.posted.iter().next();
        let source = oldest.and_then(|(pattern, _)| pattern.source).map(PeerId);
        if busy { None } else { self.routes.ring_signs(source) }
    }

    /// Whether each poll takes a system call.
    pub(crate) fn uses_sockets(&self) -> bool {
        self.routes.polls_by_system_call()
    }

    /// What a sleeper waits on.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.routes.descriptors()
    }

    /// Prepares for sleep. Unless that changes the activity, nothing is due until a descriptor is
    /// readable or the time returned has passed.
    pub fn arm(&mut self) -> Duration {
        self.arm_with(Routes::arm)
    }

    fn arm_with(&mut self, arm_routes: impl FnOnce(&mut Routes) -> Duration) -> Duration {
        // Frames that are refused now are the ones whose room is to be waited for.
        self.write(Retry::All);
        self.ring_for_help(true);
        let timeout = arm_routes(&mut self.routes).min(self.longest_sleep_for_removals());
        self.progress();
        timeout.min(self.arm_standstill())
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.arrivals.protocol.wants_flush() {
            self.write(Retry::Few);
        }
    }

    #[inline(always)]
    fn write(&mut self, retry: Retry) {
        let Arrivals { protocol, directory, queues, .. } = &mut self.arrivals;
        if protocol.wants_prefetch() {
            let unmatched = self.probes.claimed().chain(queues.unexpected.iter_mut());
            protocol.prefetch(unmatched.map(|(it, message)| (PeerId(it.source), it.bits, message)));
        }
        protocol.flush(&mut self.routes, retry, |routes, peer| {
            let stored = directory.address(peer);
            let address = stored.view();
            (routes.connect(peer, address.bytes), address.unexpected_limit)
        });
        if self.copies.any() {
            self.free_copies();
        }
        if self.routes.take_wrote() {
            self.activity.advance();
        }
        if self.arrivals.protocol.wants_watching() {
            self.watch_standstill();
        }
    }

    /// Whether `pop_completion` has anything to give.
    #[inline(always)]
    pub fn has_completions(&self) -> bool {
        self.arrivals.protocol.has_completions()
    }

    /// The oldest completion that has not been taken.
    #[inline(always)]
    pub fn pop_completion(&mut self) -> Option<Completion> {
        self.arrivals.protocol.pop_completion()
    }

    /// Takes the oldest completions, as many as fit, and says how many.
    #[inline(always)]
    pub fn take_completions(&mut self, into: &mut [MaybeUninit<Completion>]) -> usize {
        self.arrivals.protocol.take_completions(into)
    }

    /// Its transports, for their own counts.
    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    /// The multicast groups, or why there can be none.
    pub fn groups(&mut self) -> Result<Groups<'_>> {
        self.routes.groups(&mut self.activity)
    }

    /// Whether it may still be used.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.life.is_open()
    }

    /// One poll's worth of closing, which cancels waiting receives, declines waiting messages and
    /// lets every send go or fail. It breaks once the engine is closed, and until then says whether
    /// anything happened. No operation may be started after the first step.
    pub fn close_step(&mut self) -> ControlFlow<(), bool> {
        if !self.is_open() {
            return ControlFlow::Break(());
        }
        self.routes.limit_patience();
        self.arrivals.evidence.begin_close(&self.routes);
        closing::cancel_receives(&mut self.arrivals);
        let worked = self.progress();
        closing::decline_messages(&mut self.arrivals, &mut self.probes);
        self.flush();
        if !(self.arrivals.protocol.is_quiet() && self.routes.finish()) {
            return ControlFlow::Continue(worked);
        }
        self.life.print_report(|| self.report());
        self.shut_down();
        ControlFlow::Break(())
    }

    /// Ends everything at once. On return no buffer is in use, and no further completion comes.
    pub fn shut_down(&mut self) {
        self.activity.advance();
        if self.life.end() {
            self.routes.shut_down();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shut_down();
    }
}
