//! What two looks at a job show: what each rank does, and whether the job can go on.

mod certainty;
mod figures;
mod hints;
mod lines;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

pub use self::figures::{Figures, Flow};
use super::answer::{Absence, Answer, Identity, Kind, Operation, Wait};
use super::crawl::Look;
use super::words;

/// What a rank has done between the two looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// It has not answered.
    Absent(Absence),
    /// It has made no call.
    Computing,
    /// It is in `MPI_Finalize`.
    Finalizing,
    /// It has made calls, but none that it cannot leave.
    Polling,
    /// It is in a call that waits.
    Waiting,
    /// Its messages have moved.
    Running,
}

/// What becomes of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Some ranks can never go on.
    Deadlock,
    /// Some wait for each other, but a rank that polls or another thread may yet end that.
    Stalled,
    /// Some wait for ranks that do something else, or do not answer.
    Waiting,
    /// Messages move.
    Running,
    /// No rank waits, and no message moves.
    Idle,
}

/// One rank, or another endpoint that the job talks to.
#[derive(Clone, Debug)]
pub struct Rank {
    /// Who it is. It has a `rank` only in this job.
    pub who: Identity,
    /// What it does.
    pub state: State,
    /// The same in words that follow its name.
    pub doing: String,
    /// What may be wrong with that.
    pub hints: Vec<String>,
    /// The indices of those that it waits for by name.
    pub waits_for: Vec<usize>,
    /// Whether it waits or polls for anything.
    pub is_held_up: bool,
    /// Whether it can never go on.
    pub is_deadlocked: bool,
    /// Whether ranks that wait for each other in a cycle wait for it.
    pub holds_up_a_cycle: bool,
    /// Its counts and rates, if it has answered twice.
    pub figures: Option<Figures>,
}

/// A job's state, and why it is so.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// What becomes of it.
    pub verdict: Verdict,
    /// That in a few words.
    pub summary: String,
    /// The reasons, with ranks folded. Those that start with spaces explain the one before.
    pub lines: Vec<String>,
    /// For how long at least no message has moved.
    pub quiet: Duration,
    /// In the order of their ranks.
    pub ranks: Vec<Rank>,
}

struct Member<'a> {
    who: Identity,
    state: State,
    before: Option<&'a Answer>,
    answer: Option<&'a Answer>,
    /// The waits that it has been seen in between the looks.
    waits: Vec<&'a Wait>,
}

impl<'a> Member<'a> {
    fn absent(who: Identity, absence: Absence) -> Self {
        Self { who, state: State::Absent(absence), before: None, answer: None, waits: Vec::new() }
    }

    fn answering(who: Identity, before: Option<&'a Answer>, answer: &'a Answer) -> Self {
        let earlier = before.unwrap_or(answer);
        let is_live = |wait: &&Wait| {
            !earlier.waits.iter().any(|it| (it.thread, it.turns) == (wait.thread, wait.turns))
        };
        let waits: Vec<_> = answer.waits.iter().filter(is_live).collect();
        let state = match () {
            () if answer.moves != earlier.moves || before.is_none() => State::Running,
            () if answer.is_finalizing => State::Finalizing,
            () if waits.iter().any(|it| !it.operations.is_empty() || answer.is_busy) => {
                State::Waiting
            }
            () if answer.calls != earlier.calls || !waits.is_empty() => State::Polling,
            () => State::Computing,
        };
        Self { who, state, before, answer: Some(answer), waits }
    }

    /// The MPI call in which it polls, or waits for this.
    fn call(&self, operation: Option<&Operation>) -> Option<&'a str> {
        let is_it = |it: &Operation| operation.is_none_or(|operation| std::ptr::eq(it, operation));
        match self.state {
            State::Polling => self.answer?.polls_in.as_deref(),
            State::Waiting => {
                self.waits.iter().find(|it| it.operations.iter().any(is_it))?.call.as_deref()
            }
            _ => None,
        }
    }

    /// Whether it is the MPI that polls, within a call that the program cannot leave.
    fn is_kept(&self) -> bool {
        self.state == State::Polling
            && self.call(None).is_some_and(|it| !words::returns_at_once(it))
    }

    /// The collective that one of its operations is part of.
    fn collective(&self, operation: &'a Operation) -> Option<&'a str> {
        words::collective(
            operation.collective.as_deref(),
            self.call(Some(operation)),
            self.answer?.dialect,
        )
    }

    /// What it waits or polls for. Receives from any source are often there all the time.
    fn awaited(&self) -> Vec<&'a Operation> {
        match (self.state, self.answer) {
            (State::Waiting, _) => self.waits.iter().flat_map(|it| &it.operations).collect(),
            (State::Polling, Some(Answer { pending, .. })) => {
                let in_collective =
                    self.is_kept() && pending.iter().any(|it| it.collective.is_some());
                let is_telling = |it: &&Operation| match in_collective {
                    true => it.collective.is_some(),
                    false => it.peer.is_some() || it.kind == Kind::Probe,
                };
                let named: Vec<_> = pending.iter().filter(is_telling).collect();
                if named.is_empty() { pending.iter().collect() } else { named }
            }
            _ => Vec::new(),
        }
    }
}

/// The ranks of two looks, in order.
struct Job<'a> {
    members: Vec<Member<'a>>,
    by_key: HashMap<u64, usize>,
    size: u32,
    in_flight: Vec<bool>,
}

