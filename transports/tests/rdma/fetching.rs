//! Large buffers, by RDMA read and by zero-copy receive.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tagwire_transports::rdma::device::Access;
use tagwire_transports::rdma::device::sim::{Datagram, Faults};
use tagwire_transports::rdma::port::Pools;
use tagwire_transports::rdma::port::QpType::{self, Rc, Ud, Xrc};
use tagwire_transports::{Handle, Transport};

use crate::job::*;

const GUARD: usize = 8192;

/// A message from rank 0 to rank 1, which lands between two guard zones.
pub struct Transfer {
    source: Vec<u8>,
    target: Vec<u8>,
}

impl Transfer {
    pub fn new(seed: u64, len: usize) -> Self {
        Self { source: pattern(seed, len), target: vec![0xa5; len + 2 * GUARD] }
    }

    pub fn expose(&self, job: &mut Job) -> Handle {
        let link = job.link(0, 1);
        // SAFETY: every test keeps its transfers for as long as it runs its job.
        unsafe { job.ranks[0].rdma.expose(link, self.source.as_ptr(), self.source.len()) }.unwrap()
    }

    pub fn start(&mut self, job: &mut Job, handle: Handle, len: usize, token: u32) -> bool {
        self.target.fill(0xa5);
        let (link, into) = (job.link(1, 0), self.target[GUARD..].as_mut_ptr());
        // SAFETY: as in `expose`, and the target is looked at only once the fetch has ended.
        unsafe { job.ranks[1].rdma.fetch(link, handle, into, len, token) }
    }

    #[track_caller]
    pub fn wait(&self, job: &mut Job, len: usize, token: u32) -> bool {
        job.run_until(|job| job.ranks[1].log.fetched.contains_key(&token));
        let complete = job.ranks[1].log.fetched.remove(&token).unwrap();
        let mut guards = self.target[..GUARD].iter().chain(&self.target[GUARD + len..]);
        assert!(guards.all(|&byte| byte == 0xa5));
        assert!(!complete || self.target[GUARD..GUARD + len] == self.source[..len]);
        complete
    }

    /// Whether the first `len` bytes came without frames.
    #[track_caller]
    fn run_part(&mut self, job: &mut Job, len: usize) -> bool {
        let handle = self.expose(job);
        let complete = self.start(job, handle, len, 0) && self.wait(job, len, 0);
        let link = job.link(0, 1);
        job.ranks[0].rdma.retract(link, handle);
        complete
    }

    #[track_caller]
    pub fn run(&mut self, job: &mut Job) -> bool {
        self.run_part(job, self.source.len())
    }
}

#[test]
fn any_length_arrives_on_a_bad_network() {
    for seed in 0..24 {
        let mut job = Job::new(seed, &[1, 1], &Setup::only(QpType::ALL[seed as usize % 3]));
        job.fabric.set_faults(bad_network([0.0, 0.01, 0.1, 0.3][seed as usize % 4]));
        let mut transfer = Transfer::new(seed, 2 * MIB + 77);
        for len in [1, 4031, 4032, 4033, 3 * 4032, 128 * 4032, MIB / 2 + 1, 2 * MIB + 77] {
            assert!(transfer.run_part(&mut job, len), "seed {seed}, {len} bytes");
        }
    }
}

#[test]
fn a_new_buffer_is_pipelined_and_a_reused_one_takes_one_read() {
    for qp_type in [Rc, Xrc] {
        let (mut job, mut transfer) = (Job::pair(qp_type), Transfer::new(1, 4 * MIB));
        assert!(transfer.run(&mut job));
        assert_eq!(job.counts(1).reads, 8);
        assert!(transfer.run(&mut job));
        let before = (job.ranks[0].rdma.pin_stats().misses, job.ranks[1].rdma.pin_stats().misses);
        let packets = job.counts(1).packets;
        assert!(transfer.run(&mut job));
        assert_eq!((job.counts(1).reads, job.counts(1).read_fetches), (10, 3));
        let after = (job.ranks[0].rdma.pin_stats().misses, job.ranks[1].rdma.pin_stats().misses);
        assert_eq!((after, job.counts(1).packets), (before, packets));
    }
}

#[test]
fn registration_overlaps_the_transfer() {
    let (mut job, mut transfer) = (Job::pair(Rc), Transfer::new(1, 8 * MIB));
    let handle = transfer.expose(&mut job);
    assert!(transfer.start(&mut job, handle, 8 * MIB, 0));
    job.run_until(|job| job.fabric.counters().rc.reads > 0);
    assert!(job.ranks.iter().all(|rank| (2..=4).contains(&rank.rdma.pin_stats().misses)));
    assert!(transfer.wait(&mut job, 8 * MIB, 0));
}

