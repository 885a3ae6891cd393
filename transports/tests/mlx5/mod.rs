//! The conformance suite, and what outlasts evictions, on the real libmlx5.

use std::ffi::{CStr, c_char};
use std::thread;
use std::time::Duration;

use tagwire_rendezvous::registration::Cache;
use tagwire_transports::rdma::port::Port;
use tagwire_transports::{Header, Lane};

use crate::conformance::{Rig, World};
use crate::inside::{self, function};
use crate::{ONE_CONNECTION, PIN_BUDGET, RC, XRC, config, ignored_tests, mock, with_address};

fn count(name: &str) -> u64 {
    let text = function::<extern "C" fn() -> *const c_char>("mlx5_mock_counts")();
    // SAFETY: it is a C string that lasts until the next call.
    mock::count(&format!("mlx5-mock {}", unsafe { CStr::from_ptr(text) }.to_str().unwrap()), name)
}

/// The first endpoint has an adapter to itself, and the others share one, as they do their XRC far
/// ends. Where there is something to evict, they take two in turn.
pub struct Mlx5<const QP_TYPE: usize> {
    opened: u64,
    idle_rounds: u32,
    run_adapter: extern "C" fn(),
}

impl<const QP_TYPE: usize> Default for Mlx5<QP_TYPE> {
    fn default() -> Self {
        Self { opened: 0, idle_rounds: 0, run_adapter: function("mlx5_mock_run") }
    }
}

impl<const QP_TYPE: usize> Rig for Mlx5<QP_TYPE> {
    type Transport = Port;

    fn open(&mut self, credits: u32) -> (Port, Vec<u8>) {
        let others = if QP_TYPE & ONE_CONNECTION == 0 { 1 } else { 2 };
        let adapter = if self.opened == 0 { 0 } else { 1 + self.opened % others };
        self.opened += 1;
        let device = Box::new(inside::open(adapter));
        let pins = Box::new(Cache::new(PIN_BUDGET));
        with_address(Port::open(device, pins, config(QP_TYPE, self.opened, credits)).unwrap())
    }

    fn step(&mut self, idle: bool) {
        (self.run_adapter)();
        self.idle_rounds = if idle { self.idle_rounds + 1 } else { 0 };
        if self.idle_rounds > 100 {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn kill(&mut self, transport: Port) {
        transport.abort();
    }

    fn audit(&mut self) {
        assert_eq!([count("live_qps"), count("abandoned_qps")], [0, 0]);
    }
}

/// Runs the suites side by side, since they spend most of their time waiting for dead peers.
fn passes(knobs: &[(&str, &str)], suites: &[&str]) -> Vec<String> {
    let run = |suite: &str| {
        let report = mock::run(knobs, &ignored_tests(&format!("mlx5_{suite}::")));
        for qp_type in ["rc", "xrc", "ud"] {
            let (requests, is_allowed) =
                (mock::count(&report, qp_type), suite.split('_').any(|word| word == qp_type));
            // Connections are set up over UD.
            let is_right =
                if is_allowed { requests > 1000 } else { requests == 0 || qp_type == "ud" };
            assert!(is_right, "{suite} made {requests} requests on {qp_type}");
        }
        assert_eq!(mock::count(&report, "reads") > 0, suite != "ud", "{suite}");
        report
    };
    thread::scope(|scope| {
        let runs: Vec<_> = suites.iter().map(|suite| scope.spawn(|| run(suite))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

fn passes_on_every_qp_type(mlx5: &str) {
    let suites = ["rc", "xrc", "ud", "capped_rc", "capped_xrc", "xrc_with_ud"];
    let reports = passes(&[("TAGWIRE_MLX5", mlx5)], &suites);
    assert!(reports.iter().all(|report| mock::count(report, "inline") > 0));
}

#[test]
fn the_suite_passes_on_the_direct_path() {
    passes_on_every_qp_type("on");
}

#[test]
fn the_suite_passes_on_verbs() {
    passes_on_every_qp_type("off");
}

#[test]
fn the_suite_passes_where_no_inline_bytes_are_granted() {
    let reports = passes(&[("MOCK_NO_INLINE", "1")], &["rc", "xrc", "ud"]);
    assert!(reports.iter().all(|report| mock::count(report, "inline") == 0));
}

#[test]
fn the_suite_passes_where_advertised_sizes_are_refused() {
    passes(&[("MOCK_SMALL_QUEUES", "1")], &["rc", "xrc", "ud"]);
}

#[test]
fn evictions_leak_nothing() {
    // The allocator's own caches would count as memory in use.
    let uncached = ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    mock::run(&[uncached], &["mlx5::evicting_on_rc", "mlx5::evicting_on_xrc"]);
}

/// The heap of the whole process, with that of libibverbs and libmlx5.
fn heap_bytes() -> usize {
    // SAFETY: it has no precondition.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// Five endpoints on three adapters, with one connection each, all send to all.
fn evicting<const QP_TYPE: usize>() {
    const COUNT: usize = 5;
    let mut world = World::<Mlx5<QP_TYPE>>::new(COUNT, 8);
    let mut evict_until = |evictions: u64| {
        for round in 0.. {
            let stats = (0..COUNT).map(|node| world.transport(node).connection_stats());
            if stats.map(|stats| stats.evictions).sum::<u64>() >= evictions {
                break;
            }
            assert!(round < evictions, "a round evicted nothing");
            for (from, to) in (0..COUNT * COUNT).map(|n| (n / COUNT, n % COUNT)) {
                if from != to {
                    let payload = [from as u8, to as u8, round as u8];
                    world.send((from, to), Lane::Data, Header::default(), &payload);
                    world.await_frames(to, 1);
                    assert_eq!(world.nodes[to].frames.pop().unwrap().2, payload);
                }
            }
        }
        (0..100).for_each(|_| world.round());
        let stats = (0..COUNT).map(|node| world.transport(node).connection_stats());
        assert_eq!(stats.map(|stats| u64::from(stats.queue_pairs)).sum::<u64>(), count("live_qps"));
        let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
        (heap_bytes(), descriptors, count("qps"))
    };
    let (before, after) = (evict_until(500), evict_until(5500));
    println!("heap, descriptors and queue pairs made: {before:?}, then {after:?}");
    assert!(after.2 - before.2 > 5000 && count("peak_qps") <= 6 * COUNT as u64);
    // Which connections are open varies. The smallest block that could leak has 32 bytes.
    assert!(after.0 < before.0 + 5000 * 8 && after.1 == before.1);
    world.end();
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn evicting_on_rc() {
    evicting::<{ RC | ONE_CONNECTION }>();
}

#[test]
#[ignore = "runs on the mlx5 mock"]
fn evicting_on_xrc() {
    evicting::<{ XRC | ONE_CONNECTION }>();
}
