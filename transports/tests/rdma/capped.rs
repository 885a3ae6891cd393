//! Seeded jobs that want many more connections than they may have.

use std::time::Duration;

use tagwire_transports::rdma::device::sim::Faults;
use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::rdma::port::{Pools, QpTypes};
use tagwire_transports::{Handle, Transport};

use crate::job::*;

/// Seeds for each set of QP types, unless `CAPPED_SEEDS` says otherwise.
const SEEDS: u64 = 24;
const PER_NODE: usize = 2;

struct Fetch {
    reader: usize,
    owner: usize,
    handle: Handle,
    source: Vec<u8>,
    target: Vec<u8>,
}

/// Starts a fetch, unless UD has no queue pair free for it.
fn start(job: &mut Job, (reader, owner): (usize, usize), len: usize, token: u32) -> Option<Fetch> {
    let (source, mut target) = (pattern(token.into(), len), vec![0; len]);
    let (out, back) = (job.link(owner, reader), job.link(reader, owner));
    // SAFETY: `run` keeps both buffers until the fetch has ended and the exposure is retracted.
    unsafe {
        let handle = job.ranks[owner].rdma.expose(out, source.as_ptr(), len).unwrap();
        if job.ranks[reader].rdma.fetch(back, handle, target.as_mut_ptr(), len, token) {
            return Some(Fetch { reader, owner, handle, source, target });
        }
        job.ranks[owner].rdma.retract(out, handle);
    }
    None
}

/// Gives the evictions and the fetches by read.
fn run(qp_types: QpTypes, seed: u64) -> (u64, u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (cap, refuses) = (1 + seed as u32 % 4, seed % 3 == 2);
    let setup = Setup::only(qp_types).with(|setup| {
        (setup.config.max_connections, setup.config.promote_after) = (cap, rng.u16(..8));
        setup.config.credits = [1, 8, 64][rng.usize(..3)];
        setup.config.pools = [Pools::SMALL, Pools::default()][usize::from(rng.u8(..4) == 0)];
    });
    let mut job = Job::new(seed, &[PER_NODE, 1, PER_NODE, 1, 1], &setup);
    let ranks = job.ranks.len();
    job.sizes = vec![8, 0, 300, 1, 5000, 8, 8];
    let loss = [0.0, 0.01, 0.1][rng.usize(..3)];
    job.fabric.set_faults(Faults { reliable_loss: loss / 100.0, ..bad_network(loss) });
    for rank in job.ranks.iter().filter(|_| refuses) {
        let mut limits = setup.rank;
        (limits.qp_refusal, limits.granted_qps) = (0.15, [4, 6, u32::MAX][rng.usize(..3)]);
        job.fabric.configure(rank.id, limits);
    }
    let mut fetches = Vec::new();
    job.queue_all_to_all(3);
    for round in 0..5 {
        for from in 0..ranks {
            let to = (from + 1 + round % (ranks - 1)) % ranks;
            job.queue(from, to, rng.u32(..20 << round));
            let (len, token) = (rng.usize(9000..100_000) << (rng.u8(..8) / 7 * 4), fetches.len());
            fetches.extend(start(
                &mut job,
                (from, (from + rng.usize(1..ranks)) % ranks),
                len,
                token as u32,
            ));
        }
        (0..rng.usize(..200)).for_each(|_| job.step());
    }
    job.drain();
    for (fetch, token) in fetches.iter().zip(0..) {
        job.run_until(|job| job.ranks[fetch.reader].log.fetched.contains_key(&token));
        // A zero-copy receive may be refused its queue pair, and leave the data to frames.
        let is_complete = job.ranks[fetch.reader].log.fetched[&token];
        assert!(is_complete || (refuses && qp_types.contains(Ud)));
        assert!(!is_complete || fetch.source == fetch.target);
        let link = job.link(fetch.owner, fetch.reader);
        job.ranks[fetch.owner].rdma.retract(link, fetch.handle);
    }
    job.run_for(Duration::from_millis(100));
    assert_eq!(job.fabric.counters().xrc.refused, 0, "a far end went while it was in use");
    (0..ranks).for_each(|rank| audit(&job, rank, qp_types, cap));
    let evictions = (0..ranks).map(|rank| job.cache(rank).evictions).sum();
    (evictions, (0..ranks).map(|rank| job.counts(rank).read_fetches).sum())
}

