//! A few processes, the signals and requests between them, and every step that they could take.
//!
//! Signals travel on a stream that resends what is lost. A lost signal is therefore one that is
//! delivered later, behind any other steps; a lost acknowledgement winds the stream back; and a
//! repeat is any earlier signal, at any time.

use std::collections::{BTreeMap, BTreeSet};

use tagwire_conn_cache::{Cache, Conn, Kind, Link, PeerInfo, Signal};

use crate::adapter::{Adapter, Pair};
use crate::{Disruption, Flaw, Scenario, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Progress {
    Unasked,
    Waiting,
    Posted(Conn),
    /// A frame in the receiver's completion queue.
    Landed(Conn),
    Done,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The next thing that can happen to this task.
    Task(usize),
    /// The task takes UD instead.
    Bypass(usize),
    EndGracePeriod(usize, Conn),
    LastWqe(usize, Conn),
    /// This many signals in one poll.
    Deliver((usize, usize), usize),
    Repeat((usize, usize), usize),
    WindBack((usize, usize), usize),
    Refuse(usize),
    Break(usize, Conn),
    /// The two give up on each other.
    Part(usize, usize),
}

#[derive(Clone, Default, Hash)]
struct Stream {
    signals: Vec<(Conn, Signal)>,
    next: usize,
}

#[derive(Clone, Hash)]
pub struct World {
    caches: Vec<Cache>,
    adapters: Vec<Adapter>,
    streams: BTreeMap<(usize, usize), Stream>,
    tasks: Vec<Progress>,
    disruptions_left: u8,
    parted: Option<[usize; 2]>,
}

type Outcome = Result<(), &'static str>;

fn require(holds: bool, complaint: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(complaint) }
}

/// The other end of process `at`'s connection.
fn far_end(at: usize, conn: Conn) -> Conn {
    Conn { link: Link { peer: at as u32, kind: conn.link.kind.opposite() }, ..conn }
}

impl World {
    pub fn new(scenario: &Scenario) -> Self {
        let extra = u32::from(scenario.flaw == Some(Flaw::ExceedsCap));
        let mut cache = Cache::new(scenario.cap + extra, 0);
        cache.add_peer(2);
        let adapter = |number| Adapter { number, flaw: scenario.flaw, ..Adapter::default() };
        Self {
            caches: vec![cache; 3],
            adapters: (0..3).map(adapter).collect(),
            streams: BTreeMap::new(),
            tasks: vec![Progress::Unasked; scenario.tasks.len()],
            disruptions_left: scenario.disruptions.1,
            parted: None,
        }
    }

    pub fn evictions(&self) -> u64 {
        self.caches.iter().map(|cache| cache.stats().evictions).sum()
    }

    fn can_go_on(&self, scenario: &Scenario, task: Task, progress: Progress) -> bool {
        let adapter = &self.adapters[task.from];
        match (progress, adapter.route(task.link())) {
            (Progress::Waiting, Some(conn))
                if task.reads && !self.caches[task.from].may_pin(conn) =>
            {
                false
            }
            (Progress::Waiting, None) => scenario.needed && !adapter.asked.contains(&task.link()),
            _ => progress != Progress::Done,
        }
    }

    pub fn steps(&self, scenario: &Scenario) -> Vec<Step> {
        let may =
            |disruption| self.disruptions_left > 0 && scenario.disruptions.0.contains(&disruption);
        let (mut steps, tasks) = (Vec::new(), || scenario.tasks.iter().zip(&self.tasks));
        for (nth, (&task, &progress)) in tasks().enumerate() {
            steps.extend(self.can_go_on(scenario, task, progress).then_some(Step::Task(nth)));
            let may_bypass = !scenario.needed && progress == Progress::Waiting;
            steps.extend(may_bypass.then_some(Step::Bypass(nth)));
        }
        for (at, adapter) in self.adapters.iter().enumerate() {
            for (&conn, &was_used) in &adapter.grace_periods {
                let is_awaited = tasks().any(|(task, &progress)| {
                    (task.from, task.link(), progress) == (at, conn.link, Progress::Waiting)
                });
                let may_end =
                    was_used || !is_awaited || scenario.flaw == Some(Flaw::GivesNoGracePeriod);
                steps.extend(may_end.then_some(Step::EndGracePeriod(at, conn)));
            }
            for (&conn, &pair) in &adapter.pairs {
                steps.extend((pair == Pair::Retiring).then_some(Step::LastWqe(at, conn)));
                let is_idle = !self.tasks.contains(&Progress::Posted(conn));
                let may_break = may(Disruption::Failure) && pair != Pair::Retiring && is_idle;
                steps.extend(may_break.then_some(Step::Break(at, conn)));
            }
            steps.extend(
                (may(Disruption::Refusal) && !adapter.refuses_next).then_some(Step::Refuse(at)),
            );
        }
        for (&way, Stream { signals, next }) in &self.streams {
            steps.extend((1..=signals.len() - next).map(|count| Step::Deliver(way, count)));
            for nth in 0..*next {
                steps.extend(may(Disruption::Repeat).then_some(Step::Repeat(way, nth)));
                steps.extend(may(Disruption::Loss).then_some(Step::WindBack(way, nth)));
            }
        }
        steps.extend(
            (may(Disruption::Leaving) && self.parted.is_none()).then_some(Step::Part(0, 1)),
        );
        steps
    }

