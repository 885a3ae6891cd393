//! Chooses how a rank finishes some of its requests, so that the results do not depend on timing.

use fastrand::Rng;

use super::{Completion, Features, Finish, Receive, Request, Step, pick};

/// Steps that finish the first of `ready` and perhaps others, and the requests that they finish.
/// `unmatched` are the rank's pending receives that nothing will match.
pub(super) fn steps(
    rng: &mut Rng,
    features: Features,
    receives: &[Receive],
    ready: &[Request],
    unmatched: &[usize],
) -> (Vec<Step>, Vec<Request>) {
    use Completion::*;
    let receive = |request: &Request| match *request {
        Request::Receive(id) => Some((id, &receives[id])),
        _ => None,
    };
    let fails = |request: &Request| receive(request).is_some_and(|(_, it)| it.truncates);
    let candidates = |request: &Request| receive(request).map_or(1, |(_, it)| it.candidates.len());

    let first = ready[0];
    let may_free =
        !fails(&first) && candidates(&first) == 1 && !matches!(first, Request::Barrier(_));
    if features.has(Features::REQUESTS) && may_free && rng.u8(..8) == 0 {
        return (vec![Step::FreeRequest(first)], vec![first]);
    }

    let completion = pick(rng, &Completion::ALL);
    let inspect = features.has(Features::REQUESTS) && rng.u8(..4) == 0;
    let mut requests = ready[..ready.len().min(pick(rng, &[1, 2, 4, 16]))].to_vec();
    // Only a status says which of several racing messages a receive got.
    let statuses = requests.iter().any(|it| candidates(it) > 1) || rng.u8(..4) > 0;
    // When a call reports a failure, Open MPI frees every failed request that it was given.
    let reports_each = match completion {
        Wait | Test => true,
        Waitany | Testany => false,
        Waitsome | Testsome | Waitall | Testall => inspect && statuses,
    };
    let mut failures = 0;
    requests.retain(|request| {
        failures += usize::from(fails(request));
        reports_each || !fails(request) || failures == 1
    });
    let returns_early = match completion {
        Wait | Test | Testall => false,
        Waitany | Testany | Waitsome | Testsome => true,
        Waitall => failures > 0,
    };
    let mut bystanders = unmatched.to_vec();
    bystanders.retain(|&id| returns_early && !requests.contains(&Request::Receive(id)));

    let doomed = requests.iter().filter_map(receive).filter(|(_, it)| it.candidates.is_empty());
    let mut steps: Vec<_> = doomed.map(|(id, _)| Step::Cancel(id)).collect();
    let cancel_late = features.has(Features::CANCELS) && inspect && rng.bool();
    let finished = requests.clone();
    steps.push(Step::Finish(Finish {
        requests,
        bystanders,
        completion,
        statuses,
        inspect,
        cancel_late,
    }));
    (steps, finished)
}
