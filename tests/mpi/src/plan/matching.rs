//! Chooses receives for a round's messages, and works out what MPI's rules let each one get.
//!
//! Receives are served in posting order, and each takes a sender's oldest matching message, so
//! timing matters only when a pattern matches several senders. Such a pattern is repeated until
//! it has taken all that it matches, which leaves later receives a known set again.

use fastrand::Rng;

use super::{Features, LASTING, Layout, Message, Pattern, Receive, UNUSED_TAG, layout, pick};

/// The first `ranks` receives, one for each rank, would take real messages if cancelling them
/// failed. The schedule cancels them before the round's barrier.
pub(super) fn receives(
    rng: &mut Rng,
    messages: &[Message],
    ranks: usize,
    features: Features,
) -> Vec<Receive> {
    let mut receives: Vec<_> = (0..ranks).map(|at| doomed(at, anything(rng, ranks))).collect();
    let mut left: Vec<usize> = (0..messages.len()).collect();
    let disorder = pick(rng, &[1, 4, messages.len()]);
    while !left.is_empty() {
        let wanted = &messages[left[rng.usize(..disorder.min(left.len()))]];
        let series = &mut Rng::with_seed(!wanted.series);
        let pattern = Pattern {
            communicator: wanted.communicator,
            from: (series.u8(..3) > 0).then_some(wanted.from),
            tag: (series.u8(..3) > 0).then_some(wanted.tag),
        };
        let mut candidates = left.clone();
        candidates.retain(|&id| messages[id].to == wanted.to && matches(pattern, &messages[id]));
        if candidates.iter().all(|&id| messages[id].from == wanted.from) {
            candidates.truncate(1);
        }
        left.retain(|id| !candidates.contains(id));

        // Racing messages have no datatype in common. Between equal hosts, bytes will do.
        let is_alone = candidates.len() == 1;
        let record = if is_alone { &messages[candidates[0]].layout } else { &Layout::bytes() };
        let (each, record) = (record.record_size(), record.record.clone());
        let largest = candidates.iter().map(|&id| messages[id].size).fold(0, usize::max);
        let persistent = features.has(Features::PERSISTENT) && series.u8(..3) == 0;
        // ob1 does not notice the truncation of an eager message from a rank to itself.
        let may_truncate =
            is_alone && largest > if messages[candidates[0]].from == wanted.to { 1024 } else { 0 };
        for _ in &candidates {
            let mut capacity = largest + pick(series, &[0, 0, 1, 100, 20_000]) / each * each;
            let truncates = features.has(Features::ERRORS) && may_truncate && rng.u8(..8) == 0;
            if truncates {
                let records = largest / each;
                capacity = each * pick(rng, &[0, 5.min(records - 1), records / 2, records - 1]);
            }
            let (at, candidates) = (wanted.to, candidates.clone());
            let layout = layout::layout(series, record.clone(), capacity);
            receives.push(Receive {
                at,
                pattern,
                capacity,
                layout,
                candidates,
                truncates,
                persistent,
            });
        }
        if rng.u8(..8) == 0 {
            let unmatched = doomed(wanted.to, Pattern { tag: Some(UNUSED_TAG), ..pattern });
            receives.push(Receive { persistent, ..unmatched });
        }
    }
    receives
}

fn matches(pattern: Pattern, message: &Message) -> bool {
    pattern.communicator == message.communicator
        && pattern.from.is_none_or(|from| from == message.from)
        && pattern.tag.is_none_or(|tag| tag == message.tag)
}

fn anything(rng: &mut Rng, ranks: usize) -> Pattern {
    let from = rng.bool().then(|| rng.usize(..ranks));
    Pattern { communicator: rng.usize(..LASTING), from, tag: None }
}

/// A receive that will be cancelled.
fn doomed(at: usize, pattern: Pattern) -> Receive {
    let (layout, candidates) = (Layout::bytes(), Vec::new());
    Receive { at, pattern, capacity: 64, layout, candidates, truncates: false, persistent: false }
}
