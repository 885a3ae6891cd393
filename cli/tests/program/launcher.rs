//! `tagwire run`: what ranks are given, how a job ends, and that nothing outlives it.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Running, TAGWIRE, TIMEOUT, command, job, run, sorted, tagwire};

/// Starts a grandchild in a session of its own, and prints the ids of supervisor, rank and it.
pub const FAMILY: &str = "setsid sleep 300 >&- 2>&- & echo $PPID $$ $!;";

pub fn pids(text: &str) -> Vec<Pid> {
    text.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
}

/// Two ranks that run `before`, start a family each and wait.
pub fn start_families(before: &str) -> (Running, Vec<Pid>) {
    let mut running = Running::start(&mut job(2, &format!("{before} {FAMILY} wait")));
    let family = pids(&format!("{} {}", running.line(), running.line()));
    (running, family)
}

#[track_caller]
pub fn assert_gone(family: &[Pid]) {
    assert!(!family.is_empty());
    for pid in family {
        assert!(!Path::new(&format!("/proc/{pid}")).exists(), "{pid} was left behind");
    }
}

#[test]
fn ranks_learn_their_place_and_get_their_arguments_untouched() {
    let mut job = job(3, r#"echo "$PMI_RANK/$PMI_SIZE $0 $1 $2""#);
    let output = run(job.args(["-n", "--help", "a  b"])).ok();
    assert_eq!(sorted(&output), ["0/3 -n --help a  b", "1/3 -n --help a  b", "2/3 -n --help a  b"]);
    assert_eq!(run(&mut tagwire("run -n 1 echo --bind -n 2")).ok(), "--bind -n 2\n");
}

#[test]
fn only_rank_zero_reads_standard_input() {
    let (input, mut feed) = std::io::pipe().unwrap();
    feed.write_all(b"one\ntwo\n").unwrap();
    drop(feed);
    let output = run(job(3, "read -r line; echo $PMI_RANK:$line").stdin(input)).ok();
    assert_eq!(sorted(&output), ["0:one", "1:", "2:"]);
}

#[test]
fn on_a_terminal_rank_zero_reads_and_ctrl_c_ends_the_job() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut keyboard = File::from(terminal.master);
    let script = format!("if read -r line; then echo $line; {FAMILY} fi; exec sleep 300");
    let mut session = command("setsid");
    session.args(["--ctty", TAGWIRE, "run", "-n", "2", "bash", "-c", &script]);
    let mut running = Running::start(session.stdin(terminal.slave));
    keyboard.write_all(b"typed\n").unwrap();
    assert_eq!(running.line(), "typed");
    let family = pids(&running.line());
    keyboard.write_all(b"\x03").unwrap();
    let finished = running.finish();
    assert_eq!((finished.status, finished.stderr.as_str()), (Some(130), ""));
    assert_gone(&family);
}

#[test]
fn a_failing_rank_is_named_and_gives_the_job_its_status() {
    for (failure, status, complaint) in [
        ("exit 7", 7, "rank 2 exited with status 7"),
        ("kill -USR1 $$", 128 + libc::SIGUSR1, "(SIGUSR1)"),
        ("kill -40 $$", 168, "rank 2 was killed by signal 40"),
    ] {
        let script = format!("[ $PMI_RANK = 2 ] && {failure}; exec sleep 300");
        let finished = run(&mut job(4, &script));
        finished.fails(status, complaint);
        assert_eq!(finished.stderr.lines().count(), 1, "{finished:?}");
    }
}

#[test]
fn the_death_of_one_rank_ends_all_others_even_if_they_ignore_term() {
    let (running, family) = start_families("trap '' TERM;");
    kill(family[1], Signal::SIGKILL).unwrap();
    running.finish().fails(137, "SIGKILL");
    assert_gone(&family);
}

#[test]
fn a_successful_job_leaves_no_grandchild() {
    assert_gone(&pids(&run(&mut job(2, FAMILY)).ok()));
}

#[test]
fn signals_to_the_launcher_reach_the_ranks() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let script = format!("trap 'echo caught; exit' {signal}; {FAMILY} while :; do wait; done");
        // The tests themselves may be running under nohup.
        let mut launcher = command("env");
        launcher.args(["--default-signal", TAGWIRE, "run", "-n", "2", "bash", "-c", &script]);
        let mut running = Running::start(&mut launcher);
        let family = pids(&format!("{} {}", running.line(), running.line()));
        kill(running.pid, signal).unwrap();
        let finished = running.finish();
        assert_eq!(finished.status, Some(128 + signal as i32));
        assert_eq!(finished.stdout, "caught\ncaught\n");
        assert_gone(&family);
    }
}

