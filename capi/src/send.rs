//! Sends: blocking, with a request, and with a token or a callback.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::null_mut;

use tagwire::raw::{self, Cancel, PeerId, Send, Source};

use crate::buffer::{self, PackFn, TAGWIRE_IOVEC};
use crate::completion::Completion;
use crate::growable::{self, Growable, field};
use crate::guard::{Call, Endpoint};
use crate::ledger::{Operation, Taker, is_own};
use crate::progress::{self, CompletionFn};
use crate::request::{self, Request};
use crate::state::State;
use crate::status::*;

/// Flag of a send: it ends only once a receive has matched it.
pub const TAGWIRE_SYNCHRONOUS: u32 = 0x2;
/// Flag of a send, and only a hint: the caller makes progress until it ends.
pub const TAGWIRE_AWAITED: u32 = 0x4;

const MODES: u64 = (TAGWIRE_SYNCHRONOUS | TAGWIRE_AWAITED) as u64;

/// A message to send. The struct itself is free when the call returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SendArgs {
    /// sizeof(tagwire_send_args)
    pub size: usize,
    /// The bytes, the iovecs, or the context of `pack`. It may be null for an empty message.
    pub data: *const c_void,
    /// How many bytes or iovecs.
    pub len: usize,
    /// What receives match it by.
    pub bits: u64,
    /// Where it goes.
    pub peer: u32,
    /// Travels with it, and takes no part in matching.
    pub word: u32,
    /// Any value, which comes back in the completion.
    pub token: u64,
    /// TAGWIRE_SYNCHRONOUS, TAGWIRE_AWAITED, TAGWIRE_IOVEC
    pub flags: u64,
    /// Unless null, it gives the bytes.
    pub pack: PackFn,
    /// Unless null, it gets the completion. Only for tagwire_start_send.
    pub callback: CompletionFn,
}

// SAFETY: see the fields.
unsafe impl Growable for SendArgs {
    const NAME: &str = "tagwire_send_args";
    const LEAST: usize = offset_of!(SendArgs, token);
}

impl SendArgs {
    #[inline(always)]
    fn send(&self, source: Source, token: u64) -> Send {
        let has = |flag| self.flags & u64::from(flag) != 0;
        let (bits, peer, word) = (field(&self.bits), PeerId(field(&self.peer)), field(&self.word));
        let (synchronous, awaited) = (has(TAGWIRE_SYNCHRONOUS), has(TAGWIRE_AWAITED));
        Send { source, bits, token, peer, word, synchronous, awaited }
    }
}

/// Gives the completion of a send that ends at once.
#[inline(always)]
fn launch(state: &mut State, send: Send) -> Result<Option<raw::Completion>> {
    match state.start_send(send) {
        Ok(ended) => Ok(ended),
        // A rank that has not been met is no peer yet, so nothing has been done.
        Err(error) => state.check_met(send.peer.0).and_then(|()| Err(error.into())),
    }
}

enum Started {
    /// With the completion, which no taker gets.
    Ended(raw::Completion),
    /// With its request, if it has one.
    Filed(Request),
}

/// Starts any send. With `at_once`, one that ends at its start is not filed. A ticket is stored
/// before another thread can see the send end.
///
/// # Safety
/// The header's contract for `args`, and `ticket` is null or writable.
#[inline(never)]
unsafe fn start(
    call: Call,
    args: &SendArgs,
    taker: Taker,
    at_once: bool,
    ticket: *mut u64,
) -> Result<Started> {
    check_flags(args.flags, MODES | u64::from(TAGWIRE_IOVEC))?;
    // SAFETY: as promised, and the ledger keeps the pieces until the send has ended.
    let (source, pieces) = unsafe { buffer::source((args.data, args.len, args.pack), args.flags)? };
    let operation = Operation { token: args.token, taker, pieces, needs_ticket: !ticket.is_null() };
    call.with(|state| {
        let ended = launch(state, args.send(source, state.ledger.token_for(&operation)))?;
        Ok(match ended.map(|it| raw::Completion { token: args.token, ..it }) {
            Some(completion) if at_once => Started::Ended(completion),
            Some(completion) => Started::Filed(state.ledger.ended(taker, completion)),
            None => {
                let number = state.ledger.started(operation, Cancel::Send(PeerId(args.peer)));
                // SAFETY: as promised.
                unsafe { store(ticket, number) };
                Started::Filed(number)
            }
        })
    })
    .or_else(|failure| {
        crate::ranks::meet(call, args.peer, failure)?;
        // SAFETY: as promised.
        unsafe { start(call, args, taker, at_once, ticket) }
    })
}

