//! Every interleaving of small jobs, on the real cache and a model of adapters and the network.
//!
//! Each state is checked for the cap, for use of a queue pair that is gone, and for leaks; each
//! state of rest for deadlock. States are told apart by a 64-bit hash.

mod adapter;
mod world;

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tagwire_conn_cache::Kind::{self, Rc, XrcSend};
use tagwire_conn_cache::{Link, PeerInfo};

use world::{Step, World};

/// One frame or one RDMA read, which may start at any time.
#[derive(Clone, Copy)]
struct Task {
    from: usize,
    to: usize,
    kind: Kind,
    reads: bool,
}

impl Task {
    fn link(self) -> Link {
        Link { peer: self.to as u32, kind: self.kind }
    }
}

const fn send(kind: Kind, from: usize, to: usize) -> Task {
    Task { from, to, kind, reads: false }
}

const fn read(kind: Kind, from: usize, to: usize) -> Task {
    Task { from, to, kind, reads: true }
}

#[derive(Clone, Copy, PartialEq)]
enum Disruption {
    Loss,
    Repeat,
    Refusal,
    Failure,
    Leaving,
}

/// A planted fault, to show that the exploration finds such things.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Flaw {
    DrainsEarly,
    IgnoresFinalNumber,
    ReadsUnpinned,
    IgnoresGenerations,
    ForgetsToDestroy,
    ExceedsCap,
    EveryoneLeads,
    GivesNoGracePeriod,
}

#[derive(Clone, Copy)]
struct Scenario<'a> {
    tasks: &'a [Task],
    cap: u32,
    needed: bool,
    nodes: [u32; 3],
    /// What may go wrong, and how many times in all.
    disruptions: (&'a [Disruption], u8),
    flaw: Option<Flaw>,
}

const BASE: Scenario = Scenario {
    tasks: &[],
    cap: 1,
    needed: true,
    nodes: [0, 1, 2],
    disruptions: (&[], 0),
    flaw: None,
};
const RING: &[Task] = &[send(Rc, 0, 1), send(Rc, 1, 2), send(Rc, 2, 0)];
const RIVALS: &[Task] = &[send(Rc, 0, 1), read(Rc, 2, 1)];
const RETURN: &[Task] = &[send(Rc, 0, 1), read(Rc, 1, 0), read(Rc, 1, 2)];

#[derive(Default)]
struct Search {
    seen: HashSet<u64>,
    path: Vec<Step>,
    evictions: u64,
}

impl Search {
    fn visit(&mut self, scenario: &Scenario, world: &World) -> Result<(), &'static str> {
        if !self.seen.insert(BuildHasherDefault::<DefaultHasher>::new().hash_one(world)) {
            return Ok(());
        }
        self.evictions = self.evictions.max(world.evictions());
        world.check_rest(scenario)?;
        for step in world.steps(scenario) {
            let mut next = world.clone();
            self.path.push(step);
            next.take(scenario, step)?;
            self.visit(scenario, &next)?;
            self.path.pop();
        }
        Ok(())
    }
}

impl Scenario<'_> {
    fn peer_info(&self, at: usize, peer: usize) -> PeerInfo {
        let leads = at < peer || self.flaw == Some(Flaw::EveryoneLeads);
        PeerInfo { node: self.nodes[peer], leads, needed: self.needed }
    }

    fn traffic(&self, task: usize) -> u16 {
        if self.needed { 0 } else { 8u16.pow(task as u32) }
    }

    /// Gives the most evictions on any path.
    #[track_caller]
    fn holds(self) -> u64 {
        let mut search = Search::default();
        if let Err(complaint) = search.visit(&self, &World::new(&self)) {
            panic!("{complaint} after {:?}", search.path);
        }
        println!("{} states", search.seen.len());
        assert!(search.seen.len() > 100);
        search.evictions
    }
}

#[test]
fn crossing_connects_survive_any_two_mishaps() {
    use Disruption::*;
    let disruptions = (&[Loss, Repeat, Refusal, Failure, Leaving][..], 2);
    for needed in [true, false] {
        Scenario { tasks: &[send(Rc, 0, 1), read(Rc, 1, 0)], needed, disruptions, ..BASE }.holds();
    }
}

#[test]
fn a_ring_at_a_cap_of_one_never_deadlocks() {
    assert!(Scenario { tasks: RING, ..BASE }.holds() >= 3);
}

#[test]
fn evictions_survive_lost_and_repeated_signals() {
    let disruptions = (&[Disruption::Loss, Disruption::Repeat][..], 1);
    assert!(Scenario { tasks: RIVALS, disruptions, ..BASE }.holds() > 0);
    assert!(Scenario { tasks: RETURN, disruptions, ..BASE }.holds() > 1);
}

#[test]
fn evictions_survive_refusals_failures_and_lost_peers() {
    for cap in [1, 2] {
        let disruptions = (&[Disruption::Refusal, Disruption::Failure, Disruption::Leaving][..], 1);
        assert!(Scenario { tasks: RIVALS, cap, disruptions, ..BASE }.holds() > 0);
    }
}

#[test]
fn closes_may_cross() {
    let tasks = &[read(Rc, 0, 1), read(Rc, 0, 2), read(Rc, 1, 2)];
    assert!(Scenario { tasks, ..BASE }.holds() >= 3);
}

#[test]
fn promotions_that_are_refused_or_displaced_leave_nothing_behind() {
    let tasks = &[read(Rc, 1, 0), read(Rc, 2, 1), read(Rc, 0, 2)];
    assert!(Scenario { tasks, needed: false, ..BASE }.holds() > 0);
}

#[test]
fn xrc_connections_share_a_slot_for_each_node() {
    let tasks = &[read(XrcSend, 0, 1), read(XrcSend, 1, 0), read(XrcSend, 1, 2)];
    assert_eq!(Scenario { tasks, nodes: [0, 1, 0], ..BASE }.holds(), 0);
    assert!(Scenario { tasks, ..BASE }.holds() > 1);
}

#[test]
fn planted_faults_are_found() {
    for (flaw, tasks, complaint) in [
        (Flaw::DrainsEarly, RIVALS, "a lost receive buffer"),
        (Flaw::IgnoresFinalNumber, RIVALS, "a lost receive buffer"),
        (Flaw::ReadsUnpinned, RIVALS, "use after destroy"),
        (Flaw::ForgetsToDestroy, RIVALS, "a leak"),
        (Flaw::ExceedsCap, RIVALS, "over the cap"),
        (Flaw::EveryoneLeads, RING, "deadlock"),
        (Flaw::GivesNoGracePeriod, RIVALS, "livelock"),
        (Flaw::IgnoresGenerations, RETURN, ""),
    ] {
        let repeats = u8::from(flaw == Flaw::IgnoresGenerations);
        let disruptions = (&[Disruption::Repeat][..], repeats);
        let scenario = Scenario { tasks, disruptions, flaw: Some(flaw), ..BASE };
        let outcome = Search::default().visit(&scenario, &World::new(&scenario));
        assert!(outcome.is_err_and(|found| found.contains(complaint)), "{flaw:?}: {outcome:?}");
    }
}
