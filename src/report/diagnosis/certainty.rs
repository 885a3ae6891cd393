//! Which ranks can never go on.
//!
//! A rank counts as blocked only if nothing about it has changed between the looks, it was seen in its
//! wait between them, every thread that could call was too, and nothing is on its way to or from it.
//! The looks do not overlap, so there was a moment at which all that held for all such ranks at once.
//! Every other rank may yet send anything, and so may a blocked one whose wait those can end. The
//! ranks that are left are deadlocked.

use std::collections::HashMap;

use super::{Job, Member, State};
use crate::report::answer::{Absence, Answer, Kind, Operation, Traffic};

/// Conditions, each of which holds once so many of its inputs do. The first are the members going on.
struct Circuit {
    needs: Vec<usize>,
    outputs: Vec<Vec<usize>>,
}

impl Circuit {
    fn add(&mut self, needs: usize, inputs: impl IntoIterator<Item = usize>) -> usize {
        let node = self.needs.len();
        self.needs.push(needs);
        self.outputs.push(Vec::new());
        inputs.into_iter().for_each(|input| self.outputs[input].push(node));
        node
    }

    /// Which conditions never hold.
    fn settle(mut self) -> Vec<bool> {
        let mut holding: Vec<_> = (0..self.needs.len()).filter(|&it| self.needs[it] == 0).collect();
        while let Some(node) = holding.pop() {
            for &output in &self.outputs[node] {
                holding.extend((self.needs[output] == 1).then_some(output));
                self.needs[output] = self.needs[output].saturating_sub(1);
            }
        }
        self.needs.iter().map(|&needs| needs > 0).collect()
    }
}

struct Builder<'a> {
    job: &'a Job<'a>,
    is_strict: bool,
    circuit: Circuit,
    always: usize,
    /// That any member goes on.
    anyone: usize,
    /// By context, the members that have a communicator with it; and that any of them goes on.
    communicators: HashMap<u32, (usize, usize)>,
}

impl<'a> Builder<'a> {
    fn new(job: &'a Job<'a>, is_strict: bool) -> Self {
        let count = job.members.len();
        let mut circuit = Circuit { needs: vec![1; count], outputs: vec![Vec::new(); count] };
        let (always, anyone) = (circuit.add(0, None), circuit.add(1, 0..count));
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for (index, answer) in job.answers() {
            answer
                .communicators
                .iter()
                .for_each(|it| groups.entry(it.context).or_default().push(index));
        }
        let node = |(context, group): (_, Vec<_>)| (context, (group.len(), circuit.add(1, group)));
        let communicators = groups.into_iter().map(node).collect();
        Self { job, is_strict, circuit, always, anyone, communicators }
    }

    /// That a message may come from any source in this context, or in any.
    fn any_source(&self, answer: &Answer, context: Option<u32>) -> usize {
        let own = context.and_then(|it| answer.communicator(it));
        let has_outsiders = || {
            own.map_or(answer.communicators.iter().any(|it| it.has_outsiders), |it| {
                it.has_outsiders
            })
        };
        match (context.and_then(|it| self.communicators.get(&it)), own) {
            (Some(&(found, node)), Some(own)) if found == own.size as usize => node,
            // No rank may have talked to those, so that they are not among the members.
            _ if has_outsiders() => self.always,
            _ if self.is_strict && !answer.who.is_whole => self.always,
            _ => self.anyone,
        }
    }

    /// That an operation may end.
    fn operation(&self, index: usize, answer: &Answer, operation: &Operation) -> usize {
        match operation.peer {
            Some(peer) => self.job.peer(index, peer).unwrap_or(self.always),
            None => self.any_source(answer, Some(operation.context())),
        }
    }

    /// The conditions under which one of the member's operations may end.
    fn any_pending(&self, index: usize, answer: &Answer) -> Vec<usize> {
        let peers = answer.peers.iter().filter(|it| it.is_source || it.sends > 0);
        let peers = peers.map(|it| self.job.peer(index, it.peer).unwrap_or(self.always));
        peers.chain(answer.takes_any_source.then(|| self.any_source(answer, None))).collect()
    }