#[test]
fn sixty_four_mebibytes_arrive_within_half_of_an_8_mib_memlock_limit() {
    let mut transfer = Transfer::new(1, 64 * MIB);
    for (qp_type, budget) in [(Rc, MIB), (Rc, 64 * MIB), (Xrc, 8 * MIB), (Ud, 8 * MIB)] {
        let mut setup = Setup::only(qp_type);
        (setup.rank.memlock, setup.pin_budget) = (4 * MIB as u64, budget);
        assert!(transfer.run(&mut Job::new(1, &[1, 1], &setup)), "{qp_type} {budget}");
    }
}

#[test]
fn a_failed_registration_means_copying_and_harms_nothing() {
    for qp_type in QpType::ALL {
        for (side, chance) in [(0, 1.0), (1, 1.0), (0, 0.3), (1, 0.3)] {
            let (mut job, mut transfer) = (Job::pair(qp_type), Transfer::new(1, 6 * MIB));
            let failing = Setup::only(qp_type).with(|s| s.rank.registration_failure = chance).rank;
            job.fabric.configure(job.ranks[side].id, failing);
            let complete = transfer.run(&mut job);
            // A sender on UD copies the slices itself.
            assert!(chance < 1.0 || complete == (qp_type == Ud && side == 0));
            job.exchange(0, 1, 100);
            job.fabric.configure(job.ranks[side].id, Setup::only(qp_type).rank);
            assert!(transfer.run(&mut job));
        }
    }
}

#[test]
fn unmatched_exposures_leave_room_for_those_that_are_fetched() {
    let mut job = Job::new(1, &[1, 1], &Setup::only(Rc).with(|s| s.pin_budget = 4 * MIB));
    let (link, waiting) = (job.link(0, 1), vec![0u8; 32 * MIB]);
    for nth in 0..100_000 {
        let data = waiting[nth % 2000 * 16384..].as_ptr();
        // SAFETY: the buffer outlives every call that could read it.
        assert!(unsafe { job.ranks[0].rdma.expose(link, data, 16384) }.is_some());
    }
    assert!(job.ranks[0].rdma.pin_stats().pinned_bytes <= 2 * MIB);
    assert!(Transfer::new(1, 16 * MIB).run(&mut job));
}

#[test]
fn peers_may_read_only_what_was_exposed_and_write_nothing() {
    for qp_type in QpType::ALL {
        let (mut job, mut transfer) = (Job::pair(qp_type), Transfer::new(1, MIB + 5));
        assert!(transfer.run(&mut job));
        let source = transfer.source.as_ptr_range();
        for (rank, number) in job.ranks.iter().zip(0..) {
            for region in job.fabric.registrations(rank.id) {
                assert!(!region.access.contains(Access::REMOTE_WRITE));
                let within = source.start.addr() as u64 <= region.addr
                    && region.addr + region.len <= source.end.addr() as u64;
                let may_be_read = number == 0 && qp_type != Ud && within;
                assert!(may_be_read || !region.access.contains(Access::REMOTE_READ));
            }
        }
    }
}

#[test]
fn many_fetches_at_once_all_complete() {
    for (qp_type, pools) in [(Rc, Pools::SMALL), (Xrc, Pools::default())] {
        let setup =
            Setup::only(qp_type).with(|s| (s.config.pools, s.pin_budget) = (pools, 2 * MIB));
        let mut job = Job::new(1, &[1, 1], &setup);
        let len = |token: u32| 9000 + token as usize * 7000;
        let mut transfers: Vec<_> = (0..100).map(|n| Transfer::new(n.into(), len(n))).collect();
        for (transfer, token) in transfers.iter_mut().zip(0..) {
            let handle = transfer.expose(&mut job);
            assert!(transfer.start(&mut job, handle, len(token), token));
        }
        job.queue_all_to_all(500);
        assert!(transfers.iter().zip(0..).all(|(it, token)| it.wait(&mut job, len(token), token)));
        job.drain();
    }
}

#[test]
fn a_clean_zero_copy_receive_copies_nothing_but_its_tail() {
    let (mut job, mut transfer) = (Job::pair(Ud), Transfer::new(1, 4 * MIB));
    assert!(transfer.run(&mut job));
    assert_eq!((job.counts(1).zero_copy_fetches, job.counts(1).zero_copy_repairs), (1, 0));
    assert!(job.counts(0).packets < 16);
}

#[test]
fn a_loss_in_a_zero_copy_receive_resends_only_what_was_lost() {
    let (mut job, mut transfer) = (Job::pair(Ud), Transfer::new(1, 8 * MIB));
    let lossy = Faults { loss: 0.1, ..Faults::default() };
    job.fabric.set_path_faults(job.node(0), job.node(1), Some(lossy));
    assert!(transfer.run(&mut job));
    let (traffic, slices) = (job.fabric.counters().ud, (8 * MIB / 4032) as u64);
    let (sender, receiver) = (job.counts(0), job.counts(1));
    assert!(receiver.zero_copy_repairs > slices / 10);
    assert!(2 * (sender.packets + sender.resends) <= 3 * traffic.lost);
}

