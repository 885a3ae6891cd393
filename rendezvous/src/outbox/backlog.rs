//! One peer's messages that have not left yet, in order, and those that await an answer.
//!
//! Only the first message is ever under way. It is paid for or turned into an offer, and then
//! written as one record after another into whatever room it is given.

mod cancel;

use std::collections::VecDeque;

use crate::credit::{Allowance, Cost, Request, Spend};
use slab::Slab;
use tagwire_transports::bytes::Store;
use tagwire_transports::{Handle, Header, LARGE};
use zerocopy::IntoBytes;

pub(super) use self::cancel::Cancellation;
use self::cancel::{Index, is_hole};
use super::{Send, WaitingFor};
use crate::completion::Completions;
use crate::wire::{self, Control, Offer, SendId, Trailer, Violation};
use crate::{Completion, Outcome};

/// Pieces after the first start at a multiple of this, which keeps copies aligned.
const LINE: usize = 64;

/// How far the first message has come.
#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Fresh,
    /// It goes at once if there is credit.
    Unpaid,
    Paid,
    /// Its `BEGIN` and so many bytes have gone. If `confirm`, it is in `awaiting` too.
    Begun {
        sent: usize,
        confirm: Option<SendId>,
    },
    /// It is to be offered; whether the transport exposes it has not been asked.
    Unexposed,
    Offer(Option<Handle>),
}

/// What the first message needs next.
pub(super) enum Step {
    /// Room for a record with a payload of this size.
    Write(usize),
    /// A request for credit.
    Request(Request),
    /// A call of `chosen`, for a message of these bytes that is awaited or not.
    Choose(*const u8, usize, bool),
    /// A call of `exposed`.
    Expose(*const u8, usize),
    Nothing,
}

pub(super) struct Awaiting {
    pub send: Send,
    /// `None` if its data has gone already.
    pub offer: Option<Option<Handle>>,
    /// Its user has asked to cancel it.
    pub is_cancelled: bool,
}

#[derive(Default)]
pub(super) struct Backlog {
    queue: VecDeque<Send>,
    stage: Stage,
    /// The first message is to be offered only for lack of credit.
    lacks_credit: bool,
    awaiting: Slab<Awaiting>,
    /// From a cancel until the backlog is empty. Only then can `queue` have holes.
    index: Option<Box<Index>>,
}

impl Backlog {
    /// Messages up to this size are coalesced, and are never worth exposing.
    pub const SMALL: usize = 1024;

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn sends(&self) -> impl Iterator<Item = (Send, WaitingFor)> {
        let unfinished = matches!(self.stage, Stage::Begun { confirm: Some(_), .. });
        let queued = self.queue.iter().skip(unfinished.into()).filter(|send| !is_hole(send));
        let queued = queued.map(|&send| (send, WaitingFor::Credit));
        self.awaiting.iter().map(|(_, it)| (it.send, WaitingFor::Match)).chain(queued)
    }

    pub fn queued(&mut self) -> impl Iterator<Item = &mut Send> {
        self.queue.iter_mut()
    }

    pub fn awaits_answers(&self) -> bool {
        !self.awaiting.is_empty()
    }

    #[inline]
    pub fn push(&mut self, send: Send) {
        self.queue.push_back(send);
    }

    /// The lengths of the messages that wait, up to the first that is not small.
    pub fn small_lengths(&self) -> impl Iterator<Item = usize> {
        self.queue.iter().map(|send| send.source.len()).take_while(|&len| len <= Self::SMALL)
    }

    /// Decides how the first message goes, if that is still open.
    #[inline]
    pub fn step(&mut self, allowance: &mut Allowance, eager_limit: usize) -> Step {
        let Some(send) = self.queue.front() else { return Step::Nothing };
        let len = send.source.len();
        if let Stage::Fresh = self.stage {
            // A large message waits for its receive in any case, to be copied no third time.
            if (eager_limit.max(Self::SMALL) + 1..LARGE).contains(&len)
                && let Some(data) = send.source.bytes()
            {
                return Step::Choose(data.as_ptr(), len, send.awaited);
            }
            self.stage = if len <= eager_limit { Stage::Unpaid } else { Stage::Unexposed };
        }
        let send = &self.queue[0];
        // One that the transport chose frames for must not wait for its sender's next call. It is
        // offered, with a wish on behalf of those that follow.
        if matches!(self.stage, Stage::Unpaid) && len > eager_limit && !send.awaited {
            allowance.pays_for_long = true;
            if !allowance.covers(Cost::of(len)) {
                self.stage = Stage::Unexposed;
                return Step::Request(Request::Wish(Cost::of(len)));
            }
        }
        if let Stage::Unpaid = self.stage {
            self.stage = match allowance.spend(Cost::of(len)) {
                Spend::Paid => Stage::Paid,
                Spend::Offer => {
                    self.lacks_credit = !send.synchronous;
                    Stage::Unexposed
                }
                Spend::Ask => return Step::Request(Request::Ask(Cost::of(len))),
                Spend::Wait => return Step::Nothing,
            };
        }
        match (self.stage, send.source.bytes()) {
            (Stage::Unexposed, Some(data)) if len > Self::SMALL => Step::Expose(data.as_ptr(), len),
            (Stage::Unexposed | Stage::Offer(_), _) => Step::Write(Offer::SIZE),
            (Stage::Begun { sent, .. }, _) => Step::Write(len - sent),
            _ if send.synchronous => Step::Write(len + size_of::<Trailer>()),
            _ => Step::Write(len),
        }
    }

    /// Whether the first message's data lies in memory, and takes no callback.
    #[inline(always)]
    pub fn is_contiguous(&self) -> bool {
        self.queue.front().is_some_and(|send| send.source.bytes().is_some())
    }

