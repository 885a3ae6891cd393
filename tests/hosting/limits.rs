//! Processes that have run out of something, or may not make shared memory.

use std::fs::File;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::SeccompAction;
use tagwire::{Endpoint, Peer, Settings};

use crate::buffers::filled;
use crate::common::ranks::{self, Rank};
use crate::common::{Changes, LARGE, data, host};
use crate::containers::become_undumpable;
use crate::swap;

const WITH_UDP: Changes = &[("transports", "shm,udp"), ("devices", "lo"), ("report", "on")];

/// Gives the limit that was in force.
pub fn set_limit(resource: Resource, limit: u64) -> u64 {
    let (soft, hard) = getrlimit(resource).unwrap();
    setrlimit(resource, limit, hard).unwrap();
    soft
}

fn swap_allocated(endpoint: &Endpoint, other: Peer) {
    let mut send = endpoint.context(0).isend(other, 1, filled(endpoint, 1, LARGE)).unwrap();
    let mut room = endpoint.alloc(LARGE).unwrap();
    endpoint.context(0).recv(other, 1, &mut room).unwrap();
    assert!(*room == data(1, LARGE));
    send.wait().unwrap();
}

fn with_no_descriptor_left(confine: fn(&Rank)) {
    ranks::run(4, |rank| {
        confine(rank);
        let (endpoint, peers) = rank.connect(host::SHM);
        let (world, other) = (endpoint.context(0), peers[rank.index ^ 1]);
        set_limit(Resource::RLIMIT_NOFILE, 100);
        let hoard = || std::iter::from_fn(|| File::open("/dev/null").ok()).collect::<Vec<_>>();
        let files = hoard();
        // A contact that came sooner would hold a descriptor, and leave it free afterwards.
        rank.barrier();
        // All first contacts at once.
        let greet = |&peer| world.issend(peer, 9, vec![1u8]).unwrap();
        let mut greetings: Vec<_> = peers.iter().map(greet).collect();
        peers.iter().for_each(|&peer| _ = world.recv(peer, 9, &mut [0u8]).unwrap());
        tagwire::wait_all(&mut greetings).unwrap();
        swap(&endpoint, other, 0);
        swap_allocated(&endpoint, other);
        assert!(hoard().is_empty(), "a spare has not been taken back");
        drop(files);
        rank.barrier();
        if rank.index % 2 == 1 {
            return rank.die();
        }
        let files = hoard();
        let error = world.recv(other, 1, &mut [0u8]).unwrap_err();
        assert!(error.to_string().contains("a crash or a kill"), "{error}");
        drop(files);
    });
}

#[test]
fn no_descriptor_is_needed_after_the_endpoint_has_opened() {
    with_no_descriptor_left(|_| ());
}

#[test]
fn nor_is_one_where_descriptors_are_passed() {
    with_no_descriptor_left(become_undumpable);
}

#[test]
fn nor_is_one_for_ranks_that_send_more_than_the_budget_before_they_receive() {
    ranks::run(2, |rank| {
        let (endpoint, peers) = rank.connect(host::SHM);
        let (world, other) = (endpoint.context(0), peers[1 - rank.index]);
        set_limit(Resource::RLIMIT_NOFILE, 100);
        let _files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        let mut bytes = data(1, 100_000);
        (0..200).for_each(|_| world.send(other, 1, &bytes).unwrap());
        (0..200).for_each(|_| _ = world.recv(other, 1, &mut bytes).unwrap());
    });
}

#[test]
fn a_first_contact_that_a_limit_prevents_names_that_limit() {
    ranks::run(1, |_| {
        for (resource, cause) in [
            (Resource::RLIMIT_NOFILE, "Too many open files (os error 24); close some files"),
            (Resource::RLIMIT_AS, "Cannot allocate memory (os error 12); check `ulimit -v`"),
        ] {
            let [ours, theirs] =
                [(); 2].map(|()| crate::common::open(&[host::SHM[0], ("progress", "calls")]));
            let peer = ours.add_peer(theirs.address()).unwrap();
            let before = set_limit(resource, 0);
            let error = ours.context(0).ssend(peer, 1, b"x").unwrap_err().to_string();
            set_limit(resource, before);
            assert!(error.contains(cause) && !error.contains("user"), "{error}");
        }
    });
}

