//! How the helper thread borrows an engine from a program that takes no lock.
//!
//! Each side raises its own flag and then reads the other's, so one of them gives way. That takes a
//! fence on both sides, and the helper pays for both: `membarrier` runs one on the program's core.
//! The helper's flag changes only under the engine's lock, and stays up until the program's next
//! call, which therefore goes by that lock.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};

/// The program has left a call since the helper last looked. It is also a free lock's value.
pub(super) const LEFT: usize = 0;
const INSIDE: usize = 1;
const QUIET: usize = 2;

/// A flag and the two fences, which the tests replace by a model's.
pub(super) trait Flag: Default {
    fn get(&self, order: Ordering) -> usize;
    fn set(&self, value: usize, order: Ordering);
    /// Writes `new` over `old` alone, and gives what was there.
    fn replace(&self, old: usize, new: usize) -> usize;
    fn program_fence();
    /// False if it failed.
    fn helper_fence() -> bool;
}

fn membarrier(command: libc::c_int) -> libc::c_long {
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

/// Whether the kernel offers the helper's fence.
pub(super) fn has_fence() -> bool {
    let offered = membarrier(libc::MEMBARRIER_CMD_QUERY);
    offered > 0 && offered & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0
}

/// Comes before the first fence. In a process with threads it takes some milliseconds.
pub(super) fn register_fence() -> std::io::Result<()> {
    match membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

impl Flag for AtomicUsize {
    #[inline(always)]
    fn get(&self, order: Ordering) -> usize {
        self.load(order)
    }

    #[inline(always)]
    fn set(&self, value: usize, order: Ordering) {
        self.store(value, order);
    }

    fn replace(&self, old: usize, new: usize) -> usize {
        self.compare_exchange(old, new, Relaxed, Relaxed).unwrap_or_else(|found| found)
    }

    #[inline(always)]
    fn program_fence() {
        compiler_fence(SeqCst);
    }

    fn helper_fence() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0
    }
}

#[derive(Default)]
pub(super) struct Handover<F = AtomicUsize> {
    program: F,
    borrowed: F,
}

impl<F: Flag> Handover<F> {
    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        self.program.get(Relaxed) == INSIDE
    }

    /// Begins a call of the program's only thread, which ends with a releasing store of [`LEFT`] to
    /// the flag that is returned. With `None` the call has to take the lock.
    #[inline(always)]
    pub fn enter(&self) -> Option<&F> {
        self.program.set(INSIDE, Relaxed);
        F::program_fence();
        if self.is_borrowed() {
            self.note_call();
            return None;
        }
        Some(&self.program)
    }

    /// Tells the helper of a call that goes by the lock.
    #[inline(always)]
    pub fn note_call(&self) {
        self.program.set(LEFT, Ordering::Release);
    }

    #[inline(always)]
    pub fn is_borrowed(&self) -> bool {
        self.borrowed.get(Relaxed) != 0
    }

    /// Makes `enter` refuse until `take_back`. The lock is held.
    pub fn close_short_way(&self) {
        self.borrowed.set(1, Relaxed);
    }

    /// Ends the loan. The lock is held.
    pub fn take_back(&self) {
        self.borrowed.set(0, Relaxed);
    }

    /// Whether the program has made no call since the helper last asked.
    pub fn was_quiet(&self) -> bool {
        self.program.replace(LEFT, QUIET) == QUIET
    }

    /// Whether the helper, which holds the lock, may use the engine. A program that always takes
    /// the lock needs no fence.
    pub fn borrow(&self, needs_fence: bool) -> bool {
        self.insist(needs_fence, || false)
    }

    /// The same, but it waits for a call that is under way to end, while `keep_waiting` says so.
    pub fn insist(&self, needs_fence: bool, mut keep_waiting: impl FnMut() -> bool) -> bool {
        if !self.is_borrowed() {
            self.borrowed.set(1, Relaxed);
            let mut is_safe = !needs_fence || F::helper_fence();
            while is_safe && self.program.get(Acquire) == INSIDE {
                is_safe = keep_waiting();
            }
            if !is_safe {
                self.take_back();
            }
        }
        self.is_borrowed()
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;
    use std::sync::Arc;

    use loom::cell::UnsafeCell;
    use loom::sync::{Mutex, atomic};

    use super::*;

    /// With `FENCED`, `membarrier` is a fence on both sides, as the kernel promises.
    #[derive(Default)]
    struct Modelled<const FENCED: bool>(atomic::AtomicUsize);

    impl<const FENCED: bool> Flag for Modelled<FENCED> {
        fn get(&self, order: Ordering) -> usize {
            self.0.load(order)
        }

        fn set(&self, value: usize, order: Ordering) {
            self.0.store(value, order);
        }

        fn replace(&self, old: usize, new: usize) -> usize {
            self.0.compare_exchange(old, new, Relaxed, Relaxed).unwrap_or_else(|found| found)
        }

        fn program_fence() {
            if FENCED {
                atomic::fence(SeqCst);
            }
        }

        fn helper_fence() -> bool {
            atomic::fence(SeqCst);
            true
        }
    }

    #[derive(Default)]
    struct World<const FENCED: bool> {
        handover: Handover<Modelled<FENCED>>,
        lock: Mutex<()>,
        engine: UnsafeCell<u32>,
    }

    impl<const FENCED: bool> World<FENCED> {
        fn work(&self) {
            // SAFETY: loom fails the model on any access that is not ordered.
            self.engine.with_mut(|uses| unsafe { *uses += 1 });
        }

        fn call(&self) {
            if let Some(flag) = self.handover.enter() {
                self.work();
                return flag.set(LEFT, Ordering::Release);
            }
            let _held = self.lock.lock().unwrap();
            self.handover.close_short_way();
            self.work();
            self.handover.take_back();
        }

        fn visit(&self, mut waits: bool) -> u32 {
            let _held = self.lock.lock().unwrap();
            self.handover
                .insist(true, || std::mem::take(&mut waits))
                .then(|| self.work())
                .map_or(0, |()| 1)
        }
    }

    fn model<const FENCED: bool>() {
        loom::model(|| {
            #[expect(clippy::arc_with_non_send_sync, reason = "loom's threads are coroutines")]
            let world = Arc::new(World::<FENCED>::default());
            let theirs = world.clone();
            let helper = loom::thread::spawn(move || theirs.visit(false) + theirs.visit(true));
            (0..3).for_each(|_| world.call());
            let visits = helper.join().unwrap();
            // SAFETY: as above.
            assert_eq!(world.engine.with(|uses| unsafe { *uses }), 3 + visits);
        });
    }

    #[test]
    fn program_and_helper_never_use_the_engine_together() {
        model::<true>();
    }

    #[test]
    fn model_notices_a_fence_that_does_not_reach_the_program() {
        assert!(catch_unwind(model::<false>).is_err());
    }
}
