//! What the program waits for, and for how long.
//!
//! A wait costs nothing here until a question has come. For a while after each, a wait that gives up
//! the core says what it is for, and is timed. Its end is never announced: the asker sees that a
//! thread is still waiting because it has said so again since the last answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tagwire_matching::Pattern;

use crate::activity::Activity;
use crate::engine::Engine;
use crate::report::answer::MOST_AWAITED;

/// How long after a question that goes on.
const ATTENTION: Duration = Duration::from_secs(10);
/// How often a rank that is at rest counts its messages, to know since when none has moved.
const COUNT_INTERVAL: Duration = Duration::from_millis(100);
const MOST_THREADS: usize = 1024;

/// What one call waits for.
#[derive(Clone, Debug, Default)]
pub struct Awaited {
    /// Operations, by their tokens.
    pub tokens: Vec<u64>,
    /// Or a message to probe.
    pub probe: Option<Pattern>,
    /// Whether one of the operations is enough.
    pub is_for_any: bool,
    /// Whether the end of any other operation may make the caller send, too.
    pub is_open: bool,
}

impl Awaited {
    /// All of these operations. It is enough to know of some that cannot end.
    pub fn all(tokens: impl IntoIterator<Item = u64>) -> Self {
        Self { tokens: tokens.into_iter().take(MOST_AWAITED).collect(), ..Self::default() }
    }

    /// Any of these.
    pub fn any(tokens: impl IntoIterator<Item = u64>) -> Self {
        let mut tokens = tokens.into_iter();
        let named = Self::all(tokens.by_ref());
        Self { is_for_any: true, is_open: tokens.next().is_some(), ..named }
    }

