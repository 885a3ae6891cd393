//! The tests, for any device. Each runs in a process of its own.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use tagwire_rendezvous::registration::{Monitor, page_size};
use tagwire_transports::rdma::pins::{Access, Lookup, Span};

use crate::process::{ALLOCATOR_CALLS, in_fork, refuse};
use crate::rig::Invalidation::{Off, On};
use crate::rig::*;
use crate::scenarios;

/// Runs every scenario in each of `threads` threads, with a cache for each.
fn scenarios_on<D: Device>(threads: usize, invalidation: Invalidation) {
    let rounds = if invalidation == On { 20 } else { 4 };
    let all = scenarios::all::<D>();
    let stale: Vec<_> = all.iter().map(|_| AtomicUsize::new(0)).collect();
    let run = || {
        let mut rig = Rig::<D>::new(invalidation);
        for _ in 0..rounds {
            for ((_, scenario), stale) in all.iter().zip(&stale) {
                stale.fetch_add((scenario(&mut rig) == Bytes::Stale).into(), SeqCst);
                if invalidation == Off {
                    // No scenario may owe its stale bytes to an earlier one.
                    rig.cache.clear(&mut rig.device);
                }
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(run))));
    for ((name, _), stale) in all.iter().zip(stale) {
        let stale = stale.into_inner();
        assert_eq!(stale > 0, invalidation == Off, "{name}: stale {stale} times");
    }
}

pub fn no_stale_bytes<D: Device>(threads: usize) {
    let mut rig = Rig::<D>::new(On);
    let untouched = rig.sent_buffer();
    assert!(rig.hits(untouched), "the cache has to be at work");
    scenarios_on::<D>(threads, On);
}

pub fn stale_bytes_without_invalidation<D: Device>(threads: usize) {
    scenarios_on::<D>(threads, Off);
}

pub fn userfaultfd_refused<D: Device>() {
    refuse(libc::SYS_userfaultfd);
    scenarios_on::<D>(1, On);
    let mut rig = Rig::<D>::new(On);
    let span = rig.sent_buffer();
    assert!(!rig.hits(span));
    assert_eq!((rig.cache.stats().uncached, rig.cache.stats().pinned_bytes), (2, 0));
    let message = Monitor::start().unwrap_err().to_string();
    assert!(message.contains("not permitted") && message.contains("seccomp"), "{message}");
}

pub fn monitor_refused_midway<D: Device>() {
    let mut rig = Rig::<D>::new(On);
    let span = rig.sent_buffer();
    refuse(libc::SYS_ioctl);
    assert!(!matches!(rig.cache.lookup(&mut rig.device, span, Access::LocalRead), Lookup::Hit(_)));
    // A real device needs the refused call to deregister.
    std::mem::forget(rig);
}

pub fn untouched_buffer_hits<D: Device>() {
    let mut rig = Rig::<D>::new(On);
    let mapping = map_new(size() + 2 * page_size());
    let span = Span { start: page_of(mapping, 1).start, len: size() };
    assert!(!rig.hits(span));
    unmap(page_of(mapping, 0));
    advise(page_of(mapping, 5), libc::MADV_DONTNEED);
    assert!(in_fork(|| {
        unmap(span);
        true
    }));
    assert!(rig.hits(span) && rig.hits(page_of(span, 2)));

    let before = ALLOCATOR_CALLS.get();
    let Lookup::Hit(found) = rig.cache.lookup(&mut rig.device, span, Access::LocalRead) else {
        panic!("no hit");
    };
    let acquired = rig.cache.acquire(&mut rig.device, span, Access::LocalRead).unwrap();
    rig.cache.release(&mut rig.device, found);
    rig.cache.release(&mut rig.device, acquired);
    rig.cache.collect(&mut rig.device);
    assert_eq!(ALLOCATOR_CALLS.get(), before, "a hit allocated");
}

