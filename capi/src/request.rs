//! Waiting for requests.

use tagwire::raw;

use crate::completion::{Completion, status_of};
use crate::guard::{Call, Endpoint};
use crate::progress;
use crate::state::State;
use crate::status::*;

/// Names an operation of one endpoint until a wait or a test has given its result, and is then set
/// to 0, which names none.
pub type Request = u64;

pub(crate) fn wait(call: Call, request: Request) -> Result<raw::Completion> {
    progress::until(call, || raw::Awaited::all([request]), |state| state.ledger.take(request))
}

/// Ends a call that has taken a request's completion.
///
/// # Safety
/// `request` is writable, and `completion` is null or writable.
unsafe fn finish(
    call: Call,
    ended: raw::Completion,
    request: *mut Request,
    completion: *mut Completion,
) -> Result<Status> {
    // SAFETY: as promised.
    unsafe {
        request.write(0);
        store(completion, ended.into());
    }
    status_of(call, &ended)
}

/// Waits for a request, and returns its operation's own status. `completion` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_wait(
    endpoint: *mut Endpoint,
    request: *mut Request,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            finish(call, wait(call, required(request, "request")?.read())?, request, completion)
        })
    }
}

/// A tagwire_wait that makes progress once, and returns TAGWIRE_PENDING if the operation goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_test(
    endpoint: *mut Endpoint,
    request: *mut Request,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let handle = required(request, "request")?.read();
            let ended = progress::test(call, |state| state.ledger.take(handle))?;
            ended.map_or(Ok(TAGWIRE_PENDING), |ended| finish(call, ended, request, completion))
        })
    }
}

/// Waits for one of the requests that are not 0, as tagwire_wait does, and gives its `index`. If
/// there is none, that is `count` and the status is TAGWIRE_OK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_wait_any(
    endpoint: *mut Endpoint,
    requests: *mut Request,
    count: usize,
    index: *mut usize,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the header's contract. The array is not borrowed while a callback runs.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            let all = array(requests, count, "requests")?;
            required(index, "index")?.write(count);
            if all.as_ref().iter().all(|&request| request == 0) {
                return Ok(TAGWIRE_OK);
            }
            let awaited = || raw::Awaited::any(all.as_ref().iter().copied().filter(|&it| it != 0));
            let (at, ended) =
                progress::until(call, awaited, |state| take_any(state, all.as_ref()))?;
            index.write(at);
            finish(call, ended, requests.add(at), completion)
        })
    }
}

fn take_any(state: &mut State, requests: &[Request]) -> Result<Option<(usize, raw::Completion)>> {
    for (at, &request) in requests.iter().enumerate().filter(|it| *it.1 != 0) {
        if let Some(ended) = state.ledger.take(request)? {
            return Ok(Some((at, ended)));
        }
    }
    Ok(None)
}

/// Waits for all of the requests that are not 0, and returns the status of the first that failed.
/// Unless `completions` is null, each one's is stored at its own index there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_wait_all(
    endpoint: *mut Endpoint,
    requests: *mut Request,
    count: usize,
    completions: *mut Completion,
) -> Status {
    // SAFETY: the header's contract. The array is not borrowed while a callback runs.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            let mut live =
                array(requests, count, "requests")?.as_ref().iter().filter(|it| **it != 0);
            call.with(|state| live.try_for_each(|&it| state.ledger.peek(it).map(drop)))?;
            let mut failure = None;
            for at in (0..count).filter(|&at| requests.add(at).read() != 0) {
                let ended = wait(call, requests.add(at).read())?;
                requests.add(at).write(0);
                if !completions.is_null() {
                    completions.add(at).write(ended.into());
                }
                failure = failure.or((ended.outcome != raw::Outcome::Done).then_some(ended));
            }
            failure.map_or(Ok(TAGWIRE_OK), |ended| status_of(call, &ended))
        })
    }
}
