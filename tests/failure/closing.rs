//! Close returns, whatever is outstanding and in whatever order the ranks leave.

use std::thread;
use std::time::Duration;

use tagwire::{Endpoint, Error, Peer};

use crate::common::{data, host, ranks};

const RUNS: u64 = 1000;
/// Runs go side by side, since one may have to wait for the periodic check of its peers.
const AT_ONCE: u64 = 40;
const SIZES: [usize; 5] = [0, 900, 30_000, 70_000, 600_000];

/// Starts a few sends and receives that need not match, moves them some way, and closes.
fn leave(endpoint: Endpoint, peers: &[Peer], seed: u64) {
    let (mut random, world) = (fastrand::Rng::with_seed(seed), endpoint.context(0));
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for _ in 0..random.u32(..16) {
        let (peer, kind) = (peers[random.usize(..peers.len())], random.usize(..SIZES.len()));
        let (tag, len) = (kind as i32, SIZES[kind]);
        match random.u8(..5) {
            0 => sends.extend(world.isend(peer, tag, data(len, len))),
            1 => sends.extend(world.issend(peer, tag, data(len, len))),
            2 => receives.extend(world.irecv(peer, tag, vec![0u8; len])),
            3 => receives.extend(world.irecv(None, tag, vec![0u8; len])),
            _ => thread::sleep(Duration::from_micros(random.u64(..3000))),
        }
        (0..random.u32(..3)).for_each(|_| _ = endpoint.progress());
    }
    for mut receive in receives {
        if let Ok(Some(status)) = receive.test() {
            assert!(receive.into_buffer() == data(status.len, status.len), "seed {seed}");
        }
    }
    drop(sends);
    match endpoint.close() {
        Ok(()) => {}
        Err(error @ Error::PeerLost { .. }) if error.to_string().contains("closed its") => {}
        Err(error) => panic!("seed {seed}: {error}"),
    }
}

#[test]
fn a_thousand_jobs_close_with_random_skew() {
    ranks::run(3, |rank| {
        for first in (0..RUNS).step_by(AT_ONCE as usize) {
            let open = |run: u64| {
                let copy = ("single-copy", if run.is_multiple_of(3) { "off" } else { "on" });
                let credits = ("credits", if run.is_multiple_of(5) { "2" } else { "2048" });
                (rank.connect(&[host::SHM[0], copy, credits]), 3 * run + rank.index as u64)
            };
            let runs: Vec<_> = (first..first + AT_ONCE).map(open).collect();
            rank.barrier();
            thread::scope(|scope| {
                for ((endpoint, peers), seed) in runs {
                    scope.spawn(move || leave(endpoint, &peers, seed));
                }
            });
        }
    });
}
