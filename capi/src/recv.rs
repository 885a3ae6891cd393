//! Receives: blocking, with a request, and with a token or a callback.

use std::ffi::c_void;
use std::mem::offset_of;

use tagwire::raw::{self, Found, Outcome, Pattern, Receive, Target, Ticket};

use crate::buffer::{self, TAGWIRE_IOVEC, UnpackFn};
use crate::completion::{self, Completion};
use crate::growable::{self, Growable, field};
use crate::guard::{Call, Endpoint};
use crate::handles::is_handle;
use crate::ledger::{Operation, Taker};
use crate::progress::{self, CompletionFn};
use crate::request::{self, Request};
use crate::status::*;

/// In place of a peer: a message from anyone matches.
pub const TAGWIRE_ANY_SOURCE: u32 = 0xffff_ffff;

/// Which message to receive, and where to. The struct itself is free when the call returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RecvArgs {
    /// sizeof(tagwire_recv_args)
    pub size: usize,
    /// The room, the iovecs, or the context of `unpack`. It may be null if there is no room.
    pub data: *mut c_void,
    /// How many bytes or iovecs.
    pub capacity: usize,
    /// A message matches if its bits equal these wherever `ignore` has a 0.
    pub bits: u64,
    /// The bits that are not compared.
    pub ignore: u64,
    /// A peer, or TAGWIRE_ANY_SOURCE.
    pub source: u32,
    /// TAGWIRE_IOVEC
    pub flags: u32,
    /// Any value, which comes back in the completion.
    pub token: u64,
    /// Unless null, it takes the bytes.
    pub unpack: UnpackFn,
    /// Unless null, it gets the completion. Only for tagwire_start_recv.
    pub callback: CompletionFn,
    /// Unless 0, the message that a probe has claimed. `source`, `bits` and `ignore` are not read.
    pub claim: u64,
}

// SAFETY: see the fields.
unsafe impl Growable for RecvArgs {
    const NAME: &str = "tagwire_recv_args";
    const LEAST: usize = offset_of!(RecvArgs, token);
}

#[inline(always)]
pub(crate) fn pattern(source: u32, bits: u64, ignore: u64) -> Pattern {
    Pattern { source: (source != TAGWIRE_ANY_SOURCE).then_some(source), bits, ignore }
}

impl RecvArgs {
    #[inline(always)]
    fn pattern(&self) -> Pattern {
        pattern(field(&self.source), field(&self.bits), field(&self.ignore))
    }

    /// Whether it is of a pattern, into bytes or `unpack`, with no completion callback.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.flags == 0 && self.callback.is_none() && self.claim == 0
    }

    /// # Safety
    /// It is plain, and its room is the library's for as long as the result is used.
    #[inline(always)]
    unsafe fn plain_target(&self) -> Result<Target> {
        let (data, capacity) = (field(&self.data), field(&self.capacity));
        let unpack = field(&self.unpack);
        buffer::check(data, capacity, unpack.is_some())?;
        // SAFETY: as promised.
        Ok(unsafe { Target::new(data.cast(), capacity, unpack) })
    }
}

/// Starts any receive, and stores its ticket or request before another thread can see it end.
///
/// # Safety
/// The header's contract for `args`, and `out` is null or writable.
#[inline(never)]
unsafe fn start(call: Call, args: &RecvArgs, taker: Taker, out: *mut u64) -> Result<Status> {
    check_flags(args.flags.into(), TAGWIRE_IOVEC.into())?;
    let room = (args.data, args.capacity, args.unpack);
    // SAFETY: as promised, and the ledger keeps the pieces until the receive has ended.
    let (target, pieces) = unsafe { buffer::target(room, args.flags.into())? };
    let operation = Operation { token: args.token, taker, pieces, needs_ticket: false };
    call.with(|state| {
        let receive = Receive { target, token: state.ledger.token_for(&operation) };
        let ticket = if args.claim == 0 {
            state.check_met(args.source)?;
            state.recv(args.pattern(), receive)?
        } else {
            let why = "no probe gave this claim, or its message has been received";
            let claim = state.claims.remove(args.claim);
            state.recv_claimed(claim.ok_or_else(|| fail(TAGWIRE_ERR_STALE, why))?, receive);
            None
        };
        // SAFETY: as promised.
        unsafe { store(out, state.ledger.started(operation, ticket.into())) };
        Ok(TAGWIRE_OK)
    })
    .or_else(|failure| {
        crate::ranks::meet(call, args.source, failure)?;
        // SAFETY: as promised.
        unsafe { start(call, args, taker, out) }
    })
}