#[test]
fn late_packets_of_an_earlier_transfer_are_not_taken_for_this_one() {
    let mut job = Job::pair(Ud);
    let (seen, main_qps) = (Arc::new(Mutex::new(Vec::new())), [job.ud_qp(0), job.ud_qp(1)]);
    let record = seen.clone();
    job.fabric.lose_if(move |datagram| {
        if !main_qps.contains(&datagram.to_qp) {
            record.lock().unwrap().push(datagram.clone());
        }
        false
    });
    let (mut first, mut second) = (Transfer::new(1, 100_000), Transfer::new(2, 100_000));
    assert!(first.run(&mut job));
    let late: Vec<Datagram> = seen.lock().unwrap().clone();
    for strays in [1, 5, late.len()] {
        let (handle, repairs) = (second.expose(&mut job), job.counts(1).zero_copy_repairs);
        assert!(second.start(&mut job, handle, 100_000, 0));
        late[..strays].iter().for_each(|datagram| job.fabric.inject(datagram));
        assert!(second.wait(&mut job, 100_000, 0));
        assert_eq!(job.counts(1).zero_copy_repairs - repairs, late.len() as u64);
        job.run_for(Duration::from_millis(1));
    }
}

#[test]
fn an_empty_pool_of_queue_pairs_means_copying() {
    let mut job = Job::new(1, &[1, 1], &Setup::only(Ud).with(|s| s.config.pools = Pools::SMALL));
    let (mut first, mut second) = (Transfer::new(1, MIB), Transfer::new(2, MIB));
    let handles = [first.expose(&mut job), second.expose(&mut job)];
    assert!(first.start(&mut job, handles[0], MIB, 0));
    assert!(!second.start(&mut job, handles[1], MIB, 1));
    assert!(first.wait(&mut job, MIB, 0) && second.run(&mut job));
}

#[test]
fn a_fetch_beyond_an_exposure_or_after_it_fails_cleanly() {
    for qp_type in QpType::ALL {
        let (mut job, mut transfer) = (Job::pair(qp_type), Transfer::new(1, 2 * MIB));
        transfer.source.truncate(MIB);
        let (handle, link) = (transfer.expose(&mut job), job.link(0, 1));
        assert!(
            transfer.start(&mut job, handle, 2 * MIB, 0) && !transfer.wait(&mut job, 2 * MIB, 0)
        );
        job.ranks[0].rdma.retract(link, handle);
        job.run_for(Duration::from_millis(1));
        assert!(transfer.start(&mut job, handle, MIB, 0) && !transfer.wait(&mut job, MIB, 0));
        job.exchange(0, 1, 10);
    }
}

#[test]
fn a_fetch_ends_before_its_peer_is_reported_lost() {
    for qp_type in QpType::ALL {
        for (steps, killed) in [(0, true), (20, true), (60, true), (20, false), (60, false)] {
            let (mut job, mut transfer) = (Job::pair(qp_type), Transfer::new(1, 8 * MIB));
            let handle = transfer.expose(&mut job);
            assert!(transfer.start(&mut job, handle, 8 * MIB, 0));
            (0..steps).for_each(|_| job.step());
            if killed {
                job.kill(0)
            } else {
                job.shut_down(0)
            }
            job.await_loss(1, 0);
            assert_eq!(job.ranks[1].log.fetched.get(&0), Some(&false));
        }
    }
}

#[test]
fn nothing_is_written_after_a_shut_down() {
    for qp_type in QpType::ALL {
        let (mut job, mut transfer) = (Job::pair(qp_type), Transfer::new(1, 8 * MIB));
        let handle = transfer.expose(&mut job);
        assert!(transfer.start(&mut job, handle, 8 * MIB, 0));
        (0..40).for_each(|_| job.step());
        job.shut_down(1);
        transfer.target.fill(0);
        job.await_loss(0, 1);
        assert!(transfer.target.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn without_single_copy_nothing_is_exposed_or_fetched() {
    let mut job = Job::new(1, &[1], &Setup::only(Rc));
    job.add(job.node(0), &Setup::only(Rc).with(|setup| setup.config.single_copy = false)).unwrap();
    let mut transfer = Transfer::new(1, MIB);
    assert!(!transfer.run(&mut job));
    let link = job.link(1, 0);
    // SAFETY: the buffer outlives every call that could read it.
    assert_eq!(unsafe { job.ranks[1].rdma.expose(link, transfer.source.as_ptr(), MIB) }, None);
}
