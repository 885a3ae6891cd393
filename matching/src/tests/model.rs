//! Random programs, run on each queue and on a plain list, must give the same results.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{ANY_TAG, envelope};
use crate::{Envelope, Pattern, PostedQueue, Ticket, UnexpectedQueue};

#[derive(Clone, Copy, Debug)]
enum Action {
    Push,
    Take,
    /// Takes with a key made to match a waiting entry, so that deep queues get hits as well.
    TakeWaiting,
    /// A cancel on the posted queue, a peek on the unexpected one.
    CancelOrPeek,
    TakeWhere,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    action: Action,
    envelope: Envelope,
    any_source: bool,
    ignore: u64,
    /// Picks an entry or a ticket, and fills the ignored bits.
    noise: u64,
}

impl Step {
    fn pattern_for(&self, envelope: Envelope) -> Pattern {
        Pattern {
            source: (!self.any_source).then_some(envelope.source),
            bits: envelope.bits ^ (self.noise & self.ignore),
            ignore: self.ignore,
        }
    }

    fn pick<'a, E>(&self, list: &'a [E]) -> Option<&'a E> {
        list.get((self.noise as usize).checked_rem(list.len())?)
    }

    fn selects(&self, source: Option<u32>, value: usize) -> bool {
        source == Some(self.envelope.source) || value as u64 & 3 <= self.noise & 3
    }
}

/// The rule again, apart from the code under test.
fn accepts(pattern: &Pattern, envelope: Envelope) -> bool {
    (pattern.source.is_none() || pattern.source == Some(envelope.source))
        && pattern.bits | pattern.ignore == envelope.bits | pattern.ignore
}

fn remove_first<E>(list: &mut Vec<E>, wanted: impl Fn(&E) -> bool) -> Option<E> {
    list.iter().position(wanted).map(|position| list.remove(position))
}

fn check_posted(steps: &[Step]) {
    let mut queue = PostedQueue::default();
    let mut list: Vec<(Pattern, Ticket, usize)> = Vec::new();
    let mut tickets = Vec::new();
    for (value, step) in steps.iter().enumerate() {
        match step.action {
            Action::Push => {
                let pattern = step.pattern_for(step.envelope);
                let ticket = queue.push(pattern, value);
                tickets.push(ticket);
                list.push((pattern, ticket, value));
            }
            Action::Take | Action::TakeWaiting => {
                let envelope = match (step.action, step.pick(&list)) {
                    (Action::TakeWaiting, Some((pattern, ..))) => Envelope {
                        source: pattern.source.unwrap_or(step.envelope.source),
                        bits: pattern.bits & !pattern.ignore | step.envelope.bits & pattern.ignore,
                    },
                    _ => step.envelope,
                };
                let expected = remove_first(&mut list, |entry| accepts(&entry.0, envelope));
                let quickly = match step.noise >> 32 & 3 {
                    0 => queue.take_oldest(envelope),
                    1 => {
                        let first = queue.oldest().next().filter(|(is_for, _)| is_for(envelope));
                        first.map(|(_, value)| *value).inspect(|_| queue.remove_oldest(1))
                    }
                    2 => {
                        let found = queue.consume(envelope, |&mut it| (it % 4 > 0).then_some(it));
                        assert_eq!(found.is_some(), expected.is_some());
                        found.flatten()
                    }
                    _ => None,
                };
                assert_eq!(quickly.or_else(|| queue.take(envelope)), expected.map(|entry| entry.2));
            }
            Action::CancelOrPeek => {
                let ticket = step.pick(&tickets).copied().unwrap_or(Ticket::from_bits(step.noise));
                let expected = remove_first(&mut list, |entry| entry.1 == ticket);
                assert_eq!(queue.cancel(ticket), expected.map(|entry| entry.2));
            }
            Action::TakeWhere => {
                let expected = list.extract_if(.., |entry| step.selects(entry.0.source, entry.2));
                let taken = queue.take_where(|pattern, &value| step.selects(pattern.source, value));
                assert_eq!(taken, expected.map(|entry| (entry.0, entry.2)).collect::<Vec<_>>());
            }
        }
        assert_eq!((queue.len(), queue.is_empty()), (list.len(), list.is_empty()));
    }
    let rest: Vec<_> = list.iter().map(|entry| (entry.0, entry.2)).collect();
    assert_eq!(queue.iter().map(|(&pattern, &value)| (pattern, value)).collect::<Vec<_>>(), rest);
    assert_eq!(queue.take_where(|_, _| true), rest);
}