/// Takes a small message that comes within microseconds straight from its ring.
///
/// # Safety
/// The header's contract for `args`, which are plain.
unsafe fn recv_now(call: Call, args: &RecvArgs) -> Result<Option<raw::Completion>> {
    // SAFETY: as promised.
    let mut target = unsafe { args.plain_target()? };
    let mut found = None;
    // SAFETY: the call lasts.
    unsafe { call.driver().recv_now(args.pattern(), &mut target, |it| found = Some(it)) };
    let (token, outcome) = (args.token, Outcome::Done);
    Ok(found.map(|Found { bits, len, peer, word }| raw::Completion {
        token,
        bits,
        len,
        peer,
        word,
        outcome,
    }))
}

/// Receives a message, and returns the receive's own status. `completion` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_recv(
    endpoint: *mut Endpoint,
    args: *const RecvArgs,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            let args = growable::read(args, "args")?;
            let ended = match args.is_plain().then(|| recv_now(call, &args)).transpose()? {
                Some(Some(ended)) => ended,
                _ => {
                    let mut request = 0;
                    start(call, &args, Taker::request(args.callback)?, &raw mut request)?;
                    request::wait(call, request)?
                }
            };
            store(completion, ended.into());
            completion::status_of(call, &ended)
        })
    }
}

/// Starts a receive, and gives a request to wait for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_irecv(
    endpoint: *mut Endpoint,
    args: *const RecvArgs,
    request: *mut Request,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            required(request, "request")?.write(0);
            let args = growable::read(args, "args")?;
            start(call, &args, Taker::request(args.callback)?, request)
        })
    }
}

/// Starts a receive whose completion goes to its callback, or else to tagwire_progress, even if its
/// message is there already. Unless `ticket` is null, it gets a number for tagwire_cancel before any
/// thread can see the completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_start_recv(
    endpoint: *mut Endpoint,
    args: *const RecvArgs,
    ticket: *mut u64,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(
            endpoint,
            #[inline(always)]
            move |call| {
                let Some(args) =
                    growable::exact(args).filter(|it| it.is_plain() && !is_handle(it.token))
                else {
                    return start_any(call, args, ticket);
                };
                // The arguments are read late, so that the path with a lock has little to copy.
                call.with(
                    #[inline(always)]
                    move |state| {
                        state.check_met(args.source)?;
                        let (target, token) = (args.plain_target()?, field(&args.token));
                        let posted = state.recv(args.pattern(), Receive { target, token })?;
                        store(ticket, posted.map_or(0, Ticket::to_bits));
                        Ok(TAGWIRE_OK)
                    },
                )
                .or_else(|failure| {
                    crate::ranks::meet(call, args.source, failure)?;
                    start_any(call, args, ticket)
                })
            },
        )
    }
}

/// # Safety
/// As for `tagwire_start_recv`.
#[inline(never)]
unsafe fn start_any(call: Call, args: *const RecvArgs, ticket: *mut u64) -> Result<Status> {
    // SAFETY: as promised.
    unsafe {
        let args = growable::read(args, "args")?;
        start(call, &args, Taker::of(args.callback), ticket)
    }
}

/// Cancels the send or receive with this ticket or request, and does not wait. If it is too late,
/// the status is TAGWIRE_ERR_STALE and the operation goes on.
///
/// After TAGWIRE_OK, a receive ends as TAGWIRE_CANCELLED. A send may have to ask its receiver, so
/// its completion tells: either that outcome, and the message is never received, or the usual one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_cancel(endpoint: *mut Endpoint, ticket: u64) -> Status {
    let cancel = |call: Call| {
        if call.with(|it| Ok(it.engine.cancel_operation(it.ledger.cancel_of(ticket), ticket)))? {
            return Ok(TAGWIRE_OK);
        }
        Err(fail(TAGWIRE_ERR_STALE, "no receive or send with this ticket or request is unmatched"))
    };
    // SAFETY: the header's contract.
    unsafe { Endpoint::call(endpoint, cancel) }
}
