//! Random calls on the cache and on a plain list of registrations, which must agree throughout.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tagwire_rendezvous::registration::{Cache, Change, ManualWatcher, Watcher, page_size};
use tagwire_transports::rdma::pins::{Access, Lookup, Pin, PinCache, PinError, PinStats, Span};

use crate::ledger::{Ledger, cost};

/// Spans are drawn in quarter pages, so that they nest, touch and share pages.
fn quarter() -> usize {
    page_size() / 4
}

fn bytes(span: Span) -> Range<usize> {
    span.start..span.start + span.len
}

fn within(inner: Span, outer: Span) -> bool {
    outer.start <= inner.start && bytes(inner).end <= bytes(outer).end
}

fn span_of(bytes: Range<usize>) -> Span {
    Span { start: bytes.start, len: bytes.len() }
}

fn rounded(span: Span) -> Span {
    Span { start: span.start / page_size() * page_size(), len: cost(span) }
}

fn watchable(end: usize) -> bool {
    end <= 12 * page_size()
}

struct Choosy(ManualWatcher);

impl Watcher for Choosy {
    fn watch(&mut self, pages: Range<usize>) -> bool {
        watchable(pages.end)
    }

    fn next_change(&mut self) -> Option<Change> {
        self.0.next_change()
    }

    fn settle(&mut self) -> bool {
        true
    }
}

struct Item {
    key: u32,
    span: Span,
    access: Access,
    users: usize,
    cached: bool,
}

impl Item {
    fn serves(&self, access: Access) -> bool {
        self.cached && (access == self.access || access == Access::LocalRead)
    }
}

#[derive(Debug, PartialEq)]
enum Failure {
    Busy,
    OverBudget,
    Refused,
}

/// Its items are in order of their last release.
struct Model {
    items: Vec<Item>,
    stats: PinStats,
    budget: usize,
    memlock: usize,
}

impl Model {
    fn sum(&self, counts: impl Fn(&Item) -> bool) -> usize {
        self.items.iter().filter(|item| counts(item)).map(|item| cost(item.span)).sum()
    }

    /// Any entry that could serve may be the one that hits, so the cache's choice is passed in.
    fn hit(&mut self, span: Span, access: Access, chosen: Option<u32>) -> bool {
        let fits = |item: &Item| item.serves(access) && within(span, item.span);
        if !self.items.iter().any(fits) {
            return false;
        }
        let item = self.items.iter_mut().find(|item| fits(item) && Some(item.key) == chosen);
        item.expect("a request that should hit did not").users += 1;
        self.stats.hits += 1;
        true
    }

    fn covers(&self, span: Span, access: Access) -> bool {
        let held = |at| self.items.iter().any(|i| i.serves(access) && bytes(i.span).contains(&at));
        bytes(span).step_by(quarter()).all(held)
    }

    fn miss(&mut self, span: Span, access: Access) -> Result<u32, Failure> {
        let (need, busy) = (cost(span), self.sum(|item| item.users > 0));
        if need + busy > self.budget {
            return Err(if need > self.budget { Failure::OverBudget } else { Failure::Busy });
        }
        let merged = self.merged(span, access, busy).filter(|it| watchable(bytes(*it).end));
        if let Some(Ok(key)) = merged.map(|merged| self.add(merged, access)) {
            return Ok(key);
        }
        let is_rounded = watchable(bytes(span).end) && access != Access::RemoteRead;
        self.add(if is_rounded { rounded(span) } else { span }, access)
    }

    fn merged(&self, span: Span, access: Access, busy: usize) -> Option<Span> {
        let shared =
            |other| bytes(span).step_by(quarter()).filter(|at| bytes(other).contains(at)).count();
        let same_kind = self.items.iter().filter(|item| item.cached && item.access == access);
        let mut alike: Vec<_> = (same_kind.map(|item| item.span))
            .filter(|&other| 2 * shared(other) * quarter() >= other.len.min(span.len))
            .collect();
        alike.sort_by_key(|other| other.start);
        let stays_exact = access == Access::RemoteRead && self.covers(span, access);
        let mut merged = if stays_exact { span } else { rounded(span) };
        for &other in alike.iter().rev() {
            let both =
                span_of(merged.start.min(other.start)..bytes(merged).end.max(bytes(other).end));
            if cost(both) <= (2 * cost(span)).min(self.budget / 2).min(self.budget - busy) {
                merged = both;
            }
        }
        (!alike.is_empty()).then_some(merged)
    }

    fn add(&mut self, span: Span, access: Access) -> Result<u32, Failure> {
        let (need, busy) = (cost(span), self.sum(|item| item.users > 0));
        let cached = watchable(bytes(span).end);
        self.retire(|item| cached && item.access == access && within(item.span, span));
        self.evict_down_to(self.budget - need);
        while self.sum(|_| true) + need > self.memlock {
            match self.sum(|_| true) {
                0 => return Err(Failure::Refused),
                pinned if pinned == busy => return Err(Failure::Busy),
                pinned => self.evict_down_to(pinned.saturating_sub(need)),
            }
        }
        self.stats.misses += 1;
        self.stats.uncached += u64::from(!cached);
        let key = self.stats.misses as u32;
        self.items.push(Item { key, span, access, users: 1, cached });
        Ok(key)
    }

