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

const FREE: usize = 0;
/// The holder when there is only one thread. No thread has this id.
const ONLY_THREAD: usize = 1;
/// A holder that has not looked up its id.
const BRIEFLY: usize = 2;
/// Tries after which a contender sleeps: the holder has lost its core, or copies a large chunk.
const YIELDS: u32 = 200;
/// How long a contender waits before it claims the next turn.
const CLAIM_AFTER: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Lock {
    holder: AtomicUsize,
    /// The contender for whom the others stand back, or `FREE`.
    next: AtomicUsize,
    /// Two of the application's threads have wanted it at once.
    contended: AtomicBool,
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
    holder == ONLY_THREAD || holder == this_thread()
}

pub(super) struct Held<'a>(&'a Lock);

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.holder.store(FREE, Release);
    }
}

impl Lock {
    /// Takes it where no other thread can, which only guards against a call from a callback.
    #[inline(always)]
    pub fn enter(&self) -> Held<'_> {
        self.try_enter().unwrap_or_else(|| reentered())
    }

    #[inline(always)]
    pub fn try_enter(&self) -> Option<Held<'_>> {
        if self.holder.load(Relaxed) != FREE {
            return None;
        }
        self.holder.store(ONLY_THREAD, Relaxed);
        Some(Held(self))
    }

    /// Takes it for something that calls nothing back, unless that means waiting.
    #[inline(always)]
    pub fn try_briefly(&self, others: bool) -> Option<Held<'_>> {
        let taken = match others {
            true => self.next.load(Relaxed) == FREE && self.try_take(BRIEFLY),
            false => self.holder.load(Relaxed) == FREE,
        };
        taken.then(|| Held(self))
    }

    /// Whether the calling thread holds it.
    #[inline(always)]
    pub fn is_mine(&self) -> bool {
        let holder = self.holder.load(Relaxed);
        holder != FREE && is_this_thread(holder)
    }

    #[inline(always)]
    pub fn acquire(&self) -> Held<'_> {
        let me = this_thread();
        if self.next.load(Relaxed) != FREE || !self.try_take(me) {
            self.contend(me);
        }
        Held(self)
    }

    #[inline(always)]
    fn try_take(&self, me: usize) -> bool {
        self.holder.compare_exchange(FREE, me, Acquire, Relaxed).is_ok()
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
            self.contended.store(true, Relaxed);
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
fn reentered() -> ! {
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
