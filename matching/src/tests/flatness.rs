//! The work per entry, counted in steps, stays under one bound from one entry to a million.

use super::{envelope, pattern};
use crate::work::STEPS;
use crate::{Envelope, Pattern, PostedQueue, UnexpectedQueue};

/// (any source, any tag)
type Wildcard = (bool, bool);
const WILDCARDS: [Wildcard; 4] = [(false, false), (true, false), (false, true), (true, true)];

fn steps_in(run: impl FnOnce()) -> u64 {
    let before = STEPS.get();
    run();
    STEPS.get() - before
}

#[track_caller]
fn assert_flat(steps_per_entry: u64, run: impl Fn(u32)) {
    for depth in [1, 8, 9, 100, 10_000, 1_000_000] {
        let steps = steps_in(|| run(depth));
        assert!(steps <= steps_per_entry * u64::from(depth), "{steps} steps at depth {depth}");
        assert!(depth == 1 || steps > 0, "no step was counted");
    }
}

/// Message `n` and a pattern that accepts no other. They differ in a field that is compared.
fn pair((any_source, any_tag): Wildcard, n: u32) -> (Envelope, Pattern) {
    let (context, source, tag) = match (any_source, any_tag) {
        (_, false) => (0, 1, n as i32),
        (false, true) => (0, n, 1),
        (true, true) => (n, 1, 1),
    };
    let pattern = pattern(context, (!any_source).then_some(source), (!any_tag).then_some(tag));
    (envelope(context, source, tag), pattern)
}

fn posted_in_reverse(depth: u32, pair: impl Fn(u32) -> (Envelope, Pattern)) {
    let mut queue = PostedQueue::default();
    for n in 0..depth {
        queue.push(pair(n).1, n);
    }
    for n in (0..depth).rev() {
        assert_eq!(queue.take(pair(n).0), Some(n));
    }
}

fn unexpected(depth: u32, envelope: impl Fn(u32) -> Envelope) -> UnexpectedQueue<u32> {
    let mut queue = UnexpectedQueue::default();
    for n in 0..depth {
        queue.push(envelope(n), n);
    }
    queue
}

fn unexpected_in_reverse(depth: u32, pair: impl Fn(u32) -> (Envelope, Pattern)) {
    let mut queue = unexpected(depth, |n| pair(n).0);
    for n in (0..depth).rev() {
        assert_eq!(queue.take(&pair(n).1), Some((pair(n).0, n)));
    }
}

/// All four wildcards in turn, with a context each so that a pattern still accepts one message.
fn mixed(n: u32) -> (Envelope, Pattern) {
    let (any_source, any_tag) = WILDCARDS[n as usize % 4];
    (envelope(n, 1, 2), pattern(n, (!any_source).then_some(1), (!any_tag).then_some(2)))
}

#[test]
fn traffic_in_order_is_never_searched_or_hashed() {
    let steps = steps_in(|| {
        let mut posted = PostedQueue::default();
        let mut unexpected = unexpected(10_000, |n| mixed(n).0);
        for n in 0..10_000 {
            posted.push(mixed(n).1, n);
        }
        for n in 0..10_000 {
            assert_eq!(posted.take(mixed(n).0), Some(n));
            assert_eq!(unexpected.take(&mixed(n).1), Some((mixed(n).0, n)));
        }
    });
    assert_eq!(steps, 0);
}

#[test]
fn traffic_behind_receives_that_stay_posted_is_in_order_too() {
    let mut posted = PostedQueue::default();
    for n in 0..5 {
        posted.push(mixed(n).1, n);
    }
    assert_eq!(posted.take(mixed(4).0), Some(4));
    for n in 5..1000 {
        posted.push(mixed(n).1, n);
        assert_eq!(posted.take_oldest(mixed(n).0), Some(n));
    }
    posted.push(mixed(1).1, 1000);
    assert_eq!(posted.take_oldest(mixed(1).0), None, "the older one has the first claim");
    assert_eq!([(); 2].map(|()| posted.take(mixed(1).0)), [Some(1), Some(1000)]);
}

