//! A diagnosis in words, with the ranks that do the same folded into one line.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::hints::{Deed, Hint, Miss, Shape};
use super::{Job, State, Verdict};
use crate::report::answer::{Absence, Kind, MOST_AWAITED};
use crate::report::words;

/// The most groups of ranks that get a line.
const MOST_GROUPS: usize = 12;
/// So many ranks with peers at one distance are a pattern.
const PATTERN: usize = 3;
/// Ranks are told apart where their shares of time spent waiting differ by so much.
const FAR_LESS: f64 = 0.25;

/// The other sides of a group's operations.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Peers {
    Any,
    Same(usize),
    /// So many ranks further round the ring.
    Offset(u32),
    Various,
}

struct Group<'d> {
    members: Vec<usize>,
    deed: &'d Deed,
    peers: Peers,
}

/// The words for one, and for several.
fn by_number<'a>(count: usize, one: &'a str, several: &'a str) -> &'a str {
    if count == 1 { one } else { several }
}

fn predicate(state: State, count: usize) -> &'static str {
    let (one, several) = match state {
        State::Absent(Absence::Unreached) => ("could not be reached", "could not be reached"),
        State::Absent(Absence::Silent) => ("does not answer", "do not answer"),
        State::Absent(Absence::Stopped) => ("is stopped", "are stopped"),
        State::Absent(Absence::Lost) => ("is lost to its peers", "are lost to their peers"),
        State::Absent(Absence::Ended) => ("has exited or died", "have exited or died"),
        State::Absent(Absence::Closed) => ("has finished", "have finished"),
        State::Absent(Absence::Died) => ("has died", "have died"),
        State::Computing => ("computes", "compute"),
        State::Finalizing => ("waits in MPI_Finalize", "wait in MPI_Finalize"),
        State::Polling => ("polls with nothing pending", "poll with nothing pending"),
        State::Waiting => ("waits for data that is on its way", "wait for data that is on its way"),
        State::Running => ("exchanges messages", "exchange messages"),
    };
    by_number(count, one, several)
}

fn part(miss: Miss) -> &'static str {
    match miss {
        Miss::Tag => "tag",
        Miss::Communicator => "communicator",
        Miss::Context => "context",
        Miss::Source => "source",
        Miss::Bits => "tag or its communicator",
    }
}

