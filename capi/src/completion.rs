//! How an operation ended, as C sees it. The layout is the engine's, so that nothing is converted.

use std::mem::{offset_of, transmute};

use tagwire::raw::{self, PeerId};

use self::Outcome::*;
use crate::guard::{Call, Endpoint};
use crate::status::*;

/// Whether an operation did what was asked. Take one that a later release adds for a failure.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Outcome {
    /// The message was sent, or received whole.
    TAGWIRE_DONE = 0,
    /// The message was longer than the receive's room, which holds its start.
    TAGWIRE_TRUNCATED = 1,
    /// The send or receive was cancelled before it matched.
    TAGWIRE_CANCELLED = 2,
    /// The peer can no longer be reached.
    TAGWIRE_PEER_LOST = 3,
    /// The peer closed its endpoint without receiving the message.
    TAGWIRE_DECLINED = 4,
    /// The operation's own pack or unpack callback failed.
    TAGWIRE_CALLBACK_FAILED = 5,
    /// The sender's pack callback failed.
    TAGWIRE_SENDER_FAILED = 6,
}

/// The end of a send or a receive. Its layout never changes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Completion {
    /// What the operation was started with.
    pub token: u64,
    /// The message's match bits.
    pub bits: u64,
    /// Its length as it was sent, even if it was truncated.
    pub len: usize,
    /// The other side.
    pub peer: u32,
    /// The word that the sender gave.
    pub word: u32,
    /// How it ended.
    pub outcome: Outcome,
}

const _: () = {
    assert!(size_of::<Completion>() == size_of::<raw::Completion>());
    assert!(offset_of!(Completion, token) == offset_of!(raw::Completion, token));
    assert!(offset_of!(Completion, bits) == offset_of!(raw::Completion, bits));
    assert!(offset_of!(Completion, len) == offset_of!(raw::Completion, len));
    assert!(offset_of!(Completion, peer) == offset_of!(raw::Completion, peer));
    assert!(offset_of!(Completion, word) == offset_of!(raw::Completion, word));
    assert!(offset_of!(Completion, outcome) == offset_of!(raw::Completion, outcome));
    let mut value = 0;
    while value <= TAGWIRE_SENDER_FAILED as u32 {
        // SAFETY: the compiler checks it.
        assert!(outcome(unsafe { transmute::<u32, raw::Outcome>(value) }) as u32 == value);
        value += 1;
    }
};

const fn outcome(outcome: raw::Outcome) -> Outcome {
    match outcome {
        raw::Outcome::Done => TAGWIRE_DONE,
        raw::Outcome::Truncated => TAGWIRE_TRUNCATED,
        raw::Outcome::Cancelled => TAGWIRE_CANCELLED,
        raw::Outcome::PeerLost => TAGWIRE_PEER_LOST,
        raw::Outcome::Declined => TAGWIRE_DECLINED,
        raw::Outcome::CallbackFailed => TAGWIRE_CALLBACK_FAILED,
        raw::Outcome::SenderFailed => TAGWIRE_SENDER_FAILED,
    }
}

impl From<raw::Completion> for Completion {
    #[inline(always)]
    fn from(
        raw::Completion { token, bits, len, peer, word, outcome: it }: raw::Completion,
    ) -> Self {
        Self { token, bits, len, peer, word, outcome: outcome(it) }
    }
}

/// What a call that has waited for this completion returns.
#[inline]
pub(crate) fn status_of(call: Call, completion: &raw::Completion) -> Result<Status> {
    if completion.outcome != raw::Outcome::Done {
        call.with_even_if_closed(|state| state.result(completion, completion.len))?;
    }
    Ok(TAGWIRE_OK)
}

/// Turns a completion's outcome into a status, and a failure into the text of tagwire_last_error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_explain(
    endpoint: *mut Endpoint,
    completion: *const Completion,
) -> Status {
    let explain = |call: Call| {
        let forged = || fail(TAGWIRE_ERR_ARGUMENT, "the endpoint gave no such completion");
        let completion = required(completion, "completion")?.cast::<raw::Completion>();
        // SAFETY: it is readable, and is taken for a completion only once its outcome is one.
        let completion = unsafe {
            let outcome = completion.byte_add(offset_of!(Completion, outcome)).cast::<u32>();
            if outcome.read() > TAGWIRE_SENDER_FAILED as u32 {
                return Err(forged());
            }
            completion.read()
        };
        let peer = PeerId(completion.peer);
        let possible = call.with_even_if_closed(|state| match completion.outcome {
            raw::Outcome::Cancelled => true,
            raw::Outcome::PeerLost => state.has_lost(peer),
            _ => state.knows(peer),
        });
        if possible { status_of(call, &completion) } else { Err(forged()) }
    };
    // SAFETY: the header's contract.
    unsafe { Endpoint::call(endpoint, explain) }
}
