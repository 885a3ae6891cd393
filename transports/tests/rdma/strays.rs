//! Packets that a live transport should never have been sent.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tagwire_transports::rdma::device::sim::Datagram;
use tagwire_transports::rdma::port::QpType::{self, Ud};

use crate::job::*;

/// The bytes of a datagram that name the job, the receiver and the sender.
const IDENTITY: usize = 16;

/// Has ranks 0 and 1 talk, and gives the datagrams that went to rank 1.
fn overhear(job: &mut Job) -> Vec<Datagram> {
    let (seen, to) = (Arc::new(Mutex::new(Vec::new())), job.node(1));
    let record = seen.clone();
    job.fabric.lose_if(move |datagram| {
        record.lock().unwrap().extend((datagram.to == to).then(|| datagram.clone()));
        false
    });
    job.queue(0, 1, 30);
    job.exchange(1, 0, 30);
    job.fabric.lose_if(|_| false);
    seen.lock().unwrap().clone()
}

fn inject(job: &mut Job, datagram: &Datagram) {
    job.fabric.inject(datagram);
    job.step();
}

#[test]
fn packets_of_another_job_are_counted_and_dropped() {
    let other = Setup::only(Ud).with(|setup| setup.config.job_key = 78);
    let packets = overhear(&mut Job::new(1, &[1, 1], &other));
    // The same identities and queue pair numbers: only the key differs.
    let mut job = Job::pair(Ud);
    packets.iter().for_each(|packet| inject(&mut job, packet));
    assert_eq!(job.counts(1).foreign, packets.len() as u64);
    assert!(job.ranks[1].log.introduced.is_empty());
    job.exchange(0, 1, 30);
}

#[test]
fn packets_for_an_earlier_owner_of_the_queue_pair_are_counted_and_dropped() {
    let mut job = Job::pair(Ud);
    let packets = overhear(&mut job);
    job.kill(1);
    job.add(job.node(1), &Setup::only(Ud)).unwrap();
    job.ranks[0].polls = false;
    let to_qp = job.ud_qp(2);
    packets.iter().for_each(|packet| inject(&mut job, &Datagram { to_qp, ..packet.clone() }));
    assert!(job.counts(2).foreign >= packets.len() as u64);
    assert!(job.ranks[2].log.introduced.is_empty() && job.ranks[2].log.received.is_empty());
}

#[test]
fn arbitrary_bytes_are_counted_and_disturb_nothing() {
    for qp_type in QpType::ALL {
        let mut job = Job::pair(qp_type);
        let model = overhear(&mut job).remove(0);
        let mut rng = fastrand::Rng::with_seed(1);
        job.queue_all_to_all(2000);
        for nth in 0..3000 {
            let mut payload = pattern(nth, rng.usize(..[100, 4097][nth as usize % 2]));
            if nth % 3 == 0 && payload.len() > 64 {
                payload[..IDENTITY].copy_from_slice(&model.payload[..IDENTITY]);
                payload[IDENTITY + 4] %= 8;
            }
            inject(&mut job, &Datagram { payload, ..model.clone() });
        }
        job.drain();
        job.run_for(Duration::from_millis(1));
        let (counts, overflow) = (job.counts(1), job.fabric.counters().ud.no_buffer);
        assert!(counts.malformed > 500 && counts.foreign > 500);
        assert!((3000 - overflow..=3000).contains(&(counts.malformed + counts.foreign)));
        assert!(job.ranks[1].log.lost.is_empty());
    }
}

#[test]
fn arbitrary_records_in_a_peers_stream_cause_no_panic_and_spare_other_peers() {
    /// The envelope and the reliability header.
    const HEADS: usize = 46;
    let mut rejected = 0;
    for seed in 0..600 {
        let setup = Setup::only(QpType::ALL[seed as usize % 3])
            .with(|setup| setup.config.pools = tagwire_transports::rdma::port::Pools::SMALL);
        let mut job = Job::new(seed, &[1, 1, 1], &setup);
        let mut packets = overhear(&mut job);
        packets.retain(|packet| packet.payload.len() > HEADS);
        let mut packet = packets.pop().unwrap();
        job.kill(0);
        job.ranks[1].log.unchecked = true;
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..10 {
            let seq = packet.payload[30..].first_chunk_mut().unwrap();
            *seq = u32::from_le_bytes(*seq).wrapping_add(1).to_le_bytes();
            packet.payload.truncate(HEADS);
            packet.payload.push(rng.u8(0x7f..0x8f));
            // Small numbers name things that exist.
            let words = (0..rng.usize(4..9)).map(|_| rng.u32(..) >> [0, 30, 31][rng.usize(..3)]);
            packet.payload.extend(words.flat_map(u32::to_le_bytes));
            inject(&mut job, &packet);
        }
        job.exchange(2, 1, 20);
        rejected += job.counts(1).malformed.min(1);
        assert!(!job.ranks[1].log.lost.contains_key(&2));
    }
    assert!(rejected > 100);
}
