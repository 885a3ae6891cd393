//! The PMI-1 client, and a job's use of it, against servers that answer as real ones do.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tagwire_rendezvous::registration::{Cache, ManualWatcher};
use tagwire_transports::rdma::device::sim::{Fabric, NodeConfig};
use tagwire_transports::rdma::port::Pools;

use super::pmi1::field;
use super::*;
use crate::engine::Engine;
use crate::routes::Simulated;
use crate::{ANY_SOURCE, Endpoint, Error, Job, Settings};

/// A server's replies. In `found`, the value takes the place of `{}`.
#[derive(Clone, Copy)]
struct Dialect {
    /// What follows the command in a plain success.
    success: &'static str,
    maxes: &'static str,
    found: &'static str,
    missing: &'static str,
}

/// From Slurm's `src/plugins/mpi/pmi2`.
const SLURM: Dialect = Dialect {
    success: " rc=0",
    maxes: "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
    found: "cmd=get_result rc=0 value={}",
    missing: "cmd=get_result rc=1",
};
/// It has short values, no `rc`, further fields and another order.
const TERSE: Dialect = Dialect {
    success: "",
    maxes: "vallen_max=16 cmd=maxes keylen_max=32",
    found: "value={} found=TRUE  cmd=get_result msg=success",
    missing: "cmd=get_result rc=-1 msg=key_not_found value=unknown",
};

#[derive(Default)]
struct Store {
    staged: HashMap<String, String>,
    visible: HashMap<String, String>,
    /// How many requests each rank has made.
    requests: HashMap<usize, usize>,
}

/// Like Slurm, it takes what one read of 1,024 bytes gives for one request, shows a value only
/// after a barrier, and hangs up after `finalize`.
fn serve(mut socket: UnixStream, rank: usize, dialect: Dialect, job: &(Mutex<Store>, Barrier)) {
    let (store, mut buffer) = (|| job.0.lock().unwrap(), [0; 1024]);
    while let Ok(len @ 1..) = socket.read(&mut buffer) {
        let line = str::from_utf8(&buffer[..len]).unwrap().strip_suffix('\n').unwrap();
        *store().requests.entry(rank).or_default() += 1;
        let word = |name| field(line, name).unwrap().to_owned();
        let plain = |command| format!("cmd={command}{}", dialect.success);
        let reply = match word("cmd").as_str() {
            "init" => plain("response_to_init") + " pmi_version=1 pmi_subversion=1",
            "get_maxes" => dialect.maxes.into(),
            "get_my_kvsname" => plain("my_kvsname") + " kvsname=4711.0",
            "put" => {
                let most: usize = field(dialect.maxes, "vallen_max").unwrap().parse().unwrap();
                assert!(word("value").len() < most && word("kvsname") == "4711.0");
                assert_eq!(store().staged.insert(word("key"), word("value")), None);
                plain("put_result")
            }
            "barrier_in" => {
                job.1.wait();
                let Store { staged, visible, .. } = &mut *store();
                visible.extend(staged.drain());
                plain("barrier_out")
            }
            "get" => match store().visible.get(&word("key")) {
                Some(value) => dialect.found.replace("{}", value),
                None => dialect.missing.into(),
            },
            "finalize" => return writeln!(socket, "{}", plain("finalize_ack")).unwrap(),
            other => panic!("{other}"),
        };
        writeln!(socket, "{reply}").unwrap();
    }
}

/// Runs `body` for each rank on a thread. Gives the results, and how many requests each made.
fn launch<T: Send>(
    size: usize,
    dialect: Dialect,
    body: impl Fn(Pmi) -> T + Sync,
) -> Vec<(T, usize)> {
    let (job, body) = (Arc::new((Mutex::default(), Barrier::new(size))), &body);
    thread::scope(|threads| {
        let start = |rank| {
            let ((client, server), job) = (UnixStream::pair().unwrap(), job.clone());
            client.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
            thread::spawn(move || serve(server, rank, dialect, &job));
            let greet = move || Pmi::over(&client, rank, size);
            threads.spawn(move || body(greet().unwrap()))
        };
        let ranks: Vec<_> = (0..size).map(start).collect();
        let results = ranks.into_iter().map(|rank| rank.join().unwrap()).enumerate();
        results.map(|(rank, result)| (result, job.0.lock().unwrap().requests[&rank])).collect()
    })
}

