//! The call that [injects](crate::engine::Injection) a message.

use std::ops::ControlFlow::Break;

use tagwire_transports::PeerId;

use super::{Core, Driver, Sleep, Waiter};
use crate::Result;
use crate::engine::Injection;

impl<C: Core> Driver<C> {
    /// Sends a message with no completion, and is done with its buffer on return. False says that it
    /// has done nothing: poll, and call again. That ends without the receiver's program, unless
    /// megabytes wait for it already. The call waits at most a millisecond for a peer that is away.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(never)]
    pub unsafe fn inject(&self, peer: PeerId, bits: u64, word: u32, data: &[u8]) -> Result<bool> {
        let (mut injection, mut waiter) =
            (Injection::new(peer, bits, word, data), Waiter::default());
        loop {
            // SAFETY: the caller's promise is passed on.
            unsafe {
                if let Break(is_taken) = self.with(|it| it.engine().inject_step(&mut injection))? {
                    return Ok(is_taken);
                }
                self.idle(&mut waiter, Sleep::Briefly);
            }
        }
    }
}
