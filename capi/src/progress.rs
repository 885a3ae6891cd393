//! Moving messages along, waiting, and completion callbacks.
//!
//! A completion callback runs with the lock released and nothing of the engine borrowed. While one
//! runs, its thread neither waits nor runs another, so callbacks never nest or wait for each other.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::slice;

use tagwire::raw;

use crate::completion::Completion;
use crate::guard::{Call, Endpoint, guarded};
use crate::state::State;
use crate::status::*;

/// Gets an operation's completion, which is valid until it returns.
pub type CompletionFn =
    Option<unsafe extern "C" fn(endpoint: *mut Endpoint, completion: *const Completion)>;

/// How long tagwire_idle may sleep.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Sleep {
    /// Not at all: the caller has work of its own that cannot wait.
    TAGWIRE_SLEEP_NEVER = 0,
    /// For an eighth of the time waited so far, and at most 10 ms. This suits a caller that also
    /// looks at other things, or whose completion another thread may take.
    TAGWIRE_SLEEP_BRIEFLY = 1,
    /// Until something happens to the endpoint.
    TAGWIRE_SLEEP_SOUNDLY = 2,
}

/// One wait's state, which starts as zeros. Its size never changes.
#[repr(C)]
pub struct Waiter {
    /// For the library alone.
    pub opaque: [u64; 6],
}

const _: () = assert!(size_of::<raw::Waiter>() <= size_of::<Waiter>());

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Comes first in every call that may wait.
pub(crate) fn may_wait() -> Result<()> {
    let why = "a completion callback cannot wait or close; start the operation and return";
    if IN_CALLBACK.get() { Err(fail(TAGWIRE_ERR_IN_CALLBACK, why)) } else { Ok(()) }
}

/// Runs at most `due` callbacks, so that a chain of them cannot keep the caller for ever.
#[inline(never)]
pub(crate) fn run_callbacks(call: Call, due: usize) {
    if IN_CALLBACK.get() {
        return;
    }
    for _ in 0..due {
        let Some((callback, completion)) = call.with_even_if_closed(|it| it.ledger.next_callback())
        else {
            break;
        };
        IN_CALLBACK.set(true);
        // SAFETY: the header's contract.
        unsafe { callback(call.endpoint(), &completion.into()) };
        IN_CALLBACK.set(false);
    }
    // Another thread may sleep until one of them has run.
    call.with_even_if_closed(|state| state.stir());
}

/// Uses the state, and then runs the callbacks that are due.
#[inline(always)]
pub(crate) fn turn<R>(call: Call, action: impl FnOnce(&mut State) -> Result<R>) -> Result<R> {
    let (result, due) = call.with(|state| Ok((action(state)?, state.ledger.callbacks_due())))?;
    if due > 0 {
        run_callbacks(call, due);
    }
    Ok(result)
}

/// What `check` gives, at once or after all that has arrived has been taken.
pub(crate) fn test<R>(
    call: Call,
    check: impl FnMut(&mut State) -> Result<Option<R>>,
) -> Result<Option<R>> {
    look(call, true, check)
}

/// The same, but it makes progress in any case.
pub(crate) fn probe<R>(
    call: Call,
    check: impl FnMut(&mut State) -> Result<Option<R>>,
) -> Result<Option<R>> {
    look(call, false, check)
}

#[inline(always)]
fn look<R>(
    call: Call,
    checks_first: bool,
    mut check: impl FnMut(&mut State) -> Result<Option<R>>,
) -> Result<Option<R>> {
    let mut is_behind = false;
    let found = turn(call, |state| {
        if checks_first && let Some(found) = check(state)? {
            return Ok(Some(found));
        }
        is_behind = state.poll();
        check(state)
    })?;
    // SAFETY: the call lasts.
    if !(is_behind && unsafe { call.driver().catch_up() }) {
        return Ok(found);
    }
    turn(call, |state| {
        state.poll();
        if found.is_some() { Ok(found) } else { check(state) }
    })
}

