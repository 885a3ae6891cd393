//! Several jobs, and many ranks, on one host.

use std::os::unix::fs::MetadataExt;

use crate::common::{data, host, open, ranks};
use crate::swap;

#[test]
fn two_jobs_with_the_same_ranks_and_tags_never_mix() {
    ranks::run(4, |rank| {
        let (job, endpoint) = (rank.index / 2, open(host::SHM));
        let addresses = rank.exchange(endpoint.address());
        let add = |address: &Vec<u8>| endpoint.add_peer(address).unwrap();
        let peers: Vec<_> = addresses[2 * job..][..2].iter().map(add).collect();
        (0..20).for_each(|_| swap(&endpoint, peers[1 - rank.index % 2], job));
        rank.barrier();
        assert_eq!(endpoint.context(0).iprobe(None, None), Ok(None));
    });
}

#[test]
fn an_old_address_does_not_reach_the_next_job_of_its_process() {
    ranks::run(2, |rank| {
        let (old, _) = rank.connect(host::SHM);
        let (addresses, place) = (rank.exchange(old.address()), host::segments());
        old.close().unwrap();
        let (new, peers) = rank.connect(host::SHM);
        assert_eq!(host::segments(), place, "the same process and descriptor");
        let stale = new.add_peer(&addresses[1 - rank.index]).unwrap();
        new.context(0).send(stale, 1, b"x").unwrap_err();
        swap(&new, peers[1 - rank.index], 0);
    });
}

fn address_space() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB"));
    size.unwrap().trim().parse::<usize>().unwrap() << 10
}

#[test]
fn all_to_all_among_256_ranks_takes_at_most_4_mib_each() {
    const RANKS: usize = 256;
    let logs = ranks::run(RANKS, |rank| {
        let (endpoint, peers) = rank.connect(host::SHM);
        let (world, before) = (endpoint.context(0), address_space());
        // Enough for some senders to want a large ring.
        let len = |from: usize, to: usize| if (from + to).is_multiple_of(8) { 9000 } else { 200 };
        let send =
            |to| world.isend(peers[to], 1, data(rank.index + RANKS * to, len(rank.index, to)));
        let mut sends: Vec<_> = (0..RANKS).map(|to| send(to).unwrap()).collect();
        rank.barrier();
        for (from, &peer) in peers.iter().enumerate() {
            let mut room = vec![0u8; len(from, rank.index)];
            world.recv(peer, 1, &mut room).unwrap();
            assert!(room == data(from + RANKS * rank.index, room.len()));
        }
        tagwire::wait_all(&mut sends).unwrap();
        let [segment] = &host::segments()[..] else { panic!("one segment for each endpoint") };
        assert!(address_space() < before + (RANKS << 20), "{before} to {}", address_space());
        eprint!("{}", segment.metadata().unwrap().blocks() * 512);
    });
    let most = logs.iter().map(|bytes| bytes.parse::<u64>().unwrap()).max().unwrap();
    host::note(&format!("at most {most} bytes"));
    assert!((1 << 20..=4 << 20).contains(&most));
}

#[test]
fn a_program_that_polls_seldom_soon_hears_a_stranger_on_the_network() {
    let ours = open(&[("transports", "shm,udp"), ("devices", "lo")]);
    let theirs = open(&[("transports", "udp"), ("devices", "lo"), ("progress", "thread")]);
    ours.progress();
    let us = theirs.add_peer(ours.address()).unwrap();
    let mut send = theirs.context(0).isend(us, 1, vec![7u8]).unwrap();
    let heard = |_| {
        std::thread::sleep(std::time::Duration::from_millis(15));
        ours.context(0).iprobe(None, 1).unwrap().is_some()
    };
    // A spinning program looks at an unused network once in 256 polls.
    assert!((0..200).any(heard));
    send.wait().unwrap();
    drop(send);
    std::thread::scope(|threads| {
        threads.spawn(|| drop(theirs));
        drop(ours);
    });
}