    /// Whether the next `write` would need a callback that this thread may not run.
    #[inline(always)]
    pub fn must_wait(&self) -> bool {
        self.queue.front().is_some_and(|send| send.source.must_wait())
            && matches!(self.stage, Stage::Paid | Stage::Begun { .. })
    }

    pub fn chosen(&mut self, in_frames: bool) {
        self.stage = if in_frames { Stage::Unpaid } else { Stage::Unexposed };
    }

    pub fn exposed(&mut self, handle: Option<Handle>) {
        self.stage = Stage::Offer(handle);
    }

    /// Writes the record that `step` asked room for. With less room than that, but at least
    /// [`MIN_FRAME`](tagwire_transports::MIN_FRAME), it writes a piece.
    #[inline]
    pub fn write(
        &mut self,
        room: &mut [u8],
        store: Store,
        done: &mut Completions,
    ) -> (Header, usize) {
        let send = self.queue[0];
        let len = send.source.len();
        let header = |kind| Header { kind, word: send.word, bits: send.bits };
        let (kind, sent, piece, confirm) = match self.stage {
            Stage::Paid if !send.synchronous && len <= room.len() => (wire::WHOLE, 0, len, None),
            Stage::Fresh | Stage::Unpaid | Stage::Paid => {
                let fits = room.len() - size_of::<Trailer>();
                let confirm = send.synchronous.then(|| self.await_answer(send, None));
                (wire::BEGIN, 0, if len <= fits { len } else { fits / LINE * LINE }, confirm)
            }
            Stage::Begun { sent, confirm } => {
                (wire::MORE, sent, room.len().min(len - sent), confirm)
            }
            Stage::Unexposed => return (header(wire::OFFER), self.write_offer(None, room)),
            Stage::Offer(handle) => return (header(wire::OFFER), self.write_offer(handle, room)),
        };

        if !send.source.read_by(store, sent, &mut room[..piece]) {
            confirm.map(|id| self.take_awaiting(id));
            done.push(send.completion(Outcome::CallbackFailed));
            self.advance();
            // A message that never began leaves no trace, and its credit goes back.
            let repay = Control::Request(Request::Repay(Cost::of(len))).header();
            return (if kind == wire::MORE { header(wire::ABANDON_MORE) } else { repay }, 0);
        }
        if sent + piece < len {
            self.stage = Stage::Begun { sent: sent + piece, confirm };
        } else {
            done.extend(confirm.is_none().then(|| send.completion(Outcome::Done)));
            self.advance();
        }
        if kind != wire::BEGIN {
            return (header(kind), piece);
        }
        let end = piece + size_of::<Trailer>();
        room[piece..end].copy_from_slice(Trailer::new(len, confirm).as_bytes());
        (header(kind), end)
    }

    fn write_offer(&mut self, handle: Option<Handle>, room: &mut [u8]) -> usize {
        let send = self.queue[0];
        let id = self.await_answer(send, Some(handle));
        let (len, lacked_credit) = (send.source.len(), std::mem::take(&mut self.lacks_credit));
        let offer = Offer { len, id, handle, lacked_credit, synchronous: send.synchronous };
        room[..Offer::SIZE].copy_from_slice(&offer.encode());
        self.advance();
        Offer::SIZE
    }

    fn await_answer(&mut self, send: Send, offer: Option<Option<Handle>>) -> SendId {
        let id = SendId(self.awaiting.insert(Awaiting { send, offer, is_cancelled: false }) as u32);
        if let Some(index) = &mut self.index {
            index.add_awaiting(send.token, id);
        }
        id
    }

    fn take_awaiting(&mut self, id: SendId) -> Awaiting {
        let awaiting = self.awaiting.remove(id.0 as usize);
        if self.index.is_some() {
            self.unindex_awaiting(awaiting.send.token);
        }
        awaiting
    }

    #[inline]
    fn advance(&mut self) {
        match self.index {
            None => drop(self.queue.pop_front()),
            Some(_) => self.pop_indexed(),
        }
        self.stage = Stage::Fresh;
    }

    /// Takes the send that the peer answers, if `fits` the answer.
    pub fn answered(
        &mut self,
        id: SendId,
        fits: impl FnOnce(&Awaiting) -> bool,
    ) -> Result<Awaiting, Violation> {
        let unfinished = matches!(self.stage, Stage::Begun { confirm: Some(it), .. } if it == id);
        match self.awaiting.get(id.0 as usize) {
            Some(it) if !unfinished && fits(it) => Ok(self.take_awaiting(id)),
            _ => Err("an answer that fits no send"),
        }
    }

    /// Empties itself for a lost peer, and ends each send once, with its handle if it was exposed.
    pub fn drain(&mut self) -> impl Iterator<Item = (Completion, Option<Handle>)> + use<> {
        let lost = |send: Send| send.completion(Outcome::PeerLost);
        let Self { mut queue, stage, awaiting, .. } = std::mem::take(self);
        let first = match stage {
            Stage::Begun { confirm: Some(_), .. } => queue.pop_front().and(None),
            Stage::Offer(handle) => queue.pop_front().map(|send| (lost(send), handle)),
            _ => None,
        };
        let awaiting = awaiting.into_iter().map(|(_, it)| {
            let outcome = if it.is_cancelled { Outcome::Cancelled } else { Outcome::PeerLost };
            (it.send.completion(outcome), it.offer.flatten())
        });
        let queued = queue.into_iter().filter(|send| !is_hole(send));
        awaiting.chain(first).chain(queued.map(move |send| (lost(send), None)))
    }
}