    pub fn take(&mut self, scenario: &Scenario, step: Step) -> Outcome {
        match step {
            Step::Task(nth) => self.tasks[nth] = self.work(scenario, nth)?,
            Step::Bypass(nth) => self.tasks[nth] = Progress::Done,
            Step::EndGracePeriod(at, conn) => {
                self.adapters[at].grace_periods.remove(&conn);
                self.caches[at].end_grace_period(conn);
            }
            Step::LastWqe(at, conn) => _ = self.adapters[at].pairs.remove(&conn),
            Step::Deliver(way, count) => {
                let stream = self.streams.entry(way).or_default();
                stream.next += count;
                (stream.next - count..stream.next).for_each(|nth| self.deliver(scenario, way, nth));
            }
            Step::Repeat(way, nth) => self.deliver(scenario, way, nth),
            Step::WindBack(way, nth) => self.streams.entry(way).or_default().next = nth,
            Step::Refuse(at) => self.adapters[at].refuses_next = true,
            Step::Break(at, conn) => self.caches[at].fail(conn),
            Step::Part(one, other) => self.part(scenario, [one, other]),
        }
        let is_planned = matches!(
            step,
            Step::Task(_)
                | Step::Bypass(_)
                | Step::EndGracePeriod(..)
                | Step::LastWqe(..)
                | Step::Deliver(..)
        );
        self.disruptions_left -= u8::from(!is_planned);
        (0..3).try_for_each(|at| self.advance(scenario, at))?;
        let may_return = [Disruption::Repeat, Disruption::Loss]
            .iter()
            .any(|it| scenario.disruptions.0.contains(it));
        if self.disruptions_left == 0 || !may_return {
            // What cannot come again would only tell equal states apart.
            self.streams.retain(|_, stream| {
                stream.signals.drain(..std::mem::take(&mut stream.next));
                !stream.signals.is_empty()
            });
        }
        Ok(())
    }

    fn part(&mut self, scenario: &Scenario, pair: [usize; 2]) {
        self.parted = Some(pair);
        for (at, peer) in [(pair[0], pair[1]), (pair[1], pair[0])] {
            self.caches[at].forget(peer as u32);
            self.streams.remove(&(at, peer));
            let tasks = scenario.tasks.iter().zip(&mut self.tasks);
            let theirs = tasks.filter(|(task, _)| (task.from, task.to) == (at, peer));
            theirs.for_each(|(_, progress)| *progress = Progress::Done);
        }
    }

    fn deliver(&mut self, scenario: &Scenario, (from, to): (usize, usize), nth: usize) {
        let (conn, signal) = self.streams[&(from, to)].signals[nth];
        let mut conn = far_end(from, conn);
        if scenario.flaw == Some(Flaw::IgnoresGenerations) {
            let ours = self.caches[to].connections(from as u32).filter(|it| it.link == conn.link);
            conn = ours.last().unwrap_or(conn);
        }
        self.caches[to].receive(conn, scenario.peer_info(to, from), signal);
    }