/// Sends a message, and returns when its buffer is free. A large one waits for its receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_send(endpoint: *mut Endpoint, args: *const SendArgs) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            progress::may_wait()?;
            let mut args = growable::read(args, "args")?;
            args.flags |= u64::from(TAGWIRE_AWAITED);
            let completion =
                match start(call, &args, Taker::request(args.callback)?, true, null_mut())? {
                    Started::Ended(completion) => completion,
                    Started::Filed(request) => request::wait(call, request)?,
                };
            crate::completion::status_of(call, &completion)
        })
    }
}

/// Starts a send, and gives a request to wait for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_isend(
    endpoint: *mut Endpoint,
    args: *const SendArgs,
    request: *mut Request,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            required(request, "request")?.write(0);
            let args = growable::read(args, "args")?;
            if let Started::Filed(it) =
                start(call, &args, Taker::request(args.callback)?, false, null_mut())?
            {
                request.write(it);
            }
            Ok(TAGWIRE_OK)
        })
    }
}

/// Starts a send whose completion goes to its callback, or else to tagwire_progress, and returns
/// TAGWIRE_PENDING.
///
/// Unless `completion` is null, a send that ends at once is reported there and in no other way, and
/// the status is TAGWIRE_OK whatever its outcome. For that, a send with no callback needs the token
/// 0, or one that no operation has whose completion is still to be taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_start_send(
    endpoint: *mut Endpoint,
    args: *const SendArgs,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(
            endpoint,
            #[inline(always)]
            move |call| {
                let plain = |it: &&SendArgs| {
                    it.flags & !MODES == 0 && it.callback.is_none() && is_own(it.token)
                };
                let Some(args) =
                    growable::exact(args).filter(|it| plain(it) && !completion.is_null())
                else {
                    return start_any(call, args, completion);
                };
                let (data, len, pack) = (field(&args.data), field(&args.len), field(&args.pack));
                buffer::check(data, len, pack.is_some())?;
                let send = args.send(Source::new(data.cast(), len, pack), field(&args.token));
                call.with(
                    #[inline(always)]
                    move |state| {
                        let Some(ended) = launch(state, send)? else { return Ok(TAGWIRE_PENDING) };
                        completion.write(ended.into());
                        Ok(TAGWIRE_OK)
                    },
                )
                .or_else(|failure| {
                    crate::ranks::meet(call, args.peer, failure)?;
                    start_any(call, args, completion)
                })
            },
        )
    }
}

/// A tagwire_start_send with a null `completion` that can be cancelled. `ticket` gets a number for
/// tagwire_cancel before any thread can see the completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_start_send_with_ticket(
    endpoint: *mut Endpoint,
    args: *const SendArgs,
    ticket: *mut u64,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        Endpoint::call(endpoint, |call| {
            required(ticket, "ticket")?.write(0);
            let args = growable::read(args, "args")?;
            start(call, &args, Taker::of(args.callback), false, ticket).map(|_| TAGWIRE_PENDING)
        })
    }
}

/// # Safety
/// As for `tagwire_start_send`.
#[inline(never)]
unsafe fn start_any(call: Call, args: *const SendArgs, out: *mut Completion) -> Result<Status> {
    // SAFETY: as promised.
    unsafe {
        let args = growable::read(args, "args")?;
        let Started::Ended(ended) =
            start(call, &args, Taker::of(args.callback), !out.is_null(), null_mut())?
        else {
            return Ok(TAGWIRE_PENDING);
        };
        out.write(ended.into());
        Ok(TAGWIRE_OK)
    }
}