/// What `check` gives, before or after one poll.
fn attempt<R>(
    call: Call,
    mut check: impl FnMut(&mut State) -> Result<Option<R>>,
) -> Result<Option<R>> {
    turn(call, |state| match check(state)? {
        None => {
            state.poll();
            check(state)
        }
        found => Ok(found),
    })
}

/// Polls until `check` gives something, which takes what is `awaited`.
pub(crate) fn until<R>(
    call: Call,
    awaited: impl Fn() -> raw::Awaited,
    mut check: impl FnMut(&mut State) -> Result<Option<R>>,
) -> Result<R> {
    let mut waiter = raw::Waiter::default();
    loop {
        if let Some(found) = attempt(call, &mut check)? {
            return Ok(found);
        }
        // SAFETY: the call lasts.
        unsafe {
            if call.driver().idle(&mut waiter, raw::Sleep::Soundly) && call.driver().is_asked() {
                call.driver().declare(|state| {
                    let awaited = awaited();
                    raw::Awaited {
                        is_open: awaited.is_open || state.ledger.may_call_back(),
                        ..awaited
                    }
                });
            }
        }
    }
}

/// Moves messages along, and runs the callbacks that are due. After a pause in the program's calls
/// it goes on for as long as data keeps coming, up to 20 ms. It stores up to
/// `capacity` completions of operations that have neither a request nor a callback, and returns how
/// many, or a failure's status. With a `capacity` of 0, `completions` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_progress(
    endpoint: *mut Endpoint,
    completions: *mut Completion,
    capacity: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { progress::<true>(endpoint, completions, capacity) }
}

/// A `tagwire_progress`, which polls only once unless it `CATCHES_UP`.
///
/// # Safety
/// As for that. Without `CATCHES_UP`, it has an endpoint and room for a completion.
#[inline(always)]
pub(crate) unsafe fn progress<const CATCHES_UP: bool>(
    endpoint: *mut Endpoint,
    completions: *mut Completion,
    capacity: c_int,
) -> c_int {
    const NOT_PLAIN: c_int = -1;
    const BEHIND: c_int = -2;
    let room = completions.cast::<MaybeUninit<raw::Completion>>();
    // SAFETY: the header's contract.
    unsafe {
        if CATCHES_UP && (endpoint.is_null() || room.is_null() || capacity <= 0) {
            return progress_any(endpoint, room, capacity);
        }
        guarded(
            #[inline(always)]
            move || {
                let count = (*endpoint).0.with_or(
                    NOT_PLAIN,
                    #[inline(always)]
                    move |state| {
                        if !state.is_open() || state.ledger.is_in_use() {
                            return NOT_PLAIN;
                        }
                        if !CATCHES_UP {
                            _ = state.has_completions() || state.progress_for_wait();
                        } else if (state.has_completions() || state.progress_inline())
                            && state.is_behind()
                        {
                            return BEHIND;
                        }
                        let room = slice::from_raw_parts_mut(room, capacity as usize);
                        state.take_completions(room) as c_int
                    },
                );
                Ok(match count {
                    0.. => count,
                    BEHIND if CATCHES_UP => catch_up(&*endpoint, room, capacity),
                    _ => progress_any(endpoint, room, capacity),
                })
            },
        )
    }
}

/// Ends a plain `tagwire_progress` whose poll may have left more to take.
///
/// # Safety
/// As for that, with room for a completion.
#[inline(never)]
unsafe fn catch_up(
    endpoint: &Endpoint,
    room: *mut MaybeUninit<raw::Completion>,
    capacity: c_int,
) -> c_int {
    // SAFETY: as promised.
    unsafe {
        endpoint.0.catch_up();
        let room = slice::from_raw_parts_mut(room, capacity as usize);
        // Another thread may have begun to use the ledger. The next call then sorts them.
        let take =
            |it: &mut State| if it.ledger.is_in_use() { 0 } else { it.take_completions(room) };
        endpoint.0.with(take) as c_int
    }
}

