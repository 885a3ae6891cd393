//! An allocator that counts for each thread, so that tests side by side don't disturb each other.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// What a thread did to the heap.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// How often it allocated.
    pub allocations: usize,
    /// The bytes that it allocated and did not free.
    pub held: isize,
    /// The most that `held` has been.
    pub peak: isize,
}

const NONE: Usage = Usage { allocations: 0, held: 0, peak: 0 };

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(NONE) });

/// Runs `body`, and says what it did to the heap.
pub fn measure(body: impl FnOnce()) -> Usage {
    USAGE.set(NONE);
    body();
    USAGE.get()
}

fn count(allocations: usize, bytes: isize) {
    let before = USAGE.get();
    let (allocations, held) = (before.allocations + allocations, before.held + bytes);
    USAGE.set(Usage { allocations, held, peak: before.peak.max(held) });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(1, size as isize - layout.size() as isize);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(old, layout) }
    }
}
