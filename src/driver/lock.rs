//! The lock around an engine.
//!
//! It is held for nanoseconds and taken again at once, so it is made for throughput: one atomic
//! operation to take, a plain store to release, and contenders that stay away for longer and longer
//! so that the engine's state rests in one core's cache.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, thread};

const FREE: usize = 0;
/// The holder when there is only one thread. No thread has this id.
const ONLY_THREAD: usize = 1;
/// Tries after which a contender sleeps: the holder has lost its core, or copies a large chunk.
const YIELDS: u32 = 200;

#[derive(Default)]
pub(super) struct Lock(AtomicUsize);

pub(super) struct Held<'a>(&'a Lock);

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.store(FREE, Release);
    }
}

impl Lock {
    /// Takes it where no other thread can, which only guards against a call from a callback.
    #[inline(always)]
    pub fn enter(&self) -> Held<'_> {
        if self.0.load(Relaxed) != FREE {
            reentered();
        }
        self.0.store(ONLY_THREAD, Relaxed);
        Held(self)
    }

    #[inline(always)]
    pub fn acquire(&self) -> Held<'_> {
        // SAFETY: it has no argument and cannot fail.
        let me = unsafe { libc::pthread_self() } as usize;
        if self.0.compare_exchange(FREE, me, Acquire, Relaxed).is_err() {
            self.contend(me);
        }
        Held(self)
    }

    #[cold]
    fn contend(&self, me: usize) {
        for tries in 0u32.. {
            match tries {
                0..5 => (0..8 << tries).for_each(|_| hint::spin_loop()),
                5..YIELDS => thread::yield_now(),
                _ => thread::sleep(Duration::from_micros(50)),
            }
            match self.0.load(Relaxed) {
                FREE if self.0.compare_exchange(FREE, me, Acquire, Relaxed).is_ok() => return,
                holder if holder == me => reentered(),
                _ => {}
            }
        }
    }
}

#[cold]
fn reentered() -> ! {
    panic!("an endpoint was called from one of its own callbacks, or from a buffer's drop")
}