#[test]
fn posted_receives_cost_the_same_at_any_depth() {
    for wildcard in WILDCARDS {
        assert_flat(8, |depth| posted_in_reverse(depth, |n| pair(wildcard, n)));
    }
    assert_flat(12, |depth| posted_in_reverse(depth, mixed));
}

#[test]
fn unexpected_messages_cost_the_same_at_any_depth() {
    for wildcard in WILDCARDS {
        assert_flat(9, |depth| unexpected_in_reverse(depth, |n| pair(wildcard, n)));
    }
    assert_flat(28, |depth| unexpected_in_reverse(depth, mixed));
}

#[test]
fn failing_peeks_cost_the_same_at_any_depth() {
    assert_flat(40, |depth| {
        let mut queue = UnexpectedQueue::default();
        for n in 0..depth {
            queue.push(mixed(n).0, n);
            assert_eq!(queue.peek(&mixed(depth + n).1), None);
        }
    });
}

#[test]
fn entries_with_one_key_cost_the_same_at_any_depth() {
    let ((same, same_pattern), (other, other_pattern)) = (mixed(0), mixed(1));
    assert_flat(16, |depth| {
        let mut queue = PostedQueue::default();
        for n in 0..depth {
            queue.push(same_pattern, n);
        }
        for n in 0..depth {
            assert_eq!(queue.take(other), None);
            assert_eq!(queue.take(same), Some(n));
        }
    });
    assert_flat(16, |depth| {
        let mut queue = unexpected(depth, |_| same);
        for n in 0..depth {
            assert_eq!(queue.take(&other_pattern), None);
            assert_eq!(queue.take(&same_pattern), Some((same, n)));
        }
    });
}

#[test]
fn cancel_costs_the_same_at_any_depth() {
    for keys in [1, u32::MAX] {
        assert_flat(16, |depth| {
            let mut queue = PostedQueue::default();
            let tickets: Vec<_> = (0..depth).map(|n| queue.push(mixed(n % keys).1, n)).collect();
            // A stride that is prime to every depth visits each ticket once, mid-chain.
            for n in (1..=u64::from(depth)).map(|n| (n * 7919 % u64::from(depth)) as u32) {
                assert_eq!(queue.cancel(tickets[n as usize]), Some(n));
            }
        });
    }
}

#[test]
fn tags_that_one_hash_function_would_crowd_cost_the_same() {
    // Multiples of a Fibonacci number are the worst case for a multiplier from the golden ratio.
    for stride in [1 << 20, 832_040, 1_134_903_170] {
        assert_flat(48, |depth| {
            unexpected_in_reverse(depth, |n| {
                let bits = u64::from(n) * stride;
                (Envelope { source: 0, bits }, Pattern { source: None, bits, ignore: 0 })
            });
        });
    }
}

#[test]
fn an_entry_that_never_leaves_costs_the_others_nothing_more() {
    assert_flat(48, |depth| {
        let mut queue = unexpected(1, |_| mixed(u32::MAX).0);
        for n in 0..depth {
            queue.push(mixed(4 * n).0, n);
            assert_eq!(queue.take(&mixed(4 * n).1), Some((mixed(4 * n).0, n)));
        }
    });
}

fn absent(class: u64) -> Pattern {
    Pattern { source: Some(u32::MAX), bits: 0, ignore: class }
}

#[test]
fn many_classes_in_rotation_cost_little_more_than_a_list() {
    let (depth, peeks) = (1000, 2000);
    let mut queue = unexpected(depth, |n| mixed(n).0);
    let steps =
        steps_in(|| (0..peeks).for_each(|n| assert_eq!(queue.peek(&absent(n % 100)), None)));
    assert!(steps < peeks * u64::from(depth) * 5 / 4, "{steps} steps");
}

#[test]
fn a_class_in_steady_use_replaces_one_that_is_not() {
    let mut queue = unexpected(1000, |n| mixed(n).0);
    for class in (0..20).chain([99; 20]) {
        assert_eq!(queue.peek(&absent(class)), None);
    }
    // Without an index, it would be a step for each entry.
    let steps = steps_in(|| assert_eq!(queue.peek(&absent(99)), None));
    assert!(steps < 20, "{steps} steps");
}