impl<'a> Job<'a> {
    fn new(before: &'a Look, after: &'a Look) -> Self {
        let in_job = |who: &Identity| Identity { rank: after.rank_of(who), ..who.clone() };
        let answering = after.answers.iter();
        let answering = answering
            .map(|(key, it)| Member::answering(in_job(&it.who), before.answers.get(key), it));
        let mut absent: Vec<_> =
            after.absent.values().map(|it| Member::absent(in_job(&it.0), it.1)).collect();
        // Peers may know a silent one only by its process.
        let (missing, mut nameless) =
            (after.missing(), absent.iter_mut().filter(|it| it.who.rank.is_none()));
        let unreached = |&rank| {
            Member::absent(Identity { rank: Some(rank), ..Identity::default() }, Absence::Unreached)
        };
        match (&missing[..], nameless.next(), nameless.count()) {
            (&[rank], Some(only), 0) => only.who.rank = Some(rank),
            (_, Some(_), more) if more + 1 == missing.len() => {}
            _ => absent.extend(missing.iter().map(unreached)),
        }
        let mut members: Vec<_> = answering.chain(absent).collect();
        members.sort_by_key(|Member { who, .. }| {
            (who.rank.is_none(), who.rank, who.host.clone(), who.pid)
        });
        let by_key = members.iter().enumerate().map(|(index, it)| (it.who.key, index)).collect();
        let job = Self { members, by_key, size: after.job.1, in_flight: Vec::new() };
        Self { in_flight: job.find_in_flight(), ..job }
    }

    /// The member that one has this number for.
    fn peer(&self, of: usize, number: u32) -> Option<usize> {
        self.by_key.get(&self.members[of].answer?.peer(number)?.key).copied()
    }

    fn other_side(&self, of: usize, operation: &Operation) -> Option<usize> {
        self.peer(of, operation.peer?)
    }

    fn waits_for(&self, index: usize) -> Vec<usize> {
        let named =
            self.members[index].awaited().into_iter().filter_map(|it| self.other_side(index, it));
        named.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn is_held_up(&self, index: usize) -> bool {
        let member = &self.members[index];
        matches!(member.state, State::Waiting | State::Finalizing)
            || member.is_kept()
            || !member.awaited().is_empty()
    }

    /// Those that are waited for, and do not wait themselves.
    fn roots(&self) -> Vec<usize> {
        let (all, is_free) = (0..self.members.len(), |&it: &usize| !self.is_held_up(it));
        let named: BTreeSet<_> =
            all.clone().flat_map(|it| self.waits_for(it)).filter(is_free).collect();
        let waits_for_anyone = |it: &Member| {
            let awaited = it.awaited();
            it.state == State::Finalizing
                || (it.is_kept() && awaited.is_empty())
                || awaited.iter().any(|it| it.peer.is_none())
        };
        match named.is_empty() && self.members.iter().any(waits_for_anyone) {
            true => all.filter(is_free).collect(),
            false => named.into_iter().collect(),
        }
    }

    /// "rank 3", "ranks 0-2,5" or "process 812 on node7", for indices that rise.
    fn names(&self, indices: &[usize]) -> String {
        let all = || indices.iter().map(|&it| &self.members[it].who);
        let mut ranks: Vec<_> = all().filter_map(|who| who.rank).collect();
        ranks.dedup();
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        let mut parts = Vec::from_iter(
            (!ranks.is_empty()).then(|| format!("{noun} {}", words::ranges(&ranks))),
        );
        let mut others = all().filter(|who| who.rank.is_none());
        parts.extend(others.by_ref().take(2).map(|who| words::process(who.pid, &who.host)));
        parts.extend(Some(others.count()).filter(|&it| it > 0).map(|it| format!("{it} more")));
        parts.join(" and ")
    }
}

impl Diagnosis {
    /// The second look has begun after the first had ended.
    pub fn new(before: &Look, after: &Look) -> Self {
        let job = Job::new(before, after);
        let (deadlocked, stalled) = (job.deadlocked(), job.stalled());
        let (roots, all) = (job.roots(), || job.members.iter());
        let is_absent = |&it: &usize| matches!(job.members[it].state, State::Absent(_));
        let is_running = all().any(|it| it.state == State::Running);
        let verdict = match () {
            () if deadlocked.contains(&true) => Verdict::Deadlock,
            () if roots.iter().any(is_absent) => Verdict::Waiting,
            () if is_running => Verdict::Running,
            () if stalled.contains(&true) => Verdict::Stalled,
            () if (0..all().len()).any(|it| job.is_held_up(it)) => Verdict::Waiting,
            () => Verdict::Idle,
        };
        let quiet = all().filter_map(|it| it.answer).map(|it| it.quiet).min().unwrap_or(0);
        let quiet = Duration::from_micros(quiet);
        let stuck = if verdict == Verdict::Deadlock { &deadlocked } else { &stalled };
        let deeds: Vec<_> = (0..all().len()).map(|it| job.deed(it, stuck)).collect();
        let depths = job.depths();
        let rank = |(index, member): (usize, &Member)| {
            let (doing, hints) = job.alone(index, &deeds[index]);
            Rank {
                who: member.who.clone(),
                state: member.state,
                doing,
                hints,
                waits_for: job.waits_for(index),
                is_held_up: job.is_held_up(index),
                is_deadlocked: deadlocked[index],
                holds_up_a_cycle: depths[index] == usize::MAX,
                figures: job.figures(index),
            }
        };
        Self {
            verdict,
            summary: job.summary(verdict, &roots, (!is_running).then_some(quiet)),
            lines: job.lines(verdict, &deeds, &roots, stuck),
            quiet,
            ranks: all().enumerate().map(rank).collect(),
        }
    }
}
