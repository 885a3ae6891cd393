//! `tagwire why` on programs in the Rust API. Each test names its own job, or has a network namespace.

mod askers;
mod ranks;

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{Finished, Running, TAGWIRE, TIMEOUT, command, run, tagwire};

struct Job {
    launcher: Option<Running>,
    pid: Pid,
    ranks: Vec<Pid>,
}

impl Job {
    fn command(scene: &str, size: usize) -> Command {
        let mut command = tagwire(&format!("run -n {size} --bind none env WHY_SCENE={scene}"));
        command.arg(env::current_exe().unwrap());
        command
    }

    fn start(scene: &str, size: usize) -> Self {
        Self::of(&mut Self::command(scene, size), size)
    }

    fn of(command: &mut Command, size: usize) -> Self {
        let mut launcher = Running::start(command);
        let mut ranks = vec![launcher.pid; size];
        for line in (0..size).map(|_| launcher.line()) {
            let (rank, pid) = line.split_once(' ').unwrap();
            ranks[rank.parse::<usize>().unwrap()] = Pid::from_raw(pid.parse().unwrap());
        }
        Self { pid: launcher.pid, launcher: Some(launcher), ranks }
    }

    /// Asks until the answer has all these, since a rank may have to wait for its core.
    #[track_caller]
    fn until(&self, options: &str, parts: &[&str]) -> String {
        let start = Instant::now();
        loop {
            let output = run(&mut tagwire(&format!("why {} {options}", self.pid))).ok();
            let is_wrong = output.contains(": deadlock") && !parts.concat().contains("deadlock");
            assert!(!is_wrong && start.elapsed() < TIMEOUT / 2, "{output}");
            if parts.iter().all(|part| output.contains(part)) {
                return output;
            }
        }
    }

    fn finish(mut self) -> Finished {
        self.launcher.take().unwrap().finish()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(launcher) = self.launcher.take() {
            let _ = kill(self.pid, Signal::SIGTERM);
            launcher.finish();
        }
    }
}

#[test]
fn a_wrong_tag_is_a_deadlock_with_a_near_miss_whoever_makes_progress() {
    for progress in ["auto", "calls", "thread"] {
        let job = Job::of(Job::command("tag", 4).env("TAGWIRE_PROGRESS", progress), 4);
        let output = job.until("", &["4 ranks: deadlock, no message for ", "ranks 2 and 3 wait"]);
        assert!(output.starts_with(&format!("job {} (", job.ranks[0])), "{output}");
        assert_eq!(
            Vec::from_iter(output.lines().skip(1)),
            [
                "  rank 1 waits in a receive from rank 0, tag 7, on context 3",
                "    rank 1 holds an unmatched message from rank 0, tag 8, on context 3: it differs only in its tag",
                "  rank 0 waits in a probe for a message from rank 1, tag 9, on context 3",
                "  ranks 2 and 3 wait in a receive from any rank, any tag, on context 3",
            ]
        );
    }
}

#[test]
fn a_wait_for_all_is_deadlocked_where_one_for_any_or_a_test_loop_is_not() {
    Job::start("all", 3)
        .until("", &[": deadlock", "rank 0 waits in a receive from rank 1", "rank 1 waits"]);
    Job::start("any", 3)
        .until("", &["waiting for rank 2, which computes", "rank 0 waits", "or 1 more"]);
    Job::start("poll", 3).until("", &["waiting for rank 2, which computes", "poll"]);
}

#[test]
fn threads_make_a_deadlock_only_if_all_of_them_wait() {
    Job::start("threads-wait", 2).until("", &[": deadlock"]);
    Job::start("threads-compute", 2)
        .until("", &[": stalled", "another thread of ranks 0 and 1 may send"]);
}

