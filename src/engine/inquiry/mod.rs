//! Questions from `tagwire why`: answering them, and passing them on to peers.
//!
//! A question travels as a note, along links that the job uses already, and its answer comes back the
//! same way. Each is answered at once, by whichever thread polls. Nothing here runs unless one comes.

mod answering;
mod names;
mod stack;
mod threads;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::unistd::geteuid;
use tagwire_transports::PeerId;

pub(super) use self::names::Names;
pub(crate) use self::stack::mpi_call;
pub use self::waits::Awaited;
use self::waits::Waits;
use super::Engine;
use super::arrivals::Arrivals;
use crate::report::answer::{LONGEST_PATH, Question};
use crate::report::wire::{Bytes, Wire, records};

/// How long an answer is waited for or kept, and how many may be.
const LIFETIME: Duration = Duration::from_secs(30);
const MOST_OPEN: usize = 1 << 16;
/// So many questions may be on their way to a peer that has not answered the first. More would fill
/// the link to a stopped one.
const MOST_UNANSWERED: usize = 24;

records! {
    /// A note: one of a question and its answer.
    struct Letter {
        /// The asking side's number for it.
        serial: u64,
        /// Its sender's user.
        user: u32,
        /// The link is there only for questions.
        is_stranger: bool,
        /// On the way there.
        question: Option<Question>,
        /// On the way back.
        answer: Option<Bytes>,
    }
}

/// A question that has gone to a peer.
struct Open {
    to: PeerId,
    since: Duration,
    /// The peer that it came from, and its number there.
    from: Option<(PeerId, u64)>,
    answer: Option<Bytes>,
}

#[derive(Default)]
pub(super) struct Inquiry {
    waits: Waits,
    serial: u64,
    open: BTreeMap<u64, Open>,
    /// How many of those are for each peer itself, since it last sent a note.
    unanswered: BTreeMap<PeerId, usize>,
}

/// The peers that only a question has made contact with. The program does not hear of their loss.
#[derive(Default)]
pub(super) struct Strangers {
    all: BTreeSet<PeerId>,
    /// Whether the program has ever asked to hear of the loss of a peer that it does not use.
    pub any_watched: bool,
}

impl Strangers {
    /// Says whether it was one.
    pub fn remove(&mut self, peer: PeerId) -> bool {
        self.all.remove(&peer)
    }
}

impl Arrivals {
    /// Whether a peer is still no more than that.
    pub(super) fn is_stranger(&mut self, peer: PeerId) -> bool {
        let is_used = || {
            !self.protocol.has_had_no_message(peer)
                || self.queues.posted.iter().any(|(it, _)| it.source == Some(peer.0))
        };
        if self.strangers.all.contains(&peer) && is_used() {
            self.strangers.remove(peer);
        }
        self.strangers.all.contains(&peer)
    }
}

/// What became of a question.
pub enum Asked {
    /// It was for this endpoint, and these are the bytes of the answer.
    Answered(Bytes),
    /// [`Engine::take_answer`] gives that for this number, once it has come.
    PassedOn(u64),
}

impl Engine {
    /// Takes a question from this host. One that cannot be passed on is never answered.
    pub fn ask(&mut self, question: &Question) -> Asked {
        let asked = self.take_question(question, None);
        self.flush();
        asked
    }

    /// The answer to a question that was passed on, if it has come.
    pub fn take_answer(&mut self, serial: u64) -> Option<Bytes> {
        let answer = self.inquiry.open.get_mut(&serial)?.answer.take()?;
        self.inquiry.open.remove(&serial);
        Some(answer)
    }

    /// Makes contact with a peer for the sake of questions, unless it is in use.
    pub fn meet(&mut self, peer: PeerId) {
        let arrivals = &mut self.arrivals;
        if !arrivals.protocol.is_open(peer) && arrivals.directory.fault(peer).is_none() {
            arrivals.strangers.all.insert(peer);
            arrivals.protocol.open(peer);
            self.flush();
        }
    }

    fn take_question(&mut self, question: &Question, from: Option<(PeerId, u64)>) -> Asked {
        let Some((&next, path)) = question.path.split_first() else {
            return Asked::Answered(Bytes(self.answer(&question.pids).encode()));
        };
        let (to, now) = (PeerId(next), self.time());
        let Inquiry { serial, open, unanswered, .. } = &mut *self.inquiry;
        while let Some(old) = open.first_entry().filter(|it| now - it.get().since > LIFETIME) {
            unanswered.remove(&old.remove().to);
        }
        *serial += 1;
        let serial = *serial;
        let is_held_back = path.is_empty() && unanswered.get(&to) >= Some(&MOST_UNANSWERED);
        let has_room = path.len() < LONGEST_PATH && open.len() < MOST_OPEN;
        if has_room && !is_held_back && self.arrivals.protocol.is_open(to) {
            *unanswered.entry(to).or_default() += usize::from(path.is_empty());
            open.insert(serial, Open { to, since: now, from, answer: None });
            let question = Question { path: path.into(), pids: question.pids.clone() };
            self.send_letter(to, serial, Some(question), None);
        }
        Asked::PassedOn(serial)
    }

    fn send_letter(
        &mut self,
        to: PeerId,
        serial: u64,
        question: Option<Question>,
        answer: Option<Bytes>,
    ) {
        let (user, is_stranger) = (geteuid().as_raw(), self.arrivals.is_stranger(to));
        let (letter, now) = (Letter { serial, user, is_stranger, question, answer }, self.time());
        self.arrivals.protocol.send_note(to, letter.encode(), now);
    }

    fn take_letter(&mut self, peer: PeerId, letter: Letter) {
        let Letter { serial, user, is_stranger, question, answer } = letter;
        self.inquiry.unanswered.remove(&peer);
        if is_stranger && !self.arrivals.strangers.any_watched {
            self.arrivals.strangers.all.insert(peer);
        }
        if let Some(question) = question.filter(|_| [0, geteuid().as_raw()].contains(&user)) {
            if let Asked::Answered(answer) = self.take_question(&question, Some((peer, serial))) {
                self.send_letter(peer, serial, None, Some(answer));
            }
        } else if answer.is_some()
            && let Some(open) = self.inquiry.open.get_mut(&serial).filter(|it| it.to == peer)
        {
            let Some((back, theirs)) = open.from else { return open.answer = answer };
            self.inquiry.open.remove(&serial);
            self.send_letter(back, theirs, None, answer);
        }
    }

    /// Follows a flush while notes wait in either direction.
    #[cold]
    pub(super) fn exchange_notes(&mut self) {
        while let Some((peer, bytes)) = self.arrivals.protocol.take_note() {
            Letter::decode(&bytes).into_iter().for_each(|letter| self.take_letter(peer, letter));
        }
        let now = self.time();
        let peers = self.arrivals.protocol.write_notes(&mut self.routes, now);
        if self.routes.take_wrote() {
            self.activity.advance();
        }
        if let Some(shm) = self.routes.shm().filter(|_| !peers.is_empty()) {
            shm.ring_for_help(|peer| peers.binary_search(&peer).is_ok(), true);
        }
    }
}