    fn evict_down_to(&mut self, bytes: usize) {
        while self.sum(|_| true) > bytes
            && let Some(oldest) = self.items.iter().position(|item| item.users == 0)
        {
            self.items.remove(oldest);
            self.stats.evictions += 1;
        }
    }

    fn retire(&mut self, picks: impl Fn(&Item) -> bool) -> u64 {
        let picked = self.items.iter_mut().filter(|item| item.cached && picks(item));
        let count = picked.fold(0, |count, item| {
            item.cached = false;
            count + 1
        });
        self.items.retain(|item| item.cached || item.users > 0);
        count
    }

    fn release(&mut self, key: u32) {
        let mut item = self.items.remove(self.items.iter().position(|i| i.key == key).unwrap());
        item.users -= 1;
        if item.cached || item.users > 0 {
            self.items.push(item);
        }
    }
}

#[derive(Clone, Debug)]
enum Call {
    Acquire(Span, Access),
    Lookup(Span, Access),
    Release(usize),
    Unmap(Span),
    Overflow,
    Clear,
}

fn call() -> impl Strategy<Value = Call> {
    let span = (0..48usize, 1..14usize)
        .prop_map(|(start, len)| Span { start: start * quarter(), len: len * quarter() });
    let access = prop::sample::select(&[Access::LocalRead, Access::LocalWrite, Access::RemoteRead]);
    prop_oneof![
        30 => (span.clone(), access.clone()).prop_map(|(span, access)| Call::Acquire(span, access)),
        20 => (span.clone(), access).prop_map(|(span, access)| Call::Lookup(span, access)),
        45 => any::<usize>().prop_map(Call::Release),
        5 => span.prop_map(Call::Unmap),
        1 => Just(Call::Overflow),
        1 => Just(Call::Clear),
    ]
}

fn run(budget: usize, memlock: usize, calls: Vec<Call>) {
    let (watcher, notifier) = ManualWatcher::new();
    let mut cache = Cache::with_watcher(budget, Choosy(watcher));
    let device = &mut Ledger::new(memlock);
    let mut model = Model { items: Vec::new(), stats: PinStats::default(), budget, memlock };
    let mut held = Vec::<Pin>::new();

    for call in calls {
        match call {
            Call::Acquire(span, access) => {
                let result = cache.acquire(device, span, access);
                let key = result.as_ref().map(|pin| pin.keys.local).map_err(|error| match error {
                    PinError::Busy => Failure::Busy,
                    PinError::OverBudget { .. } => Failure::OverBudget,
                    PinError::Refused(_) => Failure::Refused,
                });
                if !model.hit(span, access, key.as_ref().ok().copied()) {
                    assert_eq!(key, model.miss(span, access));
                }
                held.extend(result);
            }
            Call::Lookup(span, access) => match cache.lookup(device, span, access) {
                Lookup::Hit(pin) => {
                    assert!(model.hit(span, access, Some(pin.keys.local)));
                    held.push(pin);
                }
                found => {
                    assert!(!model.hit(span, access, None));
                    assert_eq!(found == Lookup::Pieces, model.covers(span, access));
                }
            },
            Call::Release(_) if held.is_empty() => continue,
            Call::Release(choice) => {
                let pin = held.swap_remove(choice % held.len());
                model.release(pin.keys.local);
                cache.release(device, pin);
            }
            // The cache has to notice these two by itself, in its next call.
            Call::Unmap(gone) => {
                notifier.notify(Change::Gone(bytes(gone)));
                model.stats.invalidations += model.retire(|item| {
                    item.span.start < bytes(gone).end && gone.start < bytes(item.span).end
                });
                continue;
            }
            Call::Overflow => {
                notifier.notify(Change::Unknown);
                model.stats.invalidations += model.retire(|_| true);
                continue;
            }
            Call::Clear => {
                cache.clear(device);
                model.retire(|_| true);
            }
        }
        let expected: BTreeMap<_, _> =
            model.items.iter().map(|item| (item.key, (item.span, item.access))).collect();
        assert_eq!(device.regions, expected);
        assert_eq!(cache.stats(), PinStats { pinned_bytes: device.pinned(), ..model.stats });
        assert!(device.pinned() <= budget);
    }

    cache.clear(device);
    held.into_iter().for_each(|pin| cache.release(device, pin));
    assert_eq!(device.live(), []);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_cache_agrees_with_a_plain_model(
        budget in 0..60usize,
        memlock in 0..80usize,
        calls in prop::collection::vec(call(), 0..250),
    ) {
        run(budget * page_size(), memlock * page_size(), calls);
    }
}