fn join(pmi: Pmi) -> Job {
    Job::join_through(Some(pmi), &settings(), |id| Engine::open_as(&settings(), id)).unwrap()
}

fn settings() -> Settings {
    Settings::default().set("transports", "shm").unwrap()
}

#[test]
fn values_of_any_length_are_split_to_fit_the_server() {
    let lengths = [0, 1, 7, 8, 240, 511, 1500];
    let bytes = |rank: usize| Vec::from_iter((0..lengths[rank]).map(|at| (at * 7 + rank) as u8));
    for dialect in [SLURM, TERSE] {
        launch(lengths.len(), dialect, |mut pmi| {
            pmi.publish("name", Some(&bytes(pmi.rank()))).unwrap();
            (0..pmi.size()).for_each(|rank| assert_eq!(pmi.fetch("name", rank), Ok(bytes(rank))));
            pmi.finalize().unwrap();
        });
    }
}

#[test]
fn a_refusal_or_a_garbled_value_is_an_error_that_quotes_it() {
    let garbled = ["cmd=get_result value=x0", "cmd=get_result value=00", "cmd=maxes"];
    for missing in [SLURM.missing, TERSE.missing].into_iter().chain(garbled) {
        launch(1, Dialect { missing, ..SLURM }, |mut pmi| {
            assert!(pmi.fetch("absent", 0).unwrap_err().to_string().contains(missing));
        });
    }
}

#[test]
fn a_value_without_end_is_an_error() {
    launch(1, Dialect { missing: "cmd=get_result value=m00", ..SLURM }, |mut pmi| {
        assert_eq!(pmi.fetch("endless", 0), Err(PmiError::Foreign(0)));
    });
}

#[test]
fn limits_that_leave_no_room_are_named() {
    for (maxes, complaint) in [
        ("cmd=maxes keylen_max=4 vallen_max=64", "key length of 11 is over the limit of 3"),
        ("cmd=maxes keylen_max=64 vallen_max=3", "value length of 3 is over the limit of 2"),
    ] {
        launch(1, Dialect { maxes, ..SLURM }, |mut pmi| {
            let error = pmi.publish("name", Some(&[1])).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        });
    }
}

#[test]
fn a_launcher_that_goes_away_is_an_error() {
    launch(1, SLURM, |mut pmi| {
        pmi.session.finalize().unwrap();
        assert!(matches!(pmi.publish("name", None), Err(PmiError::Lost(_))));
    });
}

#[test]
fn joining_takes_as_many_requests_in_a_large_job_as_in_a_small_one() {
    let [small, large] = [2, 24].map(|size| {
        let ranks = launch(size, SLURM, |pmi| join(pmi).close().unwrap());
        ranks.into_iter().map(|((), requests)| requests).max()
    });
    assert_eq!(small, large);
}

#[test]
fn a_message_from_a_rank_that_was_never_fetched_names_that_rank() {
    let idle = launch(5, SLURM, |pmi| join(pmi).close().unwrap())[3].1;
    let ranks = launch(5, SLURM, |pmi| {
        let job = join(pmi);
        let world = job.endpoint().context(0);
        if job.rank() != 3 {
            world.send(job.peer(3).unwrap(), 0, &[job.rank() as u64]).unwrap();
            world.recv(job.peer(3).unwrap(), 0, &mut [0u8]).unwrap();
            return;
        }
        for _ in 1..job.size() {
            let mut rank = [0u64];
            let source = world.recv(ANY_SOURCE, 0, &mut rank).unwrap().source;
            assert_eq!((source.index() as u64, job.peer(rank[0] as usize)), (rank[0], Ok(source)));
            world.send(source, 0, &[0u8]).unwrap();
        }
    });
    assert_eq!((ranks[3].1, ranks[4].1), (idle, idle + 1));
}