#[test]
fn a_job_under_nohup_survives_a_hang_up() {
    let mut nohup = command("nohup");
    nohup.args([TAGWIRE, "run", "-n", "1", "bash", "-c", "echo up; exec sleep 300"]);
    let mut running = Running::start(&mut nohup);
    running.line();
    kill(running.pid, Signal::SIGHUP).unwrap();
    kill(running.pid, Signal::SIGTERM).unwrap();
    assert_eq!(running.finish().status, Some(143));
}

#[test]
fn killing_the_launcher_leaves_nothing_behind() {
    let (running, family) = start_families("");
    kill(running.pid, Signal::SIGKILL).unwrap();
    // The supervisor is an orphan now, and init may be slow to reap it.
    let stat = format!("/proc/{}/stat", family[0]);
    let deadline = Instant::now() + TIMEOUT;
    while fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z ")) {
        assert!(Instant::now() < deadline, "the supervisor stayed");
        thread::sleep(Duration::from_millis(10));
    }
    assert_gone(&[family[1], family[2], family[4], family[5]]);
    assert_eq!(running.finish().status, None);
}

#[test]
fn killing_the_supervisor_leaves_nothing_behind() {
    let (running, family) = start_families("");
    kill(family[0], Signal::SIGKILL).unwrap();
    running.finish().fails(137, "supervisor was killed");
    assert_gone(&family);
}

#[test]
fn a_job_that_cannot_start_says_why() {
    run(&mut tagwire("run -n 2 ./no-such-program")).fails(127, "cannot start `./no-such-program`");
    run(&mut tagwire("run -n 2 /dev/null")).fails(126, "Permission denied");
    run(&mut tagwire("run -n 2")).fails(2, "<PROG>");
    for ranks in ["0", "1025", "two"] {
        run(&mut tagwire(&format!("run -n {ranks} true"))).fails(2, "from 1 to 1024 ranks");
    }
    run(&mut tagwire("run -n 1024 --bind core true")).fails(1, "--bind none");
    let few_files = ["-c", "ulimit -n 64; exec $0 run -n 100 true", TAGWIRE];
    run(command("bash").args(few_files)).fails(1, "ulimit -Hn");
}

#[test]
fn ranks_get_a_core_each_unless_told_otherwise_or_too_many() {
    let allowed = |options: &str| {
        run(&mut tagwire(&format!("run {options} grep Cpus_allowed_list /proc/self/status"))).ok()
    };
    let all = run(command("grep").args(["Cpus_allowed_list", "/proc/self/status"])).ok();
    assert_eq!(allowed("-n 2 --bind NONE"), all.repeat(2));
    let cpus = nix::sched::sched_getaffinity(Pid::this()).unwrap();
    let mut cores: Vec<_> = (0..nix::sched::CpuSet::count())
        .filter(|&cpu| cpus.is_set(cpu).unwrap())
        .map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    cores.sort();
    cores.dedup();
    let bound = allowed(&format!("-n {}", cores.len()));
    let mut distinct = sorted(&bound);
    distinct.dedup();
    assert_eq!(distinct.len(), cores.len());
    assert_eq!(allowed(&format!("-n {}", cores.len() + 1)), all.repeat(cores.len() + 1));
}

/// Rank 0 waits for a TERM, and so does its child if `/proc` shows that. Rank 1 then fails.
#[test]
fn ranks_are_ended_under_another_namespaces_proc_and_under_none() {
    let outer = ["--pid", "--fork", "--kill-child"];
    let none = ["--mount", "sh", "-c", r#"mount -t tmpfs none /proc && exec "$@""#, "sh"];
    for (words, has_child) in [(&outer[..], true), (&none, false)] {
        let confined = || {
            let mut command = command("unshare");
            command.arg("--map-root-user").args(words);
            command
        };
        if run(confined().arg("true")).status != Some(0) {
            let note = b"skipped: it needs the right to make namespaces\n";
            return std::io::stderr().write_all(note).unwrap();
        }
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            r#"await() {{
                trap "echo $1 ended; exit" TERM; touch $1
                while :; do sleep 0.01; done 2>&-
            }}
            if [ $PMI_RANK = 1 ]; then until [ -e rank -a -e child ]; do sleep 0.01; done; exit 3; fi
            if {has_child}; then await child & else touch child; fi
            await rank"#
        );
        let mut job = confined();
        job.args([TAGWIRE, "run", "-n", "2", "bash", "-c", &script]).current_dir(&folder);
        let finished = run(&mut job);
        finished.fails(3, "rank 1 exited with status 3");
        let ended = ["child ended", "rank ended"];
        assert_eq!(sorted(&finished.stdout), ended[usize::from(!has_child)..]);
    }
}