/// Checks the transport's books against the fabric's, once all is quiet.
fn audit(job: &Job, rank: usize, qp_types: QpTypes, cap: u32) {
    let (cache, usage) = (job.cache(rank), job.fabric.usage(job.ranks[rank].id));
    // On XRC: a far end for each rank of the node, a send queue pair, and those that it replaces.
    // A slot may also have none, if neighbours own the far ends.
    let (least, each) = if qp_types.contains(Xrc) { (0, 2 * PER_NODE as u64 + 1) } else { (1, 2) };
    assert!(cache.peak_connections <= cap && usage.reliable_qps.peak <= each * u64::from(cap));
    let connections = u64::from(cache.connections);
    assert!((least * connections..=each * connections).contains(&usage.reliable_qps.live));
    assert_eq!(
        (cache.queue_pairs.into(), cache.peak_queue_pairs.into()),
        (usage.qps.live, usage.qps.peak)
    );
    assert_eq!((usage.lost_buffers, job.counts(rank).malformed), (0, 0));
    assert!(qp_types.contains(Ud) || job.counts(rank).ud_frames == 0);
    assert!(job.ranks[rank].log.lost.is_empty(), "{:?}", job.ranks[rank].log.lost);
    assert!(job.ranks[rank].rdma.deadline() > Duration::ZERO, "something is still under way");
}

fn run_seeds(qp_types: &[QpType]) {
    let seeds = std::env::var("CAPPED_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let (mut evictions, mut reads) = (0, 0);
    for seed in 0..seeds {
        let outcome = std::panic::catch_unwind(|| run(qp_types.iter().copied().collect(), seed));
        let counts = outcome.unwrap_or_else(|_| panic!("seed {seed}"));
        (evictions, reads) = (evictions + counts.0, reads + counts.1);
    }
    assert!(evictions > seeds && reads > seeds, "{evictions} evictions, {reads} reads");
}

#[test]
fn rc_alone_evicts_and_goes_on() {
    run_seeds(&[Rc]);
}

#[test]
fn xrc_alone_evicts_and_goes_on() {
    run_seeds(&[Xrc]);
}

#[test]
fn rc_with_ud_keeps_order_across_every_switch() {
    run_seeds(&[Rc, Ud]);
}

#[test]
fn xrc_with_ud_keeps_order_across_every_switch() {
    run_seeds(&[Xrc, Ud]);
}

#[test]
fn rc_and_xrc_stand_in_for_each_other() {
    run_seeds(&[Rc, Xrc]);
}

#[test]
fn all_three_keep_order_across_every_switch() {
    run_seeds(&QpType::ALL);
}

#[test]
fn a_stream_that_never_pauses_does_not_keep_the_only_slot() {
    for qp_type in [Rc, Xrc] {
        let setup = Setup::only(qp_type).with(|setup| setup.config.max_connections = 1);
        let mut job = Job::new(1, &[1; 4], &setup);
        job.sizes = vec![8];
        job.queue_all_to_all(u32::MAX);
        job.run_until(|job| (0..16).all(|n| n / 4 == n % 4 || job.received(n / 4, n % 4) > 100));
        assert!((0..4).all(|rank| job.cache(rank).peak_connections == 1));
    }
}

#[test]
fn ranks_that_share_a_far_end_all_get_their_turns_and_leak_nothing() {
    for seed in 0..8 {
        let setup = Setup::only(Xrc).with(|setup| setup.config.max_connections = 1);
        let mut job = Job::new(seed, &[3, 2, 2], &setup);
        job.fabric.set_faults(bad_network(0.02 * (seed % 2) as f64));
        job.sizes = vec![8];
        job.queue_all_to_all(u32::MAX);
        job.run_until(|job| (0..49).all(|n| n / 7 == n % 7 || job.received(n / 7, n % 7) > 100));
        for rank in 0..7 {
            let usage = job.fabric.usage(job.ranks[rank].id);
            assert!(usage.reliable_qps.peak <= 2 * 3 + 1 && usage.lost_buffers == 0, "{usage:?}");
        }
        assert_eq!(job.fabric.counters().xrc.refused, 0, "a far end went while it was in use");
    }
}

#[test]
fn a_peer_that_dies_gives_its_slot_back() {
    for seed in 0..60 {
        let qp_types = [&[Rc][..], &[Xrc], &[Rc, Ud], &[Xrc, Ud]][seed as usize % 4];
        let setup = Setup::only(QpTypes::from_iter(qp_types.iter().copied()));
        let mut job = Job::new(seed, &[2, 2], &setup.with(|s| s.config.max_connections = 1));
        job.sizes = vec![8, 500];
        job.queue_all_to_all(100);
        (0..1 + 3 * seed).for_each(|_| job.step());
        let dead = seed as usize / 4 % 4;
        job.kill(dead);
        job.drain();
        for rank in (0..4).filter(|&rank| rank != dead) {
            job.await_loss(rank, dead);
            assert_eq!(job.ranks[rank].log.lost.len(), 1, "seed {seed}");
        }
    }
}