    /// The conditions, any of which lets a member send again.
    fn ways_on(&mut self, index: usize, member: &Member) -> Vec<usize> {
        let Some(answer) = member.answer.filter(|_| self.job.is_still(index)) else {
            return vec![self.always];
        };
        let of = |this: &Self, it| this.operation(index, answer, it);
        let has_all_threads = member.waits.len() >= answer.threads as usize;
        match member.state {
            State::Finalizing => return Vec::new(),
            State::Waiting if has_all_threads || !self.is_strict => {}
            State::Polling if !self.is_strict && self.job.is_held_up(index) => {
                let ways: Vec<_> = member.awaited().into_iter().map(|it| of(self, it)).collect();
                return if ways.is_empty() { vec![self.anyone] } else { ways };
            }
            _ => return vec![self.always],
        }
        let mut ways = Vec::new();
        for wait in &member.waits {
            let inputs: Vec<_> = wait.operations.iter().map(|it| of(self, it)).collect();
            // The loss of a peer ends a wait for all, too.
            let is_gone = |&it: &usize| {
                self.job.members.get(it).is_some_and(
                    |it| matches!(it.state, State::Absent(why) if why >= Absence::Lost),
                )
            };
            let needs = match () {
                () if wait.has_matched
                    && (wait.is_for_any || wait.operations.iter().any(is_probe)) =>
                {
                    0
                }
                () if inputs.iter().any(is_gone) => 0,
                () if wait.is_for_any => inputs.len().min(1),
                () => inputs.len(),
            };
            ways.push(self.circuit.add(needs, inputs));
            if wait.is_open && (self.is_strict || wait.is_for_any) {
                ways.extend(self.any_pending(index, answer));
            }
        }
        ways
    }

    fn stuck(mut self) -> Vec<bool> {
        for (index, member) in self.job.members.iter().enumerate() {
            for way in self.ways_on(index, member) {
                self.circuit.outputs[way].push(index);
            }
        }
        let (members, mut stuck) = (&self.job.members, self.circuit.settle());
        stuck.truncate(members.len());
        // Ranks in `MPI_Finalize` send no more, but are stuck only if some other is.
        let any =
            stuck.iter().zip(members).any(|(&stuck, it)| stuck && it.state != State::Finalizing);
        stuck.iter().map(|&stuck| stuck && any).collect()
    }
}

fn is_probe(operation: &Operation) -> bool {
    operation.kind == Kind::Probe
}

impl<'a> Job<'a> {
    fn answers(&self) -> impl Iterator<Item = (usize, &'a Answer)> {
        self.members.iter().enumerate().filter_map(|(index, it)| Some((index, it.answer?)))
    }

    /// Whether a member is as it was, and has no part in anything that is in flight.
    fn is_still(&self, index: usize) -> bool {
        let Member { before: Some(before), answer: Some(answer), .. } = self.members[index] else {
            return false;
        };
        before.digest == answer.digest && !answer.is_busy && !self.in_flight[index]
    }

    /// For each member, whether a message or the answer to one is on its way to or from it.
    pub(super) fn find_in_flight(&self) -> Vec<bool> {
        let mut sides: HashMap<(usize, usize), &Traffic> = HashMap::new();
        for (index, answer) in self.answers() {
            let known = |it: &'a Traffic| Some(((index, *self.by_key.get(&it.key)?), it));
            sides.extend(answer.peers.iter().filter_map(known));
        }
        let (mut in_flight, unused) = (vec![false; self.members.len()], Traffic::default());
        for (&(from, to), ours) in sides.iter().filter(|it| self.members[it.0.1].answer.is_some()) {
            let theirs = sides.get(&(to, from)).copied().unwrap_or(&unused);
            if (ours.sent, ours.sends, ours.received) != (theirs.received, theirs.held, theirs.sent)
            {
                (in_flight[from], in_flight[to]) = (true, true);
            }
        }
        in_flight
    }

    /// For each member, whether it is certain never to go on.
    pub(super) fn deadlocked(&self) -> Vec<bool> {
        Builder::new(self, true).stuck()
    }

    /// The same if ranks that poll were to do nothing else, and no other thread or process sent.
    pub(super) fn stalled(&self) -> Vec<bool> {
        Builder::new(self, false).stuck()
    }
}