/// A `tagwire_progress` that has a bad argument, or that needs the ledger.
///
/// # Safety
/// As for that.
#[cold]
#[inline(never)]
unsafe fn progress_any(
    endpoint: *mut Endpoint,
    room: *mut MaybeUninit<raw::Completion>,
    capacity: c_int,
) -> c_int {
    // SAFETY: as promised.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let negative = |_| fail(TAGWIRE_ERR_ARGUMENT, "`capacity` is negative");
            let mut room = array(room, capacity.try_into().map_err(negative)?, "completions")?;
            if call.with(|state| Ok(state.progress() && state.is_behind()))? {
                call.driver().catch_up();
            }
            turn(call, |state| {
                state.ledger.collect(&mut state.engine);
                Ok(state.ledger.take_for_progress(room.as_mut()) as c_int)
            })
        })
    }
}

/// Follows a tagwire_progress that did not end the caller's wait: it spins at first, then yields,
/// then sleeps, unless there are completions to take. Call tagwire_progress again after each.
/// Returns 1 if it gave up the core, 0 if not, or a failure's status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_idle(
    endpoint: *mut Endpoint,
    waiter: *mut Waiter,
    sleep: MaybeUninit<Sleep>,
) -> c_int {
    // SAFETY: the header's contract. C has passed a number, which need not be one of the enum's.
    unsafe {
        let (waiter, sleep) = (waiter.cast::<raw::Waiter>(), sleep.as_ptr().cast::<u32>().read());
        guarded(
            #[inline(always)]
            move || {
                let valid = endpoint.as_ref().zip(waiter.as_mut()).zip(sleep_of(sleep));
                let spins = valid.is_some_and(|((endpoint, waiter), _)| !endpoint.0.is_due(waiter));
                Ok(if spins { 0 } else { pause(endpoint, waiter, sleep) })
            },
        )
    }
}

#[inline(always)]
fn sleep_of(number: u32) -> Option<raw::Sleep> {
    match number {
        it if it == Sleep::TAGWIRE_SLEEP_NEVER as u32 => Some(raw::Sleep::Never),
        it if it == Sleep::TAGWIRE_SLEEP_BRIEFLY as u32 => Some(raw::Sleep::Briefly),
        it if it == Sleep::TAGWIRE_SLEEP_SOUNDLY as u32 => Some(raw::Sleep::Soundly),
        _ => None,
    }
}

/// Ends a `tagwire_idle` that has a pause due, or a bad argument. It cannot unwind, and its ABI says
/// so, which lets that jump here with no frame of its own.
///
/// # Safety
/// As for `tagwire_idle`.
#[inline(never)]
unsafe extern "C" fn pause(endpoint: *mut Endpoint, waiter: *mut raw::Waiter, sleep: u32) -> c_int {
    // SAFETY: as promised.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let unknown = || fail(TAGWIRE_ERR_ARGUMENT, "`sleep` is no tagwire_sleep");
            let sleep = sleep_of(sleep).ok_or_else(unknown)?;
            may_wait()?;
            // Nothing would wake a caller that has completions still to take.
            let news = call.with_even_if_closed(|it| it.has_completions() || it.ledger.has_news());
            let sleep = if news { raw::Sleep::Never } else { sleep };
            Ok(call.driver().pause(required(waiter, "waiter")?.as_mut(), sleep).into())
        })
    }
}

/// Gives a file descriptor for an event loop to wait on, each time after tagwire_arm. It is the
/// endpoint's: do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_descriptor(
    endpoint: *mut Endpoint,
    descriptor: *mut c_int,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let descriptor = required(descriptor, "descriptor")?;
            call.with(|_| Ok(()))?;
            descriptor.write(call.driver().descriptor()?);
            Ok(TAGWIRE_OK)
        })
    }
}

/// Returns TAGWIRE_OK if it is safe to wait until that descriptor is readable. TAGWIRE_PENDING says
/// that something has happened: make progress, test the requests, and call it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_arm(endpoint: *mut Endpoint) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            let news = call.with(|state| {
                state.ledger.collect(&mut state.engine);
                Ok(state.ledger.has_news())
            })?;
            call.driver().descriptor()?;
            Ok(if !news && call.driver().arm() { TAGWIRE_OK } else { TAGWIRE_PENDING })
        })
    }
}