    fn work(&mut self, scenario: &Scenario, nth: usize) -> Result<Progress, &'static str> {
        let task @ Task { from, to, reads, .. } = scenario.tasks[nth];
        let is_alive = |world: &Self, at: usize, conn| {
            let pair = world.adapters[at].pairs.get(&conn);
            pair.is_some_and(|pair| !matches!(pair, Pair::Made | Pair::Retiring))
        };
        let pins = reads && scenario.flaw != Some(Flaw::ReadsUnpinned);
        Ok(match (self.tasks[nth], self.adapters[from].route(task.link())) {
            (Progress::Posted(conn), _) => {
                let both = is_alive(self, from, conn) && is_alive(self, to, far_end(from, conn));
                let is_called_off = reads && self.adapters[from].failed.contains(&conn);
                require(both || is_called_off, "use after destroy")?;
                let posted = &mut self.adapters[from].posted;
                if pins {
                    self.caches[from].unpin(conn);
                } else if !reads {
                    posted.remove(posted.iter().position(|&it| it == conn).unwrap());
                }
                if reads { Progress::Done } else { Progress::Landed(conn) }
            }
            (Progress::Landed(conn), _) => {
                require(is_alive(self, to, far_end(from, conn)), "a lost receive buffer")?;
                self.adapters[to].taken[from] += 1;
                Progress::Done
            }
            (Progress::Waiting, Some(conn)) => {
                let adapter = &mut self.adapters[from];
                adapter.grace_periods.entry(conn).and_modify(|was_used| *was_used = true);
                require(!pins || self.caches[from].pin(conn), "a pin was refused")?;
                adapter.posted.extend((!reads).then_some(conn));
                adapter.sent[to] += u32::from(!reads);
                Progress::Posted(conn)
            }
            (_, Some(_)) => Progress::Waiting,
            (_, None) => {
                // Each later task has the traffic to displace those before it.
                self.caches[from].count_sent(to as u32, scenario.traffic(nth));
                self.caches[to].count_received(from as u32, scenario.traffic(nth));
                self.adapters[from].asked.insert(task.link());
                self.caches[from].want(task.link(), scenario.peer_info(from, to));
                Progress::Waiting
            }
        })
    }

    /// The slots that a process's queue pairs take, by the adapter's own books.
    fn slots(&self, scenario: &Scenario, at: usize) -> u32 {
        let slot = |Link { peer, kind }| {
            let PeerInfo { node, .. } = scenario.peer_info(at, peer as usize);
            if kind == Kind::Rc { (true, peer) } else { (false, node) }
        };
        let slots: BTreeSet<_> = self.adapters[at].pairs.keys().map(|it| slot(it.link)).collect();
        slots.len() as u32
    }

    fn advance(&mut self, scenario: &Scenario, at: usize) -> Outcome {
        self.caches[at].advance(&mut self.adapters[at]);
        // Each connection is for a task, and serves one unless a mishap ends it.
        let most = scenario.tasks.len() as u16 + u16::from(scenario.disruptions.1);
        for (conn, signal) in std::mem::take(&mut self.adapters[at].signals) {
            require(conn.generation < most, "livelock")?;
            let way = (at, conn.link.peer as usize);
            if self.parted != Some([way.0.min(way.1), way.0.max(way.1)]) {
                self.streams.entry(way).or_default().signals.push((conn, signal));
            }
        }
        self.adapters[at].complaint.map_or(Ok(()), Err)?;
        require(self.caches[at].stats().peak <= scenario.cap, "over the cap")?;
        require(self.slots(scenario, at) <= self.caches[at].stats().connections, "a leak")
    }

    /// Checks a state in which nothing but a mishap can happen.
    pub fn check_rest(&self, scenario: &Scenario) -> Outcome {
        let quiet = Scenario { disruptions: (&[], 0), ..*scenario };
        if !self.steps(&quiet).is_empty() {
            return Ok(());
        }
        require(self.tasks.iter().all(|&progress| progress == Progress::Done), "deadlock")?;
        for (at, (cache, adapter)) in self.caches.iter().zip(&self.adapters).enumerate() {
            let known = (0..3).flat_map(|peer| cache.connections(peer));
            let is_open = |(&conn, &pair): (&Conn, &Pair)| {
                let theirs = self.adapters[conn.link.peer as usize].pairs.get(&far_end(at, conn));
                pair == Pair::Open && theirs == Some(&Pair::Open)
            };
            require(known.eq(adapter.pairs.keys().copied()), "a leak")?;
            require(adapter.pairs.iter().all(is_open) && !cache.is_busy(), "a leak")?;
            require(self.slots(scenario, at) == cache.stats().connections, "a leak")?;
        }
        Ok(())
    }
}