#[test]
fn the_rank_that_all_wait_for_is_named_with_its_state() {
    // The shell hides a death from the launcher, and udp hides it from the other ranks for a while.
    let mut command = crate::support::job(4, r#"WHY_SCENE=last "$0"; exec sleep 1000"#);
    command.arg(env::current_exe().unwrap());
    let job = Job::of(command.env("TAGWIRE_TRANSPORTS", "udp"), 4);
    let others = "ranks 0-2 wait in a receive from rank 3, tag 1, on context 3";
    let process = format!("rank 3 (process {} on ", job.ranks[3]);
    job.until("", &["waiting for rank 3, which computes", &process, others]);
    kill(job.ranks[3], Signal::SIGSTOP).unwrap();
    job.until("", &["waiting for rank 3, which is stopped", &process, others]);
    kill(job.ranks[3], Signal::SIGKILL).unwrap();
    job.until("", &[&process, "died"]);
}

#[test]
fn json_and_the_plot_tell_who_waits_for_whom() {
    let (job, folder) = (Job::start("sends", 2), tempfile::tempdir().unwrap());
    let path = folder.path().join("job.svg");
    let output =
        job.until(&format!("--json --plot {}", path.display()), &[r#""verdict":"deadlock""#]);
    let all: Value = serde_json::from_str(&output).unwrap();
    let rank = &all["ranks"][1];
    assert_eq!(rank["doing"], "waits in a send of 1 MiB to rank 0, tag 1, on context 3");
    assert!(rank["hints"][0].as_str().unwrap().contains("relies on buffering"), "{rank}");
    let keys = ["rank", "pid", "waits_for", "deadlocked", "sends", "unmatched", "transports"];
    let expected = json!([1, job.ranks[1].as_raw(), [0], true, 1, 1, ["shm"]]);
    assert_eq!(Value::from_iter(keys.map(|key| rank[key].clone())), expected);
    let picture = fs::read_to_string(path).unwrap();
    // Two cells and the legend.
    assert_eq!(picture.matches("#AA1E1E").count(), 3, "{picture}");
    let nowhere = format!("why {} --plot {}", job.pid, folder.path().display());
    run(&mut tagwire(&nowhere)).fails(1, "the file of --plot");
}

#[test]
fn watch_shows_who_waits_for_a_slow_rank_until_the_job_ends() {
    let job = Job::start("slow", 3);
    let mut watch = Running::start(&mut tagwire(&format!("why --watch {}", job.ranks[1])));
    let mut until = |is_it: &dyn Fn(&[&str]) -> bool| {
        let mut lines = (0..1000).map(|_| watch.line());
        assert!(lines.any(|line| is_it(&Vec::from_iter(line.split_whitespace()))));
    };
    until(&|words| words.join(" ").starts_with("ranks 1 and 2 exchange messages, and wait"));
    until(
        &|words| matches!(words, ["0", _, "running", "0%", "-", sent, .., "shm"] if *sent != "0"),
    );
    until(
        &|words| matches!(words, ["2", _, "running", share, "0", "0", .., "shm"] if share.len() > 2),
    );
    drop(job);
    watch.finish().fails(0, "has ended");
}

#[test]
fn with_no_job_or_several_it_says_how_to_choose() {
    let script = r#"
        "$0" why 2>&1; "$0" why $$ 2>&1
        exec 3< <(exec "$0" run -n 2 --bind none env WHY_SCENE=last "$1"); first=$!
        read -r _ <&3; read -r _ <&3; "$0" why
        exec 4< <(exec "$0" run -n 3 --bind none env WHY_SCENE=last "$1"); second=$!
        read -r _ <&4; read -r _ <&4; read -r _ pid <&4; "$0" why 2>&1; "$0" why $pid
        kill $first $second"#;
    let mut alone = command("unshare");
    alone
        .args(["--map-root-user", "--net", "bash", "-c", script, TAGWIRE])
        .arg(env::current_exe().unwrap());
    let output = run(alone.env("TAGWIRE_TRANSPORTS", "shm").stdin(Stdio::null())).stdout;
    let mut rest = &output[..];
    for part in [
        "no job of yours uses tagwire on this host",
        "has no tagwire endpoint",
        "), 2 ranks: ",
        "2 jobs run on this host; choose one:\n  tagwire why ",
        " ranks here\n  tagwire why ",
        "), 3 ranks: ",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {output}")).1;
    }
}
