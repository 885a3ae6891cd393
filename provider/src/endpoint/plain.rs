//! Untagged receives that cannot be left with the engine: multi-receive buffers, and any receive
//! that is posted behind one. Their messages wait as unexpected ones, and a poll hands them out.
//!
//! One message at a time goes into such a buffer. So its completions come in order, and the one that
//! releases it comes last.

use std::collections::VecDeque;

use tagwire::raw::{Engine, Pattern, Receive, Target};

use super::bits::{self, PLAIN};
use super::ledger::{Direction, Ledger, Operation, Queues, Role};
use crate::abi::*;
use crate::queue::Failure;

/// `FI_OPT_MIN_MULTI_RECV`, until the program sets it.
const LEAST_ROOM: usize = 64;

struct Multi {
    context: Context,
    flags: u64,
    /// The part of it that is free.
    next: usize,
    room: usize,
    least_room: usize,
    is_used: bool,
}

enum Room {
    Single(Receive),
    Multi(Multi),
}

pub struct Plain {
    waiting: VecDeque<(Pattern, Room)>,
    /// Where the message that is arriving goes.
    part: Option<usize>,
    /// Whether a message may be there for one of them.
    pub is_due: bool,
    /// A buffer with less room than this is released.
    pub least_room: usize,
}

impl Default for Plain {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), part: None, is_due: false, least_room: LEAST_ROOM }
    }
}

impl Plain {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn add_single(&mut self, pattern: Pattern, receive: Receive) {
        self.waiting.push_back((pattern, Room::Single(receive)));
        self.is_due = true;
    }

    /// # Safety
    /// The buffer is the provider's until it is released.
    pub unsafe fn add_multi(
        &mut self,
        pattern: Pattern,
        (start, room): (*mut u8, usize),
        context: Context,
        flags: u64,
    ) {
        let (next, least_room) = (start.expose_provenance(), self.least_room.max(1));
        let multi = Multi { context, flags, next, room, least_room, is_used: false };
        self.waiting.push_back((pattern, Room::Multi(multi)));
        self.is_due = true;
    }

    /// Completes the entry of the message that was arriving.
    pub fn end_part(&mut self, entry: CqEntry) -> CqEntry {
        self.is_due = true;
        CqEntry { buf: self.part.take().unwrap_or(0), ..entry }
    }
}

impl Ledger {
    /// Starts the receive of one message that is there for a waiting buffer, if any is.
    pub fn hand_out(&mut self, engine: &mut Engine, queues: &mut Queues) {
        self.plain.is_due = false;
        let is_single = |it: &mut (Pattern, Room)| matches!(it.1, Room::Single(_));
        while let Some((pattern, Room::Single(it))) = self.plain.waiting.pop_front_if(is_single) {
            self.post_late(engine, queues, pattern, it);
        }
        if self.plain.part.is_some() || !matches!(engine.probe(any()), Ok(Some(_))) {
            return;
        }
        let mut patterns = self.plain.waiting.iter().map(|it| it.0).enumerate();
        let first = patterns.find_map(|(nth, it)| Some((nth, engine.probe(it).ok()??.len)));
        let Some((nth, len)) = first else { return };
        self.plain.is_due = true;
        let (pattern, Room::Multi(multi)) = &mut self.plain.waiting[nth] else {
            if let Some((pattern, Room::Single(receive))) = self.plain.waiting.remove(nth) {
                self.post_late(engine, queues, pattern, receive);
            }
            return;
        };
        let (pattern, &mut Multi { context, mut flags, next, room, .. }) = (*pattern, &mut *multi);
        if len > room && multi.is_used {
            // The next buffer may hold all of it.
            self.plain.waiting.remove(nth);
            let release = CqEntry { context, flags: FI_MULTI_RECV, ..CqEntry::default() };
            return self.tell(queues, Direction::Recv, release, FI_ADDR_UNSPEC);
        }
        let len = len.min(room);
        (multi.next, multi.room, multi.is_used) = (next + len, room - len, true);
        if multi.room < multi.least_room {
            self.plain.waiting.remove(nth);
            flags |= FI_MULTI_RECV | FI_COMPLETION;
        }
        self.plain.part = Some(next);
        let token = self.operations.insert(Operation::new(Role::Part, context, flags, len, None));
        // SAFETY: as promised to `add_multi`, and no other message has this part.
        let target = unsafe { Target::new(std::ptr::with_exposed_provenance_mut(next), len, None) };
        self.post_late(engine, queues, pattern, Receive { target, token: token as u64 });
    }

    /// Posts a receive whose call has returned, so that a failure has to be a completion.
    fn post_late(&mut self, engine: &mut Engine, queues: &mut Queues, of: Pattern, it: Receive) {
        let key = it.token as usize;
        match engine.recv(of, it) {
            Ok(ticket) => self.operations[key].cancel = ticket.into(),
            Err(error) => {
                let failure = self.failure(&error);
                self.abandon(queues, key, failure);
            }
        }
    }

    fn abandon(&mut self, queues: &mut Queues, key: usize, failure: Failure) {
        let Operation { context, flags, .. } = self.operations.remove(key);
        self.fail(
            queues,
            Direction::Recv,
            CqEntry { context, flags, ..CqEntry::default() },
            failure,
        );
    }

    /// Cancels the waiting buffer with this context, and says whether there was one.
    pub fn cancel_plain(&mut self, queues: &mut Queues, context: Context) -> bool {
        let is_wanted = |(_, room): &(Pattern, Room)| match room {
            Room::Single(it) => self.operations[it.token as usize].context == context,
            Room::Multi(it) => it.context == context,
        };
        let Some(nth) = self.plain.waiting.iter().position(is_wanted) else { return false };
        let cancelled = Failure::new(libc::ECANCELED);
        match self.plain.waiting.remove(nth).map(|it| it.1) {
            Some(Room::Single(it)) => self.abandon(queues, it.token as usize, cancelled),
            Some(Room::Multi(Multi { flags, .. })) => {
                let is_its = |it: &&mut Operation| it.role == Role::Part && it.context == context;
                let flags = flags | FI_MULTI_RECV;
                match self.operations.iter_mut().map(|it| it.1).find(is_its) {
                    // It is still being written, so that message has to release it.
                    Some(part) => part.flags = flags | FI_COMPLETION,
                    None => {
                        let entry = CqEntry { context, flags, ..CqEntry::default() };
                        self.fail(queues, Direction::Recv, entry, cancelled);
                    }
                }
            }
            None => {}
        }
        self.plain.is_due = true;
        true
    }
}

fn any() -> Pattern {
    bits::untagged(None, PLAIN)
}
