//! The five short cuts, which are all that a front end has besides [`Driver::with`].
//!
//! Each gives the result of the general call, or does nothing; the front end then makes that call.
//!
//! | short cut | applies to | saves |
//! |---|---|---|
//! | `send_short` | up to 112 bytes over shared memory, or 48 over RDMA, with credit and nothing queued before it | all checks, the panic guard and the completion |
//! | `send_now` | a message that fits one frame, or on UD several, on the same terms | the send queue and the completion |
//! | `post` | a receive while no message is unexpected, from a source that is in use | the search and the panic guard |
//! | `recv_waiting` | a receive whose message of up to 26 bytes is unexpected already | the completion |
//! | `recv_now` | a blocking receive over shared memory or RDMA with nothing else under way but receives that stay posted | the posted queue and the completion; on shared memory, the poll of everything else |

use tagwire_matching::{Pattern, Ticket};
use tagwire_rendezvous::{Receive, Target};
use tagwire_transports::{PeerId, bytes};

use super::{Core, Driver};
use crate::engine::{Engine, Found};

impl<C: Core> Driver<C> {
    /// Uses the engine in the fewest instructions, unless it is in use or someone sleeps on it.
    ///
    /// # Safety
    /// See [`Driver`]. The action neither panics nor calls back.
    #[inline(always)]
    unsafe fn briefly<R>(&self, action: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        let (lock, inner) = (&self.shared.lock, self.shared.inner.get());
        // Each way has its own copy of the action, and so needs no second branch.
        if !self.locking {
            let _held = lock.try_enter()?;
            // SAFETY: no other thread is in a call, and this one is not within another.
            return action(unsafe { &mut *inner }.core.engine());
        }
        let _held = lock.try_briefly()?;
        // SAFETY: the lock is held.
        let inner = unsafe { &mut *inner };
        if inner.sleepers.any() || lock.handover.is_borrowed() {
            return None;
        }
        inner.calls = inner.calls.wrapping_add(1);
        lock.handover.note_call();
        action(inner.core.engine())
    }

    /// Sends a short message over shared memory or RDMA. No input makes it panic.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn send_short(&self, peer: PeerId, bits: u64, word: u32, data: &[u8]) -> bool {
        if data.len() > bytes::BRIEF {
            return false;
        }
        // SAFETY: the caller's promise is passed on, and the call neither panics nor calls back.
        let sent = unsafe {
            self.briefly(
                #[inline(always)]
                |engine| engine.send_short(peer, bits, word, data).then_some(()),
            )
        };
        sent.is_some()
    }

    /// Sends a small message at once, unless it is not `AWAITED` and could go without a copy.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn send_now<const AWAITED: bool>(
        &self,
        peer: PeerId,
        bits: u64,
        word: u32,
        data: &[u8],
    ) -> bool {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            self.with(
                #[inline(always)]
                move |core| {
                    let engine = core.engine();
                    engine.is_open()
                        && (AWAITED || !engine.may_lend(peer, data))
                        && engine.send_now(peer, bits, word, data)
                },
            )
        }
    }

    /// Posts a receive that has only to wait. It cannot panic.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn post(&self, pattern: Pattern, receive: Receive) -> Option<Ticket> {
        // SAFETY: the caller's promise is passed on, and neither call panics or calls back.
        unsafe {
            self.briefly(
                #[inline(always)]
                |engine| engine.may_post(pattern.source).then(|| engine.post(pattern, receive)),
            )
        }
    }

    /// Receives a tiny message that has been waiting, and gives it to `then`. It cannot panic.
    ///
    /// # Safety
    /// See [`Driver`]. `then` neither panics nor calls the driver.
    #[inline(always)]
    pub unsafe fn recv_waiting(
        &self,
        pattern: Pattern,
        target: &mut Target,
        then: impl FnOnce(Found),
    ) -> bool {
        // SAFETY: the caller's promise is passed on. The call does not call back, and panics only
        // if memory ends.
        unsafe {
            self.briefly(
                #[inline(always)]
                |engine| engine.recv_waiting(pattern, target).map(then),
            )
            .is_some()
        }
    }

    /// Receives a small message that comes within microseconds, and gives it to `then`.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(always)]
    pub unsafe fn recv_now(
        &self,
        pattern: Pattern,
        target: &mut Target,
        then: impl FnOnce(Found),
    ) -> bool {
        let Some(room) = target.room() else { return false };
        let (mut looks, lock) = (0u32, &self.shared.lock);
        let keep_looking = move || {
            looks += 1;
            looks < self.policy.looks().into() && !lock.is_contended()
        };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            self.with(
                #[inline(always)]
                move |core| core.engine().recv_now(pattern, room, keep_looking).map(then).is_some(),
            )
        }
    }
}