impl Job<'_> {
    fn peers(&self, peers: Peers) -> String {
        match peers {
            Peers::Any => "any rank".into(),
            Peers::Same(peer) => self.names(&[peer]),
            Peers::Offset(0) => "their own rank".into(),
            Peers::Offset(1) => "the next rank".into(),
            Peers::Offset(by) if by == self.size - 1 => "the rank before".into(),
            Peers::Offset(by) if 2 * by == self.size => format!("the rank {by} away"),
            Peers::Offset(by) if by <= self.size / 2 => format!("the rank {by} above"),
            Peers::Offset(by) => format!("the rank {} below", self.size - by),
            Peers::Various => "various ranks".into(),
        }
    }

    /// The members that have a communicator with this context.
    fn having(&self, context: u32) -> impl Iterator<Item = usize> {
        let has_it = move |&it: &usize| {
            self.members[it].answer.is_some_and(|it| it.communicator(context).is_some())
        };
        (0..self.members.len()).filter(has_it)
    }

    /// What follows the names of a group.
    fn doing(&self, Group { members, deed, peers }: &Group) -> String {
        let count = members.len();
        let (waits, polls) = (by_number(count, "waits", "wait"), by_number(count, "polls", "poll"));
        let verb = match &deed.call {
            (Some(call), true) if deed.shape.is_none() => return format!("{waits} in {call}"),
            (Some(call), true) => format!("{waits} in {call} for"),
            (Some(call), false) => format!("{polls} in {call} for"),
            (None, true) => format!("{waits} in"),
            (None, false) => format!("{polls} for"),
        };
        let (kind, len, envelope) = match &deed.shape {
            None => return predicate(deed.state, count).into(),
            Some(Shape::PointToPoint(kind, len, envelope)) => (kind, len, envelope.whole()),
            Some(Shape::Collective(name, on, context)) => {
                // A receive from any source is for those of the communicator that are elsewhere.
                let takes_any =
                    |&it: &usize| self.members[it].awaited().iter().any(|it| it.peer.is_none());
                let context = context.filter(|_| members.iter().any(takes_any));
                let awaited = members.iter().flat_map(|&it| self.waits_for(it));
                let awaited = awaited.chain(context.into_iter().flat_map(|it| self.having(it)));
                let outside: BTreeSet<_> =
                    awaited.filter(|it| members.binary_search(it).is_err()).collect();
                let behind = if outside.is_empty() { "" } else { ", behind " };
                return format!(
                    "{verb} {name}{on}{behind}{}",
                    self.names(&Vec::from_iter(outside))
                );
            }
        };
        let (peer, size) = (self.peers(*peers), words::size(*len as f64));
        let operation = match kind {
            Kind::Receive | Kind::Message => format!("a receive from {peer}"),
            Kind::Probe if deed.call.0.is_some() => format!("a message from {peer}"),
            Kind::Probe => format!("a probe for a message from {peer}"),
            Kind::Send => format!("a send of {size} to {peer}"),
            Kind::SynchronousSend => format!("a synchronous send of {size} to {peer}"),
        };
        let there = match deed.there.filter(|_| count == 1) {
            Some((own, Some(theirs))) => format!(" (where they are ranks {own} and {theirs})"),
            Some((own, None)) => format!(" (where it is rank {own})"),
            None => String::new(),
        };
        let word = if deed.others.1 { "or" } else { "and" };
        let others = match deed.others.0 {
            0 => String::new(),
            more if more + 1 >= MOST_AWAITED => format!(", {word} at least {more} more"),
            more => format!(", {word} {more} more"),
        };
        format!("{verb} {operation}, {envelope}{there}{others}")
    }

    fn hint_of(&self, Group { members, deed, peers }: &Group) -> Option<String> {
        let is_one = members.len() == 1;
        let peer = if let Peers::Same(_) = peers { self.peers(*peers) } else { "that rank".into() };
        Some(match deed.hint.as_ref()? {
            Hint::Holds(miss, envelope, sender) => format!(
                "{} holds an unmatched message from {}, {}: it differs only in its {}",
                if is_one { self.names(members) } else { "each".into() },
                sender.map_or(peer, |it| if is_one {
                    self.names(&[it])
                } else {
                    "another rank".into()
                }),
                envelope.whole(),
                part(*miss)
            ),
            Hint::IsHeld(miss, wanted) => format!(
                "{peer} holds that message unmatched, and wants {}: it differs only in its {}",
                wanted.whole(),
                part(*miss)
            ),
            Hint::OtherCollective(name) => format!(
                "a rank that is waited for is in {}: all must call collectives in the same order",
                words::text(name)
            ),
            Hint::ReliesOnBuffering => "this relies on buffering, which MPI does not promise: \
                                        post the receive first, or use a nonblocking send"
                .into(),
        })
    }

    /// What one member does, and the hints for that.
    pub(super) fn alone(&self, index: usize, deed: &Deed) -> (String, Vec<String>) {
        let group =
            Group { members: vec![index], deed, peers: deed.peer.map_or(Peers::Any, Peers::Same) };
        (self.doing(&group), self.hint_of(&group).into_iter().collect())
    }

    /// Splits members whose deeds differ at most in their peers: by the peer, or else by its distance.
    fn fold<'d>(&self, alike: Vec<usize>, deeds: &'d [Deed]) -> Vec<Group<'d>> {
        let same = |&it: &usize| deeds[it].peer.map_or(Peers::Any, Peers::Same);
        let offset = |&it: &usize| {
            let [own, theirs] = [it, deeds[it].peer?].map(|it| self.members[it].who.rank);
            Some(Peers::Offset((theirs? + self.size - own?) % self.size))
        };
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for peers in alike.iter().map(same).chain(alike.iter().filter_map(offset)) {
            *counts.entry(peers).or_default() += 1;
        }
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for index in alike {
            let is_better =
                |it: &Peers| counts[it] >= PATTERN && counts[it] > counts[&same(&index)];
            groups
                .entry(offset(&index).filter(is_better).unwrap_or(same(&index)))
                .or_default()
                .push(index);
        }
        if groups.len() > MOST_GROUPS / 2 {
            let is_small = |_: &Peers, members: &mut Vec<usize>| members.len() < PATTERN;
            let mut rest: Vec<_> = groups.extract_if(.., is_small).flat_map(|it| it.1).collect();
            rest.sort_unstable();
            groups.extend((!rest.is_empty()).then_some((Peers::Various, rest)));
        }
        let group = |(peers, members): (_, Vec<usize>)| {
            let peers = if members.len() == 1 { same(&members[0]) } else { peers };
            Group { deed: &deeds[members[0]], members, peers }
        };
        groups.into_iter().map(group).collect()
    }

    /// For each member, how long a queue of others waits behind it. In a cycle that has no end.
    pub(super) fn depths(&self) -> Vec<usize> {
        let edges: Vec<_> = (0..self.members.len()).map(|it| self.waits_for(it)).collect();
        let (mut waiters, mut depths) = (vec![0; edges.len()], vec![usize::MAX; edges.len()]);
        edges.iter().flatten().for_each(|&it| waiters[it] += 1);
        let mut last: Vec<_> = (0..edges.len()).filter(|&it| waiters[it] == 0).collect();
        for depth in 0..edges.len() {
            for index in std::mem::take(&mut last) {
                depths[index] = depth;
                for &awaited in &edges[index] {
                    waiters[awaited] -= 1;
                    last.extend((waiters[awaited] == 0).then_some(awaited));
                }
            }
        }
        depths
    }

    /// All members in groups, those nearest to the cause first.
    fn groups<'d>(&self, deeds: &'d [Deed], roots: &[usize]) -> Vec<Group<'d>> {
        let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, deed) in deeds.iter().enumerate() {
            let is_collective = matches!(deed.shape, Some(Shape::Collective(..)));
            let hint = deed.hint.as_ref().filter(|_| !is_collective).map(Hint::folded);
            let is_root = deed.state != State::Running && roots.binary_search(&index).is_ok();
            alike
                .entry((deed.state, &deed.shape, &deed.call, deed.others, hint, is_root))
                .or_default()
                .push(index);
        }
        let mut groups = Vec::new();
        for ((_, shape, ..), members) in alike {
            if let Some(Shape::PointToPoint(..)) = shape {
                groups.extend(self.fold(members, deeds));
            } else {
                let hinted =
                    members.iter().map(|&it| &deeds[it]).min_by_key(|it| it.hint.is_none());
                groups.extend(hinted.map(|deed| Group { members, deed, peers: Peers::Various }));
            }
        }
        let depths = self.depths();
        groups.sort_by_cached_key(|Group { members, deed, .. }| {
            let order = match (&deed.shape, deed.state) {
                (None, State::Absent(_)) => 0,
                (None, _) if roots.binary_search(&members[0]).is_ok() => 1,
                (Some(Shape::PointToPoint(..)), _) => 2,
                (Some(_), _) => 3,
                (None, _) => 4,
            };
            let depth = members.iter().map(|&it| depths[it]).max();
            (order, std::cmp::Reverse(depth), deed.hint.is_none(), members[0])
        });
        groups
    }

    fn share_waited(&self, index: usize) -> f64 {
        self.figures(index).map_or(0.0, |it| it.waiting)
    }

    /// Those that exchange messages: any that wait far less than the others, and those others.
    fn working_and_waiting(&self) -> [Vec<usize>; 2] {
        let all = (0..self.members.len()).filter(|&it| self.members[it].state == State::Running);
        let mut all: Vec<_> = all.map(|it| (self.share_waited(it), it)).collect();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let gap = |&at: &usize| all[at].0 - all[at - 1].0;
        let widest = (1..all.len()).max_by(|a, b| gap(a).total_cmp(&gap(b)));
        let (working, waiting) = all.split_at(widest.filter(|it| gap(it) >= FAR_LESS).unwrap_or(0));
        [working, waiting].map(|it| Vec::from_iter(BTreeSet::from_iter(it.iter().map(|it| it.1))))
    }

    fn running(&self) -> Vec<String> {
        let share = |index| self.share_waited(index);
        let line = |members: &Vec<usize>| {
            let (count, shares) = (members.len(), members.iter().map(|&it| share(it)));
            let percent = 100.0 * shares.sum::<f64>() / count as f64;
            let (doing, verb) =
                (predicate(State::Running, count), by_number(count, "waits", "wait"));
            format!("{} {doing}, and {verb} {percent:.0}% of the time", self.names(members))
        };
        self.working_and_waiting().iter().filter(|it| !it.is_empty()).map(line).collect()
    }

    /// Why ranks that wait for each other may go on even so.
    fn doubts(&self, stuck: &[bool]) -> Vec<String> {
        let those = |has: &dyn Fn(&super::Member) -> bool| {
            Vec::from_iter((0..stuck.len()).filter(|&it| stuck[it] && has(&self.members[it])))
        };
        let polling = those(&|it| it.state == State::Polling && !it.is_kept());
        let kept = those(&|it| it.is_kept());
        let threaded = those(&|it| {
            it.state == State::Waiting
                && it.answer.is_some_and(|answer| it.waits.len() < answer.threads as usize)
        });
        let mut doubts = Vec::new();
        if !polling.is_empty() {
            doubts.push(format!("{} may stop polling", self.names(&polling)));
        }
        if !kept.is_empty() {
            doubts.push(format!("the MPI may have other ways to free {}", self.names(&kept)));
        }
        if !threaded.is_empty() {
            doubts.push(format!("another thread of {} may send", self.names(&threaded)));
        }
        if doubts.is_empty() {
            doubts.push("a message for another receive may come, and set off more".into());
        }
        vec![format!("this is not certain to last: {}", doubts.join(", or "))]
    }

    pub(super) fn lines(
        &self,
        verdict: Verdict,
        deeds: &[Deed],
        roots: &[usize],
        stuck: &[bool],
    ) -> Vec<String> {
        let (groups, mut lines) = (self.groups(deeds, roots), Vec::new());
        for group in groups.iter().take(MOST_GROUPS) {
            let Group { members, deed, .. } = group;
            let name = match (&members[..], &deed.shape) {
                _ if deed.state == State::Running => {
                    lines.extend(self.running());
                    continue;
                }
                (&[only], None) if !self.is_held_up(only) => {
                    let who = &self.members[only].who;
                    words::rank_and_process(who.rank, who.pid, &who.host)
                }
                _ => self.names(members),
            };
            lines.push(format!("{name} {}", self.doing(group)));
            // A sender that waits has the same hint.
            let is_repeated = matches!(deed.hint, Some(Hint::Holds(_, _, None)))
                && deed.peer.is_some_and(|it| {
                    deeds[it].peer == Some(members[0])
                        && matches!(deeds[it].hint, Some(Hint::IsHeld(..)))
                });
            let hint = self.hint_of(group).filter(|_| !is_repeated).map(|it| format!("  {it}"));
            lines.extend(
                hint.filter(|it| deed.hint != Some(Hint::ReliesOnBuffering) || !lines.contains(it)),
            );
        }
        let mut rest: Vec<_> =
            groups.iter().skip(MOST_GROUPS).flat_map(|it| it.members.clone()).collect();
        rest.sort_unstable();
        if !rest.is_empty() {
            lines.push(format!("--json tells of the rest: {}", self.names(&rest)));
        }
        if verdict == Verdict::Stalled {
            lines.extend(self.doubts(stuck));
        }
        lines
    }

    pub(super) fn summary(
        &self,
        verdict: Verdict,
        roots: &[usize],
        quiet: Option<Duration>,
    ) -> String {
        let state = roots.iter().map(|&it| self.members[it].state).min();
        let worst: Vec<_> =
            roots.iter().copied().filter(|&it| Some(self.members[it].state) == state).collect();
        let rate: f64 =
            (0..self.members.len()).filter_map(|it| self.figures(it)).map(|it| it.send_rate).sum();
        let verdict = match (verdict, state) {
            (Verdict::Deadlock, _) => "deadlock".into(),
            (Verdict::Stalled, _) => "stalled".into(),
            (Verdict::Waiting, Some(state)) => {
                format!(
                    "waiting for {}, which {}",
                    self.names(&worst),
                    predicate(state, worst.len())
                )
            }
            (Verdict::Waiting, None) => "waiting".into(),
            (Verdict::Running, _) => {
                let [working, waiting] = self.working_and_waiting();
                let are_few = (1..=waiting.len()).contains(&working.len());
                let pace = are_few.then(|| format!(", at the pace of {}", self.names(&working)));
                let rate = words::count(rate.abs());
                return format!("running, {rate} messages a second{}", pace.unwrap_or_default());
            }
            (Verdict::Idle, _) if self.members.iter().all(|it| it.answer.is_none()) => {
                return "no rank answers".into();
            }
            (Verdict::Idle, _) => "no rank waits".into(),
        };
        let quiet = quiet.map(|it| format!(", no message for {}", words::duration(it)));
        verdict + &quiet.unwrap_or_default()
    }
}