#[test]
fn an_endpoint_that_a_limit_keeps_from_opening_names_that_limit() {
    ranks::run(1, |_| {
        let settings = Settings::default().set("transports", "shm").unwrap();
        let settings = settings.set("progress", "calls").unwrap();
        // Each step of opening fails in turn.
        let descriptors = (0..20).map(|limit| (Resource::RLIMIT_NOFILE, limit, "ulimit -n"));
        let others =
            [(Resource::RLIMIT_AS, 0, "ulimit -v"), (Resource::RLIMIT_FSIZE, 0, "ulimit -f")];
        for (resource, limit, cause) in descriptors.chain(others) {
            let before = set_limit(resource, limit);
            let opened = Endpoint::open_with(&settings);
            set_limit(resource, before);
            match opened {
                Ok(_) => assert!(limit > 3),
                Err(error) => assert!(error.to_string().contains(cause), "{limit}: {error}"),
            }
        }
    });
}

#[test]
fn without_room_for_a_large_ring_messages_take_the_small_one() {
    ranks::run(2, |rank| {
        host::forbid(&[libc::SYS_mremap], SeccompAction::Errno(libc::ENOMEM as u32));
        let (endpoint, peers) = rank.connect(&[host::SHM[0], ("single-copy", "off")]);
        swap(&endpoint, peers[1 - rank.index], 0);
    });
}

/// Two ranks open two endpoints each. Gives what they print.
fn exchange(confine: impl FnOnce(&Rank)) -> Vec<String> {
    ranks::run(2, |rank| {
        confine(rank);
        for _ in 0..2 {
            let (endpoint, peers) = rank.connect(WITH_UDP);
            swap(&endpoint, peers[1 - rank.index], 0);
            swap_allocated(&endpoint, peers[1 - rank.index]);
        }
    })
}

#[track_caller]
fn assert_falls_back(log: &str, cause: &str) {
    let warning = ": shm is not used, which leaves IP: shared memory cannot be set up: ";
    assert_eq!(
        (log.matches("warning").count(), log.matches("transport=udp").count()),
        (1, 2),
        "{log}"
    );
    assert!(log.contains(&format!("{warning}{cause}")), "{log}");
}

#[test]
fn a_limit_on_the_size_of_files_leaves_shared_memory_down_to_4_mib() {
    for log in exchange(|_| _ = set_limit(Resource::RLIMIT_FSIZE, 4 << 20)) {
        assert!(log.matches("transport=shm").count() == 2 && !log.contains("warning"), "{log}");
    }
}

#[test]
fn a_lower_limit_on_the_size_of_files_leaves_udp() {
    for log in exchange(|_| _ = set_limit(Resource::RLIMIT_FSIZE, (4 << 20) - 1)) {
        assert_falls_back(&log, "it takes a file of 4194304 bytes");
    }
}

fn refuse_memfd() {
    host::forbid(&[libc::SYS_memfd_create], SeccompAction::Errno(libc::EPERM as u32));
}

#[test]
fn without_memfd_create_udp_is_used_and_that_is_said_once() {
    for log in exchange(|_| refuse_memfd()) {
        assert_falls_back(&log, "memfd_create is refused");
    }
}

#[test]
fn if_one_side_lacks_memfd_create_both_use_udp_and_know_why() {
    let logs = exchange(|rank| (rank.index == 0).then(refuse_memfd).unwrap_or_default());
    assert_falls_back(&logs[0], "memfd_create is refused");
    assert!(logs[0].contains("not shm: shared memory cannot be set up"), "{}", logs[0]);
    assert!(logs[1].contains("not shm: the peer has no shared memory"), "{}", logs[1]);
    assert!(logs[1].contains("transport=udp") && !logs[1].contains("warning"), "{}", logs[1]);
}
