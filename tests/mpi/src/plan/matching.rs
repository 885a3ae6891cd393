//! Chooses receives for a round's messages, and works out what MPI's rules let each one get.
//!
//! Receives are served in posting order, and each takes a sender's oldest matching message, so
//! timing matters only when a pattern matches several senders. Such a pattern is repeated until
//! it has taken all that it matches, which leaves later receives a known set again.

use fastrand::Rng;

use super::{COMMUNICATORS, Layout, Message, Pattern, Receive, UNUSED_TAG, layout, pick};

/// The first `ranks` receives, one for each rank, would take real messages if cancelling them
/// failed. The schedule cancels them before the round's barrier.
pub(super) fn receives(rng: &mut Rng, messages: &[Message], ranks: usize) -> Vec<Receive> {
    let mut receives: Vec<_> = (0..ranks).map(|at| doomed(rng, at, ranks, None)).collect();
    let mut left: Vec<usize> = (0..messages.len()).collect();
    let disorder = pick(rng, &[1, 4, messages.len()]);
    while !left.is_empty() {
        let wanted = &messages[left[rng.usize(..disorder.min(left.len()))]];
        let pattern = Pattern {
            communicator: wanted.communicator,
            from: (rng.u8(..3) > 0).then_some(wanted.from),
            tag: (rng.u8(..3) > 0).then_some(wanted.tag),
        };
        let mut candidates = left.clone();
        candidates.retain(|&id| messages[id].to == wanted.to && matches(pattern, &messages[id]));
        if candidates.iter().all(|&id| messages[id].from == wanted.from) {
            candidates.truncate(1);
        }
        left.retain(|id| !candidates.contains(id));

        let largest = candidates.iter().map(|&id| messages[id].size).fold(0, usize::max);
        for _ in &candidates {
            let capacity = largest + pick(rng, &[0, 0, 1, 100, 20_000]);
            let (layout, candidates) = (layout(rng, capacity), candidates.clone());
            receives.push(Receive { at: wanted.to, pattern, capacity, layout, candidates });
        }
        if rng.u8(..16) == 0 {
            receives.push(doomed(rng, wanted.to, ranks, Some(UNUSED_TAG)));
        }
    }
    receives
}

fn matches(pattern: Pattern, message: &Message) -> bool {
    pattern.communicator == message.communicator
        && pattern.from.is_none_or(|from| from == message.from)
        && pattern.tag.is_none_or(|tag| tag == message.tag)
}

/// A receive that will be cancelled.
fn doomed(rng: &mut Rng, at: usize, ranks: usize, tag: Option<i32>) -> Receive {
    let from = rng.bool().then(|| rng.usize(..ranks));
    let pattern = Pattern { communicator: rng.usize(..COMMUNICATORS), from, tag };
    Receive { at, pattern, capacity: 64, layout: Layout::Plain, candidates: Vec::new() }
}
