//! The operations that are under way, and how the engine's completions become libfabric's.

use std::sync::Arc;

use slab::Slab;
use tagwire::raw::{Cancel, Completion, Engine, Outcome, PeerId, Send, Source};

use super::bits::{HAS_DATA, RECEIPT, TAG};
use super::buffer::Pieces;
use super::cancel::Contexts;
use super::peers::Peers;
use super::plain::Plain;
use super::reads::Request;
use crate::abi::*;
use crate::counter::{DONE, FAILED};
use crate::queue::{Failure, Queue};
use crate::region::Regions;

pub type Queues = Slab<Queue>;

/// The kinds of operation that are counted apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Send,
    Recv,
    Read,
}

/// What an operation's end in the engine means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Send,
    /// A send that a `Receipt` has to follow.
    Confirmed,
    Receipt,
    Recv,
    /// A receive into part of a multi-receive buffer.
    Part,
    /// A receive into nothing.
    Discard,
    Read,
    /// The two halves of a peer's read, which the program never sees.
    Request,
    Reply,
}

/// Its key is the engine's token.
pub struct Operation {
    pub context: Context,
    /// Those of its completion, and `FI_COMPLETION` if a success is to have one.
    pub flags: u64,
    /// How many bytes it may receive.
    pub room: usize,
    pub role: Role,
    pub cancel: Cancel,
    pub _pieces: Pieces,
}

impl Operation {
    #[inline(always)]
    pub fn new(role: Role, context: Context, flags: u64, room: usize, pieces: Pieces) -> Self {
        Self { context, flags, room, role, cancel: Cancel::Never, _pieces: pieces }
    }
}

/// All of an endpoint that its completions touch.
#[derive(Default)]
pub struct Ledger {
    pub operations: Slab<Operation>,
    pub peers: Peers,
    pub plain: Plain,
    pub request: Option<Request>,
    pub contexts: Contexts,
    pub regions: Arc<Regions>,
    /// By `Direction`: the key of its queue, and its counts.
    pub queues: [Option<usize>; 3],
    pub counts: [[u64; 2]; 3],
}

/// The entry for a message that has come.
#[inline(always)]
pub fn received(context: Context, flags: u64, len: usize, bits: u64, word: u32) -> CqEntry {
    let flags = flags | if bits & HAS_DATA == 0 { 0 } else { FI_REMOTE_CQ_DATA };
    CqEntry { context, flags, len, buf: 0, data: word.into(), tag: bits & TAG }
}

/// Starts a send to a peer that the engine knows, and gives its completion if it ends at once.
#[inline(always)]
pub fn start(engine: &mut Engine, send: Send) -> Option<Completion> {
    engine.start_send(send).unwrap_or_else(|_| Some(send.completion(Outcome::PeerLost)))
}

impl Ledger {
    /// Counts a success, and gives it an entry if its flags have `FI_COMPLETION`.
    #[inline(always)]
    pub fn succeed(&mut self, queues: &mut Queues, side: Direction, entry: CqEntry, from: Addr) {
        self.counts[side as usize][DONE] += 1;
        if entry.flags & FI_COMPLETION != 0 {
            self.tell(queues, side, entry, from);
        }
    }

    /// Adds an entry that counts for nothing.
    #[inline(always)]
    pub fn tell(&mut self, queues: &mut Queues, side: Direction, entry: CqEntry, from: Addr) {
        if let Some(key) = self.queues[side as usize] {
            queues[key].push(CqEntry { flags: entry.flags & !FI_COMPLETION, ..entry }, from);
        }
    }

    pub fn fail(&mut self, queues: &mut Queues, side: Direction, entry: CqEntry, why: Failure) {
        self.counts[side as usize][FAILED] += u64::from(why.error != libc::ENOMSG);
        if let Some(key) = self.queues[side as usize] {
            queues[key].push_failure(CqEntry { flags: entry.flags & !FI_COMPLETION, ..entry }, why);
        }
    }

