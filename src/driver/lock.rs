//! The lock around an engine.
//!
//! It is held for nanoseconds and taken again at once, so it is made for throughput: one atomic
//! operation to take, a plain store to release, and contenders that stay away for longer and longer
//! so that the engine's state rests in one core's cache. One that has waited for long
//! goes next, or a thread that copies chunk after chunk would keep all others out.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::handover::{self, Handover};

const FREE: usize = handover::LEFT;
/// A holder that has not looked up its id. No thread has this one.
const BRIEFLY: usize = 1;
/// Tries after which a contender sleeps: the holder has lost its core, or copies a large chunk.
const YIELDS: u32 = 200;
/// How long a contender waits before it claims the next turn.
const CLAIM_AFTER: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Lock {
    /// What a program with one thread uses instead.
    pub handover: Handover,
    holder: AtomicUsize,
    /// The contender for whom the others stand back, or `FREE`.
    next: AtomicUsize,
    /// Two of the application's threads have wanted it at once.
    contended: AtomicBool,
    /// The application has several threads that may want it.
    is_shared: AtomicBool,
    /// The background thread, or `FREE`.
    background: AtomicUsize,
}

#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no argument and cannot fail.
    unsafe { libc::pthread_self() as usize }
}

#[cold]
fn is_this_thread(holder: usize) -> bool {
    holder == this_thread()
}

/// The lock's word, or the hand-over's.
pub(super) struct Held<'a>(&'a AtomicUsize);

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(FREE, Release);
    }
}

impl Lock {
    /// Takes it for a program with one thread, unless that is within a call or has lent the engine.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<Held<'_>> {
        if self.handover.is_inside() {
            return None;
        }
        self.handover.enter().map(Held)
    }

    /// Takes it for something that calls nothing back, unless that means waiting.
    #[inline(always)]
    pub fn try_briefly(&self) -> Option<Held<'_>> {
        (self.next.load(Relaxed) == FREE && self.try_take(BRIEFLY)).then(|| Held(&self.holder))
    }

    /// Takes it unless that means waiting.
    pub fn try_acquire(&self) -> Option<Held<'_>> {
        (self.next.load(Relaxed) == FREE && self.try_take(this_thread()))
            .then(|| Held(&self.holder))
    }

    /// Whether the calling thread holds it.
    #[inline(always)]
    pub fn is_mine(&self) -> bool {
        let holder = self.holder.load(Relaxed);
        self.handover.is_inside() || (holder != FREE && is_this_thread(holder))
    }

    #[inline(always)]
    pub fn acquire(&self) -> Held<'_> {
        let me = this_thread();
        if self.next.load(Relaxed) != FREE || !self.try_take(me) {
            self.contend(me);
        }
        Held(&self.holder)
    }

    #[inline(always)]
    fn try_take(&self, me: usize) -> bool {
        self.holder.compare_exchange(FREE, me, Acquire, Relaxed).is_ok()
    }

    /// Says that several of the application's threads may want it.
    pub fn share(&self) {
        self.is_shared.store(true, Relaxed);
    }

    /// Says that the caller is not one of the application's threads.
    pub fn be_background(&self) {
        self.background.store(this_thread(), Relaxed);
    }

    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        self.contended.load(Relaxed)
    }

    /// Whether the application's threads have met here since the last call. Of two that met, only
    /// one is told, so the other goes on polling.
    pub fn take_contention(&self) -> bool {
        self.contended.swap(false, Relaxed)
    }

    #[cold]
    fn contend(&self, me: usize) {
        let background = self.background.load(Relaxed);
        if background == FREE || ![me, self.holder.load(Relaxed)].contains(&background) {
            self.contended.store(self.is_shared.load(Relaxed), Relaxed);
        }
        let (mut since, mut claimed) = (None, false);
        for tries in 0u32.. {
            match tries {
                0..5 => (0..8 << tries).for_each(|_| hint::spin_loop()),
                5..YIELDS => thread::yield_now(),
                _ => thread::sleep(Duration::from_micros(50)),
            }
            match self.holder.load(Relaxed) {
                FREE if (claimed || self.next.load(Relaxed) == FREE) && self.try_take(me) => break,
                holder if holder == me => reentered(),
                _ => {}
            }
            if !claimed && since.get_or_insert_with(Instant::now).elapsed() >= CLAIM_AFTER {
                claimed = self.next.compare_exchange(FREE, me, Relaxed, Relaxed).is_ok();
            }
        }
        if claimed {
            self.next.store(FREE, Relaxed);
        }
    }
}

#[cold]
pub(super) fn reentered() -> ! {
    panic!("an endpoint was called from one of its own callbacks, or from a buffer's drop")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holder_that_comes_straight_back_lets_a_long_waiter_go_first() {
        let (lock, served) = (Lock::default(), AtomicBool::new(false));
        thread::scope(|threads| {
            let held = lock.acquire();
            threads.spawn(|| {
                let _held = lock.acquire();
                served.store(true, Relaxed);
            });
            let deadline = Instant::now() + Duration::from_secs(60);
            while lock.next.load(Relaxed) == FREE {
                assert!(Instant::now() < deadline, "the waiter never claims a turn");
                thread::yield_now();
            }
            drop(held);
            let _again = lock.acquire();
            assert!(served.load(Relaxed));
        });
    }
}
