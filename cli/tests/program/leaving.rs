//! Ranks that leave their job early, with or without a close.

use std::path::Path;
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tagwire::{ANY_SOURCE, Error, Job};

use crate::support::{TIMEOUT, TWO_HOSTS, command, job, run};

/// Has each rank of `launcher` run the ignored test with this name.
fn ranks_run<'a>(launcher: &'a mut Command, name: &str) -> &'a mut Command {
    let test = format!("leaving::{name}");
    launcher.arg(env::current_exe().unwrap()).args(["--ignored", "--nocapture", "--exact", &test])
}

#[test]
#[ignore = "a process of another test"]
fn rank_one_exits_while_rank_zero_waits() {
    let job = Job::join().unwrap();
    if job.rank() == 1 {
        process::exit(0);
    }
    job.endpoint().context(0).recv(ANY_SOURCE, 0, &mut [0u8]).unwrap();
}

#[test]
fn a_rank_that_exits_without_closing_fails_the_job() {
    for (script, complaint) in [
        (r#"exec "$0" "$@""#, "rank 1 exited without closing"),
        (r#""$0" "$@"; exit"#, "rank 1 exited without closing"),
        // This child holds the PMI socket and the output pipes.
        (r#"sleep 300 & exec "$0" "$@""#, "rank 1 exited without closing"),
        (r#""$0" "$@"; "$0" "$@""#, "rank 1 joined again without closing"),
    ] {
        let mut launcher = job(2, script);
        let finished = run(ranks_run(&mut launcher, "rank_one_exits_while_rank_zero_waits"));
        finished.fails(1, complaint);
        assert_eq!(finished.stderr.lines().count(), 1, "{finished:?}");
    }
}

#[test]
#[ignore = "a process of another test"]
fn the_job_is_dropped() {
    assert_eq!(Job::join().unwrap().size(), 3);
}

#[test]
fn dropping_a_job_closes_it() {
    let mut launcher = job(3, r#""$0" "$@" && "$0" "$@""#);
    let output = run(ranks_run(&mut launcher, "the_job_is_dropped")).ok();
    assert_eq!(output.matches(" 1 passed").count(), 6, "{output}");
}

#[test]
#[ignore = "a process of another test"]
fn rank_zero_names_the_others_when_they_have_ended() {
    let job = Job::join().unwrap();
    let note = |rank: usize| Path::new(&env::var("NOTES").unwrap()).join(rank.to_string());
    if job.rank() != 0 {
        return fs::write(note(job.rank()), format!("/proc/{}", process::id())).unwrap();
    }
    let has_ended = |rank| {
        fs::read_to_string(note(rank)).is_ok_and(|it| !it.is_empty() && !Path::new(&it).exists())
    };
    let start = Instant::now();
    while !(1..job.size()).all(has_ended) {
        assert!(start.elapsed() < TIMEOUT);
        thread::sleep(Duration::from_millis(10));
    }
    // Nothing shows when the launcher has forgotten them. Too short a pause only weakens the test.
    thread::sleep(Duration::from_secs(1));
    for rank in 1..job.size() {
        let result = job.endpoint().context(0).recv(job.peer(rank).unwrap(), 0, &mut [0u8]);
        let Err(Error::PeerLost { description, .. }) = result else { panic!("{result:?}") };
        println!("{description}");
    }
}

#[test]
fn a_rank_can_first_be_named_when_its_whole_host_has_finished() {
    let mpirun = "mpirun.openmpi --allow-run-as-root --bind-to none --host left:2,right:2";
    let hydra = "mpiexec.hydra -launcher rsh -launcher-exec $NOTES/rsh -iface admin0 \
                 -hosts left:2,right:2";
    thread::scope(|threads| {
        for launcher in [mpirun, hydra] {
            threads.spawn(move || name_late(launcher));
        }
    });
}

fn name_late(launcher: &str) {
    let notes = tempfile::tempdir().unwrap();
    let script = format!(
        r#"printf '#!/bin/sh\nexec /run/two-hosts --on "$@"\n' >$NOTES/rsh; chmod +x $NOTES/rsh
        exec {launcher} -n 4 "$0" "$@""#
    );
    let mut hosts = command(TWO_HOSTS);
    hosts.args(["sh", "-c", &script]).env("NOTES", notes.path());
    let finished = run(ranks_run(&mut hosts, "rank_zero_names_the_others_when_they_have_ended"));
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    let count = |text| finished.stdout.matches(text).count();
    let lost = [count("on left, over shm) is lost"), count("on right, over udp) is lost")];
    assert_eq!(lost, [1, 2], "{finished:#?}");
}