    /// Takes all of the engine's completions.
    #[inline(always)]
    pub fn collect(&mut self, engine: &mut Engine, queues: &mut Queues) {
        while let Some(end) = engine.pop_completion() {
            self.complete(engine, queues, &end);
        }
    }

    #[inline(always)]
    pub fn complete(&mut self, engine: &mut Engine, queues: &mut Queues, end: &Completion) {
        let &Operation { context, flags, role, .. } = &self.operations[end.token as usize];
        if role != Role::Recv || end.outcome != Outcome::Done {
            return self.complete_any(engine, queues, *end);
        }
        self.operations.remove(end.token as usize);
        let from = self.peers.source(engine, end.peer);
        let entry = received(context, flags, end.len, end.bits, end.word);
        self.succeed(queues, Direction::Recv, entry, from);
    }

    #[inline(never)]
    fn complete_any(&mut self, engine: &mut Engine, queues: &mut Queues, mut end: Completion) {
        let (key, peer) = (end.token as usize, PeerId(end.peer));
        if self.operations[key].role == Role::Confirmed && end.outcome == Outcome::Done {
            return self.ask_for_receipt(engine, queues, peer, key);
        }
        let Operation { context, flags, room, role, .. } = self.operations.remove(key);
        end.outcome = match (role, end.outcome) {
            (Role::Receipt, Outcome::Declined) | (Role::Discard, Outcome::Truncated) => {
                Outcome::Done
            }
            // That cannot be told from a close just after the message had come.
            (Role::Receipt, Outcome::PeerLost) if engine.has_left(peer) => Outcome::Done,
            (_, outcome) => outcome,
        };
        let bare = CqEntry { context, flags, ..CqEntry::default() };
        let len = if role == Role::Discard { end.len } else { end.len.min(room) };
        let message = received(context, flags, len, end.bits, end.word);
        let (side, entry) = match role {
            Role::Request => return self.reply(engine, queues, &end),
            Role::Reply => return,
            Role::Send | Role::Confirmed | Role::Receipt => (Direction::Send, bare),
            Role::Recv | Role::Discard => (Direction::Recv, message),
            Role::Part => (Direction::Recv, self.plain.end_part(message)),
            Role::Read => (Direction::Read, bare),
        };
        let failure = match end.outcome {
            Outcome::Done if role == Role::Read && end.word != 0 => Failure {
                explanation: "the peer has no readable region with that key and range".into(),
                ..Failure::new(libc::EACCES)
            },
            Outcome::Done if side == Direction::Recv => {
                let from = self.peers.source(engine, end.peer);
                return self.succeed(queues, side, entry, from);
            }
            Outcome::Done => return self.succeed(queues, side, entry, FI_ADDR_UNSPEC),
            Outcome::Truncated => Failure { overflow: end.len - room, ..Failure::new(FI_ETRUNC) },
            Outcome::Cancelled => Failure::new(libc::ECANCELED),
            _ => self.failure(&engine.result(&end, room).err().unwrap_or(tagwire::Error::Closed)),
        };
        self.fail(queues, side, entry, failure);
    }

    #[cold]
    pub fn failure(&mut self, error: &tagwire::Error) -> Failure {
        Failure { explanation: error.to_string(), ..Failure::new(self.peers.refuse(error)) }
    }

    /// Has an operation end once all that has been sent to the peer has reached its engine.
    pub fn ask_for_receipt(
        &mut self,
        engine: &mut Engine,
        queues: &mut Queues,
        peer: PeerId,
        key: usize,
    ) {
        let operation = &mut self.operations[key];
        (operation.role, operation.cancel) = (Role::Receipt, Cancel::Never);
        // SAFETY: it has no bytes.
        let (source, token) = (unsafe { Source::new(std::ptr::null(), 0, None) }, key as u64);
        let send =
            Send { source, bits: RECEIPT, token, peer, word: 0, synchronous: true, awaited: false };
        start(engine, send).into_iter().for_each(|end| self.complete_any(engine, queues, end));
    }
}
