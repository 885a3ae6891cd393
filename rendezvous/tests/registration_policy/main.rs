//! The cache's policy, over a registrar that only keeps books and addresses that are never touched.

mod ledger;
mod model;

use std::io::ErrorKind;

use ledger::Ledger;
use tagwire_rendezvous::registration::{Cache, Change, ManualWatcher, Notifier, page_size};
use tagwire_transports::rdma::pins::Access::{LocalRead, LocalWrite, RemoteRead};
use tagwire_transports::rdma::pins::{Access, Keys, Lookup, PinCache, PinError, Span};

fn pages(first: usize, count: usize) -> Span {
    Span { start: first * page_size(), len: count * page_size() }
}

fn setup(budget: usize, memlock: usize) -> (Box<dyn PinCache>, Ledger, Notifier) {
    let (watcher, notifier) = ManualWatcher::new();
    let cache = Cache::with_watcher(budget * page_size(), watcher);
    (Box::new(cache), Ledger::new(memlock * page_size()), notifier)
}

fn transfer(cache: &mut dyn PinCache, device: &mut Ledger, span: Span, access: Access) -> Keys {
    let pin = cache.acquire(device, span, access).unwrap();
    let keys = pin.keys;
    cache.release(device, pin);
    keys
}

#[test]
fn a_buffer_first_pinned_in_chunks_becomes_one_hit_within_the_same_budget() {
    let (mut cache, mut device, _) = setup(16, 16);
    let whole = pages(1, 16);
    for chunk in 0..4 {
        assert_eq!(cache.lookup(&mut device, whole, RemoteRead), Lookup::Miss);
        transfer(&mut *cache, &mut device, pages(1 + 4 * chunk, 4), RemoteRead);
    }
    assert_eq!(cache.lookup(&mut device, whole, RemoteRead), Lookup::Pieces);
    let keys = transfer(&mut *cache, &mut device, whole, RemoteRead);
    assert!(
        matches!(cache.lookup(&mut device, whole, RemoteRead), Lookup::Hit(p) if p.keys == keys)
    );
    assert_eq!((device.live(), cache.stats().evictions), (vec![(whole, RemoteRead)], 0));
}

#[test]
fn remote_access_covers_only_the_bytes_that_asked_for_it() {
    let (mut cache, mut device, _) = setup(16, 16);
    let [left, right] = [100, 200].map(|start| Span { start, len: 100 });
    let requests = [(pages(0, 1), LocalRead), (left, RemoteRead), (right, RemoteRead)];
    for (span, access) in requests {
        transfer(&mut *cache, &mut device, span, access);
    }
    assert_eq!(device.live(), requests);
    assert_eq!(cache.lookup(&mut device, Span { start: 99, len: 2 }, RemoteRead), Lookup::Miss);
    assert_eq!(cache.lookup(&mut device, left, LocalWrite), Lookup::Miss);
}

#[test]
fn a_buffer_that_slides_or_grows_soon_hits() {
    for (access, slide, grow) in [(RemoteRead, 8, 0), (RemoteRead, 0, 8), (LocalWrite, 8, 0)] {
        let (mut cache, mut device, _) = setup(64, 64);
        for step in 0..100 {
            let Span { start, len } = pages(1, 16);
            let span = Span { start: start + 16 + slide * step, len: len + grow * step };
            transfer(&mut *cache, &mut device, span, access);
        }
        assert_eq!(device.live(), [(pages(1, 17), access)]);
        assert_eq!(cache.stats().misses, if access == RemoteRead { 2 } else { 1 });
    }
}

#[test]
fn neighbours_and_chunks_are_not_merged_and_show_peers_no_more() {
    for access in [RemoteRead, LocalWrite] {
        let (mut cache, mut device, _) = setup(100, 100);
        let unaligned = |first, count| Span { start: first * page_size() + 16, ..pages(0, count) };
        for chunk in 0..4 {
            transfer(&mut *cache, &mut device, unaligned(4 * chunk, 4), access);
        }
        assert_eq!(device.pinned(), 4 * 5 * page_size());
        transfer(&mut *cache, &mut device, unaligned(0, 16), access);
        let whole = if access == RemoteRead { unaligned(0, 16) } else { pages(0, 17) };
        assert_eq!(device.live(), [(whole, access)]);
    }
}