    /// A message with this pattern.
    pub fn message(pattern: Pattern) -> Self {
        Self { probe: Some(pattern), ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct Waits {
    is_asked: Arc<AtomicBool>,
    asked_at: Duration,
    /// By thread, with how often it has said so.
    pub declared: BTreeMap<u32, (Awaited, u64)>,
    /// By thread, the MPI call that it was found in, and the count of moves then.
    found_in: BTreeMap<u32, (Option<String>, u64)>,
    /// The threads that have looked for that since the last question, and the last one that polled.
    have_looked: BTreeSet<u32>,
    pub poller: u32,
    pub is_shared: bool,
    pub calls: u64,
    /// How many threads are in a pause, and up to when the time has been counted.
    pausing: u32,
    counted_to: Duration,
    /// The peer that it is counted for, and the engine as it was when that was chosen.
    blamed: (Option<u32>, Activity),
    pub total: Duration,
    pub by_peer: BTreeMap<u32, Duration>,
    /// The count of moves, when it was first found, and when it was last taken.
    moves: (u64, Duration, Duration),
}

impl Waits {
    fn count_to(&mut self, now: Duration) {
        let time = now - std::mem::replace(&mut self.counted_to, now);
        self.total += time;
        self.blamed.0.into_iter().for_each(|peer| *self.by_peer.entry(peer).or_default() += time);
    }

    /// Takes a question.
    pub fn attend(&mut self, now: Duration) {
        if self.pausing > 0 {
            self.count_to(now);
        } else if !self.is_asked.load(Relaxed) || now - self.asked_at > ATTENTION {
            self.counted_to = now;
            self.declared.clear();
            self.found_in.clear();
        }
        self.have_looked.clear();
        self.asked_at = now;
        self.is_asked.store(true, Relaxed);
    }

    /// The MPI call that a thread is in, unless a message has moved since it looked.
    pub fn call_of(&self, thread: u32, moves: u64) -> Option<String> {
        self.found_in.get(&thread).filter(|it| it.1 == moves)?.0.clone()
    }

    /// Takes the count of moves, and says for how long it is known to have been that.
    pub fn quiet(&mut self, moves: u64, now: Duration) -> Duration {
        self.moves = (moves, if moves == self.moves.0 { self.moves.1 } else { now }, now);
        now - self.moves.1
    }
}

impl Engine {
    /// It is set while waits are to [say what they are for](Self::declare_wait).
    pub(crate) fn is_asked(&self) -> Arc<AtomicBool> {
        self.inquiry.waits.is_asked.clone()
    }

    /// Says that a thread cannot go on, nor send anything, until this has happened.
    pub fn declare_wait(&mut self, thread: u32, awaited: Awaited) {
        let declared = &mut self.inquiry.waits.declared;
        if declared.len() < MOST_THREADS || declared.contains_key(&thread) {
            let entry = declared.entry(thread).or_default();
            *entry = (awaited, entry.1 + 1);
        }
    }

    /// Whether a thread is to [say which call it is in](Self::declare_call). That is so once for
    /// each question.
    pub(crate) fn wants_call(&mut self, thread: u32) -> bool {
        let waits = &mut self.inquiry.waits;
        let has_room = waits.found_in.len() < MOST_THREADS || waits.found_in.contains_key(&thread);
        has_room && waits.have_looked.insert(thread)
    }

    pub(crate) fn declare_call(&mut self, thread: u32, call: Option<String>) {
        let moves = self.moves();
        self.inquiry.waits.found_in.insert(thread, (call, moves));
    }

    /// Begins a pause of a thread that only polls. It goes on with one that ended so shortly before.
    pub(crate) fn begin_pause_in_polling(&mut self, thread: u32, back_to_back: Duration) {
        let gap = self.time() - self.inquiry.waits.counted_to;
        self.inquiry.waits.poller = thread;
        self.begin_pause(gap <= back_to_back);
    }

    /// Says that other threads may call while one waits.
    pub fn share(&mut self) {
        self.inquiry.waits.is_shared = true;
    }

    /// Says that the program has called since the last question.
    pub(crate) fn note_call(&mut self) {
        self.inquiry.waits.calls += 1;
    }

    /// Begins a pause while questions come. If it `goes_on` with a wait, the polls before it count.
    pub(crate) fn begin_pause(&mut self, goes_on: bool) {
        let now = self.time();
        if !goes_on || self.inquiry.waits.blamed.1 != self.activity {
            self.inquiry.waits.blamed = (self.awaited_peer(), self.activity);
        }
        let waits = &mut self.inquiry.waits;
        match goes_on || waits.pausing > 0 {
            true => waits.count_to(now),
            false => waits.counted_to = now,
        }
        waits.pausing += 1;
    }

    /// Pairs with either of those.
    pub(crate) fn end_pause(&mut self) {
        let now = self.time();
        let waits = &mut self.inquiry.waits;
        waits.count_to(now);
        waits.pausing -= 1;
        if now - waits.asked_at > ATTENTION {
            waits.is_asked.store(false, Relaxed);
        }
    }

    /// That of an operation that a thread has said it waits for, or else of the oldest.
    fn awaited_peer(&self) -> Option<u32> {
        let declared = || self.inquiry.waits.declared.values().map(|it| &it.0);
        let (arrivals, most) = (&self.arrivals, MOST_AWAITED);
        let receives = arrivals.queues.posted.iter().map(|(it, to)| (to.token, it.source));
        let sends =
            arrivals.protocol.waiting_sends().map(|it| (it.send.token, Some(it.send.peer.0)));
        let sends = sends.take(if arrivals.protocol.holds_nothing() { 0 } else { most });
        let pending: Vec<_> = receives.take(most).chain(sends).collect();
        let named =
            pending.iter().find(|(token, _)| declared().any(|it| it.tokens.contains(token)));
        let oldest = || pending.iter().find_map(|it| it.1);
        named.map_or_else(|| oldest().or(declared().find_map(|it| it.probe?.source)), |it| it.1)
    }

    /// Changes whenever a message moves. It takes time in proportion to the peers.
    pub(crate) fn moves(&self) -> u64 {
        let counts = self.arrivals.protocol.counts();
        counts.map(|(_, it)| it.sent + it.received + it.frames + it.fetched).sum()
    }

    /// Follows some time in which nothing has happened.
    pub(crate) fn note_rest(&mut self) {
        let now = self.time();
        let (.., counted) = self.inquiry.waits.moves;
        if now - counted >= COUNT_INTERVAL || counted.is_zero() {
            let moves = self.moves();
            self.inquiry.waits.quiet(moves, now);
        }
    }
}
