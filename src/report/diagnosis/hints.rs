//! What a rank does, in a form that is equal for ranks that do the same; and what may be wrong with it.

use super::{Job, State};
use crate::report::answer::{Absence, Answer, Dialect, Kind, Operation};
use crate::report::words::{self, Envelope};

/// How a message misses a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Miss {
    Tag,
    Communicator,
    Context,
    Source,
    /// In bits that are not read.
    Bits,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hint {
    /// The receiver has a message, from the awaited rank unless it misses by its source. The last
    /// is that message's sender, if the receive does not name it.
    Holds(Miss, Envelope, Option<usize>),
    /// The message of the send is with its receiver, which wants this.
    IsHeld(Miss, Envelope),
    /// The rank that is waited for in a collective has sent for this other one.
    OtherCollective(String),
    ReliesOnBuffering,
}

impl Hint {
    /// The same for all ranks that have it about any sender.
    pub fn folded(&self) -> Self {
        match self {
            Self::Holds(miss, envelope, sender) => {
                Self::Holds(*miss, envelope.clone(), sender.map(|_| 0))
            }
            other => other.clone(),
        }
    }
}

/// An operation without its other side.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shape {
    /// With the length of a send.
    PointToPoint(Kind, u64, Envelope),
    /// Its name, and its communicator's words and context.
    Collective(String, String, Option<u32>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deed {
    pub state: State,
    /// The MPI call that it is in, unless the shape says that; and whether it has to stay there.
    pub call: (Option<String>, bool),
    pub shape: Option<Shape>,
    /// How many other operations it waits for, and whether one is enough.
    pub others: (usize, bool),
    pub hint: Option<Hint>,
    pub peer: Option<usize>,
    /// Its own rank and its peer's in the communicator, if those are others than in the job.
    pub there: Option<(u32, Option<u32>)>,
}

fn envelope(answer: &Answer, operation: &Operation) -> Envelope {
    let communicator = answer.communicator(operation.context());
    Envelope::new(answer.dialect, operation.bits, operation.ignore, communicator)
}

fn context(answer: &Answer, operation: &Operation) -> Option<u32> {
    (answer.dialect != Dialect::Bits).then(|| operation.context())
}

/// The one way in which a message differs from what a receive wants, if there is just one.
fn miss(dialect: Dialect, wanted: &Operation, message: &Operation) -> Option<Miss> {
    let differing = (wanted.bits ^ message.bits) & !wanted.ignore;
    let is_from_source = wanted.peer.is_none_or(|peer| message.peer == Some(peer));
    match (is_from_source, differing >> 32, differing as u32) {
        _ if wanted.is_send() || wanted.collective.is_some() || message.collective.is_some() => {
            None
        }
        (true, 0, 0) => None,
        (false, 0, 0) => Some(Miss::Source),
        (true, ..) if dialect == Dialect::Bits => Some(Miss::Bits),
        (true, 0, _) => Some(Miss::Tag),
        (true, _, 0) if dialect == Dialect::Mpi => Some(Miss::Communicator),
        (true, _, 0) => Some(Miss::Context),
        _ => None,
    }
}

impl<'a> Job<'a> {
    /// The operation that holds a member up most surely, and the hint for that.
    fn main_operation(
        &self,
        index: usize,
        stuck: &[bool],
    ) -> Option<(&'a Operation, Option<Hint>)> {
        let hinted = |it| (it, self.hint(index, it, stuck));
        let all = self.members[index].awaited().into_iter().map(hinted);
        all.min_by_key(|(it, hint)| {
            let peer = self.other_side(index, it);
            (hint.is_none(), peer.is_none_or(|peer| !stuck[peer]), peer.is_none())
        })
    }

    fn hint(&self, index: usize, operation: &'a Operation, stuck: &[bool]) -> Option<Hint> {
        let answer = self.members[index].answer?;
        if let Some(collective) = self.members[index].collective(operation) {
            let peer = self.other_side(index, operation).filter(|&it| stuck[it] && stuck[index])?;
            let is_alongside = |it: &&Operation| context(answer, it) == context(answer, operation);
            let theirs = self.members[peer].awaited().into_iter().filter(is_alongside);
            let rival = theirs
                .filter_map(|it| self.members[peer].collective(it))
                .find(|&it| it != collective)?;
            return Some(Hint::OtherCollective(rival.into()));
        }
        if operation.is_send() {
            return self.hint_for_send(index, operation, stuck);
        }
        let near = answer
            .unmatched
            .iter()
            .filter_map(|it| Some((miss(answer.dialect, operation, it)?, it)));
        // Where ranks merely run ahead of a slow one, all have such messages.
        let near = near.filter(|it| it.0 != Miss::Source || stuck[index]);
        let distance =
            |it: &Operation| ((it.bits ^ operation.bits) & !operation.ignore).count_ones();
        let (miss, message) = near.min_by_key(|&(miss, it)| (miss, distance(it)))?;
        let sender = self.other_side(index, message).filter(|_| message.peer != operation.peer);
        Some(Hint::Holds(miss, envelope(answer, message), sender))
    }

    fn hint_for_send(&self, index: usize, send: &Operation, stuck: &[bool]) -> Option<Hint> {
        let receiver = self.other_side(index, send)?;
        let (member, key) = (&self.members[receiver], self.members[index].who.key);
        let Some(theirs) = member.answer else {
            // Of a receiver that was not asked, it shows here that it is in a send too.
            let ours = self.members[index].answer?.peer(send.peer?)?;
            let is_unasked = member.state == State::Absent(Absence::Unreached);
            return (is_unasked && ours.held > 0 && send.kind == Kind::Send)
                .then_some(Hint::ReliesOnBuffering);
        };
        let from_here = theirs.peers.iter().find(|it| it.key == key && it.held > 0)?;
        let message = Operation { peer: Some(from_here.peer), ..send.clone() };
        let near = |it: &'a Operation| Some((miss(theirs.dialect, it, &message)?, it));
        let near = member.awaited().into_iter().filter_map(near).filter(|it| it.0 != Miss::Source);
        match near.min_by_key(|it| it.0) {
            Some((miss, wanted)) => Some(Hint::IsHeld(miss, envelope(theirs, wanted))),
            None if send.kind == Kind::Send
                && stuck[receiver]
                && member.state != State::Finalizing =>
            {
                Some(Hint::ReliesOnBuffering)
            }
            None => None,
        }
    }

    pub(super) fn deed(&self, index: usize, stuck: &[bool]) -> Deed {
        let member = &self.members[index];
        let (state, is_kept) = (member.state, member.state == State::Waiting || member.is_kept());
        let Some(((operation, hint), answer)) =
            self.main_operation(index, stuck).zip(member.answer)
        else {
            return Deed {
                state,
                call: (member.call(None).map(words::text), is_kept),
                shape: None,
                others: (0, false),
                hint: None,
                peer: None,
                there: None,
            };
        };
        let (words, peer) = (envelope(answer, operation), self.other_side(index, operation));
        if let Some(name) = member.collective(operation) {
            let shape =
                Some(Shape::Collective(words::text(name), words.on(), context(answer, operation)));
            return Deed {
                state,
                call: (None, is_kept),
                shape,
                others: (0, false),
                hint,
                peer,
                there: None,
            };
        }
        let is_plain = |it: &&str| ["MPI_Recv", "MPI_Send", "MPI_Ssend", "MPI_Probe"].contains(it);
        let call = member.call(Some(operation)).filter(|it| !is_plain(it)).map(words::text);
        let there = |index: usize| {
            let member = &self.members[index];
            let rank = member.answer?.communicator(operation.context())?.rank;
            Some((rank, member.who.rank != Some(rank)))
        };
        let (own, theirs) = (there(index), peer.and_then(there));
        let differs = own.into_iter().chain(theirs).any(|it| it.1);
        let others = member.awaited().len() - 1;
        let is_for_any = others > 0 && (!is_kept || member.waits.iter().any(|it| it.is_for_any));
        Deed {
            state,
            call: (call, is_kept),
            shape: Some(Shape::PointToPoint(operation.kind, operation.len, words)),
            others: (others, is_for_any),
            hint,
            peer,
            there: own.filter(|_| differs).map(|own| (own.0, theirs.map(|it| it.0))),
        }
    }
}
