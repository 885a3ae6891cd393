//! The time of a poll against the number of peers that the endpoint knows, on a simulated adapter.

#[path = "../tests/scale/cluster.rs"]
mod cluster;

use criterion::{BenchmarkId, Criterion};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for peers in [2, 1_000_000] {
        let [mut engine, _partner] = cluster::knowing(peers);
        criterion.bench_with_input(BenchmarkId::new("poll", peers), &(), |bencher, ()| {
            bencher.iter(|| engine.progress());
        });
    }
    criterion.final_summary();
}