fn check_unexpected(steps: &[Step]) {
    let mut queue = UnexpectedQueue::default();
    let mut list: Vec<(Envelope, usize)> = Vec::new();
    for (value, step) in steps.iter().enumerate() {
        let pattern = match (step.action, step.pick(&list)) {
            (Action::TakeWaiting, Some(waiting)) => step.pattern_for(waiting.0),
            _ => step.pattern_for(step.envelope),
        };
        let wanted = |entry: &(Envelope, usize)| accepts(&pattern, entry.0);
        match step.action {
            Action::Push => {
                queue.push(step.envelope, value);
                list.push((step.envelope, value));
            }
            Action::Take | Action::TakeWaiting => {
                assert_eq!(queue.take(&pattern), remove_first(&mut list, wanted));
            }
            Action::CancelOrPeek => {
                let found = queue.peek(&pattern).map(|(envelope, &value)| (envelope, value));
                assert_eq!(found, list.iter().copied().find(wanted));
            }
            Action::TakeWhere => {
                let selects = |at: &Envelope, &value: &usize| step.selects(Some(at.source), value);
                let expected = list.extract_if(.., |entry| selects(&entry.0, &entry.1));
                assert_eq!(queue.take_where(selects), expected.collect::<Vec<_>>());
            }
        }
        assert_eq!((queue.len(), queue.is_empty()), (list.len(), list.is_empty()));
    }
    assert_eq!(queue.take_where(|_, _| true), list);
}

/// One step. A higher `pushes` makes the queue grow.
fn step(pushes: u32, tags: i32, masks: BoxedStrategy<u64>) -> impl Strategy<Value = Step> {
    let action = prop_oneof![
        pushes => Just(Action::Push),
        200 => Just(Action::Take),
        200 => Just(Action::TakeWaiting),
        200 => Just(Action::CancelOrPeek),
        1 => Just(Action::TakeWhere),
    ];
    let edges = || prop_oneof![Just(0), Just(1), Just(u32::MAX)];
    let tag = prop_oneof![8 => 0..tags, 1 => Just(i32::MAX), 1 => Just(-1), 1 => Just(i32::MIN)];
    (action, (edges(), edges(), tag), any::<bool>(), masks, any::<u64>()).prop_map(
        |(action, (context, source, tag), any_source, ignore, noise)| {
            let envelope = envelope(context, source, tag);
            Step { action, envelope, any_source, ignore, noise }
        },
    )
}

/// Runs programs that twice fill a queue for up to `length` steps and then drain it.
fn agree_with_list(cases: u32, length: usize, tags: i32, masks: BoxedStrategy<u64>) {
    let phase = |pushes| vec(step(pushes, tags, masks.clone()), 0..length);
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..Config::default()
    };
    let program = [phase(4000), phase(100), phase(1000), phase(300)];
    let outcome = TestRunner::new(config).run(&program, |phases| {
        let steps = phases.concat();
        check_posted(&steps);
        check_unexpected(&steps);
        Ok(())
    });
    outcome.unwrap();
}

fn mpi_masks() -> BoxedStrategy<u64> {
    prop_oneof![3 => Just(0), 1 => Just(ANY_TAG)].boxed()
}

/// More classes than a queue indexes, some of which recur.
fn arbitrary_masks() -> BoxedStrategy<u64> {
    prop_oneof![8 => 0..16u64, 2 => any::<u64>(), 1 => Just(u64::MAX)].boxed()
}

#[test]
fn short_queues_agree_with_a_list_under_mpi_wildcards() {
    agree_with_list(1000, 40, 3, mpi_masks());
}

#[test]
fn deep_queues_agree_with_a_list_under_mpi_wildcards() {
    agree_with_list(10, 5000, 1000, mpi_masks());
}

#[test]
fn long_chains_of_one_key_agree_with_a_list() {
    agree_with_list(20, 2000, 1, mpi_masks());
}

#[test]
fn short_queues_agree_with_a_list_under_arbitrary_masks() {
    agree_with_list(500, 80, 16, arbitrary_masks());
}

#[test]
fn deep_queues_agree_with_a_list_under_arbitrary_masks() {
    agree_with_list(10, 5000, 200, arbitrary_masks());
}

#[test]
fn a_single_class_agrees_with_a_list() {
    let exact = step(500, 8, Just(0).boxed()).prop_map(|step| Step { any_source: false, ..step });
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(steps in vec(exact, 0..400))| {
        check_posted(&steps);
        check_unexpected(&steps);
    });
}
