//! What the queues ask of the allocator: nothing in the steady state, and little for each entry.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tagwire_matching::{Envelope, Pattern, PostedQueue, Ticket, UnexpectedQueue};

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static HELD: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes unchanged to the system allocator, and the counters never allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: `block` came from `System.alloc` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn envelope(bits: u64) -> Envelope {
    Envelope { source: 0, bits }
}

fn pattern(bits: u64) -> Pattern {
    Pattern { source: Some(0), bits, ignore: 0 }
}

#[test]
fn the_steady_state_does_not_allocate() {
    for order in [(0..64).collect::<Vec<_>>(), (0..1000).rev().collect()] {
        let (mut posted, mut unexpected) = (PostedQueue::default(), UnexpectedQueue::default());
        let mut round = || {
            for n in 0..order.len() as u64 {
                posted.push(pattern(n), n);
                unexpected.push(envelope(n), n);
            }
            for &n in &order {
                assert_eq!(posted.take(envelope(n)), Some(n));
                assert_eq!(unexpected.take(&pattern(n)), Some((envelope(n), n)));
            }
        };
        let cold = CALLS.get();
        round();
        let warm = CALLS.get();
        assert!(warm > cold);
        (0..100).for_each(|_| round());
        assert_eq!(CALLS.get(), warm);
    }
}

#[test]
fn a_waiting_message_costs_a_few_dozen_bytes_whatever_is_asked() {
    const DEPTH: isize = 1 << 12;
    let before = HELD.get();
    let overhead = || (HELD.get() - before) / DEPTH - size_of::<[u64; 4]>() as isize;
    let mut queue = UnexpectedQueue::default();
    for n in 0..DEPTH as u64 {
        queue.push(envelope(n << 16), [n; 4]);
    }
    assert_eq!(overhead(), 24);

    let mut probe = |ignore| assert!(queue.peek(&Pattern { ignore, ..pattern(1 << 63) }).is_none());
    (0..2).for_each(|_| probe(0));
    assert!(overhead() <= 48, "{} bytes with one class", overhead());
    (0..500).for_each(probe);
    assert!(overhead() <= 200, "{} bytes after 500 classes", overhead());
}

#[test]
fn a_ticket_is_one_word() {
    assert_eq!(size_of::<Ticket>(), 8);
}