#[test]
fn a_walk_through_an_array_registers_little_at_a_time_and_then_hits() {
    let (mut cache, mut device, _) = setup(1000, 1000);
    let mut walk = |cache: &mut dyn PinCache| {
        (0..200).for_each(|step| _ = transfer(cache, &mut device, pages(step, 8), RemoteRead));
        assert!(device.live().iter().all(|(span, _)| span.len <= 16 * page_size()));
        cache.stats().misses
    };
    assert_eq!(walk(&mut *cache), walk(&mut *cache));
}

#[test]
fn a_merged_entry_ends_when_any_part_of_it_is_unmapped() {
    let (mut cache, mut device, notifier) = setup(64, 64);
    transfer(&mut *cache, &mut device, pages(1, 8), RemoteRead);
    transfer(&mut *cache, &mut device, pages(3, 8), RemoteRead);
    assert_eq!(device.live(), [(pages(1, 10), RemoteRead)]);
    notifier.notify(Change::Gone(page_size()..2 * page_size()));
    transfer(&mut *cache, &mut device, pages(3, 8), RemoteRead);
    assert_eq!(device.live(), [(pages(3, 8), RemoteRead)]);
}

#[test]
fn an_entry_invalidated_in_use_never_hits_and_ends_at_its_last_release() {
    let (mut cache, mut device, notifier) = setup(16, 16);
    let span = pages(1, 4);
    let [first, second] = [(); 2].map(|()| cache.acquire(&mut device, span, LocalWrite).unwrap());
    notifier.notify(Change::Gone(span.start..span.start + 1));
    assert_eq!(cache.lookup(&mut device, span, LocalWrite), Lookup::Miss);
    cache.release(&mut device, first);
    assert_eq!(device.live().len(), 1);
    cache.release(&mut device, second);
    assert_eq!(device.live(), []);
}

#[test]
fn a_refusal_evicts_and_then_says_whether_waiting_could_help() {
    let (mut cache, mut device, _) = setup(100, 8);
    transfer(&mut *cache, &mut device, pages(0, 4), LocalRead);
    let held = cache.acquire(&mut device, pages(10, 6), LocalRead).unwrap();
    assert_eq!(cache.stats().evictions, 1);
    assert!(matches!(cache.acquire(&mut device, pages(20, 4), LocalRead), Err(PinError::Busy)));
    cache.release(&mut device, held);
    let alone = cache.acquire(&mut device, pages(20, 9), LocalRead);
    assert!(matches!(alone, Err(PinError::Refused(e)) if e.kind() == ErrorKind::OutOfMemory));
}

#[test]
fn bad_buffers_are_refused_and_evict_nothing() {
    let (mut cache, mut device, _) = setup(16, 16);
    transfer(&mut *cache, &mut device, pages(1, 4), LocalRead);
    let top = usize::MAX - 10;
    for (start, len) in [(page_size(), 0), (top, 5), (top, 20), (ledger::UNMAPPED, 1)] {
        let span = Span { start, len };
        assert_eq!(cache.lookup(&mut device, span, LocalRead), Lookup::Miss);
        assert!(matches!(cache.acquire(&mut device, span, LocalRead), Err(PinError::Refused(_))));
    }
    let unaligned = cache.acquire(&mut device, Span { start: 1, ..pages(0, 16) }, LocalRead);
    assert!(
        matches!(unaligned, Err(PinError::OverBudget { need, .. }) if need == 17 * page_size())
    );
    assert_eq!(device.live(), [(pages(1, 4), LocalRead)]);
}

#[test]
fn a_forked_child_ends_none_of_its_parents_registrations() {
    let (mut cache, mut device, notifier) = setup(16, 16);
    transfer(&mut *cache, &mut device, pages(1, 1), LocalRead);
    let held = cache.acquire(&mut device, pages(2, 1), LocalRead).unwrap();
    notifier.notify(Change::Forked);
    cache.clear(&mut device);
    cache.release(&mut device, held);
    assert_eq!((device.live().len(), cache.stats().pinned_bytes), (2, 0));
}
