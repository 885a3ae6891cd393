//! Measures memory: the program's allocator counts the bytes that each thread holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tagwire::raw::{Engine, Pattern, PeerId};

use crate::Result;

thread_local!(static HELD: Cell<isize> = const { Cell::new(0) });

/// By how many bytes the heap grew during `body`, and what that returned.
pub fn growth<T>(body: impl FnOnce() -> T) -> (isize, T) {
    let before = HELD.get();
    let result = body();
    (HELD.get() - before, result)
}

/// What an endpoint's heap grows by for each of these peers, two at least, that it knows and does
/// not use. It waits for the last, because tables by peer number grow to the highest in use.
pub fn per_idle_peer(open: impl Fn() -> Result<Engine>, addresses: &[Vec<u8>]) -> Result<u64> {
    let cost = |addresses: &[Vec<u8>]| -> Result<isize> {
        let mut engine = open()?;
        let (bytes, outcome) = growth(|| {
            let PeerId(last) = addresses.iter().try_fold(PeerId(0), |_, it| engine.add_peer(it))?;
            engine.probe(Pattern { source: Some(last), bits: 0, ignore: 0 })
        });
        Ok(outcome.map(|_| bytes)?)
    };
    let more = cost(addresses)? - cost(&addresses[..1])?;
    Ok((more.max(0) as u64).div_ceil(addresses.len() as u64 - 1))
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    HELD.set(HELD.get().wrapping_add(bytes));
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(old, layout) }
    }
}
