//! The cost of one push and one take, by queue, wildcard and depth, with a plain list beside it.
//!
//! A round fills a queue with distinct keys and then drains it, in order or in reverse. Times are
//! per entry.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Bencher, BenchmarkId, Criterion};
use tagwire_matching::{Envelope, Pattern, PostedQueue, UnexpectedQueue};

const DEPTHS: [u32; 7] = [1, 4, 16, 64, 1 << 10, 1 << 14, 1_000_000];
const DEEPEST_LIST: u32 = 64;
const ANY_TAG: u64 = 0x7fff_ffff;

/// About the size of what the engine queues.
type Value = [u64; 5];

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    reverse: bool,
    any_source: bool,
    any_tag: bool,
}

const CASES: [Case; 5] = [
    Case { name: "in-order", reverse: false, any_source: false, any_tag: false },
    Case { name: "reverse-exact", reverse: true, any_source: false, any_tag: false },
    Case { name: "reverse-any-source", reverse: true, any_source: true, any_tag: false },
    Case { name: "reverse-any-tag", reverse: true, any_source: false, any_tag: true },
    Case { name: "reverse-any-both", reverse: true, any_source: true, any_tag: true },
];

impl Case {
    /// Messages differ in the tag or, when that is ignored, in the context.
    fn envelope(self, n: u32) -> Envelope {
        Envelope { source: 1, bits: u64::from(n) << if self.any_tag { 32 } else { 0 } }
    }

    fn pattern(self, n: u32) -> Pattern {
        let Envelope { source, bits } = self.envelope(n);
        let ignore = if self.any_tag { ANY_TAG } else { 0 };
        Pattern { source: (!self.any_source).then_some(source), bits, ignore }
    }
}

trait Queue: Default {
    fn add(&mut self, case: Case, n: u32, value: Value);
    fn claim(&mut self, case: Case, n: u32) -> Option<Value>;
}

impl Queue for PostedQueue<Value> {
    fn add(&mut self, case: Case, n: u32, value: Value) {
        self.push(case.pattern(n), value);
    }

    fn claim(&mut self, case: Case, n: u32) -> Option<Value> {
        self.take(case.envelope(n))
    }
}

impl Queue for UnexpectedQueue<Value> {
    fn add(&mut self, case: Case, n: u32, value: Value) {
        self.push(case.envelope(n), value);
    }

    fn claim(&mut self, case: Case, n: u32) -> Option<Value> {
        self.take(&case.pattern(n)).map(|(_, value)| value)
    }
}

type List = VecDeque<(Pattern, Value)>;

impl Queue for List {
    fn add(&mut self, case: Case, n: u32, value: Value) {
        self.push_back((case.pattern(n), value));
    }

    fn claim(&mut self, case: Case, n: u32) -> Option<Value> {
        let position = self.iter().position(|(pattern, _)| pattern.matches(case.envelope(n)))?;
        self.remove(position).map(|(_, value)| value)
    }
}

fn round(queue: &mut impl Queue, case: Case, depth: u32) {
    for n in 0..depth {
        queue.add(case, n, [n.into(); 5]);
    }
    for n in 0..depth {
        let n = if case.reverse { depth - 1 - n } else { n };
        black_box(queue.claim(case, black_box(n)).expect("every entry has a match"));
    }
}

/// Runs whole rounds, and scales their time to the number of entries that criterion asked for.
fn measure(bencher: &mut Bencher, queue: &mut impl Queue, case: Case, depth: u32) {
    bencher.iter_custom(|entries| {
        let rounds = entries.div_ceil(depth.into());
        let start = Instant::now();
        for _ in 0..rounds {
            round(black_box(&mut *queue), case, depth);
        }
        start.elapsed().mul_f64(entries as f64 / (rounds * u64::from(depth)) as f64)
    });
}

fn bench<Q: Queue>(criterion: &mut Criterion, name: &str, deepest: u32) {
    let mut group = criterion.benchmark_group(name);
    for case in CASES {
        for depth in DEPTHS.into_iter().filter(|&depth| depth <= deepest) {
            let mut warm = None;
            group.bench_function(BenchmarkId::new(case.name, depth), |bencher| {
                let queue = warm.get_or_insert_with(|| {
                    let mut queue = Q::default();
                    round(&mut queue, case, depth);
                    queue
                });
                measure(bencher, queue, case, depth);
            });
        }
    }
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(500))
        .configure_from_args();
    bench::<PostedQueue<Value>>(&mut criterion, "posted", u32::MAX);
    bench::<UnexpectedQueue<Value>>(&mut criterion, "unexpected", u32::MAX);
    bench::<List>(&mut criterion, "list", DEEPEST_LIST);
    criterion.final_summary();
}