/// The sender takes the address the moment it is free, while the other thread is still in `munmap`.
pub fn address_reused_before_its_event<D: Device>() {
    let mut rig = Rig::<D>::new(On);
    let span = rig.sent_buffer();
    for _ in 0..2000 {
        thread::scope(|scope| {
            scope.spawn(|| unmap(span));
            while !try_map(span, PRIVATE | libc::MAP_FIXED_NOREPLACE, -1) {
                thread::yield_now();
            }
            assert_eq!(rig.send(span), Bytes::Fresh);
        });
        assert_eq!(rig.send(span), Bytes::Fresh);
    }
}

/// The kernel does not reclaim a pinned page, so `MADV_FREE` alone can show no stale byte. What has
/// to happen is that the pin goes, or the memory is never given back.
pub fn freed_memory_is_unpinned<D: Device>() {
    let mut rig = Rig::<D>::new(On);
    let span = rig.sent_buffer();
    advise(span, libc::MADV_FREE);
    rig.cache.collect(&mut rig.device);
    assert_eq!((rig.cache.stats().invalidations, rig.cache.stats().pinned_bytes), (1, 0));
    advise(span, libc::MADV_PAGEOUT);
    assert!(!rig.hits(span));
}

pub fn overflow_invalidates_everything<D: Device>() {
    let mut rig = Rig::<D>::new(On);
    let [changed, untouched, busy] = [(); 3].map(|()| rig.sent_buffer());
    advise(changed, libc::MADV_DONTNEED);
    (0..5000).for_each(|_| advise(busy, libc::MADV_DONTNEED));
    assert!(!rig.hits(changed) && !rig.hits(untouched));
    assert!(rig.hits(changed) && rig.hits(untouched));
}

pub fn watching_leaves_a_mapping_whole<D: Device>() {
    let mut rig = Rig::<D>::new(On);
    let span = map_new(size());
    assert!(!rig.hits(page_of(span, 1)) && rig.hits(page_of(span, 1)));
    // SAFETY: the test's own memory.
    let grown =
        unsafe { libc::mremap(span.start as _, span.len, 9 * span.len, libc::MREMAP_MAYMOVE) };
    assert_ne!(grown, libc::MAP_FAILED);
}

/// The blocked signals of each monitor thread.
fn monitor_threads() -> Vec<u64> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let blocked = |status: String| {
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap()
    };
    statuses.filter(|status| status.contains("tagwire-unmaps")).map(blocked).collect()
}

pub fn one_monitor_for_all_caches<D: Device>() {
    let mut rigs = [(); 3].map(|()| Rig::<D>::new(On));
    assert_eq!(monitor_threads(), []);
    let span = map_new(size());
    for _ in 0..2 {
        rigs.iter_mut().for_each(|rig| assert!(!rig.hits(span) && rig.hits(span)));
        advise(span, libc::MADV_DONTNEED);
    }
    let [blocked] = monitor_threads()[..] else { panic!("not exactly one monitor") };
    for signal in (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()) {
        let blockable = signal != libc::SIGKILL && signal != libc::SIGSTOP;
        assert_eq!(blocked >> (signal - 1) & 1 == 1, blockable, "signal {signal}");
    }
}

pub fn child_gets_its_own_monitor<D: Device>() {
    let mut parent = Rig::<D>::new(On);
    let span = parent.sent_buffer();
    assert!(in_fork(|| {
        let mut rig = Rig::<D>::new(On);
        assert!(!rig.hits(span) && rig.hits(span));
        advise(span, libc::MADV_DONTNEED);
        assert!(!rig.hits(span));
        parent.cache.lookup(&mut parent.device, span, Access::LocalRead) == Lookup::Miss
    }));
    assert!(parent.hits(span));
}

pub fn refusals_are_remembered<D: Device>() {
    let mut rig = Rig::<D>::new(On);
    let (private, shared) = (rig.sent_buffer(), unused(size()));
    assert!(try_map(
        shared,
        libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE,
        -1
    ));
    assert!(rig.cache.may_keep(shared) && !rig.hits(shared));
    assert!(!rig.cache.may_keep(shared) && rig.cache.may_keep(private));
    unmap(shared);
    map(shared);
    assert!((0..1000).any(|_| rig.cache.may_keep(shared)));
}
