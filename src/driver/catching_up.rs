//! How a call that does not wait, such as a test, takes all that has arrived.
//!
//! A poll does little, so that a small message is not kept waiting. A program that calls only now
//! and then needs more than that: its call polls again for as long as data keeps coming. Both the
//! call's length and its wait for more data are tied to how long the program has been away, so a
//! tight loop does neither. The lock is free between polls.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Core, Driver};
use crate::engine::Outlook;

/// All times are in microseconds. Calls that find work more often than this are a tight loop.
const LEAST_ABSENCE: u64 = 100;
/// A call goes on for so many times the absence before it, up to the bound.
const LENGTH_PER_ABSENCE: u64 = 8;
const LONGEST_CALL: u64 = 20_000;
/// It waits for more data for a quarter of the absence, up to this.
const LONGEST_GAP: u64 = 1_000;
/// That wait is halved after each of so many calls in a row that waited in vain.
const MOST_HALVINGS: u32 = 2;
/// After this much of a gap it yields, since the peer may need this core.
const SPIN: u64 = 50;

/// What an endpoint remembers of such calls. Threads may overwrite each other's figures.
#[derive(Default)]
pub(super) struct CatchingUp {
    /// When the last one that found work ended.
    left: AtomicU64,
    halvings: AtomicU32,
}

impl<C: Core> Driver<C> {
    /// Follows an [`Engine::is_behind`](crate::engine::Engine::is_behind) that was true, and
    /// says whether more happened. The completions stay in the engine.
    ///
    /// # Safety
    /// See [`Driver`].
    #[inline(never)]
    pub unsafe fn catch_up(&self) -> bool {
        let (CatchingUp { left, halvings }, clock) = (&self.catching_up, &self.policy.core_sharing);
        let start = clock.micros();
        let absence = start.saturating_sub(left.load(Relaxed));
        left.store(start, Relaxed);
        if absence < LEAST_ABSENCE {
            return false;
        }
        let end = start + (absence * LENGTH_PER_ABSENCE).min(LONGEST_CALL);
        let (mut now, mut heard, mut fruitful, mut has_waited) = (start, start, 1, false);
        while now < end {
            let gap = now - heard;
            // SAFETY: the caller's promise is passed on.
            let outlook = unsafe { self.with(|core| core.engine().poll_ahead()) };
            now = clock.micros();
            match outlook {
                None => {
                    (heard, fruitful) = (now, fruitful + 1);
                    if std::mem::take(&mut has_waited) {
                        halvings.store(0, Relaxed);
                    }
                }
                Some(outlook) if !promises_more(outlook, fruitful) => break,
                Some(_) if gap >= (absence / 4).min(LONGEST_GAP) >> halvings.load(Relaxed) => {
                    halvings.store((halvings.load(Relaxed) + 1).min(MOST_HALVINGS), Relaxed);
                    break;
                }
                Some(_) if gap >= SPIN => {
                    has_waited = true;
                    std::thread::yield_now();
                }
                Some(_) => {}
            }
        }
        left.store(now, Relaxed);
        fruitful > 1
    }
}

/// Whether more is worth waiting for after so many polls that found work. A request that is merely
/// pending may stay so for hours; a run of such polls shows a stream.
fn promises_more(outlook: Outlook, fruitful: u32) -> bool {
    match outlook {
        Outlook::Transfer => true,
        Outlook::Sends => fruitful >= 2,
        Outlook::Receives => fruitful >= 3,
        Outlook::Nothing => false,
    }
}
