//! `tagwire why` on MPI programs, and the words of the messages that those get.

mod asking;

use std::thread::sleep;
use std::time::Duration;

use tagwire_mpi_tests::{Job, Mpi};

use self::asking::{hangs, is_slow, job, play};

/// Keeps a rank's end from the launcher, as a wrapper script may.
const OUTLIVED: &[&str] =
    &["sh", "-c", r#""$@"; while kill -0 "$(cat pid.0)"; do sleep 0.1; done"#, "sh"];

const WRONG_COMMUNICATOR: &[&str] = &[
    r#"rank 0 waits in a receive from rank 3, tag 7, on "solver" (where they are ranks 3 and 0)"#,
    "  rank 0 holds an unmatched message from rank 3, tag 7, on MPI_COMM_WORLD: it differs only in its communicator",
    r#"ranks 1-3 wait in MPI_Allreduce on "solver", behind rank 0"#,
];
const TWO_THREADS: &[&str] = &[
    "rank 0 waits in a receive from rank 1, *, and 1 more",
    "rank 1 waits in a receive from rank 0, *",
    "rank 2 waits in a receive from rank 3, *",
    "rank 3 waits in a receive from rank 2, *",
];
const FOR_THE_LAST: &str = "waiting for rank 3, which computes";
const FROM_ANY: &[&str] = &[
    "rank 3 (process *) computes",
    "ranks 0-2 wait in a receive from any rank, tag 1, on MPI_COMM_WORLD",
];

fn one_host() -> Job {
    job(Mpi::OpenMpi4)
}

fn two_hosts() -> Job {
    one_host().on_two_hosts(&[])
}

#[test]
fn the_common_mistakes_are_deadlocks_on_one_host_and_on_two() {
    for job in [one_host, two_hosts] {
        let lines = [
            "rank 1 waits in a receive from rank 3, tag 11, on MPI_COMM_WORLD",
            "rank 3 waits in a send of 8 MiB to rank 1, tag 12, on MPI_COMM_WORLD",
            "  rank 1 holds that message unmatched, and wants tag 11, *: it differs only in its tag",
            "ranks 0 and 2 wait in MPI_Barrier on MPI_COMM_WORLD, behind ranks 1 and 3",
        ];
        hangs(job(), "wrong_tag", "deadlock", &lines);
        hangs(job(), "wrong_communicator", "deadlock", WRONG_COMMUNICATOR);
        let lines = [
            "ranks 0-3 wait in a send of 8 MiB to the rank 2 away, tag 1, on MPI_COMM_WORLD",
            "  this relies on buffering*",
        ];
        hangs(job(), "head_to_head", "deadlock", &lines);
        let lines = [
            "ranks 0,1,3 wait in MPI_Allreduce on MPI_COMM_WORLD, behind rank 2",
            "rank 2 waits in MPI_Finalize",
        ];
        hangs(job(), "skipped_collective", "deadlock", &lines);
    }
}

#[test]
fn each_way_of_waiting_is_named() {
    let deadlock = |scene, lines: &[&str]| hangs(one_host(), scene, "deadlock", lines);
    deadlock(
        "synchronous_ring",
        &["ranks 0-3 wait in a synchronous send of 4 B to the next rank, *"],
    );
    deadlock(
        "sendrecv_ring",
        &[
            "ranks 0-3 wait in MPI_Sendrecv for a receive from the next rank, *",
            "  each holds an unmatched message from another rank, * only in its source",
        ],
    );
    deadlock(
        "other_collective",
        &[
            "ranks 0,1,3 wait in MPI_Allreduce on MPI_COMM_WORLD, behind rank 2",
            "  a rank that is waited for is in MPI_Barrier: *",
            "rank 2 waits in MPI_Barrier *",
            "  a rank that is waited for is in MPI_Allreduce: *",
        ],
    );
    deadlock(
        "between_groups",
        &[
            "rank 1 waits in a receive from rank 3, tag 5, on an unnamed communicator of 4 *",
            "rank 3 waits in a receive from rank 1, *",
            "rank 0 waits in MPI_Barrier on an unnamed communicator of 2, behind rank 1",
            "rank 2 waits in MPI_Barrier on an unnamed communicator of 2, behind rank 3",
        ],
    );
    deadlock(
        "probe",
        &[
            "rank 0 waits in a probe for a message from rank 3, tag 7, on MPI_COMM_WORLD",
            "  rank 0 holds an unmatched message from rank 3, tag 8, *",
            "ranks 1-3 wait in MPI_Finalize",
        ],
    );
    deadlock(
        "wait_all",
        &[
            "rank 3 (process *) computes",
            "rank 0 waits in MPI_Waitall for a receive from rank 1, *, and 1 more",
            "rank 1 waits in MPI_Waitall for a receive from rank 0, *, and 1 more",
            "rank 2 waits in MPI_Finalize",
        ],
    );
    deadlock("threads_wait", TWO_THREADS);
}

#[test]
fn where_ranks_poll_it_is_not_certain() {
    hangs(
        one_host(),
        "test_loop",
        "stalled",
        &[
            "rank 0 polls in MPI_Test for a receive from rank 3, tag 7, on MPI_COMM_WORLD",
            "  rank 0 holds an unmatched message from rank 3, tag 8, *",
            "ranks 1-3 wait in MPI_Finalize",
            "this is not certain to last: rank 0 may stop polling",
        ],
    );
    for (scene, name) in
        [("skipped_nonblocking", "a nonblocking collective"), ("skipped_dup", "MPI_Comm_dup")]
    {
        let first = format!("ranks 0,1,3 wait in {name} on MPI_COMM_WORLD, behind rank 2");
        hangs(
            one_host(),
            scene,
            "stalled",
            &[&first, "rank 2 waits in MPI_Finalize", "this is not certain*"],
        );
    }
}

#[test]
fn correct_programs_are_never_deadlocked() {
    is_slow(
        one_host(),
        "wait_any",
        FOR_THE_LAST,
        &[
            "rank 3 (process *) computes",
            "rank 0 waits in MPI_Waitany for a receive from *, or 1 more",
            "rank 1 waits in MPI_Waitany for a receive from *, or 1 more",
            "rank 2 waits in MPI_Finalize",
        ],
    );
    let doubt = "this is not certain to last: another thread of ranks 0-3 may send";
    is_slow(one_host(), "threads_late", "stalled", &["*", "*", "*", "*", doubt]);
    let lines = ["rank 0 waits in a receive from any rank, *", "ranks 1-3 wait in MPI_Barrier *"];
    is_slow(one_host(), "late_child", "waiting", &lines);
    is_slow(two_hosts(), "late_for_any_source", FOR_THE_LAST, FROM_ANY);
    is_slow(
        two_hosts(),
        "slow",
        "running",
        &["rank 3 exchanges messages, and waits *", "ranks 0-2 exchange messages, and wait *"],
    );
}

#[test]
fn a_rank_that_computes_or_is_stopped_is_named_with_its_host() {
    for (job, host) in [(one_host(), ""), (two_hosts(), "right")] {
        let (has_succeeded, job) = play(job, "late", |scene| {
            let behind = "ranks 0-2 wait in MPI_Allreduce on MPI_COMM_WORLD, behind rank 3";
            let last = |doing| format!("rank 3 (process {} on *{host}) {doing}", scene.pids[3]);
            scene.until(FOR_THE_LAST, &[&last("computes"), behind]);
            scene.signal(3, libc::SIGSTOP);
            scene.until("waiting for rank 3, which is stopped", &[&last("is stopped"), behind]);
            scene.signal(3, libc::SIGCONT);
            scene.go_on();
        });
        assert!(has_succeeded, "{}", job.log);
    }
}

/// In this scene no rank names the last, so its death fails no call.
#[test]
fn a_killed_rank_is_named() {
    for job in [one_host(), two_hosts()] {
        play(job.under(OUTLIVED), "late_for_any_source", |scene| {
            scene.until(FOR_THE_LAST, FROM_ANY);
            scene.signal(3, libc::SIGKILL);
            let last = format!("rank 3 (process {} on *died", scene.pids[3]);
            scene.until("waiting for rank 3, which has ", &[&last, FROM_ANY[1]]);
        });
    }
}

#[test]
fn a_communicators_name_stays_text() {
    play(one_host(), "hostile_name", |scene| {
        let name = concat!(r#""\"\n\u{1b}[2J</text>&%s"#, "\u{fffd}\"");
        scene.until(
            "deadlock",
            &[&format!("ranks 0-3 wait in a receive from any rank, any tag, on {name}")],
        );
        let json = scene.ask(&["--json", "--plot", "job.svg"]);
        assert!(json.lines().count() == 1 && json.contains(r#"\\u{1b}[2J</text>"#), "{json}");
        let picture = scene.file("job.svg");
        assert!(picture.contains(r"\u{1b}[2J&lt;/text&gt;&amp;%s"), "{picture}");
    });
}

#[test]
fn it_works_under_open_mpi_5() {
    let job = || job(Mpi::OpenMpi5);
    hangs(job(), "wrong_communicator", "deadlock", WRONG_COMMUNICATOR);
    hangs(job(), "threads_wait", "deadlock", TWO_THREADS);
    is_slow(job().on_two_hosts(&[]), "late_for_any_source", FOR_THE_LAST, FROM_ANY);
}

#[test]
fn under_the_provider_it_shows_ranks_calls_and_tag_bits() {
    hangs(
        job(Mpi::Mpich).on_two_hosts(&[]),
        "wrong_tag",
        "stalled",
        &[
            "rank 1 waits in a receive from rank 3, tag bits 0x*b",
            "rank 3 waits in a send of 8 MiB to rank 1, tag bits 0x*c",
            "  rank 1 holds that message unmatched, *",
            "ranks 0 and 2 wait in MPI_Barrier, behind *",
            "this is not certain to last: *",
        ],
    );
    let lines = ["rank 3 (process *) computes", "ranks 0-2 wait in MPI_Allreduce*"];
    is_slow(job(Mpi::Intel), "late", FOR_THE_LAST, &lines);
}

#[test]
fn a_stall_over_udp_is_reported_once_in_the_users_words() {
    let job = two_hosts().settings(&[("TAGWIRE_STALL_REPORT", "200ms")]);
    let (_, job) = play(job, "wrong_communicator", |scene| {
        let has_reported =
            |rank| scene.file(&format!("output/1/rank.{rank}/stderr")).contains("stall:");
        while !(0..4).all(has_reported) {
            scene.until("deadlock", WRONG_COMMUNICATOR);
        }
        sleep(Duration::from_secs(1));
    });
    let last = job.stderr(3);
    let reports =
        Vec::from_iter(last.lines().filter(|line| line.starts_with("tagwire: stall: rank 3 (")));
    let words = r#" on right) waits in MPI_Allreduce on "solver", behind rank "#;
    assert!(matches!(reports[..], [only] if only.contains(words)), "{last}");
}

/// The rank that dies is the first of the communicator, and the last of the job.
#[test]
fn errors_and_reports_name_ranks_hosts_communicators_and_collectives() {
    let mut lost = String::new();
    let (_, job) = play(one_host().under(OUTLIVED), "dies", |scene| {
        scene.until(FOR_THE_LAST, &["*", "*"]);
        lost = format!(r#", in MPI_Allreduce on "solver": rank 3 (process {} on "#, scene.pids[3]);
        scene.go_on();
    });
    assert!(
        job.log.lines().any(|it| it.contains("tagwire: rank ") && it.contains(&lost)),
        "{}",
        job.log
    );

    let (_, job) = play(two_hosts(), "late_for_any_source", |scene| scene.go_on());
    let report = job.stderr(1);
    for (peer, host) in [(0, "left"), (2, "right")] {
        let start = format!(" rank=1 host=left peer={peer} ");
        let is_it =
            |line: &str| line.contains(&start) && line.ends_with(&format!(" peer_host={host}"));
        assert!(report.lines().any(is_it), "{report}");
    }
}
