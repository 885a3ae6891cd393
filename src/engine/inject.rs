//! Sends whose buffer is free when the call returns, and which have no completion.
//!
//! The program takes such a send as finished, and may then compute for hours. So the call lasts
//! until the message has left, or else refuses it, and the caller tries again after a poll. Two
//! things end it sooner, and leave a [copy](super::copies) behind:
//!
//! - The receiver gives no credit. Only the envelope has left then, but a refusal could last for ever.
//! - The receiver takes nothing for a while, and a thread here will push the copy.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use tagwire_rendezvous::Refusal;
use tagwire_transports::PeerId;

use super::Engine;
use super::copies::{PATIENCE, Standing};
use super::standstill::memory;
use crate::{Error, Result, Settings};

/// How much the copies may hold. Past that a sender waits, until its receivers take some or grow.
const ROOM: usize = 4 << 20;
/// How long the copies are full before they get more room, where receivers never do.
const GROWS_AFTER: Duration = Duration::from_millis(100);
/// Polls for room before a message is copied: it may need a larger frame than it will ever get.
const TRIES_FOR_ROOM: u8 = 24;

/// One call's message, and how far it has come.
pub(crate) struct Injection<'a> {
    peer: PeerId,
    bits: u64,
    word: u32,
    data: &'a [u8],
    tries: u8,
    /// When it was first found to have no way.
    blocked_since: Option<Instant>,
    /// The token of its copy, once that is queued.
    copy: Option<u64>,
}

impl<'a> Injection<'a> {
    pub fn new(peer: PeerId, bits: u64, word: u32, data: &'a [u8]) -> Self {
        Self { peer, bits, word, data, tries: 0, blocked_since: None, copy: None }
    }
}

pub(super) struct Injections {
    standings: HashMap<PeerId, Standing>,
    room: usize,
    full_since: Option<Instant>,
    /// The user has fixed the limit on unexpected payload, presumably for the whole job.
    receivers_never_grow: bool,
}

impl Injections {
    pub fn new(settings: &Settings) -> Self {
        let receivers_never_grow = settings.unexpected_limit.is_some();
        Self { standings: HashMap::new(), room: ROOM, full_since: None, receivers_never_grow }
    }

    /// Whether a peer that has taken so many frames had taken as many a while ago.
    fn is_stuck(&mut self, peer: PeerId, frames: u64) -> bool {
        let now = Instant::now();
        let standing = self.standings.entry(peer).or_insert((frames, now));
        if standing.0 != frames {
            *standing = (frames, now);
        }
        now - standing.1 >= PATIENCE
    }

    /// Whether another copy may be added to those of this size.
    fn has_room(&mut self, size: usize) -> bool {
        if size == 0 {
            self.room = ROOM;
        }
        if size < self.room {
            self.full_since = None;
        } else if self.receivers_never_grow
            && self.full_since.get_or_insert_with(Instant::now).elapsed() >= GROWS_AFTER
        {
            self.room += ROOM.min(memory::room_beyond(self.room as u64) as usize);
            self.full_since = None;
        }
        size < self.room
    }
}

impl Engine {
    /// One poll's worth of an injection. It breaks with whether the message was taken.
    pub(crate) fn inject_step(&mut self, it: &mut Injection) -> Result<ControlFlow<bool>> {
        let Injection { peer, bits, word, data, .. } = *it;
        self.is_open().then_some(()).ok_or(Error::Closed)?;
        self.progress();
        if !self.arrivals.protocol.is_open(peer) {
            self.arrivals.directory.check(peer)?;
            if self.has_lost(peer) {
                return Err(self.lost(peer));
            }
        }
        if let Some(token) = it.copy {
            return Ok(self.see_off(peer, token));
        }
        let before = self.activity;
        if self.send_now(peer, bits, word, data) {
            return Ok(Break(true));
        }
        // A refusal is no news, which would keep the caller from giving way.
        self.activity = before;
        let may_queue = match self.arrivals.protocol.refusal(peer, data.len()) {
            Refusal::NoRoom if it.tries < TRIES_FOR_ROOM => {
                it.tries += 1;
                return Ok(Continue(()));
            }
            Refusal::Behind { frames } => {
                self.copies.are_allowed() && self.injections.is_stuck(peer, frames)
            }
            Refusal::NoRoom | Refusal::NotEager => true,
        };
        if !(may_queue && self.injections.has_room(self.copies.size())) {
            // A caller that only tries again would not know to give way meanwhile.
            let waited = it.blocked_since.get_or_insert_with(Instant::now).elapsed();
            return Ok(if waited < PATIENCE { Continue(()) } else { Break(false) });
        }
        let send = self.copies.add(peer, bits, word, data);
        it.copy = Some(send.token);
        self.activity.advance();
        self.arrivals.protocol.send(send);
        self.flush();
        Ok(self.see_off(peer, send.token))
    }

    /// Looks at the copy that was queued last for a peer.
    fn see_off(&mut self, peer: PeerId, token: u64) -> ControlFlow<bool> {
        let Refusal::Behind { frames } = self.arrivals.protocol.refusal(peer, 0) else {
            return Break(true);
        };
        if !self.injections.is_stuck(peer, frames) {
            return Continue(());
        }
        if self.copies.are_allowed() || !self.arrivals.protocol.unsend(peer, token) {
            return Break(true);
        }
        self.injections.standings.remove(&peer);
        self.flush();
        Break(false)
    }
}