#[test]
fn an_endpoint_from_outside_the_job_takes_no_ranks_number() {
    launch(3, TERSE, |pmi| {
        let (job, outsider) = (join(pmi), Endpoint::open_with(&settings()).unwrap());
        outsider
            .context(0)
            .send(outsider.add_peer(job.endpoint().address()).unwrap(), 0, &[1u8])
            .unwrap();
        let world = job.endpoint().context(0);
        let source = world.recv(ANY_SOURCE, 0, &mut [0u8]).unwrap().source;
        assert!(source.index() >= 3 && job.endpoint().add_peer(outsider.address()) == Ok(source));
        world.send(source, 0, &[2u8]).unwrap();
        outsider.context(0).recv(ANY_SOURCE, 0, &mut [0u8]).unwrap();
        (0..3).for_each(|rank| assert_eq!(job.peer(rank).unwrap().index(), rank));
        assert!(matches!(job.peer(source.index()), Err(Error::NoSuchPeer { count: 3, .. })));
    });
}

#[test]
fn all_peers_come_in_the_order_of_ranks_and_are_fetched_once() {
    let [once, twice] = [1, 2].map(|times| {
        let asked = Barrier::new(4);
        let ranks = launch(4, SLURM, |pmi| {
            let job = join(pmi);
            for _ in 0..times {
                assert!(job.peers().unwrap().into_iter().map(|peer| peer.index()).eq(0..4));
            }
            asked.wait();
        });
        Vec::from_iter(ranks.into_iter().map(|((), requests)| requests))
    });
    assert_eq!(once, twice);
}

/// Joins as the only rank of a simulated host.
fn join_on(fabric: &Fabric, pmi: Pmi) -> Job {
    let settings = Settings::default().set("transports", "ud").unwrap();
    let open_as = |id| {
        let device = Box::new(fabric.open(fabric.add_node(NodeConfig::default())));
        let pins = Box::new(Cache::with_watcher(0, ManualWatcher::new().0));
        let port = Simulated { id, device, pins, pools: Pools::SMALL, pause: Box::new(|| ()) };
        Engine::open_simulated(&settings, [port])
    };
    Job::join_through(Some(pmi), &settings, open_as).unwrap()
}

#[test]
fn a_groups_messages_name_their_ranks_to_those_that_have_asked_for_all_peers() {
    let fabric = Fabric::new(1);
    let jobs = launch(3, SLURM, |pmi| join_on(&fabric, pmi));
    jobs[..2].iter().for_each(|(job, _)| assert_eq!(job.peers().unwrap().len(), 3));
    let worlds = Vec::from_iter(jobs.iter().map(|(job, _)| job.endpoint().context(7)));
    let groups = Vec::from_iter(worlds.iter().map(|world| world.join(5).unwrap()));
    groups.iter().zip(0u8..).for_each(|(group, rank)| group.send(1, &[rank]).unwrap());
    for _ in 0..10 {
        fabric.advance(Duration::from_millis(1));
        jobs.iter().for_each(|(job, _)| _ = job.endpoint().progress());
    }
    for (rank, expected) in [&[1, 2][..], &[0, 2], &[]].into_iter().enumerate() {
        let mut senders = Vec::new();
        while let Some(message) = worlds[rank].improbe(ANY_SOURCE, 1).unwrap() {
            let mut sender = [0u8];
            assert_eq!(message.recv(&mut sender).unwrap().source.index(), sender[0].into());
            senders.push(sender[0]);
        }
        senders.sort_unstable();
        assert_eq!(senders, expected);
    }
    assert_eq!(groups[2].counts().unwrap().strangers, 2);

    drop(groups);
    // A close waits, so the fabric has to move meanwhile.
    let closing = thread::spawn(|| jobs.into_iter().for_each(|(job, _)| job.close().unwrap()));
    let start = Instant::now();
    while !closing.is_finished() {
        assert!(start.elapsed() < Duration::from_secs(120), "the ranks never close");
        fabric.advance(Duration::from_millis(1));
        thread::yield_now();
    }
    closing.join().unwrap();
}

/// Hydra kills every rank once one closes its socket, which would cut off that rank's error message.
#[test]
fn a_rank_that_fails_to_join_keeps_the_launchers_socket_open() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(b"cmd=response_to_init rc=-1\n").unwrap();
    // SAFETY: the descriptor is an open socket, which nothing else owns.
    let refused = unsafe { Pmi1::claim(std::os::fd::IntoRawFd::into_raw_fd(ours), 0) };
    assert!(matches!(refused, Err(PmiError::Reply { .. })), "{refused:?}");
    theirs.write_all(b"still there?\n").unwrap();
}
